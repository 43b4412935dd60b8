"""Finds a trainable by its entry point, or as `module:name`."""

import importlib
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from pathlib import Path

from tcup.errors import InputError
from tcup.protocol.digests import project_folder
from tcup.protocol.source import import_current, received, shared_names, use_folders
from tcup.protocol.trainable import Trainable
from tcup.spec.messages import suggestion

GROUP = "tcup.trainables"


@cache
def _installed() -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=GROUP)}


def find_trainable(reference: str, import_paths: Sequence[str] = (), current: bool = False) -> Trainable:
    """Only for a reference that the user gave, since importing a module runs it.

    With `current`, a module that has been edited is imported again. A running sweep must not ask for that.
    """
    if reference.partition(":")[0].endswith(".py") or "/" in reference:
        raise InputError(
            f"trainable: {reference!r} names a file; write module:name, like line:Line for the class Line "
            "in a line.py that is beside the spec or in the working folder"
        )
    if ":" not in reference and reference not in _installed():
        hint = suggestion(reference, _installed())
        raise InputError(f"no trainable is called {reference!r}{hint}; give one of your own as module:name")
    if ":" in reference and import_paths:
        use_folders(import_paths)
    module, _, name = _installed().get(reference, reference).partition(":")
    try:
        load = import_current if current or module not in sys.modules else importlib.import_module
        found = received.get(reference) or getattr(load(module), name)
        if isinstance(found, type) and issubclass(found, Trainable):
            found = found()
    except Exception as error:
        raise InputError(
            f"cannot load the trainable {reference!r}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(found, Trainable):
        raise InputError(f"{reference!r} is not a tcup.Trainable")
    if hasattr(found, "evaluate_with"):
        raise InputError(
            f"{reference!r} defines evaluate_with, which tcup no longer calls; "
            "move its code to evaluate, and take `inputs` there as a keyword"
        )
    if current and ":" in reference and import_paths:
        _refuse_a_namesake(module, Path(import_paths[0]))
    return found


def _refuse_a_namesake(module: str, folder: Path) -> None:
    """Python's own path comes first, and may hold another project's module of the same name."""
    project = project_folder(module)
    if project is None or module == "__main__":
        return
    file = Path(sys.modules[module].__file__ or "")
    beside = folder / file.relative_to(project)
    if beside.is_file() and beside.read_bytes() != file.read_bytes():
        raise InputError(
            f"Python finds the module {module!r} at {file}, and not at {beside}; rename one of them"
        )


def stored_trainable(reference: str, where: str, given: str | None = None) -> Trainable:
    """The trainable that a checkpoint or a sweep names. Such a file cannot have a module imported."""
    if given is None and ":" in reference:
        raise InputError(
            f"{where} was made by the trainable {reference!r}, and a stored name is never imported. "
            f"If you trust that module, pass --trainable {reference}"
        )
    module = (given or reference).partition(":")[0]
    if module in shared_names and PathFinder.find_spec(module.partition(".")[0], [os.getcwd()]) is None:
        raise InputError(
            f"{where}: this process has used two modules called {module!r}; "
            "change to the folder of the one that you mean"
        )
    return find_trainable(given or reference, [os.getcwd()], current=True)
