"""The rows of a user's file: JSON Lines, gzipped or not, or Parquet."""

import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from inco.errors import UserError
from inco.store import Input

MAX_LINE = 2**22  # characters: about a million tokens
LAYOUT = "Each line must be one JSON object"


@dataclass(frozen=True, kw_only=True)
class File(Input):
    kind: Literal["file"] = "file"
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    def rows(self) -> Iterator[tuple[str, Any]]:
        """Each row after its place in the file."""
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        if suffix not in (".jsonl", ".ndjson", ".json", ".parquet"):
            raise UserError(
                f"dataset.path={self.path} is neither JSON Lines nor Parquet. Save it as .jsonl."
            )
        try:
            yield from (_parquet if suffix == ".parquet" else _json_lines)(self.path)
        except UnicodeDecodeError as error:
            raise UserError(
                f"dataset.path={self.path} is not UTF-8 text. Save it as UTF-8."
            ) from error
        except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
            raise UserError(f"dataset.path={self.path} cannot be read: {error}.") from error


def _parquet(path: Path) -> Iterator[tuple[str, Any]]:
    rows = (row for batch in pq.ParquetFile(path).iter_batches(1024) for row in batch.to_pylist())
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    for index, (number, line) in enumerate(_lines(path)):
        if index == 0 and line.lstrip().startswith("["):
            raise UserError(
                f"dataset.path={path} is a JSON array. Write one object per line, as "
                "`jq -c '.[]'` does."
            )
        try:
            row = json.loads(line, parse_int=str, parse_float=str)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path}, line {number}: not JSON ({error.msg}, column {error.colno}). {LAYOUT}."
            ) from error
        except RecursionError as error:
            raise UserError(f"{path}, line {number}: nested too deeply. {LAYOUT}.") from error
        yield f"line {number}", row


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise UserError(
                    f"{path}, line {number}: longer than {MAX_LINE:,} characters. {LAYOUT}."
                )
            if line.strip():
                yield number, line
