"""A measured collective, as the plan of that one op on tensors of bf16."""

from collections.abc import Mapping

from tilewright.base.dtypes import DType, TensorType
from tilewright.base.errors import Error, Source
from tilewright.compiling.compiler import Program, compile_graph
from tilewright.frontend.graph.ir import Graph, Node, Value
from tilewright.machine.description import Machine
from tilewright.machine.loading import CHIP_COUNT, changed
from tilewright.mid.cost.links import grains_of
from tilewright.mid.emit.constraints import Constraints
from tilewright.ops.catalogue import result_types
from tilewright.studies.validate.kernels import size

AXES: Mapping[str, Mapping[str, int]] = {
    "all_gather": {"gathered": 1},
    "reduce_scatter": {"scattered": 1},
    "all_reduce": {},
    "all_to_all": {"scattered": 1, "gathered": 0},
}
BF16 = DType("bf16")
WIDEST = 4096  # columns of one chip's part, beyond which it has more rows


def plan_collective(machine: Machine, op: str, sizes: Mapping[str, str], pins: Mapping[str, str]) -> Program:
    """`bytes` are of the larger of a chip's operand and result. They lie in DRAM where links carry pages."""
    if "bytes" not in sizes or sizes.keys() - {"bytes", "chips"}:
        raise Error(f"the sizes of `{op}` are its bytes and its chips", help="write them as bytes=1048576 chips=8")
    if "chips" in sizes:
        machine = changed(machine, None, {CHIP_COUNT: size("chips", sizes["chips"])})
    count, whole = machine.chip_count, _bytes(sizes["bytes"])
    if count < 2:
        raise Error(f"`{op}` needs two chips or more", help="add chips=2 to its sizes")
    height, width = grains_of(machine, BF16)
    pages = max(round(whole / BF16.size / count / height / width), 1)
    across = max(n for n in range(1, WIDEST // width + 1) if not pages % n)
    shape = (pages // across * height, across * width * (1 if op == "all_gather" else count))
    x, attrs = Value("x", TensorType(BF16, shape)), {"chips": count, **AXES[op]}
    y = Value("y", *result_types(op, (x.type,), attrs, None))
    graph = Graph((Node("input", (), (x,)), Node(op, (x,), (y,), attrs)), {"y": y}, Source(op, ""))
    stock = {"kernels": "stock"} if machine.dispatcher else {}
    paged = {"memory": "dram"} if machine.links_carry_pages else {}
    return compile_graph(graph, machine, Constraints({**stock, **paged, **pins}), 0)


def _bytes(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 13 and int(text)):
        raise Error(f"the size `bytes` is `{text}`", help="write a whole number from 1 up, of at most 12 digits")
    return int(text)
