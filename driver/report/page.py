"""Fills the templates, and inlines the styles, the scripts and the data."""

import base64
import hashlib
import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from tilewright.base.arrays import Ints
from tilewright.base.errors import Error
from tilewright.base.saving import Kind, head
from tilewright.report import findings, folding, listing, maps, timeline
from tilewright.report.command import MACHINE_FILE, Command, command_for
from tilewright.report.contrast import contrasts
from tilewright.runtime.profile import cards
from tilewright.runtime.profile.diff import balance, compare
from tilewright.runtime.profile.naming import Fold, Naming, Place, action
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.summary import CAUSES, summarise
from tilewright.runtime.timing.spans import KINDS

ASSETS = Path(__file__).parent
SCRIPTS = (
    "data.js",
    "view.js",
    "raster.js",
    "lane.js",
    "gestures.js",
    "heat.js",
    "panels.js",
    "tables.js",
    "address.js",
    "main.js",
)
PLACE_WIDTH = 64


@dataclass(frozen=True)
class Run:
    """One profile, as the templates see it. `label` is empty when it is alone on the page.

    `tick` is one of its cycles in the page's unit of time, and `source` the first run with the same text.
    """

    number: int
    label: str
    profile: Profile
    summary: dict[str, Any]
    tiles: Ints
    heat: dict[str, Any]
    tick: float
    source: int
    command: Command

    @property
    def timed(self) -> bool:
        return self.profile.cycles is not None

    @property
    def path_is_shown(self) -> bool:
        return bool(np.isin(self.profile.path["tile"], self.tiles).all())

    @property
    def accuracy(self) -> str:
        return cards.accuracy(check) if (check := self.profile.manifest.check) else ""

    @property
    def naming(self) -> Naming:
        return self.profile.naming

    @cached_property
    def line_costs(self) -> listing.LineCosts:
        return listing.line_costs(self.summary)

    @cached_property
    def step_table(self) -> list[tuple[Fold, folding.FoldedSteps]]:
        return folding.step_table(self.naming, self.summary["steps"])

    @property
    def choices(self) -> list[folding.Choice]:
        return folding.choices(self.profile.manifest.decisions)

    @cached_property
    def _places(self) -> dict[str, Place]:
        return folding.places_of_values(self.naming, self.summary["steps"])

    def place_of_buffer(self, name: str) -> str:
        """A buffer's name begins with that of its value."""
        place = self._places.get(name.partition(" ")[0].rstrip(","))
        return place.label(PLACE_WIDTH) if place and place.line else ""

    def for_scripts(self) -> dict[str, Any]:
        steps = [
            {"name": action(step["name"]), "place": self.naming.place(step).label(PLACE_WIDTH)}
            | {key: step[key] for key in ("values", "lines", "passes")}
            for step in self.summary["steps"]
        ]
        return {
            "label": self.label,
            "source": self.source,
            "cycles": self.profile.cycles,
            "tiles": self.profile.machine.tile_count,
            "capacity": self.profile.machine.sram_bytes,
            "tick": self.tick,
            "steps": steps,
            "loops": self.summary["loops"],
            "heat": self.heat,
            **timeline.timeline(self.profile, self.tiles),
        }


def _model_of(path: Path) -> str | None:
    start = head(path).decode(errors="replace")
    title = re.match(r"<!doctype html>.*?script-src 'sha256-.*?<title>([^<]*) · Tilewright</title>", start, re.DOTALL)
    return html.unescape(title[1]) if title else None


PAGE = Kind("a page", _model_of)


def render_report(profiles: Sequence[Profile], files: Sequence[str] = ("A.twp", "B.twp")) -> bytes:
    """One self-contained page about a profile, or about two on one time axis. They are saved as `files`."""
    if len(profiles) not in (1, 2):
        raise Error(f"a report is of one profile or two, not {len(profiles)}")
    return _render(profiles, files).encode(errors="replace")


def _render(profiles: Sequence[Profile], files: Sequence[str]) -> str:
    paired, timed = len(profiles) == 2, all(profile.cycles is not None for profile in profiles)
    diff = compare(*profiles) if paired and timed else None
    summaries = [diff["a"], diff["b"]] if diff else [summarise(profile) for profile in profiles]
    times = balance(diff) if diff else None
    unit = times.unit if times else "cycles"
    runs, texts = [], [(profile.manifest.model.source, profile.manifest.model.imports) for profile in profiles]
    for number, profile in enumerate(profiles):
        label, tick = "AB"[number] if paired else "", 1 if unit == "cycles" else 1e9 / profile.machine.clock_hz
        pictures = timeline.shown_tiles(profile), maps.heat_maps(profile)
        source = texts.index(texts[number])
        command = command_for(profile, files[number])
        runs.append(Run(number, label, profile, summaries[number], *pictures, tick, source, command))
    if diff:
        found = list(findings.from_diff(diff, profiles))
    else:
        found = list(findings.from_losses(summaries[0], profiles[0])) if timed else []
    script = '"use strict";\n' + "\n".join(_asset(name) for name in SCRIPTS)
    template = _templates().get_template("page.html")
    return template.render(
        runs=runs,
        timed=[run for run in runs if run.timed],
        diff=diff,
        balance=times,
        findings=found,
        causes=CAUSES,
        sram_bars=maps.sram_bars,
        contrasts=contrasts,
        buffer_table=folding.buffer_table,
        group_table=folding.group_table,
        lines_with_steps=listing.lines_with_steps,
        data={"kinds": KINDS, "unit": unit, "runs": [run.for_scripts() for run in runs]},
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"action": action, "place_width": PLACE_WIDTH, "machine_file": MACHINE_FILE}
    templates.filters |= {
        "n": lambda number: f"{number:,}",
        "signed": lambda number: f"{number:+,}".replace("-", "\N{MINUS SIGN}") if number else "0",
        "share": lambda part, whole: f"{part / whole if whole else 0:.1%}",
    }
    return templates
