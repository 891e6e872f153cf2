"""Builds the report of a profile of over a million spans, and times how long Chromium takes to draw it."""

import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import tilewright as tw
from tilewright.report import write_report

LOOP = """
input x: f16[1472, 256]
h = x
repeat i in 400 {
    h = gelu(h)
    h = h - mean(h, axis=0)
}
output h
"""


def measure() -> dict[str, float]:
    """`open_seconds` runs from navigation to the first full drawing. It is left out where there is no browser."""
    profile = tw.run(tw.compile(tw.parse(LOOP), effort=0.1), timing_only=True).profile
    spans = len(profile.spans["tile"])
    assert spans >= 1_000_000, f"the loop gives only {spans:,} spans"
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder) / "report.html"
        began = time.perf_counter()
        write_report([profile], page)
        figures = {"spans": spans, "build_seconds": time.perf_counter() - began, "page_mb": page.stat().st_size / 1e6}
        if chromium := shutil.which("chromium"):
            figures["open_seconds"] = _seconds_to_open(page, chromium)
    return figures


def _seconds_to_open(path: Path, chromium: str) -> float:
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        began = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-state=ready]")
        return time.perf_counter() - began


if __name__ == "__main__":
    for name, figure in measure().items():
        print(f"{name}: {round(figure, 2):,}")
