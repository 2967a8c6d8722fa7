"""A packed row through flex attention: one fused kernel that skips what no query sees.

It serves NVIDIA GPUs, where a soft cap would otherwise put every score in memory. It has been
compared with the other path on a CPU, uncompiled, and has never run on a GPU.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch._dynamo import config
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from inco.models.attention import Layer

MIN_TOKENS = 256  # shorter rows would each compile a kernel of their own, for nothing
MIN_HEAD = 16  # the kernel's limit


def suits(query: Tensor) -> bool:
    """PyTorch's own TORCH_COMPILE_DISABLE=1 turns it off."""
    if not query.is_cuda or query.shape[2] < MIN_TOKENS or query.shape[3] < MIN_HEAD:
        return False
    from torch.utils._triton import has_triton

    return has_triton() and not config.disable


def block_mask(sees: Callable[[Tensor, Tensor], Tensor], query: Tensor) -> BlockMask:
    def mask(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return sees(query, key)

    return create_block_mask(mask, None, None, query.shape[2], query.shape[2], query.device)


def attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor, mask: BlockMask) -> Tensor:
    cap = _soft_cap(layer.softcap) if layer.softcap else None
    with config.patch(specialize_float=True):  # a dynamic cap cannot be compiled into the kernel
        return _kernel()(query, key, value, cap, mask, scale=layer.scale, enable_gqa=True)


@cache
def _kernel() -> Callable[..., Tensor]:
    return torch.compile(flex_attention, dynamic=True)


@cache
def _soft_cap(cap: float) -> Callable[..., Tensor]:
    def capped(score: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return torch.tanh(score / cap) * cap

    return capped
