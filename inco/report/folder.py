"""The files in a job's folder."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from inco.errors import UserError
from inco.store import write_json
from inco.work import Row

OUTPUTS = (
    "samples.jsonl",
    "pairs.jsonl",
    "partial.jsonl",
    "curves.jsonl",
    "answers.jsonl",
    "items.jsonl",
    "model",
    "eval",
)
# JSON allows these in a string, but some readers take them for the end of a line.
LINE_BREAKS = {chr(code): f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self.log = path / "job.log"
        self.written: list[str] = []
        self._manifest = path / ".outputs.json"

    def check_clearable(self, inputs: Iterable[str]) -> None:
        """Refuse a folder in which the job would replace one of its inputs, or a user's file."""
        ours = json.loads(self._manifest.read_text()) if self._manifest.is_file() else []
        read = [Path(name).expanduser() for name in inputs]
        places = {path.parent.resolve() / path.name for path in read}
        outputs = [self.path.resolve() / name for name in OUTPUTS]
        for output in filter(os.path.lexists, outputs):
            if (
                output.name not in ours
                or output in places
                or (output.is_dir() and not output.is_symlink())
            ):
                raise UserError(
                    f"This job would replace {output}, which it reads or which no job wrote. "
                    "Set hydra.run.dir to another folder."
                )

    def clear(self) -> None:
        """Remove an earlier job's outputs, so that none passes for this job's."""
        for name in OUTPUTS:
            (self.path / name).unlink(missing_ok=True)
        self._manifest.unlink(missing_ok=True)

    def write_result(self, result: Row) -> None:
        write_json(self.path / "result.json", result)

    def write_table(self, name: str, rows: Iterable[Row]) -> None:
        draft = self.path / f".{name}"
        with draft.open("w", encoding="utf-8") as file:
            for row in rows:
                line = json.dumps(row, ensure_ascii=False)
                for character, escaped in LINE_BREAKS.items():  # `translate` is far slower
                    line = line.replace(character, escaped)
                file.write(line + "\n")
        draft.replace(self._claim(name))

    def link(self, name: str, target: Path) -> None:
        self._claim(name).symlink_to(target, target_is_directory=True)

    def _claim(self, name: str) -> Path:
        assert name in OUTPUTS
        self.written.append(name)
        write_json(self._manifest, self.written)
        return self.path / name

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
