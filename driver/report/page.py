"""Fills the templates, and inlines the styles, the scripts and the data."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from tilewright.base.arrays import Ints
from tilewright.base.errors import Error
from tilewright.base.files import PathLike, atomic_write
from tilewright.report import findings, maps, timeline
from tilewright.runtime.profile.diff import balance, compare
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.summary import CAUSES, summarise
from tilewright.runtime.timing.spans import KINDS

ASSETS = Path(__file__).parent
SCRIPTS = ("data.js", "view.js", "raster.js", "lane.js", "gestures.js", "heat.js", "panels.js", "main.js")


@dataclass(frozen=True)
class Run:
    """One profile, as the templates see it. `label` is empty when it is alone on the page.

    `tick` is one of its cycles in the page's unit of time.
    """

    number: int
    label: str
    profile: Profile
    summary: dict[str, Any]
    tiles: Ints
    heat: dict[str, Any]
    tick: float

    @property
    def timed(self) -> bool:
        return self.profile.cycles is not None

    @property
    def path_is_shown(self) -> bool:
        return bool(np.isin(self.profile.path["tile"], self.tiles).all())

    @property
    def line_cycles(self) -> dict[int, int]:
        """The critical path's cycles in the steps of each source line. A fused step counts for all its lines."""
        cycles: dict[int, int] = {}
        for step in self.summary["steps"]:
            for line in step["lines"]:
                cycles[line] = cycles.get(line, 0) + step["cycles"]
        return cycles

    def for_scripts(self) -> dict[str, Any]:
        steps = self.profile.manifest.steps
        return {
            "label": self.label,
            "cycles": self.profile.cycles,
            "tick": self.tick,
            "steps": [{key: getattr(step, key) for key in ("name", "values", "lines", "passes")} for step in steps],
            "heat": self.heat,
            **timeline.timeline(self.profile, self.tiles),
        }


def write_report(profiles: Sequence[Profile], path: PathLike) -> None:
    """Writes one self-contained page about a profile, or about two on one time axis."""
    if len(profiles) not in (1, 2):
        raise Error(f"a report is of one profile or two, not {len(profiles)}")
    page = _render(profiles)
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))


def _render(profiles: Sequence[Profile]) -> str:
    paired, timed = len(profiles) == 2, all(profile.cycles is not None for profile in profiles)
    diff = compare(*profiles) if paired and timed else None
    summaries = [diff["a"], diff["b"]] if diff else [summarise(profile) for profile in profiles]
    times = balance(diff) if diff else None
    unit = times.unit if times else "cycles"
    runs = []
    for number, profile in enumerate(profiles):
        label, tick = "AB"[number] if paired else "", 1 if unit == "cycles" else 1e9 / profile.machine.clock_hz
        pictures = timeline.shown_tiles(profile), maps.heat_maps(profile)
        runs.append(Run(number, label, profile, summaries[number], *pictures, tick))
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
    templates.filters |= {
        "n": lambda number: f"{number:,}",
        "signed": lambda number: f"{number:+,}".replace("-", "\N{MINUS SIGN}") if number else "0",
        "share": lambda part, whole: f"{part / whole if whole else 0:.1%}",
    }
    return templates
