"""Arguments of built-in functions that are not tensors."""

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.frontend.graph.builder import Term, describe
from tilewright.frontend.language.syntax import TYPES_HELP


def as_type(term: Term, what: str) -> DType:
    if not isinstance(term, DType):
        raise Error(f"`{what}` needs a type, not {describe(term)}", help=TYPES_HELP)
    return term


def as_flag(term: Term, what: str) -> bool:
    if not isinstance(term, bool):
        raise Error(f"`{what}` must be true or false, not {describe(term)}", help=f"write `{what}=true`")
    return term
