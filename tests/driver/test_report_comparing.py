"""Two runs on one page: two versions of a model, two machines, and the two sides of `ab`."""

import re
from pathlib import Path

import pytest
from pages import TOWER, drawn, number, numbers, point, profile_of
from playwright.sync_api import expect

import tilewright as tw
from tilewright.report.contrast import contrasts
from tilewright.runtime.profile.diff import compare

BEFORE = "input x: f16[64, 64]\nparam w: f16[64, 64]\nh = x @ w\ny = softmax(h)\noutput y\n"
AFTER = BEFORE.replace("y = softmax(h)", "g = gelu(h)\ny = softmax(h)").replace("output y", "output y, g")


@pytest.fixture(scope="module")
def machines():
    targets = (tw.load_machine(tiles=128), tw.load_machine("wormhole", "8x4"))
    graph = tw.parse("input x: f16[1024, 128]\nparam w: f16[128, 128]\ny = gelu(x @ w)\noutput y")
    return [profile_of(graph, target, 0) for target in targets]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("", ["The outputs are identical", "passed for A and B"]),
        ("--timing-only", ["The outputs were not compared", "A and B were not checked: timing-only"]),
        pytest.param(
            "--a h.grid=4x1x1 --b h.grid=1x1x4 --pin partials=f16", ["outputs differ"], marks=pytest.mark.broad
        ),
    ],
)
def test_the_page_of_a_saved_ab_has_its_verdict(cli, open_report, options, said):
    Path("model.tw").write_text(BEFORE.replace("softmax", "gelu"))
    diff = cli("ab", "model.tw", "--tiles", 4, "--effort", 0, *options.split(), "-o", "m", "--json").json
    cli("profile", "report", "m-a.twp", "m-b.twp", "-o", "report.html")
    verdict = open_report().locator("#verdict")
    call = "Too close to call" if diff["too_close_to_call"] else "Large enough to call"
    interval = "between {:+,} and {:+,} cycles".format(*diff["delta_interval"]).replace("-", "\u2212")
    for text in (call, interval, *said):
        expect(verdict).to_contain_text(text)


def test_launches_have_a_column_and_what_did_not_change_has_no_change(open_report):
    graph, machine = tw.parse(TOWER), tw.load_machine("wormhole", "2x2")
    a = tw.compile(graph, machine, {"fusion": "off"}, effort=0)
    b = tw.compile(graph, machine, {"up1.fusion": "force"}, recipe=a.recipe, effort=0)
    page = open_report(*(runs := [tw.run(program, timing_only=True).profile for program in (a, b)]))
    expect(page.locator("#verdict")).to_contain_text("Not known: the interval")
    rows = page.locator(".groups tr:has(.main):not(.total)")
    assert sum(numbers(rows.locator(".main"))) == runs[1].cycles - runs[0].cycles
    launches = [run.query("path", kind="sync")["cycles"].sum() for run in runs]
    assert number(page.locator(".groups .total td").last.text_content()) == launches[1] - launches[0] < 0
    expect(rows.filter(has_text="up1 = h1 @ w1")).to_have_count(1)
    assert numbers(rows.filter(has_text="did not change").locator(".main")) == [0]


def test_an_inserted_line_has_its_own_cost(open_report):
    before, after = (
        profile_of(tw.parse(text), tw.load_machine(tiles=1), 0, pins={"fusion": "off"}) for text in (BEFORE, AFTER)
    )
    page, cost = open_report(before, after), after.cycles - before.cycles
    added = page.locator(".source .added", has_text="gelu")
    assert numbers(added.locator(".cost")) == [cost]
    assert (
        numbers(page.locator(".source tr", has_text="softmax").locator(".cost"))
        == [before.query("steps", line=4)["cycles"].sum()] * 2
    )
    first = page.locator(".groups tr:has(.main)").first
    expect(first.locator("td.what")).to_contain_text("4: g = gelu(h)")
    assert number(first.locator(".main").inner_text()) == cost
    page.locator(".source tr", has_text="softmax").click()
    picked = page.evaluate("view.steps.map((steps) => [...steps])")
    assert picked == [run.query("steps", value="y")["step"].tolist() for run in (before, after)]


def test_an_inserted_line_that_is_fused_is_named_in_the_row_that_pays_for_it(open_report):
    texts = (BEFORE, BEFORE.replace("y = softmax(h)", "g = gelu(h)\ny = softmax(g)"))
    pins = ({"fusion": "off"}, {"fusion": "off", "h.fusion": "gelu"})
    runs = (
        profile_of(tw.parse(text), tw.load_machine(tiles=1), 0, pins=own) for text, own in zip(texts, pins, strict=True)
    )
    row = open_report(*runs).locator(".groups summary").first
    expect(row).to_have_text(re.compile(r"3: h = x @ w\s+with 4: g = gelu\(h\) \(only in B\)"))


def test_two_machines_have_one_unit_and_a_scale_each(open_report, machines):
    page, times = open_report(*machines), [round(run.seconds * 1e9) for run in machines]
    assert [sum(numbers(card.locator(".cycles"))) for card in page.locator("#steps .card").all()] == times
    assert [sum(numbers(card.locator("td.main"))) for card in page.locator(".lines").all()] == times
    assert sum(numbers(page.locator(".source .cost"))) == sum(times)
    busiest = [run.query(by="tile", kind="compute")["cycles"].max() * 1e9 / run.machine.clock_hz for run in machines]
    expect(page.locator("[data-map=tiles] + .scale .most")).to_have_text([f"{time:,.0f} ns" for time in busiest])
    page.locator("#steps [data-step]").first.click()
    page.locator("#step .primary").click()
    lane = page.locator(".lane").first
    lane.hover(position=point(lane, 0.5, 0.02))
    expect(page.locator("#tooltip")).to_contain_text(" ns")
    for part in ("#findings", "#timeline", "#source", "#limits", "#programs", "#steps", "#maps", "#tooltip"):
        assert not re.search(r"\d cycles", "".join(page.locator(part).all_text_contents())), part


def test_going_to_a_tile_finds_it_on_both_lanes(open_report, machines):
    page = open_report(*machines)
    page.locator("#tile-number").fill("15")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("tile=15"))
    for _ in range(2):
        for lane in page.locator(".lane").all():
            lane.hover(position=point(lane, 0.01, 0.5))
            expect(page.locator("#tooltip")).to_contain_text(re.compile(r"tile 15\b"))
        page.reload()
        drawn(page)


def test_differences_are_ranked_by_size_with_equal_layers_as_one():
    graph, machine = tw.parse(TOWER), tw.load_machine(tiles=4)
    other = tw.load_machine(tiles=4, settings={"call_cycles": 7, "fabric.sync_cycles": 10})
    diff = compare(*(profile_of(graph, m, 0, pins={"fusion": f}) for m, f in ((machine, "off"), (other, "force"))))
    first, _ = contrasts(diff, diff["groups"])
    assert [row.what for row in first if row.kind == "Machine"] == ["fabric.sync_cycles", "call_cycles"]
    assert ("up*.fusion", 3) in [(row.what, row.layers) for row in first]


def test_the_terminal_names_each_parameter_that_differs(cli, machines):
    for run, name in zip(machines, "ab", strict=True):
        run.save(f"{name}.twp")
    lines = cli("profile", "diff", "a.twp", "b.twp", "--verbose").out.splitlines()
    assert ["clock_hz", "1,500,000,000", "1,000,000,000"] in map(str.split, lines)
    assert max(len(line) for line in lines if line.startswith(("credit", "laws."))) <= 100
