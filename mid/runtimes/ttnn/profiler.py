"""Reads the CSV file that Tenstorrent's profiler writes, with a row for each call of an op."""

import csv
import io
import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.errors import Error
from tilewright.base.grouping import grouped
from tilewright.mid.runtimes import Profiled, ProfiledOp
from tilewright.mid.runtimes.ttnn.calls import SHARDINGS, Call, Operand
from tilewright.mid.runtimes.ttnn.pages import PAGE

OP, DURATION, GAP = "OP CODE", "DEVICE KERNEL DURATION [NS]", "OP TO OP LATENCY [NS]"
LATE_NS = 2000  # a longer gap is the host's, and leaves the chip idle
STALE = 0.2  # a later call that claims the shape of the first, but takes this much more or less time, may have another
_HEADER = re.compile(rf'(^|[,;\t])[ "]*{OP}[ "]*([,;\t]|$)', re.IGNORECASE)
_TYPES = {"BFLOAT16": "bf16", "FLOAT32": "f32", "BFLOAT8_B": "bfp8", "BFLOAT4_B": "bfp4"}
_KEEP_THEIR_SHAPE = ("Binary", "BinaryNg", "Unary", "UnaryNg", "Softmax", "Typecast", "Ternary")
_NUMBERS = (
    *("fp32_dest_acc_en", "packer_l1_acc", "in0_block_w", "out_subblock_h", "out_subblock_w", "out_block_h"),
    *("out_block_w", "per_core_M", "per_core_N", "fuse_batch", "mcast_in0", "transpose_a", "transpose_b"),
    *("M_block_size", "K_block_size", "N_block_size", "subblock_h", "subblock_w", "q_chunk_size", "k_chunk_size"),
    *("is_causal", "groups", "output_channels", "batch_size", "input_hw", "window_hw", "stride_hw", "dilation_hw"),
    *("num_cores_nhw", "padding", "dim", "dims", "slice_start", "step", "k"),
)
_NUMBER = re.compile(
    rf"\b({'|'.join(_NUMBERS)})_?(?:=|': ')(?:Shape|SmallVector)?(true|false|[-\d]+|[\[({{][-\d;, ()\[\]{{}}]+)"
)
_WORDS = re.compile(r"\b(binary_op_type|norm_type|pool_type|dim|math_op|op_type)_?': '\w+::(\w+)")


class Row(NamedTuple):
    """`gap_ns` is the time since the op before it ended, if the file has that."""

    call: Call
    ns: float
    gap_ns: float | None


def read_profile(text: str) -> Profiled | None:
    """None if this is no such file."""
    if not (records := records_in(text)):
        return None
    rows = list(rows_of(records))
    ops = []
    for own in grouped(rows, lambda row: str(row.call)).values():
        gaps = [row.gap_ns for row in own if row.gap_ns is not None]
        is_idle = bool(gaps) and statistics.median(gaps) > LATE_NS
        ops.append(
            ProfiledOp(own[0].call.op, str(own[0].call), statistics.fmean(row.ns for row in own), len(own), is_idle)
        )
    tiles = (_number(record.get("AVAILABLE WORKER CORE COUNT") or record.get("CORE COUNT")) for record in records)
    chip = next((record["DEVICE ARCH"] for record in records if record.get("DEVICE ARCH")), "")
    return Profiled(ops, int(max(filter(None, tiles), default=0)), chip.partition("_")[0].lower())


def records_in(text: str) -> list[dict[str, str]]:
    """By their columns' names in capitals. A spreadsheet may have saved it with a title, or another separator."""
    lines = io.StringIO(text).readlines()
    if (start := next((at for at, line in enumerate(lines) if _HEADER.search(line)), None)) is None:
        return []
    reader = csv.reader(lines[start:], delimiter=max(",;\t", key=lines[start].count), skipinitialspace=True)
    records = []
    try:
        if DURATION not in (header := [name.strip().upper() for name in next(reader)]):
            raise Error(f"it has no column `{DURATION}`", help="give the profiler's own file, ops_perf_results_*.csv")
        for cells in reader:
            record = dict(zip(header, map(str.strip, cells), strict=False))
            if (ns := _number(time := record.get(DURATION, ""))) is None and re.search(r"[0-9]", time):
                raise Error(f"line {start + reader.line_num} has `{time}` for a time", help="write whole nanoseconds")
            records += [record] if ns and record.get(OP, "").lower() not in ("", "total") else []
    except csv.Error as problem:
        raise Error(f"line {start + reader.line_num} is not valid CSV: {problem}") from None
    if not records:
        raise Error("it has no op with a time on the device", help="profile with `python -m tracy -r`")
    return records


def rows_of(records: Sequence[Mapping[str, str]]) -> Iterator[Row]:
    """Of the first device, in their order. A tensor's shards are known from the op that made it."""
    device, firsts, before = records[0].get("DEVICE ID"), dict[str, float](), None
    grids: dict[Operand, Shape] = {}
    for record in (record for record in records if record.get("DEVICE ID") == device):
        call, ns = _call(record), _number(record[DURATION]) or 0
        first = firsts.setdefault(str(call), ns)
        is_suspect = call.op in _KEEP_THEIR_SHAPE and abs(ns / first - 1) > STALE and call.inputs
        if is_suspect and before and all(each.shape != before.shape for each in call.inputs):
            call = _with_shape(call, before.shape)
        inputs = tuple(each._replace(grid=grids.get(each, ())) for each in call.inputs)
        grids |= {each._replace(grid=()): each.grid for each in call.outputs}
        before = next(iter(call.outputs), None)
        yield Row(call._replace(inputs=inputs), ns, _number(record.get(GAP)))


def _with_shape(call: Call, shape: Shape) -> Call:
    """A call that reuses the program of an earlier one is logged with that one's shapes. It reads the last result."""
    stale = call.inputs[0].shape
    inputs, outputs = (tuple(t._replace(shape=shape) if t.shape == stale else t for t in side) for side in call[1:3])
    return call._replace(inputs=inputs, outputs=outputs)


def _number(text: str | None) -> float | None:
    """The profiler writes whole numbers, so groups of three digits are thousands."""
    if re.fullmatch(r"[0-9]{1,3}([\s,.'_][0-9]{3})+", text := text or ""):
        text = re.sub(r"[^0-9]", "", text)
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if 0 <= number < 1e15 else None


def _call(record: Mapping[str, str]) -> Call:
    text = record.get("ATTRIBUTES", "")
    op = re.sub(r"\W|(Device)?Op(eration)?$", "", record[OP].rpartition("::")[2])
    attrs = {"math_fidelity": fidelity} if (fidelity := re.sub(r"\W", "", record.get("MATH FIDELITY", ""))) else {}
    for name, value in _NUMBER.findall(text):
        numbers = re.findall(r"\d+", {"true": "1", "false": "0"}.get(value, value))
        attrs |= {name: "x".join(numbers)} if numbers and name not in attrs and "-" not in value else {}
    attrs |= dict(_WORDS.findall(text))
    if config := re.search(r"Matmul(MultiCore\w*)ProgramConfig", text):
        attrs["config"] = config[1]
    functions = re.findall(r"op_type=UnaryOpType::(\w+)[;,] ?params?=\{?(1\b)?", text)
    if functions := list(dict.fromkeys(name + "_FAST" * (name == "GELU" and bool(flag)) for name, flag in functions)):
        attrs["functions"] = "+".join(functions)
    if cores := _number(record.get("CORE COUNT")):
        attrs["cores"] = str(int(cores))
    shard = re.search(r"ShardSpec\(grid=.*?shape=\{(\d+)[;,] ?(\d+)\}", text)
    outputs = tuple(_in_shards(each, shard) for each in _operands(record, "OUTPUT"))
    return Call(op, tuple(_operands(record, "INPUT")), outputs, attrs)


def _operands(record: Mapping[str, str], side: str) -> Iterator[Operand]:
    """Older files have each length alone, and newer ones as `PADDED[LOGICAL]`."""
    for number in range(len(record)):
        name = f"{side}_{number}_"
        cells = (record.get(f"{name}{axis}_PAD[LOGICAL]") or record.get(name + axis, "") for axis in "WZYX")
        lengths = [re.findall(r"(\d{1,9})(?:\.0)?", cell) for cell in cells]
        if not all(lengths):
            return
        shape, place = [max(int(each[-1]), 1) for each in lengths], record.get(name + "MEMORY", "").upper()
        sharding = next((kind for kind in SHARDINGS if kind.upper() in place), "block" * ("SHARDED" in place))
        memory = (sharding or "sram-interleaved") if "L1" in place else "dram-sharded" if sharding else "dram"
        while len(shape) > 2 and shape[0] == 1:
            del shape[0]
        yield Operand(
            tuple(shape), _TYPES.get(record.get(name + "DATATYPE", "").rpartition(":")[2].upper(), "i32"), memory
        )


def _in_shards(operand: Operand, shard: re.Match[str] | None) -> Operand:
    if not shard or operand.memory not in SHARDINGS:
        return operand
    matrix = math.prod(operand.shape[:-1]), operand.shape[-1]
    return operand._replace(
        grid=tuple(ceil_div(n, max(int(own), PAGE)) for n, own in zip(matrix, shard.groups(), strict=True))
    )
