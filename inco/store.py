"""The store: stage outputs in folders named by a hash of everything that went into them.

docs/store.md has the layout. `seals` makes a folder appear whole, and finds later damage.
"""

import dataclasses
import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import SoftFileLease, Timeout

from inco.errors import UserError
from inco.seals import LARGE, UNFINISHED, discard, fingerprints, intact, read_json

FORMAT = 1
LEASE_SECONDS = 60
JOBS, DIGESTS = "jobs", "digests"
LINKED = ("train", "result")
"""Job folders link to these stages' outputs."""

Stamps = tuple[tuple[str, int, int], ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Input:
    """Something outside a spec. It enters the spec's key as `key`, wherever it lies."""

    key: str | None
    """None in an offline plan, for a model that has never been downloaded and all that uses it."""
    seen: Stamps = dataclasses.field(default=(), compare=False, repr=False)
    """The local files behind the key, as they were when it was made."""

    @property
    def origin(self) -> Path | None:
        """The stage's output that this is, if it is one."""
        return None

    def refuse_if_edited(self) -> None:
        """Call before reading, or the new content's results would be kept under the old key."""
        for name, *was in self.seen:
            if not Path(name).is_file() or [*stamps([Path(name)])[0][1:]] != was:
                raise UserError(
                    f"{name} has changed since this job began. Run the job again: it keeps all "
                    "that does not depend on that file."
                )


def stamps(files: Iterable[Path]) -> Stamps:
    stats = ((str(file.absolute()), file.stat()) for file in files)
    return tuple((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Artifact(Input):
    """A stage's output folder."""

    path: Path
    inputs: tuple[Path, ...] = dataclasses.field(default=(), compare=False, repr=False)
    """The outputs that it is made from."""
    parts: tuple["Artifact", ...] = dataclasses.field(default=(), compare=False, repr=False)
    """Where a stage's results have keys of their own. It is done when they are."""

    @property
    def origin(self) -> Path:
        return self.path

    @property
    def done(self) -> bool:
        return all(part.done for part in self.parts) if self.parts else intact(self.path)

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


def inputs_in(value: Any) -> Iterator[Input]:
    """Those of a spec, or of any dataclasses and lists that hold some."""
    if isinstance(value, Input):
        yield value
    elif dataclasses.is_dataclass(value):
        yield from inputs_in([getattr(value, field.name) for field in dataclasses.fields(value)])
    elif isinstance(value, list | tuple):
        for member in value:
            yield from inputs_in(member)


class Store:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().resolve()
        self._marker = self.root / "format.json"
        self._format = read_json(self._marker, dict).get("version")
        if self._format not in (None, FORMAT):
            raise UserError(
                f"store={root} has format {self._format}, and this inco reads format {FORMAT}. "
                "Upgrade inco, or set store to another folder."
            )

    @property
    def exists(self) -> bool:
        return self._marker.is_file()

    def create(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            if self._format is None:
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
        parts = getattr(spec, "outputs", ())
        # Prompts come out the same each time, and what enters the key by content cannot differ.
        by_key = [one for one in inputs_in(spec) if one.origin and one.origin.name == one.key]
        inputs = {path for path in self._outputs_in(by_key) if path.parent.name != "prompts"}
        inputs -= {part.path for part in parts}
        path = self.root / stage / (key or "unknown")
        return Artifact(key=key, path=path, inputs=tuple(sorted(inputs)), parts=parts)

    def enrol(self, job: Path, stages: object, *, add: bool = False) -> None:
        """Note what a job's folder uses, for `inco.upkeep`; with `add`, beside what it used."""
        used, folder = sorted(self._outputs_in(stages)), str(job.resolve())
        note = self.root / JOBS / f"{digest(folder)}.json"
        names = {str(path.relative_to(self.root)) for path in used}
        nearby = os.path.relpath(folder, self.root)  # for when both are moved together
        if not os.access(self.root, os.W_OK):  # one may read another's store, or a read-only copy
            return
        with suppress(PermissionError):
            names.update(read_json(note, dict).get("uses", []) if add else [])
            note.parent.mkdir(exist_ok=True)
            write_json(note, {"folder": folder, "from_store": nearby, "uses": sorted(names)})
            for path in used:  # a job that was killed just as it published leaves its checkpoint
                if path.with_suffix(".work").is_dir() and intact(path):
                    discard(path.with_suffix(".work"))

    def _outputs_in(self, value: object) -> set[Path]:
        origins = (one.origin for one in inputs_in(value))
        return {path for path in origins if path and path.parent.parent == self.root}

    def content_hash(self, file: Path) -> str:
        """The SHA-256 of a file. Weights are hashed once, and again whenever they are touched."""
        stat = file.stat()
        seen = [str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        note = self.root / DIGESTS / f"{digest(seen)}.json"
        if content := read_json(note, str):
            return content
        with file.open("rb") as stream:
            content = hashlib.file_digest(stream, "sha256").hexdigest()
        if stat.st_size > LARGE:
            with suppress(OSError):  # a note only saves time
                note.parent.mkdir(parents=True, exist_ok=True)
                write_json(note, content)
        return content


@contextmanager
def lease(artifact: Artifact, on_wait: Callable[[], None]) -> Iterator[None]:
    """Be the one job that works on an artifact. This only saves work: publishing is safe anyway."""
    wanted = [artifact, *(part for part in artifact.parts if not part.done)]
    outputs = sorted(wanted, key=lambda output: output.path)  # in one order, so with no deadlock
    with ExitStack() as held:
        for output in outputs:
            # Unlike flock, a lease works on Lustre and expires when its holder hangs.
            lock = SoftFileLease(output.path.with_suffix(".lease"), lease_duration=LEASE_SECONDS)
            held.callback(lock.release)
            try:
                lock.acquire(timeout=1)
            except Timeout:
                on_wait()
                lock.acquire(poll_interval=0.5)
        for output in outputs:
            if not output.done:
                _take_over(output)
        try:
            yield
        finally:
            for output in outputs:
                if output.done:
                    discard(output.scratch)


def set_aside(output: Artifact) -> Path | None:
    """Keep a damaged or stale output that a user may have linked to, or written into."""
    if output.path.parent.name not in LINKED:
        return None
    return output.path.rename(output.path.with_suffix(f".replaced-{uuid.uuid4().hex[:8]}"))


def _take_over(output: Artifact) -> None:
    """Keep earlier jobs' shards and checkpoints, but nothing half-written or from other inputs."""
    note, inputs = output.scratch / "inputs.json", fingerprints(output.inputs)
    if read_json(note, dict) not in ({}, inputs):
        discard(output.scratch)
    for folder in list(output.scratch.rglob(UNFINISHED)):
        discard(folder)
    output.scratch.mkdir(parents=True, exist_ok=True)
    write_json(note, inputs)


def write_json(path: Path, value: object) -> None:
    """Replace a file in one step, so that no reader sees half of it."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(json.dumps(value, indent=2, allow_nan=False) + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
