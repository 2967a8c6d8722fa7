"""One job: plan it, bring each stage into the store, and report."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from statistics import fmean

from inco.config import recipes
from inco.config.evals import BenchmarksConfig
from inco.config.schema import Config
from inco.evals.categories import category_means
from inco.hardware import detect
from inco.pipeline.build import build_plan
from inco.pipeline.plan import Plan, Stage
from inco.preflight import Preflight
from inco.report import partial, setting, terminal
from inco.report.answers import Answers
from inco.report.audit import audit
from inco.report.data import Candidates
from inco.report.folder import JobFolder
from inco.report.items import items
from inco.runner import Runner
from inco.stages.judge import VerdictsSpec, refuse_too_many_failures
from inco.stages.result import FILES
from inco.stages.spec import read_summary
from inco.stages.train import MODEL
from inco.store import Store
from inco.tracking import Naming, Tracker, tracking
from inco.work import Event, Row


class Job:
    """Fills `result` as it goes, so that a failed job still reports what it finished."""

    def __init__(
        self, config: Config, folder: JobFolder, result: Row, naming: Naming | None = None
    ) -> None:
        self._config, self._folder, self._result = config, folder, result
        self._naming = naming or Naming("/".join(folder.path.parts[-2:]))
        self._machine = detect(config.runtime)
        self._dtype = self._machine.fast_dtype if config.dtype == "auto" else config.dtype
        result["config"] = asdict(config) | {"dtype": self._dtype}
        result["recipe"] = recipes.sources(config)
        self._store = Store(config.store)
        self._example: Row | None = None

    @cached_property
    def _plan(self) -> Plan:
        return build_plan(self._config, self._store, self._dtype)

    @cached_property
    def _preflight(self) -> Preflight:
        return Preflight(self._plan)

    def run(self) -> None:
        config = self._config
        if config.until == "plan":  # a sweep shows its jobs' plans together
            planned = self._describe_plan(show=not self._naming.group)
            self._result |= {"status": "planned", "stages": planned}
        elif self._machine.node:
            self._join_training()
        else:
            place = self._folder.path
            with tracking(config.wandb, self._result["config"], place, self._naming) as tracker:
                self._lead(tracker)
            terminal.show_result(self._result, self._example)
            terminal.show_files(place, self._folder.written)

    def outputs(self) -> set[str]:
        """The places in the store that the job will fill or read."""
        return {place for stage in self._describe_plan(show=False) for place in stage["outputs"]}

    def run_only(self, places: set[str]) -> None:
        """The stages that fill any of these places, and those on whose content keys depend."""
        stages = [
            stage
            for stage in self._plan.stages
            if not stage.output.done
            and (
                stage.probe
                or stage.name == "prompts"
                or places & self._describe(stage)["outputs"].keys()
            )
        ]
        self._store.create()
        self._store.enrol(self._folder.path, self._plan.stages, add=True)
        if stages:
            self._check_models()
        for stage in stages:
            self._run_stage(stage, lambda history: None)

    def _lead(self, tracker: Tracker) -> None:
        config = self._config
        named = [config.model.name, config.external.name, config.reward.name]
        self._describe_plan(show=True)
        try:
            self._folder.check_clearable([*named, getattr(config.dataset, "path", None) or "."])
            self._store.create()
            if self._plan.probes:  # what would stop the rest of the job must not wait for them
                whole = build_plan(replace(config, prefix=config.k), self._store, self._dtype)
                Preflight(whole).check_models(self._machine)
            self._check_models()
            self._folder.clear()
            self._run_plan(tracker)
            if self._plan.probes:
                del self._plan, self._preflight
                self._check_models()
                self._run_plan(tracker, after=len(self._result["stages"]))
            self._folder.write_table("items.jsonl", items(self._plan))
            self._result["status"] = "done"
        except Exception:
            self._result["status"] = "failed"
            if self._machine.nodes > 1 and self._plan.trained and not self._plan.trained.done:
                Runner(self._machine, self._folder.log).dismiss(self._plan.trained)
            tracker.log_result(self._result)
            raise
        tracker.log_result(self._result)

    def _run_plan(self, tracker: Tracker, after: int = 0) -> None:
        self._store.enrol(self._folder.path, self._plan.stages)
        if self._plan.auto:
            self._result["auto"] = self._plan.auto
            terminal.show_choice(self._plan.auto)
        for stage in self._plan.stages[after:]:
            self._run_stage(stage, tracker.log_steps)
            if not stage.probe:
                self._collect(stage, tracker)

    def _check_models(self) -> None:
        with terminal.progress_of("fetching and checking models"):
            self._preflight.check_models(self._machine)

    def _join_training(self) -> None:
        """All that a node other than the first does."""
        for stage in self._plan.stages:
            if stage.spec.distributed:
                terminal.say(f"  Node {self._machine.node} joins when node 0 starts to train.")
                Runner(self._machine, self._folder.log).join(stage.spec, stage.output)
        self._result["status"] = "done"

    def _describe_plan(self, *, show: bool) -> list[Row]:
        planned = [self._describe(stage) for stage in self._plan.stages]
        if show:
            terminal.show_table("Setting", setting.describe(self._config, self._result["recipe"]))
            terminal.show_plan(planned, self._machine, self._dtype)
            if self._plan.probes:
                terminal.say("  The other stages are planned once the prefix is chosen.\n", "dim")
        return planned

    def _describe(self, stage: Stage) -> Row:
        size = self._preflight.size(stage)
        parts = stage.parts or {stage.output: size.get("tokens", 0)}
        return {
            "name": stage.name,
            "label": stage.label,
            "key": stage.output.key,
            "cached": stage.output.done,
            "seconds": 0.0,
            **size,
            "outputs": {"/".join(part.path.parts[-2:]): tokens for part, tokens in parts.items()},
        }

    def _run_stage(self, stage: Stage, log: Callable[[list[Row]], None]) -> None:
        seconds, title = None, f"{stage.name} ({stage.label})"
        if not stage.output.done:
            with terminal.progress_of(title) as show:

                def report(event: Event) -> None:
                    show(event)
                    log([event.metrics] if event.metrics else [])

                runner = Runner(self._machine, self._folder.log)
                seconds = runner.ensure(stage.spec, stage.output, report)
            took = "done by another job" if seconds is None else f"{seconds:.1f} s"
            terminal.say(f"  {title}: {took}")
        taken = {"cached": seconds is None, "seconds": round(seconds or 0.0, 2)}
        self._result["stages"].append(self._describe(stage) | taken)

    def _collect(self, stage: Stage, tracker: Tracker) -> None:
        """Write each part of the result as soon as its last stage is done."""
        plan, folder, result = self._plan, self._folder, self._result
        if plan.data and stage.output == plan.data.candidates:
            self._preflight.check_pairs(stage.output)
        elif plan.data and stage.output == plan.data.weights:
            candidates = Candidates(plan.data)
            result["data"] = candidates.statistics() | audit(candidates.samples())
            folder.write_table("samples.jsonl", candidates.samples())
            folder.write_table("pairs.jsonl", candidates.pairs())
            tracker.log_samples(candidates.samples())
        elif plan.partials and stage.output == plan.partials[-1].begun.scores:
            points = partial.points(plan.partials)
            result["partial"] = {"tokens": self._config.partial_tokens} | partial.correlations(
                points
            )
            folder.write_table("partial.jsonl", points)
        elif stage.output == plan.trained:
            history = read_summary(stage.output)["history"]
            tracker.log_steps(history)
            folder.write_table("curves.jsonl", history)
            first, last = history[0]["loss"], history[-1]["loss"]
            result["train"] = {"steps": len(history), "first_loss": first, "last_loss": last}
            if "capped" in history[0]:
                result["train"]["capped"] = fmean(step["capped"] for step in history)
            folder.link("model", stage.output.path / MODEL)
        elif plan.heldout and stage.output == plan.heldout.trained.scores:
            answers = Answers(plan.heldout)
            result["eval"] = {"heldout": answers.scores()}
            folder.write_table("answers.jsonl", answers.rows())
            self._example = answers.example()
        elif isinstance(stage.spec, VerdictsSpec):
            assert isinstance(self._config.eval, BenchmarksConfig)
            refuse_too_many_failures(stage.spec, stage.output, self._config.eval.max_failed)
        elif stage.output == plan.benchmarks:
            result["eval"] = read_summary(stage.output)
            result["categories"] = category_means(result["eval"])
            folder.link("eval", stage.output.path / FILES)
