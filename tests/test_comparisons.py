"""Seeds folded into intervals, and paired differences from a baseline."""

import csv

import numpy as np
import pytest
from scipy import stats
from swept import Page, made_up, scores

from inco.errors import UserError
from inco.stats import Estimate
from inco.sweep.closing import close
from inco.sweep.comparing import check_baseline

SEEDS = [["seed=0"], ["seed=1"], ["seed=2"]]
HARDNESS = np.linspace(0, 1, 30)  # of each prompt, the same for every row


def coverage(seeds, prompts, seed_sd, rounds=400):
    """Of a true difference of 0, with effects of the prompt, the seed and both."""
    rng, hits = np.random.default_rng(0), 0
    for _ in range(rounds):
        shared = rng.normal(0, 0.3, prompts)
        arms = [
            shared
            + rng.normal(0, 0.1, prompts)
            + rng.normal(0, seed_sd, (seeds, 1))
            + rng.normal(0, 0.25, (seeds, prompts))
            for _ in range(2)
        ]
        a, b = (Estimate.of(values, np.ones_like(values)) for values in arms)
        low, high = (a - b).interval()
        hits += low <= 0 <= high
    return hits / rounds


@pytest.mark.parametrize(
    ("seeds", "prompts", "seed_sd"),
    [(1, 160, 0), (3, 160, 0), (3, 160, 0.04), (3, 160, 0.3), (5, 40, 0.1)],
)
def test_an_interval_covers_the_truth_95_times_in_100_or_more(seeds, prompts, seed_sd):
    assert coverage(seeds, prompts, seed_sd) >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / 400)


def test_where_only_the_seeds_vary_the_interval_is_students():
    means = np.array([1.0, 2.0, 4.0])
    values = np.repeat(means[:, None], 10, axis=1)

    interval = Estimate.of(values, np.ones_like(values)).interval()

    assert interval == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval(), rel=0.02)


def compared(tmp_path, offset, *arguments, extra=SEEDS, more=lambda settings: {}):
    """Appendix F's three rows. `offset` takes a job's strategy and seed."""

    def result(settings):
        if (shift := offset(settings["strategy"], int(settings.get("seed", 0)))) is None:
            return None
        rows = [
            {"measure": "heldout", "id": str(i), "value": value + shift, "weight": 1}
            for i, value in enumerate(HARDNESS)
        ]
        found = scores("heldout", 0.5 + shift)
        found["eval"]["heldout"] |= more(settings)
        return found | {"items.jsonl": rows[:: -1 if shift else 1], "train": {"steps": 1}}

    close(made_up(tmp_path, ["sweep=appendix_f", *arguments], result, extra))
    return {row["strategy"]: row for row in csv.DictReader((tmp_path / "comparisons.csv").open())}


def hybrid_leads(strategy, seed):
    return 0.05 * seed + {"on_policy": 0, "hybrid": 0.1, "constrained": 0.02}[strategy]


def test_a_difference_is_paired_by_prompt_and_seed_and_a_clear_winner_is_bold(tmp_path):
    rows = compared(tmp_path, hybrid_leads)

    hybrid = {name: float(value) for name, value in rows["hybrid"].items() if value[0].isdigit()}
    assert (hybrid["seeds"], hybrid["n"], hybrid["mean"]) == (3, 30, pytest.approx(0.65))
    assert hybrid["high"] - hybrid["low"] > 0.3  # but prompts and seeds move all rows alike
    ends = [hybrid[f"difference{end}"] for end in ("", "_low", "_high")]
    assert ends == pytest.approx([0.1] * 3, abs=1e-5)
    assert [row["winner"] for row in rows.values()] == ["False", "True", "False"]
    assert Page(tmp_path / "report.html").texts["strong"][0] == "hybrid"


@pytest.mark.parametrize(
    ("offset", "extra"),
    [
        (lambda name, seed: (name == "hybrid") * [0.3, -0.1, 0.1][seed], SEEDS),
        (hybrid_leads, SEEDS[:1]),
        (lambda name, seed: None if name == "constrained" else hybrid_leads(name, seed), SEEDS),
    ],
    ids=["seeds disagree", "one seed", "a row is missing"],
)
def test_no_row_is_bold_without_the_evidence(tmp_path, offset, extra):
    rows = compared(tmp_path, offset, extra=extra)

    assert float(rows["hybrid"]["difference"]) == pytest.approx(0.1)
    assert "strong" not in Page(tmp_path / "report.html").texts


def test_an_untrained_baseline_stands_beside_every_seed_and_a_failed_seed_is_counted(tmp_path):
    def result(settings):
        seed, untrained = int(settings["seed"]), settings["objective"] == "none"
        shift = 0 if untrained else [0.3, 0, 0][seed]
        rows = [
            {"measure": "heldout", "id": str(i), "value": value + shift, "weight": 1}
            for i, value in enumerate(HARDNESS)
        ]
        found = (
            scores("heldout", 0.5) | {"items.jsonl": rows} | ({} if untrained else {"train": {}})
        )
        return None if seed and settings["objective"] != "dpo" else found

    (tmp_path / "own.yaml").write_text("grid: {objective: [none, dpo, ipo]}")
    close(made_up(tmp_path, [f"sweep={tmp_path}/own.yaml"], result, SEEDS))

    _, dpo, ipo = csv.DictReader((tmp_path / "comparisons.csv").open())
    assert (float(dpo["difference"]), dpo["paired_seeds"]) == (pytest.approx(0.1), "3")
    assert (float(ipo["difference"]), ipo["paired_seeds"]) == (pytest.approx(0.3), "1")


def test_where_lower_is_better_the_lowest_wins(tmp_path):
    rows = compared(tmp_path, hybrid_leads, more=lambda _: {"lower_is_better": True})

    assert rows["on_policy"]["winner"] == "True"


def test_scores_of_another_protocol_are_not_subtracted(tmp_path):
    rows = compared(tmp_path, hybrid_leads, more=lambda s: {"protocol": s["strategy"] == "hybrid"})

    assert [bool(row["difference"]) for row in rows.values()] == [False, False, True]


@pytest.mark.parametrize(
    "name", ["4", "hybrid", "'strategy=hybrid'", "appendix_f-1", "'hybrid seed=2'"]
)
def test_any_row_can_be_the_baseline(tmp_path, name):
    rows = compared(tmp_path, hybrid_leads, f"baseline={name}")

    assert float(rows["constrained"]["difference"]) == pytest.approx(-0.08)


def test_a_baseline_that_is_no_row_is_refused(tmp_path):
    folder = made_up(tmp_path, ["sweep=appendix_f"], lambda _: None)

    with pytest.raises(UserError, match="names no job"):
        check_baseline(folder.jobs(), "off_policy")


def test_a_number_that_could_be_a_job_or_a_value_is_refused(tmp_path):
    jobs = made_up(tmp_path, ["sweep=figure4"], lambda _: None).jobs()

    with pytest.raises(UserError, match="could be job 4 or prefix=4"):
        check_baseline(jobs, "4")
    assert [check_baseline(jobs, name) for name in ("0", "job=4", "prefix=4")] == [None] * 3
