"""Single instructions of the host, for compiled loops. Places count bytes unless stated, and none is checked."""

import platform
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

INLINED_SIZES = (2, 4, 16, 32, 64)  # most moves are an element or one row of a panel, and a call would cost more
LANES = 16
HALF, UPPER_HALF = 1, 2  # the floats of two bytes that `widen` knows: IEEE's, and the top of an f32
_QUIET_NAN = 1 << 22

# Without the instruction, LLVM would call a library that Numba does not link.
CONVERTS_HALVES = platform.machine() in ("aarch64", "arm64") or bool(
    numba.config.CPU_NAME is None
    and numba.config.CPU_FEATURES is None
    and numba.config.ENABLE_AVX
    and binding.get_host_cpu_features().get("f16c")
)

_instruction: Callable[[Callable[..., Any]], Callable[..., None]] = intrinsic


def _byte(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, cgutils.voidptr_t), [index])


def _ends(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    return [_byte(context, builder, signature.args[end], *args[end : end + 2]) for end in (0, 2)]


@_instruction
def move(typing: Any, target: Any, to: Any, source: Any, at: Any, size: Any) -> Any:
    """`target[to : to + size] = source[at : at + size]`"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ends, done = _ends(context, builder, signature, args), builder.append_basic_block()
        switch = builder.switch(args[4], builder.append_basic_block())
        for known in (None, *INLINED_SIZES):
            builder.position_at_end(builder.append_basic_block() if known else switch.default)
            if known:
                switch.add_case(known, builder.block)
            cgutils.raw_memmove(builder, *ends, args[4].type(known) if known else args[4], 1)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(target, types.int64, source, types.int64, types.int64), emit


@_instruction
def widen(typing: Any, target: Any, to: Any, source: Any, at: Any, count: Any, kind: Any) -> Any:
    """Turns `count` floats of two bytes into f32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        (output, input), (count, kind) = _ends(context, builder, signature, args), args[4:]

        def convert(first: Any, lanes: int, is_half: bool) -> None:
            narrow, wide = (ir.VectorType(ir.IntType(bits), lanes) for bits in (16, 32))
            read, write = (
                builder.gep(end, [builder.mul(first, first.type(n))]) for end, n in ((input, 2), (output, 4))
            )
            bits = builder.load(builder.bitcast(read, narrow.as_pointer()), align=1)
            if is_half:
                halves = builder.bitcast(bits, ir.VectorType(ir.HalfType(), lanes))
                bits = builder.bitcast(builder.fpext(halves, ir.VectorType(ir.FloatType(), lanes)), wide)
            else:
                bits = builder.shl(builder.zext(bits, wide), wide([16] * lanes))
                floats = builder.bitcast(bits, ir.VectorType(ir.FloatType(), lanes))
                quiet = builder.or_(bits, wide([_QUIET_NAN] * lanes))
                bits = builder.select(builder.fcmp_unordered("uno", floats, floats), quiet, bits)
            builder.store(bits, builder.bitcast(write, wide.as_pointer()), align=1)

        whole = builder.and_(count, count.type(-LANES))
        with builder.if_else(builder.icmp_signed("==", kind, kind.type(HALF))) as branches:
            for branch, is_half in zip(branches, (CONVERTS_HALVES, False), strict=True):
                with branch:
                    for start, stop, lanes in ((count.type(0), whole, LANES), (whole, count, 1)):
                        with cgutils.for_range_slice(builder, start, stop, count.type(lanes)) as (first, _):
                            convert(first, lanes, is_half)

    return types.void(target, types.int64, source, types.int64, types.int64, types.int64), emit


def _weighted(operation: str) -> tuple[Any, Callable[..., None]]:
    """LLVM's own vectors would first test whether the rows overlap, which costs more than a short row does."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def row(at: int) -> Any:
            return builder.gep(context.make_array(signature.args[at])(context, builder, args[at]).data, [args[at + 1]])

        target, terms, count = row(0), [(args[at], row(at + 1)) for at in (2, 5)], args[8]
        start = count.type(0)
        for lanes in (LANES, LANES // 4, 1):
            vector, stop = ir.VectorType(ir.FloatType(), lanes), builder.and_(count, count.type(-lanes))
            with cgutils.for_range_slice(builder, start, stop, count.type(lanes)) as (first, _):

                def at(row: Any, first: Any = first, vector: Any = vector) -> Any:
                    return builder.bitcast(builder.gep(row, [first]), vector.as_pointer())

                products = [
                    builder.fmul(_in_every_lane(builder, weight, vector), builder.load(at(own), align=4))
                    for weight, own in terms
                ]
                builder.store(getattr(builder, operation)(*products), at(target), align=4)
            start = stop

    floats, term = types.float32[::1], (types.float32, types.float32[::1], types.int64)
    return types.void(floats, types.int64, *term, *term, types.int64), emit


def _in_every_lane(builder: Any, value: Any, vector: Any) -> Any:
    index = ir.IntType(32)
    first = builder.insert_element(vector(ir.Undefined), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, vector.count)(None))


@_instruction
def weighted_sum(typing: Any, z: Any, k: Any, a: Any, x: Any, i: Any, b: Any, y: Any, j: Any, count: Any) -> Any:
    """`z[k:] = a * x[i:] + b * y[j:]`, in elements of f32. Two rows are the same or do not overlap."""
    return _weighted("fadd")


@_instruction
def weighted_difference(typing: Any, z: Any, k: Any, a: Any, x: Any, i: Any, b: Any, y: Any, j: Any, count: Any) -> Any:
    """As `weighted_sum`, with the second product subtracted."""
    return _weighted("fsub")


@_instruction
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """A hint, which is harmless at any address."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        byte, flag = _byte(context, builder, signature.args[0], *args), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte.type, flag, flag, flag])
        for_reading, into_every_cache, as_data = flag(0), flag(3), flag(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [byte, for_reading, into_every_cache, as_data])

    return types.void(array, types.int64), emit
