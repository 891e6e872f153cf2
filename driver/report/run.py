"""One profile, as the page's templates and scripts see it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.base.arrays import Ints
from tilewright.report import folding, listing, maps, timeline
from tilewright.report.area import Area, area_of
from tilewright.report.choices import Choice, choices
from tilewright.report.command import Command, command_for
from tilewright.report.figures import CAUSES
from tilewright.runtime.profile import cards
from tilewright.runtime.profile.diff import Row
from tilewright.runtime.profile.naming import Fold, Naming, Place, action
from tilewright.runtime.profile.profile import Profile

PLACE_WIDTH = 64


@dataclass(frozen=True)
class Run:
    """`label` is empty when it is alone on the page. It is saved as `file`.

    Its `summary` is in the page's unit of time, of which one of its cycles is `tick`.
    """

    number: int
    label: str
    profile: Profile
    file: str
    summary: Row
    tick: float

    @property
    def timed(self) -> bool:
        return self.profile.cycles is not None

    def time(self, cycles: int) -> int:
        return round(cycles * self.tick)

    @cached_property
    def command(self) -> Command:
        return command_for(self.profile, self.file, f"machine{self.label and '-'}{self.label.lower()}.toml")

    @cached_property
    def area(self) -> Area:
        return area_of(self.profile)

    @cached_property
    def tiles(self) -> Ints:
        """Those that have a row in the timeline."""
        return timeline.shown_tiles(self.profile, self.area, self._awaited)

    @cached_property
    def _awaited(self) -> list[int | None]:
        return timeline.awaited_tiles(self.profile, self.summary["steps"])

    @cached_property
    def heat(self) -> dict[str, Any]:
        return maps.heat_maps(self.profile, self.area)

    @property
    def sram_bars(self) -> dict[str, Any]:
        return maps.sram_bars(self.profile, self.area)

    @property
    def has_launches(self) -> bool:
        return bool(self.summary["programs"] or self.profile.machine.resident_launch_cycles)

    @property
    def has_syncs(self) -> bool:
        return not self.profile.machine.fabric.overlaps

    @property
    def path_is_shown(self) -> bool:
        return bool(np.isin(self.profile.path["tile"], self.tiles).all())

    @property
    def accuracy(self) -> str:
        return cards.accuracy(check) if (check := self.profile.manifest.check) else ""

    @cached_property
    def naming(self) -> Naming:
        return self.profile.naming

    @cached_property
    def line_costs(self) -> listing.LineCosts:
        return listing.line_costs(self.summary)

    @cached_property
    def step_table(self) -> list[tuple[Fold, folding.FoldedSteps]]:
        return folding.step_table(self.naming, self.summary["parts"])

    @cached_property
    def row_of_step(self) -> dict[int, int]:
        """In `step_table`. A resident program's launch has the number of a step, and is not that step."""
        rows = sorted(enumerate(self.step_table), key=lambda row: row[1][1].bound != "launch")
        return {number: row for row, (_, work) in rows for number in work.numbers}

    @cached_property
    def line_table(self) -> list[folding.RankedLine]:
        return folding.line_table(self.naming, self.summary["parts"])

    @cached_property
    def program_table(self) -> list[folding.FoldedPrograms]:
        return folding.program_table(self.naming, self.summary)

    @property
    def gaps(self) -> int:
        """The time between its programs."""
        return int(self.summary["cycles"] - sum(program["cycles"] for program in self.summary["programs"]))

    @cached_property
    def choices(self) -> list[Choice]:
        return choices(self.profile.manifest.decisions)

    @cached_property
    def _places(self) -> dict[str, Place]:
        return folding.places_of_values(self.naming, self.summary["steps"])

    def place_of(self, value: str) -> str:
        """Its source line, if it has one."""
        place = self._places.get(value)
        return place.label(PLACE_WIDTH) if place and place.line else ""

    def place_of_buffer(self, name: str) -> str:
        """A buffer's name begins with that of its value."""
        return self.place_of(name.partition(" ")[0].rstrip(","))

    def for_scripts(self) -> dict[str, Any]:
        steps = [
            {"name": action(step["name"]), "place": self.naming.place(step).label(PLACE_WIDTH)}
            | {key: step[key] for key in ("kind", "values", "lines", "passes", "tiles")}
            | {"causes": [step[cause] for cause in CAUSES], "row": self.row_of_step[step["step"]], "awaited": tile}
            for step, tile in zip(self.summary["steps"], self._awaited, strict=True)
        ]
        return {
            "label": self.label,
            "cycles": self.profile.cycles,
            "tiles": self.profile.machine.tile_count,
            "capacity": self.profile.machine.sram_bytes,
            "tick": self.tick,
            "steps": steps,
            "loops": self.summary["loops"],
            "heat": self.heat,
            **timeline.timeline(self.profile, self.tiles),
        }
