"""The JSON part of a profile. docs/profile-format.md describes it; a released field never changes."""

from typing import Any, Literal

from msgspec import Struct, field

from tilewright.base.contents import Content
from tilewright.base.decisions import Decision
from tilewright.base.loading import Loading

FORMAT = 1


class Model(Struct, frozen=True):
    name: str
    source: str
    dims: dict[str, int]
    imports: dict[str, str] = field(default_factory=dict)
    loading: Loading | None = None
    plugins: tuple[str, ...] = ()


class Settings(Struct, frozen=True, kw_only=True):
    """With the model, the machine and the decisions, what it takes to repeat the run."""

    pins: dict[str, str] = field(default_factory=dict)
    effort: float = 1.0
    data: tuple[str, ...] = ()
    seed: int = 0
    seed_given: bool = False
    keys: str = "uniform"
    timing_only: bool = False


class StepRecord(Struct, frozen=True, kw_only=True):
    """Figures are totals over all `passes`. `bytes` are those that tiles received."""

    name: str
    kind: Literal["compute", "move", "copy", "chain", "launch"]
    values: tuple[str, ...]
    lines: tuple[int, ...]
    passes: int
    estimate: int
    bytes: int = 0
    flops: int = 0
    dtype: str = ""
    laws: tuple[str, ...] = ()
    dram_read: tuple[int, ...] = ()  # bytes, by bank
    dram_written: tuple[int, ...] = ()
    link_cycles: int = 0  # of the busiest link or port, where the fabric counts that
    within: str = ""  # the line of an imported def that it is for, as `FILE:LINE: TEXT`
    merged: tuple[str, ...] = ()  # the products that run as one
    chip_bytes: tuple[int, ...] = ()  # that leave each chip for the next one, and then each for the one before


class BufferRecord(Struct, frozen=True, kw_only=True):
    name: str
    role: str
    first: int
    last: int
    tiles: int
    bytes: int
    on_fullest_tile: int
    holds: Content | None = None


class LoopRecord(Struct, frozen=True, kw_only=True):
    """A `repeat` of the source, from its `first` step to its `last`. `passes` counts those of outer loops too."""

    line: int
    passes: int
    first: int
    last: int


class StateRecord(Struct, frozen=True, kw_only=True):
    name: str
    memory: Literal["sram", "dram"]
    bytes: int


class HostCycles(Struct, frozen=True):
    params: int = 0
    inputs: int = 0
    outputs: int = 0


class LeastWork(Struct, frozen=True):
    """What every plan of the model must do on the machine: arithmetic, its cycles at peak, and DRAM traffic."""

    flops: int
    compute_cycles: int
    bytes_read: int
    bytes_written: int


class Agreement(Struct, frozen=True):
    """Of an output with another evaluation of it. `non_finite` counts its own infinities and NaNs."""

    relative_error: float
    cosine: float
    non_finite: int


class Check(Struct, frozen=True):
    """`worst` is the largest error as a share of its tolerance, and `worst_value` is where it arose.

    `outputs` are against the model as written, which `evaluator` computed. `against_f32` has them against the same
    model in f32, if it has narrow types.
    """

    passed: bool
    worst: float = 0.0
    worst_value: str = ""
    failures: tuple[str, ...] = ()
    outputs: dict[str, Agreement] = field(default_factory=dict)
    overflows: dict[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    evaluator: str = ""
    against_f32: dict[str, Agreement] = field(default_factory=dict)


class Routing(Struct, frozen=True, kw_only=True):
    """One dispatch, over all its passes. `loads` count the entries that asked for each expert, if there were values."""

    value: str
    capacity: int
    expert_values: tuple[str, ...]
    combine_values: tuple[str, ...]
    loads: tuple[int, ...]
    dropped: int
    unfilled: int


class SparseMatrix(Struct, frozen=True, kw_only=True):
    """One `csr_matvec`. Bytes are those on all the tiles that multiply, and FLOP those of all its passes."""

    value: str
    method: str
    converted: Literal["never", "on loading", "in each run"]
    index_bytes: int
    value_bytes: int
    useful_flops: int
    wasted_flops: int


class DoubtRecord(Struct, frozen=True, kw_only=True):
    """`cycles` of B - A rest on a `source` of error."""

    source: Literal["work", "launch", "saving", "sync", "transfer", "schedule", "host", "program"]
    law: str | None
    basis: str | None
    value: str | None
    cycles: int
    error: float
    range: tuple[float, float]
    turning_error: float | None


class UnmeasuredRecord(Struct, frozen=True):
    name: str
    cycles: int


class OwnChoice(Struct, frozen=True, kw_only=True):
    """What the search chooses where the sides differ."""

    choices: dict[str, str]
    same_as: Literal["a", "b"] | None
    estimate: int
    cycles: int


class Verdict(Struct, frozen=True, kw_only=True):
    """Of B - A. This run is one `side`, and the other has the same `pair`."""

    pair: str
    side: Literal["a", "b"]
    delta_interval: tuple[int, int] | None
    seconds_interval: tuple[float, float] | None
    too_close_to_call: bool | None
    margin_cycles: int | None
    rests_on: tuple[DoubtRecord, ...] | None
    unmeasured: tuple[UnmeasuredRecord, ...] | None
    retimed: bool | None
    outputs_identical: bool | None
    auto: OwnChoice | None


class Manifest(Struct, frozen=True, kw_only=True):
    """A plan that did not fit has no `cycles`."""

    format: int = FORMAT
    model: Model
    machine: dict[str, Any]
    settings: Settings = Settings()
    program: str = ""
    estimate: int = 0
    cycles: int | None = None
    host_cycles: HostCycles = HostCycles()
    least_work: LeastWork | None = None
    decisions: tuple[Decision, ...] = ()
    replanned: tuple[str, ...] = ()
    steps: tuple[StepRecord, ...] = ()
    buffers: tuple[BufferRecord, ...] = ()
    loops: tuple[LoopRecord, ...] = ()
    state: tuple[StateRecord, ...] = ()
    check: Check | None = None
    clipped: dict[str, int] = field(default_factory=dict)
    routings: tuple[Routing, ...] = ()
    matrices: tuple[SparseMatrix, ...] = ()
    notices: tuple[str, ...] = ()
    verdict: Verdict | None = None
