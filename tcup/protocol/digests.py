"""Reads code for hashing: which files a module imports, and what in them can change a result."""

import ast
import dis
import functools
import importlib
import importlib.util
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tcup.files import short_hash
from tcup.protocol.stage import Stage

_MODEL_SIDE = re.compile(r"(tcup_trainables|tcup\.(data|dialogue|gdp|latent|nets|scoring))(\.|$)")
"""The modules of tcup that train and score. The others only run sweeps, and change no result."""


def source_files(names: Iterable[str], widely: bool = False) -> dict[str, Path]:
    """The files of these imported modules, and of all that they may import from the same project.

    A project is the folder on Python's path that a module is in, or the package if that is installed.
    `widely` adds tcup's models, and the other folders on the path that hold no installed packages.
    """
    files: dict[str, Path] = {}
    others = [Path(each) for each in sys.path if widely and not is_installed(Path(each))]

    def follow(name: str, roots: list[Path], only_package: str | None) -> None:
        package, *rest = name.split(".")
        if widely and _MODEL_SIDE.match(name):
            paths, only_package = [_package_folder(package).joinpath(*rest)], package
        elif package not in ("", "tcup") and only_package in (None, package):
            paths = [root.joinpath(package, *rest) for root in roots]
        else:
            return
        candidates = (
            each for path in paths for each in (path.parent / f"{path.name}.py", path / "__init__.py")
        )
        file = next(filter(Path.is_file, candidates), None)
        if file is None or name in files:
            return
        files[name] = file
        place = [package, *rest, "__init__"] if file.stem == "__init__" else [package, *rest]
        if widely and rest:
            follow(name.rpartition(".")[0], roots, only_package)
        for level, imported in parse(file.read_bytes()).imports:
            follow(".".join([*place[:-level], *imported]), roots, only_package)

    for name in sorted(names):
        root = project_folder(name)
        if root:
            follow(name, [root, *others], name.partition(".")[0] if is_installed(root) else None)
    return files


def project_folder(module: str) -> Path | None:
    """The folder on Python's path that an imported module was found in."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).parents[module.count(".") + (Path(file).stem == "__init__")] if file else None


def is_installed(folder: Path) -> bool:
    """Ray puts folders inside its own package on the path, and they count too."""
    in_packages = bool({"site-packages", "dist-packages"} & set(folder.parts))
    return in_packages or folder == Path(sysconfig.get_path("stdlib"))


@functools.cache
def _package_folder(package: str) -> Path:
    return Path(importlib.import_module(package).__path__[0])


@dataclass(frozen=True)
class Module:
    digest: str
    """Of the code without its docstrings and `fields`."""
    fields: dict[str, list[str]]
    """The plain fields of each class that has a base."""
    bases: dict[str, set[str]]
    imports: list[tuple[int, list[str]]]
    """The level and the parts of each name that it may import."""


@functools.lru_cache(maxsize=1024)
def parse(source: bytes) -> Module:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return Module(short_hash(source), {}, {}, [])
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
    return Module(short_hash(ast.unparse(tree)), fields, bases, imports)


def _does_nothing(line: ast.AST) -> bool:
    return isinstance(line, ast.Pass) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))


def _is_plain_field(line: ast.AST) -> bool:
    """A class variable, a private attribute and a field with a validator of its own are code."""
    return isinstance(line, ast.AnnAssign) and not re.search(r"^_|ClassVar|Validator\(", ast.unparse(line))


def settings_classes(modules: Iterable[Module]) -> set[str]:
    """The names of the classes that derive from Settings. Any other class of the same name rules one out."""
    classes = [each for module in modules for each in module.bases.items()]
    found, before = {"Settings"}, set[str]()
    while found != before:
        before = found
        others = {name for name, bases in classes if not bases & before}
        found = before | {name for name, _ in classes} - others
    return found


@functools.lru_cache(maxsize=1024)
def whole_digest(source: bytes) -> str:
    try:
        return short_hash(ast.unparse(ast.parse(source)))
    except SyntaxError:
        return ""


class Notebook:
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
        if folder and not (in_notebook and is_installed(folder)):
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
