"""Which ops ttnn runs in the program of the op before them."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.base.arrays import Shape
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.emit.epilogue import OpenKernel, decide_epilogue
from tilewright.mid.emit.followers import seen_from, view_of
from tilewright.mid.emit.tiling.cuts import Started
from tilewright.mid.emit.tiling.passes import finish_chain, outline_of
from tilewright.mid.ir.layout import Layout
from tilewright.mid.runtimes.ttnn.program import Program
from tilewright.mid.sites.site import Site
from tilewright.mid.strategies import STRATEGIES
from tilewright.ops.views import ShapeOps

ACTIVATIONS = ("relu", "gelu", "tanh", "silu", "sigmoid", "softplus", "clip")
OWN_KERNEL = "`kernels=custom` prices a kernel of your own"


class Fusion(NamedTuple):
    """The `nodes` of one program. Their `spaces` say how each sees the `outline` of the first one's result."""

    nodes: tuple[Node, ...]
    spaces: tuple[ShapeOps, ...]
    outline: Layout
    stored: tuple[Value, ...]

    def bring_operands(self, program: Program, first: int = 1, layout: Layout | None = None) -> None:
        """Of the nodes from the `first` on. What the host is to shard is best in this `layout`."""
        made = {node.result for node in self.nodes}
        for node, space in list(zip(self.nodes, self.spaces, strict=True))[first:]:
            for number, value in enumerate(node.operands, start=1):
                if not program.site.is_immediate(node, value) and program.site.resolve(value)[0] not in made:
                    program.load(value, layout)
                    program.bring(value, seen_from(view_of(self.outline, space), value)[0], node, number)

    def is_sharded(self, program: Program, only: str = "") -> bool:
        """Decides where the results live, and says whether any is to stay in shards. `only` is why none can."""
        return "" in [program.memory(value, only) for value in self.stored]

    def finish(self, program: Program, started: Started, unshards: bool = False) -> None:
        finish_chain(program, started, self.nodes, STRATEGIES)
        self.store(program, unshards)

    def store(self, program: Program, unshards: bool = False) -> None:
        for value in self.stored:
            program.store(value, self.nodes[0], unshards)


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
    if node.family != "elementwise" or head.family == "rowwise":
        return f"ttnn runs `{(head if head.family == 'rowwise' else node).op}` as a program by itself; {OWN_KERNEL}"
    if program.chooser.kernels == "custom":
        return None
    if any(reader is not node for reader in site[last.result].readers):
        return f"a program of ttnn has one result, and `{last.result.name}` is read elsewhere too; {OWN_KERNEL}"
    if last.record.converts:
        return f"ttnn converts a result only as it stores it; {OWN_KERNEL}"
    if node.record.converts:
        return (
            None
            if node.result.dtype.is_float and last.result.dtype.is_float
            else f"ttnn has no such cast in an op; {OWN_KERNEL}"
        )
    if head.family == "elementwise":
        joins = sum(len(_tensors(site, each)) > 1 for each in (*before, node))
        return f"ttnn fuses only functions of one tensor around an op on several; {OWN_KERNEL}" if joins > 1 else None
    if head.family == "attention":
        return f"ttnn's attention has no epilogue; {OWN_KERNEL}"
    if head.family == "product" and len(head.index_map.extents) > 3:
        return f"ttnn fuses nothing into a product of two batches; {OWN_KERNEL}"
    is_bias = last is head and _adds_bias(site, head, node)
    is_activation = node.op in ACTIVATIONS and len(_tensors(site, node)) == 1 and last.op not in ACTIVATIONS
    return (
        None
        if is_bias or is_activation
        else f"ttnn fuses only a bias and one activation into `{head.op}`; {OWN_KERNEL}"
    )


def _tensors(site: Site, node: Node) -> set[Value]:
    return {value for value in node.operands if not site.is_immediate(node, value)}


def _adds_bias(site: Site, head: Node, node: Node) -> bool:
    """One number for each column of a product, or for each filter of a convolution."""
    others = [value for value in _tensors(site, node) if site.resolve(value)[0] is not head.result]
    if node.op != "add" or len(others) != 1 or head.family not in ("product", "window") or len(head.operands) < 2:
        return False
    axis = -1 if head.family == "product" else 1 - len(head.result.shape)
    shape = others[0].shape
    return len(shape) >= -axis and shape[axis] == others[0].type.elements == head.result.shape[axis]
