"""Hashes a user's code, and lets a setting name one of the user's functions."""

import ast
import hashlib
import importlib
import inspect
import json
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationInfo, model_validator

from tcup.errors import InputError
from tcup.protocol.stage import Settings

if TYPE_CHECKING:
    from tcup.protocol.trainable import Trainable

received: dict[str, Any] = {}
"""On a worker, what the driver's notebook or script defines, by `__main__:name`."""


def trainable_digest(trainable: "Trainable") -> str | None:
    """A hash of the code that trains and scores, for a built-in trainable too. None if it cannot be read.

    Comments, docstrings and layout do not count. Nor do the fields of settings, whose values are stored.
    """
    modules = {
        type(trainable).__module__,
        *(getattr(stage.run, "__module__", "") for stage in trainable.stages),
    }
    return modules_digest(modules)


def modules_digest(names: Iterable[str]) -> str | None:
    """A hash of these imported modules, and of those that they import from the same project.

    Comments and layout do not count. It is None if no module has a file.
    """
    code: dict[str, str] = {}
    for name in names:
        if file := getattr(sys.modules.get(name), "__file__", None):
            root = Path(file).parents[name.count(".") + (Path(file).stem == "__init__")]
            installed = root == Path(sysconfig.get_path("purelib"))
            _read_module(name, root, name.partition(".")[0] if installed else None, code)
    return text_digest(json.dumps(code, sort_keys=True)) if code else None


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _read_module(name: str, root: Path, only_package: str | None, code: dict[str, str]) -> None:
    parts = name.split(".")
    files = (root.joinpath(*parts[:-1], f"{parts[-1]}.py"), root.joinpath(*parts, "__init__.py"))
    file = next(filter(Path.is_file, files), None)
    if file is None or name in code or parts[0] == "tcup" or only_package not in (None, parts[0]):
        return
    code[name], imports = _parsed(file.read_bytes(), file.relative_to(root).parts)
    for imported in imports:
        _read_module(imported, root, only_package, code)


@lru_cache(maxsize=1024)
def _parsed(source: bytes, path: tuple[str, ...]) -> tuple[str, list[str]]:
    """A hash of the code, and the names of all that it may import."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return "", []
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = [*path[: -node.level], *filter(None, [node.module])]
            imports += [".".join(base), *(".".join([*base, alias.name]) for alias in node.names)]
    return text_digest(ast.unparse(tree)), imports


_imported: dict[str, str | None] = {}
"""The hash that each module had when it was last imported."""


class Function(Settings):
    """A spec gives it as `module:name`. It is stored with a hash of its code, which a stage's key covers.

    Reading the stored form imports nothing.
    """

    name: str
    source: str

    @model_validator(mode="before")
    @classmethod
    def _from_its_name(cls, given: Any, info: ValidationInfo) -> Any:
        sys.path.extend(path for path in (info.context or {}).get("import_paths", ()) if path not in sys.path)
        return given if isinstance(given, dict | cls) else {"name": given, "source": _find(given)[1]}

    def load(self) -> Callable[..., Any]:
        function, source = (received[self.name], self.source) if self.name in received else _find(self.name)
        if source != self.source:
            raise InputError(f"the code of {self.name} has changed since this stage was planned")
        return function


def _find(reference: Any) -> tuple[Callable[..., Any], str]:
    module_name, colon, name = str(reference).strip().partition(":")
    if not (module_name and colon and name) or module_name.endswith(".py"):
        raise InputError(f"should name a function as module:name, like rewards:brevity, not {reference!r}")
    try:
        module = importlib.import_module(module_name)
        source = modules_digest([module_name])
        if _imported.setdefault(module_name, source) != source:  # Edited while a notebook was running.
            module, _imported[module_name] = importlib.reload(module), source
        function = getattr(module, name)
        source = source or text_digest(inspect.getsource(function))
    except Exception as error:
        raise InputError(f"cannot load {reference!r}: {type(error).__name__}: {error}") from error
    if not callable(function):
        raise InputError(f"{reference!r} is not a function")
    return function, source


def functions_in(settings: Any) -> Iterator[tuple[str, str]]:
    """The name and hash of each Function in stored settings."""
    if (
        isinstance(settings, dict)
        and settings.keys() == Function.model_fields.keys()
        and ":" in str(settings["name"])
    ):
        yield settings["name"], settings["source"]
    elif isinstance(settings, dict):
        for value in settings.values():
            yield from functions_in(value)
