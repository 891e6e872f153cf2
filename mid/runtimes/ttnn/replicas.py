"""For a call of an op on the card, the small model and the pins that are planned as the same program."""

import math
from collections.abc import Callable, Sequence

from tilewright.base.arrays import Shape, ceil_div
from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.machine.description import Machine
from tilewright.mid.ir import grids
from tilewright.mid.runtimes import Replica
from tilewright.mid.runtimes.ttnn.calls import SHARDINGS, Call, Operand, read_call
from tilewright.mid.runtimes.ttnn.pages import PAGE, as_matrix, shard_grids, spread
from tilewright.mid.runtimes.ttnn.rules.tensors import grid_fault

_PHASES = {"LoFi": "1", "HiFi2": "2", "HiFi3": "3", "HiFi4": "4"}
_FUNCTIONS = {name.upper(): f"{name}({{}})" for name in ("relu", "abs", "floor", "exp", "log", "sqrt", "rsqrt", "tanh")}
_FUNCTIONS |= {name.upper(): f"{name}({{}})" for name in ("sin", "cos", "erf", "sigmoid", "silu", "softplus")}
_FUNCTIONS |= {
    "GELU": 'gelu({}, approximate="none")',
    "GELU_FAST": 'gelu({}, approximate="table")',
    "GELU_TANH": "gelu({})",
    "NEG": "-{}",
    "RELU6": "clip({}, 0, 6)",
    "CLAMP_TSS": "clip({}, -1, 1)",
    "HARDTANH": "clip({}, -1, 1)",
    "SQUARE": "{} * 2",
    "TYPECAST": "{}",
}
_OPERATORS = {"ADD": "{} + {}", "SUB": "{} - {}", "MUL": "{} * {}", "DIV": "{} / {}", "POWER": "{} ** {}"}
_OPERATORS |= {
    "MAXIMUM": "maximum({}, {})",
    "MINIMUM": "minimum({}, {})",
    "BIAS_GELU": 'gelu({} + {}, approximate="table")',
}


class _Model:
    """Its op's result is called `c`, and what it stores `y`."""

    def __init__(self, call: Call, machine: Machine) -> None:
        if not call.inputs:
            raise Error("the file gives none of its tensors")
        self.call, self.machine, self.result = call, machine, (call.outputs or call.inputs)[0]
        self.is_roomy = False
        self.lag_cycles = 0
        self.lines, self.pins, self.program = list[str](), {"kernels": "stock", "fusion": "force"}, "*"

    def operand(
        self, number: int, shape: Shape = (), kind: str = "input", packed: bool = False, dtype: str = ""
    ) -> str:
        """Declares it. Unless it may stay `packed`, a block float is read as a plain one."""
        if number >= len(self.call.inputs):
            raise Error(f"the file gives only {len(self.call.inputs)} of its operands")
        own, name = self.call.inputs[number], f"x{number}"
        own = own._replace(shape=shape or own.shape, dtype=dtype or own.dtype)
        self.lines.append(f"{kind} {name}: {own.dtype}{list(own.shape)}")
        self.pins[f"{name}.memory"] = _memory(own)
        return f"cast({name}, {self.plain})" if own.dtype != self.plain and not packed and own.dtype != "i32" else name

    @property
    def plain(self) -> str:
        return "bf16" if (own := self.call.inputs[0].dtype).startswith("bfp") else own

    def grid(self, operand: Operand) -> str:
        """Of its shards: as the file says, or else as many of their kind as the call has tiles."""
        matrix, machine = as_matrix(operand.shape), self.machine
        if operand.grid and not grid_fault(machine, matrix, grids.spell(operand.grid)):
            return grids.spell(operand.grid)
        table = shard_grids(machine, matrix)
        is_kind = {"height": table[:, 1] == 1, "width": table[:, 0] == 1}.get(operand.memory, table[:, 0] > 0)
        return grids.spell(table[is_kind & (table.prod(axis=1) <= self.call.number("cores", machine.tile_count))][0])

    def shard_inputs(self, count: int) -> None:
        for number, own in enumerate(self.call.inputs[:count]):
            if own.memory in SHARDINGS:
                self.pins[f"x{number}.storage"] = self.grid(own)

    def precision(self) -> None:
        attrs = self.call.attrs
        self.pins["c.phases"] = _PHASES.get(attrs.get("math_fidelity", ""), "2")
        self.pins["c.partials"] = "f32" if self.call.number("fp32_dest_acc_en") else self.plain

    def functions(self, text: str) -> str:
        for name in filter(None, self.call.attrs.get("functions", "").split("+")):
            if name not in _FUNCTIONS:
                raise Error(f"the language has no function {name}")
            text = _FUNCTIONS[name].format(f"({text})")
        return text

    def compute(self, op: str, rest: str = "c") -> None:
        """`rest` is what is fused into it."""
        rest = self.functions(rest)
        rest = f"cast({rest}, {self.result.dtype})" if self.result.dtype not in (self.plain, "i32") else rest
        self.lines += [f"c = {op}", "output c"] if rest == "c" else [f"c = {op}", f"y = {rest}", "output y"]
        self.pins["c.memory" if rest == "c" else "y.memory"] = _memory(self.result)
        if rest == "c":
            del self.pins["fusion"]

    def move(self, view: str) -> None:
        self.shard_inputs(1)
        self.lines += [f"y = {view}", "output y"]
        self.pins["y.readout"] = self.grid(self.result) if self.result.memory in SHARDINGS else _memory(self.result)


def _memory(operand: Operand) -> str:
    return "sram" if operand.memory in SHARDINGS else operand.memory.removesuffix("-sharded")


def _unary(model: _Model) -> None:
    attrs = dict(model.call.attrs)
    first, _, attrs["functions"] = attrs.get("functions", "TYPECAST").partition("+")
    if first not in _FUNCTIONS:
        raise Error(f"the language has no function {first}")
    model.call = model.call._replace(attrs=attrs)
    if first == "TYPECAST":
        x, model.call = model.operand(0, packed=True), model.call._replace(inputs=(model.result,))
        model.lines += [f"y = cast({x}, {model.result.dtype})", "output y"]
        model.pins["y.memory"] = _memory(model.result)
    else:
        model.compute(_FUNCTIONS[first].format(model.operand(0)))
    model.shard_inputs(1)


def _binary(model: _Model) -> None:
    if (operator := model.call.attrs.get("binary_op_type", "ADD")) not in _OPERATORS:
        raise Error(f"the language has no operator {operator}")
    model.compute(_OPERATORS[operator].format(model.operand(0), model.operand(1) if model.call.inputs[1:] else "3"))
    model.shard_inputs(2)


def _ternary(model: _Model) -> None:
    condition = model.operand(0, dtype="bool", packed=True)
    model.compute(f"where({condition}, {model.operand(1)}, {model.operand(2)})")


def _product(model: _Model) -> None:
    call, (width, height) = model.call, model.machine.grid
    (left, right), config = (each.shape for each in (call.inputs * 2)[:2]), call.attrs.get("config", "")
    left, right = (
        (*own[:-2], *own[:-3:-1]) if call.number(f"transpose_{name}") else own
        for own, name in ((left, "a"), (right, "b"))
    )
    if config and right[2:] == () and call.number("fuse_batch", 1):
        left = (math.prod(left[:-2]) * ceil_div(left[-2], PAGE) * PAGE, left[-1]) if left[2:] else left
    is_minimal = "K_block_size" in call.attrs
    if is_minimal:  # every row of tiles goes through the steps, whether or not it has rows of the result
        left = (max(math.prod(left[:-1]), height * PAGE), left[-1])
    types = [each.dtype for each in call.inputs[:2]]
    a = model.operand(0, left, packed=types[-1].startswith("bfp"))
    b = model.operand(1, right, "param", packed=types[-1].startswith("bfp"))
    bias = f" + {model.operand(2, right[-1:], 'param', dtype=model.plain)}" if call.inputs[2:] else ""
    model.precision()
    model.pins["c.accumulate"] = "packer" if call.number("packer_l1_acc", 1) else "reload"
    rows, columns, depth = (ceil_div(n, PAGE) for n in (left[-2], right[-1], left[-1]))
    shares = (call.number("per_core_M", ceil_div(rows, height)), call.number("per_core_N", ceil_div(columns, width)))
    block: tuple[int, ...]
    block = call.number("out_block_h", shares[0]), call.number("out_block_w", shares[1]), call.number("in0_block_w")
    subblock = call.number("out_subblock_h"), call.number("out_subblock_w")
    if is_minimal:
        wanted = zip((*shares, depth), "MNK", strict=True)
        block = tuple(
            max(n for n in grids.divisors(own) if n <= call.number(f"{axis}_block_size", 1)) for own, axis in wanted
        )
        model.pins |= {"c.method": "multicast-2d", "c.block": _in_elements(block)}
        # It hands each block of weights on from tile to tile, so the last of a column lags by all those hops.
        size = block[1] * block[2] * PAGE * DType(types[-1]).row_bytes(PAGE)
        model.lag_cycles = round((height - 1) * size / model.machine.fabric.bytes_per_cycle)
    elif "DRAMSharded" in config:
        model.pins |= {"c.method": "dram-sharded", "c.block": _in_elements(block[2:])}
        model.shard_inputs(bool(call.inputs[0].grid))
    elif config == "MultiCoreReuse":
        model.pins |= {"c.method": "blocked"} if right[2:] else {}
    elif "MultiCast" in config:
        grid = grids.spell((ceil_div(rows, shares[0]), ceil_div(columns, shares[1])))
        model.pins |= {"c.method": "multicast-1d" if "1D" in config else "multicast-2d", "c.grid": grid}
        model.pins |= {"c.block": _in_elements(block)} if block[2] else {}
        model.pins |= {"c.subblock": _in_elements(subblock)} if all(subblock) else {}
    elif config:
        raise Error(f"the config Matmul{config}ProgramConfig is not modelled")
    model.compute(f"matmul({a}, {b}, out={model.plain})", "c" + bias)


def _in_elements(lengths: Sequence[int]) -> str:
    return grids.spell([n * PAGE for n in lengths])


def _norm(model: _Model) -> None:
    x, width = model.call.inputs[0], model.call.inputs[0].shape[-1]
    is_rms = model.call.op == "RMSNorm" or model.call.attrs.get("norm_type") == "RMSNORM"
    model.lines += [f"param {name}: {model.plain}[{width}]" for name in ("scale", "shift")[: 2 - is_rms]]
    model.result = model.result._replace(dtype=model.plain)
    model.compute(f"rmsnorm({model.operand(0)}, scale)" if is_rms else f"layernorm({model.operand(0)}, scale, shift)")
    model.pins |= {"c.owners": model.grid(x)} if x.memory in SHARDINGS else {}


def _softmax(model: _Model) -> None:
    model.result = model.result._replace(
        dtype=model.plain, memory=model.result.memory.replace("height", "sram-interleaved")
    )
    model.compute(f"softmax({model.operand(0)})")


def _attention(model: _Model) -> None:
    call = model.call
    q, k, v = (
        model.operand(at, (1,) * (4 - len(own.shape)) + own.shape) for at, own in enumerate((call.inputs * 3)[:3])
    )
    mask = f", mask={model.operand(3)}" if call.inputs[3:] else ""
    model.precision()
    model.pins |= {
        "c.queries": str(call.number("q_chunk_size", PAGE)),
        "c.block": str(call.number("k_chunk_size", PAGE)),
    }
    model.compute(f"attention({q}, {k}, {v}, causal={'true' if call.number('is_causal', not mask) else 'false'}{mask})")


def _decoding(model: _Model) -> None:
    (*_, users, heads, features), cache = (1, *model.call.inputs[0].shape), (1, *model.call.inputs[-1].shape)
    if not (keys := model.call.number("keys")):
        raise Error("its time follows the users' positions, which the file does not give")
    q = model.operand(0, (users, heads, 1, features))
    k, v = (model.operand(at, (users, cache[-3], keys, features)) for at in (1, 2))
    model.precision()
    model.compute(f"attention({q}, {k}, {v})")


def _cache_update(model: _Model) -> None:
    cache, new = ((1, 1, *each.shape) for each in (model.call.inputs * 2)[:2])
    users, heads, features = new[-3], cache[-3], cache[-1]
    model.lines += [f"state cache: {model.plain}{[users, heads, 2 * PAGE, features]}", "input at: i32[]"]
    model.lines += [
        f"cache = update(cache, {model.operand(1, (users, heads, 1, features))}, at=[0, 0, at])",
        "output at",
    ]


def _rotation(model: _Model) -> None:
    """In decoding, each user's shard has its own angles."""
    shape, is_sharded = model.call.inputs[0].shape, model.result.memory in SHARDINGS
    x, cosines, sines = (model.operand(at, shape if is_sharded or not at else shape[-2:]) for at in range(3))
    model.compute(f"rotary({x}, {cosines}, {sines})")


def _embedding(model: _Model) -> None:
    indices, table = (
        model.operand(0, (math.prod(model.call.inputs[0].shape),)),
        model.operand(1, kind="param", packed=True),
    )
    model.lines += [f"y = gather({table}, {indices})", "output y"]


def _window(model: _Model) -> None:
    call, number = model.call, model.call.numbers
    image, window = number("input_hw"), number("window_hw")
    strides, gaps, padding = number("stride_hw", (1, 1)), number("dilation_hw", (1, 1)), number("padding", (0,) * 4)
    if {len(image), len(window), len(strides), len(gaps), len(padding) // 2} != {2} or 0 in strides:
        raise Error("the file does not give its image and its window")
    batch, channels, groups = call.number("batch_size", 1), call.inputs[0].shape[-1], call.number("groups", 1) or 1
    x, pairs = model.operand(0, (batch, channels, *image)), [list(padding[:2]), list(padding[2:])]
    slides, filters = f"stride={list(strides)}, padding={pairs}, dilation={list(gaps)}", model.result.shape[-1]
    if call.op == "Conv2d":
        model.lines += [f"param w: {model.plain}{[filters, channels // groups, *window]}"]
        model.lines += [f"param bias: {model.plain}[{filters}, 1, 1]"] * bool(call.inputs[2:])
        model.pins["c.phases"] = _PHASES.get(call.attrs.get("math_fidelity", ""), "2")
        model.compute(f"conv({x}, w, {slides}, groups={groups})", "c + bias" if call.inputs[2:] else "c")
    else:
        pool = "avg_pool" if "AVG" in call.attrs.get("pool_type", "") else "max_pool"
        model.compute(f"{pool}({x}, window={list(window)}, {slides})")
    axes = zip(image, pairs, gaps, window, strides, strict=True)
    results = ((n + sum(pair) - gap * (size - 1) - 1) // stride + 1 for n, pair, gap, size, stride in axes)
    grid = (*_window_grid(model, (batch, *results), filters), *(1,) * (2 * (groups > 1) or call.op == "Conv2d"))
    model.pins = {key: "dram" if key.endswith(".memory") else value for key, value in model.pins.items()}
    model.pins |= {"c.passes": "1", "c.grid": grids.spell(grid)}
    model.program, model.is_roomy = {"Halo": "halo", "Conv2d": "conv"}.get(call.op, "*_pool"), True


def _window_grid(model: _Model, places: Shape, channels: int) -> Shape:
    """The parts of a result's places, and of its channels."""
    machine, sharding = model.machine, model.call.inputs[0].memory
    down = {"height": machine.tile_count, "block": machine.grid[1]}.get(sharding, 1)
    down = min(model.call.number("num_cores_nhw", down) or 1, machine.tile_count)
    across = 1 if sharding == "height" else min(machine.tile_count // down, ceil_div(channels, PAGE))
    return *spread(places, down), across


def _copy(model: _Model) -> None:
    """A slice that is sharded is as its result, and a write into a slice as its operand."""
    shape = model.call.inputs[0].shape if model.call.op != "PaddedSlice" else model.result.shape
    model.result = model.result._replace(shape=as_matrix(shape))
    model.move(model.operand(0, as_matrix(shape), packed=True))


def _reshape(model: _Model) -> None:
    model.move(f"reshape({model.operand(0, packed=True)}, {list(model.result.shape)})")


def _transpose(model: _Model) -> None:
    shape, axes = (1,) * (4 - len(model.call.inputs[0].shape)) + model.call.inputs[0].shape, model.call.numbers("dims")
    swaps = {"WH": (0, 1, 3, 2), "HC": (0, 2, 1, 3), "CN": (1, 0, 2, 3)}
    axes = (
        (*range(4 - len(axes)), *(axis + 4 - len(axes) for axis in axes))
        if axes
        else swaps.get(model.call.attrs.get("dim", ""), ())
    )
    if not axes:
        raise Error("the file does not say which axes it swaps")
    model.move(f"transpose({model.operand(0, shape, packed=True)}, axes={list(axes)})")


def _slice(model: _Model) -> None:
    whole = model.call.inputs[0].shape
    lengths, starts = (
        ((1,) * 8 + model.result.shape)[-len(whole) :],
        ((0,) * 8 + model.call.numbers("slice_start"))[-len(whole) :],
    )
    ranges = ", ".join(f"{start}:{start + length}" for start, length in zip(starts, lengths, strict=True))
    model.move(f"{model.operand(0, packed=True)}[{ranges}]")


def _concat(model: _Model) -> None:
    parts = ", ".join(model.operand(at, packed=True) for at in range(len(model.call.inputs)))
    model.lines += [f"y = concat([{parts}], axis={model.call.number('dim', 3) - 4})", "output y"]


def _split_heads(model: _Model) -> None:
    *batch, rows, width = model.call.inputs[0].shape
    heads = [math.prod(batch), rows, width // model.result.shape[-1], model.result.shape[-1]]
    split = f"reshape({model.operand(0, packed=True)}, {heads})"
    model.move(split if "Decode" in model.call.op else f"transpose({split}, axes=[0, 2, 1, 3])")
    _for_heads(model)


def _join_heads(model: _Model) -> None:
    *batch, heads, rows, features = (1, 1, *model.call.inputs[0].shape)
    x = model.operand(0, (math.prod(batch), heads, rows, features), packed=True)
    is_decode = "Decode" in model.call.op
    model.move(
        f"reshape({x}, [{heads}, -1])"
        if is_decode
        else f"reshape(transpose({x}, axes=[0, 2, 1, 3]), [-1, {heads * features}])"
    )
    _for_heads(model)


def _for_heads(model: _Model) -> None:
    model.pins |= {"kernels": "library", "y.readout": "dram" if model.result.memory == "dram" else "sram-interleaved"}


_BUILDERS: dict[Callable[[_Model], None], tuple[str, ...]] = {
    _unary: ("Unary", "UnaryNg", "Typecast"),
    _binary: ("Binary", "BinaryNg"),
    _ternary: ("Ternary", "Where"),
    _product: ("Matmul", "MinimalMatmul"),
    _norm: ("LayerNorm", "RMSNorm"),
    _softmax: ("Softmax",),
    _attention: ("SDPA", "ScaledDotProductAttention"),
    _decoding: ("SdpaDecode", "ScaledDotProductAttentionDecode"),
    _cache_update: ("PagedUpdateCache", "UpdateKVCache", "UpdateCache"),
    _rotation: ("RotaryEmbeddingLlama", "RotaryEmbedding"),
    _embedding: ("Embeddings",),
    _window: ("Conv2d", "Pool2D", "Halo"),
    _copy: (
        *("InterleavedToSharded", "ShardedToInterleaved", "Reshard", "Copy", "Clone", "PaddedSlice"),
        *("SliceWrite", "Tilize", "TilizeWithValPadding", "Untilize", "UntilizeWithUnpadding"),
    ),
    _reshape: ("Reshape", "ReshapeView"),
    _transpose: ("Transpose", "Permute"),
    _slice: ("Slice",),
    _concat: ("Concat",),
    _split_heads: ("NlpCreateHeads", "NLPCreateQKVHeadsDecode"),
    _join_heads: ("NLPConcatHeads", "NLPConcatHeadsDecode"),
}
_BY_OP = {op.lower(): builder for builder, ops in _BUILDERS.items() for op in ops}


def replica(text: str, machine: Machine) -> Replica:
    call = read_call(text)
    if not (builder := _BY_OP.get(call.op.lower().removesuffix("op"))):
        raise Error(f"the op {call.op} is not modelled")
    builder(model := _Model(call, machine))
    return Replica("\n".join(model.lines), model.pins, model.program, model.is_roomy, model.lag_cycles)
