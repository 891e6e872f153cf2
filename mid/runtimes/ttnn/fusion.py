"""The ops of one program."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.base.arrays import Shape
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.emit.epilogue import OpenKernel, decide_epilogue
from tilewright.mid.emit.followers import seen_from, view_of
from tilewright.mid.emit.tiling.cuts import Started
from tilewright.mid.emit.tiling.passes import finish_chain, outline_of
from tilewright.mid.ir.layout import Layout
from tilewright.mid.runtimes.ttnn.program import Program
from tilewright.mid.runtimes.ttnn.records import Config
from tilewright.mid.runtimes.ttnn.rules.fusions import family_fault, fusion_fault, second_result
from tilewright.mid.sites.site import Site
from tilewright.mid.strategies import STRATEGIES
from tilewright.ops.views import ShapeOps


class Fusion(NamedTuple):
    """The `nodes` of one program. Their `spaces` say how each sees the `outline` of the first one's result."""

    nodes: tuple[Node, ...]
    spaces: tuple[ShapeOps, ...]
    outline: Layout
    stored: tuple[Value, ...]

    def operands(self, program: Program, first: int = 1) -> Iterator[tuple[Value, int, int]]:
        """The tensors that the nodes from the `first` on read from outside, with the node's place and their own."""
        made = {node.result for node in self.nodes}
        for at, node in list(enumerate(self.nodes))[first:]:
            for number, value in enumerate(node.operands, start=1):
                if not program.site.is_immediate(node, value) and program.site.resolve(value)[0] not in made:
                    yield value, at, number

    def bring_operands(
        self, program: Program, first: int = 1, layout: Layout | None = None, interleaved: bool = False
    ) -> None:
        """What the host is to shard is best in this `layout`. What programs made may have to be `interleaved`."""
        for value, at, number in self.operands(program, first):
            program.load(value, layout)
            ops = seen_from(view_of(self.outline, self.spaces[at]), value)[0]
            program.bring(value, ops, self.nodes[at], number, interleaved=interleaved and not program.is_loaded(value))

    def is_sharded(self, program: Program, only: str = "") -> bool:
        """Decides where the results live, and says whether any is to stay in shards. `only` is why none can."""
        return "" in [program.memory(value, only) for value in self.stored]

    def finish(self, program: Program, started: Started, config: Config = None, unshards: bool = False) -> None:
        finish_chain(program, started, self.nodes, STRATEGIES)
        self.store(program, config, unshards)

    def store(self, program: Program, config: Config, unshards: bool = False) -> None:
        """If it `unshards`, the op leaves its result in shards, and the next program writes that to its place."""
        for value in () if unshards else self.stored:
            program.store(value, self.nodes[0])
        program.describe_op(self.nodes, self.outline.partition.shape, self.spaces, config)
        for value in self.stored if unshards else ():
            program.store(value, self.nodes[0], apart=True)


def choose_fusion(program: Program, chain: Sequence[Node], frame: Shape, space: ShapeOps) -> Fusion:
    """The first node's result is `space` of a tensor that has the shape `frame`."""
    head, *followers = chain
    kernel = OpenKernel(program, outline_of(frame, frame), [head], spaces={head.result: space})
    refusals = {node: why for at, node in enumerate(followers, 1) if (why := _refusal(program, chain[:at], node))}
    usual = int(bool(followers) and _keeps_its_type(program, head, followers[0])) if program.is_stock else None
    attached = decide_epilogue(kernel, followers, STRATEGIES, refusals, usual)
    nodes = (head, *attached)
    stored = (node.result for node in nodes if any(each not in nodes for each in program.site[node.result].readers))
    return Fusion(nodes, (space, *attached.values()), kernel.domain, tuple(stored))


def only_unpacks(site: Site, node: Node) -> bool:
    """Whether it is a cast that changes nothing, or that any reader's unpacker does for nothing."""
    if not node.record.converts or "host" in site[node.result].readers:
        return False
    return node.result.dtype in (node.operands[0].dtype, node.operands[0].dtype.plain)


def _keeps_its_type(program: Program, head: Node, follower: Node) -> bool:
    """With no config, an op's result has the type in which its operand is stored, and needs no cast back to that."""
    placed = (
        program.lying(head.operands[0]) if follower.record.converts and follower.result.dtype.format.block else None
    )
    return bool(placed and placed.tensor.dtype == follower.result.dtype)


def _refusal(program: Program, before: Sequence[Node], node: Node) -> str | None:
    site, head, last = program.site, before[0], before[-1]
    if only_unpacks(site, node):
        return f"whoever reads `{node.result.name}` unpacks it for nothing"
    if (fault := family_fault(head, node)) or program.chooser.kernels == "custom":
        return fault
    if any(reader is not node for reader in site[last.result].readers):
        return second_result(last)
    *stages, stage = program.stages((*before, node))
    placed = program.lying(head.operands[0]) if head.family == "attention" else None
    return fusion_fault(stages, stage, (placed.tensor if placed else head.operands[0]).dtype.kind)
