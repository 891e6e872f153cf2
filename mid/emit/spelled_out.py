"""An op that a model spells out runs either as its `plain` members, each with its own roundings, or as one kernel.

The members keep their regions. The first decides. If it leaves its result unmade, so does each member after it, and the
last one's region runs the whole op. So a plain plan is just what it would be had nothing been found.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from tilewright.base.dtypes import F16
from tilewright.frontend.graph.ir import Idiom, Node
from tilewright.mid.emit.draft import Draft
from tilewright.mid.emit.epilogue import Strategy

PLAIN = "plain"


def key_of(idiom: Idiom) -> str:
    return f"{idiom.whole.result.name}.method"


def chains_to_draft(
    draft: Draft,
    nodes: Sequence[Node],
    strategies: Mapping[str, Strategy],
    fault: Callable[[Node], str | None] = lambda whole: None,
) -> Iterator[list[Node]]:
    """The nodes of a region as they are to run. A whole op starts a chain of its own, unless it has a `fault`."""
    site, chain, is_whole = draft.site, list[Node](), dict[Idiom, bool]()
    for node in nodes:
        idiom = site.idioms.get(node)
        if idiom and idiom not in is_whole:
            made = site.made_by_members(node)
            is_whole[idiom] = (
                made[0] not in draft.placed if made else _decide(draft, idiom, strategies, fault(idiom.whole))
            )
        if not idiom or not is_whole[idiom]:
            chain.append(node)
        elif node.result is idiom.whole.result:
            yield chain
            draft.chooser.settle(key_of(idiom))
            draft.idioms.append(idiom)
            chain = [idiom.whole]
    yield chain


def _decide(draft: Draft, idiom: Idiom, strategies: Mapping[str, Strategy], fault: str | None) -> bool:
    key, options = key_of(idiom), (PLAIN, strategies[idiom.whole.family].as_one)
    constraint = draft.chooser.constraints.get(key)
    if constraint and constraint.value not in options and "method" in strategies[idiom.members[-1].family].choices:
        draft.chooser.settle(key)  # it is for the last member to judge
        return False
    if fault:
        return draft.chooser.decide(key, options[:1], rejected={options[1]: fault}, rounding=True) != PLAIN
    # Runtimes of ONNX compute a spelled-out norm in f32, and models rely on that: in f16, 256 has no square.
    is_f16_norm = idiom.whole.family == "rowwise" and idiom.whole.result.dtype == F16
    modes = {"auto": options[1:]} if is_f16_norm and draft.site.is_imported else {}
    modes = modes or ({"auto": options[:1]} if draft.chooser.kernels == "stock" else {})
    return draft.chooser.decide(key, options, modes=modes, rounding=True) != PLAIN
