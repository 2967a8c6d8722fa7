"""The job from top to bottom: data, training, evaluation."""

from dataclasses import replace

from inco.config.evals import BenchmarksConfig, HeldoutConfig
from inco.config.schema import Config
from inco.errors import UserError, suggestion
from inco.evals.benchmarks import BENCHMARKS
from inco.models.location import Model
from inco.pipeline.benchmarks import add_benchmarks
from inco.pipeline.heldout import add_heldout
from inco.pipeline.inputs import Inputs
from inco.pipeline.judges import check_judge
from inco.pipeline.pairs import add_pairs
from inco.pipeline.plan import Data, Plan
from inco.pipeline.probe import choose, frontier
from inco.stages.items import ItemsSpec
from inco.stages.prompts import PromptsSpec
from inco.stages.train import MODEL, TrainSpec
from inco.stages.weigh import WeighSpec
from inco.store import Store
from inco.training.steps import Recipe


def build_plan(config: Config, store: Store, dtype: str) -> Plan:
    inputs = Inputs(config, store, dtype)
    plan, trained = Plan(store, inputs.online), None
    evaluates, recipe = config.evaluates, inputs.recipe if config.reach != "pairs" else None
    check_judge(config)
    if config.probes and (recipe or not evaluates):
        probes = _add_probes(plan, inputs)
        if not all(stage.output.done for stage in plan.stages):
            return replace(plan, probes=True)
        plan.auto = choose(frontier(probes), config.auto.budget)
        inputs.config = replace(config, prefix=plan.auto["prefix"])
    if recipe or not evaluates:
        plan.data, weigh = _add_data(plan, inputs)
        trained = _add_training(plan, inputs, recipe, weigh) if recipe else None
    if evaluates and isinstance(config.eval, HeldoutConfig):
        plan.heldout = add_heldout(plan, inputs, config.eval, trained)
    elif evaluates and isinstance(config.eval, BenchmarksConfig):
        plan.benchmarks = add_benchmarks(plan, inputs, config.eval, trained)
    return plan


def _add_probes(plan: Plan, inputs: Inputs) -> dict[int, Data]:
    """The data of each prefix that `auto` tries, on the first training prompts."""
    config, probes = inputs.config, {}
    prompts = min(config.auto.prompts, config.dataset.limit or config.auto.prompts)
    small = replace(config, dataset=replace(config.dataset, limit=prompts), partial_tokens=None)
    for k in sorted(set(config.auto.prefixes)):
        earlier, known = len(plan.stages), {stage.output.path for stage in plan.stages}
        inputs.config = replace(small, prefix=k, weigh_prompts=max(prompts, config.weigh_prompts))
        probes[k], _ = _add_data(plan, inputs)
        plan.stages[earlier:] = [
            replace(stage, label=f"probe {k}: {stage.label}", probe=True)
            for stage in plan.stages[earlier:]
            if stage.output.path not in known
        ]
    return probes


def _add_data(plan: Plan, inputs: Inputs) -> tuple[Data, WeighSpec]:
    config, recipe = inputs.config, inputs.recipe
    if unknown := set(config.keep_out) - BENCHMARKS.keys():
        name = min(unknown)
        raise UserError(
            f"keep_out names {name}, which is no benchmark. {suggestion(name, BENCHMARKS)}"
        )
    kept_out = sorted({*getattr(config.eval, "benchmarks", ()), *config.keep_out})
    spec = PromptsSpec(
        dataset=inputs.dataset,
        split="train" if isinstance(config.eval, HeldoutConfig) else "all",
        limit=config.dataset.limit,
        benchmarks=tuple(ItemsSpec.of(name, limit=None) for name in kept_out),
    )
    prompts = plan.add_prompts("for training", spec, getattr(config.dataset, "prompts", None))
    candidates = add_pairs(plan, inputs, prompts)
    # Where the survey covers every prompt anyway, all objectives share one stage.
    extent = plan.extents.get(prompts.path)
    covered = extent and extent.count <= config.weigh_prompts
    weigh = WeighSpec(
        model=inputs.policy,
        dtype=inputs.dtype,
        prompts=prompts,
        candidates=candidates,
        surveyed_prompts=config.weigh_prompts,
        pairs="all" if covered or not recipe or "ref_logps" in recipe.inputs else "surveyed",
    )
    label = inputs.policy.short_name + (", surveyed prompts" if weigh.pairs == "surveyed" else "")
    return Data(prompts, candidates, plan.add("weigh", label, weigh)), weigh


def _add_training(plan: Plan, inputs: Inputs, recipe: Recipe, weigh: WeighSpec) -> Model:
    assert plan.data
    mismatched = None
    if "step_kl" in recipe.inputs:
        others = replace(weigh, pairs="mismatched", surveyed_prompts=0)
        mismatched = plan.add("weigh", "mismatched pairs", others)
    spec = TrainSpec(
        model=inputs.policy,
        dtype=inputs.dtype,
        candidates=plan.data.candidates,
        reference=plan.data.weights if "ref_logps" in recipe.inputs else None,
        mismatched=mismatched,
        recipe=recipe,
        mask_prefix=inputs.config.train.mask_prefix,
    )
    name = recipe.objective if isinstance(recipe.objective, str) else recipe.objective.name
    output = plan.trained = plan.add("train", name + (", LoRA" if recipe.lora else ""), spec)
    return replace(inputs.policy, key=output.key, name=str(output.path / MODEL), commit=None)
