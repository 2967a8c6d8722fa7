"""Reading and writing the benchmarks' tables: JSON, JSON Lines or CSV, gzipped or not."""

import csv
import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from inco.errors import UserError
from inco.work import Row

FLAGS = {"true": True, "yes": True, "1": True, "1.0": True}
FLAGS |= {"false": False, "no": False, "0": False, "0.0": False}
BLANKS = ("", "nan", "none", "null", "na", "n/a")

# The reference code leaves its own metrics among the predictions, and a job its per-item values.
_TABLE = re.compile(r"(?!\.|.*metrics|items\.).*\.(jsonl?|csv|tsv)(\.gz)?", re.IGNORECASE)
_FORMULA = re.compile(r"\s*[=+@-]")
_SPACE = re.compile(r"\s*")


class Line(dict[str, Any]):
    """A row that knows where it stands. Getters take the names that a column may have."""

    def __init__(self, row: Any, file: Path, place: str) -> None:
        self.file, self.place = file, place
        if not isinstance(row, dict):
            raise self.error(f"found a {type(row).__name__} where an object should be")
        super().__init__({"_".join(key.lower().split()): value for key, value in row.items()})

    def error(self, reason: str) -> UserError:
        return UserError(f"{self.file}, {self.place}: {reason}.")

    def has(self, *names: str) -> bool:
        return any(name in self for name in names)

    def name_of(self, *names: str) -> str:
        for name in names:
            if name in self:
                return name
        raise self.error(f"needs {' or '.join(names)}, but has only {', '.join(list(self)[:12])}")

    def text(self, *names: str) -> str:
        value = self[name := self.name_of(*names)]
        if isinstance(value, dict | list):
            raise self.error(f"{name} is a {type(value).__name__}. It must be text")
        return "" if value is None else str(value)

    def label(self, *names: str) -> str | None:
        """In lower case, and None if blank."""
        value = self.text(*names).strip().lower()
        return None if value in BLANKS else value

    def number(self, *names: str) -> float | None:
        if (value := self.label(*names)) is None:
            return None
        try:
            if math.isfinite(number := float(value)):
                return number
        except ValueError:
            pass
        raise self.error(f"{self.name_of(*names)} is {value[:20]!r}. Write a number, such as 1.5")

    def flag(self, *names: str) -> bool | None:
        if (value := self.label(*names)) is not None and value not in FLAGS:
            raise self.error(f"{self.name_of(*names)} is {value[:20]!r}. Write 1 or 0")
        return None if value is None else FLAGS[value]


def read_bytes(path: Path) -> bytes:
    try:
        content = path.read_bytes()
        return gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{path} cannot be read: {reason}.") from error


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_table(path: Path) -> list[Line]:
    """The rows of a file, or of all tables in a folder."""
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if _TABLE.fullmatch(file.name)]
        lines = [line for file in files for line in read_table(file)]
    else:
        text = read_text(path)
        is_json = text.lstrip().startswith(("[", "{")) or {".json", ".jsonl"} & {*path.suffixes}
        lines = list((_json_lines if is_json else _csv_lines)(text, path))
    if not lines:
        raise UserError(f"{path} holds no rows. It must be JSON, JSON Lines, or CSV with a header.")
    return lines


def _json_lines(text: str, path: Path) -> Iterator[Line]:
    for number, value in _json_values(text, path):
        if isinstance(value, dict):  # BIG-Bench Hard wraps its rows
            value = value.get("outputs") or value.get("examples") or value
        if isinstance(value, list):
            yield from (Line(row, path, f"row {i}") for i, row in enumerate(value, 1))
        else:
            yield Line(value, path, f"line {number}")


def _json_values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """One value after another, each with the line on which it starts."""
    decoder, number, start, end = json.JSONDecoder(), 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        number, start = number + text.count("\n", start, space.end()), space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path}, line {error.lineno}: not JSON ({error.msg}, column {error.colno})."
            ) from error
        except RecursionError as error:
            raise UserError(f"{path}, line {number}: nested too deeply.") from error
        yield number, value


def _csv_lines(text: str, path: Path) -> Iterator[Line]:
    """The header is the first row with several cells, so a title may stand above it."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    head = next((line for line in text.splitlines() if re.search(r"\w\W*[,;\t]\W*\w", line)), "")
    stream = io.StringIO(text[text.find(head) :], newline="")
    reader = csv.reader(stream, delimiter=max(",;\t", key=head.count), strict=True)
    try:
        header, *rows = [row for row in reader if any(cell.strip() for cell in row)] or [[]]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: not CSV ({error}).") from error
    for number, row in enumerate(rows, 1):
        cells = row + [""] * (len(header) - len(row))
        line = Line(dict(zip(header, cells, strict=False)), path, f"row {number}")
        if any(cell.strip() for cell in row[len(header) :]):
            raise line.error("has more cells than the header. Put quotes around text")
        yield line


def inert(row: Row) -> Row:
    """With an apostrophe before each text that a spreadsheet would run as a formula."""
    return {
        key: f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
        for key, value in row.items()
    }


def write_table(path: Path, rows: Sequence[Row]) -> None:
    """In the format that the suffix names."""
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        elif path.suffix == ".json":
            json.dump(rows, file, indent=2)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
