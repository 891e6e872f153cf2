"""Fills the templates, and inlines the styles, the scripts and the data."""

import base64
import hashlib
import html
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import jinja2
from markupsafe import Markup

from tilewright.base import errors
from tilewright.base.saving import Kind, head
from tilewright.report import findings, folding, listing, timeline
from tilewright.report.advice import Simulated, advise
from tilewright.report.contrast import contrasts
from tilewright.report.difference import difference
from tilewright.report.figures import CAUSE_NAMES, CAUSES, for_page
from tilewright.report.run import PLACE_WIDTH, Run
from tilewright.runtime.profile.diff import balance, compare
from tilewright.runtime.profile.naming import Row, action, duration
from tilewright.runtime.profile.profile import Profile
from tilewright.runtime.profile.summary import summarise

Study: TypeAlias = Callable[[Profile], Sequence[Simulated] | None]

LISTED_NAMES = 3
ASSETS = Path(__file__).parent
SCRIPTS = (
    "data.js",
    "view.js",
    "raster.js",
    "lane.js",
    "programs.js",
    "gestures.js",
    "heat.js",
    "panels.js",
    "inspector.js",
    "tables.js",
    "address.js",
    "main.js",
)


def _model_of(path: Path) -> str | None:
    start = head(path).decode(errors="replace")
    title = re.match(r"<!doctype html>.*?script-src 'sha256-.*?<title>([^<]*) · Tilewright</title>", start, re.DOTALL)
    return html.unescape(title[1]) if title else None


PAGE = Kind("a page", _model_of)


def render_report(
    profiles: Sequence[Profile],
    files: Sequence[str] = ("A.twp", "B.twp"),
    next_changes: Study = lambda _: None,
    card: Row | None = None,
) -> bytes:
    """One self-contained page about a profile, or about two on one time axis. They are saved as `files`.

    `next_changes` simulates changes to the faster plan, or gives None if it cannot.
    `card` is the run beside a card's profile.
    """
    if len(profiles) not in (1, 2):
        raise errors.Error(f"a report is of one profile or two, not {len(profiles)}")
    return _render(profiles, files, next_changes, card).encode(errors="replace")


def _render(profiles: Sequence[Profile], files: Sequence[str], next_changes: Study, card: Row | None) -> str:
    paired, timed = len(profiles) == 2, all(profile.cycles is not None for profile in profiles)
    diff = compare(*profiles) if paired and timed else None
    summaries = [diff["a"], diff["b"]] if diff else [summarise(profile) for profile in profiles]
    times = balance(diff) if diff else None
    unit = times.unit if times else "cycles"
    runs = []
    for number, (profile, summary) in enumerate(zip(profiles, summaries, strict=True)):
        label, tick = "AB"[number] if paired else "", 1 if unit == "cycles" else 1e9 / profile.machine.clock_hz
        runs.append(Run(number, label, profile, files[number], for_page(summary, tick), tick))
    data = {
        "kinds": timeline.KINDS,
        "causes": list(CAUSE_NAMES.items()),
        "unit": unit,
        "oneMachine": profiles[0].manifest.machine == profiles[-1].manifest.machine,
        "runs": [run.for_scripts() for run in runs],
    }
    listings = listing.listings([profile.manifest.model.source for profile in profiles])
    fastest = min((run for run in reversed(runs) if run.timed), key=lambda run: run.summary["cycles"], default=None)
    script = '"use strict";\n' + "\n".join(_asset(name) for name in SCRIPTS)
    template = _templates(unit).get_template("page.html")
    return template.render(
        runs=runs,
        timed=[run for run in runs if run.timed],
        linked=any(run.timed and run.summary["chips"] > 1 for run in runs),
        diff=diff,
        card=card,
        balance=times,
        difference=diff and times and difference(diff, times, runs, listings[0]),
        advice=fastest and advise(fastest, next_changes(fastest.profile)),
        findings=findings.worth_a_look(runs, diff, unit) if timed else [],
        listings=listings,
        data=data,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")


def _templates(unit: str) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {
        "unit": unit,
        "causes": CAUSES,
        "cause_names": CAUSE_NAMES,
        "place_width": PLACE_WIDTH,
        "action": action,
        "contrasts": contrasts,
        "buffer_table": folding.buffer_table,
    }
    templates.filters |= {
        "n": lambda number: f"{number:,}",
        "signed": lambda number: f"{number:+,}".replace("-", "\N{MINUS SIGN}") if number else "0",
        "duration": lambda seconds: duration(seconds).replace("us", "\N{MICRO SIGN}s"),
        "nanoseconds": lambda seconds: round(seconds * 1e9),
        "listed": lambda names: errors.listing(names, LISTED_NAMES),
        "breakable": lambda name: Markup("<wbr>").join(re.split(r"(?<=[.+])(?=[A-Za-z])", name)),
        "numbers": folding.abridged,
        "share": lambda part, whole: f"{part / whole if whole else 0:.1%}",
    }
    return templates
