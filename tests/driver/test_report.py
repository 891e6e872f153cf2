"""The report page, as a reader meets it in Chromium."""

import dataclasses
from pathlib import Path

import msgspec
import numpy as np
import pytest
from pages import drawn, pixel, point, profile_of
from playwright.sync_api import expect

import tilewright as tw
from tilewright.compiling.compiler import PlanTooBig
from tilewright.report import maps, render_report, timeline
from tilewright.report.area import area_of
from tilewright.report.packing import pack
from tilewright.runtime.timing import spans

EXAMPLES = Path(__file__).parents[2] / "examples"
MARKUP = "</script><img src=x onerror=alert(1)><!--"
LOOP = "input x: f16[8, 64]\nh = x\nrepeat i in 20 {\n    h = gelu(h - mean(h, axis=0))\n}\noutput h\n"


@pytest.fixture(scope="module")
def pair():
    graph, recipe = tw.load(EXAMPLES / "mlp.tw"), EXAMPLES / "recipes/mlp-published.toml"
    return [profile_of(graph, recipe=recipe, pins={"up.fusion": fusion}) for fusion in ("off", "force")]


@pytest.fixture(scope="module")
def mesh():
    return profile_of(tw.load(EXAMPLES / "knn.tw"), tw.load_machine("wse2", tiles="4x4"))


def test_the_mlp_pair_explains_itself(open_report, pair):
    page = open_report(*pair)
    expect(page.locator("h1")).to_contain_text(f"{abs(pair[1].cycles - pair[0].cycles):,} simulated cycles")
    cards = page.locator("#findings .card")
    expect(cards.filter(has_text="(sum+add+gelu)")).to_contain_text("inherits the shards of sum")
    move = cards.filter(has_text="(move)").filter(has_text="act = gelu")
    expect(move).to_contain_text("waiting")
    assert move.locator("rect.wait").count()
    move.get_by_role("button").click()
    expect(page.locator("#range")).not_to_contain_text("cycles 0 ")
    expect(page.locator(".source .marked")).to_contain_text("act = gelu")
    page.locator("summary", has_text="x.storage").first.click()
    expect(page.locator("details[open]").get_by_text("Rejected:").first).to_be_visible()
    expect(page.locator("#memory")).to_contain_text(f"{pair[0].tile_bytes.max():,} of 638,976 bytes")


def test_runs_on_different_clocks_are_compared_by_time(open_report, cli):
    graph = tw.parse(LOOP)
    a = profile_of(graph, tw.load_machine(tiles=2, settings={"clock_hz": 1e9}))
    b = profile_of(graph, tw.load_machine(tiles=2, settings={"clock_hz": 2.5e8, "call_cycles": 0}))
    assert b.cycles < a.cycles < 2 * b.cycles
    gap = 4 * b.cycles - a.cycles
    a.save("a.twp"), b.save("b.twp")
    assert f"B is {gap / 1e3:.0f} us ({gap / a.cycles:.2%}) slower" in cli("profile", "diff", "a.twp", "b.twp").out
    diff = cli("profile", "diff", "a.twp", "b.twp", "--json").json
    assert (diff["a"]["seconds"], diff["delta_seconds"]) == pytest.approx((a.cycles / 1e9, gap / 1e9))

    page = open_report(a, b)
    expect(page.locator("h1")).to_contain_text(f"B is {gap:,} simulated ns slower")
    expect(page.locator("#difference .total .main")).to_have_text(f"+{gap:,}")
    expect(page.locator("#range")).to_have_text(f"ns 0 to {4 * b.cycles:,}")
    lanes = page.locator(".lane").all()
    assert [pixel(lane, point(lane, 0.75, 0.25))[3] > 0 for lane in lanes] == [False, True]


def test_zoom_and_pan(open_report, mesh):
    page = open_report(mesh)
    lane, shown, whole = page.locator(".lane"), page.locator("#range"), f"cycles 0 to {mesh.cycles:,}"
    expect(shown).to_have_text(whole)
    lane.hover(position=point(lane, 0.5, 0.5))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(shown).not_to_have_text(whole)
    page.mouse.down()
    page.mouse.move(1270, 400)
    page.mouse.up()
    expect(shown).to_contain_text("cycles 0 to")
    expect(page.locator("#tile-number")).to_have_value("")
    page.click("#reset")
    expect(shown).to_have_text(whole)
    page.click("#rows-in")
    lane.hover(position=point(lane, 0.5, 0.1))
    expect(page.locator("#tooltip")).to_contain_text("tile 6 ")


def test_hover_selection_and_source_agree_with_the_profile(open_report, mesh):
    page = open_report(mesh)
    lane, recorded = page.locator(".lane"), mesh.spans
    own = np.flatnonzero(recorded["tile"] == 5)
    span = own[recorded["cycles"][own].argmax()]
    start, cycles, step = recorded["start"][span], recorded["cycles"][span], mesh.manifest.steps[recorded["step"][span]]
    lane.click(position=point(lane, (start + cycles / 2) / mesh.cycles, 5.4 / 16))
    expect(page.locator("#tooltip")).to_contain_text(
        f"tile 5 (x 1, y 1): computing for {cycles:,} cycles from {start:,}"
    )
    expect(page.locator("#tile-spans tr")).to_have_count(1 + len(own))
    expect(page.locator(".source .marked button")).to_have_text([str(line) for line in sorted(step.lines)])


def test_a_source_line_picks_out_its_spans_in_both_runs(open_report, pair):
    page = open_report(*pair)
    lanes = page.locator(".lane").all()

    def colours(time_share):
        return [pixel(lane, point(lane, time_share, 0.5)) for lane in lanes]

    up, down = colours(0.2), colours(0.8)
    page.locator(".source tr", has_text="down = ").click()
    drawn(page)
    assert all(faded != before for faded, before in zip(colours(0.2), up, strict=True))
    assert colours(0.8) == down


def test_a_mesh_has_a_map_of_its_links(open_report, mesh):
    page = open_report(mesh)
    links = page.locator("[data-map=links]")
    box = links.bounding_box()
    links.click(position={"x": box["width"] / 2 - 10, "y": 50})
    row = mesh.query("links", tile=1)
    expect(page.locator("#tooltip")).to_contain_text(f"{row['direction'][0]}: {row['words'][0]:,} words")
    expect(page.locator("#tile-number")).to_have_value("1")


def test_merged_passes_are_one_block(open_report, monkeypatch):
    monkeypatch.setattr(spans, "DETAILED_SPANS", 1)
    profile = profile_of(tw.parse(LOOP), tw.load_machine(tiles=4))
    assert len(timeline.merged_blocks(profile.spans)) == 1
    page = open_report(profile)
    lane = page.locator(".lane")
    lane.click(position=point(lane, 0.6, 0.1))
    expect(page.locator("#tooltip")).to_contain_text("passes 1 onwards, merged")
    expect(page.locator("#tile-spans")).to_contain_text("19, merged")


def test_a_large_machine_is_summarised_and_keeps_the_critical_path(open_report, pair, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_ROWS", 64)
    monkeypatch.setattr(maps, "MAX_CELLS_A_SIDE", 10)
    shown = timeline.shown_tiles(pair[0], area_of(pair[0]))
    assert len(shown) <= 64 and set(pair[0].path["tile"]) <= set(shown)
    page = open_report(pair[0])
    expect(page.locator(".sampled")).to_contain_text(f"{len(shown)} of the 1,472 tiles, with all of those")
    expect(page.locator("#maps")).to_contain_text("Summarised")


def test_names_and_source_stay_text(open_report):
    source = f"# {MARKUP}\ninput x: f16[8, 64]\n`{MARKUP}` = gelu(x - mean(x, axis=0))\noutput `{MARKUP}`\n"
    plain = profile_of(tw.parse(source), tw.load_machine(tiles=4))
    steps = tuple(msgspec.structs.replace(step, name=MARKUP) for step in plain.manifest.steps)
    model = msgspec.structs.replace(plain.manifest.model, name=f"</title>{MARKUP}")
    manifest = msgspec.structs.replace(plain.manifest, steps=steps, model=model, notices=(MARKUP,))
    page = open_report(dataclasses.replace(plain, manifest=manifest), plain)
    lane = page.locator(".lane").first
    lane.click(position=point(lane, 0.5, -0.05))
    for selector in ("#tooltip", "#tile-spans", ".source", "#difference", "#steps", "#runs", "#step"):
        expect(page.locator(selector)).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2


def test_a_plan_that_does_not_fit_shows_its_memory(open_report, mesh):
    with pytest.raises(PlanTooBig) as refusal:
        tw.compile(tw.parse("input x: f32[1024, 1024]\ny = relu(x)\noutput y"), tw.load_machine(tiles=2))
    for others in ((), (mesh,)):
        page = open_report(refusal.value.profile, *others)
        expect(page.locator("h1")).to_contain_text("does not fit")
        expect(page.locator(".lane")).to_have_count(len(others))
        expect(page.locator("#memory")).to_contain_text("Live at the peak")


def test_columns_survive_packing(open_report, mesh):
    columns = {"none": [], "same": [7, 7], "signed": [-300, 5], "full": [0, 2**32 - 1], "wide": [1, 2**40 + 3]}
    packed = pack({name: np.array(column, np.int64) for name, column in columns.items()})
    read = "async (packed) => Object.values(await unpack(packed)).map((column) => [...column])"
    assert open_report(mesh).evaluate(read, packed) == list(columns.values())


def test_three_profiles_are_refused(mesh, tmp_path):
    with pytest.raises(tw.Error, match="one profile or two"):
        (tmp_path / "report.html").write_bytes(render_report([mesh] * 3))
