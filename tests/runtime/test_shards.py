"""A tensor goes between any view of an array and its shards, element for element."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
from tilewright.base.dtypes import F8, F16, F32, DType
from tilewright.base.errors import InvalidProgram
from tilewright.low.program import Address, HostCopy
from tilewright.ops.blocks import Block
from tilewright.runtime.values.memory import POISON
from tilewright.runtime.values.rounding import decode, encode
from tilewright.runtime.values.shards import Shards, View, view_of
from tilewright.runtime.values.sram import Sram, StoredRows

REPLICAS = np.arange(4).reshape(2, 2)
BFP8 = DType("bfp8")


@pytest.fixture(scope="module")
def low():
    graph = tw.parse("input x: f32[4, 16384]\ny = softmax(x)\noutput y")
    return tw.compile(graph, tw.load_machine("ipu21", 4), {"y.owners": "4x1"}, effort=0).built.low


def halves(low, block):
    """Two shards, one after the other on the first axis, each on two tiles."""
    address = min(buffer.addresses.max() for buffer in low.buffers.values() if buffer.role != "code")
    origins = np.zeros((2, len(block.shape)), np.int64)
    origins[1, 0] = block.shape[0]
    shape, at = (2 * block.shape[0], *block.shape[1:]), Address("", np.full((2, 2), address))
    return HostCopy("x", block.dtype, shape, origins, (block,), np.zeros(2, np.int64), REPLICAS, at)


def starts_of(sram, copy):
    return sram.locate(copy.tiles, copy.address.start, 0, copy.blocks[0].bytes)


def random_bits(copy):
    return encode(copy.dtype, np.random.default_rng(0).standard_normal(copy.shape, np.float32))


@pytest.mark.parametrize("order", ["C", "F", "reversed"])
@pytest.mark.parametrize("shape", [(7,), (3, 16), (300, 2), (2, 37, 21), (1, 9, 32)])
@pytest.mark.parametrize(("dtype", "panel"), [(F8, 0), (F16, 0), (F16, 16), (F32, 4), (BFP8, 0)], ids=str)
def test_every_replica_gets_its_block_and_no_other_byte_changes(low, dtype, panel, shape, order):
    block, sram, expected = Block(dtype, shape, panel), Sram(low), Sram(low)
    copy = halves(low, block)
    bits = random_bits(copy)
    if dtype == BFP8:  # whose blocks begin with each shard
        bits = encode(dtype, decode(dtype, bits).reshape(2, *shape)).reshape(copy.shape)
    view = view_of(np.asarray(bits, order="F" if order == "F" else "C"))
    if order == "reversed":
        view = View(view.flat[::-1].copy(), bits.size - 1, tuple(-stride for stride in view.strides))
    Shards(sram, copy).fill(view, {})
    expected.store(block, starts_of(sram, copy), bits.reshape(2, *shape))
    assert np.array_equal(sram.bytes, expected.bytes)
    drained = view._replace(flat=np.zeros_like(view.flat))
    Shards(sram, copy).drain(drained, {})
    assert np.array_equal(drained.flat, view.flat)


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_shard_outside_its_tensor_stops_the_run(low, shift):
    copy = halves(low, Block(F16, (3, 16)))
    with pytest.raises(InvalidProgram, match="a shard reaches outside `x`"):
        Shards(Sram(low), replace(copy, origins=copy.origins + shift))


@pytest.mark.parametrize("block", [Block(F16, (5, 3)), Block(F32, (5, 3), 4), Block(BFP8, (5, 20))], ids=str)
def test_picked_rows_come_from_the_bytes_of_their_own_tile(low, block):
    sram, copy = Sram(low), halves(low, block)
    Shards(sram, copy).fill(view_of(random_bits(copy)), {})
    starts, index = starts_of(sram, copy)[:, 0].copy(), (np.array([0, 1, 1]), np.array([4, 0, 2]))
    rows = StoredRows(sram, block, starts)
    assert StoredRows.can_hold(block)
    np.testing.assert_array_equal(rows[index], sram.values(block, starts)[index])
    sram.bytes[starts[1] :][: block.bytes] = POISON
    assert np.isnan(rows[index]).all(axis=1).tolist() == [False, True, True]
    with pytest.raises(InvalidProgram, match="a row that its operand lacks"):
        rows[np.array([0]), np.array([5])]
