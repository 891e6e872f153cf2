"""Input past a stated limit is refused with status 2, and a message that states the limit."""

from pathlib import Path

import pytest

from tilewright.frontend.language import syntax

MODEL = "dim N = 4, P = 1\ninput x: f32[N]\nh = x\nrepeat i in P { h = h + 1 }\noutput h\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (f"--dim N={2**40 + 1}", "limit of 1,099,511,627,776 elements"),
        (f"--dim N={2**33 + 1}", "limit of 8,589,934,592 elements for a tensor that is compiled"),
        (f"--dim N={2**33} --tiles 4", "does not fit: tile 0 needs"),
        (f"--dim N={2**63}", "must be an integer of 64 bits"),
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
