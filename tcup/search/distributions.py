"""Translates between a spec's space and Optuna's parameters."""

import json
import random
from contextlib import suppress
from functools import cache, partial
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from tcup.spec import space
from tcup.spec.space import Choice, Interval, Range
from tcup.spec.spec import Spec
from tcup.storage.schema import Trial

_UNKNOWN = object()


def label(option: Any) -> Any:
    """Optuna's choices are scalars."""
    return json.dumps(option) if isinstance(option, list | dict) else option


def distribution(options: Range) -> BaseDistribution:
    if isinstance(options, Choice):
        return CategoricalDistribution([label(option) for option in options.options])
    if options.whole:
        return IntDistribution(int(options.low), int(options.high), log=options.log)
    return FloatDistribution(options.low, options.high, log=options.log)


class OptunaSpace:
    """A sampler sees each choice by its position, since it would take 1, 1.0 and True for one option."""

    def __init__(self, tree: space.Tree) -> None:
        self._tree = tree
        self._ranges = {name: options for name, options, _ in space.ranges(tree)}
        self._distributions = {
            name: CategoricalDistribution(range(len(options.options)))
            if isinstance(options, Choice)
            else distribution(options)
            for name, options in self._ranges.items()
        }

    def suggest(self, trial: optuna.Trial) -> space.Params:
        return space.resolve(self._tree, partial(_suggest, trial))[1]

    def encode(self, params: space.Params) -> dict[str, Any]:
        encoded = dict(params)
        for name, value in params.items():
            if isinstance(options := self._ranges[name], Choice):
                encoded[name] = list(map(repr, options.options)).index(repr(value))
        return encoded

    def frozen_trial(self, params: space.Params, **outcome: Any) -> optuna.trial.FrozenTrial:
        distributions = {name: self._distributions[name] for name in params}
        return optuna.trial.create_trial(params=self.encode(params), distributions=distributions, **outcome)


def _suggest(trial: optuna.Trial, name: str, options: Range) -> Any:
    if isinstance(options, Choice):
        return options.options[trial.suggest_categorical(name, range(len(options.options)))]
    if options.whole:
        return trial.suggest_int(name, int(options.low), int(options.high), log=options.log)
    return trial.suggest_float(name, options.low, options.high, log=options.log)


def nearest_point(trial: Trial, spec: Spec, rng: random.Random) -> space.Params:
    """The point of today's space that is nearest to a stored trial, which may have come from another.

    A value comes from the trial's parameters, or else from its settings. A number outside its range counts
    as the nearer end. Any other value that the space lacks is drawn at random, and so favours no option.
    """
    branches: list[str] = []

    @cache
    def settings() -> dict[str, Any]:
        """Through today's types, so that a setting added since has its default."""
        stored = dict(trial.settings)
        for stage in spec.method.stages:
            with suppress(ValueError):
                stored[stage.name] = stage.load_settings(stored[stage.name], spec.secrets).stored()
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
            exact_first = sorted(options.options, key=lambda option: repr(option) != repr(value))
            value = next((option for option in exact_first if _agrees(option, value)), _UNKNOWN)
        else:
            value = _clipped(options, value) if isinstance(value, int | float) else _UNKNOWN
        if value is _UNKNOWN:
            value = rng.choice(options.corners())
        if forks:
            branches.append(f"{name}.{value}")
        return value

    return space.resolve(spec.space, choose)[1]


def _agrees(option: Any, value: Any) -> bool:
    """An option that is a group of settings leaves out those at their defaults."""
    if isinstance(option, dict) and isinstance(value, dict):
        return all(key in value and _agrees(each, value[key]) for key, each in option.items())
    return bool(option == value)


def _clipped(options: Interval, value: float) -> float:
    value = min(max(value, options.low), options.high)
    return round(value) if options.whole else float(value)
