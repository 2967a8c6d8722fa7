"""One job: plan it, bring each stage into the store, and report."""

from dataclasses import asdict
from statistics import fmean

from inco.config import recipes
from inco.config.evals import BenchmarksConfig
from inco.config.schema import Config
from inco.evals.categories import category_means
from inco.hardware import detect
from inco.pipeline.build import build_plan
from inco.pipeline.plan import Stage
from inco.preflight import Preflight
from inco.report import setting, terminal
from inco.report.answers import Answers
from inco.report.data import Candidates
from inco.report.folder import JobFolder
from inco.runner import Runner
from inco.stages.judge import VerdictsSpec, refuse_too_many_failures
from inco.stages.result import FILES
from inco.stages.spec import read_summary
from inco.stages.train import MODEL
from inco.store import Store
from inco.tracking import Tracker, tracking
from inco.work import Event, Row


class Job:
    """Fills `result` as it goes, so that a failed job still reports what it finished."""

    def __init__(self, config: Config, folder: JobFolder, result: Row) -> None:
        self._config, self._folder, self._result = config, folder, result
        self._machine = detect(config.runtime)
        self._dtype = self._machine.fast_dtype if config.dtype == "auto" else config.dtype
        result["config"] = asdict(config) | {"dtype": self._dtype}
        result["recipe"] = recipes.sources(config)
        self._store = Store(config.store)
        self._plan = build_plan(config, self._store, self._dtype)
        self._preflight = Preflight(self._plan)
        self._example: Row | None = None

    def run(self) -> None:
        planned = [self._describe(stage) for stage in self._plan.stages]
        terminal.show_setting(setting.describe(self._config, self._result["recipe"]))
        terminal.show_plan(planned, self._machine, self._dtype)
        if self._config.until == "plan":
            self._result |= {"status": "planned", "stages": planned}
            return
        if self._machine.node:
            self._join_training()
            return
        try:
            self._lead(planned)
        except Exception:
            if self._machine.nodes > 1 and self._plan.trained and not self._plan.trained.done:
                Runner(self._machine, self._folder.log).dismiss(self._plan.trained)
            raise

    def _lead(self, planned: list[Row]) -> None:
        config = self._config
        named = [config.model.name, config.external.name, config.reward.name]
        self._folder.check_clearable(inputs=[*named, getattr(config.dataset, "path", None) or "."])
        self._store.create()
        with terminal.progress_of("fetching and checking models"):
            self._preflight.check_models(self._machine)
        self._folder.clear()
        with tracking(self._config.wandb, self._result["config"], self._folder.path) as tracker:
            for stage, entry in zip(self._plan.stages, planned, strict=True):
                seconds = self._run_stage(stage, tracker)
                entry |= {"cached": seconds is None, "seconds": round(seconds or 0.0, 2)}
                self._result["stages"].append(entry)
                self._collect(stage, tracker)
            self._result["status"] = "done"
            tracker.log_result(self._result)
        terminal.show_result(self._result, self._example)
        terminal.show_files(self._folder.path, self._folder.written)

    def _join_training(self) -> None:
        """All that a node other than the first does."""
        for stage in self._plan.stages:
            if stage.spec.distributed:
                terminal.say(f"  Node {self._machine.node} joins when node 0 starts to train.")
                Runner(self._machine, self._folder.log).join(stage.spec, stage.output)
        self._result["status"] = "done"

    def _describe(self, stage: Stage) -> Row:
        return {
            "name": stage.name,
            "label": stage.label,
            "key": stage.output.key,
            "cached": stage.output.done,
            "seconds": 0.0,
            **self._preflight.size(stage),
        }

    def _run_stage(self, stage: Stage, tracker: Tracker) -> float | None:
        if stage.output.done:
            return None
        title = f"{stage.name} ({stage.label})"
        with terminal.progress_of(title) as show:

            def report(event: Event) -> None:
                show(event)
                tracker.log_steps([event.metrics] if event.metrics else [])

            seconds = Runner(self._machine, self._folder.log).ensure(
                stage.spec, stage.output, report
            )
        terminal.say(
            f"  {title}: " + ("done by another job" if seconds is None else f"{seconds:.1f} s")
        )
        return seconds

    def _collect(self, stage: Stage, tracker: Tracker) -> None:
        """Write each part of the result as soon as its last stage is done."""
        plan, folder, result = self._plan, self._folder, self._result
        if plan.data and stage.output == plan.data.candidates:
            self._preflight.check_pairs(stage.output)
        elif plan.data and stage.output == plan.data.weights:
            candidates = Candidates(plan.data)
            result["data"] = candidates.statistics()
            folder.write_table("samples.jsonl", candidates.samples())
            folder.write_table("pairs.jsonl", candidates.pairs())
        elif stage.output == plan.trained:
            history = read_summary(stage.output)["history"]
            tracker.log_steps(history)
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
