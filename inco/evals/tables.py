"""The rows of the benchmarks' tables, and writing them."""

import csv
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from inco.errors import UserError
from inco.files import column_name, read_file
from inco.work import Row

FLAGS = {"true": True, "yes": True, "1": True, "1.0": True}
FLAGS |= {"false": False, "no": False, "0": False, "0.0": False}
BLANKS = ("", "nan", "none", "null", "na", "n/a")

# The reference code leaves its own metrics among the predictions, and a job its per-item values.
_TABLE = re.compile(r"(?!\.|.*metrics|items\.).*\.(jsonl?|csv|tsv)(\.gz)?", re.IGNORECASE)
_FORMULA = re.compile(r"\s*[=+@-]")


class Line(dict[str, Any]):
    """A row that knows where it stands. Getters take the names that a column may have."""

    def __init__(self, row: Any, file: Path, place: str) -> None:
        self.file, self.place = file, place
        if not isinstance(row, dict):
            raise self.error(f"found a {type(row).__name__} where an object should be")
        super().__init__({column_name(key): value for key, value in row.items()})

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


def read_table(path: Path) -> list[Line]:
    """The rows of a file, or of all tables in a folder."""
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if _TABLE.fullmatch(file.name)]
        lines = [line for file in files for line in read_table(file)]
    else:
        lines = [Line(row, path, place) for place, row in read_file(path)]
    if not lines:
        raise UserError(f"{path} holds no rows. It must be JSON, JSON Lines, or CSV with a header.")
    return lines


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
