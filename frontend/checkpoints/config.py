"""A checkpoint's config as the dims and consts of its family's file. What those cannot express is refused."""

import json
import math
import subprocess
import sys
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from tilewright.base.errors import Error, listing
from tilewright.base.files import read_text
from tilewright.frontend.checkpoints import read_config
from tilewright.frontend.checkpoints.location import first_line

# By `model_type`, which names its file in families/: the fields that it follows, besides those that all of them do.
FAMILIES = {
    "llama": ("attention_bias", "mlp_bias"),
    "mistral": ("sliding_window",),
    "qwen2": ("sliding_window", "layer_types", "use_sliding_window", "max_window_layers"),
    "qwen3": ("attention_bias", "sliding_window", "layer_types", "use_sliding_window", "max_window_layers"),
    "mixtral": ("sliding_window", "num_local_experts", "num_experts_per_tok"),
}
_SIZES = {
    "L": "num_hidden_layers",
    "D": "hidden_size",
    "H": "intermediate_size",
    "V": "vocab_size",
    "HEADS": "num_attention_heads",
    "KV_HEADS": "num_key_value_heads",
    "EXPERTS": "num_local_experts",
    "TOP": "num_experts_per_tok",
}
_FLAGS = {"ATTENTION_BIAS": "attention_bias", "MLP_BIAS": "mlp_bias"}
_FOLLOWED = (
    *list(_SIZES.values())[:6],
    *("head_dim", "rms_norm_eps", "rope_parameters", "tie_word_embeddings", "dtype", "architectures"),
)
# These change only training, or what `transformers` hands back.
_HARMLESS = (
    *("_name_or_path", "transformers_version", "max_position_embeddings", "initializer_range", "pretraining_tp"),
    *("use_cache", "return_dict", "output_hidden_states", "output_attentions", "output_router_logits"),
    *("attention_dropout", "router_aux_loss_coef", "router_jitter_noise", "chunk_size_feed_forward"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "id2label", "label2id", "problem_type"),
)
# A family's class need not list these, though they change the model. Each with the value that changes nothing.
_UNLISTED = {
    **dict.fromkeys(("auto_map", "sliding_window", "attention_chunk_size", "layer_types", "per_layer_config")),
    **dict.fromkeys(("attn_logit_softcapping", "final_logit_softcapping")),
    **{"partial_rotary_factor": 1, "is_causal": True, "rope_interleaved": False},
    **dict.fromkeys(_FLAGS.values(), False),
}
_ROPE_FIELDS = {
    "default": (),
    "linear": (),
    "llama3": ("low_freq_factor", "high_freq_factor"),
    "yarn": ("attention_factor", "beta_fast", "beta_slow", "truncate"),
}
_ANY_ROPE = ("rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings")
_TYPES = {"float32": "f32", "float64": "f32", "float16": "f16", "bfloat16": "bf16", None: None}
_understood: dict[str, dict[str, Any]] = {}  # by a file's text


class Config(NamedTuple):
    family: str
    dims: dict[str, int]
    consts: dict[str, float]
    dtype: str | None


def load_config(path: Path, name: str, meanwhile: Callable[[], object]) -> Config:
    """Errors call the file `name`. `meanwhile` is done if there is another process to wait for."""
    text = read_text(path)
    _require_family(name, text)
    if text not in _understood:
        _understood[text] = _by_transformers(path, meanwhile)
    if "error" in (found := _understood[text]):
        raise Error(f"transformers cannot read {name}: {found['error']}", help="mend that field")
    fields = _Fields(name, found["fields"])
    fields.require_followed(found["defaults"])
    return fields.config()


def _require_family(path: str, text: str) -> None:
    """Before the slow import, which would only advise to upgrade."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as problem:
        raise Error(f"{path} is not JSON: {problem}", help="save or download it again") from None
    family = fields.get("model_type") if isinstance(fields, dict) else None
    if not isinstance(family, str) or family not in FAMILIES:
        help = f"the families are {listing(FAMILIES)}; export another model to ONNX, or write it in a .tw file"
        raise Error(f"{path}: `model_type` is {json.dumps(family)}, which is not supported", help=help)
    if quantized := fields.get("quantization_config") or fields.get("quantization"):
        method = (
            f" ({quantized['quant_method']})" if isinstance(quantized, dict) and "quant_method" in quantized else ""
        )
        key = "quantization_config" if fields.get("quantization_config") else "quantization"
        help = "give the checkpoint that it was made from, and narrow that with `--type W=bfp8`"
        raise Error(f"{path} has a `{key}`{method}, and quantized weights cannot be read", help=help)


def _by_transformers(path: Path, meanwhile: Callable[[], object]) -> dict[str, Any]:
    """It would import PyTorch, which takes longer than planning a model. So another process goes without."""
    if "torch" in sys.modules or "transformers" in sys.modules or not find_spec("torch"):
        return read_config.read_config(str(path))
    command = [sys.executable, "-P", read_config.__file__, str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as script:
        meanwhile()
        printed = script.communicate()[0]
    return read_config.read_config(str(path)) if script.returncode else dict(json.loads(printed.splitlines()[-1]))


class _Fields:
    def __init__(self, path: str, fields: Mapping[str, Any]) -> None:
        self._path, self._fields, self._own = path, fields, (*_FOLLOWED, *FAMILIES[fields["model_type"]])
        self._rope = fields["rope_parameters"] or {}

    def _refuse(self, key: str, value: object, help: str) -> NoReturn:
        raise Error(
            f"{self._path}: `{key}` is {first_line(json.dumps(value))[:200]}, which is not supported", help=help
        )

    def require_followed(self, defaults: Mapping[str, Any]) -> None:
        fields, plain = self._fields, {**_UNLISTED, **defaults}
        if fields["model_type"] == "qwen2":
            del plain["attention_bias"]  # it has them whatever this says
        for key, usual in plain.items():
            if key not in (*self._own, *_HARMLESS) and fields.get(key) not in (usual, None):
                self._refuse(
                    key, fields[key], f"a {fields['model_type']} model runs here only with {json.dumps(usual)}"
                )
        if not all(str(name).endswith("ForCausalLM") for name in fields["architectures"] or ()):
            self._refuse("architectures", fields["architectures"], "only a model that predicts the next token is")
        if fields["dtype"] not in _TYPES:
            self._refuse("dtype", fields["dtype"], f"use {listing(filter(None, _TYPES))}")
        if (kind := self._rope.get("rope_type")) not in _ROPE_FIELDS:
            self._refuse("rope_type", kind, f"use {listing(_ROPE_FIELDS)}")
        for key, value in self._rope.items():
            if key not in (*_ANY_ROPE, *_ROPE_FIELDS[kind]) and value not in (None, _UNLISTED.get(key)):
                self._refuse(key, value, f"rotary positions of the type {kind} run here only without it")

    def config(self) -> Config:
        fields = self._fields
        dims = {name: self._count(key) for name, key in _SIZES.items() if key in self._own}
        dims["E"] = dims["D"] // dims["HEADS"] if fields.get("head_dim") is None else self._count("head_dim")
        if dims["HEADS"] % dims["KV_HEADS"]:
            self._refuse("num_key_value_heads", dims["KV_HEADS"], f"it must divide the {dims['HEADS']} heads")
        dims |= {name: int(bool(fields[key])) for name, key in _FLAGS.items() if key in self._own}
        dims |= {"TIED": int(bool(fields["tie_word_embeddings"])), "WINDOW": self._window()}
        dims |= {f"{kind.upper()}_ROPE": int(self._rope["rope_type"] == kind) for kind in ("llama3", "yarn")}
        consts = {"EPS": self._amount(fields, "rms_norm_eps"), **self._rotations(dims["E"])}
        return Config(fields["model_type"], dims, consts, _TYPES[fields["dtype"]])

    def _count(self, key: str) -> int:
        if type(value := self._fields[key]) is not int or not 0 < value < 2**31:
            self._refuse(key, value, "use a positive integer")
        return value

    def _amount(self, fields: Mapping[str, Any], key: str, default: float | None = None) -> float:
        value = default if fields.get(key) is None else fields[key]
        if not isinstance(value, int | float) or not 0 < value < math.inf:
            self._refuse(key, value, "use a positive number")
        return float(value)

    def _window(self) -> int:
        fields = self._fields
        kinds = set(fields.get("layer_types") or ["sliding_attention"])
        if kinds == {"full_attention"} or "sliding_window" not in self._own:
            return 0
        if kinds != {"sliding_attention"}:
            help = "all layers must attend alike; `use_sliding_window` and `max_window_layers` set this too"
            self._refuse("layer_types", sorted(kinds), help)
        return 0 if fields["sliding_window"] is None else self._count("sliding_window")

    def _rotations(self, features: int) -> dict[str, float]:
        """Slow pairs of features are slowed further, by the factor. A ramp from `low` to `high` says which."""
        rope, kind = self._rope, self._rope["rope_type"]
        theta, factor = self._amount(rope, "rope_theta"), 1.0 if kind == "default" else self._amount(rope, "factor")
        consts = {"ROPE_THETA": theta, "ROPE_FACTOR": factor, "ROPE_GAIN": 1.0}
        if kind in ("default", "linear"):
            return consts
        span = self._amount(rope, "original_max_position_embeddings") / math.tau
        if kind == "llama3":
            low, high = (self._amount(rope, key) for key in _ROPE_FIELDS[kind])
        else:
            turns = self._amount(rope, "beta_fast", 32), self._amount(rope, "beta_slow", 1)
            low, high = (features / 2 * math.log(span / count) / (math.log(theta) or 1) for count in turns)
            low, high = (math.floor(low), math.ceil(high)) if rope.get("truncate", True) else (low, high)
            low, high = max(low, 0), min(high, features - 1)
            consts["ROPE_GAIN"] = self._amount(rope, "attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
        return consts | {"ROPE_SPAN": span, "ROPE_LOW": low, "ROPE_HIGH": high + 0.001 * (low == high)}
