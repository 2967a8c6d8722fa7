"""The one reader of tables: JSON, JSON Lines, CSV, TSV, Parquet or lines of text, gzipped or not.

Text is streamed, so a row past the limits is refused before more of the file is read.
"""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from inco.errors import UserError

MAX_ROW = 2**22  # characters: about a million tokens
MAX_DEPTH = 100  # lists and objects inside one another
HEADER_LINES = 50  # a table's header is among its first lines
WRAPPERS = ("data", "rows", "prompts", "examples", "outputs")
"""A file may be one JSON object that has its rows under such a key."""

Rows = Iterator[tuple[str, Any]]
"""Each row after its place in the file."""

_SEPARATORS = ",;\t"
_NO_SEPARATOR = "\x1f"  # for a table of one column, whose commas are text
_WRAPPER = re.compile(rf'\{{[^\[\]]{{0,4096}}?"({"|".join(WRAPPERS)})"\s*:\s*\[')
_NAME = re.compile(r"[^\W\d]\w{0,19}")  # of a column, as against a sentence
_SPACE = re.compile(r"\s*")


class Cells(dict[str, str]):
    """A row of a spreadsheet or a line of text, which has no types and may have stray spaces."""


def column_name(name: str) -> str:
    return "_".join(name.lower().split())


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_bytes(path: Path) -> bytes:
    with _opened(path, "rb") as file:
        return file.read()


def read_text(path: Path) -> str:
    with _opened(path, "rt", encoding="utf-8-sig", newline="") as file:
        return file.read()


def read_file(path: Path, known: Collection[str] = (), *, numbers: bool = True) -> Rows:
    """A header is the first line that names a `known` column, or else that has several cells.

    A .txt file without one is the first known column. JSON's numbers stay text unless `numbers`.
    """
    suffix = suffix_of(path)
    if suffix == ".parquet":
        with _opened(path, "rb") as file:
            yield from numbered(pq.ParquetFile(file).iter_batches(256))
        return
    with _opened(path, "rt", encoding="utf-8-sig", newline="") as file:
        start = file.read(4096).lstrip()
        file.seek(0)
        if start.startswith("```"):
            raise UserError(f"{path}, line 1: begins with a code fence. Remove both ``` lines.")
        # A line of text may begin with a bracket too.
        opening = r'[\[{][\s{]*"' if suffix in (".txt", ".csv", ".tsv") else r"[\[{]"
        if suffix in (".json", ".jsonl", ".ndjson") or re.match(opening, start):
            yield from _Json(file, path, numbers=numbers).rows(known)
        else:
            yield from _cells(file, path, known)


def numbered(batches: Iterator[pa.RecordBatch]) -> Rows:
    rows = (row for batch in batches for row in batch.to_pylist())
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


@contextmanager
def _opened(path: Path, mode: str, **options: str) -> Iterator[IO[Any]]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, **options) as file:
            try:
                yield file
            except UnicodeDecodeError as error:
                # The error's bytes are the last that were read.
                before = file.buffer.tell() - len(error.object) + error.start
                file.buffer.seek(0)
                line = file.buffer.read(before).count(b"\n") + 1
                raise UserError(
                    f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8."
                ) from error
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{path} cannot be read: {reason}.") from error


def _too_long(path: Path, line: int) -> UserError:
    return UserError(
        f"{path}, line {line}: a row is longer than {MAX_ROW:,} characters, or a quote or a "
        "bracket in it is never closed."
    )


class _Json:
    """One value after another, or the members of one array, through a window on the text."""

    def __init__(self, file: IO[str], path: Path, *, numbers: bool) -> None:
        self._file, self._path = file, path
        parse = None if numbers else str
        self._decoder = json.JSONDecoder(parse_int=parse, parse_float=parse)
        self._text, self._at, self._line = "", 0, 1

    def rows(self, known: Collection[str]) -> Rows:
        if self._take("["):
            yield from self._members()
            return
        first = True
        if opening := self._long_wrapper(known):
            self._advance(opening.end())
            yield from self._members(wrapped=True)
        while self._peek():
            place, row = f"line {self._line}", self._value()
            alone, first = first and isinstance(row, dict) and not self._peek(), False
            lists = [row[key] for key in WRAPPERS if alone and isinstance(row.get(key), list)]
            if lists and not any(column_name(key) in known for key in row):
                yield from ((f"row {number}", one) for number, one in enumerate(lists[0], 1))
            else:
                yield place, row

    def _members(self, *, wrapped: bool = False) -> Rows:
        number = 0
        while not self._take("]"):
            number += 1
            yield f"line {self._line}, row {number}", self._value()
            if not self._take(",") and self._peek() != "]":
                raise self._error("not JSON (a comma or the array's closing bracket is missing)")
        if wrapped and self._take(","):  # the object's other keys
            self._text, self._at = "{" + self._text[self._at :], 0
            self._value()
        elif wrapped and not self._take("}"):
            raise self._error("not JSON (the object's closing brace is missing)")
        if self._peek():
            raise self._error("more follows the array. Write one array, or one object per line")

    def _long_wrapper(self, known: Collection[str]) -> re.Match[str] | None:
        """The opening of an object that is too long for a row, up to its list of rows."""
        opening = _WRAPPER.match(self._text, self._at)
        if not opening or any(f'"{name}"' in opening[0].lower() for name in known):
            return None
        try:
            end = self._decoder.raw_decode(self._text, self._at)[1]
        except (ValueError, RecursionError):
            end = len(self._text)
        return opening if end - self._at > MAX_ROW else None

    def _peek(self) -> str:
        """The next character that is no space. The window then holds a whole row from there."""
        while True:
            if len(self._text) - self._at <= MAX_ROW and (more := self._file.read(2 * MAX_ROW)):
                self._text, self._at = self._text[self._at :] + more, 0
            space = _SPACE.match(self._text, self._at)
            if not space or space.end() == self._at:
                return self._text[self._at : self._at + 1]
            self._advance(space.end())

    def _take(self, character: str) -> bool:
        found = self._peek() == character
        self._at += found
        return found

    def _advance(self, end: int) -> None:
        self._line, self._at = self._line + self._text.count("\n", self._at, end), end

    def _value(self) -> Any:
        text, start = self._text, self._at
        deep = f"nested more than {MAX_DEPTH} deep"
        try:
            value, end = self._decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            reached = len(text) if error.msg.startswith("Unterminated") else error.pos
            if reached - start > MAX_ROW:
                raise _too_long(self._path, self._line) from error
            # What a row lacks at its end is only missed on the next line.
            self._advance(start + len(text[start : error.pos].rstrip()))
            raise self._error(f"not JSON ({error.msg.removesuffix(' at')})") from error
        except RecursionError as error:
            raise self._error(deep) from error
        except ValueError as error:
            raise self._error("a number has too many digits") from error
        if end - start > MAX_ROW:
            raise _too_long(self._path, self._line)
        if text.count("[", start, end) + text.count("{", start, end) > MAX_DEPTH and _deep(value):
            raise self._error(deep)
        self._advance(end)
        return value

    def _error(self, cause: str) -> UserError:
        return UserError(f"{self._path}, line {self._line}: {cause}.")


def _deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        members = (one for v in level for one in (v.values() if isinstance(v, dict) else v))
        level = [one for one in members if isinstance(one, dict | list)]
    return bool(level)


def _lines(file: IO[str], path: Path) -> Iterator[str]:
    file.seek(0)
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW + 1), ""), 1):
        if len(line) > MAX_ROW:
            raise _too_long(path, number)
        yield line.removeprefix("\ufeff")  # joined files keep their marks


def _cells(file: IO[str], path: Path, known: Collection[str]) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    head = list(islice(_lines(file, path), HEADER_LINES))
    plain = bool(known) and suffix_of(path) == ".txt"
    if header := _find_header(head, path, known, plain=plain):
        above, separator = header
        lines = islice(_lines(file, path), above, None)
        yield from _table(lines, path, above, head[above], separator, known)
        return
    if plain:
        column, texts = next(iter(known)), enumerate(_lines(file, path), 1)
        yield from ((f"line {n}", Cells({column: t.strip()})) for n, t in texts if t.strip())
    elif known and (first := next(filter(str.strip, head), None)):
        raise UserError(
            f"{path}, line {head.index(first) + 1}: found {first.strip()[:60]!r}, and no header "
            f"with one of the columns {', '.join(known)}. Add one, or set dataset.column."
        )


def _find_header(
    head: list[str], path: Path, known: Collection[str], *, plain: bool
) -> tuple[int, str] | None:
    """Its index and its separator."""
    found: list[tuple[int, str, list[str]]] = []
    for index, line in enumerate(head):
        first = not "".join(head[:index]).strip()
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            names = [column_name(cell).strip('"_') for cell in line.split(separator)]
            # Among lines of text, one that merely says "prompt" is a prompt.
            tabular = (separator == "\t" and len(names) > 1) or (first and " " not in line.strip())
            named = {*names} & {*known} if known else sum(map(bool, names)) > 1
            if named and (tabular or not plain):
                found.append((index, separator, list(filter(None, names))))
                break
    if not found:
        return None
    (above, separator, names), *later = found
    for index, _, others in later if known else ():
        apart = len(others) > len(names) or not head[index - 1].strip(f"{_SEPARATORS} \r\n")
        if apart and {*others} != {*names} and all(map(_NAME.fullmatch, others)):
            raise UserError(
                f"{path}, line {above + 1}: it or line {index + 1} could be the header. Remove the "
                "lines above the header."
            )
    return above, separator


def _holds_rows(cell: str, width: int) -> bool:
    """As between two stray quotes in a file of raw, tab-separated text."""
    return cell.count("\t") == (width - 1) * cell.count("\n") > 0


def _table(
    lines: Iterator[str], path: Path, above: int, head: str, separator: str, known: Collection[str]
) -> Rows:
    reader = csv.reader(
        lines,
        delimiter=separator if separator in head else _NO_SEPARATOR,
        skipinitialspace=f"{separator} " in head,
        strict=True,
    )
    line = above + 1
    try:
        header = next(reader)
        names = list(map(column_name, header))
        if twice := [name for name in known if names.count(name) > 1]:
            raise UserError(f"{path}, line {line}: two columns are named {twice[0]}. Rename one.")
        # pandas leaves its index unnamed, so only the first column may be.
        width = max(place for place, name in enumerate(names, 1) if name)
        line = above + reader.line_num + 1
        for row in reader:
            if "".join(row[width:]).strip():
                raise UserError(
                    f"{path}, line {line}: has more cells than the header in line {above + 1}. "
                    "Name each column, and put quotes around text."
                )
            if separator == "\t" and any(_holds_rows(cell, len(header)) for cell in row):
                raise csv.Error
            if sorted(map(column_name, row)) == sorted(names):  # joined files repeat their header
                header = row
            elif "".join(row).strip():
                cells = zip(header[:width], row + [""] * width, strict=False)
                yield f"line {line}", Cells(cells)
            line = above + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise _too_long(path, line) from error
        raise UserError(
            f"{path}, line {line}: not CSV, as a quote is not closed where its cell ends. Put "
            'quotes around the whole text, and write each quote inside it as "".'
        ) from error
