"""DeepSpeed: starting it, its ZeRO settings, and getting whole weights back out."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import deepspeed
import torch
import torch.distributed as dist
from accelerate.state import AcceleratorState, GradientState
from deepspeed.runtime.zero.stage_1_and_2 import DeepSpeedZeroOptimizer
from peft import PeftModel
from torch import Tensor
from transformers import GenerationConfig
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from inco.errors import UserError
from inco.hardware import Machine
from inco.models.loading import GENERATION, load_config, load_tokenizer
from inco.models.location import Model
from inco.training import lora

ADAPTER = "adapter"
NORM_PIECE = 2**20  # elements; a GPU takes 128 times as many
_norm = DeepSpeedZeroOptimizer.get_grad_norm_direct


@contextmanager
def joined(machine: Machine, key: str) -> Iterator[None]:
    """With the other ranks. This must precede the trainer's arguments, which count them.

    What the libraries keep globally is reset afterwards, so that the process can train again.
    """
    threads = torch.get_num_threads()
    _connect(machine)
    try:
        _refuse_other_jobs(machine, key)
        with patch.object(DeepSpeedZeroOptimizer, "get_grad_norm_direct", _norm_in_pieces):
            yield
        dist.barrier()
    finally:
        unset_hf_deepspeed_config()
        AcceleratorState._reset_state(reset_partial_state=True)
        GradientState._reset_state()
        torch.set_num_threads(threads)
        if machine.world == 1:
            deepspeed.comm.destroy_process_group()
    if machine.world > 1:  # not after an error, when it could wait for the others for ever
        deepspeed.comm.destroy_process_group()


def _connect(machine: Machine) -> None:
    deepspeed.logger.handlers.clear()  # it writes to the terminal, not to the job's log
    deepspeed.logger.propagate = True
    if machine.training_device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        deepspeed.init_distributed("nccl", auto_mpi_discovery=False)
        return
    # Without this private switch, DeepSpeed probes compilers and builds a C++ extension.
    deepspeed.ops.__compatible_ops__ = {}
    if machine.world == 1:  # it meets no one, and so needs no port
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)


def _refuse_other_jobs(machine: Machine, key: str) -> None:
    keys = [key] * machine.world
    dist.all_gather_object(keys, key)
    if len(set(keys)) > 1:
        raise UserError(
            "The nodes have different jobs to train. Give each the same command and files, and "
            "give jobs that run side by side different values of runtime.port."
        )


def _norm_in_pieces(
    optimizer: Any, gradients: list[Tensor], weights: Any, **options: Any
) -> Tensor:
    """ZeRO 1 and 2 copy a whole gradient into float64: 8 bytes for each weight of an embedding."""
    size = NORM_PIECE * (1 if optimizer.device == "cpu" else 128)
    real = (gradient for gradient in gradients if not getattr(gradient, "_zero_padding", False))
    owned = zip(real, weights, strict=False)
    pieces = [(piece, weight) for whole, weight in owned for piece in whole.flatten().split(size)]
    return _norm(optimizer, [piece for piece, _ in pieces], [w for _, w in pieces], **options)


def settings(machine: Machine) -> dict[str, Any]:
    """In bfloat16, ZeRO keeps float32 master weights and steps those."""
    bucket = int(2e8 if machine.training_device == "cuda" else 2e6)  # elements
    return {
        # The gradient's norm shows an overflow too, and the trainer stops at it.
        "bf16": {"enabled": "auto", "check_grad_overflow": False},
        "train_batch_size": "auto",
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "zero_optimization": {
            "stage": machine.zero,
            # A second copy of the gradients, which serves only to send them to other ranks.
            "contiguous_gradients": machine.world > 1 or machine.zero == 3,
            "reduce_bucket_size": bucket,
            "allgather_bucket_size": bucket,
            "stage3_gather_16bit_weights_on_model_save": True,
        },
    }


def export(trainer: Any, model: Model, folder: Path) -> None:
    """Save a model that `from_pretrained` loads. All ranks call this, to gather the weights."""
    weights = trainer.accelerator.get_state_dict(trainer.model_wrapped)
    if not trainer.is_world_process_zero():
        return
    network = trainer.model
    if isinstance(network, PeftModel):
        network.save_pretrained(folder / ADAPTER, state_dict=weights, save_embedding_layers=False)
        network, weights = lora.merge(network, weights)
    for tied in network.all_tied_weights_keys:  # gathering has made copies of them
        weights.pop(tied, None)
    network.generation_config = GenerationConfig()  # saving refuses many a published one
    network.save_pretrained(folder, state_dict=weights)
    # All but the weights is the source's: the trainer has set a padding token and ended caching.
    config = load_config(model)
    config.dtype = network.dtype
    config.save_pretrained(folder)
    load_tokenizer(model).save_pretrained(folder)
    (folder / GENERATION).unlink()
    if (model.folder() / GENERATION).is_file():
        shutil.copyfile(model.folder() / GENERATION, folder / GENERATION)
