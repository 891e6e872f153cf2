"""The decisions that make up the config of one product, within ttnn's rules."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints, Shape, ceil_div
from tilewright.base.dtypes import DType
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Layout
from tilewright.mid.runtimes.ttnn import copies
from tilewright.mid.runtimes.ttnn import product_configs as configs
from tilewright.mid.runtimes.ttnn.fusion import Fusion
from tilewright.mid.runtimes.ttnn.pages import PAGE, in_blocks, shards, spread, tiles_of
from tilewright.mid.runtimes.ttnn.product_configs import Configs, Memories
from tilewright.mid.runtimes.ttnn.program import Program, shards_of
from tilewright.mid.runtimes.ttnn.rules import products as rules
from tilewright.mid.runtimes.ttnn.rules.products import BATCHED, BY_BANKS, METHODS, ONE_D, TWO_D, Config, Product
from tilewright.mid.runtimes.ttnn.rules.tensors import grid_fault, shards_in, sram_fault
from tilewright.mid.strategies.precision import choose_partials, choose_phases
from tilewright.ops.views import Reshape


class Choices:
    """`shapes` are those of the operands and of the result."""

    def __init__(self, program: Program, fusion: Fusion, shapes: tuple[Shape, Shape, Shape]) -> None:
        self._program, self._machine, self._shapes = program, program.machine, shapes
        self._node = node = fusion.nodes[0]
        self._name, (*batch, rows, columns), (left, right) = node.result.name, shapes[2], node.operands
        only = rules.SHARDED_BATCH if batch else ""
        self._stays = fusion.is_sharded(program, only)
        self._lying, self._is_loaded_in_shards = (
            shards_of(program.lying(left)),
            not program.lying(left) and program.is_sharded(left),
        )
        partials, phases = (
            choose_partials(program, node, self._name, arise=True),
            choose_phases(program, node, self._name),
        )
        of_left, of_right = (placed.tensor.dtype if (placed := program.lying(v)) else v.dtype for v in (left, right))
        height, width, depth = (ceil_div(n, PAGE) for n in (rows, columns, shapes[0][-1]))
        result, has_bias = fusion.nodes[-1].result, "add" in (n.op for n in fusion.nodes)
        kinds = (of_left, of_right, result.dtype, partials, phases, self._choose_reloads(partials), has_bias)
        self._product = Product(math.prod(batch), height, width, depth, *kinds)
        self._memories = Memories(
            self._is_in_dram(left), self._is_in_dram(right), self._is_in_dram(result), self._stays
        )
        self._weights = [right, *(value for value, _, _ in fusion.operands(program))]

    def _is_in_dram(self, value: Any) -> bool:
        base = self._program.site.resolve(value)[0]
        placed = self._program.placed.get(base)
        return (placed.tensor.banking if placed else self._program.memory(base)) not in ("", "sram")

    def _choose_reloads(self, partials: DType) -> bool:
        """The packer can add a step to the total in SRAM. Otherwise the total goes back into the registers."""
        assert self._machine.runtime
        usual = self._machine.runtime.wide_sums if partials.size > 2 else "packer"
        key = f"{self._name}.accumulate"
        return self._program.chooser.decide(key, ("packer", "reload"), modes={"auto": [usual]}) == "reload"

    def choose(self) -> Config:
        program, product = self._program, self._product
        if (family := program.site.siblings.get(self._node)) and self._node is family.members[0]:
            program.chooser.decide(
                f"{self._name}.siblings", ["apart"], rejected={"merged": rules.MERGED}, rounding=True
            )
        method = self._choose_method()
        if method == BATCHED:
            tiles, block = self._choose_batched()
        else:
            grid = self._choose_grid(method)
            block = self._choose_block(method, grid)
            tiles = self._tiles(method, grid)
        subblock = (
            tuple(map(int, rules.padded_subblock(product, block[1])))
            if method == BY_BANKS
            else self._choose_subblock(block)
        )
        return Config(method, tiles, block, subblock, product, self._shapes)

    def bring_operands(self, config: Config) -> None:
        (left, right), (own, other, _) = self._node.operands, self._shapes
        layout = self._left_shards(config)
        self._program.bring(left, (Reshape(own),), self._node, 1, layout, not layout)
        self._program.load(right, by_banks=config.method == BY_BANKS)
        self._program.bring(right, (Reshape(other),), self._node, 2, interleaved=not self._program.is_loaded(right))

    def result_shards(self) -> Layout:
        """Of a product on the tiles at the banks, which hand their columns on."""
        shape, counts = self._shapes[2], grids.divisors(self._product.columns)
        options = (max(n for n in counts if n <= max(self._machine.tile_count // share, 1)) for share in (1, 2, 4, 8))

        def fault(text: str) -> str | None:
            return grid_fault(self._machine, shape, text)

        own = list(dict.fromkeys(f"1x{count}" for count in options))
        return shards(
            self._machine, shape, grids.read(self._program.chooser.decide(f"{self._name}.owners", own, fault=fault))
        )

    def _quote(self, methods: Sequence[str], grid: Shape = ()) -> tuple[Configs, Quote]:
        """A left operand in the wrong shards, or in none where they are needed, takes a program to change that."""
        own, cycles = configs.quoted(self._machine, self._product, self._memories, tuple(methods), grid)
        left, by_banks = self._node.operands[0], own.method == METHODS.index(BY_BANKS)
        needs_copy = ~self._suits_shards(own) if self._lying else by_banks & (not self._is_loaded_in_shards)
        copying = copies.program_cycles(self._machine, left.type.elements * left.dtype.size)
        cycles = cycles + copying * needs_copy + copies.program_cycles(self._machine) * by_banks * (not self._stays)
        return own, Quote(cycles, 0, self._product.size(*own[3:]))

    def _best_of_each(self, quote: Quote, groups: Ints) -> tuple[Ints, Quote]:
        order = np.lexsort((self._program.tariff.cost(quote), groups))
        rows = order[np.unique(groups[order], return_index=True)[1]]
        return rows, Quote(quote.cycles[rows], 0, quote.working[rows])

    def _suits_shards(self, own: Configs) -> Any:
        shards = self._lying and shards_in(self._lying)
        assert shards
        return rules.suits_left_shards(self._product, shards, *own[:3], own.depth) & (len(self._shapes[2]) == 2)

    def _choose_method(self) -> str:
        product, program, right = self._product, self._program, self._node.operands[1]
        rejected = rules.other_methods(len(self._node.index_map.extents) > 3)
        is_stored = all(program.site[each].is_constant and self._is_in_dram(each) for each in self._weights)
        if fault := rules.by_banks_fault(product, is_stored):
            rejected[BY_BANKS] = fault
        elif (placed := program.lying(right)) and placed.tensor.banking != "sharded":
            rejected[BY_BANKS] = "its weights are interleaved already, for another op"
        methods = [method for method in METHODS if method not in rejected]
        multicasts = [method for method in methods if method != BATCHED]

        def quote() -> Quote:
            own, whole = self._quote(multicasts)
            quotes = [self._best_of_each(whole, own.method)[1], *[Quote(0)] * (BATCHED in methods)]
            return Quote.of_each(*quotes, kinds=np.arange(len(methods)), doubt=0.2)

        key, asked = f"{self._name}.method", program.chooser.expected(f"{self._name}.method")
        if (
            (idiom := program.site.idioms.get(self._node))
            and self._node.result is idiom.whole.result
            and asked in ("plain", "flash", None)
        ):
            program.chooser.settle(key)  # that of the attention which it ends
            return BATCHED if BATCHED in methods and not program.is_stock else configs.usual_method(product)
        modes = program.usual(configs.usual_method(product))
        return program.choose(
            key,
            methods,
            quote,
            rejected=rejected,
            modes=modes,
            rounding=True,
            fault=lambda text: rules.NO_SUCH_CONFIG,
        )

    def _choose_grid(self, method: str) -> Shape:
        machine, product = self._machine, self._product
        usual = configs.usual_grid(machine, product, method)
        own, whole = self._quote([method])
        rows, quote = self._best_of_each(whole, own.down * (1 << 20) + own.across)

        def fault(text: str) -> str | None:
            if text == "all":
                return None
            if problem := grids.fault(text, (1 << 30,) * 2, (1, 1), machine.tile_count, "rows x columns of tiles"):
                return problem
            if method == BY_BANKS:
                return None if grids.read(text) == usual else f"it runs on the tiles at the banks, {grids.spell(usual)}"
            return rules.grid_fault(machine, method, grids.read(text))

        options = grids.Grids(np.column_stack(own[1:3])[rows])
        text = self._program.choose(
            f"{self._name}.grid",
            options,
            lambda: Quote(quote.cycles, 0, quote.working, doubt=0.15),
            fault=fault,
            modes=self._program.usual(grids.spell(usual)),
            rounding=True,
            axes=("rows", "columns"),
        )
        grid = usual if text == "all" else grids.read(text)
        return tuple(ceil_div(n, ceil_div(n, parts)) for n, parts in zip(product[1:3], grid, strict=True))

    def _tiles(self, method: str, grid: Shape) -> Ints:
        machine = self._machine
        if method == BY_BANKS:
            assert machine.dram
            return np.array(
                [list(dict.fromkeys(machine.fabric.tiles_at_banks(machine.grid, machine.dram).tolist()))[: grid[1]]]
            )
        tiles = tiles_of(machine, grid[0], grid[1], in_line=method == ONE_D)
        assert tiles is not None
        return tiles

    def _choose_block(self, method: str, grid: Shape) -> Shape:
        product = self._product
        own, quote = self._quote([method], grid)
        shares = tuple(map(ceil_div, product[1:3], grid))
        usual = configs.usual_block(self._machine, product, method, own)
        return self._decide_block(np.column_stack(own[3:]), quote, shares, usual, method)

    def _decide_block(self, table: Ints, quote: Quote, shares: Shape, usual: Shape, method: str) -> Shape:
        product, extents = self._product, (*self._shapes[2][-2:], self._shapes[0][-1])

        def read(text: str) -> Shape:
            """K alone stands for a tile's whole share of the result."""
            lengths = tuple(ceil_div(n, PAGE) for n in grids.read(text))
            return lengths if lengths[1:] else (*shares, *lengths)

        def fault(text: str) -> str | None:
            if grids.fault(text if "x" in text else f"1x1x{text}", (1 << 30,) * 3, (1, 1, 1), 1 << 90, ""):
                return "a block is 3 positive numbers joined by x, rows x columns x K, or K alone"
            block = read(text)
            return (
                rules.lengths_fault(grids.read(text), extents)
                or rules.block_fault(product, method, block, shares, self._stays)
                or self._overflow(block, table)
            )

        options = grids.Grids(table * PAGE)
        modes, axes = self._program.usual(grids.spell([n * PAGE for n in usual])), ("rows", "columns", "K")
        return read(
            self._program.choose(
                f"{self._name}.block", options, lambda: quote, fault=fault, modes=modes, rounding=True, axes=axes
            )
        )

    def _overflow(self, block: Shape, table: Ints) -> str | None:
        """Lists the buffers of a block that does not fit, with the nearest blocks that do."""
        product, room = self._product, self._machine.tensor_bytes
        if not (fault := sram_fault(self._machine, product.buffers(*block))) or (table == block).all(axis=1).any():
            return None
        fitting = [own for own in table.tolist() if product.size(*own) <= room]
        ways = (
            max((own for own in fitting if own[kept] == list(block[kept])), key=math.prod, default=None)
            for kept in (slice(2), slice(2, 3))
        )
        blocks = [f"`{self._name}.block={grids.spell([n * PAGE for n in own])}`" for own in ways if own]
        advice = " or ".join(blocks) or "more tiles, narrower types or an interleaved result"
        return f"{fault}\n{advice} would fit"

    def _choose_batched(self) -> tuple[Ints, Shape]:
        """Each tile makes whole rows of one matrix at a time, from operands that it reads itself."""
        product, batch, count = self._product, self._shapes[2][:-2], self._machine.tile_count
        heights = [
            n
            for n in grids.divisors(product.rows)
            if product.size(n, product.columns, 1) <= self._machine.tensor_bytes // 2
        ] or [1]

        def passes(height: int) -> tuple[int, int]:
            units = (*batch, product.rows // height)
            return math.prod(map(ceil_div, units, spread(units, count))) * (height + 1), -height

        def fault(text: str) -> str | None:
            own = (*batch, product.rows, 1)
            return grids.fault(
                text, own, (1,) * len(own), count, "the parts of each axis of the batch, of the rows, and 1"
            )

        height = min(heights, key=passes)
        usual = grids.spell((*spread((*batch, product.rows // height), count), 1))
        grid = grids.read(self._program.chooser.decide(f"{self._name}.grid", [usual], fault=fault, rounding=True))
        share = ceil_div(product.rows, grid[-2])
        height = max(n for n in grids.divisors(product.rows) if n <= height and not share % n)
        table = np.array([(height, product.columns, depth) for depth in grids.divisors(product.depth)])
        sizes = product.size(*table.T)
        table = table[sizes <= max(self._machine.tensor_bytes, sizes.min())]
        quote = Quote(product.depth // table[:, 2] * 1.0, 0, product.size(*table.T))
        block = self._decide_block(table, quote, (share, product.columns), tuple(table[-1].tolist()), BATCHED)
        return np.arange(math.prod(grid)).reshape(grid), block

    def _choose_subblock(self, block: Shape) -> Shape:
        product, (height, width, _) = self._product, block
        legal = rules.subblocks(height, width, product.partials, self._stays)

        def quote() -> Quote:
            """A larger one also lets the writer wait less often."""
            steps = (
                product.depth // block[2] * configs.step_cycles(self._machine, product, block, tuple(np.array(legal).T))
            )
            return Quote(steps + np.arange(len(legal)), doubt=0.01)

        def fault(text: str) -> str | None:
            if grids.fault(text, (1 << 30,) * 2, (1, 1), 1 << 60, "") or any(n % PAGE for n in grids.read(text)):
                return f"a sub-block is rows x columns, each a multiple of {PAGE}"
            own = tuple(n // PAGE for n in grids.read(text))
            return rules.subblock_fault(own, block, product.partials, self._stays)

        options = [grids.spell([n * PAGE for n in own]) for own in legal]
        text = self._program.choose(
            f"{self._name}.subblock",
            options,
            quote,
            fault=fault,
            modes=self._program.usual(options[0]),
            axes=("rows", "columns"),
        )
        return tuple(n // PAGE for n in grids.read(text))

    def _left_shards(self, config: Config) -> Layout | None:
        """Those in which it lies, if they suit. It gets new ones where the method needs some, or the host would."""
        method, tiles, block = config[:3]
        if method == BATCHED or len(self._shapes[2]) > 2:
            return None
        if (lying := self._lying and shards_in(self._lying)) and not rules.left_shards_fault(config, lying):
            return self._lying
        if method != BY_BANKS and not self._is_loaded_in_shards:
            return None
        steps, (down, across) = self._product.depth // block[2], tiles.shape
        parts = across if method == TWO_D else 1 if down > 1 else self._machine.tile_count
        if method == BY_BANKS:
            parts = max(n for n in grids.divisors(steps) if n <= parts)
        each = ceil_div(steps, parts) * block[2] * PAGE, ceil_div(self._product.rows, down) * PAGE
        count = ceil_div(self._shapes[0][1], each[0])
        holders = tiles[:, :count] if method == TWO_D or down > 1 else np.arange(count)[None]
        layout = Layout(in_blocks(self._shapes[0], each[::-1], holders), PAGE)
        return layout if (own := shards_in(layout)) and not rules.left_shards_fault(config, own) else None
