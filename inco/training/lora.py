"""LoRA: adapters on every linear layer but the output head, merged into the saved model."""

from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import Tensor

from inco.training.steps import Lora


def adapt(network: Any, lora: Lora, seed: int) -> Any:
    """The adapters start at zero, so the untrained model is still the reference."""
    torch.manual_seed(seed)
    config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules="all-linear")
    return get_peft_model(network, config, autocast_adapter_dtype=False)  # ZeRO wants one dtype


def merge(network: Any, weights: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
    """The plain network, and its weights from the gathered ones of the adapted network.

    peft merges in place, which it cannot do to weights that ZeRO-3 has spread over the ranks.
    """
    torch.manual_seed(0)
    for name, layer in network.named_modules():
        if isinstance(layer, LoraLayer):
            a, b = (weights.pop(f"{name}.lora_{x}.default.weight").float() for x in "AB")
            update = layer.scaling["default"] * (b @ a)
            base = weights[key := f"{name}.base_layer.weight"]
            weights[key] = _round(base + (update.T if layer.fan_in_fan_out else update), base.dtype)
    plain = {
        name.removeprefix("base_model.model.").replace(".base_layer.", "."): weight
        for name, weight in weights.items()
    }
    return network.unload(), plain


def _round(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Up or down at random, without bias. Rounding to the nearest would undo any small update."""
    if dtype != torch.bfloat16:
        return weight
    bits = weight.view(torch.int32)  # bfloat16 is the upper half of float32
    return ((bits + torch.randint_like(bits, 2**16)) & -(2**16)).view(torch.float32).to(dtype)
