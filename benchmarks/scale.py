"""The stages that load no model, at the paper's size, on synthetic samples, rewards and weights."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from hydra import compose, initialize_config_dir

from benchmarks.workload import RANKER, SAMPLES, Workload, launch, write_jsonl
from inco.config import CONF
from inco.config.loading import load, register_schemas
from inco.hardware import detect
from inco.pipeline.build import build_plan
from inco.pipeline.plan import Stage
from inco.runner import Runner
from inco.seals import publishing
from inco.stages.train import TrainSpec
from inco.store import Store
from inco.training.steps import Schedule
from inco.work import Advance, Row, Work, merge_shards, read_rows

STEPS = ("plan", "prompts", "merge", "pair", "export", "schedule")
"""In this order: each leaves what the next needs."""
CHARACTERS = 4  # per token


def cases(work: Workload) -> list[str]:
    return [f"{count} prompts, {step}" for count in work.scale for step in STEPS]


def measure(work: Workload, folder: Path, case: str) -> str:
    count, _, step = case.split()
    job = _Job(work, int(count), folder)
    return f"{getattr(job, step)():.1f} s"


class _Job:
    """Each step returns the seconds of inco's part in it."""

    def __init__(self, work: Workload, count: int, folder: Path) -> None:
        self._count, self._tokens, self._folder = count, work.scale_tokens, folder
        self._home, self._random = work.folder / f"scale-{count}", np.random.default_rng(0)
        real = replace(work, prompts=2000).conversations()
        self._corpus = " ".join(messages[-1]["content"] for messages in real)
        self._overrides = [
            *("dataset=file", f"dataset.path={self._home}/prompts.jsonl", "strategy=on_policy"),
            *("reward=classifier", f"reward.name={RANKER}", "eval=none", "train.batch_size=128"),
        ]

    def plan(self) -> float:
        """Reading the file, and the keys."""
        self._home.mkdir()
        rows = [{"prompt": f"{i}. {self._text(self._tokens // 2)}"} for i in range(self._count)]
        write_jsonl(self._home / "prompts.jsonl", rows)
        return self._launch("until=plan")

    def prompts(self) -> float:
        Store(self._home / "store").create()
        return self._run(self._stages()["prompts"])

    def merge(self) -> float:
        """Joining the samples' shards, and publishing them."""
        stages = self._stages()
        ids = [row["prompt_id"] for row in read_rows(stages["prompts"].output, ["prompt_id"])]
        self._fabricate(stages["score"], ids, lambda _: [self._reward() for _ in range(SAMPLES)])
        return self._fabricate(stages["sample"], ids, self._samples)

    def pair(self) -> float:
        return self._run(self._stages()["pair"])

    def export(self) -> float:
        """A whole job whose stages are cached: its statistics, samples.jsonl and pairs.jsonl."""
        weighed = dict.fromkeys(["logp", "suffix_logp", "weight", "suffix_weight"], 1.0)
        self._fabricate(
            self._stages()["weigh"],
            range(self._count * SAMPLES),
            lambda index: [{"candidate": index, "surveyed": True, **weighed}],
        )
        return self._launch("until=pairs")

    def schedule(self) -> float:
        """What each of eight ranks does before it trains."""
        spec, start = self._stages()["train"].spec, time.perf_counter()
        assert isinstance(spec, TrainSpec)
        Schedule(spec.pairs(), spec.recipe, ranks=8, micro_tokens=4096).of_rank(0)
        seconds = time.perf_counter() - start
        shutil.rmtree(self._home)
        return seconds

    def _stages(self) -> dict[str, Stage]:
        register_schemas()
        with initialize_config_dir(str(CONF), version_base="1.3"):
            config = load(compose("config", self._overrides), self._overrides)
        self._machine = detect(config.runtime)
        plan = build_plan(config, Store(self._home / "store"), self._machine.fast_dtype)
        return {stage.name: stage for stage in plan.stages}

    def _launch(self, until: str) -> float:
        start = time.perf_counter()
        launch(self._folder, *self._overrides, until, store=self._home / "store")
        return time.perf_counter() - start

    def _run(self, stage: Stage) -> float:
        start = time.perf_counter()
        Runner(self._machine, self._folder / "log").ensure(stage.spec, stage.output, print)
        return time.perf_counter() - start

    def _fabricate(self, stage: Stage, items: Sequence, rows: Callable[..., list[Row]]) -> float:
        def compute(shard: Sequence, advance: Advance) -> list[Row]:
            return [row for item in shard for row in rows(item)]

        scratch = stage.output.scratch
        work = Work(out=scratch, scratch=scratch, machine=self._machine)
        work.write_shards(items, compute, rows_per_item=SAMPLES)
        start = time.perf_counter()
        with publishing(stage.output.path, scratch) as out:
            merge_shards(scratch, out)
        shutil.rmtree(scratch)
        return time.perf_counter() - start

    def _samples(self, prompt_id: str) -> list[Row]:
        shared: Row = {"prompt_id": prompt_id, "prompt_ids": self._ids(self._tokens // 2)}
        shared |= {"source": "on_policy", "prefix": "", "prefix_tokens": 0, "finish": "stop"}
        lengths = self._random.integers(self._tokens // 2, self._tokens * 3 // 2, SAMPLES)
        return [
            shared | {"sample": i, "response_ids": self._ids(n), "response": self._text(n)}
            for i, n in enumerate(lengths)
        ]

    def _reward(self) -> Row:
        return {"reward": self._random.random()}

    def _ids(self, tokens: int) -> np.ndarray:
        return self._random.integers(49_152, size=tokens, dtype=np.int32)

    def _text(self, tokens: int) -> str:
        start = self._random.integers(len(self._corpus) - tokens * CHARACTERS)
        return self._corpus[start : start + tokens * CHARACTERS]
