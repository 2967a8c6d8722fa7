"""Sweep folders with made-up results, and reading a page back."""

import json
from html.parser import HTMLParser
from pathlib import Path

from conftest import write_jsonl

from inco.sweep.command import prepare
from inco.sweep.folder import SweepFolder


def made_up(path, arguments, results, extra=((),)):
    """A folder of the named sweep. `results` takes a job's settings, and gives None or changes."""
    command = prepare(["-m", *arguments])
    rows = command.arguments[1].removeprefix("row=").split(",")
    jobs = [[f"row={row}", *arguments, *more] for row in rows for more in extra]
    folder = SweepFolder.create(path, command, jobs)
    for number, overrides in enumerate(jobs):
        (place := path / str(number)).mkdir(exist_ok=True)
        settings = folder.enter(number, place, overrides).settings
        _write(place, settings, results(settings))
    return folder


def scores(name, score):
    return {"eval": {name: {"score": score, "low": score - 1, "high": score + 1, "n": 9}}}


def _write(place: Path, settings, changes):
    config = {
        "train": {"lr": float(settings.get("train.lr", 1e-6))},
        "prefix": int(settings.get("prefix", 4)),
        "objective": {"beta": 0.01},
        "wandb": {"project": "inco", "entity": "lab"},
    }
    data = {"prompts": 8, "pairs": 7, "reward": 0.25, "weight": 0.5, "margin": 0.125}
    data |= {
        "pair_reward": 0.3,
        "pair_weight": 0.6,
        "dropped": {"tie": 1},
        "commonest_prefixes": [],
    }
    data |= dict.fromkeys(["unfinished", "cut", "chosen_longer", "shared_prefix"], 0.5)
    data |= {"chosen_characters": 30, "rejected_characters": 20}
    result = {"status": "done", "config": config, "stages": [], "data": data}
    changes = dict(changes or {"status": "failed", "error": "No."})
    for name in [name for name in changes if name.endswith(".jsonl")]:
        write_jsonl(place / name, changes.pop(name))
    (place / "result.json").write_text(json.dumps(result | changes))


def sample(text, prefix=""):
    messages = [{"role": "user", "content": text}]
    row = {"prompt": text, "messages": messages, "response": text, "prefix": prefix}
    return row | {"role": "chosen", "reward": 1.0, "weight": None}


class Page(HTMLParser):
    """Its tags, and the text that stands directly in each kind of tag."""

    def __init__(self, file):
        super().__init__()
        self.tags, self.texts, self._open = [], {}, None
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._open = tag

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, text):
        self.texts.setdefault(self._open, []).append(text)
