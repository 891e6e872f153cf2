"""The stand-in refuses a script in which any one of its rules is broken, and so does the export's own checker."""

import ast
import re
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import ttnn_stand_in as ttnn
from export_cases import CASES
from exported import errors

import tilewright as tw
from tilewright.mid.ir.steps import Launch, each_step

GRID = r"compute_with_storage_grid_size=ttnn.CoreCoord\(\d+, \d+\)"


def grid(x, y):
    return f"compute_with_storage_grid_size=ttnn.CoreCoord({x}, {y})"


def cores(*corners):
    return ", ".join("ttnn.CoreRange(ttnn.CoreCoord({}, {}), ttnn.CoreCoord({}, {}))".format(*each) for each in corners)


def given(keyword, value):
    return rf"\b{keyword}=[\w.+-]+", f"{keyword}={value}"


def operand(text, wrapper):
    """Changes the first reading of a tensor."""
    return rf"(?s)(def forward.*?){re.escape(text)}", lambda found: found[1] + wrapper.format(text)


def cast(text, dtype):
    return operand(text, f"ttnn.typecast({{}}, ttnn.{dtype}, memory_config=DRAM)")


def moved(text, memory):
    return operand(text, f"ttnn.to_memory_config({{}}, memory_config={memory})")


def part(text, *ends):
    return operand(text, f"ttnn.slice({{}}, {(0,) * len(ends)}, {ends}, {(1,) * len(ends)}, memory_config=DRAM)")


def shards(kind, shape, *corners, buffer="L1"):
    spec = f"ttnn.ShardSpec(ttnn.CoreRangeSet([{cores(*corners)}]), {shape}, ttnn.ShardOrientation.ROW_MAJOR)"
    return f"ttnn.MemoryConfig(ttnn.TensorMemoryLayout.{kind}_SHARDED, ttnn.BufferType.{buffer}, {spec})"


def added(*statements):
    """With `x` as 40 x 64 in bf16, at the start of a run."""
    start = "    x, K = inputs['x'], ttnn.WormholeComputeKernelConfig(math_fidelity=ttnn.MathFidelity.LoFi)\n"
    lines = start + "".join(f"    {each}\n" for each in statements)
    return "sums and softmax", (r"(def forward.*\n)", lambda found: found[1] + lines)


D = "memory_config=DRAM"
INTEGERS, ROWS = f"ttnn.typecast(x, ttnn.int32, {D})", f"ttnn.to_layout(x, ROWS, {D})"
BY_HEIGHT, BY_WIDTH = shards("HEIGHT", [32, 64], (0, 0, 1, 0)), shards("WIDTH", [64, 32], (0, 0, 1, 0))
CAST = "ttnn.UnaryWithParam(ttnn.UnaryOpType.TYPECAST, {}, 1)"
NORM = "ttnn.rms_norm({}, epsilon=1.0, compute_kernel_config=K, memory_config={})"
ROTATION = "ttnn.experimental.rotary_embedding({}, compute_kernel_config=K, memory_config=DRAM)"
STACK = "ttnn.reshape(x, (1, 1, 40, 64))"
TWO_D, BY_BANKS, DECODING, PREFILL = "2D product", "DRAM-sharded product", "a cache in decoding", "a cache in prefill"
Q, K, W, CACHE = 'inputs["q"]', 'inputs["k"]', 'weights["w"]', 'state["cache", 1]'


def in_memory(memory):
    return added(f"ttnn.to_memory_config(x, memory_config={memory})")


# By the stand-in's own words for a rule: a case, and the changes to its script that break that rule.
BREACHES = {
    "a host array's type": (TWO_D, (r"entry.dtype, np.float32\)", "entry.dtype, np.float64)")),
    "a tensor has an axis, and an element": added(f"ttnn.repeat(x, (0, 1), {D})"),
    "block floats are tiled": (TWO_D, ("ttnn.bfloat8_b, TILED", "ttnn.bfloat8_b, ROWS")),
    "a tiled tensor has two axes": added(f"ttnn.reshape(x, (2560,), {D})"),
    "a sharded tensor has a shard spec": in_memory(
        "ttnn.MemoryConfig(ttnn.TensorMemoryLayout.WIDTH_SHARDED, L1.buffer_type)"
    ),
    "shards are whole tiles": in_memory(shards("HEIGHT", [20, 64], (0, 0, 1, 0))),
    "shards lie on the chip": in_memory(shards("HEIGHT", [32, 64], (7, 0, 8, 0))),
    "a shard by width has every row": in_memory(shards("WIDTH", [32, 32], (0, 0, 3, 0))),
    "a shard by height has every column": in_memory(shards("HEIGHT", [32, 32], (0, 0, 3, 0))),
    "blocks of shards lie on a rectangle": in_memory(shards("BLOCK", [32, 32], (0, 0, 2, 0), (0, 1, 0, 1))),
    "each shard has a core": in_memory(shards("HEIGHT", [32, 64], (0, 0, 0, 0))),
    "NumPy has this host tensor's type": (TWO_D, (r"not in \(ttnn.float32, ttnn.int32\)", "is None")),
    "buffers and tensors fit the L1": added("ttnn.repeat(x, (1000, 32), memory_config=L1)"),
    "the config's grid lies on the chip": (TWO_D, (GRID, grid(9, 9))),
    "an operand is allocated": added("ttnn.deallocate(x)"),
    "operands are on the device": added(f"ttnn.relu(ttnn.from_device(x), {D})"),
    "a trace has only programs that have run before": (TWO_D, (r"(def capture\(self\):\n).*\n", r"\1")),
    "the host does not touch the device during a capture": added("ttnn.from_device(x)"),
    "operands are tiled": added(f"ttnn.relu({ROWS}, {D})"),
    "these operands are interleaved": (TWO_D, moved(W, shards("WIDTH", [256, 384], (0, 0, 0, 0)))),
    "equal specs": added(f"ttnn.copy({ROWS}, x)"),
    "operands are all floats, or of one type": added(f"ttnn.add(x, {INTEGERS}, {D})"),
    "a function takes this type": added(f"ttnn.exp({INTEGERS}, {D})"),
    "a cast ends its chain": added(
        f"ttnn.unary_chain(x, [{CAST.format(0)}, ttnn.UnaryWithParam(ttnn.UnaryOpType.ABS)], {D})"
    ),
    "a cast names its operand's type": added(f"ttnn.unary_chain(x, [{CAST.format(3)}], {D})"),
    "a tensor comes first": added(f"ttnn.maximum(1.0, x, {D})"),
    "there is such a keyword": added(f"ttnn.add(x, x, activation='relu', {D})"),
    "integers take this op": added(f"ttnn.divide({INTEGERS}, 2, {D})"),
    "floats give floats": added(f"ttnn.add(x, x, dtype=ttnn.int32, {D})"),
    "a power of a number fuses nothing": added(f"ttnn.pow(x, 2.0, dtype=ttnn.float32, {D})"),
    "one type for `where`": added(f"ttnn.where(x, ttnn.typecast(x, ttnn.float32, {D}), 0.0, {D})"),
    "bounds are of one kind": added(f"ttnn.clamp(x, x, 1.0, {D})"),
    "this result is interleaved": added(f"ttnn.repeat(x, (1, 1), memory_config={BY_WIDTH})"),
    "a cast keeps the memory's layout": added(f"ttnn.typecast(x, ttnn.float32, memory_config={BY_WIDTH})"),
    "a clone keeps the memory's layout": added(f"ttnn.clone(x, memory_config={BY_WIDTH})"),
    "a reshape keeps its elements": added("ttnn.reshape(x, (41, 64))"),
    "a reshape that the script takes for a view is one": added("ttnn.reshape(x, (2, 20, 64))"),
    "a count for each axis": added(f"ttnn.repeat(x, (2,), {D})"),
    "a slice runs forwards, within": added(f"ttnn.slice(x, (0, 0), (41, 64), (1, 1), {D})"),
    "joined tensors are alike": added(f"ttnn.concat([x, {INTEGERS}], 0, {D})"),
    "indices are rows of uint32": added(f"ttnn.embedding({INTEGERS}, {ROWS}, layout=TILED, {D})"),
    "a table is rows of bfloat16": ("embeddings", ("ttnn.bfloat16, ROWS", "ttnn.float32, ROWS")),
    "heads are whole tiles": added(
        f"ttnn.experimental.nlp_create_qkv_heads({STACK}, num_heads=4, num_kv_heads=0, transpose_k_heads=False, {D})"
    ),
    "the result has the config's kind of shards": (
        "1D product by width",
        (r"(?s)(ttnn.linear.*?memory_config=)\w+", lambda found: found[1] + shards("HEIGHT", [32, 384], (0, 0, 1, 0))),
    ),
    "the result has the config's own shards": (TWO_D, given("per_core_N", 6)),
    "a block divides a core's share": (TWO_D, given("out_block_w", 2)),
    "a sub-block divides its block": (TWO_D, given("out_subblock_w", 2)),
    "a sub-block fits the registers": ("1D product by height", given("out_subblock_w", 6)),
    "a sharded result is made row by row": (
        "1D product by width",
        *(
            given(*each)
            for each in (("per_core_N", 2), ("out_block_w", 2), ("out_subblock_h", 2), ("out_subblock_w", 1))
        ),
    ),
    "the shares fit the grid": (TWO_D, (GRID, grid(3, 3))),
    "a 1D config cuts one axis": ("1D product by width", given("mcast_in0", False)),
    "A has the config's kind": (TWO_D, given("fuse_batch", False)),
    "A's shard is as high as a share": (TWO_D, moved('inputs["x"]', shards("BLOCK", [64, 64], (0, 0, 3, 1)))),
    "a step divides A's shard": (TWO_D, given("in0_block_w", 4)),
    "A lies on the config's cores": (TWO_D, moved('inputs["x"]', shards("BLOCK", [32, 64], (1, 0, 4, 2)))),
    "a DRAM-sharded product has one row of tiles": (BY_BANKS, given("per_core_M", 2)),
    "A is sharded by width": (BY_BANKS, (r"(ttnn.linear\(\s+)(\w+)", rf"\1ttnn.to_memory_config(\2, {D})")),
    "the weights are sharded over banks": (BY_BANKS, moved(W, "DRAM")),
    "A's shards are even": (
        BY_BANKS,
        given("in0_block_w", 1),
        (
            r"(ttnn.linear\(\s+)(\w+)",
            rf"\1ttnn.to_memory_config(\2, memory_config={shards('WIDTH', [32, 96], (0, 0, 2, 0))})",
        ),
    ),
    "a DRAM-sharded product writes shards": (BY_BANKS, (r"(?s)(ttnn.linear.*?memory_config=)\w+", r"\1DRAM")),
    "a product is of floats": (TWO_D, cast(W, "int32")),
    "the operands' shapes agree": (TWO_D, part(W, 128, 384)),
    "a bias is one row, for one matrix": (TWO_D, part('weights["b"]', 1, 64)),
    "a batch counts as rows only if B has none": (
        "product of two batches",
        (
            "ReuseProgramConfig\\(",
            "ReuseMultiCast1DProgramConfig(out_block_h=1, out_block_w=1, fuse_batch=True, mcast_in0=True,",
        ),
    ),
    "a step divides K": (TWO_D, given("in0_block_w", 3)),
    "a product takes this activation": (TWO_D, ("GELU_TANH", "SIN")),
    "a share is whole rows of a matrix": ("product of two batches", given("per_core_N", 6)),
    "a norm is not sharded by height": added(
        NORM.format(f"ttnn.to_memory_config(x, memory_config={BY_HEIGHT})", BY_HEIGHT)
    ),
    "a sharded norm keeps its shards": added(
        NORM.format(f"ttnn.to_memory_config(x, memory_config={BY_WIDTH})", "DRAM")
    ),
    "a sharded norm has its config": added(
        NORM.format(f"ttnn.to_memory_config(x, memory_config={BY_WIDTH})", BY_WIDTH)
    ),
    "the shards lie on the config's grid": ("sharded norm", (GRID, grid(1, 2))),
    "a norm's block is its shard": ("sharded norm", given("block_h", 2)),
    "a norm's cores share its rows evenly": ("sharded norm", (r"\[32, 32\]", "[32, 64]"), given("block_w", 2)),
    "a norm's sub-block divides its block": ("sharded norm", given("subblock_w", 2)),
    "a norm takes this type": added(NORM.format(INTEGERS, "DRAM")),
    "a scale is a row": added(NORM.format("x, weight=x", "DRAM")),
    "an interleaved norm stays so": added(NORM.format("x", BY_WIDTH)),
    "softmax takes this type, and is interleaved": added(f"ttnn.softmax({INTEGERS}, -1, compute_kernel_config=K, {D})"),
    "a reduction takes this type": added(f"ttnn.sum({INTEGERS}, [-1], True, compute_kernel_config=K, {D})"),
    "a row's halves are whole tiles": added(
        f"x = ttnn.slice({STACK}, (0,) * 4, (1, 1, 40, 48), (1,) * 4, {D})", ROTATION.format("x, x, x")
    ),
    "the tables are matrices": added(f"t = ttnn.repeat({STACK}, (1, 2, 1, 1), {D})", ROTATION.format("t, t, t")),
    "the tables cover the rows": added(f"x = {STACK}", ROTATION.format("x, x, x, 40")),
    "attention takes this type": ("causal attention", cast(Q, "float32")),
    "attention's shapes agree": ("causal attention", part(K, 2, 2, 64, 32)),
    "chunks are whole tiles": ("causal attention", given("q_chunk_size", 48)),
    "causal attention is square, and has no mask": ("attention after a prefix", given("is_causal", True)),
    "a mask is narrow, and lies in DRAM": ("attention after a prefix", moved('weights["causal mask"]', "L1")),
    "a mask has every query and key": ("attention after a prefix", part('weights["causal mask"]', 1, 1, 1, 72)),
    "positions come as a list or as a tensor": (
        DECODING,
        ("update_idxs_tensor=", "update_idxs=[0], update_idxs_tensor="),
    ),
    "there is a position for each user, in a row of int32 in DRAM": (
        "one query",
        (r"cur_pos=\[71, 71\]", "cur_pos=[71]"),
    ),
    "decoding has one query": ("one query", given("is_causal", False)),
    "decoding reads from DRAM": ("one query", moved(K, "L1")),
    "a sharded query has a core for each user": ("one query", moved(Q, shards("HEIGHT", [64, 32], (0, 0, 0, 0)))),
    "grouped heads have queries in bfloat16": ("one query", cast(Q, "bfloat8_b")),
    "a chunk of keys is a power of two that divides": ("one query", given("k_chunk_size", 96)),
    "each user has a core": ("one query", (GRID, grid(1, 1)), (r"GRID = \(8, 9\)", "GRID = (1, 1)")),
    "a position lies in the cache": ("one query", (r"cur_pos=\[71, 71\]", "cur_pos=[71, 72]")),
    "a cache takes one entry for each user and head": (DECODING, part(CACHE, 1, 1, 128, 32)),
    "each user's entry is a shard by height": (DECODING, ("HEIGHT_SHARDED", "WIDTH_SHARDED")),
    "a cache's entry is plain floats": (DECODING, (r'(Entry\("new".*)ttnn.bfloat16', r"\1ttnn.bfloat8_b")),
    "a cache is filled with its like": (PREFILL, cast(CACHE, "float32")),
    "a cache is filled from the start of a tile": (PREFILL, given("update_idx", 8)),
}


@cache
def planned(case):
    text, pins = CASES[case]
    program = tw.compile(tw.parse(text), "wormhole", pins, effort=0)
    return program, tw.export(program).text


@pytest.mark.parametrize("rule", BREACHES)
def test_the_stand_in_refuses_a_script_that_breaks_a_rule(rule):
    case, *changes = BREACHES[rule]
    program, text = planned(case)
    for pattern, replacement in changes:
        text, count = re.subn(pattern, replacement, text, count=1)
        assert count, pattern
    with pytest.raises(ttnn.Refused, match=f"^{re.escape(rule)}$"):
        errors(program.graph, text)


def test_every_rule_of_the_stand_in_is_broken_once():
    calls = (node for path in Path(ttnn.__file__).parent.glob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    rules = {node.args[1].value for node in calls if isinstance(node, ast.Call) and ast.unparse(node.func) == "require"}
    assert rules == BREACHES.keys()


@pytest.mark.parametrize(
    ("case", "changes", "reason"),
    [
        (TWO_D, {"block": (1, 3, 3)}, "must divide K"),
        (TWO_D, {"block": (1, 1, 2), "subblock": (1, 1)}, "made in one block"),
        (TWO_D, {"block": (1, 3, 4)}, "as wide as whole steps of K"),
        (TWO_D, {"subblock": (1, 2)}, "must divide the block"),
        (TWO_D, {"tiles": np.arange(12).reshape(3, 4)}, "keeps its own share"),
        ("1D product by height", {"subblock": (1, 6)}, "at most 8 tiles, or 4"),
        ("product of two batches", {"block": (1, 1, 1)}, "has whole rows"),
        ("causal attention", {"queries": 48}, "multiples of 32"),
        ("causal attention", {"queries": 1024, "keys": 1024}, "does not fit"),
        ("one query", {"keys": 96}, "a power of two"),
    ],
)
def test_the_export_checks_a_record_by_the_planners_rules(case, changes, reason):
    program, _ = planned(case)
    launches = (step for step, _ in each_step(program.built.plan.steps) if isinstance(step, Launch))
    launch = next(step for step in launches if getattr(step.record, "config", None))
    broken = launch.record._replace(config=launch.record.config._replace(**changes))
    with mock.patch.dict(vars(launch), record=broken), pytest.raises(tw.Error, match=reason):
        tw.export(program)
