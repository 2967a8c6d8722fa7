import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from inco.config.schema import RuntimeConfig
from inco.errors import UserError
from inco.hardware import detect
from inco.runner import Runner
from inco.seals import publishing
from inco.stages.spec import Spec
from inco.store import Store
from inco.work import read_rows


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
