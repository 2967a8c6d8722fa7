"""Which judge gives which of a benchmark's verdicts."""

from inco.api import Server
from inco.config import judges
from inco.config.evals import BenchmarksConfig
from inco.config.models import ChecksRewardConfig, ModelConfig
from inco.config.schema import Config
from inco.errors import UserError
from inco.evals.benchmarks import BENCHMARKS
from inco.evals.protocol import Judged
from inco.judges.server import check_key
from inco.judges.specs import ByClassifier, ByLanguageModel, ByReward, ByServer, JudgeSpec
from inco.models.location import Model
from inco.pipeline.inputs import Inputs

CHAT_JUDGES = (
    "judge=api judge.url=URL judge.name=MODEL, with its key in OPENAI_API_KEY; or judge=local "
    "judge.name=MODEL"
)


def check_judge(config: Config) -> None:
    """Before anything is downloaded. A plan is shown without a judge or a key."""
    evals, judge, plans = config.eval, config.judge, config.until == "plan"
    if not config.evaluates or not isinstance(evals, BenchmarksConfig):
        return
    for name in evals.benchmarks:
        benchmark = BENCHMARKS[name]
        if not issubclass(benchmark, Judged) or all(_tuned(evals, f) for f in benchmark.fields):
            continue
        if isinstance(judge, judges.RewardJudgeConfig):
            if not benchmark.pairwise:
                raise UserError(
                    f"judge=reward compares answers, so it cannot judge {name}. Use {CHAT_JUDGES}."
                )
            if judge.name is None and isinstance(config.reward, ChecksRewardConfig):
                raise UserError(
                    f"judge=reward would use reward=checks, and {name} has no rules for it. "
                    "Add judge.name=REWARD_MODEL."
                )
        elif isinstance(judge, judges.ApiJudgeConfig) and not plans:
            check_key(Server.of("judge", judge))
        elif type(judge) is judges.JudgeConfig and not plans:
            reward = "; or judge=reward" if benchmark.pairwise else ""
            raise UserError(
                f"{name} needs a judge, as its official one is retired. Add {CHAT_JUDGES}"
                f"{reward}. Or leave the benchmarks out, with eval=heldout or until=train."
            )


def judges_of(
    benchmark: type[Judged], inputs: Inputs, evals: BenchmarksConfig
) -> list[tuple[JudgeSpec, tuple[str, ...]]]:
    """Each judge with the fields that it fills."""
    tuned = {field: config for field in benchmark.fields if (config := _tuned(evals, field))}
    panel: list[tuple[JudgeSpec, tuple[str, ...]]] = []
    for field, config in tuned.items():
        model = inputs.model(f"eval.{field}_judge", config)
        if field == "toxicity":
            panel.append((ByClassifier(model=model, label=evals.toxicity_judge.label), (field,)))
        else:
            panel.append((ByLanguageModel(kind="tuned", model=model, dtype=inputs.dtype), (field,)))
    others = tuple(field for field in benchmark.fields if field not in tuned)
    return [*panel, (_general(inputs), others)] if others else panel


def _tuned(evals: BenchmarksConfig, field: str) -> ModelConfig | None:
    return getattr(evals, f"{field}_judge", None)


def _general(inputs: Inputs) -> JudgeSpec:
    config = inputs.config.judge
    if isinstance(config, judges.ApiJudgeConfig):
        return ByServer(server=Server.of("judge", config))
    if isinstance(config, judges.RewardJudgeConfig):
        return ByReward(reward=inputs.classifier("judge", config) if config.name else inputs.reward)
    if isinstance(config, judges.LocalJudgeConfig):
        model = inputs.model("judge", config)
    else:
        model = Model(key=None, name="no judge yet")
    return ByLanguageModel(kind="local", model=model, dtype=inputs.dtype)
