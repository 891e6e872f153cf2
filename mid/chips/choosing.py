"""Chooses how the chips share each value, as the cheapest rows of small tables that agree.

Each op has a variable for its way, and each value one for how it is held once its collective has run. So a value that
several ops read is paid for once.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from msgspec import structs

from tilewright.base.arrays import Array
from tilewright.base.decisions import Decision, Option, Origin, Rejection
from tilewright.base.errors import Error, listing
from tilewright.frontend.graph.ir import Node, Value
from tilewright.mid.chips.cuts import PARTIAL, RING_SUM, WHOLE, Cut, Share, Way, Ways
from tilewright.mid.chips.lessons import Item, Lessons
from tilewright.mid.chips.prices import Prices
from tilewright.mid.emit.constraints import Constraint, Constraints
from tilewright.mid.planner.elimination import Factor, solve
from tilewright.mid.sites.facts import Facts

ENDING = ".chips"
DRAM_ROOM, SRAM_ROOM = 0.9, 0.5  # that what the host loads may fill: of a chip's DRAM, or with none, of its SRAM
BYTE_PRICES = (0, *np.logspace(-7, 3, 11))  # in cycles. The lowest that makes it fit is taken
BREACHES = {"held": 1e11, "recipe": 1e12, "pin": 1e14}  # in cycles, for leaving what was asked for
TIE = 1e-8  # cycles for a byte, in any case
DOUBT = 0.5  # of the difference between two rough prices

Aim: TypeAlias = Literal["least cycles", "least bytes", "no cuts"]


@dataclass(frozen=True, eq=False)
class Maker:
    """An op, a state with its last binding, or a value that a loop carries, with its first and its next."""

    results: tuple[Value, ...]
    operands: tuple[Value, ...]
    ways: Sequence[Way]
    cycles: Sequence[float]

    @property
    def key(self) -> str:
        return self.results[0].name + ENDING


class Choice(NamedTuple):
    """The `ways` are by the first result of each maker."""

    ways: dict[Value, Way]
    decisions: tuple[Decision, ...]
    replanned: tuple[str, ...]

    def priced_from(self, estimate: int) -> tuple[Decision, ...]:
        """Its options have what each would add to a plan. With the estimate of that, they are for the whole."""

        def whole(option: Option) -> Option:
            return structs.replace(option, estimate=max(estimate + option.estimate, 0))

        return tuple(structs.replace(own, options=tuple(map(whole, own.options))) for own in self.decisions)


def choose(facts: Facts, ways: Ways, prices: Prices, asked: Constraints, lessons: Lessons, aim: Aim) -> Choice:
    return _Problem(facts, ways, prices, lessons).solved(asked, aim)


def is_chips_key(key: str) -> bool:
    return key.endswith(ENDING)


def without_cuts(asked: Constraints) -> Constraints:
    """What is left for the planner of one chip."""
    pins, recipe = ({key: own[key] for key in own if not is_chips_key(key)} for own in (asked.pins, asked.recipe))
    return replace(asked, pins=pins, recipe=recipe)


class _Table(NamedTuple):
    """`cycles` and `bytes` have an axis for each variable of the scope."""

    scope: tuple[int, ...]
    cycles: Array
    bytes: Array


class _Problem:
    def __init__(self, facts: Facts, ways: Ways, prices: Prices, lessons: Lessons) -> None:
        self._facts, self._ways, self._prices, self._lessons = facts, ways, prices, lessons
        self._machine = prices.machine
        self._passes: dict[Value, int] = {}
        self._makers = list(self._makers_of(facts.graph.nodes, 1))
        self._options = {value: [way.made for way in each.ways] for each in self._makers for value in each.results}
        self._sizes = [len(maker.ways) for maker in self._makers]
        self._readers: dict[Value, list[tuple[int, int]]] = defaultdict(list)
        for number, maker in enumerate(self._makers):
            for position, value in enumerate(maker.operands):
                self._readers[value].append((number, position))
        self._tables = [table for number in range(len(self._makers)) for table in self._tables_of(number)]

    def _makers_of(self, nodes: Sequence[Node], passes: int) -> Iterator[Maker]:
        state = self._facts.graph.state
        for node in nodes:
            self._passes |= dict.fromkeys(node.results, passes)
            if body := node.body:
                self._passes |= dict.fromkeys(body.carried, passes * body.count)
                for first, inside, later, last in zip(
                    node.operands, body.carried, body.yields, node.results, strict=True
                ):
                    ways = [Way(share, (share, share)) for share in self._shares(inside)]
                    yield Maker((inside, last), (first, later), ways, [0] * len(ways))
                yield from self._makers_of(body.nodes, passes * body.count)
            elif node.result in state:
                ways = [Way(share, (share,)) for share in self._shares(node.result)]
                yield Maker(node.results, (state[node.result],), ways, [0] * len(ways))
            else:
                ways = self._ways.of[node]
                rough = {Item(node.result, False, str(way)): passes * self._prices.op(node, way) for way in ways}
                yield Maker(node.results, node.operands, ways, list(starmap(self._lessons.corrected, rough.items())))

    def _shares(self, value: Value) -> list[Share]:
        return [WHOLE, *self._ways.cuts(value)]

    def _tables_of(self, number: int) -> Iterator[_Table]:
        maker, prices, node = self._makers[number], self._prices, self._facts.maker.get(self._makers[number].results[0])
        is_stored = node is not None and node.record.is_declared
        stored = np.array([is_stored * prices.stored_bytes(maker.results[0], way.made) for way in maker.ways])
        # Of equal prices, the one with less to store, and then with fewer cuts.
        ties = np.array([1e-3 * (way.made != WHOLE) for way in maker.ways]) + TIE * stored
        yield _Table((number,), np.array(maker.cycles) + ties, stored)
        for value in maker.results:
            needs = [[way.needs[at] for way in self._makers[reader].ways] for reader, at in self._readers[value]]
            cuts = list(dict.fromkeys(need for own in needs for need in own if isinstance(need, Cut)))
            holdings: list[tuple[Share, ...]] = [(WHOLE,), *((cut,) for cut in cuts), *((WHOLE, cut) for cut in cuts)]
            held = len(self._sizes)
            self._sizes.append(len(holdings))
            is_output = value in self._facts.graph.outputs.values()
            if needs or is_output:
                is_read = bool(needs)
                yield self._table(
                    (number, held), value, [[_made(way.made, own, is_read) for own in holdings] for way in maker.ways]
                )
            for (reader, _), own in zip(self._readers[value], needs, strict=True):
                yield self._table((held, reader), value, [[_fetched(h, need) for need in own] for h in holdings])

    def _table(
        self, scope: tuple[int, int], value: Value, changes: list[list[list[tuple[Share, Share]] | None]]
    ) -> _Table:
        prices, is_copied = self._prices, self._prices.is_hosts(value) and value in self._facts.constants
        cycles, size = np.zeros((2, len(changes), len(changes[0])))
        for at in np.ndindex(cycles.shape):
            own = changes[at[0]][at[1]]
            cycles[at] = math.inf if own is None else sum(self._change(value, *change) for change in own)
            size[at] = sum(prices.stored_bytes(value, wanted) for _, wanted in own or ()) if is_copied else 0
        return _Table(scope, cycles + TIE * size, size)

    def _change(self, value: Value, made: Share, wanted: Share) -> float:
        """What has one reader, and can be made as that wants it, is not loaded in a second way. So its pin holds."""
        is_needless = self._prices.is_hosts(value) and len(self._readers[value]) == 1 and wanted in self._options[value]
        rough = math.inf if is_needless else self._prices.change(value, made, wanted) * max(self._passes[value], 1)
        return self._lessons.corrected(Item(value, True, (made, wanted)), rough)

    def solved(self, asked: Constraints, aim: Aim) -> Choice:
        if not self._makers:
            return Choice({}, (), ())
        keys = [maker.key for maker in self._makers]
        pins, recipe, held = (
            {key: layer[key] for key in layer if is_chips_key(key)} for layer in (asked.pins, asked.recipe, asked.held)
        )
        own = Constraints(pins, recipe, held)
        constraints = own.by_key(keys)
        picks = self._best([constraints.get(key) for key in keys], aim)
        replanned = [f"{key}={why.constraint.value}" for key, why in own.unknown_entries(keys).items()]
        origins: list[Origin] = []
        for maker, pick in zip(self._makers, picks, strict=False):
            wish = constraints.get(maker.key)
            is_followed = wish and wish.value == str(maker.ways[pick])
            origins.append(wish.origin if wish and is_followed else "search")
            if wish and not is_followed and wish.origin == "pin":
                raise self._refusal(maker, wish.value)
            if wish and not is_followed and wish.origin == "recipe":
                replanned.append(f"{maker.key}={wish.value}")
        ways = {maker.results[0]: maker.ways[pick] for maker, pick in zip(self._makers, picks, strict=False)}
        return Choice(ways, tuple(self._decisions(picks, origins)), tuple(replanned))

    def _refusal(self, maker: Maker, wish: str) -> Error:
        options = [str(way) for way in maker.ways]
        reason = "no collective leads from that to what the other pins and ops need"
        if wish not in options:
            reason = f"{self._machine.chip_count} chips cannot make it so, in equal shares"
        if wish == RING_SUM and wish not in options:
            reason = (
                self._ways.no_ring_sum or "that takes a product with one constant matrix, whose sides the chips share"
            )
        return Error(f"the pin asks for `{maker.key}={wish}`, but {reason}", help=f"valid here: {listing(options)}")

    def _best(self, wishes: Sequence[Constraint | None], aim: Aim) -> list[int]:
        """The value of each variable, at the lowest price of a byte at which a chip has room."""
        tables = list(self._tables)
        for number, (maker, wish) in enumerate(zip(self._makers, wishes, strict=True)):
            if wish := wish or (Constraint(WHOLE, "held") if aim == "no cuts" else None):
                breach = np.array([BREACHES[wish.origin] * (str(way) != wish.value) for way in maker.ways])
                tables.append(_Table((number,), breach, 0 * breach))
        factors = [
            Factor(
                scope,
                np.indices(cycles.shape).reshape(len(scope), -1).T,
                cycles.ravel() + np.multiply.outer(BYTE_PRICES, size.ravel()),
            )
            for scope, cycles, size in tables
        ]
        machine, picks = self._machine, [0] * len(self._sizes)
        room = DRAM_ROOM * machine.dram_bytes or SRAM_ROOM * machine.tile_count * machine.tensor_bytes
        for rows in solve(factors, self._sizes, picks):
            picks = [0] * len(self._sizes)
            for factor, row in zip(factors, rows, strict=True):
                for variable, value in zip(factor.scope, factor.values[row].tolist(), strict=True):
                    picks[variable] = value
            if aim != "least bytes" and sum(table.bytes[_at(table, picks)] for table in tables) <= room:
                break
        return picks

    def _decisions(self, picks: Sequence[int], origins: Sequence[Origin]) -> Iterator[Decision]:
        """Each option is priced as what it adds, with the other ops' ways kept."""
        around: dict[int, list[_Table]] = defaultdict(list)
        for table in self._tables:
            for variable in table.scope:
                around[variable].append(table)
        for number, maker in enumerate(self._makers):
            if not maker.ways[1:]:
                continue
            held = {variable for table in around[number] for variable in table.scope} - {number}
            totals = np.array(maker.cycles, float)
            for variable in sorted(held):
                joint = np.zeros((len(maker.ways), self._sizes[variable]))
                for scope, cycles, _ in around[variable]:
                    other, by_other = (scope[0], cycles) if scope[1] == variable else (scope[1], cycles.T)
                    joint += by_other if other == number else by_other[picks[other]]
                totals += joint.min(axis=1)
            added = dict(zip((str(way) for way in maker.ways), totals - totals[picks[number]], strict=True))
            options = [
                Option(name, round(more), None, round(DOUBT * abs(more)))
                for name, more in added.items()
                if more < math.inf
            ]
            reason = "it does not suit the ops around it, unless a pin has them cut again"
            rejected = tuple(Rejection(name, reason) for name, more in added.items() if more == math.inf)
            chosen, rounds = str(maker.ways[picks[number]]), PARTIAL in added
            ranked = tuple(sorted(options, key=lambda option: option.estimate))
            yield Decision(maker.key, chosen, ranked, rejected, rounds, origins[number])


def _at(table: _Table, picks: Sequence[int]) -> tuple[int, ...]:
    return tuple(picks[variable] for variable in table.scope)


def _made(made: Share, holding: Sequence[Share], is_read: bool) -> list[tuple[Share, Share]] | None:
    """The changes by which a value comes to be held so. The host reads an output as it is made, once it is summed."""
    if not is_read:
        return [(made, WHOLE)] * (made == PARTIAL)
    if holding[1:]:
        return [(made, WHOLE)] if made == holding[1] else None
    return [(made, holding[0])] * (made != holding[0])


def _fetched(holding: Sequence[Share], need: Share) -> list[tuple[Share, Share]] | None:
    return [] if need in holding else [(WHOLE, need)] if WHOLE in holding else None
