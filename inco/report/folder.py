"""The files in a job's folder."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from inco.store import write_json
from inco.work import Row

LOG = "job.log"
TABLES = ("samples.jsonl", "pairs.jsonl", "answers.jsonl")


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path / LOG
        self.written = ["result.json"]

    def clear(self) -> None:
        """If an earlier job had this folder, none of its files may pass for this job's."""
        if not (self.path / "result.json").is_file():
            return
        for name in ("result.json", *TABLES):
            (self.path / name).unlink(missing_ok=True)
        if (self.path / "model").is_symlink():
            (self.path / "model").unlink()

    def write_result(self, result: Row) -> None:
        write_json(self.path / "result.json", result)

    def write_table(self, name: str, rows: Iterable[Row]) -> None:
        assert name in TABLES
        draft = self.path / f".{name}"
        with draft.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
        draft.replace(self.path / name)
        self.written.append(name)

    def link_model(self, target: Path) -> None:
        (self.path / "model").symlink_to(target, target_is_directory=True)
        self.written.append("model/")

    @contextmanager
    def taking_library_output(self) -> Iterator[None]:
        """Send warnings and the libraries' logs to the job's log, not to the terminal."""
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        handler = logging.FileHandler(self.log, encoding="utf-8")
        logging.getLogger().addHandler(handler)
        logging.captureWarnings(True)
        try:
            yield
        finally:
            logging.captureWarnings(False)
            logging.getLogger().removeHandler(handler)
            handler.close()
