"""Wrong input gives status 2, and a message that names the cause."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

FILES = {
    "m.tw": "dim T = 4\ninput x: f16[T, 16]\nparam w: f16[16, 16]\ny = x @ w\noutput y\n",
    "syntax.tw": "input x: f16[4]\ny = x + * 2\noutput y\n",
    "shapes.tw": "input x: f16[4, 3]\ny = x @ x\noutput y\n",
    "types.tw": "input x: f16[4]\ninput z: f32[4]\ny = x + z\noutput y\n",
    "f8.tw": "input x: f8[4, 4]\ny = x @ x\noutput y\n",
    "broken.toml": "name = \n",
    "sparse.toml": 'name = "mine"\n',
    "recipe.toml": '"y.grid" = "9x9x9"\n',
    "future.toml": "format = 2\n",
    "list.toml": '"y.grid" = [1, 1, 1]\n',
    "text.npz": "not an archive",
    "text.twp": "not an archive",
}
CASES = {
    "run absent.tw": "cannot read absent.tw",
    "run syntax.tw": r"syntax.tw:2:9: .*\n2 \| y = x \+ \* 2\n  \| +\^",
    "run shapes.tw": r"shapes.tw:2:\d+: .*\[4, 3\]",
    "run types.tw": r"types.tw:3:\d+: .*cast\(",
    "run f8.tw --machine wse2 --tiles 2x2": "wse2 has no f8",
    "run m.tw --dim Q=3": "`Q`.*T",
    "run m.tw --dim T=many": "must be an integer",
    "run m.tw --dim T=-1": "-1",
    "run m.tw --data absent.npz": "absent.npz",
    "run m.tw --data text.npz": "text.npz",
    "run m.tw --data lacking.npz": "`w`",
    "run m.tw --data misshapen.npz": r"`w`.*16, 15",
    "run m.tw --effort nan": "effort",
    "run m.tw --machine ipu": "did you mean `ipu21`",
    "run m.tw --machine broken.toml": "broken.toml is not valid TOML.*line 1",
    "run m.tw --machine sparse.toml": "sparse.toml.*missing required field",
    "run m.tw --tiles 2000": "do not fit in ipu21",
    "run m.tw --set sram=1": "no parameter `sram`",
    "run m.tw --pin y.grid": "KEY=VALUE",
    "run m.tw --pin y.grd=1": "did you mean `y.grid`",
    "run m.tw --tiles 2 --pin y.grid=4x1x1": "needs 4 tiles.*valid here",
    "run m.tw --tiles 2 --recipe recipe.toml": "the recipe asks for `y.grid=9x9x9`",
    "run m.tw --recipe future.toml": "recipe format 2",
    "run m.tw --recipe list.toml": "`y.grid` is not text",
    "run m.tw --timing-only --save-outputs y.npz": "no outputs to save",
    "run m.tw -o m.tw": "is an input of this command",
    "run m.tw -o y.npz --save-outputs y.npz": "two outputs of this command",
    "run m.tw --tiles 1 -o m.tw/p.twp": "cannot write m.tw/p.twp",
    "run m.tw --frobnicate": "No such option",
    "compile m.tw --tile 0": "add --emit low",
    "compile m.tw --tiles 2 --emit low --tile 2": "there is no tile 2",
    "compile m.tw --tiles 1 --save-recipe m.tw": "is an input of this command",
    "ab m.tw --tiles 2 --a y.grid=0": "3 positive numbers",
    "profile show absent.twp": "cannot read absent.twp",
    "profile show text.twp": "not a Tilewright profile",
    "profile show lacking.npz": "has no manifest.json",
    "profile query text.twp --tile a:b": "must be an integer",
    "machine show ipu21 --toml --json": "drop the other options",
}


@pytest.fixture(autouse=True)
def files(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    np.savez(tmp_path / "lacking.npz", x=np.ones((4, 16)))
    np.savez(tmp_path / "misshapen.npz", w=np.ones((16, 15)))


@pytest.mark.parametrize("command", CASES)
def test_wrong_input_gives_status_2_and_its_cause(cli, command):
    status, out, err = cli(*shlex.split(command))
    assert (status, out) == (2, "")
    assert re.search(CASES[command], err, re.DOTALL), err
    assert Path("m.tw").read_text() == FILES["m.tw"]


def test_an_error_does_not_pass_control_characters_to_the_terminal(cli):
    Path("escape.tw").write_text("input x: f16[4] \x1b[31m\n")
    status, _, err = cli("run", "escape.tw")
    assert status == 2
    assert "\x1b" not in err


def test_a_plan_that_does_not_fit_leaves_a_memory_profile_and_says_where(cli):
    status, _, err = cli("run", "m.tw", "--tiles", 1, "--dim", "T=100000")
    assert status == 2
    assert "the plan does not fit: tile 0 needs" in err
    path = re.search(r"saved as (\S+)", err)[1]
    summary = cli("profile", "show", path, "--json").json
    assert summary["cycles"] is None
    assert f"{summary['peak_tile_bytes']:,}" in err
    assert summary["memory"]["live_at_peak"][0]["name"] == "x"
    assert "did not fit" in cli("profile", "show", path).out
    assert cli("profile", "query", path, "--json").json["rows"] == []
    assert "did not fit" in cli("profile", "diff", path, path).err
