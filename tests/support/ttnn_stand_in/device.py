"""The card: its memory, its tensors and its traces."""

import functools
import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from . import configs as tt
from .configs import require

__all__ = [
    *("CARDS", "ReadDeviceProfiler", "Tensor", "begin_trace_capture", "bench", "close_device", "deallocate"),
    *("copy_host_to_device_tensor", "end_trace_capture", "execute_trace", "from_device", "open_device"),
    *("release_trace", "synchronize_device", "to_device"),
]

TILE_BYTES = {
    tt.bfloat16: 2048,
    tt.bfloat8_b: 1088,
    tt.bfloat4_b: 576,
    tt.float32: 4096,
    tt.int32: 4096,
    tt.uint32: 4096,
}
BLOCK_BITS = {tt.bfloat8_b: 7, tt.bfloat4_b: 3}
FLOATS = (tt.float32, tt.bfloat16, *BLOCK_BITS)
INTERLEAVED, HEIGHT, WIDTH, BLOCK = tt.TensorMemoryLayout


class Card(NamedTuple):
    arch: str
    grid: tuple
    banks: int
    l1_bytes: int  # that firmware and kernels leave free


CARDS = {
    "wormhole": Card("WORMHOLE_B0", (8, 9), 12, 1499136 - 102400),
    "blackhole": Card("BLACKHOLE", (13, 10), 8, 1572864 - 102400),
}


class bench:
    """The `card` that is plugged in, the `device` that was opened last, and any set of logged `calls`."""

    card, device, calls = CARDS["wormhole"], None, None


def tiles(length):
    return -(-length // 32)


def stored(array, dtype):
    if dtype not in FLOATS:
        return np.asarray(array).astype(np.int64).astype(np.int32 if dtype == tt.int32 else np.uint32)
    array = np.asarray(array, np.float32)
    if dtype not in BLOCK_BITS:
        return array if dtype == tt.float32 else array.astype(ml_dtypes.bfloat16).astype(np.float32)
    starts, most = np.arange(0, array.shape[-1], 16), 2 ** BLOCK_BITS[dtype] - 1
    largest = np.maximum.reduceat(np.abs(array), starts, axis=-1).repeat(16, axis=-1)[..., : array.shape[-1]]
    unit = (largest.view(np.uint32) & np.uint32(0x7F800000)).view(np.float32) / 2 ** (BLOCK_BITS[dtype] - 1)
    return np.where(unit > 0, np.rint(array / np.where(unit > 0, unit, 1)).clip(-most, most) * unit, 0).astype(
        np.float32
    )


class Buffer:
    """Its `cell` holds the values. A trace keeps the cell, and so goes on using memory that has been freed."""

    def __init__(self, device, l1_bytes):
        self.device, self.l1_bytes, self.cell, self.is_allocated = device, l1_bytes, [None], True
        if device:
            device.l1_in_use += l1_bytes

    def free(self):
        if self.is_allocated and self.device:
            self.device.l1_in_use -= self.l1_bytes
        self.is_allocated = False

    __del__ = free


class Tensor:
    def __init__(self, tensor, data_type, *, layout):
        require(
            tensor.dtype == (np.float32 if data_type in FLOATS else stored(0, data_type).dtype), "a host array's type"
        )
        self._place(tensor.shape, data_type, layout, None, None)
        self.buffer.cell[0] = stored(tensor, data_type)

    @classmethod
    def empty(cls, device, shape, dtype, layout, memory):
        return cls.__new__(cls)._place(tuple(shape), dtype, layout, device, memory)

    def _place(self, shape, dtype, layout, device, memory):
        self.shape, self.dtype, self.layout, self.device, self.memory = shape, dtype, layout, device, memory
        require(shape and math.prod(shape), "a tensor has an axis, and an element")
        require(layout == tt.TILE_LAYOUT or dtype not in BLOCK_BITS, "block floats are tiled")
        require(layout != tt.TILE_LAYOUT or len(shape) > 1, "a tiled tensor has two axes")
        self.seen = lambda array: array.reshape(shape)  # from its buffer's values to its own
        self.buffer = Buffer(device, self._l1_bytes() if device else 0)
        if device:
            device.require_room(0)
            log(f"spec({shape}, {dtype!r}, {layout!r}, {memory!r})")
        return self

    def _l1_bytes(self):
        (down, across), card, in_l1 = self.tiles, self.device.card, self.memory.buffer_type == tt.BufferType.L1
        if not (spec := self.shards):
            require(self.kind == INTERLEAVED, "a sharded tensor has a shard spec")
            return -(-down * across // math.prod(card.grid)) * TILE_BYTES[self.dtype] * in_l1
        require(self.layout == tt.TILE_LAYOUT and not any(n % 32 for n in spec.shape), "shards are whole tiles")
        (height, width), box = map(tiles, spec.shape), spec.grid.box()
        require(np.less_equal(box, card.grid if in_l1 else (card.banks, 1)).all(), "shards lie on the chip")
        counts = -(-down // height), -(-across // width)
        require(self.kind != WIDTH or height == down, "a shard by width has every row")
        require(self.kind != HEIGHT or width == across, "a shard by height has every column")
        if self.kind == BLOCK:
            require(len(spec.grid.ranges) == 1, "blocks of shards lie on a rectangle")
            room = box if spec.orientation == tt.ShardOrientation.COL_MAJOR else box[::-1]
            require(np.less_equal(counts, room).all(), "each shard has a core")
        require(math.prod(counts) <= len(spec.grid.cores()), "each shard has a core")
        return height * width * TILE_BYTES[self.dtype] * in_l1

    def __repr__(self):
        return "tensor"

    @property
    def tiles(self):
        *stack, rows, columns = (1, *self.shape)
        return math.prod(stack) * tiles(rows), tiles(columns)

    @property
    def shards(self):
        return self.memory.shard_spec

    @property
    def kind(self):
        return self.memory.memory_layout

    @property
    def in_dram(self):
        return self.memory == tt.DRAM_MEMORY_CONFIG

    def viewed(self, shape, drops_padding=False):
        view = Tensor.__new__(Tensor)
        seen, kept = self.seen, np.s_[..., : shape[-2], :] if drops_padding else ...
        vars(view).update(vars(self), shape=tuple(shape), seen=lambda array: seen(array)[kept].reshape(shape))
        return view

    def to_numpy(self):
        require(
            not self.device and self.dtype in (tt.float32, tt.int32, tt.uint32), "NumPy has this host tensor's type"
        )
        return self.buffer.cell[0].reshape(self.shape)


class Device:
    """`programs` has the profiler's name of each that ran, and the number of its trace's replay, if any."""

    def __init__(self, card):
        self.card, self.l1_in_use, self.programs, self.replays = card, 0, [], 0
        self.compiled, self.traces, self.capture = set(), [], None

    def compute_with_storage_grid_size(self):
        return tt.CoreCoord(*self.card.grid)

    def dram_grid_size(self):
        return tt.CoreCoord(self.card.banks, 1)

    def arch(self):
        return self.card.arch

    def require_room(self, buffers):
        require(self.l1_in_use + buffers <= self.card.l1_bytes, "buffers and tensors fit the L1")

    def require_grid(self, grid):
        require(np.less_equal((grid.x, grid.y), self.card.grid).all(), "the config's grid lies on the chip")


def log(source):
    if bench.calls is not None:
        bench.calls.add(source)


def api(path):
    """Marks a function of ttnn, whose calls are logged."""

    def marked(function):
        @functools.wraps(function)
        def logged(*arguments, **keywords):
            given = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in keywords.items())]
            log(f"call({', '.join([repr(path), *given])})")
            for each in (*arguments, *keywords.values()):
                for own in each if isinstance(each, list) else [each]:
                    require(not isinstance(own, Tensor) or own.buffer.is_allocated, "an operand is allocated")
            return function(*arguments, **keywords)

        return logged

    return marked


def launch(name, operands, compute, shape, dtype, memory, buffers=0, layout=tt.TILE_LAYOUT):
    result = Tensor.empty(on_device(operands), shape, dtype, layout, memory)
    launch_into(name, operands, lambda *arrays: [compute(*arrays)], [result], buffers)
    return result


def on_device(operands):
    require(all(each.device for each in operands), "operands are on the device")
    return operands[0].device


def launch_into(name, operands, compute, results, buffers=0):
    device = on_device(operands)
    device.require_room(buffers)
    sources = [(each.buffer.cell, each.seen) for each in operands]
    targets = [(each.buffer.cell, each.shape, each.dtype) for each in results]

    def run(replay=None):
        device.programs.append((name, replay))
        with np.errstate(all="ignore"):
            arrays = compute(*(seen(cell[0]) for cell, seen in sources))
            for (cell, shape, dtype), array in zip(targets, arrays, strict=True):
                assert np.shape(array) == shape, (name, np.shape(array), shape)
                cell[0] = stored(array, dtype)

    program = name, *(each.shape for each in (*operands, *results))
    if device.capture is None:
        device.compiled.add(program)
        run()
    else:
        require(program in device.compiled, "a trace has only programs that have run before")
        device.capture.append(run)


def tiled(*operands):
    require(all(each.layout == tt.TILE_LAYOUT for each in operands), "operands are tiled")


def interleaved(*operands):
    require(not any(each.shards for each in operands), "these operands are interleaved")


def open_device(*, device_id, trace_region_size):
    bench.device = Device(bench.card)
    return bench.device


def close_device(device):
    device.traces.clear()


def synchronize_device(device):
    require(device.capture is None, "the host does not touch the device during a capture")


ReadDeviceProfiler = synchronize_device


def to_device(tensor, device, memory_config):
    result = Tensor.empty(device, tensor.shape, tensor.dtype, tensor.layout, memory_config)
    copy_host_to_device_tensor(tensor, result)
    return result


def copy_host_to_device_tensor(host, target):
    synchronize_device(target.device)
    require(target.buffer.is_allocated, "an operand is allocated")
    require((host.shape, host.dtype, host.layout) == (target.shape, target.dtype, target.layout), "equal specs")
    target.buffer.cell[0] = host.buffer.cell[0]


@api("from_device")
def from_device(tensor):
    synchronize_device(tensor.device)
    result = Tensor.empty(None, tensor.shape, tensor.dtype, tensor.layout, None)
    result.buffer.cell[0] = tensor.seen(tensor.buffer.cell[0])
    return result


@api("deallocate")
def deallocate(tensor):
    tensor.buffer.free()


def begin_trace_capture(device, *, cq_id):
    device.capture = []
    return len(device.traces)


def end_trace_capture(device, trace, *, cq_id):
    device.traces.append(device.capture)
    device.capture = None


def execute_trace(device, trace, *, cq_id, blocking):
    device.replays += 1
    for run in device.traces[trace]:
        run(device.replays)


def release_trace(device, trace):
    device.traces[trace] = None
