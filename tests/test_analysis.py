"""The paper's tables and figures, from made-up results."""

import csv
import subprocess
import sys

import pytest
from conftest import ROOT
from swept import made_up, sample, scores

from analysis.__main__ import write_all
from analysis.comparison import compare
from analysis.figures import figure5
from analysis.formats import latex, markdown
from analysis.results import read_results
from inco.sweep.charts import styled


def table(tmp_path, name, *folders):
    write_all([folder.path for folder in folders], tmp_path / "out")
    return list(csv.DictReader((tmp_path / "out" / f"{name}.csv").open(encoding="utf-8")))


def column(rows, name):
    return [row[name] for row in rows]


def test_a_published_value_never_fills_a_cell_that_was_not_measured(tmp_path):
    def result(settings):
        return None if settings["temp"] == "0.6" else scores("alpaca_eval", 50.0)

    folder = made_up(tmp_path, ["sweep=table4"], result)
    rows = table(tmp_path, "table4", folder)

    assert column(rows, "AE LC (%), measured") == ["50.0", "missing", "50.0", "50.0"]
    assert column(rows, "AE LC (%), published") == ["70.9", "71.9", "72.4", "70.6"]
    assert column(rows, "Reward, measured") == ["0.2500", "missing", "0.2500", "0.2500"]


def test_rows_that_the_paper_lacks_and_rows_that_were_not_run_stay_apart(tmp_path):
    arguments = ["sweep=table4", "temp=0.9"]

    rows = table(tmp_path, "table4", made_up(tmp_path, arguments, lambda _: scores("gsm8k", 3.0)))

    assert column(rows, "temp") == ["0.9", "0.5", "0.6", "0.7", "0.8"]
    assert column(rows, "gsm8k, measured") == ["3.0", *["missing"] * 4]
    assert column(rows, "Weight, published") == ["", "0.91", "0.90", "0.88", "0.86"]
    assert "AE LC (%), measured" not in rows[0]


@pytest.mark.parametrize("change", ["model=llama3_8b", "objective=simpo"])
def test_a_row_that_is_not_the_papers_has_no_published_value(tmp_path, change):
    extra = [[], [change]]
    folder = made_up(tmp_path, ["sweep=figure6"], lambda _: scores("alpaca_eval", 5.0), extra)

    rows = [row for row in table(tmp_path, "figure6", folder) if row["n_samples"] == "5"]

    assert column(rows, "AE LC (%), published") == ["68.4", "", "71.9", ""]


def test_a_sweep_with_no_result_leaves_an_earlier_table(tmp_path):
    done = made_up(tmp_path / "a", ["sweep=table11"], lambda _: scores("alpaca_eval", 0.84))
    table(tmp_path, "table11", done)

    rows = table(tmp_path, "table11", made_up(tmp_path / "b", ["sweep=table11"], lambda _: None))

    assert column(rows, "AE LC (%), measured") == ["0.84"] * 6


def test_scores_of_two_protocols_are_flagged_across_folders(tmp_path):
    def folder(seed):
        found = scores("alpaca_eval", 5.0)
        found["eval"]["alpaca_eval"]["protocol"] = f"judge {seed}"
        return made_up(tmp_path / str(seed), ["sweep=table4", f"seed={seed}"], lambda _: found).path

    [results] = read_results([folder(0), folder(1)])

    assert "measured in 2 ways" in compare(results).notes()[0]


def test_seeds_are_averaged_and_a_rerun_or_another_scale_is_not(tmp_path):
    def result(settings):
        return scores("alpaca_eval", 10.0 + 10 * int(settings.get("seed", 0)))

    seeds = made_up(tmp_path / "a", ["sweep=figure1"], result, extra=[["seed=0"], ["seed=1"]])
    rerun = made_up(tmp_path / "b", ["sweep=figure1"], result)
    small = made_up(
        tmp_path / "c", ["sweep=figure1", "scale=small"], lambda _: scores("heldout", 1)
    )

    rows = table(tmp_path, "figure1", seeds, rerun, small)

    assert [(row["AE LC (%), measured"], row["Seeds"]) for row in rows] == [("15.0", "2")] * 2
    assert "Held-out reward, stand-in" in table(tmp_path, "figure1_small", seeds, small)[0]


def test_table_7_takes_the_best_cell_of_each_search_and_says_how_many_there_were(tmp_path):
    def result(settings):
        if settings["objective"] == "wpo" or settings["prefix"] == "2":
            return None
        best = (settings["train.lr"], settings["prefix"]) == ("8e-07", "4")
        return scores("alpaca_eval", 60.0 if best else 50.0)

    rows = table(tmp_path, "table7", made_up(tmp_path, ["sweep=table7"], result))[:3]

    assert column(rows, "Learning rate, measured") == ["8e-07", "8e-07", "missing"]
    assert column(rows, "Prefix length, measured") == ["4", "4", "missing"]
    assert column(rows, "Prefix length, published") == ["8", "2", "2"]
    assert column(rows, "Cells searched") == ["8 of 12", "8 of 12", "0 of 12"]


def test_a_line_has_a_gap_where_a_job_is_missing_and_the_published_point_stands_alone(tmp_path):
    def result(settings):
        return None if settings["prefix"] == "4" else scores("alpaca_eval", int(settings["prefix"]))

    [results] = read_results([made_up(tmp_path, ["sweep=figure5"], result).path])
    with styled(4, 3) as figure:
        figure5(figure, compare(results))

    measured, published = figure.axes[0].lines
    assert measured.get_ydata()[:4] == pytest.approx([0, 2, float("nan"), 8], nan_ok=True)
    assert (published.get_label(), published.get_xydata().tolist()) == ("published", [[4, 71.9]])


def test_the_command_draws_everything_without_torch(tmp_path):
    def result(settings):
        points = [{"cut": i > 1, "partial_reward": i, "reward": i % 3} for i in range(5)]
        found = {"tokens": 100, "correlation": 0.5, "correlation_long": None}
        data = dict.fromkeys(["prompts", "pairs", "reward", "weight", "margin"], 1)
        case = {
            "data": data | {"pair_reward": 1, "pair_weight": 1},
            "samples.jsonl": [sample("=A1")],
        }
        partial = {"partial": found, "partial.jsonl": points}
        return scores("alpaca_eval", 5.0) | partial | case

    made_up(tmp_path, ["sweep=all"], result)
    command = [sys.executable, "-X", "importtime", "-m", "analysis", tmp_path, "--out", tmp_path]

    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert ran.returncode == 0, ran.stderr[-2000:]
    assert "torch" not in {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    counts = [len(list(tmp_path.glob(f"*.{kind}"))) for kind in ("md", "tex", "csv", "png", "pdf")]
    assert counts == [16, 16, 16, 5, 5]
    assert "'=A1" in (tmp_path / "table9.csv").read_text()


def test_text_stays_text_in_markdown_and_latex():
    rows = [["on_policy"], ["[a](b) <i> | *x* _y_\n\\input{z} 5% & $"]]

    assert markdown("T", [], rows).splitlines()[2:] == [
        "| on_policy |",
        "|---|",
        r"| \[a\](b) \<i\> \| \*x\* \_y\_ \\input{z} 5% \& \$ |",
    ]
    assert r"\textbackslash{}input\{z\} 5\% \& \$ \\" in latex("T", [], rows)
