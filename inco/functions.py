"""A user's own Python function, named as FILE.py:FUNCTION."""

import ast
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from inco.errors import UserError, suggestion
from inco.store import Input, Store, digest, stamps


@dataclass(frozen=True, kw_only=True)
class Function(Input):
    file: Path
    name: str

    def load(self) -> Callable[..., Any]:
        found = {name: value for name, value in _execute(self).items() if callable(value)}
        if self.name not in found:
            raise UserError(
                f"{self.file} has no function {self.name}. {suggestion(self.name, found)}"
            )
        return found[self.name]

    def check_call(self, rule: str, /, *arguments: str, **keywords: Any) -> None:
        """Refuse a function that cannot be called like this."""
        signature = inspect.signature(self.load())
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise UserError(f"{self.file}:{self.name} cannot be called: {error}. {rule}") from error


def resolve_function(key: str, value: str, store: Store) -> Function:
    """It enters a key by the content of its file, and of the modules beside it that it imports."""
    path, _, name = value.rpartition(":")
    file = Path(path).expanduser().absolute()
    if file.suffix != ".py" or not file.is_file():
        raise UserError(f"{key}={value} names no Python file. Write {key}=FILE.py:FUNCTION.")
    files = [file, *sorted(_sources(file))]
    seen, content = stamps(files), list(map(store.content_hash, files))
    return Function(key=digest([name, content]), seen=seen, file=file, name=name)


@lru_cache(maxsize=1)
def _execute(function: Function) -> dict[str, Any]:
    """As Python runs a script, so that no module of an earlier job's function stands in."""
    function.refuse_if_edited()
    folder = function.file.parent
    beside = {source.relative_to(folder).parts[0] for source in _sources(function.file)}
    for name in list(sys.modules):
        if {top := name.partition(".")[0], f"{top}.py"} & beside:
            del sys.modules[name]
    sys.path.insert(0, str(folder))
    spec = importlib.util.spec_from_file_location("inco_function", function.file)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Python's bytecode cache takes an edit of the same size, within a second, for no edit.
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        spec.loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = writes
    return vars(module)


def _sources(script: Path) -> set[Path]:
    """The files in the script's folder that it imports, directly or not."""
    found, waiting = set[Path](), [script]
    while waiting:
        for base, name in _imports(waiting.pop(), script.parent):
            for part in name.split("."):
                base /= part
                new = set(filter(Path.is_file, [Path(f"{base}.py"), base / "__init__.py"])) - found
                found |= new
                waiting += new
    return found


def _imports(file: Path, root: Path) -> Iterator[tuple[Path, str]]:
    """Each dotted name that a file imports, after the folder where it would be."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise UserError(f"{file}, line {error.lineno}: {error.msg}.") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None)
            base = file.parents[level - 1] if level else root
            names = (f"{package}.{one.name}" if package else one.name for one in node.names)
            if base.is_relative_to(root):
                yield from ((base, name) for name in names if name.partition(".")[0] != "inco")
