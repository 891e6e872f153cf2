"""From what the user constraints to a finished planner: on the best area, and with every pin met."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tilewright.base.decisions import Decision, Option
from tilewright.base.errors import Error, listing
from tilewright.machine.description import LARGE_MACHINE, Machine
from tilewright.mid.emit.constraints import GENERAL, Constraint, Constraints, Violation
from tilewright.mid.ir.traffic import forget_overlays
from tilewright.mid.planner import area
from tilewright.mid.planner.listing import MOST_TUNED_TILES
from tilewright.mid.planner.planner import Planner
from tilewright.mid.planner.sites import Outline
from tilewright.mid.sites.facts import Facts

CLOSE = 1.15  # areas whose quick plans lie within this ratio of the best get the whole effort


class Planning:
    def __init__(
        self,
        facts: Facts,
        machine: Machine,
        constraints: Constraints,
        effort: float,
        progress: Callable[[int, int], None],
    ) -> None:
        self._outline = Outline(facts)
        keys = self._outline.valid_keys
        self.facts, self.machine, self.asked, self._progress = facts, machine, constraints, progress
        self._constraints = constraints.by_key(keys, self._outline.methods)
        self._constraints |= self._outline.implied(self._constraints)
        self._area_wish = self._constraints.pop(area.KEY, None)
        self._unmet = constraints.unknown_entries(keys)
        self._planners: dict[str, Planner] = {}
        self._finalists = sorted(self._best_areas(), key=lambda each: self._finished(each, effort).selection.score)
        self.area = self._finalists[0]
        self.replanned()
        self._require_partials(constraints.pins.get("partials", "auto"))
        if any(planner.machine.tile_count > LARGE_MACHINE for planner in self._planners.values()):
            forget_overlays()

    @property
    def planner(self) -> Planner:
        return self._planners[self.area]

    def rival_areas(self, most_cycles: float) -> list[str]:
        """The other areas searched in full, whose plans are legal and estimated at `most_cycles` or less."""
        selections = {area: self._planners[area].selection for area in self._finalists[1:]}
        return [area for area, each in selections.items() if each.is_legal and each.score.cycles <= most_cycles]

    def choices(self) -> dict[str, str]:
        return {decision.key: decision.chosen for decision in self.decisions(priced=False)}

    def replanned(self) -> list[str]:
        """The recipe's entries that the plan does not follow, other than those pinned over."""
        return self.asked.excuse(self._unmet | self.planner.unmet())

    def decisions(self, priced: bool = True) -> list[Decision]:
        decisions = list(self.planner.decisions(priced))
        if area.ladder(self.machine)[1:]:
            followed = self._area_wish and self._area_wish.value == self.area
            origin = self._area_wish.origin if self._area_wish and followed else "search"
            options = sorted(self._area_options(), key=lambda option: option.estimate) if priced else ()
            decisions.insert(0, Decision(area.KEY, self.area, tuple(options), origin=origin))
        return decisions

    def _require_partials(self, kind: str) -> None:
        """The plain pin yields where a product cannot follow it. If none can, it is a mistake."""
        rows = self.planner.selection.rows
        offered = {
            o for row in rows for key, q in row.questions.items() if key.endswith(".partials") for o in q.options
        }
        if kind != "auto" and offered and kind not in offered:
            raise Error(
                f"no product can keep its partial sums in {kind}", help=f"valid here: {listing(sorted(offered))}"
            )

    def _best_areas(self) -> list[str]:
        areas, constraint = area.ladder(self.machine), self._area_wish
        if constraint and (problem := area.fault(self.machine, constraint.value)):
            # An area that a recipe brings from a larger machine is planned again, as the recipe may suit this one.
            self._unmet[area.KEY], constraint = Violation(constraint, problem), None
        if constraint and (constraint.origin == "pin" or not self.asked.pins or self._suits_pins(constraint.value)):
            return [constraint.value]
        # A constraint that names tiles, or lets `all` of them work, is made of the machine as the user gave it.
        if self.machine.dram:  # whose banks lie where they do, whatever corner is used
            return areas[-1:]
        if not areas[1:] or any(
            w.insists and key.rpartition(".")[2] not in GENERAL for key, w in self._constraints.items()
        ):
            return areas[-1:]
        loaded = self.facts.all_loaded
        roomy = [a for a in areas if area.corner(self.machine, a).tile_count * self.machine.tensor_bytes >= loaded]
        best = area.walk(
            roomy or areas[-1:],
            self.facts.most_points,
            lambda a: self._quick(a).selection.score,
            lambda a: self._quick(a).selection.is_legal,
        )
        least = self._quick(best).selection.score
        scores = {each: self._planners[each].selection.score for each in areas if each in self._planners}
        return [each for each, s in scores.items() if s[:3] <= least[:3] and s.cycles <= CLOSE * least.cycles]

    def _suits_pins(self, where: str) -> bool:
        score = self._quick(where).selection.score
        return not (score.broken_pins or score.overflow)

    def _quick(self, where: str) -> Planner:
        if where not in self._planners:
            self._planners[where] = self._planner(where, self._constraints)
            self._planners[where].search()
        return self._planners[where]

    def _finished(self, where: str, effort: float) -> Planner:
        planner = self._quick(where)
        if planner.selection.score.broken_pins:
            broken = [key for key, unmet in planner.unmet().items() if unmet.constraint.origin == "pin"]
            # A decision may arise only in plans far from those tried. It was listed by the plan without its pin.
            free = self._planner(
                where, {key: constraint for key, constraint in self._constraints.items() if key not in broken}
            )
            free.search()
            free.widen(effort)
            again = self._planner(where, self._constraints)
            again.search(free.choices())
            planner = self._planners[where] = min(planner, again, key=lambda each: each.selection.score)
        planner.widen(effort)
        if effort and planner.machine.topology and planner.machine.tile_count <= MOST_TUNED_TILES:
            planner.take_better_options()
        return planner

    def _planner(self, where: str, constraints: dict[str, Constraint]) -> Planner:
        return Planner(self._outline, area.corner(self.machine, where), constraints, self._progress)

    def _area_options(self) -> Iterator[Option]:
        """The other areas that were planned, each priced as any option is: pinned, with the rest held."""
        yield Option(self.area, self.planner.selection.score.cycles)
        for where in self._planners.keys() - {self.area}:
            constraints = replace(self.asked, pins={**self.asked.pins, area.KEY: where}, recipe=self.choices(), held={})
            try:
                selection = Planning(self.facts, self.machine, constraints, 0, self._progress).planner.selection
            except Error:
                continue
            if not selection.score.overflow:
                yield Option(where, selection.score.cycles)
