"""A site as ttnn's programs. An op for which it has none that we know runs our own kernel, as a program too."""

from collections.abc import Callable, Sequence
from functools import partial

from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.paging import choose_memory
from tilewright.mid.emit.spelled_out import chains_to_draft
from tilewright.mid.emit.tiling.passes import finish_chain
from tilewright.mid.ir.steps import Tensor
from tilewright.mid.runtimes.ttnn import attention, elementwise, products, rows, structure, windows
from tilewright.mid.runtimes.ttnn.fusion import Fusion, only_unpacks
from tilewright.mid.runtimes.ttnn.program import Program
from tilewright.mid.runtimes.ttnn.rules import OWN_KERNEL
from tilewright.mid.runtimes.ttnn.rules.attention import operands_fault
from tilewright.mid.runtimes.ttnn.rules.fusions import lone_op
from tilewright.mid.runtimes.ttnn.rules.ops import SHARDED_CACHE, unsharded
from tilewright.mid.sites.regions import carried
from tilewright.mid.strategies import STRATEGIES

_STRUCTURAL = {"concat": structure.concat, "update": structure.update}


def draft_site(draft: Draft) -> Tensor | None:
    site, output = draft.site, None
    if site.kind == "chain":
        for remaining in chains_to_draft(draft, site.nodes, STRATEGIES, partial(_whole_fault, draft)):
            while remaining:
                del remaining[: _draft_op(draft, remaining)]
    else:
        program, made = Program(draft), list[Value]()
        if site.kind == "enter":
            made = structure.enter_loop(program, site.nodes[0])
        elif site.result:
            output = structure.ready_output(program, site.result)
        else:
            structure.write_back(program)
        program.close(made)
        if site.kind == "leave":
            draft.placed |= {after: draft.placed[inside] for _, inside, _, after in carried(site.nodes[0])}
    for value in site.outputs:
        if value not in draft.placed and site[value].is_loaded:  # a later site counts on this one to load it
            (program := Program(draft)).load(value)
            program.close([])
    return output


def _whole_fault(draft: Draft, node: Node) -> str | None:
    """Why an op that the model spells out cannot run as one."""
    fault = operands_fault(node) if node.family == "attention" and draft.chooser.kernels != "custom" else None
    return fault and f"{fault}; {OWN_KERNEL}"


def _draft_op(draft: Draft, chain: Sequence[Node]) -> int:
    """Says how many of the nodes its program took care of."""
    program, node = Program(draft), chain[0]
    run, is_custom = _library_op(program, node), draft.chooser.kernels == "custom"
    if only_unpacks(draft.site, node):
        program.placed[node.result], taken = program.load(node.operands[0]), 1
        for choice in ("memory", "fusion"):
            draft.chooser.settle(f"{node.result.name}.{choice}")
    elif node.family in _STRUCTURAL and not (is_custom and _takes_own(program, node)):
        _STRUCTURAL[node.family](program, node)
        taken = 1
    elif run and not _takes_own(program, node):
        taken = len(run(program, chain).nodes)
    else:
        taken = _own_kernel(program, chain, is_custom)
    program.close([*(value for each in chain[:taken] for value in each.results), *_merged(program, node)])
    return taken


def _merged(program: Program, node: Node) -> list[Value]:
    family = program.site.siblings.get(node)
    return [family.product.result] if family and node is family.members[0] else []


def _library_op(program: Program, node: Node) -> Callable[[Program, Sequence[Node]], Fusion] | None:
    match node.family:
        case "elementwise":
            return elementwise.run
        case "rowwise" if rows.suits(node):
            return rows.run
        case "rowwise" if node.op == "rotary":
            return elementwise.run
        case "attention" if attention.suits(program, node):
            return attention.run
        case "window" if windows.suits(node):
            return windows.run
        case "product" if products.suits(program, node):
            family = program.site.siblings.get(node)
            return None if family and family.product.result in program.placed else products.run
    return None


def _takes_own(program: Program, node: Node) -> bool:
    key = f"{node.result.name}.kernel"
    if program.chooser.kernels == "custom":
        return program.chooser.decide(key, ("library", "own"), rounding=True) == "own"
    if key in program.chooser.constraints:
        program.chooser.decide(key, ("library",), rejected={"own": OWN_KERNEL})
    return False


def _own_kernel(program: Program, chain: Sequence[Node], is_custom: bool) -> int:
    """Standing in for the library's, it fuses nothing, and its result is interleaved."""
    node = program.head = chain[0]
    refusals = {} if is_custom else dict.fromkeys(chain[1:], lone_op(node))
    program.followers = chain[1:] if is_custom else ()
    only = "" if is_custom else unsharded(node)
    if node.family == "state":
        choose_memory(program.site, program.machine, program.chooser, node.result, only and SHARDED_CACHE)
    if node.family in ("reduction", "rowwise") and not is_custom and program.is_loaded(node.operands[0]):
        program.load(node.operands[0])  # if that is in shards, they are ttnn's
    program.launch(node.op, [node])
    taken = finish_chain(program, STRATEGIES[node.family].start(program, node), chain, STRATEGIES, refusals)
    for value in (value for each in chain[:taken] for value in each.results):
        placed = program.placed.get(value)
        if placed and placed.tensor.banking and f"{value.name}.memory" in program.chooser.picks:
            continue  # to settle it would excuse a pin that it refused
        if not placed or placed.prologue or placed.tensor.stack or program.site[value].is_kept or placed.tensor.banking:
            program.chooser.settle(f"{value.name}.memory")
        else:
            choose_memory(program.site, program.machine, program.chooser, value, only)
            program.store(value, node)
    program.describe_op([node], node.result.shape, ((),))
    return taken
