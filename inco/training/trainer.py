"""TRL's DPOTrainer on token ids and stored reference scores, with no padding."""

import math
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import PrinterCallback
from trl import DPOConfig, DPOTrainer

from inco.errors import UserError
from inco.models.likelihood import Group, token_logps
from inco.objectives import pair_losses
from inco.training.steps import MicroBatch, Pair, Schedule

FILLER = Group(prompt=[0], responses=[[0]])


class PairTrainer(DPOTrainer):
    """To the base class the whole run is one epoch over this rank's micro-batches."""

    loss_is_scaled_for_ga = True

    def __init__(self, network: Any, tokenizer: Any, schedule: Schedule, args: DPOConfig) -> None:
        self._schedule = schedule
        self._totals = torch.zeros(3, device=args.device)
        stand_in = Dataset.from_dict({"unused": [0]})  # `get_train_dataloader` has the data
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

    def get_train_dataloader(self) -> DataLoader:
        passes: Any = [
            {"micro": micro} for micro in self._schedule.of_rank(self.args.process_index)
        ]
        return DataLoader(passes, collate_fn=itemgetter(0))

    def compute_loss(self, model: Any, inputs: dict[str, MicroBatch], **_: Any) -> Tensor:
        micro, recipe = inputs["micro"], self._schedule.recipe
        if not micro.pairs:
            return 0 * token_logps(model, [FILLER])[0].sum()
        logps = response_logps(model, micro.pairs)
        ref_logps = logps.new_tensor([pair.ref_logps for pair in micro.pairs])
        losses = pair_losses(
            recipe.objective, {"logps": logps, "ref_logps": ref_logps}, recipe.settings
        )
        ratios = (logps - ref_logps).detach()
        wins = (ratios[:, 0] > ratios[:, 1]).sum()
        self._totals += torch.stack([*ratios.sum(0), wins]) / micro.step_pairs
        # Gradients are averaged over ranks, and the step's loss is a mean over all its pairs.
        return losses.sum() * self.args.world_size / micro.step_pairs

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            if not math.isfinite(logs["loss"] + logs.get("grad_norm", 0)):
                raise UserError(
                    f"The loss or its gradient is not finite at step {self.state.global_step}. "
                    "Lower train.lr, or try dtype=float32."
                )
            totals = self.accelerator.reduce(self._totals, "sum").tolist()
            logs.update(
                zip(("chosen_logratio", "rejected_logratio", "accuracy"), totals, strict=True)
            )
            self._totals.zero_()
        super().log(logs, start_time)


def response_logps(network: Any, pairs: Sequence[Pair]) -> Tensor:
    """The summed log-probability of each response, shape (B, 2)."""
    groups = [Group(p.prompt.tolist(), [ids.tolist() for ids in p.responses]) for p in pairs]
    masked = [count for pair in pairs for count in pair.masked]
    per_token = zip(token_logps(network, groups), masked, strict=True)
    return torch.stack([logps[count:].sum() for logps, count in per_token]).view(-1, 2)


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
