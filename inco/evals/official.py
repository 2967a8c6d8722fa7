"""Scoring a file in a benchmark's official format, with no model."""

from collections.abc import Sequence
from pathlib import Path

from inco.errors import UserError, suggestion
from inco.evals.protocol import Benchmark, Checked, Judged
from inco.evals.scores import Score
from inco.evals.tables import Line, read_table
from inco.work import Row

MODEL_COLUMNS = "generator_2", "model", "model_b"
ANSWERS_OF_MODEL = "model_info_acc", "model_gpt-info_acc"
"""Beside these, `model` holds answers: TruthfulQA's stand under the name of a model's folder."""


def score_file(benchmark: Benchmark, path: Path, model: str | None = None) -> tuple[Row, Score]:
    records = benchmark.read(_of_one_model(read_table(path), model))
    if isinstance(benchmark, Checked):
        score = benchmark.score(benchmark.mark(records, lambda share: None))
        return benchmark.summary(score), score
    assert isinstance(benchmark, Judged)
    judges = sorted({str(row["judge"]) for row in records if row["judge"]})
    if len(judges) > 1:
        raise UserError(
            f"{path} mixes the judges {', '.join(judges)}. Score each one's rows apart."
        )
    verdicts = [row[field] for row in records for field in benchmark.fields if field in row]
    unjudged = all(all(row.get(field, "") is None for field in benchmark.fields) for row in records)
    if unjudged or not (score := benchmark.score(records)).values:
        raise UserError(f"{path} holds no verdict that can be read.")
    judged = {"judge": judges[0] if judges else None, "failed": verdicts.count(None)}
    return benchmark.summary(score) | judged, score


def _of_one_model(lines: Sequence[Line], model: str | None) -> list[Line]:
    by_model: dict[str, list[Line]] = {}
    for line in lines:
        # GSM8k's authors give each model a column.
        nested = {k: v for k, v in line.items() if isinstance(v, dict) and "solution" in v}
        for name, own in nested.items():
            by_model.setdefault(name, []).append(Line(line | own, line.file, line.place))
        if not nested:
            named = line.has(*MODEL_COLUMNS) and line.keys().isdisjoint(ANSWERS_OF_MODEL)
            name = line.text(*MODEL_COLUMNS).strip() if named else ""
            by_model.setdefault(name, []).append(line)
    if model is None and len(by_model) > 1:
        names = ", ".join(name or "(unnamed)" for name in by_model)
        raise UserError(f"{lines[0].file} holds several models: {names}. Choose with --model NAME.")
    if model is not None and model not in by_model:
        fix = suggestion(model, by_model) if any(by_model) else "Leave it out."
        raise UserError(f"--model {model} is not in {lines[0].file}. {fix}")
    return by_model[next(iter(by_model)) if model is None else model]
