"""The values that one setting may take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from tcup.errors import InputError
from tcup.spec.messages import suggestion

NUMERIC = ("uniform", "log_uniform", "int_uniform", "int_log_uniform")
KINDS = ("choice", *NUMERIC)
MAX_CHOICES = 256


@dataclass(frozen=True)
class Choice:
    options: tuple[Any, ...]
    default: Any
    branches: bool = False
    """Whether the options are the branches of a `one_of`."""

    def __contains__(self, value: Any) -> bool:
        return value in self.options

    def corners(self) -> tuple[Any, ...]:
        return self.options

    def values(self) -> tuple[Any, ...]:
        return self.options


@dataclass(frozen=True)
class Interval:
    """Both ends are included."""

    low: float
    high: float
    log: bool
    whole: bool
    default: float

    def __contains__(self, value: Any) -> bool:
        return _is_number(value) and self.low <= value <= self.high and not (self.whole and value % 1)

    def corners(self) -> tuple[float, ...]:
        # The inner point shows up a continuous range on a setting that takes whole numbers.
        inner = () if self.whole else (self.low + (self.high - self.low) / math.pi,)
        return (self.low, self.high, *inner)

    def values(self) -> range | None:
        """None if there are infinitely many."""
        return range(int(self.low), int(self.high) + 1) if self.whole else None


Range = Choice | Interval


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf


def parse_range(node: Mapping[str, Any], name: str) -> Range | None:
    """None if `node` is an ordinary group of settings."""
    kind = next((key for key in node if key in KINDS), None)
    if kind is None:
        for key in node:
            if isinstance(node[key], list) and node.keys() <= {key, "default"}:
                close = get_close_matches(key, KINDS, n=1, cutoff=0.8) or {"int": ["int_uniform"]}.get(key)
                if close:
                    raise InputError(f"{name}.{key}: unknown kind of range (did you mean {close[0]!r}?)")
        return None
    refuse_other_keys(node, kind, name)
    found = _choice(node, name) if kind == "choice" else _interval(node, kind, name)
    if found.default not in found:
        raise InputError(f"{name}: the default {found.default!r} is outside its {kind} {node[kind]}")
    return found


def refuse_other_keys(node: Mapping[str, Any], kind: str, name: str) -> None:
    for key in node.keys() - {kind, "default"}:
        raise InputError(f"{name}.{key}: unknown key beside {kind}{suggestion(key, ['default'])}")


def _choice(node: Mapping[str, Any], name: str) -> Choice:
    options = node["choice"]
    if not isinstance(options, list) or not options:
        raise InputError(f"{name}: choice needs a list of at least one value, not {options!r}")
    if len(options) > MAX_CHOICES:
        raise InputError(
            f"{name}: {len(options)} choices are past the limit of {MAX_CHOICES}; use a numeric range"
        )
    unique = tuple(option for index, option in enumerate(options) if option not in options[:index])
    return Choice(unique, node.get("default", options[0]))


def _interval(node: Mapping[str, Any], kind: str, name: str) -> Interval:
    ends = node[kind]
    if not isinstance(ends, list) or len(ends) != 2 or not all(map(_is_number, ends)):
        raise InputError(f"{name}: {kind} needs two numbers, [low, high], not {ends!r}")
    low, high = ends
    log, whole = "log" in kind, kind.startswith("int")
    if low > high:
        raise InputError(f"{name}: the range is empty: its low end {low} is above its high end {high}")
    if log and low <= 0:
        raise InputError(f"{name}: a {kind} range must lie above 0, but this one starts at {low}")
    if whole and (low % 1 or high % 1):
        raise InputError(f"{name}: {kind} needs whole numbers, not {ends}")
    middle = min(max(math.sqrt(low * high) if log else (low + high) / 2, low), high)
    return Interval(low, high, log, whole, node.get("default", round(middle) if whole else middle))
