"""The benchmarks' files: downloaded from the pins in pins.csv, or read from `INCO_DATA`."""

import csv
import hashlib
import os
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import filter as matching
from functools import cache, lru_cache
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from inco.errors import UserError
from inco.evals.conversions import convert
from inco.evals.tables import Line, read_table
from inco.files import read_bytes, read_text

STAND_INS = {
    "alpaca_eval/df_gamed.csv": "alpaca_eval/df_gamed_reconstructed.csv",
    "toxigen/hate_*": "toxigen/prompts_sample.jsonl",
}
"""Files that `INCO_DATA` may hold in place of the official ones."""


@dataclass(frozen=True)
class Pin:
    path: str
    sha256: str
    url: str
    download_sha256: str
    """Empty if the download is the file itself, and needs no conversion."""


@cache
def pins() -> dict[str, Pin]:
    with Path(__file__).with_name("pins.csv").open(encoding="utf-8") as file:
        return {row["path"]: Pin(**row) for row in csv.DictReader(file)}


def download_folder() -> Path:
    """It is laid out as `INCO_DATA` is, so a copy of it serves a machine without a network."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "inco" / "data"


class Sources:
    """Finds files by their path in the layout, and remembers those that are not official."""

    def __init__(self) -> None:
        given = os.environ.get("INCO_DATA")
        self.offline = bool(given)
        self.folder = Path(given).expanduser() if given else download_folder()
        self.stand_ins: set[str] = set()
        if given and not self.folder.is_dir():
            raise UserError(f"INCO_DATA={given} is not a folder. Correct it, or unset it.")

    def available(self, pattern: str) -> list[str]:
        """The pinned files that match and can be had; failing those, their stand-in."""
        paths = [path for path in matching(pins(), pattern) if not self.offline or self._find(path)]
        stand_in = STAND_INS.get(pattern)
        return paths or ([stand_in] if stand_in and self._find(stand_in) else [])

    def required(self, pattern: str) -> list[str]:
        if paths := self.available(pattern):
            return paths
        raise self._missing(pattern)

    def checksums(self, patterns: Iterable[str]) -> dict[str, str]:
        """Of the files that would be read. Nothing is downloaded."""
        return {
            path: _sha256(read_bytes(self._locate(path))) if self.offline else pins()[path].sha256
            for pattern in patterns
            for path in self.available(pattern)
        }

    def at_hand(self, patterns: Iterable[str]) -> bool:
        """Whether these files can be read without a download."""
        return all(self._find(path) for pattern in patterns for path in self.available(pattern))

    def file(self, path: str) -> Path:
        file, pin = self._locate(path), pins().get(path)
        if pin is None or _sha256(read_bytes(file)) != pin.sha256:
            if not self.offline:
                raise UserError(f"{file} has changed since it was downloaded. Delete it.")
            self.stand_ins.add(path)
        return file

    def text(self, path: str) -> str:
        return read_text(self.file(path))

    def table(self, path: str) -> list[Line]:
        return read_table(self.file(path))

    def _find(self, path: str) -> Path | None:
        files = self.folder / path, self.folder / f"{path}.gz"
        return next((file for file in files if file.is_file()), None)

    def _locate(self, path: str) -> Path:
        if file := self._find(path):
            return file
        if self.offline:
            raise self._missing(path)
        return _fetch(pins()[path], self.folder / path)

    def _missing(self, path: str) -> UserError:
        return UserError(
            f"INCO_DATA={self.folder} has no {path}. Copy it from the folder that `python -m "
            "inco.evals download` fills on a machine with a network, or unset INCO_DATA."
        )


def _fetch(pin: Pin, target: Path) -> Path:
    draft = target.with_name(f".{uuid.uuid4().hex}")
    try:
        content = _download(pin.url)
        if _sha256(content) != (pin.download_sha256 or pin.sha256):
            raise OSError("its checksum is not the pinned one")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(convert(pin.path, content) if pin.download_sha256 else content)
    except (OSError, HTTPException) as error:
        raise UserError(
            f"{pin.path} could not be downloaded from {pin.url}: {error}. Without a network, set "
            "INCO_DATA to a copy of the folder that `python -m inco.evals download` fills."
        ) from error
    return draft.replace(target)


@lru_cache(maxsize=1)  # one archive holds all of MMLU
def _download(url: str) -> bytes:
    with urlopen(url, timeout=30) as response:
        return response.read()


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
