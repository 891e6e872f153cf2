"""`make test-ttnn`: the real ttnn builds the scripts' configs and tensor specs, and has their calls."""

import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest
import ttnn_stand_in
from export_cases import CASES
from exported import MODELS, on_stand_in, seeded

import tilewright as tw

PYTHON = os.environ.get("REAL_TTNN")
pytestmark = pytest.mark.skipif(not PYTHON, reason="`make test-ttnn` runs it, with ttnn in an environment of its own")


def faults(folder):
    checker = Path(__file__).parents[1] / "support" / "real_ttnn.py"
    done = subprocess.run([PYTHON, checker, *sorted(folder.iterdir())], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    print("\n" + next(line for line in lines if line.startswith("checked:")))
    return [line for line in lines if line.startswith("fault:")]


def test_the_real_ttnn_takes_the_scripts(tmp_path):
    plans = [(load(), {"kernels": kernels}) for load in MODELS.values() for kernels in ("library", "stock")]
    plans += [(tw.parse(text), pins) for text, pins in CASES.values()]
    with mock.patch.object(ttnn_stand_in.bench, "calls", set()) as calls:
        for number, (graph, pins) in enumerate(plans):
            script = tw.export(graph, "wormhole", pins, effort=0, output=tmp_path / f"{number}.py")
            on_stand_in(script.text, seeded(graph), trace=False)[1].run()
    (tmp_path / "calls.txt").write_text("\n".join(sorted(calls)))
    assert faults(tmp_path) == []


def test_it_finds_what_the_real_ttnn_does_not_take(tmp_path):
    text = tw.export(MODELS["mlp"](), "wormhole", effort=0).text
    changes = {"in0_block_w=": "block_w=", "compute_kernel_config=": "kernel=", "ttnn.to_device": "ttnn.onto_device"}
    for number, change in enumerate(changes.items()):
        (tmp_path / f"{number}.py").write_text(text.replace(*change))
    cores = "ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(1, 0))])"
    shards = f"ttnn.ShardSpec({cores}, [32, 32], ttnn.ShardOrientation.ROW_MAJOR)"
    memory = f"ttnn.MemoryConfig(ttnn.TensorMemoryLayout.WIDTH_SHARDED, ttnn.BufferType.L1, {shards})"
    (tmp_path / "spec.txt").write_text(f"spec((32, 96), ttnn.bfloat16, ttnn.TILE_LAYOUT, {memory})")
    (tmp_path / "types.txt").write_text("call('relu', tensor, memory_config=ttnn.bfloat16)")
    found = {line.removeprefix("fault: ").partition(",")[0] for line in faults(tmp_path)}
    assert found == {"0.py", "1.py", "2.py", "spec.txt", "types.txt"}
