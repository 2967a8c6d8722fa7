"""The stages of `eval=paper`, `eval=ivison` and single benchmarks."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

from inco.config.evals import BenchmarksConfig, DecodingConfig
from inco.evals.benchmarks import BENCHMARKS
from inco.evals.protocol import Benchmark, Decoding, Judged
from inco.evals.sources import Sources
from inco.generation.protocol import Sampling
from inco.judges.specs import JudgeSpec
from inco.models.location import Model
from inco.pipeline.inputs import Inputs
from inco.pipeline.judges import judges_of
from inco.pipeline.plan import Plan, Stage
from inco.stages.answer import AnswerSpec, Part
from inco.stages.generate import GenerateSpec
from inco.stages.items import ItemsSpec
from inco.stages.judge import MarkSpec, VerdictsSpec, failures
from inco.stages.result import Evaluated, Graded, ResultSpec
from inco.stages.spec import read_summary
from inco.store import Artifact

TYPICAL_ANSWER = 600  # tokens, for the estimate of what a judge reads


@dataclass(frozen=True)
class _Chosen:
    benchmark: type[Benchmark]
    items: Artifact
    count: int
    decoding: Decoding
    checksums: dict[str, str]
    panel: list[tuple[JudgeSpec, tuple[str, ...]]]


def add_benchmarks(
    plan: Plan, inputs: Inputs, config: BenchmarksConfig, trained: Model | None
) -> Artifact:
    chosen = [_choose(plan, inputs, config, BENCHMARKS[name]) for name in config.benchmarks]

    def graded(label: str, model: Model, name: str) -> list[Graded]:
        parts = [_part(plan, inputs, config.seed, model, one) for one in chosen]
        _add_answers(plan, label, parts, chosen)
        return [
            Graded(
                model=name, answers=part.output, grades=_add_grades(plan, label, one, part.output)
            )
            for one, part in zip(chosen, parts, strict=True)
        ]

    name = inputs.policy.short_name
    before = graded("untrained", inputs.policy, name)
    after = graded("trained", trained, f"{name}-{trained.key!s:.8}") if trained else None
    evaluated = tuple(
        Evaluated(
            benchmark=one.benchmark.name,
            items=one.items,
            checksums=one.checksums,
            decoding=one.decoding,
            judge=" and ".join(dict.fromkeys(judge.name for judge, _ in one.panel)) or None,
            judge_key=plan.store.locate("judge", one.panel).key,
            base=before[index],
            trained=after[index] if after else None,
        )
        for index, one in enumerate(chosen)
    )
    return plan.add("result", "scores and exports", ResultSpec(parts=evaluated))


def _choose(
    plan: Plan, inputs: Inputs, config: BenchmarksConfig, benchmark: type[Benchmark]
) -> _Chosen:
    spec = ItemsSpec.of(benchmark.name, config.limit)
    if (items := plan.store.locate("prompts", spec)).done:
        count = read_summary(items)["prompts"]
    elif plan.online or not spec.remote:
        count = spec.select()[1]["prompts"]
    else:
        count = min(benchmark.size, config.limit or benchmark.size)
    plan.add("prompts", benchmark.name, spec, {"prompts": count})
    panel = judges_of(benchmark, inputs, config) if issubclass(benchmark, Judged) else []
    checksums = Sources().checksums(benchmark.scoring_files)
    return _Chosen(benchmark, items, count, _decoding(benchmark, config), checksums, panel)


def _decoding(benchmark: type[Benchmark], config: BenchmarksConfig) -> Decoding:
    decoding = benchmark.decoding
    if decoding.choices:
        return decoding  # nothing is sampled
    for layer in (config.benchmarks[benchmark.name], config):
        given = {field.name: getattr(layer, field.name) for field in fields(DecodingConfig)}
        decoding = replace(decoding, **{k: v for k, v in given.items() if v is not None})
    if decoding.samples > 1:
        samples = config.samples or decoding.samples
        decoding = replace(decoding, samples=samples if decoding.temp else 1)
    return decoding


def _part(plan: Plan, inputs: Inputs, seed: int, model: Model, chosen: _Chosen) -> Part:
    decoding = chosen.decoding
    sampling = Sampling(temp=decoding.temp, top_p=decoding.top_p)
    spec = GenerateSpec(
        model=model,
        dtype=inputs.dtype,
        prompts=chosen.items,
        source="answer",
        count=decoding.samples,
        max_new_tokens=decoding.max_new_tokens,
        sampling=sampling,
        seed=None if sampling.greedy else seed,
        stops=decoding.stops,
        choices=decoding.choices,
    )
    return Part(spec=spec, output=plan.locate("answer", spec))


def _add_answers(plan: Plan, label: str, parts: list[Part], chosen: list[_Chosen]) -> None:
    """One stage for all benchmarks. It answers those that have no answers yet."""
    tokens = {
        p.output: 0 if p.output.done else one.count * p.spec.count * p.spec.max_new_tokens
        for p, one in zip(parts, chosen, strict=True)
    }
    if 0 < (missing := sum(map(bool, tokens.values()))) < len(parts):
        label += f", {missing} of {len(parts)} benchmarks"
    spec = AnswerSpec(model=parts[0].spec.model, parts=tuple(parts))
    size = {"tokens": sum(tokens.values())} if missing else None
    plan.stages.append(Stage("answer", label, spec, plan.locate("answer", spec), size, tokens))


def _add_grades(plan: Plan, label: str, chosen: _Chosen, answers: Artifact) -> tuple[Artifact, ...]:
    name, store, outputs = chosen.benchmark.name, plan.store, []
    if not chosen.panel:
        marks = MarkSpec(benchmark=name, items=chosen.items, answers=answers)
        return (plan.add("judge", f"{name}, {label}", marks),)
    for judge, verdicts in chosen.panel:
        spec = VerdictsSpec(
            benchmark=name,
            items=chosen.items,
            answers=answers,
            checksums=chosen.checksums,
            judge=judge,
            fields=verdicts,
            journal=store.locate("calls", [name, judge]),
        )
        calls = chosen.count * len(verdicts)
        while (output := store.locate("judge", spec)).done and (failed := failures(output)):
            spec, calls = replace(spec, attempt=spec.attempt + 1, previous=output), len(failed)
        which = f"{name} {verdicts[0]}" if len(chosen.panel) > 1 else name
        title = f"{which}, {label}, {Path(judge.name).name}"
        outputs.append(plan.add("judge", title, spec, _size(chosen, judge, calls)))
    return tuple(outputs)


def _size(chosen: _Chosen, judge: JudgeSpec, calls: int) -> dict[str, int]:
    assert issubclass(chosen.benchmark, Judged)
    if judge.kind not in ("api", "local"):
        return {"calls": calls}
    reads, writes = chosen.benchmark.call_tokens
    reads += min(chosen.decoding.max_new_tokens, TYPICAL_ANSWER)
    return {"calls": calls, "input_tokens": calls * reads, "tokens": calls * writes}
