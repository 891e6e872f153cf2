"""SigLIP in FP8, simulated on its real weights and a photograph, against the f32 model from `transformers`."""

import os
import tempfile
from pathlib import Path

import numpy as np
from harness import Missing, example, process_seconds, published

import tilewright as tw
from tilewright.frontend.data.binding import load_data

MODEL = "google/siglip-so400m-patch14-384"
SIDE = 384


def photograph(side=SIDE):
    """scikit-learn's `china.jpg` (by danielbuechele, CC BY 2.0), prepared as the model's own processor does."""
    from PIL import Image
    from sklearn.datasets import load_sample_image

    image = Image.fromarray(load_sample_image("china.jpg")).resize((side, side), Image.Resampling.BICUBIC)
    return (np.asarray(image, np.float32) / 127.5 - 1).transpose(2, 0, 1)[None]


def measure():
    from huggingface_hub import hf_hub_download

    if not (python := os.environ.get("TORCH_PYTHON")):
        raise Missing("set TORCH_PYTHON to an interpreter that has torch and transformers")
    with tempfile.TemporaryDirectory() as folder:
        pixels, reference = Path(folder, "pixels.npz"), Path(folder, "reference.npy")
        np.savez(pixels, pixel_values=photograph())
        process_seconds([python, Path(__file__).with_name("siglip_reference.py"), MODEL, pixels, reference])
        expected, data = np.load(reference)[0], load_data([hf_hub_download(MODEL, "model.safetensors"), pixels])
        program = tw.compile(example("siglip"), recipe=published("siglip"), effort=0)
        first, second = (tw.run(program, data) for _ in range(2))
    found = first.outputs["embedding"][0].astype(np.float64)
    cosine = found @ expected / np.linalg.norm(found) / np.linalg.norm(expected)
    differing = np.count_nonzero(first.outputs["embedding"] != second.outputs["embedding"])
    clipped = sum(first.profile.manifest.clipped.values())
    yield f"Their cosine is {cosine:.5f}. Casts clip {clipped} values, and two runs differ in {differing} elements."
