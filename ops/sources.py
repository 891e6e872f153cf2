"""Where values come from, and the loop that carries them."""

from tilewright.ops.record import Op, Types, Use, any_format


def _stated(use: Use) -> Types:
    return (use.result,)


OPS = (
    Op("input", "input", (), any_format, _stated, traits=("states_type",)),
    Op("param", "param", (), any_format, _stated, traits=("states_type",)),
    Op("state", "state", (), any_format, _stated, traits=("states_type",)),
    Op("constant", "constant", (), any_format, _stated, lambda value, type: value, traits=("states_type", "literal")),
    Op("repeat", "loop", None, any_format, lambda use: use.operands),
)
