"""DeepSpeed: starting it, its ZeRO settings, and getting whole weights back out."""

import os
import shutil
from pathlib import Path
from typing import Any

import deepspeed
import torch
from peft import PeftModel
from transformers import GenerationConfig

from inco.errors import UserError
from inco.hardware import Machine
from inco.models.loading import GENERATION, load_config, load_tokenizer
from inco.models.location import Model
from inco.training import lora

ADAPTER = "adapter"


def start(machine: Machine, key: str) -> None:
    """Join the other ranks. This must precede the trainer's arguments, which count them."""
    if machine.training_device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        deepspeed.init_distributed("nccl", auto_mpi_discovery=False)
    else:
        # Without this private switch, DeepSpeed compiles a C++ extension on first use.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    keys = [key] * machine.world
    torch.distributed.all_gather_object(keys, key)
    if len(set(keys)) > 1:
        raise UserError(
            "The nodes have different jobs to train. Give each the same command and files, and "
            "give jobs that run side by side different values of runtime.port."
        )


def settings(machine: Machine) -> dict[str, Any]:
    """In bfloat16, ZeRO keeps float32 master weights and steps those."""
    bucket = int(2e8 if machine.training_device == "cuda" else 2e7)  # elements
    return {
        "bf16": {"enabled": "auto"},
        "train_batch_size": "auto",
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "zero_optimization": {
            "stage": machine.zero,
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
