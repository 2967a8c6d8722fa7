"""INCO_TEST_KILLS=1 runs the whole campaign: 60 kills, in about 25 minutes."""

import os
from functools import cache

import pytest
from kills import SAVING, SIGNALS, Trial, moments

ONE, TWO = ("runtime.ranks=1",), ("runtime.ranks=2", "runtime.zero=3")
AS_ON_A_GPU = ("runtime.isolate=true",)
CAMPAIGN = list(enumerate([*[ONE] * 4, *[TWO] * 4, *[AS_ON_A_GPU] * 2]))


@pytest.fixture(scope="module")
def unbroken(tiny_job, tmp_path_factory):
    @cache
    def run(runtime):
        return Trial(tmp_path_factory.mktemp("unbroken"), [*tiny_job, *runtime]).unbroken()

    return run


@pytest.mark.parametrize(
    ("seed", "runtime", "count"),
    [(*trial, 5) for trial in CAMPAIGN] if os.environ.get("INCO_TEST_KILLS") else [(0, ONE, 1)],
)
def test_a_job_that_is_killed_again_and_again_equals_an_unbroken_one(
    unbroken, tiny_job, tmp_path, seed, runtime, count
):
    expected, steps = unbroken(runtime)
    trial = Trial(tmp_path, [*tiny_job, *runtime])

    drawn, names = moments(steps, seed, count), [name.partition("/")[0] for name, _ in steps]
    early = [m for m in drawn if m[0] in [name for name, _ in steps[: names.index("train")]]]

    for moment in early:
        trial.kill(*moment)
    assert trial.kill(SAVING, 0, SIGNALS[seed % 3])
    for moment in drawn[len(early) :]:
        trial.kill(*moment)

    assert trial.finish() == expected
