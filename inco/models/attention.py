"""inco's attention function, which transformers' own modules call.

The caller passes `layout=` to the model. The layout knows which keys each query may see, so the
same model serves packed training rows, a prefill and a decoding step.
Shapes: B is batch, H is heads, Q is queries, K is keys, D is the size of a head.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface

NAME = "inco"

# Architectures whose tokens meet in causal attention alone. Each is tested against transformers.
SERVED = frozenset({"gemma2", "llama", "mistral", "qwen2", "qwen3"})


@dataclass(frozen=True)
class Layer:
    index: int
    scale: float
    window: int | None
    """A query sees itself and the `window - 1` tokens before it."""
    softcap: float | None


class Layout(Protocol):
    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """(B, H, Q, D) from the new tokens' queries, keys and values."""


def serves(config: Any) -> bool:
    if config.model_type not in SERVED or getattr(config, "use_bidirectional_attention", False):
        return False
    # These two rescale positions by the longest row of the batch.
    return config.rope_parameters.get("rope_type") not in ("dynamic", "longrope")


def is_fast(network: Any) -> bool:
    config = getattr(network, "module", network).config  # a DeepSpeed engine has its own `config`
    return config._attn_implementation == NAME


def masked_attention(
    layer: Layer, query: Tensor, key: Tensor, value: Tensor, sees: Tensor
) -> Tensor:
    """Attention (B, H, Q, D) where `sees` (..., Q, K) is true. Keys may have fewer heads."""
    if layer.softcap is None and query.is_cpu:
        return F.scaled_dot_product_attention(
            query, key, value, sees, scale=layer.scale, enable_gqa=True
        )
    # With a mask, CUDA's fused kernel wants as many key heads as query heads.
    if (group := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    if layer.softcap is None:
        return F.scaled_dot_product_attention(query, key, value, sees, scale=layer.scale)
    scores = torch.tanh(query @ key.mT * (layer.scale / layer.softcap)) * layer.softcap
    weights = scores.masked_fill(~sees, -torch.inf).softmax(-1, dtype=torch.float32)
    return weights.to(value.dtype) @ value


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    layout: Layout,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    layer = Layer(module.layer_idx, scaling, sliding_window, softcap)
    return layout.attend(layer, query, key, value).transpose(1, 2), None


AttentionInterface.register(NAME, _attention)
