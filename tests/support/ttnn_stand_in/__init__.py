"""A small stand-in for ttnn 0.81.1. It computes with NumPy, and enforces ttnn's rules by code of its own.

It imports nothing of Tilewright's. It takes only what exported scripts use, and multiplies exactly at any fidelity.
"""

from types import SimpleNamespace

from . import attention, moves
from .attention import fill_cache  # noqa: F401
from .configs import *  # noqa: F403
from .device import *  # noqa: F403
from .elementwise import FUNCTIONS
from .moves import *  # noqa: F403
from .products import linear, matmul  # noqa: F401
from .rows import REDUCTIONS, layer_norm, rms_norm, rotary_embedding, softmax  # noqa: F401

transformer = SimpleNamespace(
    scaled_dot_product_attention=attention.scaled_dot_product_attention,
    scaled_dot_product_attention_decode=attention.scaled_dot_product_attention_decode,
)
experimental = SimpleNamespace(
    nlp_create_qkv_heads=moves.nlp_create_qkv_heads,
    nlp_concat_heads=moves.nlp_concat_heads,
    paged_update_cache=attention.paged_update_cache,
    rotary_embedding=rotary_embedding,
)
globals().update(FUNCTIONS | REDUCTIONS)
