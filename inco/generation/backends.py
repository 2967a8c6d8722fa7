"""Choosing a back end for the machine and the model."""

from inco.generation.plain import PlainSampler
from inco.generation.protocol import Generator
from inco.generation.sampler import Sampler
from inco.hardware import Machine
from inco.models.attention import is_fast
from inco.models.loading import load_language_model
from inco.models.location import Model


def load_generator(
    model: Model, dtype: str, machine: Machine, *, max_length: int, gpus: int = 1
) -> Generator:
    """`max_length` is the longest prompt plus response that will be asked for."""
    if machine.backend == "vllm":
        from inco.generation.vllm import VllmGenerator

        return VllmGenerator(model, dtype=dtype, max_length=max_length, gpus=gpus)
    network = load_language_model(model, dtype).to(machine.device)
    return Sampler(network) if is_fast(network) else PlainSampler(network)
