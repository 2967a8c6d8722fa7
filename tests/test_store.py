import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from conftest import configure

from inco.config.schema import RuntimeConfig
from inco.errors import UserError
from inco.hardware import detect
from inco.pipeline.build import build_plan
from inco.runner import Runner
from inco.stages.spec import Spec
from inco.store import Store, publishing
from inco.work import read_rows

EVAL = ["answer", "judge"]
FROM_TRAIN = ["train", *EVAL]
FROM_SAMPLE = ["sample", "score", "pair", "weigh", *FROM_TRAIN]


def changed(tmp_path, before, after):
    """The stages of the second job that the first has not made."""
    first, second = (
        build_plan(config, Store(tmp_path), config.dtype).stages
        for config in (configure(*before), configure(*after))
    )
    return [stage.name for stage in second if stage.output not in [s.output for s in first]]


@pytest.mark.parametrize(
    ("override", "stages"),
    [
        ("prefix=16", FROM_SAMPLE),
        ("prefix=17", ["draft", *FROM_SAMPLE]),
        ("temp=0.7", FROM_SAMPLE),
        ("external.temp=0.7", ["draft", *FROM_SAMPLE]),
        ("seed=1", ["draft", *FROM_SAMPLE]),
        ("dataset.limit=9", ["prompts", "draft", *FROM_SAMPLE]),
        ("max_new_tokens=30", FROM_SAMPLE + EVAL),
        ("dtype=bfloat16", ["draft", *FROM_SAMPLE, *EVAL]),
        ("reward.dtype=bfloat16", ["score", "pair", "weigh", "train", "judge", *EVAL]),
        ("train.max_length=1900", ["pair", "weigh", *FROM_TRAIN]),
        ("train.lr=1e-4", FROM_TRAIN),
        ("train.mask_prefix=true", FROM_TRAIN),
        ("objective.beta=0.2", FROM_TRAIN),
        ("eval.temp=0.5", EVAL + EVAL),
        ("eval.limit=2", ["prompts", *EVAL, *EVAL]),
        ("objective=none", []),
        ("runtime.ranks=2", []),
        ("runtime.zero=3", []),
        ("wandb.project=other", []),
    ],
)
def test_a_setting_changes_the_keys_of_just_the_stages_that_use_it(
    tmp_path, tiny_job, override, stages
):
    assert changed(tmp_path, tiny_job, [*tiny_job, override]) == stages


def test_on_policy_keys_hold_no_prefix_and_no_external_model(tmp_path, tiny_job):
    on_policy = [*tiny_job, "strategy=on_policy"]

    assert changed(tmp_path, on_policy, [*on_policy, "prefix=9", "external.name=no/such"]) == []
    assert changed(tmp_path, on_policy, [*tiny_job, "prefix=0", "temp=0.8"]) == []


def test_off_policy_keys_hold_no_policy_temperature(tmp_path, tiny_job):
    off_policy = [*tiny_job, "strategy=off_policy"]

    assert changed(tmp_path, off_policy, [*off_policy, "temp=0.1", "prefix=9"]) == []


def test_files_enter_keys_by_content_and_not_by_path(tmp_path, tiny_job, models):
    prompts = shutil.copy(configure(*tiny_job).dataset.path, tmp_path / "copy.jsonl")
    external = shutil.copytree(models["external"], tmp_path / "external")
    moved = [*tiny_job, f"dataset.path={prompts}", f"external.name={external}"]
    assert changed(tmp_path, tiny_job, moved) == []

    (external / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert changed(tmp_path, tiny_job, moved) == ["draft", *FROM_SAMPLE]

    prompts.write_text(prompts.read_text().replace("number", "figure"))
    assert len(changed(tmp_path, tiny_job, moved)) == 12


def test_racing_writers_all_read_the_first_ones_output(tmp_path):
    barrier = threading.Barrier(4)

    def write(writer):
        seen = []
        for shard in range(25):
            with publishing(tmp_path / str(shard), tmp_path) as folder:
                (folder / "writer").write_text(str(writer))
                barrier.wait()
            seen.append((tmp_path / str(shard) / "writer").read_text())
        return tuple(seen)

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(write, range(4)))) == 1
    assert len(list(tmp_path.iterdir())) == 25


def ensure(tmp_path, on_shard):
    """Run a stage that squares 1,000 numbers, in four shards."""

    def compute(shard, advance):
        on_shard(shard[0])
        return [{"square": number**2} for number in shard]

    @dataclass(frozen=True, kw_only=True)
    class Squares(Spec):
        def run(self, work):
            work.write_shards(range(1000), compute)

    spec = Squares()
    output = Store(tmp_path).locate("squares", spec)
    Runner(detect(RuntimeConfig()), tmp_path / "log").ensure(spec, output, lambda event: None)
    return [row["square"] for row in read_rows(output)]


def test_a_broken_stage_publishes_nothing_and_resumes_at_its_missing_shard(tmp_path):
    started = []

    def break_at_512(first):
        if first == 512:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ensure(tmp_path, break_at_512)
    assert [path.suffix for path in (tmp_path / "squares").iterdir()] == [".work"]

    assert ensure(tmp_path, started.append) == [number**2 for number in range(1000)]
    assert started == [512, 768]
    assert [path.suffix for path in (tmp_path / "squares").iterdir()] == [""]


def test_jobs_that_start_together_compute_a_stage_once(tmp_path):
    started = []

    def slowly(first):
        started.append(first)
        time.sleep(0.1)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: ensure(tmp_path, slowly), range(4)))

    assert started == [0, 256, 512, 768]
    assert all(result == results[0] for result in results)


def test_a_store_of_another_format_is_refused(tmp_path):
    Store(tmp_path).create()
    assert json.loads((tmp_path / "format.json").read_text()) == {"version": 1}
    (tmp_path / "format.json").write_text('{"version": 2}')

    with pytest.raises(UserError, match="has format 2"):
        Store(tmp_path)
