"""From the steps of a plan and the records of its launches to the statements of a script."""

from collections.abc import Callable, Iterator, Sequence

from tilewright.base.arrays import ceil_div
from tilewright.frontend.graph.ir import Node
from tilewright.machine.paging import HANDED_ON
from tilewright.mid.emit.draft import Placed
from tilewright.mid.ir.steps import Dma, Launch, Plan, Repeat, Statement, Tensor, each_step
from tilewright.mid.runtimes import Simulated
from tilewright.mid.runtimes.ttnn.export import attention, elementwise, lookups, moves, products, rows, state
from tilewright.mid.runtimes.ttnn.export.calls import Binding, Heading, Held
from tilewright.mid.runtimes.ttnn.export.host import refusal
from tilewright.mid.runtimes.ttnn.export.tensors import Source, Tensors
from tilewright.mid.runtimes.ttnn.records import Copies, Op
from tilewright.mid.runtimes.ttnn.rules.fusions import fusion_fault
from tilewright.mid.runtimes.ttnn.rules.ops import sharding_fault, type_fault
from tilewright.ops.views import Reshape

MOST_NAMED = 3  # of the nodes of an imported model that one program works for


def _write_index(tensors: Tensors, op: Op) -> None:
    """The slices stay where they are, and each is taken when it is read."""
    (whole, _), result = op.operands[0], op.result
    assert whole and result
    if result.tensor.name != whole.tensor.name:
        own = Source(tensors.read(whole)) if whole.tensor.stack else tensors.sources[whole.tensor.name]
        ops = () if whole.tensor.stack else (*own.ops, Reshape(whole.tensor.partition.shape), *whole.ops)
        tensors.sources[result.tensor.name] = Source(own.origin, ops)


_WRITERS: dict[str, Callable[[Tensors, Op], None]] = {
    "product": products.write,
    "elementwise": elementwise.write,
    "attention": attention.write,
    "reduction": rows.write_reduction,
    "layernorm": rows.write_norm,
    "rmsnorm": rows.write_norm,
    "softmax": rows.write_softmax,
    "rotary": rows.write_rotation,
    "gather": lookups.write,
    "update": state.write_update,
    "update_each": state.write_update,
    "index": _write_index,
}


def _writer_of(node: Node) -> Callable[[Tensors, Op], None]:
    if not (writer := _WRITERS.get(node.op) or _WRITERS.get(node.family)):
        raise refusal(node)
    return writer


def require_writers(plan: Plan) -> None:
    for step, passes in each_step(plan.steps):
        if passes and isinstance(step, Launch) and not isinstance(step.record, Copies):
            _writer_of(step.record.stages[0].node if isinstance(step.record, Op) else step.nodes[0])


class Forward:
    """`outputs` are the tensors that it ends with."""

    def __init__(self, plan: Plan, tensors: Tensors, simulated: Sequence[Simulated]) -> None:
        self._plan, self._tensors, self._calls, self._simulated = plan, tensors, tensors.calls, iter(simulated)
        ops = [s.record for s, _ in each_step(plan.steps) if isinstance(s, Launch) and isinstance(s.record, Op)]
        updates = [(op, op.result.tensor.name) for op in ops if op.stages[0].node.family == "update" and op.result]
        states = []
        for load in plan.loads:
            tensors.sources[load.tensor.name] = Source(load)
            if load.role == "state":
                states.append(
                    (load, state.store(tensors, load, [op for op, own in updates if own == load.tensor.name]))
                )
        self._block(plan.steps)
        self._calls.node, start = None, len(self._calls.statements)
        self.outputs = {name: tensors.read(Placed(tensor)) for name, tensor in plan.outputs.items()}
        state.keep(tensors, states, self.outputs)
        if self._calls.statements[start:]:
            self._calls.statements.insert(start, Heading(["The outputs, and the state for the next run."]))

    def _block(self, steps: Sequence[Statement]) -> None:
        for step in steps:
            if isinstance(step, Launch):
                self._program(step)
            elif isinstance(step, Repeat) and not step.count:
                for _ in (each for each, _ in each_step(step.body) if isinstance(each, Launch)):
                    next(self._simulated)
            elif isinstance(step, Repeat) and any(_is_scripts(each) for each, _ in each_step(step.body)):
                self._loop(step)
            elif isinstance(step, Dma) and _is_scripts(step):
                for part in step.parts:
                    self._tensors.sources[part.tensor.name] = Source(self._tensors.read(Placed(part.array)))

    def _program(self, step: Launch) -> None:
        record, node = step.record, step.record.stages[0].node if isinstance(step.record, Op) else step.nodes[0]
        with self._calls.program(self._heading(step), node):
            if isinstance(record, Copies):
                moves.write(self._tensors, record)
                return
            assert isinstance(record, Op)
            first = record.operands[0][0]
            for at, stage in enumerate(record.stages[1:], start=1):
                self._calls.require(fusion_fault(record.stages[:at], stage, first.tensor.dtype.kind if first else ""))
            if node.family not in ("irregular", "index"):  # these may need no call
                self._calls.require(type_fault(node), "cast its operands to a float")
                self._calls.require(
                    sharding_fault(node) if record.result and not record.result.tensor.banking else None
                )
            _writer_of(node)(self._tensors, record)

    def _heading(self, step: Launch) -> list[str]:
        simulated, machine = next(self._simulated), self._plan.machine
        spans = {node.span.model_line: node.span.caller or node.span for node in step.nodes if node.span}
        nodes = [f"Node {node.result.name}" for node in step.nodes[:MOST_NAMED]]
        lines = (
            nodes
            if self._plan.graph.original
            else [
                f"Line {line}: {span.source.text.split(chr(10))[line - 1].strip()}"
                for line, span in sorted(spans.items())
            ]
        )
        time, name = simulated.cycles / machine.clock_hz * 1e6, step.name.partition(" ")[0]
        figures = (
            f"{time:,.1f} us on {len(step.tiles)} tiles, with {ceil_div(simulated.sram_bytes, 1024):,} KiB of SRAM"
        )
        return [*lines, f"Simulated {name}: {figures} in use."]

    def _loop(self, loop: Repeat) -> None:
        """What it carries has a variable of its own, which each pass ends by giving to the next value."""
        calls, tensors = self._calls, self._tensors
        carried = {own.name: own for own in _written(loop.body) if own.name in tensors.sources}

        def read(tensor: Tensor) -> Held:
            spec = tensors.spec_of(tensor)
            return tensors.read(Placed(tensor), (), spec.dtype, spec.memory)

        def bind(targets: Sequence[Held], sources: Sequence[Held]) -> None:
            calls.statements += [Binding(tuple(targets), tuple(sources))] * bool(targets)

        firsts = list(map(read, carried.values()))
        variables = [calls.variable(name, held.spec) for name, held in zip(carried, firsts, strict=True)]
        own = {name: Source(held) for name, held in zip(carried, variables, strict=True)}
        calls.carried |= {held.variable for held in variables}
        bind(variables, firsts)
        tensors.indices[loop.index] = calls.names.fresh(loop.index)
        with calls.loop(tensors.indices[loop.index], loop.count):
            tensors.sources |= own
            self._block(loop.body)
            bind(variables, list(map(read, carried.values())))
        tensors.sources |= own


def _is_scripts(step: object) -> bool:
    """Whether the script has a statement for it. The other steps are inside a program."""
    return isinstance(step, Launch) or (isinstance(step, Dma) and step.parts[0].pace == HANDED_ON)


def _written(steps: Sequence[Statement]) -> Iterator[Tensor]:
    """By the copies that end a loop's pass."""
    for step in (step for step, passes in each_step(steps) if passes):
        if isinstance(step, Launch) and isinstance(step.record, Copies):
            yield from (part.target for part in step.record.parts)
        elif isinstance(step, Dma) and _is_scripts(step):
            yield from (part.tensor for part in step.parts)
