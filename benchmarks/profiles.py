"""A profile of over a million spans: its file, the commands that read it, and its page in Chromium."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import Missing, Row, limit, process_seconds, sized, tilewright_seconds
from playwright.sync_api import sync_playwright

import tilewright as tw

LOOP = """
dim PASSES = 1
input x: f16[1472, 256]
h = x
repeat i in PASSES {
    h = gelu(h)
    h = h - mean(h, axis=0)
}
output h
"""
NUMPY_QUERY = "import sys, numpy as np; s = dict(np.load(sys.argv[1])); print(np.bincount(s['step'], s['cycles']))"


def measure():
    if not (chromium := shutil.which("chromium")):
        raise Missing("it needs `chromium` on the PATH")
    profile = tw.run(tw.compile(tw.parse(LOOP, {"PASSES": sized(400, 20)}), effort=0.1), timing_only=True).profile
    spans = len(profile.spans["tile"])
    assert spans >= sized(1_000_000, 1), f"the loop gives only {spans:,} spans"
    with tempfile.TemporaryDirectory() as folder:
        file, arrays, page = (Path(folder) / name for name in ("loop.twp", "spans.npz", "report.html"))
        profile.save(file)
        np.savez_compressed(arrays, **profile.spans)
        size, plain = (path.stat().st_size / 1e6 for path in (file, arrays))
        yield Row(f"The file, with {spans:,} spans", size, "MB", plain, "NumPy", limit(20))
        baseline = process_seconds([sys.executable, "-c", NUMPY_QUERY, arrays], 3)
        for command in ("show", "query"):
            elapsed = tilewright_seconds("profile", command, file, repeats=3)
            yield Row(f"`profile {command}`", elapsed, "s", baseline, "NumPy", limit(2))
        yield Row("`profile report`", tilewright_seconds("profile", "report", file, "-o", page), "s", baseline, "NumPy")
        yield Row("The page", page.stat().st_size / 1e6, "MB", plain, "NumPy")
        yield Row("Opening the page", _seconds_to_open(page, chromium), "s", baseline, "NumPy", limit(3))


def _seconds_to_open(path: Path, chromium: str) -> float:
    """From navigation to the first full drawing."""
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        began = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-state=ready]")
        return time.perf_counter() - began
