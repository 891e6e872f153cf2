"""Exports a small ViT and a small GPT-2 with random weights, by both of PyTorch's exporters, into a folder.

Run it in an environment of its own: pip install torch==2.13.0 transformers onnx onnxscript
"""

import sys
from pathlib import Path

import torch
import transformers


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(model: torch.nn.Module, inputs: dict[str, torch.Tensor], stem: Path) -> None:
    with torch.no_grad():
        for parameter in model.parameters():  # biases start at 0 and scales at 1, which would hide a dropped one
            parameter += 0.05 * torch.randn_like(parameter)
    wrapped, names = FirstOutput(model, list(inputs)).eval(), list(inputs)
    for exporter, options in {"script": {"dynamo": False, "opset_version": 14}, "dynamo": {"dynamo": True}}.items():
        path = f"{stem}-{exporter}.onnx"
        torch.onnx.export(wrapped, tuple(inputs.values()), path, input_names=names, output_names=["logits"], **options)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    vit = transformers.ViTConfig(
        hidden_size=192, num_hidden_layers=4, num_attention_heads=3, intermediate_size=768, num_labels=100
    )
    export(transformers.ViTForImageClassification(vit), {"pixel_values": torch.randn(1, 3, 224, 224)}, folder / "vit")
    gpt2 = transformers.GPT2Config(vocab_size=4096, n_positions=128, n_embd=256, n_layer=4, n_head=4, use_cache=False)
    mask = (torch.arange(64) < torch.tensor([[64], [40]])).long()
    tokens = {"input_ids": torch.randint(4096, (2, 64)), "attention_mask": mask}
    export(transformers.GPT2LMHeadModel(gpt2), tokens, folder / "gpt2")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
