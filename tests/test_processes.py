"""The process model of a GPU machine, on a CPU: replicas in children, and memory given back."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import tiny
import torch
from conftest import ROOT, configure

from inco import hardware
from inco.config.schema import RuntimeConfig
from inco.errors import UserError
from inco.hardware import detect
from inco.pipeline.build import build_plan
from inco.runner import Runner
from inco.store import Store
from inco.work import TABLE

GIB = 2**30


@pytest.fixture
def eight_gpus(monkeypatch, tmp_path):
    """Eight large cards, and an old display card that is not chosen."""
    cards = ["0, GPU-a0, 2048, 6.1", *(f"{i}, GPU-a{i}, 81920, 9.0" for i in range(1, 9))]
    smi = tmp_path / "nvidia-smi"
    smi.write_text("#!/bin/sh\n" + "".join(f"echo '{card}'\n" for card in cards))
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2,3,4,5,6,7,8")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)


def test_the_hardware_chooses_the_back_end(eight_gpus, monkeypatch):
    monkeypatch.setattr(hardware.importlib.util, "find_spec", lambda name: None)
    assert detect(RuntimeConfig()).backend == "torch"
    with pytest.raises(UserError, match="vllm extra"):
        detect(RuntimeConfig(backend="vllm"))

    monkeypatch.setattr(hardware.importlib.util, "find_spec", lambda name: object())
    machine = detect(RuntimeConfig())
    assert (machine.backend, machine.ranks, machine.zero, machine.isolate) == ("vllm", 8, 3, True)
    assert (machine.gpus, machine.fast_dtype) == (tuple("12345678"), "bfloat16")
    sizes = [machine.gpus_per_replica(size * GIB, external=True) for size in (17, 60, 136)]
    assert sizes == [1, 2, 4]
    assert detect(RuntimeConfig(device="cpu")).backend == "torch"
    with pytest.raises(UserError, match=r"runtime\.ranks=9 needs more GPUs than the 8"):
        detect(RuntimeConfig(ranks=9))


def test_two_replicas_in_children_write_what_one_process_writes(tiny_job, tmp_path):
    config = configure(*tiny_job, "until=pairs", "strategy=on_policy", "n_samples=64")
    here = detect(config.runtime)
    machines = {"here": here, "children": replace(here, gpus=("0", "1"), isolate=True)}
    tables, progress = {}, []

    for name, machine in machines.items():
        stages = build_plan(config, Store(tmp_path / name), "float32").stages
        for stage in stages[:3]:  # prompts, and three shards each of sample and score
            progress.clear()
            Runner(machine, tmp_path / "log").ensure(stage.spec, stage.output, progress.append)
        tables[name] = [(stage.output.path / TABLE).read_bytes() for stage in stages[:3]]

    assert tables["children"] == tables["here"]
    assert progress[-1].done == pytest.approx(1)


IN_A_FINALIZER = """
import signal, sys, time
from inco.process import exit_on_signals

class Engine:
    def __del__(self):
        signal.raise_signal(int(sys.argv[1]))

exit_on_signals()
Engine()
time.sleep(20)
"""


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, -2)])
def test_a_signal_that_arrives_in_a_finalizer_is_not_lost(number, status):
    command = [sys.executable, "-c", IN_A_FINALIZER, str(int(number))]

    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode == status


MEASURE = """
import json, sys, psutil
import inco.training.run  # so that the baseline has the libraries that training brings
from inco import cli, runner

ensure, sizes = runner.Runner.ensure, []

def measured(*arguments):
    seconds = ensure(*arguments)
    sizes.append(psutil.Process().memory_info().rss)
    return seconds

runner.Runner.ensure = measured
cli.main()
print(json.dumps(sizes))
"""


def test_memory_returns_to_its_baseline_between_stages_and_jobs(tiny_job, tmp_path):
    wide = {"hidden_size": 512, "intermediate_size": 16384}  # 200 MB of weights each
    policy = tiny.save_language_model(tmp_path / "policy", **wide)
    reward = tiny.save_classifier(tmp_path / "reward", tiny.llama3_tokenizer(), **wide)
    big = [f"model.name={policy}", f"external.name={policy}", f"reward.name={reward}"]
    small = ["dataset.limit=2", "n_samples=2", "max_new_tokens=6", "train.lr=1e-6", "eval.limit=1"]
    places = [f"store={tmp_path}/store", f"hydra.sweep.dir={tmp_path}", "wandb.mode=disabled"]
    command = [sys.executable, "-c", MEASURE, "-m", *tiny_job, *big, *small, *places, "seed=0,1"]

    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout

    baseline, *later = json.loads(output.splitlines()[-1])[1:]  # from the first model's end
    assert len(later) == 18
    assert max(later) - baseline < 100 * 2**20
