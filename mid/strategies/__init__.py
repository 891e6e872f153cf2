"""How each kind of node becomes steps."""

from tilewright.mid.drafting.epilogue import Strategy
from tilewright.mid.strategies import irregular, local, lu, product, qr, reduction, selection, structure

STRATEGIES: dict[str, Strategy] = (
    local.STRATEGIES
    | irregular.STRATEGIES
    | lu.STRATEGIES
    | qr.STRATEGIES
    | product.STRATEGIES
    | reduction.STRATEGIES
    | selection.STRATEGIES
    | structure.STRATEGIES
)
