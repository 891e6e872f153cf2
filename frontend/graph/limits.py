"""Bounds on a program, so that a mistake is refused quickly and never exhausts time or memory."""

from tilewright.base.errors import Error, Span
from tilewright.frontend.graph.ir import Value

MAX_TOKENS = 300_000  # of a file: names, numbers, marks and line ends
MAX_IMPORTS = 100  # files
MAX_DEPTH = 100  # expressions, calls and loops inside one another
MAX_NODES = 200_000
MAX_STEPS = 1_000_000  # expressions evaluated; a def can expand without making a node
MAX_HELD_ELEMENTS = 2**33  # of a tensor that is compiled, or given values
MAX_PASSES = 100_000  # of a loop's body, counting the loops around it
MAX_INTEGER = 2**63 - 1


class Fatal(Error):
    """A program is past a limit, or an assertion of it fails, so no more of it is read."""


def require_holdable(value: Value, span: Span | None) -> None:
    if value.type.elements > MAX_HELD_ELEMENTS:
        limit = f"the limit of {MAX_HELD_ELEMENTS:,} elements for a tensor that is compiled or evaluated"
        raise Error(f"`{value.name}` does not fit: {value.type} is above {limit}", span, "use smaller dimensions")
