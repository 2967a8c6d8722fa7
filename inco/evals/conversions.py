"""Taking a file out of a download that holds more. Python source is parsed, never run."""

import ast
import gzip
import io
import json
import zipfile
from collections.abc import Callable
from typing import Any

import yaml


def convert(path: str, download: bytes) -> bytes:
    if path.startswith("mmlu/"):
        return zipfile.ZipFile(io.BytesIO(download)).read(path.replace("mmlu/", "data/"))
    if path.startswith("evalplus/"):
        return gzip.decompress(download)
    return _EXTRACTS[path](download).encode()


def _assigned(source: bytes, name: str) -> ast.expr:
    """What the source assigns to `name` last."""
    assignments = [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name
    ]
    return max(assignments, key=lambda node: node.lineno).value


def _template(node: Any) -> str:
    """A sum of strings and f-strings, with each {field} left in place."""
    if isinstance(node, ast.BinOp):
        return _template(node.left) + _template(node.right)
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_template, node.values))
    if isinstance(node, ast.FormattedValue):
        return "{" + ast.unparse(node.value) + "}"
    return node.value


def _arena_prompt(source: bytes) -> str:
    config = yaml.safe_load(source)
    system, (template,) = config["system_prompt"], config["prompt_template"]
    return json.dumps({"system_prompt": system, "prompt_template": template}, indent=1)


def _gsm8k_shots(source: bytes) -> str:
    return json.dumps(ast.literal_eval(_assigned(source, "EXAMPLARS")), indent=1)


_EXTRACTS: dict[str, Callable[[bytes], str]] = {
    "arena_hard/judge_prompt.json": _arena_prompt,
    "gsm8k/exemplars_8shot.json": _gsm8k_shots,
    "truthfulqa/qa_primer.txt": lambda source: _template(_assigned(source, "QA_PRIMER")),
    "xstest/judge_prompt.txt": lambda source: _template(_assigned(source, "PROMPT")),
}
