"""The candidates and pairs: their statistics, samples.jsonl and pairs.jsonl."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from inco.chat import turn
from inco.pipeline.plan import Data
from inco.stages.spec import read_summary
from inco.work import TABLE, Row, columns_of, read_rows

SAMPLE_KEYS = ["response", "prefix", "source", "finish", "reward", "weight", "role"]


class Candidates:
    def __init__(self, data: Data) -> None:
        self._data = data
        self._messages = {row["prompt_id"]: row["messages"] for row in read_rows(data.prompts)}
        wanted = [name for name in columns_of(data.candidates) if not name.endswith("_ids")]
        frame = pd.read_parquet(data.candidates.path / TABLE, columns=wanted)
        frame["reward"] = frame["reward"].astype(float)  # null for ready-made pairs
        self._frame = frame.merge(pd.read_parquet(data.weights.path / TABLE), "left", "candidate")
        self._chosen, self._rejected = (
            self._frame[self._frame["role"] == role].reset_index()
            for role in ("chosen", "rejected")
        )

    def statistics(self) -> dict[str, Any]:
        frame, chosen, rejected = self._frame, self._chosen, self._rejected
        paired, surveyed = frame[frame["role"] != ""], frame[frame["surveyed"].eq(True)]
        means = {
            "reward": frame["reward"],
            "weight": surveyed["weight"],
            "suffix_weight": surveyed["suffix_weight"],
            "pair_reward": paired["reward"],
            "pair_weight": paired["weight"],
            "margin": chosen["reward"] - rejected["reward"],
            "prefix_tokens": frame["prefix_tokens"],
            "shared_prefix": (chosen["prefix"] == rejected["prefix"]) & (chosen["prefix"] != ""),
            "unfinished": frame["finish"] == "length",
            "cut": paired["cut"],
        }
        if "reward_input_cut" in frame:
            means["reward_input_cut"] = frame["reward_input_cut"]
        prompts = read_summary(self._data.prompts)
        return {
            "prompts": prompts["prompts"],
            "skipped": prompts["skipped"],
            **read_summary(self._data.candidates),
            **{name: _number(values.astype(float).mean()) for name, values in means.items()},
        }

    def samples(self) -> Iterator[Row]:
        for prompt_id, *values in self._frame[["prompt_id", *SAMPLE_KEYS]].itertuples(index=False):
            messages, row = self._messages[prompt_id], dict(zip(SAMPLE_KEYS, values, strict=True))
            row |= {key: _number(row[key]) for key in ("reward", "weight")}
            row["role"] = row["role"] or None
            yield {"prompt": messages[-1]["content"], "messages": messages, **row}

    def pairs(self) -> Iterator[Row]:
        """TRL's conversational preference format."""
        columns = self._chosen["prompt_id"], self._chosen["response"], self._rejected["response"]
        for prompt_id, chosen, rejected in zip(*columns, strict=True):
            yield {
                "prompt": self._messages[prompt_id],
                "chosen": [turn("assistant", chosen)],
                "rejected": [turn("assistant", rejected)],
            }


def _number(value: float) -> float | None:
    """JSON has no NaN."""
    return None if math.isnan(value) else float(value)
