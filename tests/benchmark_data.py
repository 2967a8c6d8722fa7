"""What the tests of the benchmarks share."""

import gzip
import json
from importlib.util import find_spec
from shutil import which

from conftest import require

from inco.evals.__main__ import run
from inco.evals.benchmarks import BENCHMARKS
from inco.evals.sources import Sources


def need_sandbox():
    require(which("bwrap") and find_spec("evalplus"), "needs bubblewrap and the code extra")


def need_checkers():
    require(find_spec("lm_eval"), "needs the ifeval extra")
    import nltk

    try:
        nltk.data.find("tokenizers/punkt_tab/english/")
    except LookupError:
        require(False, "needs NLTK's punkt_tab")


def benchmark(name):
    return BENCHMARKS[name](Sources())


def scored(*arguments):
    return json.loads(run([str(argument) for argument in arguments]))


def load(path):
    """With the standard library alone, so that tests do not lean on the reader under test."""
    text = (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).decode()
    if ".jsonl" in path.suffixes:
        return [json.loads(line) for line in text.split("\n") if line]
    return json.loads(text)
