"""Exports a language model from Hugging Face with its past keys and values, for onnx_decoder.py.

    python benchmarks/export_decoder.py distilbert/distilgpt2 FOLDER

Run it in an environment of its own: pip install torch==2.13.0 transformers onnx onnxscript
"""

import sys
from pathlib import Path

import torch
import transformers


class WithPast(torch.nn.Module):
    """Takes and returns the cache as a flat list: a key and a value for each layer."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, past: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return [logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]


def main(name: str, folder: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    ids = torch.arange(8)[None]
    with torch.no_grad():
        layers = model(ids[:, :5], use_cache=True).past_key_values.layers
    past = [tensor.contiguous() for layer in layers for tensor in (layer.keys, layer.values)]
    caches = [f"{layer}.{part}" for layer in range(len(layers)) for part in ("key", "value")]
    torch.onnx.export(
        WithPast(model).eval(),
        (ids[:, 5:].clone(), torch.ones_like(ids), ids[:, 5:].clone(), past),
        folder / "model.onnx",
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{c}" for c in caches)],
        output_names=["logits", *(f"present.{cache}" for cache in caches)],
        dynamic_shapes=({1: "tokens"}, {1: "total"}, {1: "tokens"}, [{2: "past"}] * len(past)),
        opset_version=23,
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
