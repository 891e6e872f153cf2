"""The f32 embedding from `transformers`. Run by siglip_accuracy.py, in an interpreter that has PyTorch."""

import sys

import numpy as np
import torch
from transformers import SiglipVisionModel

model, pixels, output = sys.argv[1:]
with torch.no_grad():
    tower = SiglipVisionModel.from_pretrained(model, dtype=torch.float32)
    np.save(output, tower(pixel_values=torch.from_numpy(np.load(pixels)["pixel_values"])).pooler_output.numpy())
