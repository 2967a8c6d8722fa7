"""How a sweep runs and ends: its table, results.csv, report.html and W&B."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT, Launch, launch, run_here
from swept import Page, made_up, sample, scores
from transformers import AutoTokenizer
from wandb_runs import runs_in

from inco.errors import UserError
from inco.sweep.closing import close
from inco.sweep.command import prepare
from inco.sweep.folder import SweepFolder
from inco.sweep.page import heat_maps
from inco.sweep.table import tables

HOSTILE = '=1+1 </td><script>alert("x")</script> {{ 7*7 }} $\\frac$ \x1b[2J'


@pytest.fixture(scope="module")
def options(tiny_job, tmp_path_factory):
    """A 2 x 2 grid, of which the last job cannot run."""
    store = tmp_path_factory.mktemp("store")
    grid = ["prefix=2,10", "max_new_tokens=12,10"]
    return [*(o for o in tiny_job if "max_new" not in o), *grid, f"store={store}", "train.epochs=1"]


@pytest.fixture(scope="module")
def sweep(options, tmp_path_factory):
    return launch(tmp_path_factory.mktemp("sweep"), "-m", *options, status=1)


def results(folder):
    return list(csv.DictReader((folder / "results.csv").open(encoding="utf-8", newline="")))


def test_the_table_has_each_jobs_result_and_a_failure_reads_as_missing(sweep):
    rows = results(sweep.folder)

    cells = [(row["prefix"], row["max_new_tokens"], row["status"]) for row in rows]
    assert cells == [
        ("2", "12", "done"),
        ("2", "10", "done"),
        ("10", "12", "done"),
        ("10", "10", "failed"),
    ]
    for row in rows[:3]:
        result = Launch(None, sweep.folder / row["folder"]).result
        assert float(row["heldout"]) == result["eval"]["heldout"]["score"]
        assert float(row["mean_reward"]) == result["data"]["reward"]
        assert f"{result['data']['weight']:.3f}" in sweep.output.partition("\nSweep\n")[2]
    assert (rows[3]["heldout"], rows[3]["weight"]) == ("", "")
    assert ["3", "10", "10", *["missing"] * 5, "failed"] in map(str.split, sweep.output.split("\n"))
    assert "Job 3 (prefix=10 max_new_tokens=10): prefix=10 leaves the policy" in sweep.output


def test_the_page_needs_no_other_file_and_marks_the_prefixes(sweep):
    page = Page(sweep.folder / "report.html")

    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert [source.partition(",")[0] for source in sources] == ["data:image/svg+xml;base64"] * 2
    assert page.texts["caption"] == ["heldout"]
    samples = Launch(None, sweep.folder / "0").table("samples.jsonl")
    chosen = next(row for row in samples if row["role"] == "chosen" and row["prefix"])
    assert chosen["prefix"] in page.texts["mark"]


def test_a_copy_of_the_folder_gives_the_same_files_again(sweep, tmp_path):
    dropped = shutil.ignore_patterns("model", "wandb", "*.csv", "report.html")
    copy = shutil.copytree(sweep.folder, tmp_path / "copy", ignore=dropped)

    assert subprocess.run([sys.executable, "-m", "inco.sweep", copy], cwd=ROOT).returncode == 1

    for name in ("results.csv", "comparisons.csv", "report.html"):
        assert (copy / name).read_bytes() == (sweep.folder / name).read_bytes()


def test_a_rerun_computes_nothing_and_its_runs_still_have_everything(sweep, options, tmp_path):
    launch(tmp_path, "-m", *options, status=1)

    jobs = [Launch(None, tmp_path / str(number)) for number in range(3)]
    runs = [run for job in jobs for run in runs_in(job.folder)]
    assert [job.computed for job in jobs] == [[]] * 3
    assert len({run.group for run in runs} | {runs_in(sweep.folder / "0")[0].group}) == 2
    assert runs[2].name == "prefix=10 max_new_tokens=12"
    for job, run in zip(jobs, runs, strict=True):
        assert (run.summary["data"], run.summary["eval"]) == (
            job.result["data"],
            job.result["eval"],
        )
        losses = [row["train/loss"] for row in run.history[1:]]
        assert losses == [step["loss"] for step in job.table("curves.jsonl")]
        [file] = job.folder.glob(f"wandb/offline-*/files/{run.history[0]['samples.path']}")
        table = json.loads(file.read_text())
        responses = [row[table["columns"].index("response")] for row in table["data"]]
        assert responses == [row["response"] for row in job.table("samples.jsonl")]


def test_the_shared_stages_can_run_first(tiny_job, tmp_path):
    options = "-m", *tiny_job, "prefix=2,4", "objective=dpo,ipo"

    launch(tmp_path, *options, "until=shared")

    first = ["prompts", "draft", "sample", "score", "pair", "weigh", "prompts", "answer", "judge"]
    assert Launch(None, tmp_path / "0").computed == [*first, "sample", "score", "pair", "weigh"]
    launch(tmp_path, *options, "until=plan")
    left = [Launch(None, tmp_path / str(number)).computed for number in range(4)]
    assert left == [["train", "answer", "judge"]] * 4


def test_partial_rewards_are_those_of_the_first_tokens(tiny_job, models, tmp_path):
    (tmp_path / "length.py").write_text("def length(messages, response): return len(response)")
    reward = "reward=function", f"reward.name={tmp_path}/length.py:length"
    options = [o for o in tiny_job if not o.startswith("reward")]

    job = run_here(
        tmp_path, *options, *reward, "strategy=on_policy", "partial_tokens=8", "until=pairs"
    )

    tokenizer, points = AutoTokenizer.from_pretrained(models["model"]), job.table("partial.jsonl")
    for point, row in zip(points, job.stage_rows("sample"), strict=True):
        ids = row["response_ids"][: -1 if row["finish"] == "stop" else None]
        begun = tokenizer.decode(ids[:8], skip_special_tokens=True).rstrip("\ufffd")
        assert (point["reward"], point["cut"]) == (len(row["response"]), len(ids) > 8)
        assert point["partial_reward"] == (len(begun) if len(ids) > 8 else point["reward"])
    values = np.array([(p["partial_reward"], p["reward"], p["cut"]) for p in points])
    assert job.result["partial"]["correlation"] == pytest.approx(np.corrcoef(values.T)[0, 1])
    longer = values[values[:, 2] == 1, :2]
    assert job.result["partial"]["correlation_long"] == pytest.approx(np.corrcoef(longer.T)[0, 1])


def test_text_stays_text_in_the_page_the_csv_and_the_terminal(tmp_path, capsys):
    rows = [{"model.name": HOSTILE}, {"model.name": "b"}]
    (tmp_path / "own.yaml").write_text(json.dumps({"title": HOSTILE, "rows": rows}))
    done = {"samples.jsonl": [sample(HOSTILE, prefix=HOSTILE[:12])]}
    failed = {"status": "failed", "error": HOSTILE}
    folder = made_up(
        tmp_path / "s", [f"sweep={tmp_path}/own.yaml"], lambda s: failed if s == rows[1] else done
    )

    close(folder)

    page, rows = Page(folder.path / "report.html"), results(folder.path)
    assert "script" not in dict(page.tags)
    assert (page.texts["mark"][1:], page.texts["summary"]) == ([HOSTILE[:12]], [HOSTILE])
    assert rows[0]["model.name"] == rows[1]["error"] == f"'{HOSTILE}"
    assert "\x1b[2J" not in capsys.readouterr().out


def test_a_heat_map_has_each_job_in_its_cell(tmp_path):
    def result(settings):
        score = {"continuation": 10.0, "rewriting": 20.0}[settings["strategy"]]
        last = settings["strategy"] == "rewriting" and settings["objective"] == "wpo"
        return None if last else scores("gsm8k", score + 5 * (settings["objective"] == "wpo"))

    [found] = heat_maps(*tables(made_up(tmp_path, ["sweep=table5"], result)))

    assert found["columns"] == ["strategy \\ objective", "dpo", "wpo"]
    assert found["rows"] == {
        "continuation": [("10.0", 0), ("15.0", 0.5)],
        "rewriting": [("20.0", 1), ("missing", None)],
    }


def test_stand_ins_are_named_as_such(tmp_path):
    folder = made_up(tmp_path, ["sweep=table3", "scale=small"], lambda _: scores("heldout", 0.5))

    [table] = tables(folder)

    assert table.text()[4][1] == "smollm2_1p7b (for athene_70b)"
    assert "model=smollm2_135m (for gemma2_9b)" in table.common
    assert "cannot be compared with the paper's" in table.notes()[0]


def test_an_earlier_sweep_in_the_folder_lends_no_result(tmp_path):
    folder = made_up(tmp_path, ["sweep=table4"], lambda _: scores("heldout", 0.5))

    again = folder.create(tmp_path, prepare(["-m", "seed=0,1"]), [["seed=0"], ["seed=1"]])

    assert [job.status for job in again.jobs()] == ["not started"] * 2


def test_a_plan_leaves_the_results_in_its_folder(tmp_path):
    close(made_up(tmp_path, ["sweep=table4"], lambda _: scores("heldout", 0.5)))

    launch(tmp_path, "-m", "sweep=figure2", "until=plan")

    assert [job.status for job in SweepFolder(tmp_path).jobs()] == ["done"] * 4
    assert Launch(None, tmp_path / "part" / "0").result["status"] == "planned"


def test_a_mistyped_baseline_leaves_the_results_in_its_folder(tmp_path):
    close(made_up(tmp_path, ["sweep=table4"], lambda _: scores("heldout", 0.5)))

    sweep = launch(tmp_path, "-m", "sweep=table4", "baseline=absent", status=1)

    assert "names no job" in sweep.output
    assert [row["status"] for row in results(tmp_path)] == ["done"] * 4


def test_two_jobs_cannot_share_a_folder(tmp_path):
    sweep = launch(tmp_path, "-m", "seed=0,1", "until=plan", "hydra.sweep.subdir=one", status=1)

    assert "Job 1 (seed=1): Job 0 has the same hydra.sweep.subdir" in sweep.output
    assert Launch(None, tmp_path / "one").result["config"]["seed"] == 0


def test_a_users_own_results_are_not_replaced(tmp_path):
    (tmp_path / "results.csv").write_text("mine")

    with pytest.raises(UserError, match="which no sweep wrote"):
        made_up(tmp_path, ["sweep=table4"], dict)

    assert (tmp_path / "results.csv").read_text() == "mine"


def test_the_wandb_report_reads_the_sweeps_own_runs(sweep, monkeypatch):
    from wandb_workspaces.reports.v2 import interface

    from inco.sweep import workspace

    monkeypatch.setattr(workspace, "_own_entity", lambda: "lab")
    monkeypatch.setattr(interface, "_get_api", lambda: None)
    monkeypatch.setattr(interface, "execute_graphql", lambda *_: {"project": {"internalId": "x"}})

    model = workspace.build_report(SweepFolder(sweep.folder))._to_model()

    saved = model.spec.model_dump_json(by_alias=True, exclude_none=True)
    [grid] = [block for block in json.loads(saved)["blocks"] if block["type"] == "panel-grid"]
    [run] = runs_in(sweep.folder / "0")
    [condition] = grid["metadata"]["runSets"][0]["filters"]["filters"]
    assert (condition["key"], condition["value"]) == (
        {"section": "run", "name": "group"},
        run.group,
    )
    bars, scatter, loss, _, _ = grid["metadata"]["panelBankSectionConfig"]["panels"]
    assert bars["config"]["metrics"] == ["summary_metrics.eval.heldout.score"]
    assert (scatter["config"]["xAxis"], scatter["config"]["yAxis"]) == (
        "summary:data.weight",
        "summary:data.reward",
    )
    assert loss["config"]["metrics"][0] in run.history[-1]
    assert "missing" in saved
