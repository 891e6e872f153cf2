"""What ttnn does for the nodes that compute nothing: joins, caches, the ends of loops, and outputs."""

from functools import partial

from tilewright.base.arrays import ceil_div
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.paging import HANDED_ON, Pace
from tilewright.mid.emit.draft import Placed
from tilewright.mid.emit.paging import BANKINGS, choose_memory
from tilewright.mid.emit.strides import window_on
from tilewright.mid.ir import grids
from tilewright.mid.ir.steps import Paging, Tensor
from tilewright.mid.ir.view import compose
from tilewright.mid.runtimes.ttnn import copies
from tilewright.mid.runtimes.ttnn.pages import PAGE, as_matrix, pages, shard_grids, shards
from tilewright.mid.runtimes.ttnn.program import INTERLEAVED, Program, shards_of
from tilewright.mid.runtimes.ttnn.records import Copies, Copy
from tilewright.mid.runtimes.ttnn.rules.ops import SHARDED_CACHE, sharding_fault
from tilewright.mid.runtimes.ttnn.rules.tensors import grid_fault
from tilewright.mid.sites.facts import looped_axes
from tilewright.mid.sites.regions import carried
from tilewright.mid.strategies import STRATEGIES, structure
from tilewright.ops.views import Reshape, Slice

LISTED_GRIDS = 3


def concat(program: Program, node: Node) -> None:
    result, axis, origin = node.result, node.attrs["axis"], [0] * len(node.result.shape)
    banking = choose_memory(program.site, program.machine, program.chooser, result, sharding_fault(node))
    parts = [(value, program.load(value)) for value in node.operands if value.shape[axis]]
    dtype, block = result.dtype, result.dtype.format.block
    stays_packed = block and all(
        source.tensor.dtype == dtype and copies.keeps_pages(source.tensor, source.ops) and not value.shape[-1] % block
        for value, source in parts
    )
    target = program.array(result.name, dtype if stays_packed else dtype.plain, result.shape, None, banking or "sram")
    program.launch("concat", [node])
    for value, source in parts:
        program.copy(source, target, node, (Slice(tuple(origin), (1,) * len(origin), value.shape),), joins=True)
        origin[axis] += value.shape[axis]
    program.describe(lambda _: Copies(tuple(Copy(source, target) for _, source in parts), axis))
    program.placed[result] = Placed(target)


def update(program: Program, node: Node) -> None:
    """A page that gets only some of its rows is read, changed and written back."""
    whole, block = (value.shape for value in node.operands[:2])
    own = list(zip(block, whole, strict=True))[looped_axes(node, lambda start: program.site[start].passes) :]
    positions = next((n for n, extent in reversed(own) if 0 < n < extent), PAGE)

    def paced(part: Paging, parts: int) -> Paging:
        block = part.tensor.largest
        if not part.writes or positions >= PAGE:
            return part._replace(pace=Pace(shared=True))
        as_cut = pages(tuple(n for n, whole in zip(block.shape, part.window.shape, strict=True) if whole > 1))
        return part._replace(
            pace=Pace(times=2 * ceil_div(block.rows, positions) * ceil_div(block.columns, PAGE) / max(as_cut, 1))
        )

    for start in node.operands[2:]:
        if program.is_loaded(start) and not (program.site.is_immediate(node, start) or program.site[start].passes):
            program.load(start)  # if that is in shards, they are ttnn's
    program.launch("update", [node], paced)
    STRATEGIES["update"].start(program, node)
    program.describe_op([node], whole, ((),))


def enter_loop(program: Program, node: Node) -> list[Value]:
    for initial, inside, _, _ in carried(node):
        if not program.site[inside].owns_memory:
            program.placed[inside] = program.placed[initial]
            continue
        home = _home(program, inside)
        _fill(program, home, initial, node, may_hand_on=not program.site[program.site.resolve(initial)[0]].is_loaded)
        program.placed[inside] = Placed(home, (Reshape(inside.shape),))
    return [inside for _, inside, _, _ in carried(node)]


def _home(program: Program, value: Value) -> Tensor:
    machine, matrix = program.machine, as_matrix(value.shape)
    only = SHARDED_CACHE if program.site[value].is_updated else ""
    if banking := choose_memory(program.site, machine, program.chooser, value, only):
        return program.array(value.name, value.dtype, value.shape, None, banking)
    table = shard_grids(machine, matrix)
    options = list(map(grids.spell, table[:LISTED_GRIDS]))
    grid = program.chooser.decide(
        f"{value.name}.owners", options, fault=partial(grid_fault, machine, matrix), axes=("rows", "columns")
    )
    return program.tensor(value.name, value.dtype, shards(machine, matrix, grids.read(grid)))


def write_back(program: Program) -> None:
    """Values that swap places, and those that our own kernels have left in their shards, go as they would there."""
    site, nodes = program.site, program.site.nodes
    homes = {old: program.placed[old].tensor for old in site.successors}
    if any(is_set_aside for _, is_set_aside in site.successors.values()) or not all(
        home.banking or shards_of(program.placed[old]) for old, home in homes.items()
    ):
        program.launch("copy", nodes)
        structure.write_back(program)
        sources = ((program.load(new), homes[old]) for old, (new, _) in site.successors.items())
        program.describe(lambda _: Copies(tuple(Copy(*each) for each in sources)))
        return
    for old, (new, _) in site.successors.items():
        _fill(program, homes[old], new, nodes[0], may_hand_on=site.kind == "leave")


def _fill(program: Program, home: Tensor, value: Value, node: Node, may_hand_on: bool) -> None:
    """A script's loop only gives the name to another tensor, which takes no program if that lies in the same way."""
    source = program.load(value, None if home.banking else home.layout)
    tensor, ops = source.tensor, (*source.ops, Reshape(home.partition.shape))
    is_alike = tensor.banking == home.banking and (home.banking or tensor.layout == home.layout) and not source.prologue
    if (
        is_alike
        and tensor.dtype == home.dtype
        and copies.keeps_pages(tensor, ops)
        and (may_hand_on or not tensor.stack)
    ):
        window = window_on(tensor, ops)
        assert window
        program.finish(program.start_dma([Paging(tensor, window, home, pace=HANDED_ON)], [node]))
    elif home.banking:
        program.copy(Placed(tensor, ops, source.prologue), home, node)
    elif not (
        (tensor.banking or shards_of(source)) and not source.prologue and copies.shard(program, source, home, node)
    ):
        between = program.interleaved(f"{value.name} for {home.name}", source, "interleaved", node, value.dtype)
        copies.shard(program, Placed(between), home, node)


def ready_output(program: Program, value: Value) -> Tensor:
    """The host reads a tensor where it lies, and reshapes it. A pin may have it copied to a memory or to shards."""
    site, machine, matrix = program.site, program.machine, as_matrix(value.shape)
    source, key, node = program.load(value), f"{site.labels.output}.readout", site.labels.makers[value]
    view, remaining = compose(source.tensor.partition.shape, source.ops)
    is_ready = view.is_reshape and not (
        remaining or source.prologue or site[value].is_overwritten or source.tensor.stack
    )
    if is_ready and key not in program.chooser.constraints:
        return source.tensor
    where = program.chooser.decide(
        key, INTERLEAVED, modes={"auto": ["dram"]}, fault=partial(grid_fault, machine, matrix)
    )
    name = f"{value.name} for output {site.labels.output}"
    if where in INTERLEAVED:
        return program.interleaved(name, source, BANKINGS[where] or "sram", node, value.dtype)
    target = program.tensor(name, source.tensor.dtype, shards(machine, matrix, grids.read(where)))
    if not ((source.tensor.banking or shards_of(source)) and copies.shard(program, source, target, node)):
        between = program.interleaved(name, source, "interleaved", node, value.dtype)
        target = program.tensor(name, between.dtype, target.layout)
        copies.shard(program, Placed(between), target, node)
    return target
