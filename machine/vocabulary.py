"""The names that a machine file may use, and the search for those that match nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from tilewright.base.errors import listing, suggest
from tilewright.machine.description import Law, Machine
from tilewright.machine.formula import formula
from tilewright.ops.catalogue import OPS
from tilewright.ops.plugins import is_plugin

COMMON_SIZES = (
    *("n", "bytes", "R", "W", "rows", "columns", "B", "lanes", "panels", "in_epilogue", "operand_tensors"),
    *("left_bits", "right_bits", "phases", "subblock_rows", "subblock_columns", "reloaded_bytes", "in_library"),
)

_ELEMENTWISE = [name for op in OPS.values() if op.family == "elementwise" for name in op.routines if name != "repage"]
_GROUPS: dict[tuple[str, ...], tuple[str, ...]] = {
    (*_ELEMENTWISE, "bias", "repeated_mul", "divide", "square_root", "transcendental", "widen", "store"): (),
    ("reduce", "cumsum", "softmax", "layernorm", "rmsnorm", "rotary", "layernorm_moments", "rmsnorm_moments"): (),
    ("reorder", "reorder_rows", "reorder_transposed"): (),
    ("forward", "regroup", "reshape", "halo"): (),
    ("gemm", "matvec", "convolution"): ("G", "K"),
    ("attention",): ("G", "K", "E", "masked"),
    ("pooling",): ("P",),
    ("sum", "max", "min", "pick", "combine", "combine_stream"): ("P",),
    ("layernorm_apply", "rmsnorm_apply", "arithmetic"): ("P",),
    ("sqdist", "sqdist_expanded"): ("Q", "block"),
    ("select", "select_heap", "merge"): ("G", "comparisons", "moves"),
    ("irregular",): ("steps", "ops", "elements"),
    ("factorization",): ("steps", "divides", "roots", "ops", "elements", "multiply_adds"),
    ("start_transfers", "copy"): ("transfers", "routes", "overlapped"),
}
# Each name that a part of a kernel answers to, with the sizes that such a part may have besides the common ones.
PARTS = {name: sizes for names, sizes in _GROUPS.items() for name in names}


class Slip(NamedTuple):
    """`key` is that of the field or the table at fault."""

    key: str
    message: str
    help: str


def slips(machine: Machine) -> Iterator[Slip]:
    for name, law in machine.laws.items():
        yield from _in_law(machine, f"laws.{name}", law)
    read = {name for law in machine.laws.values() for name in _names(law)}
    for name in machine.rates:
        if name in COMMON_SIZES:
            yield Slip(f"rates.{name}", f"every formula has a size called `{name}`", "give the rate another name")
        elif name not in read:
            help = suggest(name, sorted(read & machine.rates.keys()), "delete it; the laws read")
            yield Slip(f"rates.{name}", "no law reads this rate", help)
    for name in machine.fidelity.fitted if machine.fidelity else ():
        if name not in machine.rates:
            yield Slip("fidelity.fitted", f"there is no rate `{name}`", suggest(name, machine.rates, "rates"))
    for table in ("computes_as", "peak_flop_per_cycle", "lanes", "panel_columns"):
        for kind in getattr(machine, table):
            if kind not in machine.types and kind not in machine.computes_as.values():
                yield Slip(f"{table}.{kind}", f"the machine has no type `{kind}`", "delete it, or add it to `types`")


def _in_law(machine: Machine, key: str, law: Law) -> Iterator[Slip]:
    for op in law.ops:
        if op not in PARTS and not is_plugin(op):
            yield Slip(key, f"no part of a kernel is called `{op}`", suggest(op, PARTS, "parts"))
    own = PARTS.get(law.ops[0], ())
    for name in sorted(_names(law)):
        if name in own and name in machine.rates:
            yield Slip(key, f"`{name}` is both a rate and a size of `{law.ops[0]}`", "give the rate another name")
        elif name not in (known := [*own, *COMMON_SIZES, *machine.rates]):
            yield Slip(key, f"a formula uses the unknown name `{name}`", suggest(name, known, "names"))
    # Kernels keep their own totals and indices in f32 and i32, whatever a model may use.
    priced = {machine.computes_as.get(kind, kind) for kind in (*machine.types, "f32", "i32")}
    for kinds in filter(None, (law.types, [law.out] if law.out else [])):
        if priced.isdisjoint(kinds):
            message = f"it never applies, since the machine computes nothing in {listing(kinds)}"
            yield Slip(key, message, f"delete it, or name one of {listing(sorted(priced))}")


def _names(law: Law) -> set[str]:
    return {name for text in (law.launch, law.work, law.when, law.holds) for name in formula(str(text)).names}
