"""`machine validate` reads the file of Tenstorrent's profiler, in each of its versions and however it was saved.

The columns, shapes and times here are those of a CLIP encoder in tenstorrent/tt-perf-report @00b7324 (Apache-2.0).
"""

import csv
import io
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.studies.validate.profiled import read_points

OP, NS, GAP = "OP CODE", "DEVICE KERNEL DURATION [ns]", "OP TO OP LATENCY [ns]"
TOKENS, SCORES, ROW = (1, 1, 19, 1280), (1, 20, 19, 19), (1, 1, 1, 1280)
ADD = "{'binary_op_type': 'BinaryOpType::ADD'; 'scalar': 'std::nullopt'}"
SUMS = "'compute_kernel_config': 'WormholeComputeKernelConfig(math_fidelity=HiFi4;fp32_dest_acc_en=1;packer_l1_acc=1)'"
ERF = "{'op_chain': '{BasicUnaryWithParam<float>(op_type=UnaryOpType::ERF;param={0})}'}"


def call(op, ns, inputs, output, attributes="{}", gap=640):
    row = {OP: op, "OP TYPE": "tt_dnn_device", "DEVICE ID": 0, "DEVICE ARCH": "wormhole_b0", "ATTRIBUTES": attributes}
    row |= {"MATH FIDELITY": "HiFi4", "CORE COUNT": 64, "AVAILABLE WORKER CORE COUNT": 64, GAP: gap, NS: ns}
    for name, shape in [*((f"INPUT_{n}", each) for n, each in enumerate(inputs)), ("OUTPUT_0", output)]:
        for axis, length in zip("WZYX", shape, strict=True):
            row[f"{name}_{axis}_PAD[LOGICAL]"] = f"{-(-length // 32) * 32 if axis in 'YX' else length}[{length}]"
        row |= {f"{name}_DATATYPE": "BFLOAT16", f"{name}_MEMORY": "DEV_0_DRAM_INTERLEAVED"}
    return row


def add(ns, **more):
    return call("BinaryNgDeviceOperation", ns, [TOKENS, TOKENS], TOKENS, ADD, **more)


CALLS = [
    add(2730),
    call("LayerNormDeviceOperation", 53336, [TOKENS, ROW, ROW], TOKENS, f"{{{SUMS}}}", gap=54210),
    call("Matmul", 33054, [(1, 20, 19, 64), (1, 20, 64, 19)], SCORES, f"{{{SUMS}; 'transpose_a': 'false'}}"),
    add(4170),  # of the mask, with the shapes of the call whose program it reuses
    call("UnaryDeviceOperation", 12999, [(1, 1, 19, 5120)], (1, 1, 19, 5120), ERF, gap=79473),
    add(2734),
]
POINTS = [
    ("BinaryNg 19x1280:bf16:dram 19x1280:bf16:dram", 2732, 2),
    ("LayerNorm 19x1280:bf16:dram 1x1280:bf16:dram 1x1280:bf16:dram", 53336, 1),
    ("Matmul 20x19x64:bf16:dram 20x64x19:bf16:dram", 33054, 1),
    ("BinaryNg 20x19x19:bf16:dram 20x19x19:bf16:dram", 4170, 1),
    ("Unary 19x5120:bf16:dram", 12999, 1),
]


def spelled(rows=CALLS, **dialect):
    text = io.StringIO()
    columns = dict.fromkeys(name for row in rows for name in row)
    writer = csv.DictWriter(text, list(columns), **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def edited(change):
    """`change` gives each cell's new column and text. With no column, the cell goes."""
    return spelled([{new: text for new, text in (change(*cell) for cell in row.items()) if new} for row in CALLS])


@pytest.fixture
def read(tmp_path):
    def points(text, chip="wormhole"):
        (tmp_path / "ops.csv").write_bytes(text.encode())
        return read_points(tmp_path / "ops.csv", tw.load_machine(chip))

    return points


def outline(points):
    return [(point.op.partition(" >")[0], point.published, point.count) for point in points]


def test_equal_calls_are_one_point_and_a_stale_shape_is_taken_from_the_op_before(read):
    points = read(spelled())
    assert outline(points) == POINTS
    assert {point.tiles for point in points} == {"8x8"}
    assert [bool(point.settings) for point in points] == [False, True, False, False, True]  # the chip stood idle
    assert "fp32_dest_acc_en=1" in points[2].op and "functions=ERF" in points[4].op


@pytest.mark.parametrize("calls", [[add(2730), CALLS[2], add(2900)], [add(2730), CALLS[1], add(4170)]])
def test_a_shape_stands_if_its_time_or_the_op_before_bears_it_out(read, calls):
    assert [point.count for point in read(spelled(calls))] == [2, 1]


def unpadded(column, text):
    return (column.removesuffix("_PAD[LOGICAL]"), text.partition("[")[2][:-1]) if "_PAD" in column else (column, text)


FORMS = {
    "lengths alone": edited(unpadded),
    "no chip": edited(lambda column, text: (column * (column != "DEVICE ARCH"), text)),
    "no count of free cores": edited(lambda column, text: (column * ("AVAILABLE" not in column), text)),
    "no gaps": edited(lambda column, text: (column * (column != GAP), text)),
    "qualified names": spelled().replace("\nMatmul", "\nttnn::operations::matmul::MatmulDeviceOperation"),
    "qualified types": spelled().replace("BFLOAT16", "DataType::BFLOAT16"),
    "host ops and signposts": spelled(
        [CALLS[0], {OP: "start", "OP TYPE": "signpost"}, {OP: "to", NS: "-"}, *CALLS[1:]]
    ),
    "two chips": spelled([each | {"DEVICE ID": device} for each in CALLS for device in (3, 1)]),
    "columns in another order": spelled([dict(reversed(each.items())) for each in CALLS]),
    "a byte order mark": "\ufeff" + spelled(),
    "CRLF": spelled(lineterminator="\r\n"),
    "all in quotes": spelled(quoting=csv.QUOTE_ALL),
    "semicolons": spelled(delimiter=";"),
    "tabs": spelled(delimiter="\t"),
    "empty rows": spelled().replace("\n", "\n,,,\n\n"),
    "a row of totals": spelled([*CALLS, {OP: "Total", "DEVICE ID": 0, "CORE COUNT": 384, NS: 109023}]),
    "a title": "CLIP on our n150\n\n" + spelled(),
    "a separator's line": "sep=;\n" + spelled(delimiter=";"),
    "small letters": edited(lambda column, text: (column.lower(), text)),
    "floats": edited(lambda column, text: (column, float(text) if isinstance(text, int) else text)),
    "decimal commas": edited(lambda column, text: (column, f"{text},00" if isinstance(text, int) else text)),
    "exponents": edited(lambda column, text: (column, f"{text:.5E}" if column == NS else text)),
    "thousands by spaces": edited(
        lambda column, text: (column, f"{text:,}".replace(",", "\u00a0") if column == NS else text)
    ),
    "thousands by commas": edited(lambda column, text: (column, f"{text:,}" if column in (NS, GAP) else text)),
    "thousands by points": edited(
        lambda column, text: (column, f"{text:,}".replace(",", ".") if column == NS else text)
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_file_gives_the_same_points(read, form):
    points = read(FORMS[form])
    assert outline(points) == POINTS and {point.tiles for point in points} == {"8x8"}


def test_times_become_cycles_at_the_chips_clock(read):
    [point] = read(spelled([add(2000) | {"DEVICE ARCH": "blackhole", "AVAILABLE WORKER CORE COUNT": 110}]), "blackhole")
    assert (point.published, point.tiles) == (2700, "11x10")


def test_shards_are_known_from_the_op_that_made_them(read):
    spec = "{'output_mem_config': 'MemoryConfig(shard_spec=ShardSpec(grid={[(x=0;y=0) - (x=7;y=0)]};shape={32; 160}))'}"
    sharded = "DEV_0_L1_WIDTH_SHARDED"
    first = call("InterleavedToShardedDeviceOperation", 2500, [TOKENS], TOKENS, spec) | {"OUTPUT_0_MEMORY": sharded}
    second = add(2000) | {"INPUT_0_MEMORY": sharded, "INPUT_1_MEMORY": "DEV_0_L1_INTERLEAVED"}
    assert (
        outline(read(spelled([first, second])))[1][0] == "BinaryNg 19x1280:bf16:width@1x8 19x1280:bf16:sram-interleaved"
    )


@pytest.mark.parametrize(
    ("text", "chip", "words"),
    [
        (spelled(), "blackhole", "recorded on a wormhole"),
        (spelled([add("")]), "wormhole", "no op with a time on the device"),
        (spelled([add(2730), add("2.7 us")]), "wormhole", "line 3.*`2.7 us`"),
        (edited(lambda column, text: (column * (column != NS), text)), "wormhole", "no column `DEVICE KERNEL DURATION"),
    ],
    ids=["another chip", "no times", "a time with a unit", "no column of times"],
)
def test_a_file_that_cannot_be_used_says_why(read, text, chip, words):
    with pytest.raises(tw.Error, match=rf"ops\.csv.*{words}"):
        read(text, chip)


def test_the_command_compares_op_by_op_and_in_total(cli):
    unknown = call("FooDeviceOperation", 1000, [TOKENS], TOKENS)
    Path("ops.csv").write_text(spelled([*CALLS, unknown]))
    report = cli("machine", "validate", "wormhole", "--measurements", "ops.csv", "--json").json
    *modelled, foo = report["points"]
    assert [(point["published"], point["count"]) for point in modelled] == [figures[1:] for figures in POINTS]
    assert all(0.5 < point["simulated"] / point["published"] < 2 for point in modelled)
    assert (foo["simulated"], foo["reason"]) == (None, "the op Foo is not modelled")
    [total], card = report["totals"], sum(each[NS] for each in CALLS)
    assert (total["calls"], total["published"], total["modelled"]) == (7, card, card / (card + 1000))
    assert total["simulated"] == sum(point["simulated"] * point["count"] for point in modelled)
    shown = cli("machine", "validate", "wormhole", "--measurements", "ops.csv")
    assert shown.status == 0 and f"{card:,}" in shown.out and "the op Foo is not modelled" in shown.out
