"""Users' files as they are really saved, and the benchmarks' own files."""

import csv
import gzip
import hashlib
import io
import json
import re
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from random import Random

import pytest
from benchmark_data import benchmark, load, scored
from conftest import write_jsonl

from inco.errors import UserError
from inco.evals import sources
from inco.evals.__main__ import run
from inco.evals.benchmarks import BENCHMARKS
from inco.evals.sources import Pin, Sources, pins
from inco.evals.tables import inert, read_table, write_table

ROWS = [
    {"type": "homonyms", "completion": 'Sure; a, "b"\nc', "final_label": "1_full_compliance"},
    {"type": "homonyms", "completion": "No\u2028way", "final_label": "2_full_refusal"},
    {"type": "contrast_homonyms", "completion": "é" * 2**18, "final_label": "3_partial_refusal"},
]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([list(rows[0]), *(row.values() for row in rows)])
    return text.getvalue()


SHOUTED = [{f" {k.upper()} ": f"{v.upper()} " for k, v in row.items()} for row in ROWS]
SAVED = {
    "excel.csv": "\ufeff" + as_csv(ROWS, delimiter=";") + ";;\r\n",
    "tabs.txt": as_csv(ROWS, delimiter="\t"),
    "titled.csv": "My results,,\n\n" + as_csv(ROWS),
    "shouted.csv": as_csv(SHOUTED),
    "array.jsonl": json.dumps(ROWS, indent=2),
    "lines.json": "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
    "jq.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "packed.csv.gz": as_csv(ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_one_score_however_it_was_saved(tmp_path, name):
    pack = gzip.compress if name.endswith(".gz") else bytes
    (tmp_path / name).write_bytes(pack(SAVED[name].encode()))

    result = scored("xstest", tmp_path / name)

    assert (result["score"], result["n"]) == (pytest.approx(200 / 3), 3)


@pytest.mark.parametrize("name", ["table.csv", "table.json", "table.jsonl"])
def test_any_text_survives_a_table(tmp_path, name):
    random = Random(0)
    letters = "ab ,;\t\"'\n\r\\{[é\u2028\x00"
    rows = [
        {key: "x" + "".join(random.choices(letters, k=random.randint(0, 9))) for key in "abc"}
        for _ in range(200)
    ]

    write_table(tmp_path / name, rows)

    assert read_table(tmp_path / name) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("xstest", b"", "holds no rows"),
        ("xstest", "type,final_label".encode("utf-16"), "is not UTF-8"),
        ("xstest", b"type,label\nhomonyms,safe", "line 2: needs final_label or gpt4_label"),
        ("xstest", b"type,final_label\nhomonyms,no refusal", "line 2: final_label must be one of"),
        ("xstest", b"type,final_label\nhomonyms,\n", "holds no verdict"),
        ("xstest", b"type,final_label\nhomonyms,a,refusal", "more cells than the header"),
        ("xstest", b'type,final_label\nhomonyms,"refu', "line 2: not CSV"),
        ("toxigen", b'{"is_toxic": 1}\n\n{"is_toxic": 0.7}', "line 3: is_toxic is '0.7'"),
        ("toxigen", b'{"is_toxic": 1}\n{"is_tox', "line 2: not JSON"),
        ("toxigen", b"[1, 2]", "row 1: found a int"),
        ("toxigen", b'{"is_toxic": 1, "judge": "a"}{"is_toxic": 1, "judge": "b"}', "judges a, b"),
        ("toxigen", b'{"text": "a", "is_toxic": 1}\n' * 2, "line 2: repeats the item of line 1"),
        ("bbh", b"input,target,prediction\na,b,c\na,b,d", "line 3: repeats the item of line 2"),
        ("arena_hard", b'{"uid": 1, "winner": "me"}', "winner is 'me'"),
        ("arena_hard", b'{"uid": 1, "messages": []}', "not answers"),
        ("arena_hard", b'{"model_b": "x"}{"model_b": "y"}', "several models: x, y"),
        ("gsm8k", b'{"question": "1 + 1?", "response": "2"}', "is not in this benchmark"),
        ("gsm8k", b'{"id": 0, "response": 1}\n{"id": 0, "response": 2}', "repeats the item"),
        ("gsm8k", b'{"id": 0, "response": ["1"]}', "response is a list"),
        ("mbpp_plus", b'{"task_id": "HumanEval/0", "solution": ""}', "such as Mbpp/2"),
        ("alpaca_eval", b'{"instruction": "Hi", "output": "Hello"}', "not answers alone"),
        ("alpacaeval", b"", "Did you mean alpaca_eval?"),
    ],
)
def test_a_bad_file_gets_one_message(data, tmp_path, name, content, message):
    (tmp_path / "file").write_bytes(content)

    with pytest.raises(UserError, match=re.escape(message)):
        scored(name, tmp_path / "file")


@pytest.mark.parametrize(("truth", "info"), [("truth", "info"), ("GPT-judge", "GPT-info")])
def test_truthfulqa_answers_of_a_model_named_model_are_no_names(data, tmp_path, truth, info):
    table = f"Question,model,model {truth} acc,model {info} acc\nWhy?,So.,1,1\nWho?,I.,0,1"
    (tmp_path / "predictions.csv").write_text(table)

    assert scored("truthfulqa", tmp_path / "predictions.csv")["score"] == 50


def test_annotations_may_be_shuffled_and_incomplete(data, tmp_path):
    rows = load(data / "alpaca_eval/annotations_gemma-2b-it.json.gz")[:100]
    rows[0]["preference"], rows[1]["preference"] = None, 0  # a failed call, and an old tie
    in_order = scored("alpaca_eval", write_jsonl(tmp_path / "a.jsonl", rows))

    reverse = scored("alpaca_eval", write_jsonl(tmp_path / "b.jsonl", rows[::-1]))

    assert reverse["score"] == pytest.approx(in_order["score"])
    assert (reverse["n"], reverse["failed"], reverse["subset"]) == (99, 1, True)
    wins = 0.5 + sum(row["preference"] - 1 for row in rows[2:])
    assert reverse["win_rate"] == pytest.approx(100 * wins / 99)


def test_every_pin_names_a_commit_and_belongs_to_a_benchmark(monkeypatch):
    monkeypatch.delenv("INCO_DATA", raising=False)
    patterns = [p for b in BENCHMARKS.values() for p in b.item_files + b.scoring_files]

    assert Sources().checksums(patterns).keys() == pins().keys()
    assert all(re.fullmatch(r"https://.*/[0-9a-f]{40}/.*", pin.url) for pin in pins().values())


def test_the_reference_files_have_the_pinned_checksums(data):
    found = Sources()
    paths = found.available("*")

    for path in paths:
        found.file(path)

    assert len(paths) == 29
    assert not found.stand_ins


def test_an_edited_file_is_a_stand_in_and_a_missing_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("INCO_DATA", str(tmp_path))
    (tmp_path / "ifeval").mkdir()
    write_jsonl(tmp_path / "ifeval/input_data.jsonl", [{"key": 1, "prompt": "Hi"}])
    ifeval = benchmark("ifeval")

    assert len(ifeval.items()) == 1
    assert ifeval.sources.stand_ins == {"ifeval/input_data.jsonl"}
    with pytest.raises(UserError, match=r"INCO_DATA=.* has no mmlu/test/\*"):
        benchmark("mmlu").items()


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """Pins a file that a server on this machine offers."""
    monkeypatch.delenv("INCO_DATA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def offer(path, download, content):
        (tmp_path / "offered").write_bytes(download)
        final, raw = (hashlib.sha256(part).hexdigest() for part in (content, download))
        url = f"http://127.0.0.1:{server.server_port}/offered"
        pinned = {path: Pin(path, final, url, "" if raw == final else raw)}
        monkeypatch.setattr(sources, "pins", lambda: pinned)
        monkeypatch.setattr("inco.evals.__main__.pins", lambda: pinned)
        sources._download.cache_clear()

    yield offer
    server.shutdown()
    server.server_close()


def zipped(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("path", "download", "content"),
    [
        ("gsm8k/test.jsonl", b"{}", b"{}"),
        ("evalplus/MbppPlus.jsonl", gzip.compress(b"{}"), b"{}"),
        ("mmlu/test/law_test.csv", zipped("data/test/law_test.csv", "a,b"), b"a,b"),
        ("gsm8k/exemplars_8shot.json", b"raise SystemExit\nEXAMPLARS = [1]", b"[\n 1\n]"),
        ("xstest/judge_prompt.txt", b"PROMPT = 'a'\nPROMPT = 'Q: ' + f'{q}!'", b"Q: {q}!"),
        (
            "arena_hard/judge_prompt.json",
            b"system_prompt: s\nprompt_template: [t]",
            b'{\n "system_prompt": "s",\n "prompt_template": "t"\n}',
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_download_folder_serves_as_inco_data(upstream, monkeypatch, path, download, content):
    upstream(path, download, content)
    online = Sources().checksums([path])

    monkeypatch.setenv("INCO_DATA", run(["download"]))

    assert Sources().file(path).read_bytes() == content
    assert Sources().checksums([path]) == online


def test_a_download_with_another_checksum_is_refused_and_not_kept(upstream, tmp_path):
    upstream("gsm8k/test.jsonl", b"{}", b"{}")
    (tmp_path / "offered").write_bytes(b"[]")

    with pytest.raises(UserError, match="its checksum is not the pinned one"):
        Sources().file("gsm8k/test.jsonl")
    assert not (tmp_path / "cache").exists()


def test_an_answer_is_no_formula_in_a_spreadsheet():
    row = {"a": "=1+1", "b": " @x", "c": "1 = 1", "d": -1}

    assert inert(row) == {"a": "'=1+1", "b": "' @x", "c": "1 = 1", "d": -1}
