"""The work that every side gets, and what a side reports."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
SAMPLES, TEMP, TOP_P = 5, 0.8, 0.95
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


@dataclass(frozen=True, kw_only=True)
class Workload:
    file: Path
    model: str
    external: str
    prompts: int
    tokens: int
    pairs: int
    peer_batch: int
    tuned_peers: bool
    sweep_prompts: int
    sweep_tokens: int
    scale: list[int]
    scale_tokens: int
    folder: Path
    """Holds what the sides share."""

    def conversations(self) -> list[list[dict[str, str]]]:
        """In the order of their hashes, which mixes the lengths."""
        from inco.data.files import File
        from inco.data.table import TableDataset

        rows = TableDataset(source=File(key=None, path=self.file)).load().train
        return [row["messages"] for row in rows[: self.prompts]]

    def responses(self) -> list[list[str]]:
        """The model's own, by prompt, as `sampling.inco` has saved them."""
        return json.loads((self.folder / "responses.json").read_text())


@dataclass(frozen=True)
class Timing:
    seconds: float
    work: float = 1
    """Where sides sample, they write different numbers of tokens, so rates are compared."""
    check: str = ""
    """Something by which to see that the sides did the same."""


def hardware() -> tuple[str, str]:
    """The device and the dtype that inco would choose. Peers get the same."""
    from inco.config.schema import RuntimeConfig
    from inco.hardware import detect

    machine = detect(RuntimeConfig())
    return machine.device, machine.fast_dtype


def located(name: str, folder: Path) -> Any:
    from inco.config.models import ModelConfig
    from inco.models.location import resolve
    from inco.store import Store

    return resolve("model", ModelConfig(name=name), Store(folder / "store"), online=True)


def launch(folder: Path, *arguments: str, store: Path | None = None) -> None:
    """`python launch.py`, with its files in `folder`, and by default its store too."""
    places = [f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}"]
    command = [sys.executable, str(ROOT / "launch.py"), *arguments, *places]
    subprocess.run([*command, f"store={store or folder / 'store'}"], check=True)


def stage_seconds(folder: Path) -> dict[str, float]:
    """Of a job's stages that were not cached, by name."""
    seconds: dict[str, float] = {}
    for stage in json.loads((folder / "result.json").read_text())["stages"]:
        if not stage["cached"]:
            seconds[stage["name"]] = seconds.get(stage["name"], 0) + stage["seconds"]
    return seconds


def describe_stages(folder: Path, *, tokens: bool = False) -> str:
    """With `tokens`, the size of the candidates in the folder's store too."""
    text = ", ".join(f"{name} {s:.1f} s" for name, s in stage_seconds(folder).items() if s >= 0.1)
    if not tokens:
        return text
    import pandas as pd

    tables = map(pd.read_parquet, folder.glob("store/pair/*/rows.parquet"))
    rows = next(table for table in tables if "role" in table)
    prompt, response = (rows[name].map(len).mean() for name in ("prompt_ids", "response_ids"))
    return f"{text}; {len(rows)} candidates of {prompt:.0f} + {response:.0f} tokens"


def write_jsonl(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]
