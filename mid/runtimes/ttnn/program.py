"""One op or fusion as ttnn runs it: first the programs that bring its operands into shape, and then its own."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import structs

from tilewright.base.arrays import Shape
from tilewright.base.contents import Content
from tilewright.base.dtypes import DType, TensorType
from tilewright.frontend.graph.ir import Node, Value
from tilewright.machine.dram import Banking
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.homes import Home, home_in_array
from tilewright.mid.emit.paging import BANKINGS, choose_memory, new_array
from tilewright.mid.emit.programs import Streaming, with_programs, with_streams
from tilewright.mid.emit.strides import window_on
from tilewright.mid.emit.tiling.copies import copy_to_array
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout
from tilewright.mid.ir.steps import Compute, Tensor
from tilewright.mid.ir.view import compose
from tilewright.mid.runtimes.ttnn import copies
from tilewright.mid.runtimes.ttnn.pages import PAGE, as_matrix, pages, shard_grids, shards, squeezed
from tilewright.mid.runtimes.ttnn.records import Config, Copies, Copy, Op
from tilewright.mid.runtimes.ttnn.rules.fusions import Stage
from tilewright.mid.runtimes.ttnn.rules.ops import SHARDED_SLICES
from tilewright.mid.runtimes.ttnn.rules.tensors import grid_fault, shards_in
from tilewright.ops.kernel import Kernel
from tilewright.ops.views import Reshape, ShapeOps, shape_after

INTERLEAVED = ("sram-interleaved", "dram")


def by_pages(call: Compute) -> Streaming:
    """Of a kernel that takes a page at a time."""
    return Streaming(pages(squeezed(call.results[0].largest.shape)))


class Program(Draft):
    """What it makes of its operands is its own, and the site sees only its steps, its loads and its results."""

    def __init__(self, site: Draft) -> None:
        super().__init__(site.site.extended(), site.machine, site.chooser, site.placed, site.names, site.passes)
        self.streaming: Callable[[Compute], Streaming] = lambda call: Streaming()
        self._outer, self._loaded, self._last_copied = site, dict[Value, Placed](), ""
        self._unsharded: dict[str, Tensor] = {}

    @property
    def is_stock(self) -> bool:
        return self.chooser.kernels == "stock"

    def usual(self, option: object) -> dict[str, Sequence[str]]:
        """The modes of a decision to which ttnn has this answer when it is given no config."""
        return {"auto": [str(option)]} if self.is_stock else {}

    def close(self, results: Sequence[Value]) -> None:
        self.flush([])

        def streaming(call: Compute) -> Streaming:
            return by_pages(call) if call.kernel.stages[0].routine == "repage" else self.streaming(call)

        self._outer.extend(list(with_programs(with_streams(self.steps, streaming), self.machine)), self.code_bytes)
        self._outer.loads += self.loads
        self._outer.placed |= self._loaded | {
            value: _plainly(self.placed[value], value) for value in results if value in self.placed
        }

    def compute(self, kernel: Kernel, *arguments: Any, **options: Any) -> None:
        """ttnn multiplies two tensors on the vector unit, though the matrix unit could."""
        stages = (
            structs.replace(own, attrs=(*own.attrs, ("in_library", True))) if own.routine == "mul" else own
            for own in kernel.stages
        )
        super().compute(structs.replace(kernel, stages=tuple(stages)), *arguments, **options)

    def stages(self, nodes: Sequence[Node]) -> tuple[Stage, ...]:
        site, made = self.site, {value for node in nodes for value in node.results}
        return tuple(
            Stage(
                node,
                tuple(site[value].literal if site.is_immediate(node, value) else None for value in node.operands),
                tuple(site.resolve(value)[0] in made for value in node.operands),
            )
            for node in nodes
        )

    def describe_op(
        self, nodes: Sequence[Node], frame: Shape, spaces: tuple[ShapeOps, ...], config: Config = None
    ) -> None:
        """Records the op that has just been drafted, with its tensors as they lie now."""
        operands = tuple(tuple(self.locate(value, or_array=True) for value in node.operands) for node in nodes)
        op = Op(self.stages(nodes), operands, self.placed.get(nodes[-1].result), frame, spaces, config)
        self.describe(lambda _: op)

    def is_loaded(self, value: Value) -> bool:
        """Whether the host provides it, so that it lies in shards only if a pin says so."""
        return self.site[self.site.resolve(value)[0]].is_loaded

    def settle(self, home: Home) -> Placed:
        return self._loaded.setdefault(home.load.value, super().settle(home))

    def memory(self, value: Value, only: str = "") -> Banking | str:
        """Decides where a value lives, as `choose_memory` does. What is loaded in slices or turned has no shards."""
        role = self.site[value]
        if role.loops or role.blocked_axis != -1:
            only = only or SHARDED_SLICES
        return choose_memory(self.site, self.machine, self.chooser, value, only)

    def lying(self, value: Value) -> Placed | None:
        """As `locate`, for arrays too. Nothing for what the host is still to load, unless its shards are pinned."""
        base = self.site.resolve(value)[0]
        if base not in self.placed and not self.memory(base) and self.chooser.expected(self._storage_key(base)):
            self.load(base)
        return self.locate(value, or_array=True)

    def is_sharded(self, value: Value) -> bool:
        """Whether it lies in shards, or is to be loaded so."""
        placed = self.lying(value)
        return not (placed.tensor.banking if placed else self.memory(self.site.resolve(value)[0]))

    def load(self, value: Value, wanted: Layout | None = None, by_banks: bool = False) -> Placed:
        """Unless it has its place. What is to lie in shards has those that are `wanted`, if they suit it."""
        if (base := self.site.resolve(value)[0]) not in self.placed:
            banking = choose_memory(self.site, self.machine, self.chooser, base) if self.memory(base) else ""
            home = home_in_array(self.site, base, banking or "sram", by_banks, may_tie=False)
            if not banking:
                layout = self._choose_shards(self._storage_key(base), base, wanted)
                tensor = structs.replace(home.load.tensor, layout=layout, banking="")
                home = Home(structs.replace(home.load, tensor=tensor), (Reshape(base.shape),))
            self.settle(home)
        placed = self.locate(value, or_array=True)
        assert placed
        return placed

    def _storage_key(self, base: Value) -> str:
        return f"{self.site.storage_name(base)}.storage"

    def _choose_shards(self, key: str, value: Value, wanted: Layout | None) -> Layout:
        """Unasked, this is no decision: in a recipe it would have the value loaded sooner, and change the plan."""
        shape, is_asked = as_matrix(value.shape), key in self.chooser.constraints
        if wanted and wanted.partition.shape == shape and not is_asked:
            return wanted
        grid = grids.spell(shard_grids(self.machine, shape)[0])
        if is_asked:
            grid = self.chooser.decide(key, [grid], fault=lambda text: grid_fault(self.machine, shape, text))
        return shards(self.machine, shape, grids.read(grid))

    def bring(
        self,
        value: Value,
        ops: ShapeOps,
        node: Node,
        number: int,
        layout: Layout | None = None,
        interleaved: bool = False,
        dram_only: str = "",
    ) -> None:
        """Afterwards `ops` of an operand lie in whole pages: in these shards, or `interleaved`, or else anywhere.

        Each change takes a program. Where an interleaved copy goes is the decision `route` with the operand's `number`.
        `dram_only` is why it must lie there.
        """
        placed, shape = self.load(value, layout), shape_after(value.shape, ops)
        source, name = structs.replace(placed, ops=placed.ops + ops), f"{value.name} for {node.result.name}"
        holds, is_ready = Content(value.name, "copy"), self._is_in_pages(value, source)
        is_ready = is_ready and not (dram_only and source.tensor.banking in ("", "sram"))
        if is_ready and (source.tensor.layout == layout if layout else source.tensor.banking or not interleaved):
            return
        target = self.tensor(name, source.tensor.dtype, layout, holds) if layout and is_ready else None
        if not (target and copies.shard(self, source, target, node)):
            source = self._with_heads_interleaved(source, shape, node)
            target = self.interleaved(
                name, source, self._route(node, number, source.tensor, dram_only), node, value.dtype
            )
            if layout:
                source, target = Placed(target), self.tensor(name, target.dtype, layout, holds)
                copies.shard(self, source, target, node)
        back = compose(value.shape, ops)[0].inverse(shape)
        assert back
        self.hold(value, Placed(target, (Reshape(shape), *back.as_ops)))

    def _route(self, node: Node, number: int, tensor: Tensor, dram_only: str = "") -> Banking:
        size = math.prod(tensor.partition.shape) * tensor.dtype.size
        options = INTERLEAVED[:: 1 if size < self.machine.tile_count * self.machine.tensor_bytes // 8 else -1]
        rejected = {"sram-interleaved": dram_only} if dram_only else {}
        key, legal = f"{node.result.name}.route{number}", [each for each in options if each not in rejected]
        memory = self.chooser.decide(key, legal, rejected=rejected, modes=self.usual("dram"))
        return BANKINGS[memory] or "sram"

    def _with_heads_interleaved(self, source: Placed, shape: Shape, node: Node) -> Placed:
        """ttnn splits the heads of many tokens only from an interleaved tensor. Where that lies is `route0`."""
        tensor = source.tensor
        if tensor.banking or source.prologue or not _has_shards(tensor):
            return source
        how = copies.repaging(source, new_array("", tensor.dtype, shape), (), True)
        if not (how and how.by_strips):
            return source
        if tensor.name not in self._unsharded:
            name, banking = f"{tensor.name}, interleaved", self._route(node, 0, tensor)
            self._unsharded[tensor.name] = self.array(name, tensor.dtype, tensor.partition.shape, None, banking)
            copies.unshard(self, tensor, self._unsharded[tensor.name], node)
        return Placed(self._unsharded[tensor.name], source.ops)

    def hold(self, value: Value, placed: Placed) -> None:
        """From here on, the op reads this copy."""
        self.site.roles[value], self.placed[value] = self.site[value]._replace(view=None), placed

    def _is_in_pages(self, value: Value, source: Placed) -> bool:
        """The host lays a param or a state out as its reader wants it, and reshapes an input."""
        tensor, role = source.tensor, self.site[self.site.resolve(value)[0]]
        if source.prologue or not (tensor.banking or _has_shards(tensor)) or not window_on(tensor, source.ops):
            return False
        view, remaining = compose(tensor.partition.shape, source.ops)
        is_hosts = role.is_constant or role.lies_in_state or (role.is_input and view.is_reshape and not remaining)
        return (is_hosts and bool(tensor.banking)) or copies.keeps_pages(tensor, source.ops)

    def interleaved(self, name: str, source: Placed, banking: Banking, node: Node, dtype: DType) -> Tensor:
        """A new array with the source's elements. Block floats stay packed if their blocks stay whole."""
        shape = shape_after(source.tensor.partition.shape, source.ops)
        own = dtype if source.prologue else source.tensor.dtype
        target = self.array(name, own, shape, None, banking)
        if own.format.block and not self._keeps_blocks(source, target):
            target = structs.replace(target, dtype=own.plain)
        self.copy(source, target, node)
        return target

    def _keeps_blocks(self, source: Placed, target: Tensor) -> bool:
        if copies.keeps_pages(source.tensor, source.ops):
            return True
        how, block = copies.repaging(source, target, (), True), source.tensor.dtype.format.block
        starts = (how.source.start, *how.source.strides[:-1], how.source.shape[-1]) if how else (1,)
        return bool(how and how.source.strides[-1] == how.target.strides[-1] == 1) and not any(
            n % block for n in starts
        )

    def copy(self, source: Placed, target: Tensor, node: Node, onto: ShapeOps = (), joins: bool = False) -> None:
        """Fills `onto` of an array. Copies from one tensor share a program, and so does one that `joins` the last."""
        tensor, is_whole = source.tensor, not (onto or source.prologue)
        if (
            is_whole
            and not tensor.banking
            and tensor.partition.replicas == 1
            and copies.keeps_pages(tensor, source.ops)
        ):
            copies.unshard(self, tensor, target, node)
            return
        if not joins and self._last_copied != tensor.name:
            self.launch(f"copy {tensor.name}", [node])
        self.pacer, self._last_copied = copies.page_by_page(self.machine), tensor.name
        self.describe(lambda old: Copies((*(old.parts if old else ()), Copy(source, target))))
        is_paged = not source.prologue and (tensor.banking or _has_shards(tensor))
        how = is_paged and copies.repaging(source, target, onto, not self.is_stock)
        if not (how and copies.repage(self, tensor, target, how, node)):
            shape, self.pacer = shape_after(tensor.partition.shape, source.ops), None
            stand_in = Value(
                tensor.name, TensorType(source.prologue.node.result.dtype if source.prologue else tensor.dtype, shape)
            )
            self.placed[stand_in] = source
            copy_to_array(self, stand_in, (), target, onto or (Reshape(shape),), node)

    def store(self, value: Value, node: Node, apart: bool = False) -> None:
        """Writes a result that is still in shards to where it is to live: in this program, or in one `apart`."""
        placed = self.placed.get(value)
        if (
            placed
            and not placed.tensor.banking
            and (banking := choose_memory(self.site, self.machine, self.chooser, value))
        ):
            source = placed.tensor
            array = self.array(
                f"{value.name}, interleaved", source.dtype, source.partition.shape, Content(value.name, "copy"), banking
            )
            if apart:
                copies.unshard(self, source, array, node)
            else:
                self.write(array, source, [node])
            self.placed[value] = Placed(array, placed.ops)


def _has_shards(tensor: Tensor) -> bool:
    """Whether they are ones that ttnn has."""
    return bool(tensor.sharding and shards_in(tensor.layout))


def shards_of(placed: Placed | None) -> Layout | None:
    """The layout of a value that is a sharded matrix as it lies."""
    is_sharded = placed and not placed.prologue and _has_shards(placed.tensor) and placed.tensor.layout.panel == PAGE
    return placed.tensor.layout if placed and is_sharded and copies.keeps_pages(placed.tensor, placed.ops) else None


def _plainly(placed: Placed, value: Value) -> Placed:
    """In the one spelling that equal placements share, so that their readers are drafted once."""
    tensor = placed.tensor
    if placed.prologue or tensor.stack or not copies.keeps_pages(tensor, placed.ops):
        return placed
    if tensor.banking:
        return Placed(structs.replace(tensor, layout=new_array("", tensor.dtype, value.shape).layout))
    return Placed(tensor, (Reshape(value.shape),))
