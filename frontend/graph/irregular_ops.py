"""The type rules of the irregular ops and the factorizations."""

from tilewright.base.dtypes import I32, TensorType
from tilewright.base.errors import Error
from tilewright.frontend.graph.opdef import ANY, NUMBERS, OpDef, Types, Use, common_dtype

REDUCERS = ("none", "add", "max")
QR_MODES = ("reduced", "r")


def _require(use: Use, holds: bool, shapes: str) -> None:
    if not holds:
        raise Error(f"{use.label} cannot take {', '.join(map(str, use.operands))}", help=f"it needs {shapes}")


def _integers(use: Use, **operands: TensorType) -> None:
    for name, operand in operands.items():
        if operand.dtype != I32:
            message = f"the {name} of {use.label} must be i32, not {operand.dtype}"
            raise Error(message, help="declare them as i32, or convert them with `cast(x, i32)`")


def _count(use: Use, name: str) -> int:
    count: int = use.attrs[name]
    if not 0 <= count < 2**31:
        raise Error(f"{name}={count} is out of range for {use.label}", help=f"use 0 to {2**31 - 1}")
    return count


def _gather(use: Use) -> Types:
    table, indices = use.operands
    _integers(use, indices=indices)
    _require(use, bool(table.shape), "a table with at least one axis")
    return (TensorType(table.dtype, indices.shape + table.shape[1:]),)


def _scatter(use: Use) -> Types:
    base, indices, updates = use.operands
    _integers(use, indices=indices)
    _require(use, bool(base.shape), "a base with at least one axis")
    shape = indices.shape + base.shape[1:]
    _require(use, updates.shape == shape, f"updates of shape {list(shape)}: one entry of the base for each index")
    dtype, reduce = common_dtype(use, [base, updates]), use.attrs["reduce"]
    if reduce not in REDUCERS or (reduce != "none" and dtype.kind not in NUMBERS):
        raise Error(f'`scatter` cannot reduce {dtype} by "{reduce}"', help="convert it with `cast(x, f32)`")
    return (base,)


def _reduce_by_key(use: Use) -> Types:
    x, keys, *weights = use.operands
    _integers(use, keys=keys)
    one_each = len(weights) <= 1 and all(operand.shape == x.shape[:1] for operand in (keys, *weights))
    _require(use, bool(x.shape) and one_each, "x of [N, ...], and keys and weights of [N]")
    return (TensorType(common_dtype(use, [x, *weights]), (_count(use, "num_keys"), *x.shape[1:])),)


def _is_offsets(operand: TensorType) -> bool:
    return len(operand.shape) == 1 and operand.shape[0] >= 1


def _segment_sum(use: Use) -> Types:
    x, offsets = use.operands
    _integers(use, offsets=offsets)
    _require(use, bool(x.shape) and _is_offsets(offsets), "x of [N, ...], and offsets of [S + 1] for S segments")
    return (TensorType(x.dtype, (offsets.shape[0] - 1, *x.shape[1:])),)


def _csr_matvec(use: Use) -> Types:
    rowptr, columns, values, x = use.operands
    _integers(use, rowptr=rowptr, columns=columns)
    holds = _is_offsets(rowptr) and len(columns.shape) == 1 and values.shape == columns.shape and len(x.shape) in (1, 2)
    _require(use, holds, "rowptr of [R + 1], columns and values of [nnz], and x of [C] or [C, M]")
    return (TensorType(common_dtype(use, [values, x]), (rowptr.shape[0] - 1, *x.shape[1:])),)


def _dispatch(use: Use) -> Types:
    x, experts = use.operands
    _integers(use, experts=experts)
    holds = len(x.shape) == len(experts.shape) == 2 and x.shape[0] == experts.shape[0]
    _require(use, holds, "x of [T, D], and experts of [T, k]")
    count, capacity = _count(use, "num_experts"), _count(use, "capacity")
    if count * capacity > 2**31:
        raise Error(f"the slots of {count} experts of capacity {capacity} do not fit i32", help="lower the capacity")
    return TensorType(x.dtype, (count, capacity, x.shape[1])), experts


def _combine(use: Use) -> Types:
    buffers, slots, weights = use.operands
    _integers(use, slots=slots)
    holds = len(buffers.shape) == 3 and len(slots.shape) == 2 and weights.shape == slots.shape
    _require(use, holds, "buffers of [E, capacity, D], and slots and weights of [T, k]")
    return (TensorType(common_dtype(use, [buffers, weights]), (slots.shape[0], buffers.shape[2])),)


def _lu(use: Use) -> Types:
    (a,) = use.operands
    _require(use, len(a.shape) == 2, "a matrix")
    return (a, TensorType(I32, a.shape[:1])) if use.attrs["pivot"] else (a,)


def _qr(use: Use) -> Types:
    (a,) = use.operands
    _require(use, len(a.shape) == 2 and a.shape[0] >= a.shape[1], "a matrix with at least as many rows as columns")
    r = TensorType(a.dtype, (a.shape[1], a.shape[1]))
    return {"r": (r,), "reduced": (a, r)}[use.attrs["mode"]]


IRREGULAR_OPS: dict[str, OpDef] = {
    "gather": OpDef("irregular", 2, ANY, _gather),
    "scatter": OpDef("irregular", 3, ANY, _scatter),
    "reduce_by_key": OpDef("irregular", None, NUMBERS, _reduce_by_key),
    "segment_sum": OpDef("irregular", 2, NUMBERS, _segment_sum),
    "csr_matvec": OpDef("irregular", 4, NUMBERS, _csr_matvec),
    "dispatch": OpDef("irregular", 2, ANY, _dispatch),
    "combine": OpDef("irregular", 3, NUMBERS, _combine),
    "lu": OpDef("factorization", 1, ("f32",), _lu),
    "qr": OpDef("factorization", 1, ("f32",), _qr),
}
