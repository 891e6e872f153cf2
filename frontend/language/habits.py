"""Help for what Python, NumPy and PyTorch spell differently."""

from collections.abc import Container

_WORDS = {"and": "&", "or": "|", "not": "~", "True": "true", "False": "false"}
_TYPES = {"float32": "f32", "float16": "f16", "half": "f16", "bfloat16": "bf16", "int32": "i32"}
_FUNCTIONS = {
    "amax": "max",
    "amin": "min",
    "astype": "cast",
    "broadcast_to": "broadcast",
    "cat": "concat",
    "clamp": "clip",
    "concatenate": "concat",
    "dot": "matmul",
    "embedding": "gather",
    "expand": "broadcast",
    "flatten": "reshape",
    "masked_fill": "where",
    "permute": "transpose",
    "scaled_dot_product_attention": "attention",
    "squeeze": "reshape",
    "swapaxes": "transpose",
    "take": "gather",
    "unsqueeze": "reshape",
    "view": "reshape",
}
# A keyword, and what it may be here. That depends on the function.
_KEYWORDS = {
    "a_max": ("high",),
    "a_min": ("low",),
    "attn_mask": ("mask",),
    "axes": ("axis",),
    "axis": ("axes",),
    "diagonal": ("k",),
    "dims": ("axes", "axis"),
    "dtype": ("type", "out"),
    "epsilon": ("eps",),
    "is_causal": ("causal",),
    "keepdim": ("keepdims",),
    "kernel_size": ("window",),
    "max": ("high",),
    "min": ("low",),
    "perm": ("axes",),
    "sliding_window": ("window",),
    "weight": ("scale", "w"),
}
RESERVED_KEYWORDS = {"dim": "write `axis=` in place of `dim=`", "input": "give the tensor by position"}


def respelling(word: str) -> str | None:
    own = _WORDS.get(word) or _TYPES.get(word)
    return f"`{word}` is spelled `{own}`" if own else None


def own_function(name: str) -> str | None:
    return f"use `{_FUNCTIONS[name]}`" if name in _FUNCTIONS else None


def own_keyword(keyword: str, known: Container[str]) -> str | None:
    return next(
        (f"write `{own}=` in place of `{keyword}=`" for own in _KEYWORDS.get(keyword, ()) if own in known), None
    )
