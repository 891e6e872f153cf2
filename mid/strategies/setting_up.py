"""The call in which a tile starts its background transfers, on a machine that has a law for that."""

from collections.abc import Callable

from tilewright.base.dtypes import I32
from tilewright.frontend.graph.ir import Node
from tilewright.mid.emit.draft import Draft
from tilewright.mid.ir.layout import Owners
from tilewright.ops.kernel import one_stage


def transfer_setter(draft: Draft, node: Node, name: str, owners: Owners) -> Callable[..., None]:
    """Its result emits the call, for so many sends and receives on each tile, and so many changes of route.

    `overlapped` is the bytes that they carry while the tile computes, for a core that shares its cycles with them.
    """
    if not any(law.ops == ("start_transfers",) for law in draft.machine.laws.values()):
        return lambda transfers, routes, overlapped=0: None
    descriptors = draft.scratch(name, 1, owners)

    def set_up(transfers: int, routes: int, overlapped: int = 0) -> None:
        kernel = one_stage("start_transfers", 0, I32, transfers=transfers, routes=routes, overlapped=overlapped)
        draft.compute(kernel, [], [descriptors], descriptors.layout, [node])

    return set_up
