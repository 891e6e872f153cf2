"""The tensors that the host writes. It lays each out as its reader wants it, so one value may have several."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tilewright.base.arrays import Shape
from tilewright.base.grouping import grouped
from tilewright.frontend.graph.ir import Node, Value, walk
from tilewright.mid.ir.steps import Plan
from tilewright.mid.runtimes.ttnn.export import literals
from tilewright.mid.runtimes.ttnn.export.host import Host, rearranged
from tilewright.mid.runtimes.ttnn.export.text import INDENT, Apply, Code, Identifiers, lines_of, spell
from tilewright.mid.runtimes.ttnn.rules.tensors import Spec
from tilewright.ops.views import ShapeOps, shape_after

# By a load's role, the script's function that makes the arrays, and the argument that has them on the device.
FUNCTIONS = {"constant": "weights", "input": "inputs", "state": "state"}


class Form(NamedTuple):
    """`ops` of a value, or of a NumPy expression with a `shape`. The host then applies the text `finish` to it.

    There is one for each pass of the `loops` that the value depends on, and for each entry of its first `listed` axes,
    which `inner` then rearranges.
    """

    role: str
    source: Value | tuple[str, Shape]
    ops: ShapeOps
    spec: Spec
    loops: tuple[str, ...] = ()
    listed: int = 0
    inner: ShapeOps = ()
    finish: str = "{}"

    @property
    def whole(self) -> Shape:
        return shape_after(self.source.shape if isinstance(self.source, Value) else self.source[1], self.ops)


class Loads:
    def __init__(self, plan: Plan, makers: Mapping[Value, Node], constants: literals.Constants) -> None:
        self.makers, self._constants = makers, constants
        self.bodies = {node.body.index.name: node.body for node in walk(plan.graph.nodes) if node.body}
        self.keys: dict[Form, str] = {}
        self.helpers: set[str] = set()
        self._taken: set[tuple[str, str]] = set()

    def code(self, form: Form, name: str, indices: tuple[str, ...] = ()) -> Code:
        """The tensor on the device. The `indices` are the script's, for the form's loops and its listed axes."""
        if form not in self.keys:
            key, number = name, 1
            while (form.role, key) in self._taken:
                number += 1
                key = f"{name} ({number})"
            self.keys[form] = key
            self._taken.add((form.role, key))
        return Code(f"{FUNCTIONS[form.role]}[{', '.join([spell(self.keys[form]), *indices])}]")

    def count(self, form: Form) -> int:
        return math.prod((*(self.bodies[loop].count for loop in form.loops), *form.whole[: form.listed]))

    def statements(self, role: str, names: Identifiers) -> Iterator[str]:
        """The body of the function that yields each form's key, array, type, layout and memory."""
        forms = [form for form in self.keys if form.role == role]
        by_loops = grouped(forms, lambda form: form.loops)
        for loops, own in sorted(by_loops.items(), key=lambda each: len(each[0])):
            host = Host(self.makers, [form.source for form in own if isinstance(form.source, Value)], names)
            indices = [self.bodies[loop].index for loop in loops]
            varying, nodes = set(indices), dict.fromkeys(self.makers.values())
            for node in nodes:
                varying.update(node.results if varying.intersection(node.operands) else ())
            yield from host.statements((node for node in nodes if varying.isdisjoint(node.results)), 1)
            for depth, loop in enumerate(loops, start=1):
                yield INDENT * depth + host.loop_head(self.bodies[loop])
            yield from host.statements((node for node in nodes if varying.intersection(node.results)), len(loops) + 1)
            for form in own:
                yield from self._yielded(form, host, [Code(host.variable(index)) for index in indices])
            self.helpers |= host.helpers
        if not forms:
            yield f"{INDENT}yield from ()"

    def _yielded(self, form: Form, host: Host, indices: list[Code]) -> Iterator[str]:
        source, spec, depth = form.source, form.spec, len(indices) + 1
        array = rearranged(*((host.code(source), source.shape) if isinstance(source, Value) else source), form.ops)
        if form.listed:
            whole, at = host.names.fresh("whole"), host.names.fresh("at")
            yield f"{INDENT * depth}{whole} = {array}"
            yield f"{INDENT * depth}for {at} in np.ndindex{spell(form.whole[: form.listed])}:".replace(",):", "):")
            array, indices, depth = Code(f"{whole}[{at}]"), [*indices, Code(f"*{at}")], depth + 1
        array = Code(form.finish.format(rearranged(array, form.whole[form.listed :], form.inner)))
        key = (self.keys[form], *indices) if indices else self.keys[form]
        described = (literals.dtype(spec.dtype), literals.layout(spec.is_tiled), self._constants.memory(spec.memory))
        yield from lines_of("yield ", Apply("Entry", (key, array, *described)), "", depth)
