"""Runs exported scripts on the stand-in for ttnn: `python tests/support/exported.py SCRIPT.py [ITS OPTIONS]`."""

import sys
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from unittest import mock

import numpy as np
import ttnn_stand_in as ttnn
from small_models import minilm_like

import tilewright as tw
from tilewright.frontend.data.binding import bind

EXAMPLES = Path(__file__).parents[2] / "examples"


def imported(text):
    script = ModuleType("script")
    with mock.patch.dict(sys.modules, ttnn=ttnn):
        exec(compile(text, "script.py", "exec"), vars(script))
    return script


@contextmanager
def plugged_in(chip="wormhole", grid=None):
    card = ttnn.CARDS[chip]
    with mock.patch.object(ttnn.bench, "card", card._replace(grid=grid or card.grid)), np.errstate(all="ignore"):
        yield


def seeded(graph, seed=0):
    return dict(bind(graph, None, seed).values)


def on_stand_in(text, arrays, trace=True):
    """The script, and its model on a device of the card that it is for."""
    script = imported(text)
    with plugged_in(script.CHIP, script.GRID):
        device = ttnn.open_device(device_id=0, trace_region_size=script.TRACE_BYTES)
        return script, script.Model(device, script.Data(arrays=arrays), trace)


def distance(found, expected):
    """In the 2-norm, as a share of the expected values. Entries that are the same count for nothing."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    assert found.shape == expected.shape
    differs = (found != expected) & ~(np.isnan(found) & np.isnan(expected))
    size = np.linalg.norm(expected[np.isfinite(expected)])
    return np.nan_to_num(np.linalg.norm(found[differs] - expected[differs]) / (size or 1), nan=np.inf)


def errors(graph, text, data=None, trace=True):
    """The worst distance from Tilewright's reference: of the script's outputs, and of the script's own reference."""
    data = data or seeded(graph)
    script, model = on_stand_in(text, data, trace)
    expected = tw.evaluate(graph, data)
    with np.errstate(all="ignore"):
        results = model.run(), script.reference(model.data)[0]
    return tuple(
        max([0, *(distance(own[name], each) for name, each in expected.items() if each.size)]) for own in results
    )


def example(name, types=None, **dims):
    return tw.load(EXAMPLES / f"{name}.tw", dims, types=types)


# The models that an export is for, small enough for NumPy. Each gives a graph.
MODELS = {
    "mlp": lambda: example("mlp-bfp8", T=100, D=192, H=528),
    "minilm": lambda: tw.load(minilm_like(layers=1)),
    "minilm in 16 bits": lambda: tw.load(minilm_like(layers=1), float16=True),
    "janus": lambda: example("janus", {"W": "bfp8", "QKV": "bfp8"}, T=96, D=128, HEADS=2, H=256, L=2, PATCH=96),
    "llama": lambda: example("llama", L=2, V=128, D=192, H=256, HEADS=3, KV_HEADS=1, S=64),
    "llama for 32 users": lambda: example("llama-serving", L=2, V=128, D=256, H=256, HEADS=4, KV_HEADS=2, S=64),
}


if __name__ == "__main__":
    script = imported(Path(sys.argv[1]).read_text(encoding="utf-8"))
    with plugged_in(script.CHIP, script.GRID):
        sys.exit(script.main(sys.argv[2:]))
