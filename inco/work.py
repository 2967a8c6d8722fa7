"""What a running stage is given: its folders, its machine and a way to report progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from inco.hardware import Machine
from inco.seals import intact, publishing
from inco.store import Artifact

Row = dict[str, Any]
Advance = Callable[[float], None]
"""Takes the share of the current shard that is done, from 0 to 1."""
T = TypeVar("T")

TABLE = "rows.parquet"
PART = 4096  # rows that are converted at once, so that no table is held twice


@dataclass(frozen=True, kw_only=True)
class Event:
    done: float | None = None
    """The share of this worker's part that is done."""
    metrics: dict[str, float] | None = None
    """One step of the training curves."""
    note: str | None = None
    """Something that the user should be told."""


@dataclass(frozen=True, kw_only=True)
class Work:
    out: Path
    """New. It is published when the stage succeeds."""
    scratch: Path
    """Survives a kill, until the stage is published."""
    machine: Machine
    replica: int = 0
    replicas: int = 1
    report: Callable[[Event], None] = field(default=lambda event: None)

    def write_shards(
        self,
        items: Sequence[T],
        compute: Callable[[Sequence[T], Advance], list[Row]],
        *,
        rows_per_item: int = 1,
    ) -> None:
        """Compute this replica's missing shards. `merge_shards` joins those of all replicas."""
        size = shard_size(len(items), rows_per_item)
        starts = range(0, len(items), size)[self.replica :: self.replicas]
        total = sum(len(items[start : start + size]) for start in starts)
        done, shard = 0, items[:0]

        def advance(share: float) -> None:
            self.report(Event(done=(done + share * len(shard)) / total))

        for start in starts:
            shard, target = items[start : start + size], self.scratch / f"shard-{start:09d}"
            if not intact(target):
                advance(0)
                rows = compute(shard, advance)
                with publishing(target, self.scratch) as folder:
                    write_rows(folder, rows)
            done += len(shard)


def shard_size(items: int, rows_per_item: int) -> int:
    """Items per shard, from the spec alone, because bfloat16 results depend on the batch.

    About 64 shards, so that a kill loses little, of enough rows to keep a model busy.
    """
    rows = min(max(items * rows_per_item // 64, 256), 4096)
    return max(rows // rows_per_item, 1)


def merge_shards(scratch: Path, out: Path) -> None:
    if paths := sorted(scratch.glob(f"shard-*/{TABLE}")):
        _write(out, map(pq.read_schema, paths), map(pq.read_table, paths))


def write_rows(folder: Path, rows: list[Row]) -> None:
    def parts() -> Iterator[pa.Table]:
        for start in range(0, len(rows) or 1, PART):
            yield pa.Table.from_pylist(rows[start : start + PART])

    _write(folder, (part.schema for part in parts()), parts())


def _write(folder: Path, schemas: Iterable[pa.Schema], parts: Iterable[pa.Table]) -> None:
    """One part at a time. The schemas come first, as a part may have only nulls in a column."""
    schema = pa.unify_schemas(list(schemas), promote_options="permissive")
    with pq.ParquetWriter(folder / TABLE, schema, compression="zstd") as writer:
        for part in parts:
            writer.write(
                pa.concat_tables([schema.empty_table(), part], promote_options="permissive")
            )


def read_rows(
    artifact: Artifact,
    columns: Sequence[str] | None = None,
    filters: Any = None,
    *,
    without: str | None = None,
) -> list[Row]:
    """A stage's table, or the rows that pass Parquet `filters` on the columns that are read."""
    return list(stream_rows(artifact, columns, filters, without=without))


def stream_rows(
    artifact: Artifact,
    columns: Sequence[str] | None = None,
    filters: Any = None,
    *,
    without: str | None = None,
) -> Iterator[Row]:
    """Token ids come as NumPy arrays: as lists they take five times the memory."""
    columns = columns or [name for name in columns_of(artifact) if name != without]
    wanted = pq.filters_to_expression(filters) if filters else None
    with pq.ParquetFile(artifact.path / TABLE) as file:
        for index in range(file.num_row_groups):
            part = file.read_row_group(index, columns)
            part = part if wanted is None else part.filter(wanted)
            values = [
                column.to_numpy() if name.endswith("_ids") else column.to_pylist()
                for name, column in zip(part.column_names, part.columns, strict=True)
            ]
            for row in zip(*values, strict=True):
                yield dict(zip(part.column_names, row, strict=True))


def grouped(rows: Iterable[Row], key: str) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups


def by_prompt(rows: Iterable[Row]) -> dict[str, list[Row]]:
    return grouped(rows, "prompt_id")


def columns_of(artifact: Artifact) -> list[str]:
    return pq.read_schema(artifact.path / TABLE).names
