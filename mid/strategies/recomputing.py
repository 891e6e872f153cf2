"""The decision between storing an op's result, and computing it again in each product that reads it."""

import math

from msgspec.structs import replace

from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.cost import rough
from tilewright.mid.emit.constraints import NO_SUCH_EPILOGUE
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.prologues import Prologue, Small
from tilewright.mid.strategies.space import Space
from tilewright.ops.kernel import Scalar

PROLOGUE = "prologue"
_STORING = ("owners", "order", "split", "block", "memory")  # choices that only a stored result has


def leave_to_readers(draft: Draft, node: Node, stored: Space) -> bool:
    """Decides the `fusion` of an op that only products read. `stored` are its ways to run by itself."""
    site, chooser, name = draft.site, draft.chooser, node.result.name
    if (main := _main_operand(draft, node)) is None:
        return False
    draft.decide_memory(main)
    base = site.resolve(main)[0]
    if draft.is_paged(base) or ((source := draft.locate(main)) and source.prologue):
        return False
    is_free = not any((own := chooser.constraints.get(f"{name}.{choice}")) and own.insists for choice in _STORING)
    auto = ["off", *[PROLOGUE] * (is_free and _may_pay(draft, node, stored))]
    modes = {"auto": auto, "force": [PROLOGUE] if _is_forced(draft, node) else auto}
    if chooser.decide(f"{name}.fusion", ["off", PROLOGUE], modes=modes, fault=lambda _: NO_SUCH_EPILOGUE) == "off":
        return False
    operands = tuple(None if value is main else _small(draft, node, value) for value in node.operands)
    if base not in draft.placed:
        draft.load_plainly(base)
    source = draft.locate(main)
    assert source
    draft.placed[node.result] = replace(source, prologue=Prologue(node, operands, len(source.ops)))
    return True


def _main_operand(draft: Draft, node: Node) -> Value | None:
    """The one of the result's shape, if the others are constant rows or numbers, and nothing writes over it."""
    site, result = draft.site, node.result
    if set(site[result].readers) != {"product"} or (draft.machine.dispatcher and not site.in_fusion):
        return None
    is_packed = any(value.dtype.format.block for value in (*node.operands, result))
    is_across_rows = node.attrs.get("axis", len(result.shape) - 1) != len(result.shape) - 1
    if node.record.converts or is_across_rows or is_packed or not (result.shape and result.type.elements):
        return None
    varying = {value for value in node.operands if not (site[value].is_constant and _is_row(value))}
    if len(varying) != 1 or (main := varying.pop()).shape != result.shape:
        return None
    roles = site[main], site[site.resolve(main)[0]]
    return None if any(role.reads_state or role.is_kept or role.is_constant for role in roles) else main


def _is_row(value: Value) -> bool:
    return math.prod(value.shape[:-1]) == 1


def _is_forced(draft: Draft, node: Node) -> bool:
    asked = draft.chooser.constraints.get(f"{node.result.name}.fusion")
    return bool(asked and asked.insists)


def _may_pay(draft: Draft, node: Node, stored: Space) -> bool:
    """It saves a move at most. A product on a square of tiles gives each of them the rows of one line of tiles."""
    shape = node.result.shape
    lines = min(math.isqrt(draft.machine.tile_count), shape[-2]) if shape[1:] else 1
    parts = (*[1] * (len(shape) - 2), lines, 1)[-len(shape) :]
    return stored.first_call(parts, (1,) * len(shape)) - stored.least_cycles < rough.latency(draft.machine)


def _small(draft: Draft, node: Node, value: Value) -> Small | Scalar:
    site = draft.site
    if (literal := site[value].literal) is not None and site.is_immediate(node, value):
        return Scalar(literal, value.dtype)
    if (base := site.resolve(value)[0]) not in draft.placed:
        draft.load_plainly(base)
    placed = draft.locate(value, or_array=True)
    assert placed
    return Small(placed.tensor, placed.ops)
