"""The store: stage outputs in folders named by a hash of everything that went into them.

    format.json             the format version
    STAGE/KEY/              a finished output; never changed again
    STAGE/KEY.work/         shards and checkpoints of an unfinished one
    STAGE/KEY.lease         held by the job that is working on it
    digests/                content hashes of local files, so that each is read once

A folder appears by one rename, so it is whole or absent, and the first writer wins.
"""

import dataclasses
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import SoftFileLease, Timeout

from inco.errors import UserError

FORMAT = 1
LEASE_SECONDS = 60


@dataclasses.dataclass(frozen=True, kw_only=True)
class Input:
    """Something outside a spec. It enters the spec's key as `key`, wherever it lies."""

    key: str | None
    """None in an offline plan, for a model that has never been downloaded and all that uses it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Artifact(Input):
    """A stage's output folder, or a user's file."""

    path: Path

    @property
    def done(self) -> bool:
        return self.path.is_dir()

    @property
    def scratch(self) -> Path:
        return self.path.with_suffix(".work")


class _UnknownInput(Exception):
    pass


def digest(value: object) -> str:
    """A hash of plain data and dataclasses, with every field in it."""
    text = json.dumps(value, default=_plain, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _plain(value: Any) -> object:
    if not isinstance(value, Input):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if value.key is None:
        raise _UnknownInput
    return value.key


@contextmanager
def publishing(target: Path, within: Path) -> Iterator[Path]:
    """An empty folder in `within` that becomes `target`, unless another writer was first."""
    folder = within / f"tmp-{uuid.uuid4().hex}"
    folder.mkdir(parents=True)
    try:
        yield folder
        publish(folder, target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(folder: Path, target: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())  # or a node that crashes may leave it empty
    try:
        folder.rename(target)
    except OSError:
        if not target.is_dir():
            raise
        shutil.rmtree(folder)


class Store:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().resolve()
        self._marker = self.root / "format.json"
        if self._marker.is_file():
            found = json.loads(self._marker.read_text())["version"]
            if found != FORMAT:
                raise UserError(
                    f"store={root} has format {found}, and this inco reads format {FORMAT}. "
                    "Upgrade inco, or set store to another folder."
                )

    def create(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            if not self._marker.is_file():
                write_json(self._marker, {"version": FORMAT})
        except OSError as error:
            raise UserError(
                f"store={self.root} cannot be written: {error.strerror}. Set store to a folder "
                "that you can write to."
            ) from error

    def locate(self, stage: str, spec: object) -> Artifact:
        try:
            key = digest([stage, spec])
        except _UnknownInput:
            key = None
        return Artifact(key=key, path=self.root / stage / (key or "unknown"))

    def content_hash(self, file: Path) -> str:
        """The SHA-256 of a file. Weights are hashed once, and again whenever they are touched."""
        stat = file.stat()
        seen = [str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        note = self.root / "digests" / f"{digest(seen)}.json"
        if note.is_file():
            return json.loads(note.read_text())
        with file.open("rb") as stream:
            content = hashlib.file_digest(stream, "sha256").hexdigest()
        if stat.st_size > 2**26:
            with suppress(OSError):  # a note only saves time
                note.parent.mkdir(parents=True, exist_ok=True)
                write_json(note, content)
        return content


@contextmanager
def lease(artifact: Artifact, on_wait: Callable[[], None]) -> Iterator[None]:
    """Be the one job that works on an artifact. This only saves work: publishing is safe anyway."""
    # Unlike flock, a lease works on Lustre and expires when its holder hangs.
    lock = SoftFileLease(artifact.path.with_suffix(".lease"), lease_duration=LEASE_SECONDS)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        on_wait()
        lock.acquire(poll_interval=0.5)
    try:
        yield
    finally:
        lock.release()


def write_json(path: Path, value: object) -> None:
    """Replace a file in one step, so that no reader sees half of it."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    with draft.open("w", encoding="utf-8") as file:
        file.write(json.dumps(value, indent=2, allow_nan=False) + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
