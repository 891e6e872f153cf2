import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.machine.loading import machine_path
from tilewright.ops import plugins
from tilewright.ops.plugins.counting import passes_of

pytestmark = pytest.mark.usefixtures("own_catalogue")

PLUGIN = """\
import numpy as np
import tilewright as tw

@tw.op("()->()", reference=lambda x, by: by * x**3, law="{law}")
def cube(x, *, by=1.0):
    return {body}
"""
MODEL = "dim N = 16\ninput x: f32[N, 8]\nparam w: f32[8, 8]\nup = x @ w\ny = cube(up, by=-2)\noutput y"


def write(name="cubes.py", law="3 * n", body="x * x * x * by"):
    Path(name).write_text(PLUGIN.format(law=law, body=body))
    Path("m.tw").write_text(MODEL)
    return "m.tw", "--plugin", name, "--tiles", 4, "--effort", 0


def in_a_new_process(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def checked(text, machine="ipu21", tiles=4, **pins):
    program = tw.compile(tw.parse(f"{text}\noutput y"), tw.load_machine(machine, tiles), pins, effort=0)
    result = tw.run(program, check=True)
    assert result.check.passed, result.check.failures
    return result


def kernels(result):
    return set(result.profile.query(by="kernel")["kernel"])


@pytest.fixture
def ops(own_catalogue):
    @tw.op("(),()->()", reference=lambda x, a: x + np.sin(a * x) ** 2)
    def snake(x, a):
        x += np.square(np.sin(a * x))  # in place, which must not reach the simulator's own arrays
        return x

    @tw.op("(n),(n)->(n)", reference=lambda x, g, eps: g * x / (np.linalg.norm(x, axis=1)[:, None] + eps))
    def unit(x, g, *, eps=1e-6):
        return x / (np.sqrt((x * x).sum(-1, keepdims=True)) + eps) * g

    @tw.op("(d),(d)->()", reference=lambda a, b: np.linalg.norm(a - b, 1, axis=1), join="sum")
    def manhattan(a, b):
        return np.abs(a - b).sum(-1)

    @tw.op("(n)->()", reference=lambda x: np.linalg.norm(x, np.inf, axis=1), join="max")
    def peak(x):
        return np.abs(x).max(-1)

    @tw.op("(n)->(2)", reference=lambda x: np.sort(x)[:, [0, -1]], types=("i32", "f32"))
    def span(x):
        return np.stack([x.min(-1), x.max(-1)], -1)

    @tw.op("(3),(n)->(3,n)", reference=lambda a, b: np.einsum("bi,bj->bij", a, b) > 0, result="bool")
    def agree(a, b):
        return np.sign(a)[:, :, None] * np.sign(b)[:, None] > 0


DECLARED = "input x: f32[37, 40]\nparam w: f32[40, 40]\nparam g: f32[40]\nup = x @ w\n"
USES = {
    "elementwise": "y = snake(snake(up, g), 0.5) + snake(1, 2)",
    "rows": "y = relu(unit(up, g, eps=0.25))",
    "pairs": "y = tanh(manhattan(up[:, None], w) / 50)",
    "to a scalar": "y = peak(reshape(up, [-1]))",
    "fixed length": "y = span(cast(transpose(up) * 9, i32))",
    "two core axes": "y = agree(up[:, :3], g)",
    "in a loop": "y = up\nrepeat i in 2 {\ny = unit(y, snake(w[i], g)) * peak(y)[:, None]\n}",
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "machine", ["ipu21", *(pytest.param(m, marks=pytest.mark.broad) for m in ("wse2", "wormhole"))]
)
def test_each_kind_of_op_is_planned_and_checked(ops, use, machine):
    assert checked(DECLARED + USES[use], machine).check.outputs["y"].relative_error < 0.02


def test_fusing_an_op_changes_no_bit(ops):
    text = DECLARED.replace("f32", "f16") + "y = unit(snake(up, g), g)"
    fused, separate = (checked(text, **{"up.grid": "4x1x1", "fusion": fusion}) for fusion in ("force", "off"))
    assert any(name.endswith("+snake+unit") for name in kernels(fused)) and {"snake", "unit"} <= kernels(separate)
    assert np.array_equal(fused.outputs["y"], separate.outputs["y"])
    assert fused.cycles < separate.cycles


def test_only_a_join_lets_a_plan_cut_a_core(ops):
    pairs = "input a: f16[6, 1, 64]\ninput b: f16[5, 64]\ny = relu(manhattan(a, b))"
    assert "sum+relu" in kernels(checked(pairs, **{"y.1.grid": "2x1x2", "fusion": "force"}))
    with pytest.raises(tw.Error, match="1x1x2"):
        checked("input x: f32[4, 64]\ny = span(x)", **{"y.grid": "1x1x2"})


@pytest.mark.broad
def test_an_op_streams_through_dram(ops):
    result = checked(
        "input a: f32[100, 1, 64]\nparam b: f32[70, 64]\ny = manhattan(a, b)", "wormhole", **{"y.passes": 12}
    )
    assert max(step.passes for step in result.profile.manifest.steps if step.name == "manhattan") > 1


def test_wrong_arithmetic_fails_the_check(cli):
    status, out, _ = cli("run", *write(body="x * x * x * by * 1.001"))
    assert status == 1 and "`y` (cube)" in out


def test_a_machines_law_comes_before_the_ops_own(cli):
    def cycles(*words):
        steps = cli("run", *words, "--pin", "fusion=off", "--pin", "y.owners=4x1", "--json").json["steps"]
        return next(step["longest"] for step in steps if step["name"] == "cube")

    own = cycles(*write(law="3 * n"))
    assert cycles(*write(law="13 * n")) == own + 10 * 32
    law = '\n[laws.cube]\nops = ["cube"]\nlaunch = 0\nwork = "1000 * n"\nbasis = "measured"\n'
    Path("chip.toml").write_text(machine_path("ipu21").read_text() + law)
    assert cycles(*write(), "--machine", "chip.toml") == 32_000 + tw.load_machine().call_cycles
    assert cli("ab", *write(), "--json").json["outputs_identical"]
    assert "unknown name `m`" in cli("run", *write(law="3 * m")).err


def test_without_a_law_the_calls_are_counted():
    def function(x, g):
        first, _ = np.split(x, 2, -1)
        return np.where(x > 0, np.exp(x), g) / np.sqrt(np.sum(first * first, -1, keepdims=True))

    passes = passes_of(function, [np.ones((1, 8), np.float32)] * 2, {}, 8)
    expected = {"arithmetic": 2.5, "exp": 1, "div": 1, "reduce": 0.5, "sqrt": 1 / 8}
    assert {names[0]: count for names, count in passes.items()} == expected


@pytest.mark.broad
def test_other_processes_need_no_plugin(cli):
    words = write()
    assert cli("run", *words, "-o", "m.twp").status == 0
    rows = cli("sweep", *words, "--vary", "N=8,16", "--workers", 1, "--json").json["rows"]
    assert [row["status"] for row in rows] == ["ok", "ok"]
    program = tw.compile(tw.parse(MODEL), tw.load_machine(tiles=4), effort=0)
    Path("program.pickle").write_bytes(pickle.dumps(program))
    Path("cubes.py").unlink()
    printed = in_a_new_process(
        "import pickle, tilewright as tw\n"
        "from tilewright.cli.commands import app\n"
        "for words in ('show m.twp -v', 'report m.twp', 'export m.twp', 'diff m.twp m.twp', 'query m.twp'):\n"
        "    app(['profile', *words.split()], standalone_mode=False)\n"
        "result = tw.run(pickle.load(open('program.pickle', 'rb')), check=True)\n"
        "print(result.cycles, result.check.passed)"
    )
    assert "cube" in printed and printed.endswith(f"{tw.run(program).cycles} True\n")
    assert "--plugin cubes.py" in Path("m.html").read_text()


def test_an_installed_plugin_is_found_by_its_entry_point(cli, monkeypatch):
    write("installed_cubes.py")
    Path("cubes-1.0.dist-info").mkdir()
    Path("cubes-1.0.dist-info/METADATA").write_text("Name: cubes\nVersion: 1.0\n")
    Path("cubes-1.0.dist-info/entry_points.txt").write_text("[tilewright.ops]\ncubes = installed_cubes\n")
    assert "unknown function `cube`" in cli("compile", "m.tw").err
    monkeypatch.syspath_prepend(Path.cwd())
    plugins._load_installed.cache_clear()
    assert cli("run", "m.tw", "--tiles", 4, "--json").json["check"]["passed"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x * x * x * by", "x.nothing", "cubes.py:6: the op `cube` raised AttributeError"),
        ("x * x * x * by", "x.sum()", r"it gave float32\[\], and `\(\)->\(\)` needs"),
        ("x**3", "x**power", "cubes.py:4: the reference of `cube` raised NameError"),
        ("return", "return (", "the plug-in raised SyntaxError"),
        ("@", "", "defines no op"),
        ("def cube", "def gelu", "cubes.py:4: .*has an op or a kernel of that name"),
        ('"()->()"', '"i->i"', "is not a signature"),
        ('"()->()"', '"(),()->()"', "has 2 operands, and its function 1"),
        ('"()->()"', '"(n)->(m)"', "cannot have `m` there"),
        ('"()->()"', '"(3)->()"', r"m.tw:5.*cannot take f32\[16, 8\]"),
        ("law=", "join='sum', law=", "cannot be joined"),
        ("law=", "types=['bfp8'], law=", "it cannot take"),
        ("law=", "types='f16', law=", "`cube` needs f16, not f32"),
        ("by=1.0", "by", "needs a default"),
        ("by=1.0", "axis=1", "cannot be called `axis`"),
    ],
)
def test_a_faulty_plugin_gets_a_clear_error(cli, old, new, message):
    words = write()
    Path("cubes.py").write_text(Path("cubes.py").read_text().replace(old, new))
    status, _, error = cli("run", *words)
    assert status == 2 and re.search(message, error), error


def test_two_files_may_not_define_one_op(cli):
    assert "cubes.py has defined it already" in cli("compile", *write(), *write("more.py", law="n")[1:3]).err
    assert "cannot read the plug-in" in cli("compile", "m.tw", "--plugin", "absent.py").err
