"""The choice of a product's method, each of which is quoted by its best grid."""

from functools import partial

import numpy as np

from tilewright.base.arrays import ceil_div
from tilewright.frontend.graph.ir import Node
from tilewright.mid.cost.quotes import OVERFLOW, Quote
from tilewright.mid.emit.arrival import spilling
from tilewright.mid.emit.draft import Draft, Placed
from tilewright.mid.emit.epilogue import Strategy
from tilewright.mid.emit.spelled_out import PLAIN
from tilewright.mid.emit.tiling.cuts import Started, Tiling, choose_block, cuts_by_broadcasting
from tilewright.mid.strategies import partials
from tilewright.mid.strategies.precision import choose_partials, choose_phases
from tilewright.mid.strategies.product import circulating, streamed
from tilewright.mid.strategies.product.blocked import Matvec, Product, Tied, describe, open_blocked
from tilewright.mid.strategies.product.streamed_quotes import Blocks
from tilewright.mid.strategies.space import Space
from tilewright.ops.views import with_rank

_OTHER_METHODS = (*circulating.METHODS, "matvec", "tied", *streamed.METHODS)


def _start(draft: Draft, node: Node) -> Started:
    name, family = node.result.name, draft.site.siblings.get(node)
    leads = family and node is family.members[0]
    # The merged product has one K split for all its members, which is why this may change rounding.
    if family and leads and draft.chooser.decide(f"{name}.siblings", ["apart", "merged"], rounding=True) == "merged":
        open_blocked(draft, family.product, name).close()
    if family and (wide := draft.placed.get(family.product.result)):
        draft.placed[node.result] = Placed(wide.tensor, (*wide.ops, family.columns(node)))
        return None
    batch, is_shared = node.index_map.extents[:-3], _shares_its_method(draft, node)
    if draft.left_to_reader(right := node.operands[1]):
        picks = with_rank(right.shape, len(node.result.shape)).shape[:-2]
        block = tuple(1 if count > 1 else extent for count, extent in zip(picks, node.result.shape, strict=False))
        draft.decide_memory(node.operands[0])
        return Tiling(cuts_by_broadcasting(node, block), partial(_by_method, is_shared=is_shared))
    for value in node.operands:
        draft.decide_memory(value)
    if batch and (block := choose_block(draft, node, batch, (1,) * len(batch))) != batch:
        return Tiling(cuts_by_broadcasting(node, block), partial(_by_method, is_shared=is_shared))
    return _by_method(draft, node, is_shared)


def _shares_its_method(draft: Draft, node: Node) -> bool:
    """Whether its `method` is that of the attention which it ends, whose first product has answered that."""
    asked, idiom = draft.chooser.constraints.get(f"{node.result.name}.method"), draft.site.idioms.get(node)
    return bool(idiom and node.result is idiom.whole.result and (not asked or asked.value in (PLAIN, "flash")))


def _by_method(draft: Draft, node: Node, is_shared: bool) -> Started:
    name, key = node.result.name, f"{node.result.name}.method"
    product, methods, method = describe(draft, node, name), ["blocked"], "blocked"
    if len(product.extents) == 3 and not any(value.dtype.format.block for value in (*node.operands, node.result)):
        methods += circulating.METHODS * (min(map(ceil_div, product.extents, product.grains)) > 1)
        methods += ["matvec"] * (1 in product.extents[:2] and not node.operands[0].dtype.format.is_for_products)
    if len(product.extents) == 3 and draft.machine.dram:
        methods += streamed.METHODS
    if tied := Tied.of(draft, node, product):
        methods.insert(0, "tied")

    def fault(text: str) -> str:
        unsuited = "it does not suit this machine, or a product of this shape and type"
        return unsuited if text in _OTHER_METHODS else "there is no such method"

    if is_shared:
        draft.chooser.settle(key)
    elif methods[1:] or key in draft.chooser.constraints:
        method = draft.choose(key, methods, partial(_quote, draft, node, product, methods), fault=fault, rounding=True)
    if tied and method == "tied":
        return tied.open(draft, node)
    if method in circulating.METHODS:
        choose_partials(draft, node, name, arise=False)  # a total never leaves its tile
        circulating.circulate(draft, node, method, product)
        return None
    if method in streamed.METHODS:
        totals = choose_partials(draft, node, name, arise=True)
        return streamed.open_streamed(draft, node, method, totals, choose_phases(draft, node, name))
    return open_blocked(draft, node, name) if method == "blocked" else Matvec(draft, node, product).open()


def _quote(draft: Draft, node: Node, product: Product, methods: list[str]) -> Quote:
    """A streamed product's quote has the store of its result, so the others' get it too."""
    store = Quote(spilling(draft, node.result) if draft.is_paged(node.result) else 0)
    quotes = {"blocked": Quote(np.zeros(1), 0, OVERFLOW)}
    if product.could_fit(draft.machine) or not methods[1:]:
        quotes["blocked"] = Space(draft, node, node.result.name, product).quote() + store
    if circulating.METHODS[0] in methods:
        quotes |= {method: own + store for method, own in circulating.quotes(draft, node, product).items()}
    if tied := Tied.of(draft, node, product):
        quotes["tied"] = tied.quote(draft, node, product) + store
    if "matvec" in methods:
        quotes["matvec"] = Matvec(draft, node, product).quote() + store
    for method in streamed.METHODS if streamed.METHODS[0] in methods else ():
        grid = streamed.arranged_for(draft.machine, node, method).shape
        quotes[method] = Blocks(draft, node, grid, product.partials, product.attrs, method == "dram-sharded").quote()
    return Quote.of_each(*(draft.tariff.best(quotes[m]) for m in methods), kinds=np.arange(len(methods)), doubt=0.2)


_CHOICES = ("siblings", "passes", "method", "grid", "placement", "grain", "block", "phases", "partials")
STRATEGIES = {"product": Strategy((*_CHOICES, "route1", "route2", *partials.CHOICES), _start)}
