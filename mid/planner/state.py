"""A whole plan that can be changed one region at a time, repriced at once, and changed back."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from tilewright.frontend.graph.ir import Value
from tilewright.machine.description import Machine
from tilewright.mid.drafting.draft import Placed
from tilewright.mid.drafting.facts import Facts
from tilewright.mid.drafting.regions import Region, find_regions
from tilewright.mid.drafting.wishes import Wish
from tilewright.mid.plan.schedule import with_sends_overlapped
from tilewright.mid.plan.steps import Plan, Repeat, Statement
from tilewright.mid.planner.fragment import Fragment, decision_keys, plan_region

REMEMBERED_FRAGMENTS = 30_000
RECALLS_PER_PLAN = 8

Keys: TypeAlias = tuple[str, ...]
Answers: TypeAlias = tuple[str | None, ...]


class Score(NamedTuple):
    """Smaller is better, field by field."""

    broken_pins: int
    broken_entries: int
    overflow: int
    cycles: int


class Settings(NamedTuple):
    """The choices of one region."""

    fixed: Mapping[str, Wish]
    picked: Mapping[str, str]

    def picking(self, key: str, value: str) -> "Settings":
        return Settings(self.fixed, {**self._kept(key), key: value})

    def pinning(self, key: str, value: str) -> "Settings":
        return Settings({**self.fixed, key: Wish(value, "pin")}, self._kept(key))

    def _kept(self, key: str) -> Mapping[str, str]:
        return {other: value for other, value in self.picked.items() if not depends_on(other, key)}


# What suited one method of a node says nothing about the next, nor does a grid's collective about another grid's.
_STARTS_AFRESH = {"method": ("grid", "grain", "stages", "collective", "owners"), "grid": ("collective",)}


def depends_on(other: str, key: str) -> bool:
    name, _, choice = key.rpartition(".")
    return any(other == f"{name}.{dependent}" for dependent in _STARTS_AFRESH.get(choice, ()))


class Outline:
    """The regions of a graph, and how they depend on each other."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.regions = find_regions(facts)
        self.readers: dict[Value, list[int]] = defaultdict(list)
        for index, region in enumerate(self.regions):
            for value in region.reads:
                self.readers[value].append(index)
        self.keys = {key: index for index, region in enumerate(self.regions) for key in decision_keys(region)}
        for value, readers in self.readers.items():
            if facts.is_leaf(value):
                self.keys[f"{facts.storage_names.get(value, value.name)}.storage"] = readers[0]
        self.last_use = cache(self._last_use)
        entered = {region.nodes[0]: index for index, region in enumerate(self.regions) if region.kind == "enter"}
        self._loops = [(entered[r.nodes[0]], index) for index, r in enumerate(self.regions) if r.kind == "leave"]

    def _last_use(self, value: Value, made: int) -> int:
        last = max(self.readers.get(value, ()), default=made)
        if self.regions[last].kind == "output":
            return len(self.regions) - 1
        return max([last, *(leave for enter, leave in self._loops if made <= enter < last <= leave)])


class State:
    def __init__(self, outline: Outline, machine: Machine, settings: Sequence[Settings], capacity: int) -> None:
        self.outline = outline
        self.machine = machine
        self.capacity = capacity
        self.settings = list(settings)
        self.fragments: list[Fragment] = []
        self.planned = 0
        self.recalled = 0
        self._placed: dict[Value, tuple[int, Placed]] = {}
        self._bytes = np.zeros(len(outline.regions) + 1, np.int64)
        self._totals = [0, 0, 0, 0]
        self._remembered: dict[object, dict[Keys, dict[Answers, Fragment]]] = {}
        self._history: list[tuple[int, Settings, Fragment]] = []
        for index in range(len(outline.regions)):
            self.fragments.append(self._plan(index))
            self._count(index, 1)

    @property
    def work(self) -> int:
        """In regions planned. It is counted, and not timed, so that every host stops at the same plan."""
        return self.planned + self.recalled // RECALLS_PER_PLAN

    @property
    def peak_bytes(self) -> int:
        return self._totals[3] + int(self._bytes.max())

    @property
    def score(self) -> Score:
        pins, entries, cycles, permanent = self._totals
        # Summed over the regions, so that relief for one of several that are too full counts.
        overflow = int(np.maximum(self._bytes + (permanent - self.capacity), 0).sum())
        return Score(pins, entries, overflow, cycles)

    def change(self, index: int, settings: Settings, reach: float = math.inf) -> None:
        """Replans a region, and those that then find an operand somewhere else.

        Past `reach` regions it stops, which leaves a score to judge by, but no plan: the change must be undone.
        """
        pending, start = [index], self.mark()
        while pending and self.mark() - start < reach:
            current = heapq.heappop(pending)
            old = self.fragments[current]
            self._history.append((current, self.settings[current], old))
            if current == index:
                self.settings[index] = settings
            self._replace(current, self._plan(current))
            new = self.fragments[current]
            for value in new.placed | old.placed:
                if old.placed.get(value) != new.placed.get(value):
                    for reader in self.outline.readers.get(value, ()):
                        if reader > current and reader not in pending:
                            heapq.heappush(pending, reader)

    def mark(self) -> int:
        return len(self._history)

    def undo(self, mark: int) -> None:
        while len(self._history) > mark:
            index, self.settings[index], fragment = self._history.pop()
            self._replace(index, fragment)

    def neighbours(self, index: int) -> list[int]:
        """The regions that make what this one reads, or read what it makes."""
        makers = (self._placed[value][0] for value in self.outline.regions[index].reads if value in self._placed)
        readers = (r for value in self.fragments[index].placed for r in self.outline.readers.get(value, ()))
        return sorted({*makers, *readers} - {index})

    def plan(self) -> Plan:
        blocks: list[list[Statement]] = [[]]
        outputs = {}
        for region, fragment in zip(self.outline.regions, self.fragments, strict=True):
            blocks[-1] += fragment.steps
            if region.kind == "enter":
                blocks.append([])
            elif region.kind == "leave" and (body := region.nodes[0].body):
                steps = tuple(blocks.pop())
                blocks[-1].append(Repeat(body.index.name, body.count, steps))
            elif fragment.output:
                outputs[region.output] = fragment.output
        loads = tuple(load for fragment in self.fragments for load in fragment.loads)
        return Plan(
            self.outline.facts.graph,
            self.machine,
            loads,
            with_sends_overlapped(blocks[0], self.machine),
            outputs,
            self.score.cycles,
        )

    def _plan(self, index: int) -> Fragment:
        region: Region = self.outline.regions[index]
        fixed, picked = self.settings[index]
        known = ((value, self._placed.get(value)) for value in region.reads)
        placed = {value: entry[1] for value, entry in known if entry and entry[0] < index}
        # Picks that a plan never asked for make no difference to it.
        by_questions = self._remembered.setdefault((index, tuple(placed.values()), frozenset(fixed.items())), {})
        for keys, by_answers in by_questions.items():
            if fragment := by_answers.get(tuple(map(picked.get, keys))):
                self.recalled += 1
                return fragment
        fragment = plan_region(self.outline.facts, self.machine, region, placed, fixed, picked)
        keys = tuple(fragment.questions)
        by_questions.setdefault(keys, {})[tuple(map(picked.get, keys))] = fragment
        self.planned += 1
        if self.planned % REMEMBERED_FRAGMENTS == 0:
            self._remembered.clear()
        return fragment

    def _replace(self, index: int, fragment: Fragment) -> None:
        if fragment is not self.fragments[index]:
            self._count(index, -1)
            self.fragments[index] = fragment
            self._count(index, 1)

    def _count(self, index: int, sign: int) -> None:
        fragment, facts = self.fragments[index], self.outline.facts
        amounts = (fragment.broken_pins, fragment.broken_entries, fragment.cycles, fragment.permanent_bytes)
        self._totals = [total + sign * amount for total, amount in zip(self._totals, amounts, strict=True)]
        self._bytes[index] += sign * fragment.working_bytes
        if fragment.output and fragment.steps:
            self._bytes[index + 1 :] += sign * fragment.output.most_bytes
        for value, where in fragment.placed.items():
            if sign > 0:
                self._placed[value] = (index, where)
            elif self._placed.get(value, (None,))[0] == index:
                del self._placed[value]
            if value not in facts.constants:
                first = 0 if facts.is_leaf(value) else index + 1
                self._bytes[first : self.outline.last_use(value, first - 1) + 1] += sign * where.tensor.most_bytes
