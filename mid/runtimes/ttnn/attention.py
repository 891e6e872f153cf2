"""ttnn's attention. A tile takes a chunk of one head's queries, and streams that head's keys and values past it.

With a single query, spare tiles share the keys of a head, and the first of them merges their results.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tilewright.base.arrays import Shape, ceil_div
from tilewright.frontend.graph.ir import Node
from tilewright.machine.paging import Pace
from tilewright.mid.cost import rough
from tilewright.mid.cost.quotes import Quote
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import OpenKernel
from tilewright.mid.emit.paging import CROWDED
from tilewright.mid.emit.programs import Streaming
from tilewright.mid.ir import grids
from tilewright.mid.ir.layout import Cuts, Layout, Partition, first_tiles, project, split, widened
from tilewright.mid.ir.steps import Compute, Paging
from tilewright.mid.runtimes.ttnn.fusion import Fusion, choose_fusion
from tilewright.mid.runtimes.ttnn.pages import PAGE, spread
from tilewright.mid.runtimes.ttnn.program import Program
from tilewright.mid.runtimes.ttnn.rules import attention as rules
from tilewright.mid.runtimes.ttnn.rules.ops import sharding_fault
from tilewright.mid.runtimes.ttnn.rules.tensors import DRAM, SRAM, Memory, shards_in, sram_fault, stored_as
from tilewright.mid.strategies.attending import KEY_AXES, Attending, Chunks, Heads, KeyStore, Progress, keys_in_reach
from tilewright.mid.strategies.attention import attend, describe, in_blocks
from tilewright.mid.strategies.precision import choose_partials, choose_phases
from tilewright.ops.blocks import Block
from tilewright.ops.kernel import one_stage
from tilewright.ops.rowwise.attention_routines import Dealt, Sight
from tilewright.ops.views import Reshape

LONGEST_CHUNK = 32  # pages
IN_FLIGHT = 8  # pages, after which its reader waits


def suits(program: Program, node: Node) -> bool:
    """Whether the shortest chunks fit: of queries, of their sums in f32, and two of keys and of values."""
    whole = describe(node)
    return PAGE * (3 * _key_bytes(whole) + 4 * whole.features[1]) <= program.machine.tensor_bytes


def _key_bytes(whole: Heads) -> int:
    """Of a key and its value, in whole pages."""
    return sum(ceil_div(n, PAGE) * PAGE for n in whole.features) * whole.dtype.size


def run(program: Program, chain: Sequence[Node]) -> Fusion:
    node, name = chain[0], chain[0].result.name
    whole = describe(node)
    if node not in program.site.idioms:
        program.chooser.decide(f"{name}.method", ["flash"], rejected=rules.OTHER_METHODS, rounding=True)
    frame = (*whole[:3], 1, whole.queries, whole.features[1])
    fusion = choose_fusion(program, chain, frame, (Reshape(node.result.shape),))
    fusion.is_sharded(program, sharding_fault(node))
    config = _choose_config(program, node, whole)
    chunks = Chunks(config.queries, config.keys, config.phases)
    for position, value in enumerate(node.operands):
        if not program.site.is_immediate(node, value):
            is_interleaved, only = not config.decodes or position > 0, _dram_only(program, node, config, position)
            program.bring(value, (), node, min(position + 1, 4), interleaved=is_interleaved, dram_only=only)
    fusion.bring_operands(program)
    is_causal = node.attrs["causal"] and whole.queries > 1
    reach = keys_in_reach(node, whole)
    seen = 1 - min(whole.queries / reach, 1) / 2 * is_causal * (whole.queries > chunks.queries)
    seen = min(seen, (node.attrs.get("window", reach) + chunks.queries + chunks.keys) / reach)
    program.launch("attention", fusion.nodes, partial(_paced, seen, not is_causal))
    program.streaming = _by_chunks
    *heads, group, queries = parts = _parts(program.machine.tile_count, node, whole, chunks.queries)
    sharers = (
        min(program.machine.tile_count // math.prod(parts), rules.MOST_TILES_PER_HEAD) if whole.queries == 1 else 1
    )
    sharers = min(sharers, ceil_div(whole.keys, chunks.keys))

    def attending(draft: Draft, block: Node, problem: Heads, progress: Progress) -> Attending:
        cuts = (
            *(
                split(n, min(n, count))
                for n, count in zip(problem[:3], (problem.batch, problem.heads, group), strict=True)
            ),
            *(split(1), split(problem.queries, ceil_div(problem.queries, chunks.queries), chunks.queries)),
            *_shared_keys(node, problem.keys, sharers, chunks.keys),
        )
        space = Partition(cuts, first_tiles(math.prod(each.parts for each in cuts)))
        stored = KeyStore(Layout(widened(project(space, KEY_AXES), 1), PAGE), (0, 1, 2, 3, 4))
        return Attending(draft, block, problem, space, stored, progress, chunks)

    def start(draft: Draft, own: Node, progress: Progress) -> OpenKernel:
        most = sharers * draft.machine.tensor_bytes // CROWDED // _key_bytes(whole)
        fitting = [n for n in grids.divisors(whole.keys) if n <= most] or [1]
        return attend(
            draft,
            own,
            True,
            progress,
            max(fitting, key=lambda n: (n == whole.keys or not n % chunks.keys, n)),
            attending,
        )

    block = (*heads, min(queries * chunks.queries, whole.queries))
    fusion.finish(program, in_blocks(program, node, block, start), config)
    return fusion


def _dram_only(program: Program, node: Node, config: rules.Config, position: int) -> str:
    """Why an operand may not lie in SRAM. The query of decoding may stay in shards that suit it."""
    value, memory = node.operands[position], SRAM
    if position == 0 and program.is_loaded(value):
        memory = DRAM
    elif (placed := program.lying(value)) and placed.tensor.sharding and position == 0:
        memory = Memory(True, shards_in(placed.tensor.layout))
    is_needed = program.chooser.kernels != "custom" and rules.needs_dram(config, position, memory, describe(node).batch)
    return rules.FROM_DRAM * is_needed


def _parts(tiles: int, node: Node, whole: Heads, chunk: int) -> Shape:
    """Of the batch's axes, the key heads, their groups and the chunks. A single query's group stays whole."""
    group = whole.group if whole.queries > 1 else 1
    if group > tiles // 2:  # no pass cuts a group
        return (*(1 for _ in node.operands[1].shape[:-2]), min(group, tiles), 1)
    *heads, queries = spread((*node.operands[1].shape[:-2], ceil_div(whole.queries, chunk)), tiles // group)
    return (*heads, group, queries)


def _shared_keys(node: Node, keys: int, sharers: int, chunk: int) -> tuple[Cuts, Cuts]:
    """Tiles share the keys that are seen. Where a position decides which those are, they take the chunks in turn."""
    is_dealt = sharers > 1 and node.attrs["causal"] and not keys % chunk
    rounds = max(n for n in grids.divisors(keys // chunk) if n * sharers * chunk <= keys or n == 1) if is_dealt else 1
    return split(rounds), split(keys // rounds, min(sharers, ceil_div(keys // rounds, PAGE)), PAGE)


def _paced(seen: float, shares: bool, part: Paging, parts: int) -> Paging:
    """Keys that a causal mask hides are not read. Without one, the tiles of a head pass its keys on to each other."""
    is_keyed = len(part.tensor.partition.shape) == len(KEY_AXES) + 1 and not part.writes
    is_shared = is_keyed and shares and part.tensor.partition.replicas > 1
    return part._replace(pace=Pace(0 if is_shared else IN_FLIGHT, seen if is_keyed else 1, is_shared))


def _by_chunks(call: Compute) -> Streaming:
    """Its result is ready only with the last chunk of keys."""
    first = call.kernel.stages[0]
    if first.routine != "flash":
        return Streaming()
    keys = math.prod(call.operands[1].largest.shape[-3:-1])
    return Streaming(2 * ceil_div(keys, first["sight"].block), writes=False)


def _choose_config(program: Program, node: Node, whole: Heads) -> rules.Config:
    machine, name = program.machine, node.result.name
    partials, phases = choose_partials(program, node, name, arise=True), choose_phases(program, node, name)
    assert phases
    decodes, has_mask = rules.decodes(node), rules.mask_of(node) is not None

    def lengths(extent: int) -> list[int]:
        count = ceil_div(extent, PAGE)
        return sorted(
            {ceil_div(count, parts) * PAGE for parts in range(ceil_div(count, LONGEST_CHUNK), count + 1)}
            & {
                n * PAGE
                for n in range(1, LONGEST_CHUNK + 1)
                if n <= 4 or not count % n or not n & (n - 1) or n == count
            }
        )

    def quote(queries: int, chunks: Sequence[int]) -> Quote:
        *heads, _, parts = _parts(machine.tile_count, node, whole, queries)
        passes = math.prod(map(ceil_div, node.operands[1].shape[:-2], heads)) * ceil_div(whole.queries, queries * parts)
        keys: Any = np.array(chunks)  # one `Sight` prices them all at once
        rows = min(queries, whole.queries)
        count, sight = ceil_div(whole.keys, keys), Sight(Dealt(1, whole.queries), Dealt(1, 1), keys, False, None, False)
        if node.attrs["causal"] and whole.queries > 1:
            count = np.minimum(count, ceil_div(whole.keys - whole.queries // 2 + rows // 2, keys) + 0.5)
        if window := node.attrs.get("window"):
            count = np.minimum(count, ceil_div(window + rows - 1, keys) + 0.5)
        q, k, v = (Block(whole.dtype, (1, 1, 1, 1, rows, whole.features[at == 2])) for at in range(3))
        kernel = one_stage("flash", 3, whole.dtype, sight=sight, chunk=queries, phases=phases, partials=partials)
        reading = keys_in_reach(node, whole) * sum(whole.features) * whole.dtype.size
        reading = max(
            rough.from_nearby(machine, reading),
            rough.banks(machine, reading * machine.tile_count * node.attrs["causal"] / 2),
        )
        cycles = np.maximum(rough.call(machine, kernel, (q, k, v), v, (count, count * rows, whole.keys)), reading)
        held = (
            queries * (keys + 2 * whole.features[1]) * partials.size + 2 * keys * sum(whole.features) * whole.dtype.size
        )
        return Quote(passes * (cycles + 2 * rough.latency(machine)), 0, held)

    def fault(text: str, decoded_keys: int = 0) -> str | None:
        return grids.count_fault(text) or rules.chunk_fault(int(text), decoded_keys)

    def with_queries(queries: int) -> list[int]:
        """The chunks of keys that fit beside these, or else the least."""
        own = (rules.Config(queries, keys, partials, phases, decodes) for keys in across)
        sizes = ((each.keys, rules.buffers(each, whole.features[0], stored_as(whole.dtype), has_mask)) for each in own)
        return [keys for keys, buffers in sizes if not sram_fault(machine, buffers)] or across[:1]

    down, asked = lengths(whole.queries), program.chooser.expected(f"{name}.block")
    across = [n for n in lengths(whole.keys) if not rules.chunk_fault(n, whole.keys * decodes)]
    usual = asked if asked and not fault(asked) and whole.queries > 1 else PAGE
    queries = int(
        program.choose(
            f"{name}.queries",
            list(map(str, down)),
            lambda: Quote.of_each(*(program.tariff.best(quote(n, with_queries(n))) for n in down)),
            fault=fault,
            modes=program.usual(usual),
        )
    )
    across = with_queries(queries)
    usual_keys = PAGE if whole.queries > 1 else max(n for n in across if n <= 4 * PAGE)
    keys = program.choose(
        f"{name}.block",
        list(map(str, across)),
        partial(quote, queries, across),
        fault=partial(fault, decoded_keys=whole.keys * decodes),
        modes=program.usual(usual_keys),
        rounding=True,
    )
    return rules.Config(queries, int(keys), partials, phases, decodes)
