"""The paper's datasets in local folders with their schemas, and ready-made pairs."""

import json
import math

import pandas as pd
import pytest
import tiny
from conftest import configure, launch, run_here, write_jsonl
from transformers import AutoTokenizer

from inco.chat import turn
from inco.data.files import File
from inco.data.table import TableDataset
from inco.errors import UserError
from inco.pipeline.build import build_plan
from inco.store import Store

QUESTIONS = [f"What is number {i}?" for i in range(6)]


def repository(folder, splits):
    """Laid out as the Hub lays out a dataset: a card that names each split's Parquet files."""
    (folder / "data").mkdir(parents=True)
    files = [{"split": split, "path": f"data/{split}-*"} for split in splits]
    card = json.dumps([{"config_name": "default", "data_files": files}])
    (folder / "README.md").write_text(f"---\nconfigs: {card}\n---\n")
    for split, rows in splits.items():
        pd.DataFrame(rows).to_parquet(folder / "data" / f"{split}-00000-of-00001.parquet")
    return folder


def preference(question, chosen="Good.", rejected="Bad.", earlier=()):
    chosen, rejected = (
        [*earlier, turn("user", question), turn("assistant", text)] for text in (chosen, rejected)
    )
    return {"prompt": question, "chosen": chosen, "rejected": rejected}


def selected(tmp_path, *overrides):
    config = configure("reward=armorm", "eval=none", "until=plan", *overrides)
    rows, summary = build_plan(config, Store(tmp_path), "float32").stages[0].spec.select()
    return [row["messages"] for row in rows], summary["skipped"]


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")


def test_ultrafeedback_is_its_training_split_without_repeats(shared, tmp_path):
    real = json.loads((shared / "instructions" / "row_ultrafeedback_binarized.jsonl").read_text())
    others = [real | preference(q) | {"messages": preference(q)["chosen"]} for q in QUESTIONS]
    splits = {"train_prefs": [real, others[0], real], "test_prefs": others[1:]}
    own = ["dataset=ultrafeedback", f"dataset.name={repository(tmp_path / 'set', splits)}"]

    prompts, skipped = selected(tmp_path, *own, "dataset.heldout=1")

    assert prompts == [[turn("user", real["prompt"])], [turn("user", QUESTIONS[0])]]
    assert skipped == {"repeated": 1}
    with pytest.raises(UserError, match=r'Unknown split "train".*train_prefs'):
        selected(tmp_path, *own, "dataset.split=train")


def test_infinity_preference_keeps_chinese_and_earlier_turns(tmp_path):
    earlier = [turn("system", "s"), turn("user", "a"), turn("assistant", "b")]
    rows = [preference("什么是火山"), preference("And then?", earlier=earlier)]
    rows = [row | {"task_category": "other", "id": i} for i, row in enumerate(rows)]
    folder = repository(tmp_path / "set", {"train": rows, "test": rows[:1]})

    prompts, _ = selected(tmp_path, "dataset=infinity_preference", f"dataset.name={folder}")

    assert prompts == [[turn("user", "什么是火山")], [*earlier, turn("user", "And then?")]]


def test_helpsteer2_has_two_rows_per_prompt_and_turns_between_markers(shared, tmp_path):
    real = json.loads((shared / "instructions" / "row_helpsteer2.jsonl").read_text())
    dialogue = "Hi\n<extra_id_1>Assistant\nHello.\n\nYes?\n<extra_id_1>User\nWhy?"
    rows = [real | {"prompt": text, "response": r} for text in ("c#", dialogue) for r in "ab"]
    folder = repository(tmp_path / "set", {"train": rows, "validation": rows[:1]})

    prompts, skipped = selected(tmp_path, "dataset=helpsteer2", f"dataset.name={folder}")

    turns = [turn("user", "Hi"), turn("assistant", "Hello.\n\nYes?"), turn("user", "Why?")]
    assert (prompts, skipped) == ([[turn("user", "c#")], turns], {"repeated": 2})
    as_text, _ = selected(tmp_path, "dataset=hub", f"dataset.name={folder}")
    assert as_text[1] == [turn("user", dialogue)]


def test_real_helpsteer2_prompts_alternate(shared, tmp_path):
    path = shared / "instructions" / "helpsteer2_prompts.jsonl.gz"

    prompts, _ = selected(tmp_path, "dataset=helpsteer2", f"dataset.path={path}")

    assert (len(prompts), sum(len(turns) > 1 for turns in prompts)) == (1984, 527)
    assert all(m["role"] == ("user", "assistant")[i % 2] for p in prompts for i, m in enumerate(p))
    assert not any("<extra_id" in m["content"] for turns in prompts for m in turns)


def test_any_column_can_be_the_prompt_and_parquet_is_read(tmp_path):
    pd.DataFrame({"Question": ["NA", "007"]}).to_parquet(path := tmp_path / "a.parquet")
    own = ["dataset=file", f"dataset.path={path}"]

    assert selected(tmp_path, *own, "dataset.column=question")[0] == [
        [turn("user", "NA")],
        [turn("user", "007")],
    ]
    with pytest.raises(UserError, match=r"row 1: found only the keys.*dataset\.column"):
        selected(tmp_path, *own)


def test_a_respelled_heldout_prompt_is_not_trained_on(tmp_path):
    texts = [text for question in QUESTIONS for text in (question, f" {question.upper()}\n")]
    path = write_jsonl(tmp_path / "a.jsonl", [{"prompt": text} for text in texts])
    own = ["dataset=file", f"dataset.path={path}", "dataset.heldout=1", "eval=heldout"]

    prompts, skipped = selected(tmp_path, *own)

    assert (len(prompts), skipped) == (10, {"in_evaluation": 1})


OTHER_SETTINGS = ["seed=1", "top_p=1", "temp=0.7", "n_samples=6", "max_new_tokens=512"]
OTHER_SETTINGS += ["model=gemma2_2b", "model.name=a/b", "model.revision=old"]
OTHER_SETTINGS += ["dataset=helpsteer2", "dataset.published=[]"]


@pytest.mark.parametrize(
    ("overrides", "reused", "scored"),
    [
        ("strategy=on_policy", True, False),
        ("model=llama3_8b strategy=on_policy", True, False),
        ("prefix=0 temp=0.8", False, True),
        ("strategy=on_policy reward=skywork", True, True),
        ("strategy=hybrid", True, True),
        ("strategy=constrained", True, True),
        ("strategy=continuation temp=0.8", False, True),
        ("prefix=0", False, True),
        *((f"strategy=on_policy {other}", False, True) for other in OTHER_SETTINGS),
    ],
)
def test_published_samples_stand_in_only_where_everything_matches(
    tmp_path, overrides, reused, scored
):
    config = configure("model=gemma2_9b", "until=plan", "eval=none", *overrides.split())

    stages = build_plan(config, Store(tmp_path), "bfloat16").stages

    assert any(stage.label == "as published" for stage in stages) == reused
    samples, scores = (sum(s.name == name for s in stages) for name in ("sample", "score"))
    assert scores == (samples if scored else 0)


def test_published_samples_are_joined_by_text_and_rescored_beside_fresh_ones(models, tmp_path):
    rows = [
        preference(question)
        | {
            "all_generated_responses": [f"Answer {i} to {n}. \n\n" for i in range(5)],
            "all_rm_scores": [0.125 * ((i + n) % 5) for i in range(5)],
        }
        for n, question in enumerate(QUESTIONS)
    ]
    prompts = repository(tmp_path / "a", {"train_prefs": [preference(q) for q in QUESTIONS]})
    samples = repository(tmp_path / "b", {"train": rows[:0:-1]})  # all but one, in another order
    reward = tiny.save_armorm(tmp_path / "reward")
    own = [
        *("model=llama3_8b", "eval=none", "until=pairs", "dtype=float32"),
        *(f"{group}.name={models[group]}" for group in ("model", "external")),
        f"reward.name={reward}",
        f"dataset.name={prompts}",
        f"dataset.published=[{{policy:{models['model']},name:{samples},scored_by:{reward}}}]",
    ]

    alone = run_here(tmp_path, *own, "strategy=on_policy")

    assert alone.computed == ["prompts", "sample", "pair", "weigh"]
    assert alone.result["data"]["dropped"] == {"no_response": 1}
    assert [
        [pair[part][0]["content"] for part in ("prompt", "chosen", "rejected")]
        for pair in alone.table("pairs.jsonl")
    ] == [
        [QUESTIONS[n], f"Answer {(4 - n) % 5} to {n}.", f"Answer {-n % 5} to {n}."]
        for n in range(1, 6)
    ]
    mixed = run_here(tmp_path, *own, "strategy=hybrid").table("samples.jsonl")
    assert [row["response"] for row in mixed[:4]] == [f"Answer {i} to 1." for i in range(4)]
    assert (len(mixed), mixed[4]["source"]) == (25, "off_policy")
    assert not any(row["reward"] % 0.125 == 0 for row in mixed)
    others = write_jsonl(tmp_path / "c.jsonl", [{"prompt": q} for q in (QUESTIONS[1], "a", "b")])
    with pytest.raises(UserError, match="has samples for only 1 of the 3 prompts"):
        run_here(tmp_path, *own, "strategy=on_policy", f"dataset.path={others}")


ASKED = [turn("system", "s"), turn("user", "a"), turn("assistant", "b"), turn("user", "c")]


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"prompt": "c", "chosen": "Good.", "rejected": "Bad."}, ASKED[3:]),
        ({"system": "s", "question": "c", "chosen": "Good.", "rejected": "Bad."}, ASKED[::3]),
        (preference("c", earlier=ASKED[:3]), ASKED),
        ({k: v for k, v in preference("c", earlier=ASKED[:3]).items() if k != "prompt"}, ASKED),
        ({k: v[-1:] for k, v in preference("c").items()} | {"prompt": ASKED}, ASKED),
        ({k: v[-1:] for k, v in preference("c").items()}, ASKED[3:]),
        (
            {
                side: f"\n\nHuman: a\n\nAssistant: b\n\nHuman: c\n\nAssistant: {text}"
                for side, text in (("chosen", "Good."), ("rejected", "Bad."))
            },
            ASKED[1:],
        ),
    ],
    ids=["text", "own column", "both", "implicit", "TRL", "mixed", "hh-rlhf"],
)
def test_pairs_are_read_in_each_usual_layout(tmp_path, row, prompt):
    source = File(key="", path=write_jsonl(tmp_path / "a.jsonl", [row]))
    column = "question" if "question" in row else None
    dataset = TableDataset(source=source, pairs=True, column=column)

    [read] = dataset.load().train

    assert read["messages"] == prompt
    assert dataset.candidates() == {read["prompt_id"]: [("Good.", None), ("Bad.", None)]}


def test_a_prompt_keeps_all_its_pairs_unless_it_is_held_out(tmp_path):
    rows = [preference(question, chosen) for question in QUESTIONS for chosen in "ABA"]
    rows.append(preference("a") | {"rejected": preference("b")["rejected"]})
    rows += [preference("a") | {"chosen": None}, preference("a", rejected=" ")]
    source = File(key="", path=write_jsonl(tmp_path / "a.jsonl", rows))

    data = TableDataset(source=source, pairs=True, heldout=1).load()

    assert (len(data.train), len(data.aside), len(data.heldout)) == (10, 2, 1)
    assert data.heldout[0]["messages"] not in [row["messages"] for row in data.train]
    assert data.skipped == {"repeated": 6, "two_prompts": 1, "blank": 2}


def test_real_dialogue_pairs_are_all_read_or_counted(shared):
    path = shared / "preference_pairs" / "hh_harmless_base_test.jsonl.gz"

    data = TableDataset(source=File(key="", path=path), pairs=True).load()

    assert len(data.train) + sum(data.skipped.values()) == 2312
    assert len(data.train) > 2300


def test_ready_made_pairs_go_straight_to_training_in_the_templates_tokens(models, tmp_path):
    rows = [preference(q, " Yes, it is.\n", f"No {q}", earlier=ASKED[:3]) for q in QUESTIONS]
    path = write_jsonl(tmp_path / "mine.jsonl", [*rows, preference("d", "Same.", "Same.")])
    own = [f"model.name={models['model']}", "dataset=pairs", f"dataset.path={path}"]

    job = launch(tmp_path, *own, "objective=kto", "dtype=float32", "train.lr=1e-3")

    assert job.computed == ["prompts", "pair", "pair", "weigh", "weigh", "train"]
    assert (job.result["data"]["dropped"], job.result["data"]["reward"]) == ({"identical": 1}, None)
    assert math.isclose(job.result["train"]["first_loss"], 0.5, abs_tol=1e-5)
    assert job.result["train"]["last_loss"] < 0.45
    tokenizer = AutoTokenizer.from_pretrained(models["model"])
    paired = [row for row in job.stage_rows("pair", 1) if row["role"]]
    assert sorted([*row["prompt_ids"], *row["response_ids"]] for row in paired) == sorted(
        tokenizer.apply_chat_template(row[side])["input_ids"]
        for row in rows
        for side in ("chosen", "rejected")
    )
    assert [row["role"] for row in paired] == ["chosen", "rejected"] * 6
    assert sorted({row["partner"] for row in paired}) == sorted({r["prompt_id"] for r in paired})
    assert all(row["partner"] != row["prompt_id"] for row in paired)


def test_ranking_one_response_per_prompt_is_refused_before_any_stage(tiny_job, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"prompt": q, "response": "A."} for q in QUESTIONS])
    job = [one for one in tiny_job if not one.startswith("external")]

    with pytest.raises(UserError, match="finds only one for each"):
        run_here(tmp_path, *job, f"dataset.path={path}", "external=dataset", "strategy=off_policy")

    assert not list(tmp_path.glob("store/*/*/rows.parquet"))
