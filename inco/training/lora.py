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
    for name, layer in network.named_modules():
        if isinstance(layer, LoraLayer):
            a, b = (weights.pop(f"{name}.lora_{x}.default.weight").float() for x in "AB")
            update = layer.scaling["default"] * (b @ a)
            base = weights[key := f"{name}.base_layer.weight"]
            weights[key] = (base + (update.T if layer.fan_in_fan_out else update)).to(base.dtype)
    plain = {
        name.removeprefix("base_model.model.").replace(".base_layer.", "."): weight
        for name, weight in weights.items()
    }
    return network.unload(), plain
