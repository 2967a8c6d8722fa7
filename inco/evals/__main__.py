"""Score a file of answers or judgments in a benchmark's official format, with no model."""

import argparse
import json
import sys
from pathlib import Path

from inco.errors import UserError, suggestion
from inco.evals.benchmarks import BENCHMARKS
from inco.evals.official import score_file
from inco.evals.sources import Sources, pins


def run(arguments: list[str]) -> str:
    parser = argparse.ArgumentParser(
        prog="python -m inco.evals",
        description=__doc__,
        epilog="`python -m inco.evals download` fetches all data into a folder for INCO_DATA.",
    )
    parser.add_argument("benchmark", help=", ".join(BENCHMARKS))
    parser.add_argument("file", type=Path, help="JSON, JSON Lines or CSV, or a folder of them")
    parser.add_argument("--model", help="the model to score, if the file holds several")
    parser.add_argument("--items", action="store_true", help="print each item's value too")
    if arguments == ["download"]:
        return _download()
    options = parser.parse_args(arguments)
    if (name := options.benchmark) not in BENCHMARKS:
        raise UserError(f"{name} is not a benchmark. {suggestion(name, BENCHMARKS)}")
    summary, score = score_file(BENCHMARKS[name](Sources()), options.file, options.model)
    items = {"items": score.items()} if options.items else {}
    return json.dumps({"benchmark": name, **summary, **items}, indent=2)


def _download() -> str:
    sources = Sources()
    if sources.offline:
        raise UserError("INCO_DATA is set, so nothing is downloaded. Unset it for this command.")
    for path in pins():
        sources.file(path)
    return str(sources.folder)


if __name__ == "__main__":
    try:
        print(run(sys.argv[1:]))
    except UserError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
