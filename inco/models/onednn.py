"""Linear layers whose weights are laid out once for oneDNN, for inference on x86 CPUs."""

import torch
from torch import Tensor, nn


class PackedLinear(nn.Module):
    """`nn.Linear` rearranges its weights on every call, which outweighs a small batch."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        # The operators behind torch.compile's weight packing; torch's version is pinned.
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 64)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self.bias, "none", [], "")


def pack_linears(network: nn.Module) -> None:
    """Swap the layers in place where this machine can; the network can then only infer."""
    weight = next(network.parameters())
    if not weight.is_cpu or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return
    if weight.dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return
    for name in [name for name, module in network.named_modules() if type(module) is nn.Linear]:
        linear = network.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        network.set_submodule(name, PackedLinear(linear))
