"""A user's own Python function, named as FILE.py:FUNCTION."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from inco.errors import UserError, suggestion
from inco.store import Input, Store, digest


@dataclass(frozen=True, kw_only=True)
class Function(Input):
    file: Path
    name: str

    def load(self) -> Callable[..., Any]:
        module_name = f"inco_user_{self.key}"
        if module_name not in sys.modules:
            spec = importlib.util.spec_from_file_location(module_name, self.file)
            assert spec
            assert spec.loader
            sys.path.append(str(self.file.parent))  # for the modules beside it
            sys.modules[module_name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[module_name])
        found = {k: v for k, v in vars(sys.modules[module_name]).items() if callable(v)}
        if self.name not in found:
            raise UserError(
                f"{self.file} has no function {self.name}. {suggestion(self.name, found)}"
            )
        return found[self.name]

    def check_call(self, rule: str, /, *arguments: str, **keywords: Any) -> None:
        """Refuse a function that cannot be called like this."""
        try:
            inspect.signature(self.load()).bind(*arguments, **keywords)
        except TypeError as error:
            raise UserError(f"{self.file}:{self.name} cannot be called: {error}. {rule}") from error


def resolve_function(key: str, value: str, store: Store) -> Function:
    """It enters a key by the content of its file, and of the modules beside it that it imports."""
    path, _, name = value.rpartition(":")
    file = Path(path).expanduser().absolute()
    if file.suffix != ".py" or not file.is_file():
        raise UserError(f"{key}={value} names no Python file. Write {key}=FILE.py:FUNCTION.")
    finder = ModuleFinder(path=[str(file.parent)])
    try:
        finder.run_script(str(file))
    except SyntaxError as error:
        raise UserError(f"{error.filename}, line {error.lineno}: {error.msg}.") from error
    files = {module: getattr(found, "__file__", None) for module, found in finder.modules.items()}
    content = {module: store.content_hash(Path(path)) for module, path in files.items() if path}
    return Function(key=digest([name, content]), file=file, name=name)
