"""TRL's DPOTrainer on token ids and stored reference scores, with no padding."""

import math
from operator import itemgetter
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from datasets import Dataset
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import PrinterCallback
from trl import DPOConfig, DPOTrainer

from inco.errors import UserError
from inco.models.batching import batches
from inco.training.measures import curves, idle_pass, measure, mismatched_ratios
from inco.training.steps import MicroBatch, Schedule

GROUP_WEIGHTS = 2**21  # per parameter group; a GPU takes 128 times as many


class PairTrainer(DPOTrainer):
    """To the base class the whole run is one epoch over this rank's micro-batches."""

    loss_is_scaled_for_ga = True
    optimizer: Any

    def __init__(self, network: Any, tokenizer: Any, schedule: Schedule, args: DPOConfig) -> None:
        self._schedule, self._wanted = schedule, schedule.recipe.inputs
        self._curves = curves(self._wanted)
        self._totals = torch.zeros(len(self._curves), device=args.device)
        self._step_kl = torch.zeros((), device=args.device)
        stand_in = Dataset.from_dict({"unused": [0]})  # `get_train_dataloader` has the data
        _end_dropout(network)
        # TRL would hash every weight, to name a cache of reference scores that is not used here.
        with patch("trl.trainer.dpo_trainer.hash_module"):
            super().__init__(network, args=args, train_dataset=stand_in, processing_class=tokenizer)
        self.remove_callback(PrinterCallback)

    def _prepare_dataset(self, dataset: Dataset, *_: Any) -> Dataset:
        return dataset

    def _precompute_ref_logps(self, dataset: Dataset, *_: Any) -> Dataset:
        return dataset

    def create_model_card(self, **_: Any) -> None:
        """A checkpoint needs none."""

    def save_model(self, *_: Any, **__: Any) -> None:
        """Nor a second copy of the weights, beside DeepSpeed's. `zero.export` saves the model."""

    def create_optimizer(self, model: Any = None) -> Any:
        """ZeRO copies one group's gradients at a time, so small groups save memory and time."""
        if self.optimizer is not None:  # transformers asks twice
            return self.optimizer
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        size = GROUP_WEIGHTS * (1 if self.args.use_cpu else 128)
        kind, options = self.get_optimizer_cls_and_kwargs(self.args)
        groups = [{"params": group} for group in batches(trained, torch.numel, size)]
        for first, *others in (group["params"] for group in groups):
            if self.args.use_cpu and not others:  # ZeRO would leave it in the file's memory map
                first.data = first.data.clone()
        self.optimizer = kind(groups, weight_decay=self.args.weight_decay, **options)
        return self.optimizer

    def get_train_dataloader(self) -> DataLoader:
        passes: Any = [
            {"micro": micro} for micro in self._schedule.of_rank(self.args.process_index)
        ]
        return DataLoader(passes, collate_fn=itemgetter(0))

    @torch.no_grad()
    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], None]:
        """Called before each step, with all its passes, so KTO's estimate can cover them all."""
        passes, _ = super().get_batch_samples(*args, **kwargs)
        if passes and "step_kl" in self._wanted:
            micros = [inputs["micro"] for inputs in passes]
            total = sum(mismatched_ratios(self.model_wrapped, micro.pairs) for micro in micros)
            self._step_kl = self.accelerator.reduce(total, "sum") / (2 * len(micros[0].step))
        return passes, None

    def compute_loss(self, model: Any, inputs: dict[str, MicroBatch], **_: Any) -> Tensor:
        micro, recipe = inputs["micro"], self._schedule.recipe
        if not micro.pairs:
            return idle_pass(model)
        measured = measure(model, micro, self._wanted) | {"step_kl": self._step_kl}
        losses = recipe.loss(**{name: measured[name] for name in self._wanted}, **recipe.settings)
        if getattr(losses, "shape", None) != (len(micro.pairs),):
            raise UserError(
                "An objective must return one loss per pair, as a tensor of shape (B,)."
            )
        sums = [curve(measured).sum() for curve in self._curves.values()]
        self._totals += torch.stack(sums).detach() / len(micro.step)
        # Gradients are averaged over ranks, and the step's loss is a mean over all its pairs.
        return losses.sum() * self.args.world_size / len(micro.step)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            norm = logs.get("grad_norm", 0)  # DeepSpeed gives -1 for one that is not finite
            if norm < 0 or not math.isfinite(logs["loss"] + norm):
                raise UserError(
                    f"The loss or its gradient is not finite at step {self.state.global_step}. "
                    "Lower train.lr, or try dtype=float32."
                )
            totals = self.accelerator.reduce(self._totals, "sum").tolist()
            logs.update(zip(self._curves, totals, strict=True))
            self._totals.zero_()
        super().log(logs, start_time)


def _end_dropout(network: Any) -> None:
    """TRL zeroes only the rates that are modules. Others are numbers in a layer or the config."""
    for owner in (network.config.get_text_config(), *network.modules()):
        for name, value in list(vars(owner).items()):
            if "drop" in name and isinstance(value, float):
                setattr(owner, name, 0.0)


def trainer_arguments(schedule: Schedule, folder: Path, **options: Any) -> DPOConfig:
    """Appendix A: AdamW, with a cosine decay after a linear warm-up."""
    recipe = schedule.recipe
    return DPOConfig(
        output_dir=str(folder),
        optim="adamw_torch_fused",
        learning_rate=recipe.lr,
        weight_decay=0.0,
        lr_scheduler_type="cosine",
        warmup_steps=schedule.warmup_steps,
        max_grad_norm=recipe.max_grad_norm,
        seed=recipe.seed,
        num_train_epochs=1,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=schedule.passes,
        precompute_ref_log_probs=True,  # so that no reference model is loaded
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",  # `Checkpoints` asks for them
        report_to="none",
        disable_tqdm=True,
        **options,
    )
