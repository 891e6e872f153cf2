"""Wide fusions as decisions: those that are asked for, those worth a try, and how the others are listed.

The site planner sees only the graph with its loops. There the first member's `fusion` is its epilogue, which users know
as `epilogue`.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from tilewright.base.decisions import Decision, Option, Origin, Rejection
from tilewright.base.errors import Error, listing
from tilewright.base.grouping import grouped
from tilewright.frontend.graph.ir import Graph, Node, Value, walk
from tilewright.machine.description import Machine
from tilewright.mid.emit.constraints import KERNELS, Constraints, full_key
from tilewright.mid.ir import grids
from tilewright.mid.wide import quotes
from tilewright.mid.wide.axes import Uncuttable
from tilewright.mid.wide.cutting import Blocks, require_cuttable
from tilewright.mid.wide.quotes import Quoted
from tilewright.mid.wide.regions import Region, Regions, is_wide

OWN_KERNEL = "the library has no such kernel; `kernels=custom` prices one of your own"
LISTED = 4  # other blocks
_ROUNDING = ("phases", "partials")  # which the user chose for the op, and not for its shape
_SHAPING = ("fusion", "method", "grid", "block", "owners", "passes")


class Taken(NamedTuple):
    """A fusion of the plan. `blocks` are None until the search has chosen them."""

    blocks: Blocks | None
    origin: Origin = "search"
    blocks_origin: Origin = "search"


class WideOptions:
    def __init__(self, graph: Graph, machine: Machine, asked: Constraints) -> None:
        self.graph, self._machine, self._asked, self._regions = graph, machine, asked, Regions(graph)
        self._nodes = {node.result.name: node for node in walk(graph.nodes)}
        self._layers: dict[Origin, Mapping[str, str]] = {"pin": asked.pins, "recipe": asked.recipe, "held": asked.held}
        self._quoted: dict[Hashable, list[Quoted]] = {}
        self.estimates: dict[tuple[str, str], int] = {}  # of the plans that were made, by a key and its option

    @property
    def are_offered(self) -> bool:
        kernels = next((layer[KERNELS] for layer in self._layers.values() if KERNELS in layer), None)
        return not self._machine.dispatcher or kernels == "custom"

    def asked(self) -> dict[Region, Taken]:
        """Raises for a pin that cannot be followed. Any other entry then yields."""
        taken = dict[Region, Taken]()
        for origin, layer in self._layers.items():
            for key, option in layer.items():
                if key.endswith(".fusion") and is_wide(option):
                    try:
                        taken |= self._ask(self._head(key), option, origin, taken)
                    except Error as problem:
                        if origin == "pin":
                            raise Error(
                                f"the pin asks for `{key}={option}`, but {problem.message}", help=problem.help
                            ) from None
        return taken

    def _ask(self, head: Node, option: str, origin: Origin, taken: Mapping[Region, Taken]) -> dict[Region, Taken]:
        if self._entry(head, "fusion") != (option, origin) or (
            origin != "pin" and self._asked.pins.get("fusion") == "off"
        ):
            return {}
        own = {region.spelling: region for region in self._regions.of(head)}
        if option not in own:
            raise Error(self._regions.limit(head), help=f"the wide fusions here: {listing(own)}" if own else None)
        if not self.are_offered:
            raise Error(OWN_KERNEL)
        if other := next((other for other in taken if overlap(other, own[option])), None):
            raise Error(f"some of those ops are in `{other.name}.fusion`")
        if not (found := self._entry(head, "blocks")) or found[0] == "auto":
            if not self.quoted(own[option]):
                raise Error("none of its axes can be cut into equal blocks")
            return {own[option]: Taken(None, origin)}
        if grids.fault(found[0], (1 << 30,) * 2, (1, 1), 1 << 60, "") or max(grids.read(found[0])) > quotes.MOST_PASSES:
            raise Error(f"its `blocks` must be rows x inner, each from 1 to {quotes.MOST_PASSES}, not `{found[0]}`")
        try:
            require_cuttable(own[option], blocks := Blocks(*grids.read(found[0])))
        except Uncuttable as problem:
            if found[1] == "pin":
                raise Error(f"with `blocks={found[0]}`, {problem.message}") from None
            return {own[option]: Taken(None, origin)}
        return {own[option]: Taken(blocks, origin, found[1])}

    def _head(self, key: str) -> Node:
        name = key.rpartition(".")[0]
        return (
            self._nodes.get(name)
            or self._nodes[full_key(key, {f"{n}.fusion": n for n in self._nodes}).removesuffix(".fusion")]
        )

    def _entry(self, node: Node, choice: str) -> tuple[str, Origin] | None:
        """The strongest for one of a node's decisions, other than a general one."""
        parts = node.result.name.split(".")
        keys = [".".join([*parts[start:], choice]) for start in range(len(parts))]
        found = ((layer[key], origin) for origin, layer in self._layers.items() for key in keys if key in layer)
        return next(found, None)

    def quoted(self, region: Region) -> list[Quoted]:
        if (key := _likeness(region, self._regions.constants)) not in self._quoted:
            self._quoted[key] = quotes.quoted(self._machine, region, self._regions.constants)
        return self._quoted[key]

    def promising(self, loaded: float, least_gain: float) -> Iterator[list[Region]]:
        """Those of equal layers together, the best first. Whoever says how a member is to run wants it whole."""
        machine, general = self._machine, self._asked.pins.get("fusion") or self._asked.recipe.get("fusion")
        is_crowded = any(
            quotes.crowds(machine, quotes.bytes_of(node.result), loaded)
            for node in self._nodes.values()
            if node.result not in self._regions.constants
        )
        if not self.are_offered or general == "off" or (general == "force" and least_gain > 0):
            return
        every = (
            (region for node in self._nodes.values() for region in self._regions.of(node))
            if is_crowded or machine.dispatcher
            else ()
        )
        free = (region for region in every if not any(self._is_fixed(node) for node in region.members))
        groups = grouped(free, lambda region: _likeness(region, self._regions.constants)).values()
        gains = [(self._gain(same, loaded), same) for same in groups]
        yield from (same for gain, same in sorted(gains, key=lambda pair: -pair[0]) if gain > least_gain)

    def _gain(self, same: Sequence[Region], loaded: float) -> float:
        region = same[0]
        ends = [value for value in (*region.inputs, *region.outputs) if value not in self._regions.constants]
        saved = quotes.saving(self._machine, region, loaded, max(map(quotes.bytes_of, ends)))
        return saved and bool(self.quoted(region)) * saved * sum(map(self._regions.passes, same))

    def _is_fixed(self, node: Node) -> bool:
        entries = (self._entry(node, choice) for choice in _SHAPING)
        return any(entry and entry[1] != "held" and entry[0] != "auto" for entry in entries)

    def constraints(self, taken: Mapping[Region, Taken], held: Mapping[str, str]) -> Constraints:
        """For the site planner. What was decided for the members at other sizes is left out."""
        stale = {name for region in self._changed(taken) for name in self._names(region)}
        heads = {region.name for region in taken}

        def translated(layer: Mapping[str, str], is_pins: bool) -> dict[str, str]:
            own = dict[str, str]()
            for key, option in layer.items():
                name, _, choice = key.rpartition(".")
                if is_pins and name not in heads and choice in ("fusion", "blocks", "epilogue"):
                    name = next((head for head in heads if head.endswith(f".{name}")), name)
                if not is_pins and name in stale and choice not in _ROUNDING:
                    continue
                if name in heads and choice in ("fusion", "blocks", "epilogue"):
                    own |= {f"{name}.fusion": option} if choice == "epilogue" else {}
                elif is_pins or not (choice == "fusion" and option == "off" and self._has_no_epilogue(name)):
                    own[key] = option
            return own

        pins, recipe = translated(self._asked.pins, True), translated(self._asked.recipe, False)
        return replace(
            self._asked,
            pins=pins,
            recipe=recipe,
            held=translated({**self._asked.held, **held}, False),
            is_reshaped=self._asked.is_reshaped or bool(stale),
        )

    def _changed(self, taken: Mapping[Region, Taken]) -> Iterator[Region]:
        """Those that are not fused as they were in the plan that the recipe or the held choices come from."""
        earlier = {**self._asked.held, **self._asked.recipe}
        for region, own in taken.items():
            blocks = earlier.get(f"{region.name}.blocks", own.blocks and grids.spell(own.blocks))
            if (earlier.get(f"{region.name}.fusion"), blocks) != (
                region.spelling,
                own.blocks and grids.spell(own.blocks),
            ):
                yield region
        for key, option in earlier.items():
            if key.endswith(".fusion") and is_wide(option) and (head := self._nodes.get(key.removesuffix(".fusion"))):
                yield from (each for each in self._regions.of(head) if each.spelling == option and each not in taken)

    def _names(self, region: Region) -> Iterator[str]:
        """Of the members' results, and of the constants that they read."""
        yield from (value.name for node in region.members for value in node.results)
        pending = [value for value in region.inputs if value in self._regions.constants]
        while pending:
            yield (value := pending.pop()).name
            pending += self._regions.maker[value].operands if value in self._regions.maker else ()

    def _has_no_epilogue(self, name: str) -> bool:
        """Whether its `fusion` is a decision only because of its wide options."""
        head = self._nodes.get(name)
        return bool(self.are_offered and head and self._regions.feeds_heavy_ops(head) and self._regions.of(head))

    def decisions(
        self, own: Sequence[Decision], taken: Mapping[Region, Taken], estimate: int | None
    ) -> Iterator[Decision]:
        """The site planner's `own`, with the wide options among them. With the plan's `estimate`, those are priced."""
        by_name, busy = {region.name: region for region in taken}, {node for region in taken for node in region.members}
        pending = {decision.key.rpartition(".")[0] for decision in own} | set(by_name)
        pending -= {decision.key.removesuffix(".fusion") for decision in own} - set(by_name)
        for decision in own:
            name, _, choice = decision.key.rpartition(".")
            head = self._nodes.get(name)
            if name in pending and head:
                pending.remove(name)
                if name in by_name:
                    yield from self._of_taken(by_name[name], taken[by_name[name]], estimate)
                elif head not in busy and self._has_no_epilogue(name):
                    yield self._widened(_unfused(name, estimate), head, busy, estimate)
            if choice == "fusion" and name in by_name:
                yield structs.replace(decision, key=f"{name}.epilogue")
            else:
                is_open = choice == "fusion" and head and head not in busy
                yield self._widened(decision, head, busy, estimate) if head and is_open else decision
        for name in sorted(pending.intersection(by_name)):
            yield from self._of_taken(by_name[name], taken[by_name[name]], estimate)

    def _widened(self, decision: Decision, head: Node, busy: set[Node], estimate: int | None) -> Decision:
        if estimate is None:
            return decision
        options, rejected = list(decision.options), list(decision.rejected)
        for region in self._regions.of(head):
            if not self.are_offered or not busy.isdisjoint(region.members):
                reason = "some of those ops are in another fusion" if self.are_offered else OWN_KERNEL
                rejected.append(Rejection(region.spelling, reason))
            elif best := self.quoted(region)[:1]:
                options.append(
                    self._option(decision.key, region.spelling, estimate, best[0].cycles * self._regions.passes(region))
                )
            else:
                rejected.append(Rejection(region.spelling, "none of its axes can be cut into equal blocks"))
        return structs.replace(decision, options=_cheapest_first(options), rejected=tuple(rejected))

    def _of_taken(self, region: Region, taken: Taken, estimate: int | None) -> Iterator[Decision]:
        assert taken.blocks
        keys, chosen = (f"{region.name}.fusion", f"{region.name}.blocks"), (region.spelling, grids.spell(taken.blocks))
        fusions, blocks = list[Option](), list[Option]()
        if estimate is not None:
            quoted, passes = self.quoted(region), self._regions.passes(region)
            own = next((each.cycles for each in quoted if each.blocks == taken.blocks), 0)
            near = sorted(
                (each for each in quoted if each.blocks != taken.blocks), key=lambda each: abs(each.cycles - own)
            )
            fusions = [Option(chosen[0], estimate), self._option(keys[0], "off", estimate, 0)]
            blocks = [
                self._option(keys[1], grids.spell(n.blocks), estimate, (n.cycles - own) * passes) for n in near[:LISTED]
            ]
            blocks.insert(0, Option(chosen[1], estimate))
        yield Decision(keys[0], chosen[0], _cheapest_first(fusions), rounding=True, origin=taken.origin)
        yield Decision(keys[1], chosen[1], _cheapest_first(blocks), (), True, taken.blocks_origin, Blocks._fields)

    def _option(self, key: str, value: str, estimate: int, added: float) -> Option:
        """One that was never planned may be wrong by as much as the plan takes."""
        if (planned := self.estimates.get((key, value))) is not None:
            return Option(value, max(planned, estimate), doubt=max(abs(planned - estimate) // 4, 1))
        return Option(value, estimate + max(round(added), 1), doubt=estimate + max(round(added), 1))


def overlap(one: Region, other: Region) -> bool:
    return not set(one.members).isdisjoint(other.members)


def _unfused(name: str, estimate: int | None) -> Decision:
    return Decision(f"{name}.fusion", "off", () if estimate is None else (Option("off", estimate),))


def _cheapest_first(options: Sequence[Option]) -> tuple[Option, ...]:
    return tuple(sorted(options, key=lambda option: option.estimate))


def _likeness(region: Region, constants: set[Value]) -> Hashable:
    numbers = {value: at for at, value in enumerate((*region.inputs, *region.inner, *region.outputs))}
    nodes = ((node.op, repr(node.attrs), *map(numbers.get, node.operands)) for node in region.members)
    return *nodes, *((value.type, value in constants) for value in numbers)
