"""How each kind of node becomes steps."""

from tilewright.mid.epilogue import Strategy
from tilewright.mid.strategies import irregular, local, product, reduction, selection, structure

STRATEGIES: dict[str, Strategy] = (
    local.STRATEGIES
    | irregular.STRATEGIES
    | product.STRATEGIES
    | reduction.STRATEGIES
    | selection.STRATEGIES
    | structure.STRATEGIES
)
