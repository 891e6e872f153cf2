"""What a user says of an op, and the record that follows from it."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, get_args

import numpy as np

from tilewright.base.arrays import Array, Ints, always
from tilewright.base.dtypes import DType, TensorType
from tilewright.base.errors import Error, listing
from tilewright.base.formats import FORMATS
from tilewright.ops.blocks import Block
from tilewright.ops.index_map import Monoid
from tilewright.ops.kernel import Computed, Part, Routine, Stage
from tilewright.ops.plugins.core_axes import CoreAxes
from tilewright.ops.plugins.counting import passes_of
from tilewright.ops.record import Attrs, Op, Parameter, Types, Use, unscaled
from tilewright.ops.rules import common_dtype, wide
from tilewright.ops.tolerance import Specimen

_KINDS: dict[type, Any] = {bool: "flag", int: "integer", float: "number"}
# The language or a kernel's stage gives these attributes a meaning of its own.
_RESERVED = (
    *("axis", "axes", "divisor", "dtype", "follows_data", "in_library", "key", "method", "name", "out", "phases"),
    *("routine", "stated", "streamed", "type"),
)
_SAMPLED = 64  # places of an axis that may be cut, when an op's calls are counted


@dataclass(frozen=True, eq=False)
class Definition:
    on_tile: Callable[..., Any]
    reference: Callable[..., Any]
    axes: CoreAxes
    types: tuple[str, ...]
    result: str | None
    join: Any
    law: str | None
    tolerance: float

    def __post_init__(self) -> None:
        usable = [name for name, format in FORMATS.items() if unscaled(format)]
        if not self.types or any(name not in usable for name in (*self.types, *filter(None, [self.result]))):
            raise Error(f"it cannot take {self.types} or give {self.result}", help=f"use {listing(usable)}")
        if len(self.operands) != len(self.axes.operands):
            message = f"its signature has {len(self.axes.operands)} operands, and its function {len(self.operands)}"
            raise Error(message, help="put attributes after `*`, each with a default")
        if self.join is not None and (self.join not in get_args(Monoid)[:3] or not self.axes.reduced):
            help = 'use "sum", "max" or "min", where the result lacks a named axis of the operands'
            raise Error(f"its partial results cannot be joined by {self.join!r}", help=help)
        if self.join and "bool" in ([self.result] if self.result else self.types):
            raise Error("partial results of bool cannot be joined", help='drop `join`, or give `result="i32"`')
        if not 0 <= self.tolerance < 1:
            raise Error(f"its tolerance cannot be {self.tolerance}", help="give a relative error, such as 1e-5")
        if not callable(self.reference) or self.reference is self.on_tile:
            raise Error("its reference must be another function", help="write what the op means, for 64-bit operands")

    @property
    def name(self) -> str:
        return self.on_tile.__name__

    @property
    def file(self) -> str:
        return self.on_tile.__code__.co_filename

    @cached_property
    def operands(self) -> tuple[str, ...]:
        parameters = inspect.signature(self.on_tile).parameters.values()
        return tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        own = [p for p in inspect.signature(self.on_tile).parameters.values() if p.name not in self.operands]
        for each in own:
            if type(each.default) not in _KINDS:
                raise Error(f"`{each}` needs a default that is a bool, an int or a float", help="that gives its kind")
            if each.name in _RESERVED:
                raise Error(f"an attribute cannot be called `{each.name}`", help="choose another name")
        return tuple(Parameter(each.name, _KINDS[type(each.default)], each.default) for each in own)

    def record(self, routine: str) -> Op:
        family = self.axes.family
        return Op(
            self.name,
            family,
            self.operands,
            lambda format: format.name in self.types,
            self._rule,
            self._reference,
            parameters=self.parameters,
            index_map=None if family == "elementwise" else lambda use: self.axes.index_map(use, self.join),
            routines={routine: Routine(self._compute, self._parts)},
            tolerance=self._tolerance,
        )

    def _rule(self, use: Use) -> Types:
        dtype = common_dtype(use, use.operands)
        return (TensorType(DType(self.result) if self.result else dtype, self.axes.result_shape(use)),)

    def _attributes(self, attrs: Attrs) -> dict[str, Any]:
        return {each.name: attrs.get(each.name, each.default) for each in self.parameters}

    def _reference(self, *operands: Array, **attrs: Any) -> Array:
        def in_64_bits(*rows: Array) -> Any:
            return self.reference(*(x if x.dtype == bool else wide(x) for x in rows), **attrs)

        with blaming(f"the reference of `{self.name}`", self.file):
            return self.axes.apply(in_64_bits, operands)

    def _compute(self, stage: Stage, args: Sequence[Array], arguments: Ints) -> Computed:
        attrs = self._attributes(dict(stage.attrs))
        with blaming(f"the op `{self.name}`", self.file):
            made = self.axes.apply(lambda *rows: self.on_tile(*rows, **attrs), args)
            return Computed((made.astype(stage.dtypes[0].real, copy=False),))

    def _tolerance(self, trial: Specimen) -> Array:
        """Its terms may cancel, so a small result may err as much as a typical one."""
        sizes = trial.size[np.isfinite(trial.size)]
        return np.asarray(self.tolerance * (trial.size + (sizes.mean(dtype=np.float64) if sizes.size else 0)))

    def _parts(self, stage: Stage, args: Sequence[Block], result: Block, _: Sequence[int]) -> list[Part]:
        lengths = self.axes.lengths([arg.shape for arg in args])
        rows, width = self.axes.space(result.shape, lengths)
        sizes: dict[str, Any] = {"R": rows, "W": width, "rows": rows, "columns": width, "n": rows * width}
        if self.axes.family == "elementwise":
            is_dense = all(always(arg.elements == result.elements) for arg in args if arg.shape)
            sizes = {"R": 1, "W": result.elements} if is_dense else {}
        elements, own = rows * width, (self.name,)
        if self.law:  # after the launch of any other arithmetic
            parts = [Part((*own, "arithmetic"), sizes, passes=0), Part(own, sizes, elements, work=self.law)]
        else:
            cut = self.axes.reduced if self.join else ()
            sample = {name: _SAMPLED if name in cut else int(np.max(length)) for name, length in lengths.items()}
            counted = _counted(self, args[0].dtype, (*sample.items(),), (*self._attributes(dict(stage.attrs)).items(),))
            parts = [Part((*own, *names), sizes, elements * round(n), n) for names, n in counted.items()]
        return [Part(own, sizes, elements, otherwise=tuple(parts))]


@cache
def _counted(
    definition: Definition, dtype: DType, lengths: tuple[tuple[str, int], ...], attrs: tuple[tuple[str, Any], ...]
) -> Mapping[tuple[str, ...], float]:
    axes, named = definition.axes, dict(lengths)
    operands = [np.ones((1, *axes.shape_of(own, named)), dtype.real) for own in axes.operands]
    with blaming(f"the op `{definition.name}`", definition.file), np.errstate(all="ignore"):
        return passes_of(definition.on_tile, operands, dict(attrs), max(axes.space((), named)[1], 1))


@contextmanager
def blaming(what: str, file: str) -> Iterator[None]:
    """A user's code may raise anything. The error names its last line in their own file."""
    try:
        yield
    except Exception as problem:
        lines = [frame.lineno for frame in traceback.extract_tb(problem.__traceback__) if frame.filename == file]
        place = f"{file}:{lines[-1]}" if lines else file
        if isinstance(problem, Error):
            raise Error(f"{place}: {what}: {problem.message}", help=problem.help) from problem
        message = f"{place}: {what} raised {type(problem).__name__}: {problem}"
        raise Error(message, help="mend the plug-in; docs/plugins.md says what its functions are given") from problem
