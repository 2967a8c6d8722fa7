"""Training on given token ids: in this process, or through the stages under DeepSpeed."""

import random

import numpy as np
import tiny
import torch
from safetensors.torch import load_file
from transformers import TrainerCallback

from inco.config.schema import RuntimeConfig
from inco.hardware import detect
from inco.models.loading import load_language_model, load_tokenizer
from inco.runner import Runner
from inco.stages.spec import read_summary
from inco.stages.train import TrainSpec
from inco.stages.weigh import WeighSpec
from inco.store import Artifact, Store
from inco.training import lora
from inco.training.steps import Pair, Recipe, Schedule
from inco.training.trainer import PairTrainer, trainer_arguments
from inco.work import write_rows

RECIPE = Recipe(
    objective="dpo",
    settings={"beta": 0.1},
    lr=1e-3,
    epochs=2,
    batch_size=8,
    warmup=0.1,
    max_grad_norm=1.0,
    seed=0,
)


def random_rows(count, seed=0):
    """(prompt, chosen, rejected), each response ending in id 1, which is also TRL's padding."""
    rng = random.Random(seed)

    def tokens(low, high):
        return rng.choices(range(5, 400), k=rng.randint(low, high))

    return [(tokens(5, 9), [*tokens(1, 12), 1], [*tokens(1, 12), 1]) for _ in range(count)]


@torch.no_grad()
def as_pairs(rows, plain):
    """With reference scores from plain transformers. Each row's partner is the next one."""

    def pair(prompt, responses, mismatched=None):
        return Pair(
            prompt=np.array(prompt),
            responses=[np.array(ids) for ids in responses],
            ref_logps=[tiny.plain_logp(plain, prompt, ids).item() for ids in responses],
            masked=[0, 0],
            mismatched=mismatched,
        )

    return [
        pair(prompt, responses, pair(prompt, partner[1:]))
        for (prompt, *responses), partner in zip(rows, rows[1:] + rows[:1], strict=True)
    ]


class Gradients(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        trained = [p for p in model.parameters() if p.requires_grad]
        self.steps.append(torch.cat([p.grad.flatten() for p in trained]))


def run(trainer):
    gradients = Gradients()
    trainer.add_callback(gradients)
    trainer.train()
    history = [entry for entry in trainer.state.log_history if "loss" in entry]
    return history, gradients.steps, trainer.model.state_dict()


def train_alone(folder, pairs, recipe, scratch, micro_tokens=4096):
    """inco's trainer in this process, with no DeepSpeed."""
    schedule = Schedule(pairs, recipe, ranks=1, micro_tokens=micro_tokens)
    options = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False}
    args, model = trainer_arguments(schedule, scratch, **options), tiny.model(folder)
    network = load_language_model(model, "float32")
    if recipe.lora:
        network = lora.adapt(network, recipe.lora, recipe.seed)
    return run(PairTrainer(network, load_tokenizer(model), schedule, args))


def curve(history, key):
    return [entry[key] for entry in history]


def assert_same_update(weights, expected, start):
    """Adam magnifies rounding where a gradient is near 0, so whole updates are compared."""
    ours, theirs = (
        torch.cat([(state[name] - start[name]).flatten() for name in start])
        for state in (weights, expected)
    )
    assert theirs.norm() > 0
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


class Bench:
    """The weigh and train stages on given token ids, run as a job runs them."""

    def __init__(self, root, folder, rows, recipe=RECIPE, dtype="float32"):
        self.root, self.notes = root, []
        candidates = [
            {
                "candidate": 2 * index + (role == "rejected"),
                "prompt_id": f"{index:03d}",
                "role": role,
                "prompt_ids": prompt,
                "response_ids": ids,
                "prefix_tokens": 1,
                "partner": f"{(index + 1) % len(rows):03d}",
                "room": 99,
            }
            for index, (prompt, *responses) in enumerate(rows)
            for role, ids in zip(("chosen", "rejected"), responses, strict=True)
        ]
        table = Artifact(key="given", path=root / "given")
        table.path.mkdir(parents=True)
        write_rows(table.path, candidates)
        common = {"model": tiny.model(folder), "dtype": dtype, "candidates": table}
        reference, mismatched = (
            self.ensure(
                "weigh", WeighSpec(prompts=table, surveyed_prompts=1, pairs=pairs, **common)
            )
            if needed in recipe.inputs
            else None
            for pairs, needed in (("all", "ref_logps"), ("mismatched", "step_kl"))
        )
        self.spec = TrainSpec(
            reference=reference, mismatched=mismatched, recipe=recipe, mask_prefix=False, **common
        )

    def ensure(self, name, spec, on_step=lambda step: None, **runtime):
        def report(event):
            self.notes += [event.note] if event.note else []
            if event.metrics:
                on_step(event.metrics["step"])

        output = Store(self.root).locate(name, spec)
        machine = detect(RuntimeConfig(device="cpu", **runtime))
        Runner(machine, self.root / "log").ensure(spec, output, report)
        return output

    def train(self, name="train", **options):
        output = self.ensure(name, self.spec, **options)
        return read_summary(output)["history"], load_file(output.path / "model/model.safetensors")


class Killed(BaseException):
    pass


def kill_after(last):
    def on_step(step):
        if step >= last:
            raise Killed  # the runner answers with SIGKILL

    return on_step
