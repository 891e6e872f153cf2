"""The questions that a reader brings to the report page, with a mouse, a finger or the keyboard."""

import re

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from pages import PHONE, drawn, numbers, pixel, point, profile_of, shade
from playwright.sync_api import expect

import tilewright as tw
from tilewright.compiling.compiler import PlanTooBig
from tilewright.runtime.profile.summary import summarise
from tilewright.runtime.timing.spans import TRANSFER

LAYERS = """import "parts.tw"
dim T = 8
input x: f16[T, 64]
param w: f16[3, 64, 64]
state seen: f16[T, 64]
h = x
repeat i in 3 {
    up = h @ w[i]
    h = activated(up)
}
seen = seen + h
output h
"""
PARTS = "def activated(x) {\n    return gelu(x) # <b>\n}\n"
PRODUCT = "input a: f32[50, 50]\ninput b: f32[50, 50]\nc = a @ b\noutput c\n"


def layers(machine, **options):
    return profile_of(tw.parse(LAYERS, {"T": 32}, imports={"parts.tw": PARTS}), machine, 0, **options)


@pytest.fixture(scope="module")
def looped():
    return layers(tw.load_machine(tiles=100, settings={"call_cycles": 7}), pins={"up.grid": "4x2x1", "fusion": "force"})


@pytest.fixture(scope="module")
def streamed():
    return layers(tw.load_machine("wormhole", "2x2"), pins={"w.memory": "dram"})


@pytest.fixture(scope="module")
def mesh():
    return profile_of(tw.parse(PRODUCT), tw.load_machine("wse2", "4x4"), 0, pins={"c.grid": "3x2x2"})


def test_a_loop_its_lines_and_its_steps_add_up(open_report, looped):
    page, spent = open_report(looped), looped.query("path", by="step")
    inside = sum(
        c for step, c in zip(spent["step"], spent["cycles"], strict=True) if looped.manifest.steps[step].passes == 3
    )
    expect(page.locator("[data-lines='7'] .loop")).to_have_text(
        re.compile(f"{inside:,} cycles .* 3 \u00d7\\s+{round(inside / 3):,} a pass")
    )
    expect(page.locator("[data-lines='9']")).to_contain_text("in line 8")
    assert sum(numbers(page.locator(".source .cost"))) == looped.cycles
    cycles = page.locator("#steps .cycles")
    assert sum(costs := numbers(cycles)) == looped.cycles and costs == sorted(costs, reverse=True)
    expect(page.locator("#steps tr", has_text="gemm")).to_contain_text(re.compile(r"8: up = h @ w\[i\].*\d%", re.S))
    page.locator("#steps").get_by_role("button", name="Time").click()
    assert numbers(cycles) == sorted(costs) != costs
    page.locator("#steps").get_by_role("button", name="Line").click()
    lines = [int(text.split(":")[0]) for text in page.locator("#steps .where").all_inner_texts()]
    assert lines == sorted(lines) and lines[-1] == 11

    expect(page.locator("#runs .card p").first).to_contain_text("T=32 call_cycles=7")
    expect(page.locator(".import pre")).to_have_text(PARTS)
    expect(page.locator(".state tr").last).to_have_text("seenSRAM4,096")
    assert sum(numbers(page.locator(".buffers tr:not(.total) td.number"))) == looped.tile_bytes.max()


def test_extremes_are_named_and_waiting_is_drawn_as_waiting(open_report, mesh):
    page, spans, link = open_report(mesh), mesh.spans, mesh.query("links")
    working = np.bincount(spans["tile"], (spans["cycles"] - spans["stalled"]) * (spans["kind"] <= TRANSFER), 16)
    assert not working[12:].any()
    working = working[:12]
    page.get_by_role("button", name="Idlest tile").click()
    expect(page.locator("#tile-number")).to_have_value(str(working.argmin()))
    expect(page.locator(".reading").first).to_contain_text(f"idle or waiting: {mesh.cycles - int(working.min()):,} ")
    page.get_by_role("button", name=f"Busiest link: {link['direction'][0]} from tile {link['tile'][0]} ").click()
    expect(page.locator(".reading").last).to_contain_text(f"{link['direction'][0]}: {link['words'][0]:,} words")

    span = (spans["stalled"] * (spans["kind"] == TRANSFER) * ~np.isin(spans["tile"], mesh.path["tile"])).argmax()
    start, stalled, end, tile = (int(spans[name][span]) for name in ("start", "stalled", "end", "tile"))
    page.evaluate(f"location.hash = 'time={start}_{end}'")
    expect(page.locator("#range")).to_have_text(f"cycles {start:,} to {end:,}")
    lane, queued = page.locator(".lane"), stalled / (end - start)
    colours = [pixel(lane, point(lane, share, (tile + 0.4) / 16)) for share in (queued / 2, (1 + queued) / 2)]
    assert colours == [shade(page, "wait"), shade(page, "transfer")]


def test_a_sparse_matrix_shows_its_indices_and_its_waste(open_report, cli):
    graph = tw.parse(
        "param r: i32[9]\nparam c: i32[20]\nparam v: f32[20]\ninput x: f32[16]\ny = csr_matvec(r, c, v, x)\noutput y"
    )
    profile = profile_of(graph, tw.load_machine(tiles=1), 0, pins={"y.method": "dense"})
    (matrix,), wasted = profile.manifest.matrices, 2 * (8 * 16 - 20)
    cells = ["y, as dense", f"{matrix.index_bytes:,}", f"{matrix.value_bytes:,}", "40", str(wasted)]
    expect(open_report(profile).locator(".matrices td")).to_contain_text(cells)
    profile.save("p.twp")
    assert f"{wasted / (wasted + 40):.1%} of the arithmetic is on padding" in cli("profile", "show", "p.twp").out


def test_every_tile_over_capacity_is_marked(open_report):
    with pytest.raises(PlanTooBig) as refusal:
        tw.compile(tw.parse("input x: f32[1024, 1024]\ny = relu(x)\noutput y"), tw.load_machine(tiles=4))
    page = open_report(refusal.value.profile)
    box = (heat := page.locator(".heat")).bounding_box()
    corners = [{"x": box["width"] / 2 + dx, "y": box["height"] / 2 + dy} for dx in (-40, 70) for dy in (-40, 70)]
    assert [pixel(heat, at) for at in corners] == [shade(page, "critical")] * 4
    expect(page.locator("#memory")).to_contain_text("4 of 4 tiles are over capacity")
    assert numbers(page.locator(".buffers td.number")) == [43_008, 1 << 20, 43_008 + (1 << 20)]
    expect(page.locator("#decisions")).to_contain_text("They alone need 8 tiles")
    expect(page.locator("#decisions summary").first).to_contain_text(re.compile(r"y\.owners.*the first option", re.S))

    with pytest.raises(PlanTooBig) as refusal:
        tw.compile(tw.parse("input x: f32[700, 700]\ny = x @ x\noutput y"), tw.load_machine(tiles=4), effort=0)
    expect(open_report(refusal.value.profile).locator("#decisions")).to_contain_text("y.grid")


def test_two_machines_are_compared_briefly_and_keep_the_selection(open_report, looped, streamed):
    page, summary = open_report(looped, streamed), summarise(streamed)
    expect(page.locator("#runs .figure")).to_have_text([f"{p.seconds * 1e9:,.0f}" for p in (looped, streamed)])
    first = page.locator("#contrasts > .scroll tr")
    expect(first.filter(has_text="clock")).to_contain_text(re.compile(r"1,500\s+1,000"))
    assert first.count() < 25 < page.locator("#contrasts details tr").count()
    page.get_by_text("Banks of DRAM").click()
    assert numbers(page.locator(".banks td:nth-child(2)")) == [bank["read"] for bank in summary["banks"]]
    expect(page.locator("#limits .bounds tr", has_text="DRAM")).to_contain_text(
        f"{summary['roofline']['demand']['dram']:,}"
    )

    page.click("[data-lines='8 8']")
    lane = page.locator(".lane").first
    lane.click(position=point(lane, 0.99, 0.505))
    page.get_by_role("link", name="Memory").click()
    page.wait_for_url(re.compile("tile=50"))
    page.reload()
    expect(page.locator(".source .marked button")).to_have_text("8")
    expect(page.locator("#tile-spans")).to_contain_text("This machine has only 4 tiles")


def test_going_to_a_tile_moves_the_view_and_the_address_keeps_it(open_report, looped):
    page = open_report(looped)
    lane, number = page.locator(".lane"), page.locator("#tile-number")
    for typed in ("70", "-3"):
        number.fill(typed)
        number.press("Enter")
    expect(page.locator("#tile-fault")).to_have_text("There is no tile -3: the tiles are 0 to 99.")
    page.click("#zoom-in")
    page.wait_for_url(re.compile("time="))
    zoomed = page.locator("#range").inner_text()
    page.reload()
    expect(page.locator("#range")).to_have_text(zoomed)
    expect(number).to_have_value("70")
    lane.hover(position=point(lane, 0.5, 0.5))
    expect(page.locator("#tooltip")).to_contain_text("tile 70")
    page.evaluate("location.hash = 'time=9_1e999&rows=x&tile=100&run=0&step=999&measure=<b>'")
    expect(page.locator("#range")).to_have_text(f"cycles 0 to {looped.cycles:,}")
    expect(number).to_have_value("")


def test_a_phone_pinches_and_taps(open_report, mesh):
    page = open_report(mesh, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for label in page.locator(".scale span").all():
        assert 0 <= (box := label.bounding_box())["x"] <= 390 - box["width"]
    lane, fingers = page.locator(".lane"), page.context.new_cdp_session(page)
    lane.tap(position=point(lane, 0.5, 5.4 / 16))
    expect(page.locator("#tooltip")).to_contain_text("tile 5 ")
    expect(page.locator("#tooltip")).to_be_visible()
    y = lane.bounding_box()["y"] + 200
    for kind, gap in (("touchStart", 40), ("touchMove", 60), ("touchMove", 80), ("touchEnd", 0)):
        touches = [{"x": 230 + side * gap, "y": y, "id": side + 1} for side in (-1, 1) if gap]
        fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
    page.wait_for_url(re.compile("time="))
    drawn(page)
    assert page.evaluate("view.time[1] - view.time[0]") == pytest.approx(mesh.cycles / 2)
    expect(page.locator("#tile-number")).to_have_value("5")


def test_the_keyboard_reaches_the_heat_maps(open_report, mesh):
    page = open_report(mesh)
    page.get_by_role("button", name="Fullest tile").focus()
    for key in ("Tab", "ArrowRight", "ArrowRight", "ArrowDown", "ArrowUp", "ArrowUp", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator(".reading").first).to_contain_text("tile 5 (x 1, y 1) · computing")


@pytest.mark.broad
def test_both_themes_pass_the_accessibility_check(open_report, mesh):
    pins = {"b.memory": "dram"}
    page = open_report(mesh, profile_of(tw.parse(PRODUCT), tw.load_machine("wormhole", "1x2"), 0, pins=pins))
    lane = page.locator(".lane").first
    lane.click(position=point(lane, 0.1, 0.1))
    page.evaluate(
        "document.querySelectorAll('details:not(.decision), .decision:first-child').forEach((d) => (d.open = 1))"
    )
    page.evaluate("['[data-lines]', '#steps [data-step]'].forEach((each) => document.querySelector(each).click())")
    drawn(page)
    light = pixel(lane, point(lane, 0.1, -0.03))
    assert Axe().run(page).response["violations"] == []
    page.emulate_media(color_scheme="dark")
    drawn(page), drawn(page)
    assert sum(pixel(lane, point(lane, 0.1, -0.03))[:3]) < sum(light[:3]) / 2
    assert Axe().run(page, options={"runOnly": ["color-contrast"]}).response["violations"] == []
