"""Reads a stored trial as a result in today's space, which may not be the one that it was drawn from."""

import random
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import ValidationError

from tcup.search.draws import draw, nearest
from tcup.search.history import Result
from tcup.spec import space
from tcup.spec.space import Choice, Range
from tcup.spec.spec import Spec
from tcup.storage.pareto import to_point
from tcup.storage.schema import Trial
from tcup.storage.state import SweepState

_UNKNOWN = object()


def as_result(trial: Trial, state: SweepState, spec: Spec, rng: random.Random) -> Result | None:
    """None if the trial says nothing about today's objectives at the end of today's chain."""
    if list(trial.settings) != list(spec.space):
        return None
    points = []
    if state.status(trial) == "complete":
        scores = (report.metrics for report in state.stages[trial.stages[-1]].kept_reports())
        points = [to_point(each, spec.objectives) for each in scores if spec.objectives.keys() <= each.keys()]
        if not points:
            return None
    return Result(place(trial, spec, rng), points)


def place(trial: Trial, spec: Spec, rng: random.Random) -> space.Params:
    """The point of the space that is nearest to the trial.

    A value comes from the trial's parameters, or else from its settings. A number outside its range counts
    as the nearer end. Any other value that the space lacks is drawn at random, and so favours no option.
    """
    branches: list[str] = []

    @cache
    def settings() -> dict[str, Any]:
        """Through today's types, so that a setting added since has its default."""
        stored = dict(trial.settings)
        for stage in spec.method.stages:
            with suppress(ValidationError):
                stored[stage.name] = stage.settings.model_validate(stored[stage.name]).model_dump(mode="json")
        return stored

    def setting(name: str) -> Any:
        for branch in reversed(branches):
            if name.startswith(f"{branch}."):
                name = branch.rpartition(".")[0] + name.removeprefix(branch)
        node: Any = settings()
        for key in name.split("."):
            node = node.get(key, _UNKNOWN) if isinstance(node, dict) else _UNKNOWN
        return node

    def choose(name: str, options: Range) -> Any:
        forks = isinstance(options, Choice) and options.branches
        value = trial.params.get(name, _UNKNOWN)
        if value not in options:
            value = setting(f"{name}.kind" if forks else name)
        if isinstance(options, Choice):
            exact_first = sorted(options.options, key=lambda option: option != value)
            value = next((option for option in exact_first if _agrees(option, value)), _UNKNOWN)
        else:
            value = nearest(options, value) if isinstance(value, int | float) else _UNKNOWN
        if value is _UNKNOWN:
            value = draw(options, rng)
        if forks:
            branches.append(f"{name}.{value}")
        return value

    return space.resolve(spec.space, choose)[1]


def _agrees(option: Any, value: Any) -> bool:
    """An option that is a group of settings leaves out those at their defaults."""
    if isinstance(option, dict) and isinstance(value, dict):
        return all(key in value and _agrees(each, value[key]) for key, each in option.items())
    return bool(option == value)
