"""A user's own sweep file, and the command line around it."""

import pytest
from conftest import configure

from inco.errors import UserError
from inco.sweep.command import prepare

CLEAN = """\
title: Größe
every_row: {objective: simpo, train.lr: 3e-5}
rows:
  - {strategy: on_policy}
  - {prefix: 2}
grid:
  seed: [0, 1]
"""


@pytest.fixture
def rows(tmp_path):
    def read(content, *more):
        file = tmp_path / "mine.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        command = prepare(["-m", f"sweep={file}", *more])
        names = command.arguments[1].removeprefix("row=").split(",")
        return {name: command.rows[name][1].settings for name in names}

    return read


def test_each_cell_of_the_grid_has_every_row(rows):
    common = {"objective": "simpo", "train.lr": 3e-5}

    assert list(rows(CLEAN).values()) == [
        common | {"seed": 0, "strategy": "on_policy"},
        common | {"seed": 0, "prefix": 2},
        common | {"seed": 1, "strategy": "on_policy"},
        common | {"seed": 1, "prefix": 2},
    ]
    config = configure("row=mine-2")
    assert (config.temp, config.objective.beta, config.train.lr, config.seed) == (0.8, 2.5, 3e-5, 1)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        "---\n" + CLEAN.replace("train.lr: 3e-5", "train: {lr: 0.00003}"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_rows(rows, content):
    assert rows(content) == rows(CLEAN)


def test_the_command_line_wins_and_rows_that_it_makes_equal_run_once(rows):
    assert list(rows(CLEAN, "seed=5,6", "objective=dpo")) == ["mine-0", "mine-1"]

    config = configure("row=mine-1", "objective=dpo", "seed=5", "prefix=7")

    assert (config.objective.name, config.seed, config.prefix) == ("dpo", 5, 7)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("- {prefix: 2}", "Put `rows:`"),
        ("gird: {prefix: [2]}", "Did you mean grid"),
        ("grid: {prefix: 2}", "prefix needs a list"),
        ("grid:\n  prefix: 2,4", "prefix needs a list"),
        ("rows: [prefix=2]", "`rows` must be a list of settings"),
        ("rows: [{prefix=2}]", "Write prefix: 2"),
        ("grid: {prefix: [2]}\ngrid: {temp: [1]}", "duplicate key"),
        ("grid: {prefix: [2]}\nrows: [{prefix: 3}]", "both in its grid and outside"),
        ("rows:\n\t- {prefix: 2}", "line 2"),
        ("include: [mine.yaml]", "includes itself"),
        ("rows: [{prefix:2}]", "Write prefix: 2"),
        ("rows: []", "has no rows"),
        ("rows: [{prefx: 2}]", r"mine.yaml: prefx is not a config key. Did you mean prefix"),
        ("rows: [{until: plan}]", "belongs on the command line"),
        ("rows: [{scale: small}]", "belongs on the command line"),
        ("rows: [{strategy.name: hybrid}]", "Write strategy=hybrid"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (f"grid: {{seed: {list(range(101))}, prefix: {list(range(100))}}}", "limit is 10,000"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(rows, content, message):
    with pytest.raises(UserError, match=message):
        rows(content)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep=table4", "Add -m"),
        ("-m sweep=tabel4", "Did you mean table4"),
        ("-m sweep=absent.yaml", "cannot be read"),
        ("-m sweep=table4 scale=smal", "Did you mean small"),
        ("-m sweep=table4 row=table4-4", "does not exist"),
        ("scale=small", "no effect without a sweep"),
    ],
)
def test_a_faulty_command_is_refused_with_its_cause(arguments, message):
    with pytest.raises(UserError, match=message):
        prepare(arguments.split())


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (
            "sweep=[figure1,figure2] -m",
            "-m row=figure1-0,figure1-1,figure2-0 sweep='figure1,figure2'",
        ),
        ("sweep=figure2 slurm=node ++until=plan", "-m row=figure2-0 sweep='figure2' ++until=plan"),
        ("-m --cfg job sweep=figure1 seed=1", "row=figure1-0 sweep='figure1' seed=1 --cfg job"),
    ],
)
def test_hydra_gets_the_rows_and_a_plan_is_never_queued(typed, meant):
    assert prepare(typed.split()).arguments == meant.split()
