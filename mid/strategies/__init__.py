"""How each kind of node becomes steps."""

from tilewright.mid.emit.epilogue import Strategy
from tilewright.mid.strategies import attention, general, linked, local, reduction, selection, state, structure, windows
from tilewright.mid.strategies.irregular import entries
from tilewright.mid.strategies.irregular.lookup import or_from_dram
from tilewright.mid.strategies.linalg import lu, qr
from tilewright.mid.strategies.product import methods

STRATEGIES: dict[str, Strategy] = (
    local.STRATEGIES
    | attention.STRATEGIES
    | entries.STRATEGIES
    | {"irregular": or_from_dram(entries.STRATEGIES["irregular"])}
    | general.STRATEGIES
    | linked.STRATEGIES
    | lu.STRATEGIES
    | qr.STRATEGIES
    | methods.STRATEGIES
    | reduction.STRATEGIES
    | selection.STRATEGIES
    | state.STRATEGIES
    | structure.STRATEGIES
    | windows.STRATEGIES
)
