"""Embeddings, and the indices that ops take."""

import math

from tilewright.mid.emit.draft import Placed
from tilewright.mid.ir.steps import Load
from tilewright.mid.runtimes.ttnn.export import conversions, literals, views
from tilewright.mid.runtimes.ttnn.export.calls import Held
from tilewright.mid.runtimes.ttnn.export.tensors import Tensors
from tilewright.mid.runtimes.ttnn.records import Op
from tilewright.mid.runtimes.ttnn.rules.ops import PICKED_MATRICES, type_fault
from tilewright.mid.runtimes.ttnn.rules.tensors import DRAM
from tilewright.ops.views import Broadcast, Reshape


def positions(tensors: Tensors, placed: Placed | None, count: int, users: int) -> Held:
    """A `count` of integers, as a row that has one for each user. Users who share one lie together."""
    if count == users > 1:
        return tensors.read(placed, (Reshape((users,)),), "i32", DRAM, False)
    if count == 1 and placed and tensors.can_lay_out(placed):
        return tensors.repeated(placed, users)
    ops = (Reshape((count, 1)), Broadcast((count, users // count)), Reshape((users,)))
    return tensors.read(placed, ops, "i32", DRAM, False)


def write(tensors: Tensors, op: Op) -> None:
    calls, node, (table, indices) = tensors.calls, op.stages[0].node, op.operands[0]
    (rows, *rest), count = node.operands[0].shape, node.operands[1].type.elements
    if not op.result:
        raise calls.refuse(PICKED_MATRICES, f"pin `{node.result.name}.method=copy`")
    wraps = node.attrs.get("wrap", True)
    if _counts_up(tensors, table) and not wraps:  # as a moving slice has, only to check its start
        tensors.define_result(op, tensors.read(indices))
        return
    calls.require(type_fault(node))
    if node.result.dtype.kind == "f32":
        calls.notices[f"ttnn's embeddings are bf16, so the f32 table of `{node.result.name}` is rounded to that"] = None
    weight = tensors.read(table, (Reshape((rows, math.prod(rest))),), "bf16", DRAM, False)
    spec = tensors.result_spec(op, (1, count, math.prod(rest)))
    result = calls.call(
        node.result.name,
        spec._replace(dtype="bf16"),
        "embedding",
        _row_numbers(tensors, indices, count, rows if wraps else 0),
        weight,
        layout=literals.layout(True),
        planned=True,
    )
    tensors.define_result(op, result)


def _counts_up(tensors: Tensors, table: Placed | None) -> bool:
    """Whether each of its entries is its own index."""
    if not table or not isinstance(origin := tensors.sources[table.tensor.name].origin, Load):
        return False
    is_range = origin.value in tensors.loads.makers and tensors.loads.makers[origin.value].op == "arange"
    return is_range and not table.tensor.stack and views.shortened(origin.value.shape, table.ops) == ()


def _row_numbers(tensors: Tensors, indices: Placed | None, count: int, modulus: int) -> Held:
    """ttnn's have no sign. With a `modulus`, negative ones count from there."""
    calls, ops = tensors.calls, (Reshape((1, count)),)
    if not modulus or (indices and tensors.can_lay_out(indices)):
        return tensors.read(indices, ops, "u32", DRAM, False, f"{{}} % {modulus}" * bool(modulus))
    signed = tensors.read(indices, ops)
    wrapped = calls.call(f"{signed.name} wrapped", signed.spec._replace(memory=DRAM), "remainder", signed, modulus)
    return conversions.converted(calls, wrapped, "u32", DRAM, False)
