"""One rank's part of a training run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from inco.models.loading import load_language_model, load_tokenizer, tokens_per_pass
from inco.models.location import Model
from inco.training import lora, zero
from inco.training.checkpoints import Checkpoints
from inco.training.memory import needs_checkpointing
from inco.training.steps import Pair, Recipe, Schedule
from inco.training.trainer import PairTrainer, trainer_arguments
from inco.work import Event, Work


def train(
    model: Model, dtype: str, pairs: Sequence[Pair], recipe: Recipe, work: Work, out: Path
) -> list[dict[str, float]]:
    """Train, resuming if a checkpoint allows, and save to `out`. Returns each step's metrics."""
    with zero.joined(work.machine, key=work.scratch.stem):
        return _train(model, dtype, pairs, recipe, work, out)


def _train(
    model: Model, dtype: str, pairs: Sequence[Pair], recipe: Recipe, work: Work, out: Path
) -> list[dict[str, float]]:
    machine = work.machine
    budget = tokens_per_pass(model, machine.micro_tokens)
    schedule = Schedule(pairs, recipe, ranks=machine.world, micro_tokens=budget)
    checkpoints = Checkpoints(work, schedule.passes)
    longest = max(budget, *map(len, pairs))
    args = trainer_arguments(
        schedule,
        checkpoints.private,
        use_cpu=machine.training_device == "cpu",
        bf16=dtype == "bfloat16",
        gradient_checkpointing=needs_checkpointing(model, dtype, recipe, machine, longest),
        deepspeed=zero.settings(machine),
    )
    # Loaded after the arguments exist, so that under ZeRO-3 no rank ever holds all the weights.
    network = load_language_model(model, dtype)
    if recipe.lora:
        network = lora.adapt(network, recipe.lora, recipe.seed)
    trainer = PairTrainer(network, load_tokenizer(model), schedule, args)
    curves = _Curves(work)
    trainer.add_callback(checkpoints)
    trainer.add_callback(curves)
    latest = checkpoints.latest()
    trainer.train(resume_from_checkpoint=str(latest) if latest else None)
    zero.export(trainer, model, out)
    trainer.model_wrapped.destroy()  # its hooks hold the weights where Python cannot collect them
    return curves.history


class _Curves(TrainerCallback):
    """Reports each step's metrics, starting with those that a checkpoint brings."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._seen = 0
        self.history: list[dict[str, float]] = []

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        for entry in state.log_history[self._seen :]:
            if "loss" in entry:
                self.history.append({key: entry[key] for key in entry if key != "epoch"})
                self._work.report(Event(metrics=self.history[-1]))
        self._seen = len(state.log_history)
        self._work.report(Event(done=state.global_step / state.max_steps))

    on_train_begin = on_log
