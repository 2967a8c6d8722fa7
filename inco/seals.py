"""Folders that appear whole or not at all, and whose later damage is found.

A finished folder gets a seal, which lists its files' checksums, and then its name by one rename.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import xxhash

SEAL = "seal.json"
RECORD = "stage.json"
"""The spec, the machine and the library versions that made an output; no part of its content."""
UNFINISHED = "tmp-*"
LARGE = 2**26
"""A file of more bytes is read again only when its time of change is not the sealed one."""

T = TypeVar("T")


class Superseded(Exception):
    """Another job took this one for hung, and has removed the folder that it was filling."""


@contextmanager
def publishing(target: Path, within: Path, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A new folder in `within` that becomes `target`, unless another writer was first."""
    folder, sources = _unfinished(within), fingerprints(inputs)
    folder.mkdir(parents=True)
    try:
        (folder / SEAL).touch()
        try:
            yield folder
            refuse_if_superseded(folder)
            publish(folder, target, inputs=sources)
        except Exception:
            refuse_if_superseded(folder)
            raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def refuse_if_superseded(folder: Path) -> None:
    """A library would make a removed folder again, and put only its remaining files there."""
    if not (folder / SEAL).is_file():
        raise Superseded


def publish(
    folder: Path, target: Path, *, inputs: dict[str, str] | None = None, quick: bool = False
) -> None:
    """If `quick`, large files get no checksum, and count as damaged once they are touched."""
    files = {}
    (folder / SEAL).touch()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path != folder / SEAL:
            with suppress(OSError):  # some file systems have no modes
                shutil.copymode(folder / SEAL, path)  # safetensors hides its files from colleagues
            with path.open("rb") as file:
                os.fsync(file.fileno())  # or a node that crashes may leave it empty
            stat = path.stat()
            checksum = None if quick and stat.st_size > LARGE else _checksum(path)
            files[str(path.relative_to(folder))] = stat.st_size, int(stat.st_mtime), checksum
    seal = {"files": files, "inputs": inputs or {}}
    with (folder / SEAL).open("w") as stream:
        json.dump(seal | {"checksum": _hash(seal)}, stream)
        stream.flush()
        os.fsync(stream.fileno())
    if target.is_dir() and not intact(target):
        discard(target)
    try:
        folder.rename(target)
    except OSError:
        if not target.is_dir():
            raise
        shutil.rmtree(folder)


def intact(folder: Path, *, thorough: bool = False) -> bool:
    """Whether the folder is as it was sealed, and the outputs that it was made from are too.

    An input that was lost and computed again may differ, on another machine or under vLLM.
    """
    if not (seal := _read_seal(folder)):
        return False
    now = fingerprints(folder.parent.parent / name for name in seal["inputs"])
    return now.items() <= seal["inputs"].items() and all(
        _unchanged(folder / name, *sealed, thorough=thorough)
        for name, sealed in seal["files"].items()
    )


def fingerprints(outputs: Iterable[Path]) -> dict[str, str]:
    """A hash of the content of each that exists, by STAGE/KEY."""
    return {
        f"{path.parent.name}/{path.name}": _hash(
            {name: sealed[-1] for name, sealed in seal["files"].items() if name != RECORD}
        )
        for path in outputs
        if (seal := _read_seal(path))
    }


def made_from(folder: Path) -> list[Path]:
    return [folder.parent.parent / name for name in _read_seal(folder).get("inputs", ())]


def discard(folder: Path) -> None:
    """It is moved first, so that no half of it is ever found."""
    with suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(_unfinished(folder.parent)), ignore_errors=True)


def read_json(path: Path, kind: type[T]) -> T:
    """An empty value for a file that is missing or damaged."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        if isinstance(value := json.loads(path.read_bytes()), kind):
            return value
    return kind()


def _unfinished(within: Path) -> Path:
    return within / UNFINISHED.replace("*", uuid.uuid4().hex)


def _read_seal(folder: Path) -> dict[str, Any]:
    seal = read_json(folder / SEAL, dict)
    return seal if seal.pop("checksum", None) == _hash(seal) else {}


def _unchanged(file: Path, size: int, time: int, checksum: str | None, *, thorough: bool) -> bool:
    """An error of the file system is raised: it must not cost a good output."""
    try:
        stat = file.stat()
        if stat.st_size != size:
            return False
        if size <= LARGE:
            return _checksum(file) == checksum
        if int(stat.st_mtime) == time and not (thorough and checksum):
            return True
        same = checksum is not None and _checksum(file) == checksum
    except FileNotFoundError:
        return False
    with suppress(OSError):  # the time keeps the verdict, so a copied store is read only once
        os.utime(file, (stat.st_atime, time if same else time + 1))
    return same


def _checksum(file: Path) -> str:
    stat = file.stat()
    return _read_checksum(file, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=4096)
def _read_checksum(file: Path, version: tuple[int, ...]) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_64).hexdigest()


def _hash(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())
