"""Sweeps as job arrays on a real Slurm, which has no accounting."""

import csv
import os

import cluster
import pytest
from conftest import Launch, launch, require
from wandb_runs import runs_in

SIDE_BY_SIDE = "hydra.launcher.cpus_per_task=1", "hydra.launcher.mem_gb=4"
SLOW_AT_FIRST = """
import os, time
from inco.objectives import dpo

def loss(logps, ref_logps):
    time.sleep(0 if os.environ.get("SLURM_RESTART_COUNT") else 5)
    return dpo(logps, ref_logps, beta=0.1)
"""


@pytest.fixture(scope="module")
def slurm():
    require(cluster.installed(), "needs slurmctld, slurmd, slurm-client and munge")
    with cluster.slurm() as running:
        yield running


def test_an_array_shares_stages_and_outlives_a_killed_and_a_failed_task(slurm, tiny_job, tmp_path):
    (tmp_path / "die.py").write_text("import os\nos.kill(os.getpid(), 9)")
    (tmp_path / "rows.yaml").write_text(
        "rows: [{objective: function, objective.function: 'die.py:loss'},"
        " {prefix: 2}, {prefix: 3}, {prefix: 99}]"
    )
    options = "sweep=rows.yaml", "slurm=cpu", "until=pairs", *tiny_job, *SIDE_BY_SIDE

    sweep = launch(tmp_path, "-m", *options, env=slurm.env, status=1)

    rows = list(csv.DictReader((tmp_path / "results.csv").open()))
    assert [row["status"] for row in rows] == ["failed", "done", "done", "failed"]
    assert [bool(row["weight"]) for row in rows] == [False, True, True, False]
    assert "ended without a result" in rows[0]["error"]
    assert sweep.output.count("prefix=99 leaves the policy nothing") == 2  # at once, and at the end
    assert "2 of 4 jobs have no result" in sweep.output
    assert "Traceback" not in sweep.output
    assert sum(Launch(None, tmp_path / n).computed.count("draft") for n in "12") == 1
    [script] = tmp_path.glob(".submitit/*/*_submission.sh")
    assert "--array=0-3" in script.read_text()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("hydra.launcher.partition=absent", "Invalid partition name"),
        ("eval=alpaca_eval", "needs a judge"),
    ],
)
def test_a_mistake_does_not_wait_in_the_queue(slurm, tmp_path, override, message):
    sweep = launch(tmp_path, "-m", "prefix=2,4", "slurm=cpu", override, env=slurm.env, status=1)

    assert message in sweep.output
    assert "Traceback" not in sweep.output
    assert not (tmp_path / "0").exists()


def test_a_requeued_task_continues_its_training_and_its_run(slurm, tiny_job, tmp_path):
    """The test sends the time limit's signal, or with INCO_TEST_TIME_LIMIT=1 waits for Slurm to."""
    waits = os.environ.get("INCO_TEST_TIME_LIMIT")
    (tmp_path / "slow.py").write_text(SLOW_AT_FIRST)
    options = ["objective=function", "objective.function=slow.py:loss", "train.epochs=10"]
    options += ["until=train", "runtime.checkpoint_steps=1", "slurm=cpu", *tiny_job]
    if waits:
        options += ["hydra.launcher.timeout_min=3", "hydra.launcher.signal_delay_s=45"]

    sweep = Launch.start(tmp_path, *options, env=slurm.env)
    if not waits:
        cluster.wait_until(lambda: any(tmp_path.glob("outputs/store/train/*/checkpoints/*/*")))
        slurm.run("scancel", "--me", "--signal=USR2")
    sweep.wait()

    job = Launch(None, tmp_path / "0")
    assert (job.computed, job.result["train"]["steps"]) == (["train"], 30)
    [log] = tmp_path.glob(".submitit/*/*_log.out")
    assert "Training resumes after step" in log.read_text()
    first, second = runs_in(job.folder)
    assert (first.id, second.exit_code) == (second.id, 0)
    assert [row["_step"] for row in second.history if "train/loss" in row] == list(range(1, 31))


def test_the_preset_for_several_nodes_joins_its_tasks_in_one_training(slurm, tiny_job, tmp_path):
    """Two tasks on the one node stand for two nodes."""
    env = slurm.env | {"GLOO_SOCKET_IFNAME": "lo"}
    tasks = ["hydra.launcher.nodes=1", "hydra.launcher.tasks_per_node=2", "runtime.nodes=2"]
    tasks.append("runtime.node='${oc.env:SLURM_PROCID,0}'")

    launch(tmp_path, "slurm=nodes", *tasks, "until=train", *tiny_job, env=env)

    first, second = Launch(None, tmp_path / "0"), Launch(None, tmp_path / "0" / "node1")
    assert [job.result["config"]["runtime"]["node"] for job in (first, second)] == [0, 1]
    assert (first.result["status"], second.result["status"]) == ("done", "done")
    assert first.result["train"]["first_loss"] == pytest.approx(0.693147, abs=1e-4)
    assert len(list(tmp_path.glob("**/offline-run-*"))) == 1
