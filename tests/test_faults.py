"""Damage, full disks, hung jobs, races and lack of memory."""

import errno
import json
import multiprocessing
import os
import shutil
import signal
import time
from collections import Counter
from dataclasses import dataclass, replace
from random import Random

import pytest
from conftest import Launch, run_here

from inco import seals
from inco.config.schema import RuntimeConfig
from inco.errors import UserError
from inco.hardware import detect
from inco.runner import Runner
from inco.stages.spec import Spec
from inco.store import Artifact, Store, lease
from inco.work import read_rows

FORK = multiprocessing.get_context("fork")  # so that a job in another process imports nothing
OUTPUTS = "samples.jsonl", "pairs.jsonl", "answers.jsonl", "model/model.safetensors"


def outputs(folder):
    return [(folder / name).read_bytes() for name in OUTPUTS]


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


DAMAGE = [flip, lambda file: os.truncate(file, file.stat().st_size // 2), os.unlink]


@pytest.fixture(scope="module")
def first(tiny_job, tmp_path_factory):
    return run_here(tmp_path_factory.mktemp("first"), *tiny_job)


@pytest.fixture
def copied(first, tmp_path):
    """With new times, as `cp -r` leaves them."""
    return shutil.copytree(first.folder / "store", tmp_path / "store", copy_function=shutil.copy)


def test_any_damage_to_any_file_of_an_output_is_found(copied):
    files = [file for file in copied.glob("*/*/**/*") if file.is_file()]
    assert len(files) > 40

    for file in files:
        output, content = copied.joinpath(*file.relative_to(copied).parts[:2]), file.read_bytes()
        for damage in DAMAGE:
            assert seals.intact(output)
            damage(file)
            seals._read_checksum.cache_clear()  # the clock has not moved since the last write
            assert not seals.intact(output), file
            file.write_bytes(content)
            seals._read_checksum.cache_clear()


def test_damaged_outputs_are_computed_again_and_nothing_else_is(
    first, copied, tiny_job, tmp_path, capsys
):
    names = ["format.json", "prompts/*/summary.json", "sample/*/rows.parquet", "pair/*/seal.json"]
    for turn, name in enumerate([*names, "train/*/model/model.safetensors"]):
        for file in copied.glob(name):
            DAMAGE[turn % 3](file)

    again = run_here(tmp_path, *tiny_job)

    assert again.computed == ["prompts", "sample", "pair", "train", "prompts"]
    assert outputs(tmp_path) == outputs(first.folder)
    assert capsys.readouterr().out.count("is damaged") == 5
    assert len(list(copied.glob("train/*.replaced-*/model/config.json"))) == 1


def test_shards_are_kept_when_equal_prompts_come_from_another_stage(tmp_path):
    store, drafts = Store(tmp_path), []
    for selection in (1, 2):
        prompts = store.locate("prompts", selection)
        with seals.publishing(prompts.path, prompts.path.parent):
            pass
        drafts.append(store.locate("draft", Numbers(source=replace(prompts, key="content"))))
        with lease(drafts[-1], print):
            (drafts[-1].scratch / f"shard-{selection}").mkdir()

    assert len(list(drafts[0].scratch.glob("shard-*"))) == 2


def test_whoever_can_read_the_store_can_read_its_weights(first):
    model = first.folder / "model"

    assert len({file.stat().st_mode for file in model.iterdir()}) == 1


def test_a_large_file_is_read_again_only_once_after_a_copy(first, copied, monkeypatch):
    monkeypatch.setattr(seals, "LARGE", 20_000)
    [weights] = copied.glob("train/*/model/model.safetensors")
    os.utime(weights, (0, 0))
    read, checksum = [], seals._checksum
    monkeypatch.setattr(seals, "_checksum", lambda file: read.append(file) or checksum(file))

    assert all(seals.intact(weights.parent.parent) for _ in range(3))
    assert read.count(weights) == 1

    flip(weights)
    os.utime(weights, (0, 0))
    assert not seals.intact(weights.parent.parent)


@dataclass(frozen=True, kw_only=True)
class Numbers(Spec):
    """Four shards of numbers, added to those of `source`. The tests put in what goes wrong."""

    source: Artifact | None = None

    def run(self, work):
        given = [row["n"] for row in read_rows(self.source)] if self.source else range(1000)
        work.write_shards(given, lambda shard, _: [{"n": n} for n in type(self).compute(shard)])


@pytest.fixture
def ensure(tmp_path):
    def ensured(compute, source=None):
        Numbers.compute, spec = compute, Numbers(source=source)
        output = Store(tmp_path).locate("numbers", spec)
        Runner(detect(RuntimeConfig()), tmp_path / "log").ensure(spec, output, lambda event: None)
        return output

    return ensured


def numbers(output):
    return [row["n"] for row in read_rows(output)]


def failing_at(shard_number, error):
    calls = iter(range(9))

    def compute(shard):
        if next(calls) == shard_number:
            raise error
        return shard

    return compute


def test_a_damaged_shard_is_computed_again_and_a_half_written_one_is_removed(ensure, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        ensure(failing_at(3, KeyboardInterrupt))
    _, second, _ = sorted(tmp_path.glob("numbers/*.work/shard-*/rows.parquet"))
    flip(second)
    (half := second.parent.with_name("tmp-0")).mkdir()
    seen = []

    output = ensure(lambda shard: seen.append((shard[0], half.exists())) or shard)

    assert (numbers(output), seen) == ([*range(1000)], [(256, False), (768, False)])


@pytest.mark.parametrize("finished", [True, False])
def test_nothing_is_kept_that_was_made_from_a_lost_output_which_came_out_otherwise(
    ensure, finished
):
    source = ensure(list)
    if finished:
        ensure(list, source)
    else:
        with pytest.raises(KeyboardInterrupt):
            ensure(failing_at(2, KeyboardInterrupt), source)
    shutil.rmtree(source.path)

    ensure(lambda shard: [-n for n in shard])  # as vLLM may sample other tokens

    assert numbers(ensure(list, source)) == [-n for n in range(1000)]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "is full.*inco.upkeep"),
        (OSError(errno.EDQUOT, "Disk quota exceeded"), "is full.*inco.upkeep"),
        (RuntimeError("I/O error: No space left on device (os error 28)"), "is full"),
        (RuntimeError("[enforce fail at inline_container.cc:672] . unexpected pos 3"), "is full"),
        (RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"), "out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "out of memory"),
        (MemoryError(), "out of memory"),
    ],
    ids=range(7),
)
def test_a_lack_of_room_gets_one_message_and_costs_one_shard(ensure, error, message):
    seen = []

    with pytest.raises(UserError, match=message):
        ensure(failing_at(2, error))

    assert numbers(ensure(lambda shard: seen.append(shard[0]) or shard)) == [*range(1000)]
    assert seen == [512, 768]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("wakes", ["during", "after"])
def test_a_hung_jobs_work_is_taken_over_and_it_ends_well_when_it_wakes(
    ensure, tmp_path, monkeypatch, wakes
):
    monkeypatch.setattr("inco.store.LEASE_SECONDS", 0.5)
    seen = []

    def hang(shard):
        if shard[0] == 256 and not seen:
            seen.append("hung")
            os.kill(os.getpid(), signal.SIGSTOP)
        return shard

    def take_over(shard):
        seen.append(shard[0])
        if wakes == "during" and shard[0] == 768:
            os.kill(hung.pid, signal.SIGCONT)
            time.sleep(0.3)
        return shard

    (hung := FORK.Process(target=ensure, args=[hang], daemon=True)).start()
    os.waitid(os.P_PID, hung.pid, os.WSTOPPED)
    try:
        output = ensure(take_over)
    finally:
        os.kill(hung.pid, signal.SIGCONT)
    hung.join(30)

    assert (hung.exitcode, seen, numbers(output)) == (0, [256, 512, 768], [*range(1000)])
    assert list(output.path.parent.iterdir()) == [output.path]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_eight_jobs_on_one_store_compute_each_stage_once_and_agree(first, tiny_job, tmp_path):
    def job(number):
        time.sleep(Random(number).random() / 10)
        own = f"objective.beta={0.1 + number % 2}", f"store={tmp_path / 'store'}"
        run_here(tmp_path / str(number), *tiny_job, *own)

    jobs = [FORK.Process(target=job, args=[number], daemon=True) for number in range(8)]
    for process in jobs:
        process.start()
    for process in jobs:
        process.join(120)

    assert [process.exitcode for process in jobs] == [0] * 8
    stages = [stage for n in range(8) for stage in Launch(None, tmp_path / str(n)).result["stages"]]
    computed = Counter(stage["key"] for stage in stages if not stage["cached"])
    assert computed == Counter({stage["key"] for stage in stages})
    assert len(computed) == 12 + 3
    assert all(outputs(tmp_path / str(n)) == outputs(tmp_path / str(n % 2)) for n in range(8))
    assert outputs(tmp_path / "0")[:2] == outputs(tmp_path / "1")[:2] == outputs(first.folder)[:2]


def test_a_damaged_checkpoint_restarts_training_and_says_so(
    first, copied, tiny_job, tmp_path, capsys, monkeypatch
):
    shutil.rmtree(copied / "train")
    with monkeypatch.context() as patched:
        patched.setattr("inco.training.zero.export", failing_export)
        with pytest.raises(UserError, match="is full"):
            run_here(tmp_path, *tiny_job, "runtime.checkpoint_steps=2")
    [states] = copied.glob("train/*.work/checkpoints/*/*/*/*optim_states.pt")
    flip(states)

    run_here(tmp_path, *tiny_job, "runtime.checkpoint_steps=2")

    assert "Training restarts: its checkpoint is damaged." in capsys.readouterr().out
    assert outputs(tmp_path) == outputs(first.folder)
    assert not list(copied.rglob("*.pt"))


def failing_export(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_optimizer_states_go_even_if_the_job_died_as_it_published(copied, tiny_job, tmp_path):
    [trained] = copied.glob("train/*")
    (left := trained.with_suffix(".work") / "checkpoints").mkdir(parents=True)

    assert run_here(tmp_path, *tiny_job).computed == []
    assert not left.parent.exists()


NOT_FINITE = """
def reward(prompt, response):
    return float("nan") if len(response) % 2 else len(response)

def loss(logps):
    return logps[:, 0] * float("nan")

def steep(logps):
    return (logps[:, 0] * 0).sqrt()
"""


@pytest.mark.parametrize(
    ("overrides", "stage"),
    [
        ("reward=function reward.name={}:reward", "score"),
        ("objective=function objective.function={}:loss", "train"),
        ("objective=function objective.function={}:steep", "train"),
    ],
)
def test_a_reward_or_loss_that_is_no_number_fails_the_job_and_publishes_nothing(
    copied, tiny_job, tmp_path, overrides, stage
):
    (file := tmp_path / "own.py").write_text(NOT_FINITE)
    before = set(copied.glob(f"{stage}/*/seal.json"))

    with pytest.raises(UserError, match="finite"):
        run_here(tmp_path, *tiny_job, *overrides.format(file).split(), "runtime.checkpoint_steps=1")

    assert set(copied.glob(f"{stage}/**/seal.json")) == before
    assert not (tmp_path / "model").exists()


def test_finished_answers_outlive_a_kill_and_another_list_of_benchmarks(
    untrained, tmp_path, monkeypatch
):
    from inco.stages import responses

    write, written = responses._Writer.write, []

    def watched(self, *arguments):
        written.append("mmlu" if self.spec.choices else "gsm8k")
        if written == ["gsm8k", "mmlu"]:
            raise KeyboardInterrupt
        return write(self, *arguments)

    monkeypatch.setattr(responses._Writer, "write", watched)
    with pytest.raises(KeyboardInterrupt):
        run_here(tmp_path, *untrained, "eval=[gsm8k,mmlu]")
    score = run_here(tmp_path, *untrained, "eval=gsm8k").result["eval"]
    assert written == ["gsm8k", "mmlu"]

    for table in tmp_path.glob("store/answer/*/rows.parquet"):
        flip(table)
    assert json.dumps(run_here(tmp_path, *untrained, "eval=gsm8k").result["eval"]) == json.dumps(
        score
    )
    assert written == ["gsm8k", "mmlu", "gsm8k"]
