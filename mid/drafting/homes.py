"""Where the host puts an input or a constant, and where a value lies when nothing asks for more."""

from functools import lru_cache

from tilewright.base.arrays import Shape
from tilewright.base.contents import Content
from tilewright.base.dtypes import DType
from tilewright.frontend.graph.ir import Value
from tilewright.machine.description import Machine
from tilewright.mid.drafting import grids
from tilewright.mid.drafting.choices import Chooser
from tilewright.mid.drafting.facts import Facts
from tilewright.mid.plan.layout import Layout, even, first_replica, spread
from tilewright.mid.plan.steps import Load, Tensor
from tilewright.mid.plan.view import compose
from tilewright.ops.views import ShapeOps

COLUMN_GRAIN = 4  # elements: a word of the narrowest type, so that a cast keeps the cuts aligned
SHORTEST_RUN = 32  # bytes of a row that a spread tensor keeps together, to bound the number of messages


def row_grains(rank: int, column_grain: int = COLUMN_GRAIN, row_grain: int = 1) -> Shape:
    return ((1,) * rank + (row_grain, column_grain))[2:]


def default_layout(shape: Shape, machine: Machine) -> Layout:
    grains = row_grains(len(shape))
    parts = grids.read(grids.even_grids(shape, grains, machine.tile_count)[0])
    return Layout(even(shape, parts[: len(shape)], grains))


@lru_cache(maxsize=1 << 12)
def stored_once(layout: Layout, dtype: DType) -> Layout:
    """Each shard shared out among the tiles that would hold a copy of it."""
    return Layout(spread(layout.partition, layout.panel or SHORTEST_RUN // dtype.size), layout.panel)


def choose_home(facts: Facts, machine: Machine, chooser: Chooser, value: Value, ops: ShapeOps, wanted: Layout) -> Load:
    """For a value that is first wanted as `ops` of it in `wanted`."""
    constant, name = value in facts.constants, facts.storage_names.get(value, value.name)
    view, remaining = compose(value.shape, ops)
    if remaining or not view.is_reshape:
        home = default_layout(value.shape, machine)
    else:
        shared = wanted.partition.replicas > 1
        options = ["resident", "once", "single"] if constant else ["once", "single"]
        storage = chooser.decide(
            f"{name}.storage",
            options if shared else options[:1],
            rejected={} if constant else {"resident": "an input arrives once, and is not replicated by the host"},
            fault=lambda text: None if text in options else "there is no such way to store it",
        )
        if storage == "resident" or not shared:
            home = wanted
        elif storage == "once":
            home = stored_once(wanted, value.dtype)
        else:
            home = Layout(first_replica(wanted.partition), wanted.panel)
    loops = tuple((index.name, facts.passes[index]) for index in facts.constants.get(value, ()))
    return Load(
        value, Tensor(name, value.dtype, home, loops, Content(name, "stored")), "constant" if constant else "input"
    )
