import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import servers
import tiny
import torch
from hydra import compose, initialize_config_dir

from inco.config import CONF
from inco.config.loading import load, register_schemas
from inco.job import Job
from inco.process import ENVIRONMENT
from inco.report.folder import JobFolder
from inco.store import Artifact
from inco.work import read_rows

ROOT = Path(__file__).parent.parent
os.environ.update(ENVIRONMENT, OMP_NUM_THREADS="1")  # tests run side by side
torch.set_num_threads(1)
# A shell's background job ignores Ctrl-C, and the launchers under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def require(present, reason):
    """Skip a test that lacks something, except under .ci/run, where nothing may be missing."""
    if not present:
        (pytest.fail if os.environ.get("INCO_TEST_ALL") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared" / "data"
    require(folder.is_dir(), "needs ../shared/data")
    return folder


@pytest.fixture
def data(shared, monkeypatch):
    """The benchmarks read their files from ../shared."""
    monkeypatch.setenv("INCO_DATA", str(shared))
    return shared


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A policy, an external model with another tokenizer, and a reward model: all tiny."""
    root = tmp_path_factory.mktemp("models")
    return {
        "model": tiny.save_language_model(root / "policy", tiny.llama3_tokenizer(), seed=0),
        "external": tiny.save_language_model(root / "external", tiny.gemma_tokenizer(), seed=1),
        "reward": tiny.save_classifier(root / "reward", tiny.llama3_tokenizer()),
    }


@pytest.fixture(scope="session")
def tiny_job(models, tmp_path_factory):
    """Overrides for a whole job on tiny models: 10 training prompts, and 4 held out."""
    prompts = tmp_path_factory.mktemp("data") / "prompts.jsonl"
    rows = [{"prompt": f"Tell me about {'the ' * (i % 5)}number {i}."} for i in range(20)]
    write_jsonl(prompts, rows)
    return [
        "reward=classifier",
        *(f"{key}.name={folder}" for key, folder in models.items()),
        "dataset=file",
        f"dataset.path={prompts}",
        "dataset.limit=10",
        "max_new_tokens=24",
        "dtype=float32",
        "train.lr=1e-3",
        "runtime.device=cpu",
    ]


@pytest.fixture(scope="session")
def long_model(tmp_path_factory):
    """A tiny model with room for the benchmarks' shots."""
    folder = tmp_path_factory.mktemp("long") / "long"
    return tiny.save_language_model(folder, max_position_embeddings=8192, tie_word_embeddings=False)


@pytest.fixture
def untrained(data, long_model):
    """Overrides that evaluate that model on four items of a benchmark."""
    sizes = "eval.limit=4", "eval.max_new_tokens=6"
    return (
        f"model.name={long_model}",
        "objective=none",
        "dtype=float32",
        "runtime.device=cpu",
        *sizes,
    )


@pytest.fixture(scope="session")
def llama_server(tmp_path_factory):
    """The address of a real llama-server with SmolLM2-135M. Its key is `servers.KEY`."""
    program = shutil.which("llama-server")
    require(program, "needs llama-server on PATH; conda-forge has it as llama.cpp")
    with servers.llama(program, tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.fixture
def mock_server():
    with servers.Mock() as server:
        yield server


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def configure(*overrides):
    register_schemas()
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return load(compose("config", list(overrides)), overrides)


@dataclass
class Launch:
    """`python launch.py ...` as a user runs it, with its own working folder and home."""

    process: subprocess.Popen
    folder: Path
    output: str = ""

    @classmethod
    def start(cls, folder, *arguments, env=(), program=(sys.executable, ROOT / "launch.py")):
        folder.mkdir(parents=True, exist_ok=True)
        dirs = [f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}"]
        wandb = {f"WANDB_{name}_DIR": str(folder / "home") for name in ("CACHE", "DATA", "CONFIG")}
        process = subprocess.Popen(
            [*program, *arguments, *dirs],
            cwd=folder,
            env={**os.environ, **wandb, "WANDB_MODE": "offline", "COLUMNS": "120", **dict(env)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return cls(process, folder)

    def wait(self, status=0):
        try:
            self.output = self.process.communicate(timeout=600)[0]
        finally:
            self.process.kill()
        assert self.process.returncode == status, self.output
        return self

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_text())

    @property
    def computed(self):
        return [stage["name"] for stage in self.result["stages"] if not stage["cached"]]

    def table(self, name):
        return [json.loads(line) for line in (self.folder / name).read_text().splitlines()]

    def stage_rows(self, name, which=0):
        result = self.result
        key = [stage["key"] for stage in result["stages"] if stage["name"] == name][which]
        return read_rows(
            Artifact(key=key, path=self.folder / result["config"]["store"] / name / key)
        )


def launch(folder, *arguments, status=0, env=()):
    return Launch.start(folder, *arguments, env=env).wait(status)


def run_here(folder, *overrides):
    """A job in this process, which saves its imports. Its errors are raised."""
    config = configure(f"store={folder / 'store'}", "wandb.mode=disabled", *overrides)
    place, result = JobFolder(folder), {"stages": []}
    Job(config, place, result).run()
    place.write_result(result)
    return Launch(None, folder)
