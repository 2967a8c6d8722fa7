"""Kill a real job at chosen moments, run it again, and see what was lost."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from random import Random

import psutil

SIGNALS = signal.SIGKILL, signal.SIGTERM, signal.SIGINT
SAVING = "train/*.work/tmp-*/saving/checkpoint-*"
"""A step beside the stages: a checkpoint is being written."""
# Several shards in each stage that has them, and seven checkpoints.
JOB = ["dataset.limit=16", "n_samples=48", "train.epochs=6", "runtime.checkpoint_steps=3"]
# Run by every Python process of the job: each shard, checkpoint and output appears by a rename.
WATCH = """
import os, sys

def watch(event, arguments):
    if event == "os.rename" and os.path.isfile(f"{arguments[0]}/seal.json"):
        with open(os.environ["INCO_TRIAL"] + "/published", "a") as file:
            print(arguments[1], file=file)

sys.addaudithook(watch)
"""


class Trial:
    """One job in one folder, however often it is started."""

    def __init__(self, folder, overrides):
        self.folder, self.store = folder, folder / "store"
        self._overrides = [*overrides, *JOB, f"store={self.store}", f"hydra.run.dir={folder}/job"]
        (folder / "tmp").mkdir(parents=True)
        (folder / "sitecustomize.py").write_text(WATCH)

    def unbroken(self):
        """Its outcome, and each step with its seconds: the start, and then each stage."""
        process, starts = self._start(), {"start": time.monotonic()}
        while process.poll() is None:
            for name in self._leased():
                starts.setdefault(name, time.monotonic())
            time.sleep(0.002)
        assert process.returncode == 0, self._output()
        ends = [*list(starts.values())[1:], time.monotonic()]
        steps = [(name, end - starts[name]) for name, end in zip(starts, ends, strict=True)]
        return self._outcome(), steps

    def kill(self, step, delay, how):
        """`delay` seconds into a step. False if the job ended first."""
        finished, process = self._sealed(), self._start()
        while step != "start" and process.poll() is None and not self._reached(step, process):
            time.sleep(0.002)
        with suppress(subprocess.TimeoutExpired):
            process.wait(delay)
        with suppress(ProcessLookupError):  # a terminal sends Ctrl-C to the whole group
            os.killpg(process.pid, how) if how == signal.SIGINT else process.send_signal(how)
        assert process.wait(30) in (0, -how, 128 + how), self._output()
        self._assert_no_waste(finished)
        return process.returncode != 0

    def finish(self):
        finished = self._sealed()
        assert self._start().wait(600) == 0, self._output()
        self._assert_no_waste(finished)
        assert [path for path in self.store.glob("*/*") if path.is_dir() and path.suffix] == []
        return self._outcome()

    def _start(self):
        (self.folder / "published").write_text("")
        root, here = Path(__file__).parent.parent, str(self.folder)
        env = dict.fromkeys(["INCO_TRIAL", "PYTHONPATH"], here) | {"TMPDIR": f"{here}/tmp"}
        env |= {f"WANDB_{name}_DIR": here for name in ("CACHE", "DATA", "CONFIG")}
        with (self.folder / "output").open("w") as output:
            return subprocess.Popen(
                [sys.executable, root / "launch.py", *self._overrides],
                env={**os.environ, **env, "WANDB_MODE": "offline"},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _leased(self):
        return [f"{path.parent.name}/{path.stem}" for path in self.store.glob("*/*.lease")]

    def _reached(self, step, process):
        """A lease from before this process began is a killed one's."""
        began = psutil.Process(process.pid).create_time() + 1
        with suppress(FileNotFoundError):
            if step == SAVING:
                return any(path.stat().st_mtime > began for path in self.store.glob(SAVING))
            return (self.store / f"{step}.lease").stat().st_mtime > began
        return (self.store / step).is_dir()

    def _sealed(self):
        return {str(path.parent) for path in self.store.rglob("seal.json") if path.stat().st_size}

    def _assert_no_waste(self, finished):
        """No process is left, and nothing was made twice: so only the piece in hand was lost."""
        deadline = time.monotonic() + 10
        while (left := self._processes()) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert left == []
        published = set((self.folder / "published").read_text().splitlines())
        assert published & finished == set()
        before, now = (_checkpoints(paths) for paths in (finished, published))
        assert not before or not now or min(now) > max(before)

    def _processes(self):
        return [
            process.info["cmdline"]
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("INCO_TRIAL") == str(self.folder)
        ]

    def _outcome(self):
        job = self.folder / "job"
        files = "samples.jsonl", "pairs.jsonl", "answers.jsonl", "model/model.safetensors"
        hashes = {name: hashlib.sha256((job / name).read_bytes()).hexdigest() for name in files}
        return hashes | {"train": json.loads((job / "result.json").read_text())["train"]}

    def _output(self):
        return (self.folder / "output").read_text()


def _checkpoints(paths):
    return [int(name) for name in (Path(path).name for path in paths) if name.isdigit()]


def moments(steps, seed, count):
    """Steps in their order, each with a delay and a signal. Training is drawn most often."""
    random = Random(seed)
    weights = [4 if name.startswith("train") else 1 for name, _ in steps]
    drawn = sorted(random.choices(range(len(steps)), weights, k=count))
    return [
        (steps[index][0], random.random() * steps[index][1], SIGNALS[(seed + turn) % 3])
        for turn, index in enumerate(drawn)
    ]
