"""How each kind of node becomes steps."""

from tilewright.mid.drafting.epilogue import Strategy
from tilewright.mid.strategies import (
    attention,
    irregular,
    local,
    lu,
    product,
    qr,
    reduction,
    selection,
    state,
    structure,
    windows,
)
from tilewright.mid.strategies.lookup import or_from_dram

STRATEGIES: dict[str, Strategy] = (
    local.STRATEGIES
    | attention.STRATEGIES
    | irregular.STRATEGIES
    | {"irregular": or_from_dram(irregular.STRATEGIES["irregular"])}
    | lu.STRATEGIES
    | qr.STRATEGIES
    | product.STRATEGIES
    | reduction.STRATEGIES
    | selection.STRATEGIES
    | state.STRATEGIES
    | structure.STRATEGIES
    | windows.STRATEGIES
)
