"""A Llama decoder in plain f32 NumPy. It shares no code with Tilewright, and reads config.json for itself."""

import numpy as np


class NumpyLlama:
    def __init__(self, config: dict, weights: dict, slots: int) -> None:
        self.weights = {key.removeprefix("model."): np.asarray(array, np.float32) for key, array in weights.items()}
        self.eps, self.kv_heads = np.float32(config["rms_norm_eps"]), config["num_key_value_heads"]
        self.width = config["hidden_size"] // config["num_attention_heads"]
        speeds = float(config["rope_theta"]) ** -(np.arange(0, self.width, 2) / self.width)
        if scaling := config.get("rope_scaling"):
            turns = speeds * scaling["original_max_position_embeddings"] / (2 * np.pi)
            limits = scaling["low_freq_factor"], scaling["high_freq_factor"]
            speeds *= np.interp(turns, limits, (1 / scaling["factor"], 1))
        self.head = "embed_tokens" if config["tie_word_embeddings"] else "lm_head"
        self.turns = np.exp(1j * np.outer(np.arange(slots), speeds)).astype(np.complex64)
        shape = (2, config["num_hidden_layers"], self.kv_heads, 1, slots, self.width)
        self.keys, self.values = np.zeros(shape, np.float32)

    def logits(self, tokens: list[int], position: int) -> np.ndarray:
        """For each of the tokens, which follow the first `position` of those that it has seen."""
        h = self.weights["embed_tokens.weight"][tokens]
        for layer in range(len(self.keys)):
            h = h + self._attention(self._normed(h, f"layers.{layer}.input_layernorm"), layer, position)
            x = self._normed(h, f"layers.{layer}.post_attention_layernorm")
            gate, up = (self._linear(x, f"layers.{layer}.mlp.{name}_proj") for name in ("gate", "up"))
            h = h + self._linear(gate * (1 + np.tanh(gate / 2)) / 2 * up, f"layers.{layer}.mlp.down_proj")
        return self._linear(self._normed(h, "norm"), self.head)

    def _linear(self, x, name: str):
        return x @ self.weights[f"{name}.weight"].T

    def _normed(self, x, name: str):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + self.eps) * self.weights[f"{name}.weight"]

    def _rotated(self, x, positions: slice):
        real, imaginary = np.split(x, 2, axis=-1)
        turned = (real + 1j * imaginary) * self.turns[positions]
        return np.concatenate([turned.real, turned.imag], axis=-1)

    def _attention(self, x, layer: int, position: int):
        count, end, stem = len(x), position + len(x), f"layers.{layer}.self_attn"
        q, k, v = (
            self._linear(x, f"{stem}.{name}_proj").reshape(count, self.kv_heads, -1, self.width).transpose(1, 2, 0, 3)
            for name in "qkv"
        )
        new = slice(position, end)
        self.keys[layer, :, :, new], self.values[layer, :, :, new] = self._rotated(k, new), v
        scores = self._rotated(q, new) @ self.keys[layer, :, :, :end].swapaxes(-1, -2) * self.width**-0.5
        scores[..., ~np.tri(count, end, position, bool)] = -np.inf
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares @ self.values[layer, :, :, :end] / shares.sum(-1, keepdims=True)
        return self._linear(mixed.transpose(2, 0, 1, 3).reshape(count, -1), f"{stem}.o_proj")
