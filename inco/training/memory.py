"""What training takes of each GPU's memory, by arithmetic. No figure here was measured on one."""

from typing import Any

from inco.hardware import Machine
from inco.models.location import Model
from inco.training.steps import Recipe

USABLE_SHARE = 0.7  # the rest is for ZeRO's buckets, the kernels and fragmentation


def _share_of_weights(model: Model, dtype: str, machine: Machine) -> int:
    return model.weight_bytes(dtype) // (machine.world if machine.zero == 3 else 1)


def state_bytes(model: Model, dtype: str, recipe: Recipe, machine: Machine) -> int:
    """The weights and the optimizer."""
    needed = _share_of_weights(model, dtype, machine)
    if not recipe.lora:  # Adam's two moments, and the weights that it steps, in float32
        needed += 3 * model.weight_bytes("float32") // machine.world
    return needed


def activation_bytes(config: Any, dtype: str, tokens: int) -> int:
    """What a pass on the fast path keeps for its backward pass, rounded up."""
    from inco.models.attention import head_size

    norms = 32 * config.hidden_size  # up to four, partly in float32
    values = 4 * config.intermediate_size + 12 * config.num_attention_heads * head_size(config)
    per_layer = norms + values * (4 if dtype == "float32" else 2)
    return config.num_hidden_layers * tokens * per_layer


def needs_checkpointing(
    model: Model, dtype: str, recipe: Recipe, machine: Machine, tokens: int
) -> bool:
    """Whether a pass of `tokens` could overfill a GPU. Checkpointing costs a third more time."""
    from inco.models.loading import is_served, load_config

    if machine.activation_checkpointing is not None:
        return machine.activation_checkpointing
    if machine.training_device == "cpu":
        return False
    if not is_served(model):
        return True
    gradients = 0 if recipe.lora else _share_of_weights(model, dtype, machine)
    needed = state_bytes(model, dtype, recipe, machine) + gradients
    needed += activation_bytes(load_config(model), dtype, tokens)
    return needed > USABLE_SHARE * machine.gpu_bytes
