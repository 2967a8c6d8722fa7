"""What can be known, and refused, before the costly stages run."""

from inco.errors import UserError
from inco.hardware import Machine
from inco.models.location import Model
from inco.pipeline.plan import Plan, Stage
from inco.stages.answer import AnswerSpec
from inco.stages.drafts import DatasetDraftSpec
from inco.stages.generate import GenerateSpec
from inco.stages.prompts import PromptsSpec
from inco.stages.spec import Spec, read_summary
from inco.stages.train import TrainSpec
from inco.store import Artifact, inputs_in
from inco.work import Row, read_rows

VLLM_TEMPS = 0.01, 2  # it raises a lower one silently, and refuses a higher one once it has loaded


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
        """See that each model fits its role, and only then download its weights."""
        pending = [stage.spec for stage in self._plan.stages if not stage.output.done]
        for spec in pending:
            spec.check_setup()
            if machine.backend == "vllm":
                _refuse_temperature(spec)
        self._refuse_equal_candidates()
        # The trained model does not exist yet, and has the policy's size and template.
        trained = self._plan.trained and self._plan.trained.key
        pending = [spec for spec in pending if trained not in [m.key for m in _models(spec)]]
        for model in dict.fromkeys(model for spec in pending for model in _models(spec)):
            model.folder(weights=False)
        for spec in pending:
            if prompts := getattr(spec, "prompts", None):
                spec.check_prompts(self._rows(prompts))
            if writer := getattr(spec, "model", None):
                writer.refuse_if_classifier()
        # A reward's or a judge's check may read its weights, so those come last.
        for spec in sorted(pending, key=lambda spec: not hasattr(spec, "model")):
            spec.check(machine)
        for spec in pending:
            if spec.distributed or spec.gpus(machine):
                for model in _models(spec):
                    if model.group != "external" or model is getattr(spec, "model", None):
                        model.folder()  # of a draft's author, the tokenizer is enough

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

    def _rows(self, prompts: Artifact) -> list[Row]:
        return self._plan.selected.get(prompts.path) or read_rows(prompts)

    def _refuse_equal_candidates(self) -> None:
        """Where the dataset's responses are the only candidates, some prompt needs two."""
        plan = self._plan
        drafts = [stage.spec for stage in plan.stages if isinstance(stage.spec, DatasetDraftSpec)]
        samples = [stage.spec for stage in plan.stages if stage.name == "sample"]
        copied = all(isinstance(spec, GenerateSpec) and not spec.sampling for spec in samples)
        if not (drafts and copied and plan.trained) or plan.trained.done:
            return
        responses = drafts[0].dataset.responses(drafts[0].column)
        texts = (responses.get(row["prompt_id"], []) for row in self._rows(drafts[0].prompts))
        if max(len({*some}) for some in texts) == 1:
            raise UserError(
                "strategy=off_policy ranks a prompt's responses, and external=dataset finds only "
                "one for each. Name a list of them in external.column, or use another strategy, "
                "or dataset=pairs."
            )

    def _refuse_too_few(self, pairs: int) -> None:
        for stage in self._plan.stages:
            if isinstance(stage.spec, TrainSpec):
                stage.spec.recipe.refuse_too_few(pairs)


def _models(spec: Spec) -> list[Model]:
    return [one for one in inputs_in(spec) if isinstance(one, Model)]


def _refuse_temperature(spec: Spec) -> None:
    low, high = VLLM_TEMPS
    for one in [part.spec for part in spec.parts] if isinstance(spec, AnswerSpec) else [spec]:
        temp = one.sampling.temp if isinstance(one, GenerateSpec) and one.sampling else 0
        if temp and not low <= temp <= high:
            raise UserError(
                f"vLLM samples at temperatures from {low} to {high}, or 0, and not at {temp}. "
                "Change temp, external.temp or eval.temp, or use runtime.backend=torch."
            )
