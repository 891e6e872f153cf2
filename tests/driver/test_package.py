"""What an installation gives its user."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

import tilewright as tw

ROOT = Path(__file__).parents[2]
LEVELS = ("base", "ops", "machine", "frontend", "mid", "low", "runtime", "driver", "examples")


def test_the_wheel_holds_every_source_and_data_file(tmp_path):
    tree = tmp_path / "tree"
    for level in LEVELS:
        shutil.copytree(ROOT / level, tree / level, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    sources = [path.relative_to(tree).as_posix() for path in tree.rglob("*") if path.is_file()]
    for path in (ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICEN[CS]E*")):
        shutil.copy(path, tree)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, tree]
    built = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert built.returncode == 0, built.stdout + built.stderr
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {f"tilewright/{source.removeprefix('driver/')}" for source in sources}


def test_the_python_api_runs_a_model_from_its_file_to_its_profile(tmp_path):
    (tmp_path / "m.tw").write_text("dim T = 9\ninput x: f16[T, 2]\nparam w: f16[2, 2]\ny = relu(x @ w)\noutput y")
    graph, data = tw.load(tmp_path / "m.tw", dims={"T": 1}), {"x": [[1.0, 2]], "w": [[1.0, -3], [2, 1]]}
    result = tw.run(tw.compile(graph, tw.load_machine("wse2", tiles="4x4"), pins={"fusion": "off"}), data)
    assert result.outputs["y"].dtype == np.float16
    assert result.outputs["y"].tolist() == tw.evaluate(graph, data)["y"].tolist() == [[5, 0]]
    result.profile.save(tmp_path / "a.twp")
    assert tw.load_profile(tmp_path / "a.twp").cycles == result.cycles > 0


def test_starting_the_command_imports_nothing_that_only_some_runs_need():
    script = (
        "import sys, tilewright.cli.commands\n"
        "print(*{'numba', 'scipy', 'onnx', 'networkx', 'ml_dtypes'} & set(sys.modules))"
    )
    assert not subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.strip()
