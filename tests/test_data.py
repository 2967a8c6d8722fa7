import csv
import gzip
import io
import json
import random
import re
import unicodedata

import pandas as pd
import pytest
from conftest import configure

from inco.chat import turn
from inco.data.checks import ChecksDataset
from inco.data.files import File
from inco.data.table import TableDataset
from inco.errors import UserError
from inco.files import MAX_DEPTH, MAX_ROW
from inco.pipeline.build import build_plan
from inco.store import Store

LINES = ["NA", "007", "${oc.env:HOME}", "naïve 🙂", "[a] b, c; prompt", "=1+1", "null"]
TEXTS = [*LINES, '"Hi"\tthere', "  two\nlines\u2028three"]
CLEAN = "".join(json.dumps({"prompt": text}, ensure_ascii=False) + "\n" for text in TEXTS)
ROWS = [{"id": index, "prompt": text} for index, text in enumerate(TEXTS)]


def as_csv(rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n"} | dialect)
    writer.writerows([list(rows[0]), *(row.values() for row in rows)])
    return text.getvalue()


SAVED = {
    "clean.jsonl": CLEAN,
    "windows.jsonl": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank lines.jsonl": "\n" + CLEAN.replace("}\n", "} \n\n").rstrip(),
    "spelling.JSONL": CLEAN.replace('"prompt"', '" Prompt "'),
    "lines of JSON.txt": CLEAN,
    "array.json": json.dumps(ROWS, indent=2),
    "texts.json": json.dumps(TEXTS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "clean.csv": as_csv(),
    "excel.csv": "\ufeffsep=;\r\n" + as_csv(delimiter=";").replace("\n", "\r\n") + ";\r\n",
    "mac.csv": unicodedata.normalize("NFD", as_csv().replace("\n", "\r")),
    "titled.csv": "My prompts,\nExported,today\n\n" + as_csv(quoting=csv.QUOTE_ALL),
    "spaces.csv": as_csv().replace("id,prompt", "ID , Prompt ").replace(",NA", ", NA "),
    "joined.csv": as_csv(ROWS[:3]) + "\n" + as_csv(ROWS[3:]),
    "joined by cat.csv": f"\ufeff{as_csv(ROWS[:3])}\ufeff"
    + as_csv([{"Prompt": text, "ID": 1} for text in TEXTS[3:]]),
    "commas.txt": as_csv(),
    "texts.txt": json.dumps(TEXTS, indent=2),
    "comma in a name.csv": as_csv(delimiter=";").replace("id;", "Preis, EUR;", 1),
    "one column.csv": as_csv([{"prompt": text} for text in TEXTS], delimiter=";"),
    "pandas.csv": pd.DataFrame({"prompt": TEXTS}).to_csv(),
    "clean.tsv": as_csv(delimiter="\t"),
    "excel.txt": as_csv(delimiter="\t"),
    "clean.parquet": pd.DataFrame(ROWS).to_parquet(),
}


def read(tmp_path, content, name="prompts.jsonl"):
    content = content.encode() if isinstance(content, str) else content
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    dataset = TableDataset(source=File(key="", path=tmp_path / name))
    return [row["messages"] for row in dataset.load().train]


def split(path, texts):
    path.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
    return TableDataset(source=File(key="", path=path), heldout=200).load()


@pytest.mark.parametrize("name", [name + packed for name in SAVED for packed in ("", ".gz")])
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, name):
    content = SAVED[name.removesuffix(".gz")]

    assert read(tmp_path, content, name) == [[turn("user", text)] for text in TEXTS]


@pytest.mark.parametrize("head", ["", "\ufeff", "Prompt\r\n"])
def test_each_line_of_plain_text_is_a_prompt(tmp_path, head):
    content = head + " \r\n\r\n".join(LINES[::-1])

    assert read(tmp_path, content, "a.txt") == [[turn("user", text)] for text in LINES[::-1]]


def test_rows_are_whole_wherever_the_readers_window_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("inco.files.MAX_ROW", 60)
    draw = random.Random(0)
    texts = [f"{i}" + "".join(draw.choices('a]}," \n', k=draw.randint(0, 14))) for i in range(500)]
    rows = [" " * draw.randint(0, 200) + json.dumps({"prompt": text}) for text in texts]

    array = f"[{','.join(rows)}]"

    for content in ("\n".join(rows), array, f'{{"a": 1, "data": {array}, "b": 2}}'):
        assert read(tmp_path, content) == [[turn("user", text)] for text in texts]


TURNS = [turn("system", "s"), turn("user", "a"), turn("assistant", "b"), turn("user", "c")]
SHAREGPT = [
    {"from": who, "value": text}
    for who, text in zip(["system", *["human", "gpt"] * 2], "sabcd", strict=True)
]


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"messages": [*TURNS, turn("assistant", "d")]}, TURNS),
        ({"prompt": TURNS}, TURNS),
        ({"system": "s", "messages": TURNS[1:]}, TURNS),
        ({"system": "s", "prompt": "a"}, TURNS[:2]),
        ({"conversations": SHAREGPT}, TURNS),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": "c"}]}]}, TURNS[3:]),
        ({"instruction": "c", "input": "", "output": "d"}, TURNS[3:]),
        ({"instruction": "Add.", "input": "1, 2"}, [turn("user", "Add.\n\n1, 2")]),
        ({"prompt": "Add.", "input": "1, 2"}, [turn("user", "Add.\n\n1, 2")]),
        ({"prompt": "Add 1, 2.", "input": "1, 2"}, [turn("user", "Add 1, 2.")]),
        ({"system": "s", "history": [["a", "b"]], "instruction": "c"}, TURNS),
    ],
    ids=range(11),
)
def test_each_usual_layout_is_read_up_to_its_last_user_turn(tmp_path, row, prompt):
    assert read(tmp_path, json.dumps(row)) == [prompt]
    if "history" not in row:
        cells = {k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()}
        assert read(tmp_path, as_csv([cells]), "a.csv") == [prompt]


FIRST = '{"prompt": "a"}\n'
BAD = [
    ("a.jsonl", FIRST + '{"prompt": "a"\n' + FIRST, "line 2: not JSON"),
    ("a.jsonl", FIRST + '{"question": "a"}', "line 2: found only the keys ['question']"),
    ("a.jsonl", FIRST + '["a"]', "line 2: found something other than an object"),
    ("a.jsonl", '["a", "b"]\n["c", "d"]', "line 2: more follows the array"),
    ("a.jsonl", '{"messages": [{"role": "assistant", "content": "a"}]}', "line 1: the roles are"),
    ("a.jsonl", '{"messages": [{"from": "tool", "value": "a"}]}', "line 1: a message is"),
    ("a.jsonl", FIRST + '{"prompt": "\\ud83d"}', "line 2: the text has half of a character"),
    ("a.jsonl", FIRST + "[" * 100_000, "line 2: nested more than 100"),
    ("a.jsonl", FIRST + "[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "line 2: nested more"),
    ("a.jsonl", FIRST + json.dumps("x" * MAX_ROW), "line 2: a row is longer than"),
    ("a.jsonl", FIRST + '"' + "x" * 3 * MAX_ROW, "line 2: a row is longer than"),
    ("a.jsonl", (FIRST * 999 + '{"prompt": "é"}').encode("cp1252"), "line 1000: the text is not"),
    ("a.json", '[\n"a",\n"b"', "line 3: not JSON (a comma or the array's closing bracket"),
    ("a.json", "```json\n[]\n```", "line 1: begins with a code fence"),
    ("a.csv", as_csv().encode("utf-16"), "line 1: the text is not UTF-8"),
    ("a.csv", "\nid,question\n1,a", "line 2: found 'id,question', and no header"),
    ("a.csv", 'id,prompt\n1,"a\nb"\n2,c, d', "line 4: has more cells than the header"),
    ("a.csv", "Instruction\nid,prompt\n1,a", "line 1: it or line 2 could be the header"),
    ("a.csv", "Task,Instruction\nBy,Ann\n\nid,prompt\n1,a", "line 1: it or line 4 could be"),
    ("a.tsv", 'prompt\tid\n"To be\t1\nWhy?\t2\nConvert 12"\t3', "line 2: not CSV, as a quote"),
    ("a.csv", 'id,prompt\n1,"a\n2,b\n', "line 2: not CSV, as a quote is not closed"),
    ("a.csv", "prompt,Prompt\na,b", "line 1: two columns are named prompt"),
    ("a.csv", as_csv([{"prompt": str(TURNS)}]), "line 2: a message is a JSON object"),
    ("a.txt", "a\n" + "x" * (MAX_ROW + 1), "line 2: a row is longer than"),
    ("a.parquet", SAVED["clean.parquet"][:-9], "cannot be read"),
    ("a.xlsx", "", "is of no kind that inco reads"),
    ("a.csv", "", "holds no prompt"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD, ids=range(len(BAD)))
def test_a_bad_file_is_refused_with_its_line_and_cause(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=f"{re.escape(name)},? {re.escape(cause)}"):
        read(tmp_path, content, name)


def test_a_cut_gzip_file_is_refused(tmp_path):
    (path := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(CLEAN.encode())[:-9])

    with pytest.raises(UserError, match="cannot be read"):
        TableDataset(source=File(key="", path=path)).load()


def test_repeated_and_blank_rows_are_counted_and_cannot_leak_into_the_heldout_set(tmp_path):
    texts = [f"question {i}" for i in range(50)]

    data = split(tmp_path / "a.jsonl", [*texts, " ", None, *texts])

    assert (len(data.train), len(data.heldout)) == (40, 10)
    assert sorted(r["messages"][0]["content"] for r in data.train + data.heldout) == sorted(texts)
    assert data.skipped == {"blank": 2, "repeated": 50}
    shuffled = split(tmp_path / "b.jsonl", random.Random(0).sample(texts, 50))
    assert shuffled.heldout == data.heldout


@pytest.mark.parametrize(
    ("test", "size"), [("tuning", 160), ("new_topics", 240), ("new_rules", 240)]
)
def test_the_default_task_holds_out_topics_and_kinds_of_rule(test, size):
    data = ChecksDataset(test=test).load()

    assert len({row["question"] for row in data.heldout}) == size
    assert len({row["prompt_id"] for row in data.train}) == len(data.train)

    def topics(rows):
        return {re.sub(r"^(.* about|What is|Describe) ", "", row["question"])[:-1] for row in rows}

    def rules(rows):
        return {name for row in rows for name in row["rules"]}

    seen = data.train if test == "tuning" else data.train + data.aside
    assert not topics(seen) & topics(data.heldout)
    assert rules(seen) & rules(data.heldout) == (set() if test == "new_rules" else rules(seen))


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
