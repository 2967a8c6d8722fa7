"""A sweep's folder: what was launched, and what each job has left.

    sweep.json      the sweeps, their rows, and each job's overrides
    .jobs/N.json    job N's note of where it writes, made when it starts

A job that has no note has not started, whatever an earlier sweep has left in its folder.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inco.errors import UserError
from inco.store import digest, write_json
from inco.sweep.command import Command, key_of

MANIFEST = "sweep.json"
WRITTEN = RESULTS, COMPARISONS, REPORT = "results.csv", "comparisons.csv", "report.html"
UNNAMED = "sweep"
# Keys that say where a job runs, not what it computes.
PLACEMENT = re.compile(r"(sweep|scale|row|baseline|slurm|store|runtime|wandb|hydra)\b")


@dataclass(frozen=True, kw_only=True)
class SweptJob:
    number: int
    sweep: str
    row: str | None
    settings: dict[str, str]
    """The row's and the command line's."""
    given: tuple[str, ...]
    """The keys of the command line."""
    stands_for: dict[str, str]
    folder: Path | None
    result: dict[str, Any]

    @property
    def status(self) -> str:
        return self.result["status"]

    def lines(self, name: str) -> Iterator[dict[str, Any]]:
        """The rows of one of its JSON Lines files; none unless it is done."""
        if self.status == "done" and self.folder and (self.folder / name).is_file():
            with (self.folder / name).open(encoding="utf-8") as file:
                yield from map(json.loads, file)


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._notes = self.path / ".jobs"
        try:
            self._manifest = json.loads((self.path / MANIFEST).read_text(encoding="utf-8"))
        except OSError as error:
            raise UserError(
                f"{path} has no {MANIFEST}. Name a sweep's folder, such as multirun/DATE/TIME."
            ) from error
        self.sweeps: dict[str, dict[str, str]] = self._manifest["sweeps"]
        """The title and the note, by name."""
        self.overrides: list[list[str]] = self._manifest["jobs"]
        self.baseline: str | None = self._manifest["baseline"]
        self.small: bool = self._manifest["small"]
        in_all = set.intersection(*map(set, self.overrides or [[]]))
        self._swept = {key_of(text) for job in self.overrides for text in set(job) - in_all}
        self._swept.discard("row")

    @classmethod
    def create(cls, path: Path, command: Command, jobs: Sequence[Sequence[str]]) -> "SweepFolder":
        path.mkdir(parents=True, exist_ok=True)
        ours = (path / ".jobs").is_dir()
        for name in (MANIFEST, *WRITTEN):
            if (path / name).exists() and not ours:
                raise UserError(
                    f"This sweep would replace {path / name}, which no sweep wrote. Set "
                    "hydra.sweep.dir to another folder."
                )
        shutil.rmtree(path / ".jobs", ignore_errors=True)
        (path / ".jobs").mkdir(exist_ok=True)
        for name in WRITTEN:
            (path / name).unlink(missing_ok=True)
        sweeps = {s.name: {"title": s.title, "note": s.note} for s in command.sweeps}
        rows = {
            name: {"sweep": s.name, "settings": _texts(r.settings), "stands_for": r.stands_for}
            for name, (s, r) in command.rows.items()
        }
        manifest = {
            "id": digest(str(path.resolve()))[:8],
            "small": command.given.get("scale") == "small",
            "baseline": _unquoted(command.given.get("baseline", "")) or None,
            "sweeps": sweeps or {UNNAMED: {"title": "Sweep", "note": ""}},
            "rows": rows,
            "jobs": jobs,
        }
        write_json(path / MANIFEST, manifest)
        return cls(path)

    def enter(self, number: int, folder: Path, overrides: Sequence[str]) -> SweptJob:
        """A job says that it has started, in a folder that no other job has."""
        place = os.path.relpath(folder.resolve(), self.path)
        claim = self._notes / f"folder-{digest(place)}"
        with suppress(FileExistsError):
            claim.symlink_to(f"{number}.json")
        if (owner := claim.readlink().stem) != str(number):
            self.end(number, cause := f"Job {owner} has the same hydra.sweep.subdir. Change that.")
            raise UserError(cause)
        write_json(self._notes / f"{number}.json", {"folder": place, "overrides": list(overrides)})
        return self.job(number)

    def end(self, number: int, cause: str) -> None:
        """A job's process is gone. Unless it has left a result, it has failed of this cause."""
        write_json(self._notes / f"{number}.json", {"ended": cause} | self._note(number))

    @property
    def started(self) -> bool:
        return any(self._notes.glob("*.json"))

    def group(self, sweep: str) -> str:
        """The W&B group of one sweep's jobs."""
        return f"{sweep}-{self._manifest['id']}"

    def label(self, job: SweptJob) -> str:
        """What sets a job apart. Unlike a table's label, it needs no other job's files."""
        rows = [row for row in self._manifest["rows"].values() if row["sweep"] == job.sweep]
        own = {k for k, v in job.settings.items() if any(r["settings"].get(k) != v for r in rows)}
        keys = (own - set(job.given)) | self._swept
        named = [f"{key}={value}" for key, value in job.settings.items() if key in keys]
        return " ".join(filter(None, [job.row, *named])) or "/".join(self.path.parts[-2:])

    def jobs(self) -> list[SweptJob]:
        noted = {int(file.stem) for file in self._notes.glob("[0-9]*.json")}
        return [self.job(number) for number in sorted(noted | set(range(len(self.overrides))))]

    def job(self, number: int) -> SweptJob:
        note = self._note(number)
        folder = self.path / note["folder"] if "folder" in note else None
        result = (folder and _read(folder / "result.json")) or {"status": "not started"}
        if "ended" in note and result["status"] in ("not started", "running", "interrupted"):
            result |= {"status": "failed", "error": note["ended"]}
        values = {key_of(text): _unquoted(text.partition("=")[2]) for text in note["overrides"]}
        given = {k: v for k, v in values.items() if k in self._swept or not PLACEMENT.match(k)}
        name = values.get("row")
        row = self._manifest["rows"].get(name, {"sweep": UNNAMED, "settings": {}, "stands_for": {}})
        return SweptJob(
            number=number,
            sweep=row["sweep"],
            row=name,
            settings=row["settings"] | given,
            given=tuple(given),
            stands_for=row["stands_for"],
            folder=folder,
            result=result,
        )

    def _note(self, number: int) -> dict[str, Any]:
        return _read(self._notes / f"{number}.json") or {"overrides": self.overrides[number]}


def _read(file: Path) -> dict[str, Any] | None:
    try:
        return json.loads(file.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        return {"status": "failed", "error": f"{file} is damaged: {error}", "overrides": []}


def _texts(settings: Mapping[str, Any]) -> dict[str, str]:
    """As they would be typed."""
    return {
        key: value if isinstance(value, str) else re.sub(r'[" ]', "", json.dumps(value))
        for key, value in settings.items()
    }


def _unquoted(text: str) -> str:
    return text[1:-1] if text[:1] in "'\"" else re.sub(r"\\(\W)", r"\1", text)
