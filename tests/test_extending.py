"""A user's own objective and reward: the example in the docs, keys and mistakes."""

import re
import shlex

import pytest
from conftest import ROOT, configure, launch, run_here

from inco.errors import UserError
from inco.functions import resolve_function
from inco.pipeline.build import build_plan
from inco.store import Store


@pytest.fixture
def base(tiny_job):
    return [override for override in tiny_job if not override.startswith("reward")]


def test_the_example_in_the_docs_runs(base, tmp_path):
    page = (ROOT / "docs" / "extending.md").read_text()
    code, command = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    (tmp_path / "mine.py").write_text(code)
    arguments = shlex.split(command.replace("\\\n", ""))[1:]

    job = launch(tmp_path, *base, *arguments, "runtime.isolate=true", "until=train")

    for row in job.table("samples.jsonl"):
        assert row["reward"] == -abs(len(row["response"].split()) - 10)
    assert job.result["train"]["first_loss"] == pytest.approx(2, abs=1e-4)
    assert job.result["train"]["last_loss"] < 1.5


def test_editing_a_function_or_a_module_that_it_imports_changes_the_keys(base, tmp_path):
    (tmp_path / "mine.py").write_text("import beside\nreward = beside.reward\n")

    def keys(**files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        config = configure(*base, "reward=function", f"reward.name={tmp_path}/mine.py:reward")
        return {s.name: s.output.key for s in build_plan(config, Store(tmp_path), "float32").stages}

    first = keys(beside="reward = max")
    assert keys(unrelated="a = 1") == first
    second, third = keys(beside="reward = min"), keys(mine="from beside import reward")

    assert first["sample"] == second["sample"] == third["sample"]
    assert len({first["score"], second["score"], third["score"]}) == 3


def test_each_function_of_a_sweep_gets_the_modules_beside_it(tmp_path):
    functions = []
    for value in (1, 2):
        (tmp_path / f"{value}" / "parts").mkdir(parents=True)  # with no __init__.py
        (tmp_path / f"{value}" / "parts" / "inner.py").write_text(f"VALUE = {value}")
        (tmp_path / f"{value}" / "parts" / "outer.py").write_text("from .inner import VALUE")
        code = "def f():\n    from parts import outer\n    return outer.VALUE"
        (tmp_path / f"{value}" / "mine.py").write_text(code)
        functions.append(resolve_function("key", f"{tmp_path}/{value}/mine.py:f", Store(tmp_path)))

    assert [function.load()() for function in functions * 2] == [1, 2, 1, 2]
    assert functions[0].key != functions[1].key


@pytest.mark.parametrize(
    ("code", "name", "message"),
    [
        ("", "other.py:f", "names no Python file"),
        ("def f(:", "mine.py:f", "line 1"),
        ("def reward(a, b): ...", "mine.py:rewar", "Did you mean reward?"),
        ("def f(response): ...", "mine.py:f", "takes the prompt's messages and the response"),
        ("def f(a, b): return '1'", "mine.py:f", "returned '1'. It must return a number"),
        ("def f(a, b): return float('nan')", "mine.py:f", "not a finite number"),
    ],
)
def test_a_faulty_reward_is_refused(base, tmp_path, code, name, message):
    (tmp_path / "mine.py").write_text(code)

    with pytest.raises(UserError, match=message):
        run_here(tmp_path, *base, "reward=function", f"reward.name={tmp_path}/{name}")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [("logp, *, margin", "argument: 'logp'"), ("logps", "unexpected keyword argument 'margin'")],
)
def test_an_objective_that_cannot_be_called_is_refused_in_the_plan(
    tiny_job, tmp_path, parameters, message
):
    (tmp_path / "mine.py").write_text(f"def f({parameters}): ...")
    own = ["objective=function", f"objective.function={tmp_path}/mine.py:f"]

    with pytest.raises(UserError, match=message):
        run_here(tmp_path, *tiny_job, *own, "+objective.settings.margin=1", "until=plan")
