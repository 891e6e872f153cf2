"""Exports models from PyTorch into a folder, for onnx_models.py.

    python benchmarks/export_onnx.py FOLDER [vit] [gpt2] [t5] [smollm2] [resnet18] [resnet50]

The ViT and the GPT-2 are small, with random weights. t5-small's encoder, SmolLM2-135M and the ResNets come from
Hugging Face.
Run it in an environment of its own: pip install torch==2.13.0 transformers onnx onnxscript
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from torch_resnet import ResNet

EXPORTERS = {"script": {"dynamo": False, "opset_version": 14}, "dynamo": {"dynamo": True}}
TEXT = (
    "Each tile has its own memory, and the compiler decides at which moment every byte crosses the fabric. "
    "Which of the two schedules is faster, and why? Rain is expected in the north by Thursday evening."
)


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(model: torch.nn.Module, inputs: dict[str, torch.Tensor], stem: Path) -> None:
    """By both of PyTorch's exporters. The inputs go beside the models, as STEM.npz."""
    wrapped, names = FirstOutput(model, list(inputs)).eval(), list(inputs)
    np.savez(stem, **{name: tensor.numpy() for name, tensor in inputs.items()})
    for exporter, options in EXPORTERS.items():
        if exporter == "script" and isinstance(model, ResNet):  # which keeps its BatchNormalization nodes
            options = options | {"do_constant_folding": False}
        path = f"{stem}-{exporter}.onnx"
        torch.onnx.export(wrapped, tuple(inputs.values()), path, input_names=names, output_names=["logits"], **options)


def disturbed(model: torch.nn.Module) -> torch.nn.Module:
    """Biases start at 0 and scales at 1, which would hide a dropped one."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model


def tokenized(name: str, length: int = 32, padding: int = 4) -> dict[str, torch.Tensor]:
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, truncation=True, max_length=length - padding).input_ids
    mask = torch.arange(length) < len(ids)
    return {"input_ids": torch.tensor([ids + [0] * padding]), "attention_mask": mask[None].long()}


def vit() -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    config = transformers.ViTConfig(
        hidden_size=192, num_hidden_layers=4, num_attention_heads=3, intermediate_size=768, num_labels=100
    )
    return disturbed(transformers.ViTForImageClassification(config)), {"pixel_values": torch.randn(1, 3, 224, 224)}


def gpt2() -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    config = transformers.GPT2Config(vocab_size=4096, n_positions=128, n_embd=256, n_layer=4, n_head=4, use_cache=False)
    mask = (torch.arange(64) < torch.tensor([[50], [64]])).long()
    tokens = {"input_ids": torch.randint(4096, (2, 64)), "attention_mask": mask}
    return disturbed(transformers.GPT2LMHeadModel(config)), tokens


def t5() -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    name = "google-t5/t5-small"
    # The newer exporter fails on T5's fused attention.
    model = transformers.T5EncoderModel.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    return model, tokenized(name)


def smollm2() -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False)
    return model, tokenized(name)


def _image() -> dict[str, torch.Tensor]:
    """Smooth patches of colour with a little noise, at the scale of a normalised photograph."""
    smooth = torch.nn.functional.interpolate(torch.randn(1, 3, 14, 14), size=224, mode="bicubic")
    return {"image": smooth + 0.1 * torch.randn_like(smooth)}


def resnet18() -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    return ResNet(18), _image()


def resnet50() -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    return ResNet(50), _image()


MODELS = {make.__name__: make for make in (vit, gpt2, t5, smollm2, resnet18, resnet50)}


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or MODELS:
        torch.manual_seed(0)
        export(*MODELS[name](), folder / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
