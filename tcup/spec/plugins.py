"""Finds a trainable, by its entry point or as `module:name`, and checks it before any trial runs."""

import importlib
import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from tcup.errors import InputError
from tcup.protocol.digests import project_folder
from tcup.protocol.script import Script
from tcup.protocol.secrets import masked
from tcup.protocol.source import import_current, received, shared_names, use_folders
from tcup.protocol.trainable import Reference, Trainable
from tcup.spec import space
from tcup.spec.messages import dotted, is_a_loss, suggestion
from tcup.spec.options import Options
from tcup.spec.scripts import check_script, find_script, stored_script

GROUP = "tcup.trainables"


@cache
def _installed() -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=GROUP)}


def find_trainable(
    reference: Reference, import_paths: Sequence[str] = (), current: bool = False
) -> Trainable:
    """Only for a reference that the user gave, since importing a module runs it.

    With `current`, a module that has been edited is imported again. A running sweep must not ask for that.
    """
    if not isinstance(reference, str):
        return find_script(reference, import_paths or [os.getcwd()])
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


def stored_trainable(
    reference: Reference, sweep: str | None, where: str, given: Reference | None = None
) -> Trainable:
    """The trainable that a checkpoint or a sweep names. Such a file cannot have a module imported.

    `sweep` is the id of the sweep that it comes from.
    """
    given = given if isinstance(given, str) else None
    if not isinstance(reference, str):
        return stored_script(reference, sweep, given)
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


MAX_PLANNED_TRIALS = 100_000
"""For a grid and for variants, whose trials are listed in advance."""
MAX_RANGES = 256
MAX_CORNERS = 1024
"""The ends, choices and branches of all ranges. Each is tried out when a spec is read."""


def refuse_unknown(keys: Iterable[str], known: Collection[str], section: str, cause: str) -> None:
    unknown = [key for key in keys if key not in known]
    if unknown:
        raise InputError(f"{dotted(section, unknown[0])}: {cause}{suggestion(unknown[0], known)}")


def trainable_name(document: Mapping[str, Any]) -> Reference:
    if "trainable" not in document:
        misspelt = [key for key in document if "did you mean" in suggestion(key, ["trainable"])]
        refuse_unknown(misspelt, ["trainable"], "", "unknown key")
    name = document.get("trainable")
    if not isinstance(name, str | dict):
        raise InputError(
            "trainable: is required, as a name like tcup, as module:name, or as stages of commands"
        )
    return name


def check_trainable(trainable: Trainable) -> None:
    for member in ("name", "stages", "objectives"):
        if not hasattr(trainable, member):
            raise InputError(f"trainable: {type(trainable).__name__} needs `{member}`")
    if isinstance(trainable, Script):
        check_script(trainable)
    names = [stage.name for stage in trainable.stages]
    for name in names:
        if name in (*Options.model_fields, "until") or "." in name or names.count(name) > 1:
            raise InputError(
                f"trainable: rename the stage {name!r}; its name must have no dot, "
                "and differ from the other stages and from the keys of a spec"
            )


def check_directions(trainable: Trainable, objectives: Collection[str]) -> None:
    for stage in trainable.stages:
        is_known = stage.direction or stage.select in objectives or stage.select in trainable.objectives
        if not is_known and is_a_loss(stage.select):
            raise InputError(
                f"the stage {stage.name!r} has select={stage.select!r}, which would keep its highest value; "
                'give the Stage direction="min", or "max" if that is meant'
            )


def check_ranges(tree: space.Tree, trainable: Trainable) -> None:
    models, corners = {stage.name: stage.settings for stage in trainable.stages}, 0
    for count, (name, options, _) in enumerate(space.ranges(tree), 1):
        if count > MAX_RANGES:
            raise InputError(f"{name}: past the limit of {MAX_RANGES} ranges")
        corners += len(options.corners())
        if corners > MAX_CORNERS:
            raise InputError(
                f"{name}: the ranges' ends and choices are past the limit of {MAX_CORNERS:,} in all"
            )
        values = {name: list(options.corners())}
        if masked(values, models[name.partition(".")[0]]) != values:
            raise InputError(f"{name}: holds a secret, so it cannot be searched")


def check_size(options: Options, tree: space.Tree, seeds: int) -> None:
    """Refuse a grid that has no end, and more trials than can be listed."""
    count, what = len(options.variants) or 1, "variants"
    if options.sampler == "grid":
        endless = space.continuous(tree)
        if endless:
            raise InputError(f"{endless[0]}: the grid sampler needs a choice or whole numbers here")
        if not options.variants or options.seeds is None:
            count, what = space.grid_size(tree), "points of the grid"
    if count * seeds > MAX_PLANNED_TRIALS:
        amount = f"{count:,}" if count < 10**18 else "countless"
        raise InputError(
            f"{amount} {what}{f' over {seeds:,} seeds' if seeds > 1 else ''} are past the limit of "
            f"{MAX_PLANNED_TRIALS:,} trials; make them fewer, or search with another sampler"
        )
