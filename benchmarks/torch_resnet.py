"""ResNet (He and others, 2015) in PyTorch, under the names of timm's checkpoints. timm needs torchvision."""

from itertools import pairwise

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


def _conv(channels: int, filters: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)


class Block(nn.Module):
    """Its first 3 x 3 convolution takes the stride."""

    def __init__(self, widths: list[int], sizes: list[int], stride: int) -> None:
        super().__init__()
        self.numbers = range(1, len(sizes) + 1)
        for number, size, (channels, filters) in zip(self.numbers, sizes, pairwise(widths), strict=True):
            self.add_module(
                f"conv{number}", _conv(channels, filters, size, stride if number == sizes.index(3) + 1 else 1)
            )
            self.add_module(f"bn{number}", nn.BatchNorm2d(filters))
        self.downsample = nn.Sequential()
        if stride > 1 or widths[0] != widths[-1]:
            self.downsample.extend([_conv(widths[0], widths[-1], 1, stride), nn.BatchNorm2d(widths[-1])])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = x
        for number in self.numbers:
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y.relu() if number > 1 else y))
        return (y + self.downsample(x)).relu()


class ResNet(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.conv1, self.bn1, channels = _conv(3, 64, 7, 2), nn.BatchNorm2d(64), 64
        for stage, count in enumerate(BLOCKS[depth]):
            width, layer = 64 << stage, nn.Sequential()
            widths, sizes = ([width] * 2, [3, 3]) if depth < 50 else ([width, width, 4 * width], [1, 3, 1])
            for position in range(count):
                layer.append(Block([channels, *widths], sizes, 2 if stage and not position else 1))
                channels = widths[-1]
            self.add_module(f"layer{stage + 1}", layer)
        self.fc = nn.Linear(channels, 1000)
        self.load_state_dict(load_file(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors")))

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor]:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(image)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return (self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)),)
