"""A search space: a tree of settings, as YAML gives it, with ranges and `one_of` branches in it."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from tcup.errors import InputError
from tcup.protocol.settings import MAX_DEPTH
from tcup.spec.messages import dotted, suggestion

NUMERIC = ("uniform", "log_uniform", "int_uniform", "int_log_uniform")
KINDS = ("choice", *NUMERIC)
MAX_CHOICES = 256


@dataclass(frozen=True)
class Choice:
    options: tuple[Any, ...]
    default: Any
    branches: bool = False
    """Whether the options are the branches of a `one_of`."""
    has_default: bool = False
    """Whether the spec gave the default."""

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
    has_default: bool = False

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
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def parse_range(node: Mapping[str, Any], name: str) -> Range | None:
    """None if `node` is an ordinary group of settings."""
    kind = next((key for key in node if key in KINDS), None)
    if kind is None:
        for key in node:
            if isinstance(node[key], list) and node.keys() <= {key, "default"}:
                close = get_close_matches(str(key), KINDS, n=1, cutoff=0.8) or {"int": ["int_uniform"]}.get(
                    key
                )
                if close:
                    raise InputError(f"{name}.{key}: unknown kind of range (did you mean {close[0]!r}?)")
        return None
    refuse_other_keys(node, kind, name)
    found = _choice(node, name) if kind == "choice" else _interval(node, kind, name)
    if found.default not in found:
        raise InputError(f"{name}: the default {found.default!r} is outside its {kind} {node[kind]}")
    return found


def refuse_other_keys(node: Mapping[str, Any], kind: str, name: str) -> None:
    others = [key for key in node if key not in (kind, "default")]
    if others:
        raise InputError(f"{name}.{others[0]}: unknown key beside {kind}{suggestion(others[0], ['default'])}")


def _choice(node: Mapping[str, Any], name: str) -> Choice:
    options = node["choice"]
    if not isinstance(options, list) or not options:
        raise InputError(f"{name}: choice needs a list of at least one value, not {options!r}")
    if len(options) > MAX_CHOICES:
        raise InputError(
            f"{name}: {len(options)} choices are past the limit of {MAX_CHOICES}; use a numeric range"
        )
    # To Python, 1, 1.0 and True are equal. To a setting they may not be.
    unique = {json.dumps(option): option for option in options}
    default = node.get("default", options[0])
    if json.dumps(default) not in unique and default in options:
        default = options[options.index(default)]
    return Choice(tuple(unique.values()), default, has_default="default" in node)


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
    if whole and max(-low, high) > 2**53:
        raise InputError(f"{name}: the ends of {kind} are past the limit of 2**53")
    middle = min(max(math.sqrt(float(low) * high) if log else (low + high) / 2, low), high)
    default = node.get("default", round(middle) if whole else middle)
    return Interval(low, high, log, whole, default, "default" in node)


Tree = Mapping[str, Any]
Params = dict[str, Any]
"""A value for each range that is in play, by dotted name. A branch's name is part of its ranges' names."""
Chooser = Callable[[str, Range], Any]


def resolve(tree: Tree, choose: Chooser) -> tuple[dict[str, Any], Params]:
    """The settings that result when `choose` picks from each range, and what it picked."""
    params: Params = {}

    def walk(node: Any, name: str) -> Any:
        if not isinstance(node, Mapping):
            return node
        if "one_of" in node:
            branch = params[name] = choose(name, _branches(node, name))
            return {"kind": branch, **walk(node["one_of"][branch] or {}, dotted(name, branch))}
        if found := parse_range(node, name):
            params[name] = choose(name, found)
            return params[name]
        return {key: walk(child, dotted(name, key)) for key, child in node.items()}

    return walk(tree, ""), params


def at(tree: Tree, params: Mapping[str, Any]) -> tuple[dict[str, Any], Params]:
    """`resolve` with the given values, and the defaults for the rest."""
    return resolve(tree, lambda name, options: params.get(name, options.default))


def _branches(node: Tree, name: str) -> Choice:
    refuse_other_keys(node, "one_of", name)
    branches = node["one_of"]
    if not isinstance(branches, Mapping) or not branches:
        raise InputError(f"{name}: one_of needs branches, as `name: {{settings}}`, not {branches!r}")
    for branch, settings in branches.items():
        if settings is not None and (not isinstance(settings, Mapping) or _is_range(settings)):
            raise InputError(f"{name}.{branch}: a branch holds settings, not {settings!r}")
    options = Choice(tuple(branches), node.get("default", next(iter(branches))), True, "default" in node)
    if options.default not in options:
        raise InputError(
            f"{name}.default: no branch {options.default!r}{suggestion(options.default, branches)}"
        )
    return options


def _is_range(node: Any) -> bool:
    return isinstance(node, Mapping) and any(key in (*KINDS, "one_of") for key in node)


def ranges(tree: Tree, name: str = "", needs: Params | None = None) -> Iterator[tuple[str, Range, Params]]:
    """Every range: its name, itself, and the branches that must be taken to reach it."""
    needs = needs or {}
    if not isinstance(tree, Mapping):
        return
    if "one_of" in tree:
        yield name, _branches(tree, name), needs
        for branch, settings in tree["one_of"].items():
            yield from ranges(settings, dotted(name, branch), needs | {name: branch})
    elif found := parse_range(tree, name):
        yield name, found, needs
    else:
        for key, child in tree.items():
            yield from ranges(child, dotted(name, key), needs)


def corners(tree: Tree, branches_only: bool = False) -> Iterator[Params]:
    """The defaults, then each end, choice and branch in turn."""
    yield {}
    for name, options, needs in ranges(tree):
        if not branches_only or (isinstance(options, Choice) and options.branches):
            yield from (needs | {name: value} for value in options.corners())


def continuous(tree: Tree) -> list[str]:
    """The ranges that keep the space from being a grid."""
    return [name for name, options, _ in ranges(tree) if options.values() is None]


def grid_size(tree: Any) -> int:
    """How many points `grid` gives, without listing them. It is 0 if a range is continuous."""
    if not isinstance(tree, Mapping):
        return 1
    if "one_of" in tree:
        return sum(map(grid_size, tree["one_of"].values()))
    found = parse_range(tree, "")
    if found is None:
        return math.prod(map(grid_size, tree.values()))
    if isinstance(found, Choice):
        return len(found.options)
    return int(found.high) - int(found.low) + 1 if found.whole else 0


def grid(tree: Tree) -> Iterator[Params]:
    """Every point of a space that has no continuous range, one at a time."""
    found = list(ranges(tree))

    def extend(params: Params, index: int) -> Iterator[Params]:
        if index == len(found):
            yield params
            return
        name, options, needs = found[index]
        if any(params.get(parent) != branch for parent, branch in needs.items()):
            yield from extend(params, index + 1)
            return
        for value in options.values() or ():
            yield from extend(params | {name: value}, index + 1)

    return extend({}, 0)


def flatten(settings: Tree, name: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            flatten(value, dotted(name, key)) if isinstance(value, Mapping) else {dotted(name, key): value}
        )
    return flat


def as_params(tree: Tree, overrides: Mapping[str, Any]) -> Params:
    """The same overrides, with each part of a group under its own dotted name, as a range's value is."""
    searched = {name for name, _, _ in ranges(tree)}

    def parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        has_names = _is_part_of({}, value) and all(isinstance(key, str) and "." not in key for key in value)
        if has_names and name not in searched and "kind" not in value:
            for key, each in value.items():
                yield from parts(dotted(name, key), each)
        elif not _is_range(value):
            yield name, value

    return dict(part for name, value in overrides.items() for part in parts(name, value))


def overridden(
    tree: Tree, overrides: Mapping[str, Any] | Sequence[tuple[str, Any]], merge: bool = True
) -> dict[str, Any]:
    """A copy of `tree` with values set by dotted name, in order.

    With `merge`, a mapping changes only the keys that it has, unless it names another `kind`.
    """
    result = dict(tree)
    for name, value in overrides.items() if isinstance(overrides, Mapping) else overrides:
        path = name.split(".")
        if len(path) > MAX_DEPTH:
            raise InputError(f"{name:.60}...: a key of {len(path):,} parts is past the limit of {MAX_DEPTH}")
        if not all(path):
            raise InputError(f"{name!r} is not a key; write one like rl.epochs")
        result = _set(result, path, value, name, merge)
    return result


def _set(node: Any, path: list[str], value: Any, name: str, merge: bool) -> Any:
    """Builds new nodes along the path, since a YAML alias may share the old ones."""
    has_branches = isinstance(node, Mapping) and isinstance(node.get("one_of"), Mapping)
    if has_branches and path in ([], ["kind"]) and isinstance(value, str):
        if value not in node["one_of"]:
            raise InputError(f"{name}: no branch {value!r}{suggestion(value, node['one_of'])}")
        return {"one_of": {value: node["one_of"][value]}}
    if not path:
        if not (merge and _is_part_of(node, value)):
            return value
        for key, each in value.items():
            node = _set(node, [key], each, dotted(name, key), merge)
        return node
    if node is not None and not isinstance(node, Mapping):
        shown = "a text or a list" if isinstance(node, str | list) else node  # Those may be secret.
        raise InputError(f"{name}: there is no {path[0]!r} inside {shown}")
    node = node or {}
    key, rest = path[0], path[1:]
    if has_branches and key not in ("one_of", "default"):
        branches = node["one_of"]
        if key in branches:
            return _set(node, ["one_of", *path], value, name, merge)
        # A setting without its branch goes to the branches that mention it, or else to all.
        targets = [branch for branch in branches if key in (branches[branch] or {})] or list(branches)
        for branch in targets:
            node = _set(node, ["one_of", branch, *path], value, name, merge)
        return node
    return {**node, key: _set(node.get(key), rest, value, name, merge)}


def _is_part_of(node: Any, value: Any) -> bool:
    """Whether `value` gives some of the settings of the group `node`, and does not replace it."""
    if not isinstance(node, Mapping) or not isinstance(value, Mapping) or not value or _is_range(value):
        return False
    if _is_range(node) and "one_of" not in node:
        return list(value) == ["default"]
    return "kind" not in value or ("one_of" not in node and node.get("kind", value["kind"]) == value["kind"])
