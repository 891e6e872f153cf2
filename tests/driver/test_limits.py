"""Input past a stated limit is refused with status 2, and a message that states the limit."""

from pathlib import Path

import pytest

from tilewright.frontend.data.structured_seeding import Seeder
from tilewright.frontend.language import syntax

MODEL = "dim N = 4, P = 1\ninput x: f32[N]\nh = x\nrepeat i in P { h = h + 1 }\noutput h\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (f"--dim N={2**40 + 1}", "limit of 1,099,511,627,776 elements"),
        (f"--dim N={2**33 + 1}", "limit of 8,589,934,592 elements for a tensor that is compiled"),
        (f"--dim N={2**33} --tiles 4", "does not fit: tile 0 needs"),
        (f"--dim N={2**63}", "must be an integer of 64 bits"),
        ("--effort 1e308", "from 0 to 1e+30"),
        ("--dim P=100001", "more than 100,000 times"),
        ("--machine wse2 --tiles 100000x100000", "do not fit in wse2, which has 750x994"),
        (f"--set tiles={2**21 + 1}", "limit of 2,097,152"),
    ],
)
def test_a_size_past_its_limit_is_refused(cli, options, cause):
    Path("m.tw").write_text(MODEL)
    status, _, err = cli("compile", "m.tw", *options.split())
    assert status == 2
    assert cause in err


@pytest.mark.parametrize("words", ["big", "m.tw --machine big", "m.tw --recipe big"])
def test_a_text_file_over_8_mib_is_refused(cli, words):
    Path("m.tw").write_text(MODEL)
    Path("big").write_text("#" * ((8 << 20) + 1))
    status, _, err = cli("compile", *words.split())
    assert status == 2
    assert "limit of 8 MiB" in err


def test_too_many_tokens_are_refused_at_the_first_one_past_the_limit(cli, monkeypatch):
    monkeypatch.setattr(syntax, "MAX_TOKENS", 10)
    Path("m.tw").write_text(MODEL)
    status, _, err = cli("compile", "m.tw")
    assert status == 2
    assert "m.tw:2:7: the program is longer than 10 tokens" in err


def test_loops_nested_too_deep_are_refused(cli):
    loops = "".join(f"repeat j{depth} in 1 {{\n" for depth in range(2000)) + "}\n" * 2000
    Path("m.tw").write_text(MODEL + loops)
    status, _, err = cli("compile", "m.tw")
    assert status == 2
    assert "nested more than 100 deep" in err


EXTREMES = {
    "5,000 digits": ("9" * 5000, "more than 64 bits"),
    "5,000 hexadecimal digits": ("0x" + "f" * 5000, "more than 64 bits"),
    "deep tables": ("{a=" * 3000 + "1" + "}" * 3000, "more than 100 deep"),
    "deep lists": ("[" * 3000 + "]" * 3000, "more than 100 deep"),
    "a key of 500 parts": ("{" + "a." * 500 + "a=1}", "more than 100 deep"),
    "a key of 300,000 parts": ("{" + "a." * 300_000 + "a=1}", "more than 100 deep"),
}


@pytest.mark.parametrize("kind", EXTREMES)
def test_toml_past_its_limits_is_refused_wherever_it_is_given(cli, kind):
    value, cause = EXTREMES[kind]
    Path("m.tw").write_text(MODEL)
    Path("t.toml").write_text(f"format = {value}")
    for option in ("--machine=t.toml", "--recipe=t.toml", f"--set=sram_bytes={value}"):
        status, _, err = cli("compile", "m.tw", option)
        assert (status, cause in err) == (2, True)


@pytest.mark.parametrize("option", ["--effort=", "--machine=", "--dim=N=", "--tiles=", "--pin=fusion=", "--data="])
def test_a_huge_argument_gets_a_short_message(cli, option):
    Path("m.tw").write_text(MODEL)
    status, _, err = cli("compile", "m.tw", option + "9" * 5000)
    assert (status, len(err) < 500) == (2, True)


@pytest.mark.parametrize(("length", "cause"), [(10**10, "limit of 8,589,934,592"), (2**33, "does not fit")])
def test_a_tensor_that_cannot_run_is_refused_before_it_is_seeded(cli, monkeypatch, length, cause):
    monkeypatch.setattr(Seeder, "values", lambda *_: pytest.fail("it was seeded"))
    Path("m.tw").write_text(f"input k: i32[{length}]\nparam t: f32[4]\ny = gather(t, k)\noutput y")
    for command in ("run m.tw", "ab m.tw", "compile m.tw --keys zipf"):
        status, _, err = cli(*command.split(), "--tiles", 2)
        assert (status, cause in err) == (2, True)


@pytest.mark.parametrize("machine", ["ipu21", "wse2"])
def test_reserved_bytes_need_not_be_whole_words(cli, machine):
    Path("m.tw").write_text("input x: f32[4, 64]\ny = sum(x, axis=0)\noutput y")
    words = ("run", "m.tw", "--machine", machine, "--tiles=4x1", "--pin=y.grid=4x1", "--effort=0", "--json")
    odd, whole = (cli(*words, "--set", f"reserved_bytes={count}").json for count in (1, 4))
    assert odd["check"]["passed"] and odd["program"] == whole["program"]
