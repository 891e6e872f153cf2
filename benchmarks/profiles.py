"""A profile of about a million spans: its file, the commands that read it, and its page in Chromium."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from blocks import Timing
from harness import Missing, process_seconds, sized, tilewright_seconds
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
    assert spans >= sized(900_000, 1), f"the loop gives only {spans:,} spans"
    with tempfile.TemporaryDirectory() as folder:
        file, arrays, page = (Path(folder) / name for name in ("loop.twp", "spans.npz", "report.html"))
        profile.save(file)
        np.savez_compressed(arrays, **profile.spans)
        baseline = process_seconds([sys.executable, "-c", NUMPY_QUERY, arrays], 3)
        show, query = (tilewright_seconds("profile", command, file, repeats=3) for command in ("show", "query"))
        report = tilewright_seconds("profile", "report", file, "-o", page)
        file_mb, arrays_mb, page_mb = (f"{path.stat().st_size / 1e6:.2f} MB" for path in (file, arrays, page))
        yield Timing(f"`show`, of {file_mb}", show, f"NumPy, of {arrays_mb},", baseline)
        yield Timing("`query`", query, "NumPy", baseline)
        yield Timing("`report`", report, "NumPy", baseline)
        yield Timing(f"opening its {page_mb}", _seconds_to_open(page, chromium))


def _seconds_to_open(path: Path, chromium: str) -> float:
    """From navigation to the first full drawing."""
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        began = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-state=ready]")
        return time.perf_counter() - began
