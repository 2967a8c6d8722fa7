import gzip
import json
import random

import pytest
from conftest import configure

from inco.chat import turn
from inco.data.checks import ChecksDataset
from inco.data.files import MAX_LINE, File
from inco.data.table import TableDataset
from inco.errors import UserError
from inco.pipeline.build import build_plan
from inco.store import Store

TEXTS = ["NA", "007", "${oc.env:HOME}", "naïve 🙂", "two\nlines\u2028three"]
CLEAN = "".join(json.dumps({"prompt": text}, ensure_ascii=False) + "\n" for text in TEXTS)


def read(tmp_path, content, name="prompts.jsonl"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    dataset = TableDataset(source=File(key="", path=tmp_path / name))
    return [row["messages"] for row in dataset.load().train]


def split(path, texts):
    path.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
    return TableDataset(source=File(key="", path=path), heldout=200).load()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", CLEAN),
        ("a.jsonl", "\ufeff" + CLEAN.replace("}\n", "}\r\n")),
        ("a.jsonl", "\n" + CLEAN.replace("}\n", "} \n\n").rstrip()),
        ("a.JSONL", CLEAN.replace('"prompt"', '" Prompt "')),
        ("a.jsonl.gz", gzip.compress(CLEAN.encode())),
    ],
    ids=["clean", "windows", "blank lines", "spelling", "gzip"],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, name, content):
    assert read(tmp_path, content, name) == [[turn("user", text)] for text in TEXTS]


def test_messages_are_read_up_to_the_last_user_turn(tmp_path):
    turns = [turn("system", "s"), turn("user", "a"), turn("assistant", "b"), turn("user", "c")]
    rows = [
        {"messages": [*turns, turn("assistant", "d")]},
        {"prompt": turns},
        {"system": "s", "messages": turns[1:]},
        {"system": "s", "prompt": "a"},
    ]

    assert [read(tmp_path, json.dumps(row)) for row in rows] == [[turns]] * 3 + [[turns[:2]]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "a"', "line 2: not JSON"),
        ('{"question": "a"}', "line 2: found only the keys ['question']"),
        ('["a"]', "line 2: found something other than an object"),
        ('{"messages": [{"role": "assistant", "content": "a"}]}', "ends with a user turn"),
        ('{"messages": [{"from": "human", "value": "a"}]}', 'line 2: a message needs a "role"'),
        ('{"prompt": "\\ud83d"}', "line 2: .*surrogate"),
        ("[" * 100_000, "line 2: nested too deeply"),
        ("x" * (MAX_LINE + 1), "line 2: longer than"),
    ],
    ids=range(8),
)
def test_a_bad_row_is_refused_with_its_line_and_cause(tmp_path, line, cause):
    with pytest.raises(UserError, match=cause.replace("[", r"\[")):
        read(tmp_path, '{"prompt": "a"}\n' + line)


def test_a_file_that_is_not_whole_utf8_json_lines_is_refused(tmp_path):
    with pytest.raises(UserError, match="is a JSON array"):
        read(tmp_path, json.dumps([{"prompt": "a"}], indent=2), "a.json")
    with pytest.raises(UserError, match="not UTF-8"):
        read(tmp_path, CLEAN.encode("utf-16"))
    with pytest.raises(UserError, match="cannot be read"):
        read(tmp_path, gzip.compress(CLEAN.encode())[:-9], "a.jsonl.gz")


def test_repeated_and_blank_rows_are_counted_and_cannot_leak_into_the_heldout_set(tmp_path):
    texts = [f"question {i}" for i in range(50)]

    data = split(tmp_path / "a.jsonl", [*texts, " ", None, *texts])

    assert (len(data.train), len(data.heldout)) == (40, 10)
    assert sorted(r["messages"][0]["content"] for r in data.train + data.heldout) == sorted(texts)
    assert data.skipped == {"blank": 2, "repeated": 50}
    shuffled = split(tmp_path / "b.jsonl", random.Random(0).sample(texts, 50))
    assert shuffled.heldout == data.heldout


def test_the_default_task_holds_out_topics():
    data = ChecksDataset().load()

    assert len(data.heldout) == 160
    assert len({row["prompt_id"] for row in data.train}) == len(data.train)

    def topics(rows):
        return {row["question"].split("about ")[-1].split("is ", 1)[-1][:-1] for row in rows}

    assert not topics(data.train) & topics(data.heldout)


def test_real_prompts_are_split_whatever_the_limit_and_seed(shared, tmp_path):
    def selected(*overrides):
        path = shared / "instructions" / "ultrafeedback_prompts.jsonl.gz"
        own = ["dataset=file", f"dataset.path={path}", "reward=classifier", "reward.name=a/b"]
        plan = build_plan(configure(*own, "until=plan", *overrides), Store(tmp_path), "float32")
        return [stage.spec.select()[0] for stage in plan.stages if stage.name == "prompts"]

    (train, heldout), (fewer, same) = selected(), selected("dataset.limit=64", "seed=3")

    assert (len(train), len(heldout)) == (2721, 200)
    assert (fewer, same) == (train[:64], heldout)
    assert [len(rows) for rows in selected("eval=none")] == [2921]
