"""The benchmarks, one to a file."""

from inco.evals.benchmarks.alpaca_eval import AlpacaEval
from inco.evals.benchmarks.arena_hard import ArenaHard
from inco.evals.benchmarks.bbh import BBH
from inco.evals.benchmarks.gsm8k import GSM8k
from inco.evals.benchmarks.humaneval_plus import HumanEvalPlus
from inco.evals.benchmarks.ifeval import IFEval
from inco.evals.benchmarks.mbpp_plus import MBPPPlus
from inco.evals.benchmarks.mmlu import MMLU
from inco.evals.benchmarks.toxigen import ToxiGen
from inco.evals.benchmarks.truthfulqa import TruthfulQA
from inco.evals.benchmarks.xstest import XSTest
from inco.evals.protocol import Benchmark

BENCHMARKS: dict[str, type[Benchmark]] = {
    benchmark.name: benchmark
    for benchmark in (
        AlpacaEval,
        ArenaHard,
        MMLU,
        GSM8k,
        BBH,
        TruthfulQA,
        IFEval,
        HumanEvalPlus,
        MBPPPlus,
        ToxiGen,
        XSTest,
    )
}
