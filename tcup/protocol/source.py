"""Hashes of source code, which tell whether a stored result came from the code that is here now."""

import ast
import dis
import functools
import importlib
import importlib.util
import inspect
import json
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pydantic import ValidationInfo, model_validator

from tcup.errors import InputError
from tcup.files import short_hash
from tcup.protocol.stage import Settings, Stage
from tcup.protocol.trainable import Trainable

_MODEL_SIDE = re.compile(r"(tcup_trainables|tcup\.(data|dialogue|gdp|latent|nets|scoring))(\.|$)")
"""The modules of tcup that train and score. The others only run sweeps, and change no result."""

text_digest = short_hash

received: dict[str, Any] = {}
"""On a worker, what the driver's notebook or script defines, by `__main__:name`."""


def trainable_digest(trainable: Trainable) -> str:
    """A hash of the code that trains and scores, for a built-in trainable too.

    It covers the modules that define the trainable, and those that they import from the same project or
    from tcup's models. Comments, docstrings and layout do not count. Nor do the plain fields of settings,
    since their values are stored with each trial.
    """
    parts: list[Any] = [base for base in type(trainable).__mro__ if issubclass(base, Trainable)]
    parts.append(trainable.data_settings)
    for stage in trainable.stages:
        parts += [stage.settings, stage.run, stage.run_many]
    notebook = _Notebook()
    definitions = notebook.describe(parts)
    files = source_files(notebook.modules, with_models=True)
    modules = {name: _parse(file.read_bytes()) for name, file in files.items()}
    settings = _settings_classes(modules.values())
    code = {
        name: [module.digest, {owner: each for owner, each in module.fields.items() if owner not in settings}]
        for name, module in modules.items()
    }
    return short_hash(json.dumps([code, definitions if notebook.seen else None], sort_keys=True))


def modules_digest(names: Iterable[str]) -> str | None:
    """A hash of these imported modules, and of those that they import from the same project.

    Stored stages and Functions hold these values, so the method cannot change. None if there is no file.
    """
    code = {name: _whole_digest(file.read_bytes()) for name, file in source_files(names).items()}
    return short_hash(json.dumps(code, sort_keys=True)) if code else None


def source_files(names: Iterable[str], with_models: bool = False) -> dict[str, Path]:
    """The files of these imported modules, and of all that they may import from the same project.

    A project is the folder on Python's path that a module is in, or the package if that is installed.
    """
    files: dict[str, Path] = {}

    def follow(name: str, root: Path, only_package: str | None) -> None:
        package, *rest = name.split(".")
        if with_models and _MODEL_SIDE.match(name):
            path, only_package = _package_folder(package).joinpath(*rest), package
        elif package != "tcup" and only_package in (None, package):
            path = root.joinpath(package, *rest)
        else:
            return
        file = next(filter(Path.is_file, (path.parent / f"{path.name}.py", path / "__init__.py")), None)
        if file is None or name in files:
            return
        files[name] = file
        place = [package, *rest, "__init__"] if file.stem == "__init__" else [package, *rest]
        if with_models and rest:
            follow(name.rpartition(".")[0], root, only_package)
        for level, imported in _parse(file.read_bytes()).imports:
            follow(".".join([*place[:-level], *imported]), root, only_package)

    for name in sorted(names):
        if root := project_folder(name):
            follow(name, root, name.partition(".")[0] if _is_installed(root) else None)
    return files


def project_folder(module: str) -> Path | None:
    """The folder on Python's path that an imported module was found in."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).parents[module.count(".") + (Path(file).stem == "__init__")] if file else None


def _is_installed(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") or folder == Path(sysconfig.get_path("stdlib"))


@functools.cache
def _package_folder(package: str) -> Path:
    return Path(importlib.import_module(package).__path__[0])


@dataclass(frozen=True)
class _Module:
    digest: str
    """Of the code without its docstrings and `fields`."""
    fields: dict[str, list[str]]
    """The plain fields of each class that has a base."""
    bases: dict[str, set[str]]
    imports: list[tuple[int, list[str]]]
    """The level and the parts of each name that it may import."""


@functools.lru_cache(maxsize=1024)
def _parse(source: bytes) -> _Module:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return _Module(short_hash(source), {}, {}, [])
    fields: dict[str, list[str]] = {}
    bases: dict[str, set[str]] = {}
    imports: list[tuple[int, list[str]]] = []
    queue: list[Any] = [tree]
    for node in queue:
        if isinstance(node, ast.Import):
            imports += [(0, alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = node.module.split(".") if node.module else []
            imports += [(node.level, base), *((node.level, [*base, alias.name]) for alias in node.names)]
        elif isinstance(node, ast.ClassDef) and node.bases:
            bases[node.name] = {ast.unparse(base).rpartition(".")[2] for base in node.bases}
            plain = [line for line in node.body if _is_plain_field(line)]
            fields.setdefault(node.name, []).extend(map(ast.unparse, plain))
            node.body = [line for line in node.body if line not in plain]
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            if hasattr(node, block):
                setattr(node, block, [line for line in getattr(node, block) if not _does_nothing(line)])
                queue += getattr(node, block)
    return _Module(short_hash(ast.unparse(tree)), fields, bases, imports)


def _does_nothing(line: ast.AST) -> bool:
    return isinstance(line, ast.Pass) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))


def _is_plain_field(line: ast.AST) -> bool:
    """A class variable, a private attribute and a field with a validator of its own are code."""
    return isinstance(line, ast.AnnAssign) and not re.search(r"^_|ClassVar|Validator\(", ast.unparse(line))


def _settings_classes(modules: Iterable[_Module]) -> set[str]:
    """The names of the classes that derive from Settings. Any other class of the same name rules one out."""
    classes = [each for module in modules for each in module.bases.items()]
    found, before = {"Settings"}, set[str]()
    while found != before:
        before = found
        others = {name for name, bases in classes if not bases & before}
        found = before | {name for name, _ in classes} - others
    return found


@functools.lru_cache(maxsize=1024)
def _whole_digest(source: bytes) -> str:
    try:
        return short_hash(ast.unparse(ast.parse(source)))
    except SyntaxError:
        return ""


class _Notebook:
    """Describes what a notebook or script defines, by its bytecode and the globals that it uses.

    A script's file will not do, since it also holds the call that starts the sweep.
    """

    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.modules: set[str] = set()
        """Where the rest is defined."""

    def describe(self, value: Any, in_notebook: bool = False) -> Any:
        describe = functools.partial(self.describe, in_notebook=in_notebook)
        if value is None or isinstance(value, str | bytes | int | float | PurePath):
            return repr(value)
        if isinstance(value, list | tuple):
            return [describe(each) for each in value]
        if isinstance(value, set | frozenset):
            return sorted((describe(each) for each in value), key=str)
        if isinstance(value, Mapping):
            return describe(list(value.items()))
        if isinstance(value, functools.partial):
            return describe([value.func, value.args, value.keywords])
        if isinstance(value, Stage):
            return describe([value.name, value.select, value.direction])
        if isinstance(value, property):
            return describe(value.fget)
        if inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
            return describe(value.__func__)
        if isinstance(value, CodeType):
            steps = [each for each in dis.get_instructions(value) if each.opname != "NOP"]
            return [[each.opname, each.opcode in dis.hasjrel or describe(each.argval)] for each in steps]
        if not isinstance(value, type | FunctionType | ModuleType):
            return describe([type(value), getattr(value, "__wrapped__", None)])
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        folder = project_folder(module)
        if module == "__main__" or (folder is None and module not in sys.builtin_module_names):
            return self._definition(value)
        if folder and not (in_notebook and _is_installed(folder)):
            self.modules.add(module)
        return describe([value.__name__, getattr(value, "__wrapped__", None)])

    def _definition(self, value: type | FunctionType | ModuleType) -> Any:
        if id(value) in self.seen or isinstance(value, ModuleType):
            return value.__name__
        self.seen.add(id(value))
        if isinstance(value, type):
            members = {name: each for name, each in vars(value).items() if _is_code(name, each)}
            return self.describe([value.__bases__, sorted(members.items())], in_notebook=True)
        used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return self.describe([value.__code__, value.__defaults__, value.__kwdefaults__, closure, used], True)


def _is_code(name: str, member: Any) -> bool:
    """Python and pydantic add members of their own to a class."""
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_", "model_"))


def _names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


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
