"""List what a store holds, check it, and prune what no job uses."""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from inco.errors import UserError
from inco.seals import discard, intact, made_from, read_json
from inco.store import JOBS, LEASE_SECONDS, LINKED, Store

DAY = 86400
PATIENCE = 7 * DAY  # unfinished work may wait this long for a job that has no folder yet
PAID = ("replies", "calls")
LINKS = ("model", "eval")
SHOWN_JOBS = 3
KEY = re.compile("[0-9a-f]{24}")
OURS = re.compile(
    rf"{KEY.pattern}(\.work|\.lease|\.replaced-\w+)?|tmp-[0-9a-f]{{32}}"
)  # the rest is the user's


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    idle: float
    """Seconds since anything in it changed."""
    jobs: list[Path]
    needed: bool = False
    """Something that stays was made from it, and would be stale if it came out differently."""

    @property
    def name(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}"

    def why_kept(self, *, models: bool) -> str | None:
        stage, lease = self.path.parent.name, self.path.with_suffix(".lease")
        with suppress(FileNotFoundError):
            if time.time() - lease.stat().st_mtime < 10 * LEASE_SECONDS:  # clocks may differ
                return "in progress"
        if self.path.name.startswith("tmp-") or self.path == lease:  # left by a kill
            return None
        if self.path.suffix == ".work":
            resumable = not intact(self.path.with_suffix("")) and (
                self.jobs or self.idle < PATIENCE
            )
            return "unfinished" if resumable else None
        if self.path.suffix:
            return None if models else "replaced"
        if self.jobs:
            return "used"
        if self.needed:
            return "an input"
        if stage in PAID:
            return "a server's replies"
        return "may be linked" if stage in LINKED and not models else None


class Users:
    """The job folders that exist, by the outputs that they use."""

    def __init__(self, store: Store, searched: Sequence[Path]) -> None:
        self._root = store.root
        self._read: set[tuple[str, int]] = set()
        self._jobs: dict[Path, set[Path]] = {}
        for folder in searched:
            if not folder.is_dir():
                raise UserError(f"--models {folder} is not a folder.")
            for parent, folders, files in os.walk(folder, onerror=_unsearchable):
                self._add_links(Path(parent, name) for name in folders + files)

    def of(self, entry: Path) -> list[Path]:
        return sorted(self._jobs.get(entry.with_suffix(""), ()))

    def refresh(self) -> None:
        """Learn of the jobs that have started since the last call."""
        for file in self._root.glob(f"{JOBS}/*.json"):
            if (version := (file.name, file.stat().st_mtime_ns)) not in self._read:
                self._read.add(version)
                record = read_json(file, dict)
                places = [record[key] for key in ("folder", "from_store") if key in record]
                for job in filter(_may_exist, (self._root / place for place in places)):
                    self._add_links(job / name for name in LINKS)
                    for name in record["uses"]:
                        self._jobs.setdefault(self._root / name, set()).add(job.resolve())

    def _add_links(self, paths: Iterable[Path]) -> None:
        """By STAGE/KEY alone, as the store may have been moved, or be mounted elsewhere."""
        for link in filter(os.path.islink, paths):
            for stage, key in pairwise(Path(os.path.realpath(link)).parts):
                if KEY.fullmatch(key):
                    self._jobs.setdefault(self._root / stage / key, set()).add(
                        link.parent.resolve()
                    )


def _unsearchable(error: OSError) -> None:
    raise UserError(f"{error.filename} cannot be searched for links: {error.strerror}.")


def _may_exist(folder: Path) -> bool:
    try:
        return folder.is_dir()
    except PermissionError:  # another user's
        return True


def entries(store: Store, users: Users) -> Iterator[Entry]:
    users.refresh()
    for path in sorted(store.root.glob("*/*")):
        if OURS.fullmatch(path.name) and not path.is_symlink():
            with suppress(FileNotFoundError):  # a running job has just moved it
                stats = [file.lstat() for file in (path, *path.rglob("*"))]
                idle = time.time() - max(stat.st_mtime for stat in stats)
                yield Entry(path, sum(stat.st_size for stat in stats), idle, users.of(path))


def with_inputs(held: Sequence[Entry], *, models: bool) -> list[Entry]:
    needed, waiting = set[Path](), [entry.path for entry in held if entry.why_kept(models=models)]
    while waiting:
        found = set(made_from(waiting.pop())) - needed
        needed |= found
        waiting += found
    return [replace(entry, needed=entry.path in needed) for entry in held]


def prune(doomed: Sequence[Entry], users: Users, *, models: bool) -> list[Entry]:
    removed = []
    for entry in doomed:
        users.refresh()
        if not replace(entry, jobs=users.of(entry.path)).why_kept(models=models):
            if entry.path.is_dir():
                discard(entry.path)
            else:
                entry.path.unlink(missing_ok=True)
            removed.append(entry)
    return removed


def show(listed: Sequence[Entry], *, models: bool, every_job: bool) -> None:
    for entry in sorted(listed, key=lambda entry: -entry.size):
        jobs = list(map(str, entry.jobs if every_job else entry.jobs[:SHOWN_JOBS]))
        jobs += [f"and {more} more"] if (more := len(entry.jobs) - len(jobs)) else []
        state = entry.why_kept(models=models) or "unused"
        print(f"{_size([entry]):>9}  {entry.name:<38} {state:<18} {' '.join(jobs)}".rstrip())


def _size(listed: Sequence[Entry]) -> str:
    size = sum(entry.size for entry in listed)
    power = min(max(len(str(size)) - 1, 3) // 3, 4)
    return f"{size / 1000**power:.1f} {' kMGT'[power]}B"


def _options(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m inco.upkeep", description=__doc__)
    add = parser.add_argument
    add("action", nargs="?", default="list", choices=["list", "check", "prune"])
    add("--store", default="outputs/store", help="by default outputs/store")
    add("--jobs", action="store_true", help="name every job that uses an output")
    add("--yes", action="store_true", help="remove what prune shows")
    add(
        "--models",
        nargs="+",
        type=Path,
        default=[],
        metavar="FOLDER",
        help="prune models and benchmark results too, but none that a link under FOLDER points to",
    )
    return parser.parse_args(arguments)


def run(arguments: Sequence[str]) -> None:
    options = _options(arguments)
    store, models = Store(options.store), bool(options.models)
    if not store.exists:
        raise UserError(f"{store.root} is no store, as it has no format.json. Set --store.")
    users = Users(store, options.models)
    held = with_inputs(list(entries(store, users)), models=models)
    doomed = [entry for entry in held if not entry.why_kept(models=models)]
    if options.action == "check":
        _check([e for e in held if KEY.fullmatch(e.path.name) and e.path.parent.name not in PAID])
        return
    show(held if options.action == "list" else doomed, models=models, every_job=options.jobs)
    if options.action == "list":
        print(f"{_size(held)} in {store.root}, of which prune would remove {_size(doomed)}.")
    elif options.yes:
        print(f"Removed {_size(prune(doomed, users, models=models))} of {_size(held)}.")
    else:
        print(f"Would remove {_size(doomed)} of {_size(held)}. Add --yes to do so.")


def _check(outputs: Sequence[Entry]) -> None:
    if damaged := [entry.name for entry in outputs if not intact(entry.path, thorough=True)]:
        raise UserError(
            f"Damaged, or made from an output that has changed: {', '.join(damaged)}. The next job "
            "that needs one computes it again."
        )
    print(f"All {len(outputs)} outputs are intact ({_size(outputs)}).")


if __name__ == "__main__":
    try:
        run(sys.argv[1:])
    except (UserError, PermissionError) as error:
        sys.exit(f"error: {error}")
