"""Generates text with a Llama checkpoint on a simulated machine.

    pip install -e '.[generate]'
    python examples/generate.py "Why is the sky blue?"

The model is a name on the Hugging Face hub, or a folder with config.json, tokenizer.json and model*.safetensors. Its
chat template is used if it has one, and its end token stops the text.

One program of llama.tw takes the whole prompt. Its caches then start a second, which takes one token in each run.
"""

import argparse
import json
import math
import signal
import sys
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import islice
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 of checkpoints)
import numpy as np
from jinja2.sandbox import SandboxedEnvironment
from safetensors.numpy import load_file

import tilewright as tw

MODEL = Path(__file__).with_name("llama.tw")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
# What llama.tw takes for granted, by the keys of config.json, and what a missing key means.
ASSUMED = {
    "model_type": ("llama", None),
    "hidden_act": ("silu", "silu"),
    "low_freq_factor": (1, 1),
    "high_freq_factor": (4, 4),
    "attention_bias": (False, False),
    "mlp_bias": (False, False),
}


def dims_of(config: dict) -> dict[str, int]:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    config = config | rope
    if (kind := rope.get("rope_type", rope.get("type", "default"))) not in ("default", "llama3"):
        raise tw.Error(f"this model's `rope_type` is {kind}, and {MODEL.name} is written for default and llama3")
    for key, (needed, default) in ASSUMED.items():
        if (found := config.get(key, default)) != needed:
            raise tw.Error(f"this model's `{key}` is {found}, and {MODEL.name} is written for {needed}")
    theta, digits = config.get("rope_theta", 10000), -math.log10(config.get("rms_norm_eps", 1e-6))
    stretch = rope.get("factor", 1) if kind == "llama3" else 1
    if theta % 1 or stretch % 1 or not math.isclose(digits, round(digits)):
        raise tw.Error(f"{MODEL.name} needs a whole `rope_theta` and `factor`, and a power of ten for `rms_norm_eps`")
    width, heads = config["hidden_size"], config["num_attention_heads"]
    return {
        "L": config["num_hidden_layers"],
        "D": width,
        "H": config["intermediate_size"],
        "V": config["vocab_size"],
        "HEADS": heads,
        "KV_HEADS": config.get("num_key_value_heads") or heads,
        "E": config.get("head_dim") or width // heads,
        "ROPE_THETA": int(theta),
        "EPS_DIGITS": round(digits),
        "STRETCH": int(stretch),
        "TRAINED": config.get("original_max_position_embeddings") or config.get("max_position_embeddings", 2048),
        "TABLES": 1 if config.get("tie_word_embeddings") else 2,
    }


class Checkpoint:
    """A model's files, in a folder or on the Hugging Face hub."""

    def __init__(self, name: str) -> None:
        from huggingface_hub import snapshot_download
        from tokenizers import Tokenizer

        self._folder = Path(name)
        if not self._folder.is_dir():
            self._folder = Path(snapshot_download(name, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))
        self.config = json.loads((self._folder / "config.json").read_bytes())
        self.dims = dims_of(self.config)
        tokenizer = Tokenizer.from_str((self._folder / "tokenizer.json").read_text("utf-8"))
        self.tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1.0 on
        self.weights = {k: w for path in self._folder.glob("model*.safetensors") for k, w in load_file(path).items()}
        if self.dims["TABLES"] == 2:
            if HEAD not in self.weights:
                raise tw.Error(f"this model does not tie its word embeddings, and has no `{HEAD}`")
            self.weights[EMBEDDING] = np.concatenate([self.weights[EMBEDDING], self.weights.pop(HEAD)])
        self.stops = set(np.ravel(self.config.get("eos_token_id", ())).tolist())

    def encode(self, prompt: str) -> list[int]:
        """As a user's turn in a chat, if the model has a template for one."""
        described, own_file = self._folder / "tokenizer_config.json", self._folder / "chat_template.jinja"
        settings = json.loads(described.read_bytes()) if described.exists() else {}
        template = own_file.read_text("utf-8") if own_file.exists() else settings.get("chat_template")
        if template:
            chat = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(template)
            turns = [{"role": "user", "content": prompt}]
            prompt = chat.render(
                settings, messages=turns, add_generation_prompt=True, strftime_now=datetime.now().strftime
            )
        return self.tokenizer.encode(prompt, add_special_tokens=not template).ids


def greedy(prefill, decode, weights: Mapping, prompt: list[int]) -> Iterator[tuple]:
    """Each next token, and the result of the run that chose it."""
    session, position = tw.Session(prefill, weights), len(prompt)
    result = session.run({"tokens": prompt, "position": 0})
    while True:
        token = int(result.outputs["logits"][-1].argmax())
        yield token, result
        if position == len(prompt):
            session = tw.Session(decode, {**weights, **session.state})
        result = session.run({"tokens": [token], "position": position})
        position += 1


def generate(prompt: str, model: str, machine: str, count: int) -> None:
    target, checkpoint = tw.load_machine(machine), Checkpoint(model)
    if not (ids := checkpoint.encode(prompt)):
        raise tw.Error("the prompt is empty")
    print(f"Compiling for {len(ids)} tokens of prompt, and for one token at a time...", file=sys.stderr)
    dims = checkpoint.dims | {"S": len(ids) + count}
    prefill, decode = (tw.compile(tw.load(MODEL, dims | {"T": length}), target) for length in (len(ids), 1))

    seconds, tokens, shown = [], [], ""
    for token, result in islice(greedy(prefill, decode, checkpoint.weights, ids), count):
        seconds.append(result.seconds)
        tokens.append(token)
        # A letter may take several tokens, and decodes as U+FFFD until its last one.
        text = checkpoint.tokenizer.decode(tokens, skip_special_tokens=True).rstrip("\ufffd")
        print(text[len(shown) :], end="", flush=True)
        shown = text
        if token in checkpoint.stops:
            break
    first, *later = seconds
    rate = f", then {len(later) / sum(later):,.0f} tokens per second" if later else ""
    print(f"\n\nSimulated on {machine}, without the host's copies: {first * 1e3:.2f} ms to the first token{rate}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument("--model", default=SMOLLM2, help="a name on the hub, or a folder (default: %(default)s)")
    parser.add_argument("--machine", default="ipu21", help="a built-in machine, or a file (default: %(default)s)")
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate (default: %(default)s)")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be 1 or more")
    try:
        generate(options.prompt, options.model, options.machine, options.tokens)
    except ModuleNotFoundError as problem:
        sys.exit(f"error: this needs `{problem.name}`: pip install -e '.[generate]'")
    except (tw.Error, OSError, ValueError) as problem:
        sys.exit(f"error: {problem}")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing needs cleaning up, so Ctrl-C ends it with no traceback
    main()
