"""`prefix=auto`, the controls, and the audit of the data."""

from collections import Counter
from statistics import fmean

import pytest
from conftest import configure, run_here

from inco.errors import UserError
from inco.pipeline.probe import choose
from inco.sweep.command import prepare
from inco.work import grouped


@pytest.fixture(scope="module")
def run(tiny_job, tmp_path_factory):
    store = f"store={tmp_path_factory.mktemp('store')}"
    return lambda *more: run_here(
        tmp_path_factory.mktemp("job"), *tiny_job, store, "until=pairs", *more
    )


def prefixes(job):
    by_prompt = grouped(job.table("samples.jsonl"), "prompt")
    return {prompt: [row["prefix"] for row in rows] for prompt, rows in by_prompt.items()}


@pytest.mark.parametrize(("budget", "chosen"), [(0, 0), (0.1, 2), (0.25, 8), (1, 8)])
def test_the_choice_is_the_best_reward_within_the_budget(budget, chosen):
    table = [(0, 0.40, 1.2), (2, 0.6, 1.1), (4, 0.6, 1.09), (8, 0.7, 1.0), (16, 0.65, 0.7)]
    points = [dict(zip(("prefix", "reward", "weight"), row, strict=True)) for row in table]

    assert choose(points, budget)["prefix"] == chosen


def test_auto_measures_each_prefix_and_then_is_the_job_of_the_one_it_chose(run):
    options = "prefix=auto", "auto.prefixes=[3,0,1]", "auto.prompts=4", "auto.budget=1"

    job = run(*options)

    auto = job.result["auto"]
    probes = {k: run(f"prefix={k}", "dataset.limit=4") for k in (0, 1, 3)}
    for point, probe in zip(auto["frontier"], probes.values(), strict=True):
        assert probe.computed == []
        for name in ("reward", "weight"):
            assert point[name] == pytest.approx(probe.result["data"][name])
            assert point[f"{name}_low"] < point[name] < point[f"{name}_high"]
    assert auto["prefix"] == max(probes, key=lambda k: probes[k].result["data"]["reward"])
    same = run(f"prefix={auto['prefix']}")
    assert (same.computed, same.result["data"]) == ([], job.result["data"])
    again = run(*options)
    assert (again.computed, again.result["auto"]) == ([], auto)


def test_a_probe_of_all_prompts_is_the_jobs_data(run):
    job = run("prefix=auto", "auto.prefixes=[5]", "auto.prompts=99")

    assert job.computed.count("sample") == 1
    assert job.result["data"]["reward"] == pytest.approx(
        job.result["auto"]["frontier"][0]["reward"]
    )


def test_the_controls_take_their_prefixes_from_where_they_say(run):
    own, first, other = (
        prefixes(run(f"prefix_from={name}")) for name in ("own", "first_sample", "other_prompt")
    )

    assert first == {prompt: texts[:1] * 5 for prompt, texts in own.items()}
    assert sorted(other.values()) == sorted(own.values())
    assert all(other[prompt] != own[prompt] for prompt in own)


def test_each_control_changes_one_thing():
    rows = [configure(f"row={name}") for name in prepare(["-m", "sweep=controls"]).rows]

    assert {(row.train.lr, row.objective.beta) for row in rows} == {(1e-6, 0.01)}
    assert [(row.prefix, row.temp) for row in rows] == [(0, 0.6), (0, 0.8), *[(4, 0.6)] * 5]
    itself = rows[3]
    assert (itself.external.name, itself.external.stop_tokens) == (
        itself.model.name,
        itself.model.stop_tokens,
    )


def test_the_audit_agrees_with_the_files(run):
    job = run("prefix=1")

    data, pairs = job.result["data"], job.table("pairs.jsonl")
    lengths = [[len(pair[role][0]["content"]) for role in ("chosen", "rejected")] for pair in pairs]
    assert data["chosen_characters"] == pytest.approx(fmean(a for a, _ in lengths))
    assert data["chosen_longer"] == pytest.approx(fmean(a > b for a, b in lengths))
    counts = Counter(text for texts in prefixes(job).values() for text in texts)
    text, share = data["commonest_prefixes"][0]
    assert counts[text] == max(counts.values()) == round(share * 50)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("prefix=atuo", "a whole number of at least 0, or auto"),
        ("prefix=auto max_new_tokens=16", "auto.prefixes=16 leaves the policy nothing"),
        ("prefix=auto auto.prefixes=[]", "needs lengths"),
        ("prefix_from=other_prompt strategy=hybrid", "needs strategy=continuation"),
    ],
)
def test_an_impossible_prefix_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        configure(*overrides.split())
