"""Each command on the page gives the figure shown beside it."""

import shlex
import subprocess
from pathlib import Path

import pytest
from pages import TOWER, number
from playwright.sync_api import expect

import tilewright as tw
from tilewright.studies.whatif import saved

AWKWARD = "it's a $(model) <b>"


def words_of(command):
    """As a shell reads them."""
    listed = subprocess.run(["sh", "-c", f"printf '%s\\0' {command}"], check=True, capture_output=True, text=True)
    return listed.stdout.split("\0")[:-1]


def printed_by(cli, runnable):
    """Runs a command of the page, checks what the page says that it prints, and gives those cycles."""
    program, *words = words_of(runnable.locator("code").text_content())
    status, out, err = cli(*words)
    assert (program, status) == ("tilewright", 0), err
    figure = runnable.locator(".prints").text_content()
    assert figure in out.splitlines()[0]
    return number(figure)


@pytest.fixture
def reported(cli, open_report):
    def report(source, *options, model="model.tw", file="run.twp", **device):
        Path(model).write_text(source)
        assert cli("run", model, *options, "--timing-only", "-o", file).status == 0
        assert cli("profile", "report", file, "-o", "report.html").status == 0
        return tw.load_profile(file), open_report(**device)

    return report


@pytest.mark.parametrize(
    "options",
    [
        pytest.param("--tiles 4 --pin fusion=off --effort 0.1", marks=pytest.mark.broad),
        pytest.param("--machine wormhole --tiles 2x2 --pin fusion=off", marks=pytest.mark.broad),
        pytest.param("--machine wse2 --tiles 4x4 --set call_cycles=9 --pin up1.grid=4x2x1", marks=pytest.mark.broad),
    ],
)
def test_every_suggestion_and_best_rival_gives_its_change(cli, reported, options):
    profile, page = reported(TOWER, *shlex.split(options))
    before = Path("run.twp").read_bytes()
    assert printed_by(cli, page.locator(".command .runnable")) == profile.cycles
    suggestions = page.locator(".suggestion").all()
    for suggestion in suggestions:
        change = number(suggestion.locator(".change").text_content())
        assert printed_by(cli, suggestion.locator(".runnable")) - profile.cycles == change
    rivals = page.locator(".decision", has=page.locator(".offer[open] .runnable")).all()
    for decision in rivals:
        change = printed_by(cli, decision.locator(".offer[open] .runnable")) - profile.manifest.estimate
        assert change == number(decision.locator(".offer[open] .change").text_content())
        assert change == number(decision.locator(".rival").text_content().partition("estimated at")[2])
    assert suggestions and any("\u00d7 " in each.locator("summary").first.text_content() for each in rivals)
    assert Path("run.twp").read_bytes() == before


def test_names_stay_whole_in_a_copied_command(cli, reported):
    source = f"input x: f16[64, 64]\n`{AWKWARD}` = x @ x\ny = gelu(`{AWKWARD}`)\noutput y\n"
    names = {"model": f"{AWKWARD}.tw", "file": f"{AWKWARD}.twp", "permissions": ["clipboard-read", "clipboard-write"]}
    _, page = reported(source, "--tiles", 4, "--pin", f"{AWKWARD}.grid=4x1x1", "--effort", 0.1, **names)
    decision = page.locator(".decision", has_text=f"{AWKWARD}.grid")
    expect(decision.locator("summary").first).to_contain_text("4x1x1 (rows 4)")
    decision.locator("summary").first.click()
    rival = decision.locator(".offer[open]")
    rival.get_by_role("button", name="Copy the command").click()
    copied = words_of(page.evaluate("navigator.clipboard.readText()"))
    assert copied[2] == f"{AWKWARD}.tw" and copied[-1].startswith(f"{AWKWARD}.grid=")
    assert printed_by(cli, rival.locator(".runnable"))
    assert page.locator("main b", has_text="model").count() == 0


def test_a_rough_price_promises_no_figure(reported):
    _, page = reported(TOWER, "--tiles", 4, "--effort", 0.1)
    rough = page.locator(".offer", has_text="roughly")
    assert rough.count() and not rough.locator(".prints").count()


def test_a_run_that_cannot_be_repeated_leads_with_estimates_and_says_so(cli, reported, monkeypatch):
    monkeypatch.setattr(saved, "MOST_SPANS", 0)
    profile, page = reported(TOWER, "--tiles", 4, "--pin", "up1.grid=1x1x1", "--effort", 0.1)
    expect(page.locator("#next")).to_contain_text("Nothing was simulated")
    first = page.locator(".suggestion").first
    expect(first.locator("summary")).to_contain_text("estimated")
    change = number(first.locator(".change").text_content())
    assert printed_by(cli, first.locator(".runnable")) - profile.manifest.estimate == change < 0
