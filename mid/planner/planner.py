"""From a graph and the user's constraints to a plan on the best area, with the record of every decision."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tilewright.base.decisions import Decision, Option, Rejection
from tilewright.base.errors import Error, listing
from tilewright.machine.description import LARGE_MACHINE, Machine
from tilewright.mid.emit.constraints import AREA, GENERAL, KERNELS, Constraint, Constraints, Violation
from tilewright.mid.ir.steps import Plan
from tilewright.mid.ir.traffic import forget_overlays
from tilewright.mid.planner import area
from tilewright.mid.planner.assembly import assemble, draft_all, own_keys
from tilewright.mid.planner.assignment import Score, Trial
from tilewright.mid.planner.keys import Keys
from tilewright.mid.planner.listing import Listing
from tilewright.mid.planner.search import Search
from tilewright.mid.sites.facts import Facts
from tilewright.mid.sites.graph import SiteGraph

CLOSE = 1.05  # areas whose plans lie within this ratio of the best get the whole effort


class Rival(NamedTuple):
    """A plan on some `area` that has this `value` for a decision, and differs from the best there by a `trial`."""

    key: str
    value: str
    area: str
    trial: Trial


class Planner:
    def __init__(
        self, facts: Facts, machine: Machine, asked: Constraints, effort: float, progress: Callable[[int, int], None]
    ) -> None:
        self.facts, self.machine, self._asked, self._effort, self._progress = facts, machine, asked, effort, progress
        self._graph = SiteGraph(facts)
        self._keys = Keys(self._graph)
        self._constraints = asked.by_key(valid := self._keys.valid, self._keys.methods)
        self._constraints |= self._keys.implied(self._constraints)
        self._area_asked, self._unknown = self._constraints.pop(AREA, None), asked.unknown_entries(valid)
        self._settle_kernels()
        self._searches: dict[str, Search] = {}
        self._require_hardware(asked.pins)
        areas = self._areas()
        if self._needs_own_kernels(areas[0]):
            self._constraints[KERNELS], self._searches = Constraint("custom", "recipe", general=True), {}
        close = (each for each in areas if self._search(each).plan.score <= self._nearly(areas[0]))
        self._finalists = sorted(close if areas[1:] else areas, key=self._finished)
        self.area = self._finalists[0]
        self.replanned()
        self._require_partials(asked.pins.get("partials", "auto"))
        if any(search.machine.tile_count > LARGE_MACHINE for search in self._searches.values()):
            forget_overlays()

    @property
    def search(self) -> Search:
        return self._searches[self.area]

    def plan(self, rival: Rival | None = None) -> Plan:
        search = self._searches[rival.area] if rival else self.search
        return assemble(search, draft_all(search, rival.trial.rows if rival else {}))

    def tighten(self, excess: int) -> bool:
        """Searches again with less room than this plan was thought to need, unless that is hopeless."""
        if (plan := self.search.plan).score.overflow:
            return False
        self.search.start(self.choices(), plan.peak_bytes - excess)
        self.search.run(self._effort)
        self.replanned()
        return True

    def rivals(self) -> Iterator[Rival]:
        """The other areas that came close, and then the closest trials, one for each decision first."""
        for other in self._finalists[1:]:
            yield Rival(AREA, other, other, Trial(self._searches[other].plan.score, {}))
        where, search = self.area, self.search
        close = ((t.score.cycles - own[0].score.cycles, i, t) for i, own in search.trials.items() for t in own[1:])
        seen, later = set[tuple[int, str]](), list[Rival]()
        for _, index, old in sorted(close, key=lambda each: each[0]):
            trial, now = search.plan.trial(old.picks), search.plan.rows[index].picks
            changed = (key for key, value in trial.rows[index].picks.items() if now.get(key, value) != value)
            if (key := next(changed, None)) and trial.score.faults <= search.plan.score.faults:
                rival = Rival(own_keys(search, index)[key], trial.rows[index].picks[key], where, trial)
                if (index, key) in seen:
                    later.append(rival)
                else:
                    seen.add((index, key))
                    yield rival
        yield from later

    def adopt(self, rival: Rival) -> None:
        self.area = rival.area
        self.search.plan.adopt(rival.trial)

    def choices(self) -> dict[str, str]:
        return {decision.key: decision.chosen for decision in self.decisions(priced=False)}

    def replanned(self) -> list[str]:
        """The recipe's entries that the plan does not follow, other than those pinned over."""
        return self._asked.excuse(self._unknown | _violations(self.search))

    def decisions(self, priced: bool = True) -> list[Decision]:
        decisions = list(decisions_of(self.search, self._progress if priced else None))
        if area.ladder(self.machine)[1:]:
            is_followed = self._area_asked and self._area_asked.value == self.area
            origin = self._area_asked.origin if self._area_asked and is_followed else "search"
            options = sorted(self._area_options(), key=lambda option: option.estimate) if priced else ()
            decisions.insert(0, Decision(AREA, self.area, tuple(options), origin=origin))
        if kernels := self._constraints.get(KERNELS):
            options = [Option(kernels.value, self.search.plan.score.cycles)] if priced else []
            decisions.insert(0, Decision(KERNELS, kernels.value, tuple(options), rounding=True, origin=kernels.origin))
        return decisions

    def _settle_kernels(self) -> None:
        """Under a runtime the plan is by default one that its library can express. Without one it is all our own."""
        asked = self._constraints.pop(KERNELS, None)
        if self.machine.dispatcher:
            self._constraints[KERNELS] = (asked or Constraint("library", "search"))._replace(general=True)
        elif asked and asked.value != "custom" and asked.origin != "held":
            reason = f"{self.machine.name} runs a model as one program of Tilewright's own kernels"
            self._unknown[KERNELS] = Violation(asked, reason)

    def _needs_own_kernels(self, where: str) -> bool:
        """Whether a recipe that does not say whose kernels it has asks for what the library lacks."""
        if not (self._asked.recipe and self.machine.dispatcher) or self._constraints[KERNELS].origin != "search":
            return False
        violations = _violations(self._search(where)).values()
        return any(each.constraint.origin == "recipe" and each.valid is not None for each in violations)

    def _require_hardware(self, pins: Mapping[str, str]) -> None:
        """A plain pin yields where an op cannot follow it, but not to a machine on which none could."""
        machine, memory = self.machine, pins.get("memory")
        if (memory == "dram" and not machine.dram) or (memory == "sram-interleaved" and not machine.dispatcher):
            raise Error(f"the pin asks for `memory={memory}`, which {machine.name} does not have", help="use `sram`")
        if pins.get("phases", "auto") != "auto" and not machine.multiplier:
            raise Error(f"the pin asks for `phases={pins['phases']}`, but {machine.name} multiplies in one go")

    def _require_partials(self, kind: str) -> None:
        """The plain pin yields where a product cannot follow it. If none can, it is a mistake."""
        questions = (question for row in set(self.search.plan.rows) for question in row.questions.values())
        offered = {
            option for question in questions if question.key.endswith(".partials") for option in question.options
        }
        if kind != "auto" and offered and kind not in offered:
            raise Error(
                f"no product can keep its partial sums in {kind}", help=f"valid here: {listing(sorted(offered))}"
            )

    def _areas(self) -> list[str]:
        """The best first."""
        areas, asked, machine = area.ladder(self.machine), self._area_asked, self.machine
        if asked and (problem := area.fault(machine, asked.value)):
            # An area that a recipe brings from a larger machine is planned again, as the recipe may suit this one.
            self._unknown[AREA], asked = Violation(asked, problem), None
        if asked and (asked.origin == "pin" or not self._asked.pins or self._suits_pins(asked.value)):
            return [asked.value]
        # A constraint that names tiles, or lets `all` of them work, is made of the machine as the user gave it.
        names_tiles = any(
            own.insists and key.rpartition(".")[2] not in GENERAL for key, own in self._constraints.items()
        )
        if machine.dram or names_tiles or not areas[1:]:  # banks lie where they do, whatever corner is used
            return areas[-1:]
        loaded = self.facts.all_loaded
        roomy = [each for each in areas if area.corner(machine, each).tile_count * machine.tensor_bytes >= loaded]
        return area.walk(roomy or areas[-1:], self.facts.most_points, self._search)

    def _nearly(self, where: str) -> Score:
        score = self._search(where).plan.score
        return score._replace(cycles=int(score.cycles * CLOSE) + 1)

    def _suits_pins(self, where: str) -> bool:
        (search := self._search(where)).run(0)
        return not (search.plan.score.broken_pins or search.plan.score.overflow)

    def _search(self, where: str) -> Search:
        if where not in self._searches:
            self._searches[where] = self._new_search(where, self._constraints)
        return self._searches[where]

    def _new_search(self, where: str, constraints: Mapping[str, Constraint]) -> Search:
        return Search(
            self._graph, self._keys, area.corner(self.machine, where), constraints, self._effort, self._progress
        )

    def _finished(self, where: str) -> Score:
        search, effort = self._search(where), self._effort
        search.run(effort)
        if search.plan.score.broken_pins:
            broken = [key for key, own in _violations(search).items() if own.constraint.origin == "pin"]
            # A decision may arise only in plans far from those tried. It was listed by the plan without its pin.
            free = self._new_search(where, {key: own for key, own in self._constraints.items() if key not in broken})
            free.run(effort)
            again = self._new_search(where, self._constraints)
            again.start({decision.key: decision.chosen for decision in decisions_of(free)})
            again.run(effort)
            self._searches[where] = min(search, again, key=lambda each: each.plan.score)
        return self._searches[where].plan.score

    def _area_options(self) -> Iterator[Option]:
        """Each other area that was tried is priced by its own plan, since few of this one's decisions would hold."""
        for where, search in self._searches.items():
            score = search.plan.score
            if where == self.area or not score.overflow:
                yield Option(where, score.cycles, doubt=(where != self.area) * round(area.DOUBT * score.cycles))


def decisions_of(search: Search, progress: Callable[[int, int], None] | None = None) -> Iterator[Decision]:
    """With their options priced, if there is a `progress` to report that to."""
    prices = Listing(search.plan, search.records)
    for index, row in enumerate(search.plan.rows):
        own = own_keys(search, index)
        if progress:
            progress(index, len(search.tables))
        for key, question in row.questions.items():
            found = list(prices.priced(index, question)) if progress else []
            options = sorted((each for each in found if isinstance(each, Option)), key=lambda option: option.estimate)
            rejected = (
                [Rejection(*pair) for pair in _renamed(question.rejected, search, index).items()] if progress else []
            )
            rejected += [each for each in found if isinstance(each, Rejection)]
            rest = (question.rounding, question.origin, tuple(question.axes))
            yield Decision(own[key], row.picks[key], tuple(options), tuple(rejected), *rest)


def _renamed(reasons: Mapping[str, str], search: Search, index: int) -> dict[str, str]:
    """Reasons quote the values of the first site of their table."""
    first, site = search.tables[index].site, search.graph.sites[index]
    if first is site or not reasons:
        return dict(reasons)
    names = {old.name: new.name for old, new in zip(first.roles, site.roles, strict=True)} | own_keys(search, index)
    return {value: "`".join(names.get(part, part) for part in reason.split("`")) for value, reason in reasons.items()}


def _violations(search: Search) -> dict[str, Violation]:
    found: dict[str, Violation] = {}
    for index, row in enumerate(search.plan.rows):
        own = own_keys(search, index) if row.violations else {}
        reasons = _renamed({key: violation.reason for key, violation in row.violations.items()}, search, index)
        found |= {own[key]: violation._replace(reason=reasons[key]) for key, violation in row.violations.items()}
    return found
