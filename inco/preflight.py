"""What can be known, and refused, before the costly stages run."""

from inco.errors import UserError
from inco.hardware import Machine
from inco.pipeline.plan import Plan, Stage
from inco.stages.prompts import PromptsSpec
from inco.stages.spec import read_summary
from inco.stages.train import TrainSpec
from inco.store import Artifact
from inco.work import read_rows


class Preflight:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        if plan.data and (extent := plan.extents.get(plan.data.prompts.path)):
            self._refuse_too_few(pairs=extent.count)

    def size(self, stage: Stage) -> dict[str, int]:
        """A stage's prompts, or the most tokens that it will generate."""
        if stage.size:
            return stage.size
        selects = isinstance(stage.spec, PromptsSpec)
        prompts = stage.output if selects else getattr(stage.spec, "prompts", None)
        if not prompts or not (extent := self._plan.extents.get(prompts.path)):
            return {}
        return {"prompts": extent.count} if selects else stage.spec.size(extent)

    def check_models(self, machine: Machine) -> None:
        """Download each model that a stage still needs, and see that it fits its role."""
        plan = self._plan
        pending = [stage.spec for stage in plan.stages if not stage.output.done]
        for spec in pending:
            spec.check_setup()
        for spec in pending:
            model = getattr(spec, "model", None)
            if model and plan.trained and model.key == plan.trained.key:
                continue  # it does not exist yet, and has the policy's size and template
            if prompts := getattr(spec, "prompts", None):
                spec.check_prompts(plan.selected.get(prompts.path) or read_rows(prompts))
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
        self._refuse_too_few(summary["pairs"])

    def _refuse_too_few(self, pairs: int) -> None:
        for stage in self._plan.stages:
            if isinstance(stage.spec, TrainSpec):
                stage.spec.recipe.refuse_too_few(pairs)
