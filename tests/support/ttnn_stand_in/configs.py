"""Types and configs. The `repr` of each is the source that builds it in the real ttnn."""

import enum
from dataclasses import dataclass, fields


class Refused(RuntimeError):
    """A rule is broken."""


def require(condition, rule):
    if not condition:
        raise Refused(rule)


class _Enum(enum.Enum):
    def __repr__(self):
        return f"ttnn.{type(self).__name__}.{self.name}"


DataType = _Enum("DataType", {"BFLOAT16": 0, "FLOAT32": 1, "UINT32": 2, "BFLOAT8_B": 3, "BFLOAT4_B": 4, "INT32": 7})
bfloat16, float32, uint32, bfloat8_b, bfloat4_b, int32 = DataType
Layout = ROW_MAJOR_LAYOUT, TILE_LAYOUT = _Enum("Layout", "ROW_MAJOR TILE")
BufferType = _Enum("BufferType", "DRAM L1")
TensorMemoryLayout = _Enum("TensorMemoryLayout", "INTERLEAVED HEIGHT_SHARDED WIDTH_SHARDED BLOCK_SHARDED")
ShardOrientation = _Enum("ShardOrientation", "ROW_MAJOR COL_MAJOR")
MathFidelity = _Enum("MathFidelity", "LoFi HiFi2 HiFi3 HiFi4")
GeluVariant = _Enum("GeluVariant", "Accurate FastLut Tanh")
UnaryOpType = _Enum(
    "UnaryOpType",
    "RELU ABS NEG FLOOR SILU SIN COS LOG EXP SQRT RSQRT TANH ERF SIGMOID SOFTPLUS GELU GELU_TANH SQUARE HARDTANH RSUB "
    "ADD_UNARY_SFPU SUB_UNARY_SFPU MUL_UNARY_SFPU DIV_UNARY_SFPU RDIV RPOW POWER MAXIMUM MINIMUM TYPECAST",
)


def _config(by_keyword):
    def spelled(self):
        given = ((own, getattr(self, own.name)) for own in fields(self))
        given = (f"{own.name}=" * by_keyword + repr(value) for own, value in given if value is not None)
        return f"ttnn.{type(self).__name__}({', '.join(given)})"

    def made(cls):
        cls.__repr__ = spelled
        return dataclass(cls, frozen=True, kw_only=by_keyword, repr=False)

    return made


@_config(False)
class Shape:
    lengths: list


@_config(False)
class CoreCoord:
    x: int
    y: int


@_config(False)
class CoreRange:
    start: CoreCoord
    end: CoreCoord


@_config(False)
class CoreRangeSet:
    ranges: list

    def cores(self):
        """As (x, y), row by row within each range."""
        spans = ((range(r.start.x, r.end.x + 1), range(r.start.y, r.end.y + 1)) for r in self.ranges)
        return [(x, y) for columns, rows in spans for y in rows for x in columns]

    def box(self):
        return tuple(max(each) + 1 for each in zip(*self.cores(), strict=True))


@_config(False)
class ShardSpec:
    grid: CoreRangeSet
    shape: list
    orientation: ShardOrientation


@_config(False)
class MemoryConfig:
    memory_layout: TensorMemoryLayout
    buffer_type: BufferType
    shard_spec: ShardSpec = None


DRAM_MEMORY_CONFIG, L1_MEMORY_CONFIG = (MemoryConfig(TensorMemoryLayout.INTERLEAVED, own) for own in BufferType)


@_config(False)
class UnaryWithParam:
    op_type: UnaryOpType
    first: float = None
    second: float = None


@_config(True)
class WormholeComputeKernelConfig:
    math_fidelity: MathFidelity
    math_approx_mode: bool = True
    fp32_dest_acc_en: bool = False
    packer_l1_acc: bool = False


@_config(True)
class MatmulMultiCoreReuseProgramConfig:
    compute_with_storage_grid_size: CoreCoord
    in0_block_w: int
    out_subblock_h: int
    out_subblock_w: int
    per_core_M: int
    per_core_N: int


@_config(True)
class _Multicast(MatmulMultiCoreReuseProgramConfig):
    out_block_h: int
    out_block_w: int
    fuse_batch: bool
    fused_activation: UnaryWithParam = None


@_config(True)
class MatmulMultiCoreReuseMultiCastProgramConfig(_Multicast):
    transpose_mcast: bool


@_config(True)
class MatmulMultiCoreReuseMultiCast1DProgramConfig(_Multicast):
    mcast_in0: bool


@_config(True)
class MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig:
    in0_block_w: int
    per_core_M: int
    per_core_N: int
    fused_activation: UnaryWithParam = None


@_config(True)
class SDPAProgramConfig:
    compute_with_storage_grid_size: CoreCoord
    q_chunk_size: int
    k_chunk_size: int
    exp_approx_mode: bool = None


@_config(True)
class LayerNormShardedMultiCoreProgramConfig:
    compute_with_storage_grid_size: CoreCoord
    subblock_w: int
    block_h: int
    block_w: int
    inplace: bool
