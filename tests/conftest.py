import gc
import json
import sys
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest

import tilewright as tw
from tilewright.cli import main
from tilewright.compiling.recipes import read_recipe
from tilewright.mid.emit.constraints import Constraints
from tilewright.ops import plugins
from tilewright.ops.catalogue import OPS
from tilewright.studies.ab import compile_pair


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def pytest_collection_finish():
    """The libraries and the collected tests never become garbage, so the collector need not keep scanning them."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def terminal_width(monkeypatch):
    """What is printed must not depend on the terminal that the tests run in."""
    monkeypatch.setenv("COLUMNS", "100")


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="session")
def published_mlp(examples):
    """The full-size MLP under its published recipe: separate, fused, and as `auto` has it."""
    constraints = Constraints({}, read_recipe(examples / "recipes/mlp-published.toml"))
    sides = ({"up.fusion": fusion} for fusion in ("off", "force"))
    return compile_pair(tw.load(examples / "mlp.tw"), tw.load_machine(), constraints, *sides, effort=0)


@pytest.fixture
def own_catalogue():
    """Forgets the ops that the test defines. Their routines stay, since prices are cached by those names."""
    with patch.dict(OPS), patch.dict(plugins._DEFINED), patch.dict(plugins._DIGESTS):
        yield


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["tilewright", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code, *capsys.readouterr())

    return call
