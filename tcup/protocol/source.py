"""A user's code: importing it, hashing it, and naming one of its functions in a setting."""

import importlib
import importlib.util
import inspect
import json
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil
from pydantic import ValidationInfo, model_validator

from tcup.errors import InputError
from tcup.files import short_hash
from tcup.protocol.digests import (
    Notebook,
    is_installed,
    parse,
    project_folder,
    settings_classes,
    source_files,
    whole_digest,
)
from tcup.protocol.script import Script
from tcup.protocol.settings import Settings
from tcup.protocol.trainable import Trainable

received: dict[str, Any] = {}
"""On a worker, what the driver's notebook or script defines, by `__main__:name`."""

_own_digests: dict[str, str] = {}
"""Of tcup's own modules when they were first hashed. They cannot be imported a second time."""


def trainable_digest(trainable: Trainable) -> str:
    """A hash of the code that trains and scores, for a built-in trainable too.

    It covers the modules that define the trainable, and those that they import from the same project or
    from tcup's models. Comments, docstrings and layout do not count. Nor do the plain fields of settings,
    since their values are stored with each trial.
    """
    if isinstance(trainable, Script):
        return trainable.digest()
    parts: list[Any] = [base for base in type(trainable).__mro__ if issubclass(base, Trainable)]
    parts.append(trainable.data_settings)
    for stage in trainable.stages:
        parts += [stage.settings, stage.run, stage.run_many]
    notebook = Notebook()
    definitions = notebook.describe(parts)
    files = source_files(notebook.modules, widely=True)
    modules = {name: parse(file.read_bytes()) for name, file in files.items()}
    for name, module in modules.items():
        is_ours = name in sys.modules and name.startswith(("tcup.", "tcup_trainables"))
        if is_ours and _own_digests.setdefault(name, module.digest) != module.digest:
            raise InputError(f"{files[name]} has changed since this process imported it; restart Python")
    settings = settings_classes(modules.values())
    code = {
        name: [module.digest, {owner: each for owner, each in module.fields.items() if owner not in settings}]
        for name, module in modules.items()
    }
    return short_hash(json.dumps([code, definitions if notebook.seen else None], sort_keys=True))


def modules_digest(names: Iterable[str]) -> str | None:
    """A hash of these imported modules, and of those that they import from the same project.

    Stored stages and Functions hold these values, so the method cannot change. None if there is no file.
    """
    code = {name: whole_digest(file.read_bytes()) for name, file in source_files(names).items()}
    return short_hash(json.dumps(code, sort_keys=True)) if code else None


@dataclass(frozen=True)
class _Imported:
    folder: Path
    files: dict[str, Path]
    """Of the module and of those that it imports from its project."""
    hashes: dict[Path, str]


_imported: dict[str, _Imported] = {}
_added_folders: set[str] = set()
"""What tcup has put on Python's path."""

shared_names: set[str] = set()
"""The modules that this process has imported from one project, and then from another."""


def use_folders(folders: Sequence[str]) -> None:
    """Look for modules on Python's own path, then in `folders`, and only then in those of earlier specs."""
    _added_folders.update(set(folders) - set(sys.path))
    added = [folder for folder in dict.fromkeys([*folders, *sys.path]) if folder in _added_folders]
    path = [folder for folder in sys.path if folder not in _added_folders] + added
    if path != sys.path:
        sys.path[:] = path
        for name, earlier in list(_imported.items()):
            if _is_hidden(earlier):
                _forget(name, earlier)


def import_current(name: str) -> ModuleType:
    """Import a module as it is on disk now.

    Python would go on with a module that has since been edited, or with another project's of that name.
    """
    loaded = set(sys.modules)
    if name not in loaded:
        importlib.invalidate_caches()
    module = importlib.import_module(name)
    now = _on_disk(name)
    if now is None:
        return module
    earlier = [_imported[name]] if name in loaded and name in _imported else []
    known = ChainMap(*(each.hashes for each in (*earlier, *_imported.values())))
    started = psutil.Process().create_time()

    def is_edited(file: Path) -> bool:
        return known[file] != now.hashes[file] if file in known else file.stat().st_mtime > started

    if _is_hidden(now) or any(is_edited(file) for each, file in now.files.items() if each in loaded):
        _forget(name, now)
        module = importlib.import_module(name)
    _imported[name] = _on_disk(name) or now
    return module


def _on_disk(name: str) -> _Imported | None:
    """None for a module that is not the user's to edit, or that cannot be imported again."""
    folder = project_folder(name)
    if (
        folder is None
        or is_installed(folder)
        or name.partition(".")[0] in ("__main__", "tcup", "tcup_trainables")
    ):
        return None
    files = {
        each: file for each, file in source_files([name]).items() if not each.startswith("tcup_trainables")
    }
    return _Imported(folder, files, {file: short_hash(file.read_bytes()) for file in files.values()})


def _is_hidden(project: _Imported) -> bool:
    """Whether Python would now find another file for one of its modules."""
    for file in project.files.values():
        candidates = (Path(folder, file.relative_to(project.folder)) for folder in sys.path)
        first = next(filter(Path.is_file, candidates), file)
        if first.resolve() != file.resolve():
            return True
    return False


def _forget(name: str, project: _Imported) -> None:
    if _is_hidden(project):
        shared_names.add(name)
    _imported.pop(name, None)
    packages = {each.partition(".")[0] for each in project.files}
    for each in list(sys.modules):
        if each.partition(".")[0] in packages and project_folder(each) in (None, project.folder):
            del sys.modules[each]
    for file in project.files.values():
        with suppress(OSError):  # Python misses an edit that keeps a file's size and second.
            Path(importlib.util.cache_from_source(str(file))).unlink()
    importlib.invalidate_caches()


class Function(Settings):
    """A spec gives it as `module:name`. It is stored with a hash of its code, which a stage's key covers.

    Reading the stored form imports nothing.
    """

    name: str
    source: str

    @model_validator(mode="before")
    @classmethod
    def _from_its_name(cls, given: Any, info: ValidationInfo) -> Any:
        if folders := (info.context or {}).get("import_paths"):
            use_folders(folders)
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
        function = getattr(import_current(module_name), name)
        source = modules_digest([module_name]) or short_hash(inspect.getsource(function))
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
