"""What the simulator charges for a measured kernel."""

import math

from msgspec.structs import replace

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error, suggest
from tilewright.machine.description import Machine
from tilewright.machine.pricing import Price, parts_price
from tilewright.ops.blocks import Block
from tilewright.ops.catalogue import OPS, ROUTINES
from tilewright.ops.kernel import Part, stage
from tilewright.studies.exposure import Exposure, kernel_pieces
from tilewright.studies.validate.measurements import Measurement

MAX_SIZE = 1 << 31

_TRAITS = {"bias": ("bias", "add", "arithmetic")} | {name: (name, "combine") for name in ("sum", "max", "min")}


def price_kernel(machine: Machine, point: Measurement) -> Price:
    texts = dict(point.sizes)
    reads = _dtype(machine, texts.pop("type", "f32"))
    writes = _dtype(machine, texts.pop("out", reads.kind))
    sizes = {"G": 1} | {name: size(name, text) for name, text in texts.items()}
    if "W" not in sizes:
        raise Error("a kernel needs its width", help="add W=... to its sizes, and R=... for several rows")
    for name, number in sizes.items():
        if number < 0:
            raise Error(f"the size `{name}` is `{number}`", help="a kernel's sizes are 0 or more")
    block = Block(reads, (sizes.get("R", 1), sizes["W"]))
    parts = [Part(_traits(name.strip(), block), sizes) for name in point.kernel.split("+")]
    for key, law in point.pins.items():
        if key != "law" or law not in machine.laws:
            raise Error(f"`{key}={law}` names no law", help=suggest(law, machine.laws, "write law=NAME, with one of"))
        machine = replace(machine, laws={law: machine.laws[law]})
    return parts_price(machine, parts, block, writes, machine.call_cycles if point.figure == "call" else 0)


def unfused_price(machine: Machine, point: Measurement, price: Price) -> Price | None:
    """Of a kernel that one law prices whole, as the sum of its parts: its price, had nobody measured it."""
    if price.basis == "assumed" or len(price.laws) > 1 or len(machine.laws[price.laws[0]].ops) == 1:
        return None
    others = {name: law for name, law in machine.laws.items() if name != price.laws[0]}
    try:
        return price_kernel(replace(machine, laws=others), point)
    except Error:
        return None


def kernel_exposure(machine: Machine, point: Measurement, price: Price) -> Exposure:
    elements = math.prod(size(name, point.sizes[name]) for name in ("R", "W") if name in point.sizes)
    return Exposure(machine, price.cycles, kernel_pieces(machine, price.sources, point.id, elements))


def size(name: str, text: str) -> int:
    try:
        if abs(number := int(text)) <= MAX_SIZE:
            return number
    except ValueError:
        pass
    raise Error(f"the size `{name}` is `{text}`", help=f"write an integer up to {MAX_SIZE:,}")


def _dtype(machine: Machine, name: str) -> DType:
    if name not in machine.types:
        raise Error(f"{machine.name} has no type `{name}`", help=suggest(name, machine.types, "its types"))
    return DType(machine.types[machine.types.index(name)])


def _traits(name: str, block: Block) -> tuple[str, ...]:
    """With the more general names that a law may have for it."""
    if any(name in op.routines for op in OPS.values() if op.family == "elementwise"):
        return ROUTINES[name].parts(stage(name, ()), (), block, ())[0].traits
    return _TRAITS.get(name, (name,))
