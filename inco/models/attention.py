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
from torch.nn.attention import SDPBackend, sdpa_kernel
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
    biased: bool
    """Whether keys have a bias, as Qwen2's do. Their scores can be too large for bfloat16."""


class Layout(Protocol):
    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """(B, H, Q, D) from the new tokens' queries, keys and values."""


def serves(config: Any) -> bool:
    if config.model_type not in SERVED or getattr(config, "use_bidirectional_attention", False):
        return False
    # These two rescale positions by the longest row of the batch.
    return config.rope_parameters.get("rope_type") not in ("dynamic", "longrope")


def head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def is_fast(network: Any) -> bool:
    config = getattr(network, "module", network).config  # a DeepSpeed engine has its own `config`
    return config._attn_implementation == NAME


def as_bias(sees: Tensor, dtype: torch.dtype) -> Tensor:
    """A mask as what is added to the scores."""
    return torch.zeros_like(sees, dtype=dtype).masked_fill_(~sees, -torch.inf)


def attention_scores(layer: Layer, query: Tensor, key: Tensor) -> Tensor:
    """(B, H, Q, K). A CPU keeps the model's dtype, as transformers' eager attention does."""
    if layer.biased or not query.is_cpu:
        query, key = query.float(), key.float()
    if layer.softcap is None:
        return (query * layer.scale) @ key.mT
    return torch.tanh((query * (layer.scale / layer.softcap)) @ key.mT) * layer.softcap


def masked_attention(
    layer: Layer, query: Tensor, key: Tensor, value: Tensor, bias: Tensor
) -> Tensor:
    """Attention (B, H, Q, D) under a bias (Q, K). Keys may have fewer heads."""
    group = query.shape[1] // key.shape[1]
    if layer.softcap is None and not query.is_cpu:
        # With a mask, CUDA's fused kernel wants as many key heads as query heads.
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
        # cuDNN's kernel would build a graph for every new shape.
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            return F.scaled_dot_product_attention(query, key, value, bias, scale=layer.scale)
    # On a CPU, plain products in bfloat16 take a third of the fused kernel's time. The query
    # heads that share a key head become its queries, so no key is repeated.
    scores = attention_scores(layer, query.reshape(*key.shape[:2], -1, key.shape[-1]), key)
    weights = (scores.unflatten(2, (group, -1)) + bias).softmax(-1).flatten(2, 3)
    return (weights.to(value.dtype) @ value).view(query.shape)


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
    layer = Layer(
        module.layer_idx, scaling, sliding_window, softcap, module.k_proj.bias is not None
    )
    return layout.attend(layer, query, key, value).transpose(1, 2), None


AttentionInterface.register(NAME, _attention)
