"""Finding one's way about the page, on a desktop and a phone, and with the keyboard alone."""

import re
from collections import Counter

import pytest
from pages import DESKTOP, PHONE, TOWER, drawn, number, numbers, pixel, point, profile_of, shade
from playwright.sync_api import expect

import tilewright as tw
from tilewright.runtime.profile.launches import program_runs
from tilewright.runtime.profile.summary import summarise

each_width = pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["1280", "390"])


@pytest.fixture(scope="module")
def tower():
    pins = {f"up{n}.grid": "3x1x2" for n in range(3)} | {"fusion": "off"}
    return profile_of(tw.parse(TOWER), tw.load_machine(tiles=6), 0, pins=pins)


@pytest.fixture(scope="module")
def dispatched():
    return profile_of(tw.parse(TOWER), tw.load_machine("wormhole", "2x2"), 0, pins={"fusion": "off"})


@each_width
def test_a_picked_step_names_the_tile_that_it_waits_for_and_back_returns(open_report, tower, device):
    page, panel = (opened := open_report(tower, **device)), opened.locator("#step")
    origin = page.locator("#steps").get_by_role("button", name="move partials").first
    [move] = tower.query("exchanges", step=int(origin.get_attribute("data-step")))["last_tile"]
    for go_back in (lambda: page.keyboard.press("Enter"), page.go_back):
        origin.focus()
        page.keyboard.press("Enter")
        expect(panel).to_be_focused()
        expect(panel).to_be_in_viewport(ratio=0.9)
        expect(page.locator("#range")).not_to_have_text(f"cycles 0 to {tower.cycles:,}")
        page.keyboard.press("Tab")
        expect(page.locator(":focus")).to_have_text(f"Waits for tile {move}")
        page.keyboard.press("Enter")
        expect(page.locator("#tile-number")).to_have_value(str(move))
        page.keyboard.press("Tab")
        expect(page.locator(":focus")).to_have_text("Back")
        go_back()
        expect(origin).to_be_focused()
        expect(origin).to_be_in_viewport()
        expect(panel).to_be_hidden()
        expect(page.locator("#range")).to_have_text(f"cycles 0 to {tower.cycles:,}")


def test_a_folded_row_has_its_steps_numbers_and_the_panel_walks_through_them(open_report, tower):
    page, gemms = open_report(tower), tower.query("steps", kernel="gemm")["step"].tolist()
    row = page.locator("#steps tr", has=page.get_by_role("button", name="gemm", exact=True))
    expect(row.locator(".numbers")).to_have_text(", ".join(map(str, gemms)))
    row.get_by_role("button").click()
    panel = page.locator("#step")
    panel.get_by_role("button", name=str(gemms[1]), exact=True).click()
    panel.get_by_role("button", name="Next step").click()
    page.keyboard.press("Enter")
    expect(panel.locator("h3")).to_contain_text(f"Step {gemms[1] + 2}:")
    page.wait_for_url(re.compile(f"step={gemms[1] + 2}"))
    page.reload()
    expect(panel.locator("h3")).to_contain_text(f"Step {gemms[1] + 2}:")
    expect(panel.get_by_role("button", name="Back")).to_have_count(0)


def test_equal_layers_share_a_card(open_report):
    pins = {f"up{n}.grid": "3x1x1" for n in range(3)} | {"fusion": "force"}
    cards = open_report(
        profile_of(tw.parse(TOWER.replace("h0: f16[64", "h0: f16[4")), tw.load_machine(tiles=3), 0, pins=pins)
    ).locator("#findings .card")
    texts = [
        (card.locator(".place").text_content(), card.locator("p", has_text="Show").text_content())
        for card in cards.all()
    ]
    kinds = [(place, re.search(r"\((.*?)\)", text)[1]) for place, text in texts]
    assert len(set(kinds)) == len(kinds) and any("and 2 like it" in text for _, text in texts)


def test_the_bars_show_what_bounds_the_run_and_the_lines_are_ranked(open_report, dispatched):
    page, bound_by = open_report(dispatched), Counter()
    for step in summarise(dispatched)["steps"]:
        bound_by["launch" if step["kind"] == "launch" else step["bound"]] += step["cycles"]
    bar = page.locator(".bounds > .bar")
    widths = {each.get_attribute("class"): each.bounding_box()["width"] for each in bar.locator("i").all()}
    shares = {name: cycles / dispatched.cycles for name, cycles in bound_by.items() if cycles}
    assert {name: width / bar.bounding_box()["width"] for name, width in widths.items()} == pytest.approx(
        shares, abs=0.01
    )
    costs = numbers(page.locator(".lines td.main"))
    assert costs == sorted(costs, reverse=True) and sum(costs) == dispatched.cycles
    page.locator(".source").get_by_role("button", name="Cycles").click()
    costs = numbers(page.locator(".source tbody .cost"))
    assert costs == sorted(costs, reverse=True)
    assert number(page.locator(".source tbody td").nth(2).inner_text()) == costs[0]


def test_programs_and_the_gaps_between_them(open_report, dispatched):
    page, runs = open_report(dispatched), program_runs(dispatched)
    kernels = round(dispatched.kernel_seconds * dispatched.machine.clock_hz)
    expect(page.locator(".programs-total")).to_contain_text(
        re.compile(rf"{len(runs['step'])} programs for\s+{kernels:,} ")
    )
    *programs, gaps = numbers(page.locator("#programs .time"))
    assert (sum(programs), gaps) == (kernels, dispatched.cycles - kernels)

    step, ready, start, end = (int(column[1]) for column in runs.values())
    page.evaluate(f"location.hash = 'time={ready}_{2 * start - ready}'")
    expect(page.locator("#range")).to_contain_text(f"cycles {ready:,} to")
    lane, strip = page.locator(".lane"), page.locator(".programs")
    tile = next(tile for tile in dispatched.query(step=step, by="tile")["tile"].tolist())
    colours = [pixel(lane, point(lane, share, (tile + 0.2) / 4)) for share in (0.25, 0.52)]
    assert colours == [shade(page, "gap"), shade(page, "launch")]
    strip.hover(position=point(strip, 0.25, 0) | {"y": 10})
    expect(page.locator("#tooltip")).to_contain_text(f"no tile works for {start - ready:,} cycles")
    strip.click(position=point(strip, 0.75, 0) | {"y": 10})
    expect(page.locator("#tooltip")).to_contain_text(f"{end - start:,} cycles from {start:,}")
    expect(page.locator("#step h3")).to_contain_text(f"Step {step}: launch")


def test_a_small_plan_on_a_large_mesh_shows_its_area(open_report):
    graph = tw.parse("input x: f32[6, 8]\ny = sum(x, axis=0)\noutput y")
    profile = profile_of(graph, tw.load_machine("wse2", "300x200"), 0, pins={"area": "3x2", "y.grid": "6x1"})
    page = open_report(profile)
    expect(page.locator("#maps .card").first).to_contain_text(re.compile(r"3 \u00d7 2 of the\s+60,000 tiles"))
    page.get_by_role("button", name="Idlest tile").click()
    assert int(page.locator("#tile-number").input_value()) in (0, 1, 2, 300, 301, 302)
    drawn(page)
    lane = page.locator(".lane")
    lane.hover(position=point(lane, 0.01, 0.95))
    expect(page.locator("#tooltip")).to_contain_text("tile 302 (x 2, y 1)")
    page.locator("#tile-number").fill("3")
    page.keyboard.press("Enter")
    expect(page.locator("#tile-spans")).to_have_text("The plan does not use this tile.")


@each_width
def test_nothing_is_cut_off_and_each_name_is_beside_its_change(open_report, tower, dispatched, device):
    page, width = open_report(tower, dispatched, **device), device["viewport"]["width"]
    page.locator("#steps [data-step]").first.click()
    page.locator("#step .primary").click()
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    too_wide = (
        "(all) => all.filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.outerHTML.slice(0, 90))"
    )
    assert page.locator(".scroll, .card").evaluate_all(too_wide) == []
    for row in page.locator(".groups tr:has(.main)").all():
        name, change = (row.locator(cell).bounding_box() for cell in ("td.what", "td.main"))
        assert name["x"] + name["width"] <= change["x"] + 1 and change["x"] + change["width"] <= width
        assert change["y"] < name["y"] + name["height"] and name["y"] < change["y"] + change["height"]
