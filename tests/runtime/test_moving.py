"""The compiled loops move the bytes that the tables and the layouts name, and no others."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.base.cursors import Cursor
from tilewright.base.dtypes import BF16, F8, F16, F32
from tilewright.base.errors import InvalidProgram
from tilewright.low.messages import Messages, Receives, Sends
from tilewright.low.program import Address, Transfers
from tilewright.ops.blocks import Block, slot
from tilewright.runtime.values import sorted_sends
from tilewright.runtime.values.memory import POISON
from tilewright.runtime.values.rounding import decode
from tilewright.runtime.values.sorted_sends import by_sender
from tilewright.runtime.values.sram import Sram

TILES = np.arange(4)


@pytest.fixture(scope="module")
def low():
    graph = tw.parse("input x: f32[4, 8192]\ny = softmax(x)\noutput y")
    return tw.compile(graph, tw.load_machine("ipu21", 4), {"y.owners": "4x1"}, effort=0).built.low


def first_address(low):
    return min(buffer.addresses.max() for buffer in low.buffers.values() if buffer.role != "code")


@pytest.mark.parametrize("dtype", [F8, F16, BF16, F32], ids=str)
@pytest.mark.parametrize("shape", [(), (7,), (1, 40), (3, 16), (3, 5), (2, 1, 21), (2, 3, 37), (2, 3, 32)])
@pytest.mark.parametrize("panel", [0, 4, 16])
def test_each_element_of_a_shard_lies_in_its_slot(low, dtype, shape, panel):
    sram, block = Sram(low), Block(dtype, shape, panel)
    starts = sram.locate(TILES, np.full(4, first_address(low)), 0, block.bytes)
    bits = np.random.default_rng(0).integers(0, POISON, (4, *shape)).astype(f"u{dtype.size}")
    expected = sram.bytes.view(bits.dtype).copy()
    for start, shard in zip(starts, bits, strict=True):
        expected[start // dtype.size + slot(shape, tuple(np.indices(shape)), panel, dtype)] = shard
    sram.store(block, starts, bits)
    assert sram.bytes.tobytes() == expected.tobytes()
    assert sram.values(block, starts).tobytes() == decode(dtype, bits).tobytes()


def random_transfers(rng, start):
    """From the first 8 KiB of each tile to the rest, in runs whose rows now and then differ in one thing."""
    rows, end = [], 0
    for _ in range(12):
        sender, audience, at = rng.integers(4), rng.integers(2), 2048 + 4 * rng.integers(512)
        size, step = rng.choice([4, 12, 16, 32, 64]), 4 * rng.integers(-20, 20)
        for _ in range(rng.integers(1, 8)):
            odd = np.arange(20) == rng.integers(20)
            count, length = 1 + odd[0], size + 4 * odd[1]
            rows.append((at, sender ^ odd[3], audience ^ odd[4], end, length, count, -8, length))
            at, end = at + step + 4 * odd[5], end + count * (size + 4) + 4 * odd[6]
    source, *columns = np.array(rows).T
    sends = Sends(*columns)
    target = Address("", np.full((2, 2), start + 8192))
    receives = Receives(sends.sender, sends.audience, sends.size * sends.count)
    messages = Messages(sends, receives, TILES, TILES.reshape(2, 2), sends.sender, source)
    return Transfers(messages, Address("", np.full(4, start), ((Cursor("i"), 8 * rng.integers(2, size=4)),)), target)


@pytest.mark.parametrize("seed", range(20))
def test_sends_deliver_each_message_though_they_are_sorted_and_joined(low, seed, monkeypatch):
    monkeypatch.setattr(sorted_sends, "ROWS_AT_ONCE", 16)
    rng, sram = np.random.default_rng(seed), Sram(low)
    part, before = random_transfers(rng, first_address(low)), rng.integers(0, 256, len(sram.bytes), np.uint8)
    expected = before.copy()
    sources = part.source.at({"i": 3})[part.sends.sender] + part.messages.source_offset
    for at, sender, audience, offset, size, count, *strides in zip(sources, *part.sends, strict=True):
        for message in range(count):
            source = sram.locate(sender, at + message * strides[0], 0, size)
            for to in sram.locate(part.receivers[audience], part.target.start[audience] + offset, 0, size):
                expected[to + message * strides[1] :][:size] = before[source:][:size]
    assert len(by_sender(part.messages)) < len(part.sends.size)
    sram.bytes[:] = before
    sram.deliverer(part)({"i": 3})
    assert (sram.bytes == expected).all()


@pytest.mark.parametrize("shift", [1 << 20, -(1 << 14)])
@pytest.mark.parametrize("what", ["source", "offset", "source_stride", "target_stride", "replica"])
def test_a_send_that_leaves_a_tile_stops_the_run(low, what, shift):
    part = random_transfers(np.random.default_rng(0), first_address(low))
    part.sends.count[5], part.sends.sender[5], part.sends.audience[5] = 2, 3, 1
    if what == "replica":
        part.target.start[1, 1] += shift
    else:
        (part.messages.source_offset if what == "source" else getattr(part.sends, what))[5] += shift
    with pytest.raises(InvalidProgram, match=f"tile {3 if what[0] in 'sr' else 2} reaches outside its SRAM"):
        Sram(low).deliverer(part)({"i": 0})
