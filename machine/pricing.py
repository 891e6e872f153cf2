"""The cycles of a kernel call. The planner and the simulator both ask here.

A kernel's stages are covered from the left by the longest laws that match them. Where it takes more than
one law, their work is added up under one launch. The launches that this saves are an assumption.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tilewright.base.arrays import Ints, always
from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.machine.description import Law, Machine
from tilewright.machine.fields import BASES, Basis
from tilewright.machine.formula import formula
from tilewright.ops.blocks import Block
from tilewright.ops.catalogue import ROUTINES
from tilewright.ops.kernel import Input, Kernel, Part, Ref, Signature, StageResult
from tilewright.ops.phases import MOST

MAX_CYCLES = 1 << 52
# Of a law: outside its `holds` or for several passes; or for another type, or by a kernel that loops over it.
Use: TypeAlias = Literal["", "extrapolated", "borrowed"]


class ErrorSource(NamedTuple):
    """Something that can be wrong, and is then wrong by one factor wherever it is used."""

    aspect: Literal["work", "launch", "saving", "sync", "transfer", "schedule", "host", "program"]
    law: str = ""
    basis: Basis = "assumed"
    use: Use = ""


SAVED_LAUNCHES = ErrorSource("saving")


class Price(NamedTuple):
    """`cycles` has an entry per tile where counted work was given. `launch` passes before the first result.

    `sources` says how many cycles rest on each. Those of `SAVED_LAUNCHES` are negative, and not part of the sum.
    """

    cycles: Any
    launch: int
    basis: Basis
    laws: tuple[str, ...]
    flops: int
    sources: Mapping[ErrorSource, Any]


class _Work(NamedTuple):
    part: Part
    reads: DType
    writes: DType
    sizes: Mapping[str, Any]


class _Term(NamedTuple):
    name: str
    law: Law
    launch: Any
    work: Any
    first: _Work
    passes: float


def price(
    machine: Machine,
    kernel: Kernel,
    signature: Signature,
    arguments: Sequence[int] = (),
    counts: Mapping[int, Mapping[str, Any]] | None = None,
) -> Price:
    """`counts` holds the work that stages really did, by stage; without it they are charged what is expected."""
    work = list(_work(machine, kernel, signature, arguments, counts or {}))
    return _total(machine, work, 0 if kernel.streamed else machine.call_cycles)


def cycles_of(machine: Machine, kernel: Kernel, signature: Signature, arguments: Sequence[Any] = ()) -> Any:
    """The cycles of `price` alone, which is quicker. The blocks' lengths may be arrays, for many calls at once."""
    terms = _terms(machine, list(_work(machine, kernel, signature, arguments, {})), by_row=True)
    return _cycles(machine, terms, 0 if kernel.streamed else machine.call_cycles)[0]


expected_price = functools.lru_cache(maxsize=1 << 16)(price)


def _copying(machine: Machine, traits: tuple[str, ...], dtype: DType, elements: int | Ints) -> list[_Work]:
    return [_Work(Part(traits), dtype, dtype, _sizes(machine, Block(dtype, (elements,)), [dtype]))]


def copy_price(machine: Machine, traits: tuple[str, ...], dtype: DType, elements: int | Ints) -> Price:
    """For rearranging elements within a tile."""
    return _total(machine, _copying(machine, traits, dtype, elements), machine.call_cycles)


def copy_cycles(machine: Machine, traits: tuple[str, ...], dtype: DType, elements: int | Ints) -> Any:
    return _cycles(machine, _terms(machine, _copying(machine, traits, dtype, elements)), machine.call_cycles)[0]


def parts_price(machine: Machine, parts: Sequence[Part], block: Block, out: DType, call_cycles: int) -> Price:
    """For a measured kernel, which names its parts itself. All work on `block`, and the last writes `out`."""
    sizes, writes = _sizes(machine, block, [block.dtype, out]), [block.dtype] * (len(parts) - 1) + [out]
    work = [_Work(part, block.dtype, dtype, {**sizes, **part.sizes}) for part, dtype in zip(parts, writes, strict=True)]
    return _total(machine, work, call_cycles)


def has_law(machine: Machine, traits: tuple[str, ...], dtype: DType) -> bool:
    kind = machine.computed(dtype).kind
    return bool(_matching_laws(machine, ((traits, kind, kind),)))


def _sizes(machine: Machine, block: Block, dtypes: Sequence[DType]) -> dict[str, Any]:
    rows, columns = block.rows, block.columns
    elements = rows * columns
    shape = {"R": rows, "W": columns, "rows": rows, "columns": columns, "panels": bool(block.panel)}
    return _of_types(machine, *dtypes) | shape | {"n": elements, "bytes": elements * block.dtype.size}


@functools.lru_cache(maxsize=1 << 10)
def _of_types(machine: Machine, *dtypes: DType) -> dict[str, Any]:
    widest = max(map(machine.computed, dtypes), key=lambda dtype: dtype.size)
    return machine.rates | {
        "B": max(2, widest.size),
        "lanes": machine.lanes.get(widest.kind, 1),
        # For the products inside other routines, which keep full precision.
        "left_bits": dtypes[-1].format.packed_bits,
        "right_bits": dtypes[-1].format.packed_bits,
        "phases": MOST,
        "subblock_rows": 64,
        "subblock_columns": 128,
        "reloaded_bytes": 0,
        "in_epilogue": 0,
        "operand_tensors": 0,
        "in_library": 0,
    }


def _work(
    machine: Machine,
    kernel: Kernel,
    signature: Signature,
    arguments: Sequence[int],
    counts: Mapping[int, Mapping[str, Any]],
) -> Iterator[_Work]:
    stored = dict(zip(kernel.stored, signature.results, strict=True))

    def block(ref: Ref) -> Block:
        if isinstance(ref, Input):
            return signature.operands[ref.index]
        if isinstance(ref, StageResult):
            return stored.get(ref) or signature.domain._replace(dtype=kernel.stages[ref.stage].dtypes[ref.index])
        return Block(ref.dtype, ())

    for index, stage in enumerate(kernel.stages):
        args, result = [block(ref) for ref in stage.args], block(StageResult(index))
        common = _sizes(machine, result, [result.dtype, *(arg.dtype for arg in args)])
        for part in _priced(machine, ROUTINES[stage.routine].parts(stage, args, result, arguments), args):
            reads, makes = part.reads or args[0].dtype, part.makes or result
            sizes = _sizes(machine, makes, [makes.dtype, reads]) if part.makes else common
            yield _Work(
                part, reads, makes.dtype, {**sizes, "in_epilogue": index > 0, **part.sizes, **counts.get(index, {})}
            )
    for ref, result in stored.items():
        if ref.stage < len(kernel.stages) - 1:
            yield _Work(Part(("store",)), result.dtype, result.dtype, _sizes(machine, result, [result.dtype]))


def _priced(machine: Machine, parts: Sequence[Part], args: Sequence[Block]) -> Iterator[Part]:
    for part in parts:
        yield from part.otherwise if part.otherwise and not has_law(machine, part.traits, args[0].dtype) else [part]


def _terms(machine: Machine, work: Sequence[_Work], by_row: bool = False) -> list[_Term]:
    terms, covered = [], 0
    with np.errstate(all="ignore"):
        while covered < len(work):
            terms.append(_best_term(machine, work[covered:], by_row))
            covered += len(terms[-1].law.ops)
    return terms


def _cycles(machine: Machine, terms: Sequence[_Term], call_cycles: int) -> tuple[Any, Any]:
    """In all, and of the launch."""
    launch = functools.reduce(np.maximum, [term.launch for term in terms])
    cycles = np.ceil(launch + sum([term.work for term in terms]) - 1e-6) + call_cycles
    if not always((cycles >= 0) & (cycles < MAX_CYCLES)):
        names = "` with `".join(term.name for term in terms)
        raise Error(f"the law `{names}` of {machine.name} gives {np.min(cycles)} cycles")
    return cycles, launch


def _total(machine: Machine, work: Sequence[_Work], call_cycles: int) -> Price:
    terms = _terms(machine, work)
    cycles, launch = _cycles(machine, terms, call_cycles)
    trusts = [_trust(machine, term) for term in terms]
    # A sum of laws is as weak as its weakest, and was never itself measured.
    basis = BASES[max(len(terms) > 1, *(BASES.index(own) for own, _ in trusts))]
    whole = cycles.astype(np.int64) if cycles.ndim else int(cycles)
    charged = max(range(len(terms)), key=lambda at: np.max(terms[at].launch)) if terms[1:] else 0
    sources = {ErrorSource("launch", terms[charged].name, *trusts[charged]): launch + call_cycles}
    for term, trust in zip(terms, trusts, strict=True):
        source = ErrorSource("work", term.name, *trust)
        sources[source] = sources.get(source, 0) + term.work
    if terms[1:]:
        sources[SAVED_LAUNCHES] = launch - sum(term.launch for term in terms)
    flops, longest = sum(item.part.flops for item in work), launch.max() if isinstance(launch, np.ndarray) else launch
    return Price(whole, int(longest), basis, tuple(term.name for term in terms), flops, sources)


def _trust(machine: Machine, term: _Term) -> tuple[Basis, Use]:
    first, law = term.first, term.law
    if first.reads.kind in machine.computes_as or first.writes.kind in machine.computes_as:
        return "assumed", "borrowed"
    with np.errstate(all="ignore"):
        basis = law.basis if always(_value(term.name, law.holds, first.sizes)) and term.passes == 1 else "assumed"
    if first.part.calls is None:
        return basis, "" if basis == law.basis else "extrapolated"
    return "derived" if basis == "measured" else basis, "borrowed"


def _best_term(machine: Machine, work: Sequence[_Work], by_row: bool) -> _Term:
    """Of the laws that fit the start of `work` most closely, the cheapest. That may be chosen `by_row` of arrays."""
    own = work if work[0].part.calls is None else work[:1]  # a kernel of its own, which no law joins to the next
    kinds = machine.computes_as
    pattern = [
        (w.part.traits, kinds.get(w.reads.kind, w.reads.kind), kinds.get(w.writes.kind, w.writes.kind)) for w in own
    ]
    for names in _matching_laws(machine, tuple(pattern)):
        terms = [term for name in names if (term := _term(name, machine.laws[name], work[0], by_row))]
        if terms and not by_row:
            return min(terms, key=lambda term: np.sum(term.launch + term.work)) if terms[1:] else terms[0]
        if (
            terms
            and (best := functools.reduce(_cheaper, terms))
            and (best.law.when == "1" or always(best.work != np.inf))
        ):
            return best
    traits, text = work[0].part.traits, work[0].part.work
    if text and (term := _term(traits[0], Law(ops=traits, launch=0, work=text, basis="assumed"), work[0], False)):
        return term
    raise Error(
        f"{machine.name} has no law that prices `{traits[0]}` on {work[0].reads.kind}",
        help=f'add one to the machine file, with ops = ["{traits[-1]}"]',
    )


@functools.lru_cache(maxsize=1 << 12)
def _matching_laws(machine: Machine, pattern: tuple[tuple[tuple[str, ...], str, str], ...]) -> list[list[str]]:
    """Sets of equally close laws, the closest first: longer, then more specific in op, then in type."""
    by_closeness: dict[tuple[int, int, int], list[str]] = {}
    for name, law in machine.laws.items():
        pairs = list(zip(law.ops, pattern, strict=False))
        if len(pairs) < len(law.ops) or any(op not in traits for op, (traits, _, _) in pairs):
            continue
        if (law.types and pattern[0][1] not in law.types) or law.out not in (None, pairs[-1][1][2]):
            continue
        generality = sum(traits.index(op) for op, (traits, _, _) in pairs)
        by_closeness.setdefault((-len(pairs), generality, (not law.types) + (not law.out)), []).append(name)
    return [by_closeness[closeness] for closeness in sorted(by_closeness)]


def _cheaper(first: _Term, second: _Term) -> _Term:
    is_first = first.launch + first.work <= second.launch + second.work
    launch, work = np.where(is_first, first.launch, second.launch), np.where(is_first, first.work, second.work)
    return first._replace(launch=launch, work=work)


def _term(name: str, law: Law, first: _Work, by_row: bool) -> _Term | None:
    """If it is `by_row`, its work is infinite in the rows that the law does not apply to."""
    sizes, passes = first.sizes, 1 if law.ops[0] == first.part.traits[0] else first.part.passes
    applies = _value(name, law.when, sizes)
    if not ((is_whole := always(applies)) or (by_row and np.any(applies))):
        return None
    launch, work = _value(name, law.launch, sizes), _value(name, law.work, sizes) * passes
    work = work if is_whole else np.where(applies, work, np.inf)
    if (calls := first.part.calls) is None:
        return _Term(name, law, launch, work, first, passes)
    return _Term(name, law, 0, (launch + work) * calls, first, passes)


def _value(law: str, text: object, sizes: Mapping[str, Any]) -> Any:
    try:
        return formula(str(text))(sizes)
    except Error as problem:
        raise Error(f"laws.{law}: {problem.message}", help=problem.help) from None
