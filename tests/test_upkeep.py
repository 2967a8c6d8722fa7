import os
import shutil
import time

import pytest
from conftest import run_here

from inco import upkeep
from inco.errors import UserError
from inco.seals import publishing
from inco.store import Store, lease


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    store.create()
    return store


def output(store, stage, spec, size=10):
    artifact = store.locate(stage, spec)
    with publishing(artifact.path, artifact.path.parent, artifact.inputs) as folder:
        (folder / "model").mkdir()
        (folder / "model" / "file").write_bytes(b"x" * size)
    return artifact


def job(store, folder, *outputs):
    folder.mkdir(exist_ok=True)
    store.enrol(folder, outputs)
    return folder


def run(store, capsys, *arguments):
    upkeep.run([*map(str, arguments), f"--store={store.root}"])
    return capsys.readouterr().out.splitlines()


def age(path, days):
    for file in (path, *path.rglob("*")):
        os.utime(file, (time.time() - days * upkeep.DAY,) * 2)


def test_the_list_is_by_size_and_names_each_outputs_jobs(store, tmp_path, capsys):
    small, large = output(store, "score", 1), output(store, "sample", 1, size=3_000_000)
    first, second = job(store, tmp_path / "a", large), job(store, tmp_path / "b", large)

    lines = [line.split() for line in run(store, capsys)]

    assert lines[0] == ["3.0", "MB", f"sample/{large.key}", "used", str(first), str(second)]
    assert lines[1][2:] == [f"score/{small.key}", "unused"]


def test_prune_shows_first_and_removes_only_what_no_job_uses(store, tmp_path, capsys):
    shared, own, paid = (output(store, stage, 1) for stage in ("draft", "sample", "replies"))
    job(store, tmp_path / "kept", shared)
    shutil.rmtree(job(store, tmp_path / "deleted", shared, own))
    (notes := store.root / "sample" / "my notes.work").mkdir()
    age(notes, 99)

    shown = run(store, capsys, "prune")
    assert (len(shown), own.key in shown[0], own.done) == (2, True, True)

    run(store, capsys, "prune", "--yes")
    assert (shared.done, paid.done, [*own.path.parent.iterdir()]) == (True, True, [notes])


def test_a_model_stays_while_any_job_folder_links_to_it(store, tmp_path, capsys):
    models = {name: output(store, "train", name) for name in ("moved", "reused", "deleted")}
    for name, model in models.items():
        (job(store, tmp_path / name, model) / "model").symlink_to(model.path / "model")
    (tmp_path / "best").mkdir()
    (tmp_path / "moved").rename(tmp_path / "best" / "run")
    job(store, tmp_path / "reused")  # another job began there, and failed before it cleared it
    shutil.rmtree(tmp_path / "deleted")

    run(store, capsys, "prune", "--yes")
    assert all(model.done for model in models.values())

    run(store, capsys, "prune", "--yes", "--models", tmp_path / "best")
    assert [name for name, model in models.items() if model.done] == ["moved", "reused"]


def test_a_project_that_was_moved_keeps_all_that_its_jobs_use(tmp_path, capsys):
    (before := Store(tmp_path / "p" / "store")).create()
    used, linked = output(before, "sample", 1), output(before, "train", 1)
    job(before, tmp_path / "p" / "job", used)
    (tmp_path / "p" / "best").symlink_to(linked.path / "model")
    after = Store((tmp_path / "p").rename(tmp_path / "q") / "store")

    assert run(after, capsys, "prune", "--models", tmp_path / "q")[0].startswith("Would remove 0.0")


def test_a_model_that_stays_keeps_what_it_was_made_from(store, tmp_path, capsys):
    pairs = output(store, "pair", output(store, "sample", 1))
    output(store, "train", pairs)

    assert len(run(store, capsys, "prune")) == 1
    assert len(run(store, capsys, "prune", "--models", tmp_path)) == 1 + 3


def test_work_in_progress_stays_and_what_a_kill_left_goes(store, tmp_path, capsys):
    works = {name: store.locate("train", name) for name in ("run", "queued", "new", "abandoned")}
    works["published"] = output(store, "train", "published")
    job(store, tmp_path / "job", works["queued"])
    with lease(works["run"], lambda: None):
        for name, work in works.items():
            (work.scratch / "checkpoints").mkdir(parents=True)
            age(work.scratch, 1 if name in ("new", "published") else 30)

        run(store, capsys, "prune", "--yes")

    assert [name for name, work in works.items() if work.scratch.is_dir()] == [*works][:3]


def test_a_job_that_starts_during_a_prune_keeps_its_outputs(store, tmp_path):
    wanted, users = output(store, "sample", 1), upkeep.Users(store, [])
    doomed = list(upkeep.entries(store, users))

    job(store, tmp_path / "late", wanted)

    assert (len(doomed), upkeep.prune(doomed, users, models=False), wanted.done) == (1, [], True)


def test_check_reads_large_files_too_and_later_jobs_learn_its_verdict(store, capsys, monkeypatch):
    monkeypatch.setattr("inco.seals.LARGE", 5)
    model = output(store, "train", 1)
    assert "All 1 outputs are intact" in run(store, capsys, "check")[0]
    stat = (file := model.path / "model" / "file").stat()
    time.sleep(0.02)
    file.write_bytes(b"y" * 10)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))  # as a failing disk changes it
    assert model.done

    with pytest.raises(UserError, match=f"Damaged.*train/{model.key}"):
        run(store, capsys, "check")
    assert not model.done


def test_a_folder_that_is_no_store_is_left_alone(tmp_path):
    with pytest.raises(UserError, match="is no store"):
        upkeep.run(["prune", "--yes", f"--store={tmp_path}"])


def test_a_real_job_is_still_cached_after_a_prune(tiny_job, store, tmp_path, capsys):
    untrained = [*tiny_job, "objective=none", f"store={store.root}"]
    run_here(tmp_path / "kept", *untrained)
    run_here(tmp_path / "deleted", *untrained, "eval.temp=0.5")
    shutil.rmtree(tmp_path / "deleted")
    capsys.readouterr()

    assert len(run(store, capsys, "prune", "--yes")) == 3  # its answers, their scores, and the sum
    assert run_here(tmp_path / "kept", *untrained).computed == []
