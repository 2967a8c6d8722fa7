"""Partial against final rewards (Section 3.3): their correlation, and partial.jsonl."""

from collections.abc import Sequence
from statistics import StatisticsError, correlation

from inco.pipeline.plan import Partial
from inco.work import Row, read_rows


def points(partials: Sequence[Partial]) -> list[Row]:
    """A response that was not cut has one reward, whichever stage has scored it."""
    return [
        {**row, "partial_reward": (begun if row["cut"] else whole)["reward"], **whole}
        for partial in partials
        for row, begun, whole in zip(
            read_rows(partial.begun.responses, ["cut"]),
            read_rows(partial.begun.scores, ["reward"]),
            read_rows(partial.whole.scores, ["reward"]),
            strict=True,
        )
    ]


def correlations(rows: Sequence[Row]) -> Row:
    """Over all responses, and without the short ones, whose equal rewards raise it."""
    long = [row for row in rows if row["cut"]]
    return {
        "n": len(rows),
        "correlation": _pearson(rows),
        "n_long": len(long),
        "correlation_long": _pearson(long),
    }


def _pearson(rows: Sequence[Row]) -> float | None:
    try:
        return correlation([row["partial_reward"] for row in rows], [row["reward"] for row in rows])
    except StatisticsError:  # fewer than two rows, or equal rewards
        return None
