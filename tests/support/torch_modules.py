"""Small PyTorch modules. They are apart from the tests, so that collecting those does not import torch."""

import torch
from torch import nn
from torch.nn import functional


class Decoder(nn.Module):
    """With a tied head, a buffer that is not saved, a plain tensor, and results of several kinds."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.qkv = nn.Embedding(48, 32), nn.RMSNorm(32), nn.Linear(32, 96)
        self.head = nn.Linear(32, 48, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("gain", torch.rand(32), persistent=False)
        self.shift = torch.randn(32)

    def forward(self, ids, heads, *, bias):
        x = self.embed(ids) * self.gain + self.shift
        q, k, v = (each.unflatten(-1, (heads, -1)).transpose(1, 2) for each in self.qkv(self.norm(x)).chunk(3, -1))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return {"logits": self.head(x + mixed) + bias, "nothing": None, "ids": ids, "halves": mixed.split(16, -1)}


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.ones(4, 8))

    def forward(self, x, at):
        self.cache.index_copy_(0, at, x.mul_(2))
        return self.cache.sum(0)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def mlp():
    return nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 16))


def convolutions():
    layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 1))
    layers(torch.randn(4, 3, 10, 10))  # which moves its statistics
    return layers
