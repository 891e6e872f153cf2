"""One tile's program, as `compile --emit low --tile N` prints it."""

import re
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.cli import listing

PRODUCT = "input x: f32[64, 64]\nparam w: f32[64, 128]\n\ny = x @ w  # the product\noutput y\n"


@pytest.fixture
def listed(cli):
    Path("model.tw").write_text(PRODUCT)
    return lambda tile, *options: (
        cli("compile", "model.tw", "--effort", 0, *options, "--emit", "low", "--tile", tile).out
    )


def test_a_step_has_its_line_its_slices_and_the_cycles_of_the_run(cli, listed):
    options = ("--tiles", 2, "--pin", "y.grid=2x1x1", "--pin", "w.storage=once")
    text = listed(1, *options)
    assert re.search(r"0x[0-9a-f]+ +8192 +input `x`", text)
    assert re.search(
        r"# 4: y = x @ w\n0: move w.*sync.*receive .* into `w for y`\[0:64, 0:128\].*gemm", text, re.DOTALL
    )
    assert "in  `x`[32:64, 0:64]" in text and "out `y`[32:64, 0:128]" in text
    cli("run", "model.tw", "--effort", 0, *options, "--timing-only", "-o", "run.twp")
    call = tw.load_profile("run.twp").query(kernel="gemm", tile=1)
    assert f"gemm  # from cycle {call['first_start'][0]:,}: {call['cycles'][0]:,} computing" in text


def test_a_plan_for_a_corner_is_listed_by_the_numbers_of_the_whole_machine(listed):
    options = (
        "--machine",
        "wse2",
        "--tiles",
        "5x3",
        "--set",
        "sram_bytes=100000",
        "--pin",
        "area=2x2",
        "--pin",
        "y.grid=4x1x1",
    )
    assert "out `y`[48:64, 0:128]" in listed(6, *options)
    assert "call" not in listed(3, *options)


def test_a_read_names_its_part_of_the_array(listed):
    pins = ("--pin", "kernels=stock")
    assert re.search(r"read `w`\[0:\d+, \d+:\d+\] in DRAM", listed(0, "--machine", "wormhole", "--tiles", "2x2", *pins))


def test_a_run_too_long_to_simulate_is_listed_with_estimates(listed, monkeypatch):
    monkeypatch.setattr(listing, "MOST_ROWS", 0)
    assert re.search(r"gemm  # an estimated [\d,]+ cycles", listed(0, "--tiles", 1))
