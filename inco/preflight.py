"""What can be known, and refused, before the costly stages run."""

from inco.errors import UserError
from inco.hardware import Machine
from inco.pipeline import Plan, Stage
from inco.stages.generate import GenerateSpec
from inco.stages.prompts import PromptsSpec
from inco.stages.spec import read_summary
from inco.stages.train import TrainSpec
from inco.store import Artifact
from inco.work import Row, read_rows


class Preflight:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._prompts: dict[Artifact, list[Row]] = {}
        for stage in plan.stages:
            if isinstance(stage.spec, PromptsSpec) and not stage.output.done:
                self._prompts[stage.output] = stage.spec.select()[0]
        if plan.data:
            self._refuse_idle_run(pairs=self._count(plan.data.prompts))

    def size(self, stage: Stage) -> dict[str, int]:
        """A stage's prompts, or the most tokens that it will generate."""
        spec = stage.spec
        if isinstance(spec, PromptsSpec):
            return {"prompts": self._count(stage.output)}
        if not isinstance(spec, GenerateSpec) or spec.sampling is None:
            return {}
        given = spec.opening.tokens if spec.opening else 0
        return {"tokens": self._count(spec.prompts) * spec.count * (spec.max_new_tokens - given)}

    def check_models(self, machine: Machine) -> None:
        """Download each model that a stage still needs, and see that it fits its role."""
        trained = self._plan.trained
        for spec in (stage.spec for stage in self._plan.stages if not stage.output.done):
            if isinstance(spec, GenerateSpec):
                if trained and spec.model.key == trained.key:
                    continue  # it does not exist yet, and has the policy's size and template
                spec.check_prompts(self._prompts.get(spec.prompts) or read_rows(spec.prompts))
            spec.check(machine)

    def check_pairs(self, candidates: Artifact) -> None:
        """Once the pairs are known, and before they are weighed."""
        summary = read_summary(candidates)
        if summary["pairs"] == 0 and self._plan.trained:
            reasons = ", ".join(f"{n} {reason}" for reason, n in summary["dropped"].items())
            raise UserError(
                f"No prompt gave a pair ({reasons}). Raise temp, n_samples or max_new_tokens, or "
                "use until=pairs to look at the samples."
            )
        self._refuse_idle_run(summary["pairs"])

    def _refuse_idle_run(self, pairs: int) -> None:
        for stage in self._plan.stages:
            if isinstance(stage.spec, TrainSpec):
                stage.spec.recipe.refuse_idle_run(pairs)

    def _count(self, prompts: Artifact) -> int:
        rows = self._prompts.get(prompts)
        return len(rows) if rows else read_summary(prompts)["prompts"]
