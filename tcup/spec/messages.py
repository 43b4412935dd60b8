"""The wording of complaints about a spec.

Only a value that its setting has refused comes here, so a plug-in may have a setting that looks like one.
"""

import difflib
import math
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from tcup.errors import InputError
from tcup.spec.yaml_text import parse_yaml

_LISTS = ("values", "choices", "categories", "grid_search")
_ENDS = (("min", "max"), ("low", "high"), ("lower", "upper"))
_CALL = re.compile(r"([\w.(, ]*(?:choice|grid_search|interval|range|uniform|randint))\(([^()]*)\)+")
_COMMAS = re.compile(r"(?!0,\d+$)[^\s,]+(, ?[^\s,]+)+")
"""Hydra's `1,2,3`. But `0,5` is more likely to have a decimal comma."""


def in_our_spelling(value: Any) -> str | None:
    """None if `value` is no range of another tool's."""
    with suppress(InputError, OverflowError):
        if isinstance(value, str):
            return _from_text(value)
        if isinstance(value, list):
            return _choice(value) if value[1:] else None
        if isinstance(value, Mapping):
            return _from_keys(value, f"{value.get('distribution', '')} {value.get('type', '')}")
        if fields := getattr(value, "__dict__", None):
            return _from_keys(fields, f"{type(value).__name__} {type(fields.get('sampler')).__name__}")
    return None


def _from_keys(given: Mapping[str, Any], kind: str) -> str | None:
    if list(given) == ["value"]:
        return str(given["value"])
    for key in _LISTS:
        if isinstance(given.get(key), list | tuple):
            return _choice(given[key])
    for low, high in ((given.get(first), given.get(last)) for first, last in _ENDS):
        if not isinstance(low, int | float) or not isinstance(high, int | float):
            continue
        if given.get("distribution") in ("log_uniform", "q_log_uniform"):
            # To Weights & Biases, these ends are logarithms.
            low, high = math.exp(low), math.exp(high)
        if not kind.strip() and isinstance(low, int) and isinstance(high, int) and high - low > 1:
            kind = "int"
        return _interval(kind + "log" * bool(given.get("log")), low, high - kind.startswith("Integer"))
    return None


def _from_text(text: str) -> str | None:
    if not (call := _CALL.fullmatch(text.strip())):
        return _choice(parse_yaml(f"[{text}]", "")) if _COMMAS.fullmatch(text) else None
    kind, values = call[1], parse_yaml(f"[{call[2].strip('[] ')}]", "")
    if kind.endswith(("choice", "grid_search")):
        return _choice(values)
    if len(values) < 2 or not all(isinstance(value, int | float) for value in values):
        return None
    low, high, *step = values
    if kind.endswith("range") and step and step[0] > 0 and (high - low) / step[0] <= 16:
        return _choice(
            [round(low + step[0] * index, 10) for index in range(math.ceil((high - low) / step[0]))]
        )
    if kind.endswith(("range", "randint")):  # These leave out their high end.
        return _interval(f"int {kind}", low, high - 1)
    return _interval(kind, low, high)


def _choice(values: Any) -> str:
    return f"{{choice: [{', '.join(map(str, values))}]}}"


def _interval(kind: str, low: float, high: float) -> str:
    words = kind.lower().replace("interval", "")
    return f"{{{'int_' * ('int' in words)}{'log_' * ('log' in words)}uniform: [{low:g}, {high:g}]}}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """To follow a complaint: the likeliest meaning of `word`, or else the choices."""
    known = list(known)
    plain = str(word).lower().replace("-", "_")
    close = difflib.get_close_matches(plain, known, n=1) or [
        name for name in known if name.startswith(plain) or name.endswith(f"_{plain}")
    ]
    if close:
        return f" (did you mean {close[0]!r}?)"
    return f" (known: {', '.join(known)})" if known else ""


def dotted(*parts: Any) -> str:
    return ".".join(str(part) for part in parts if part != "")


def explain(
    error: ValidationError, model: type[BaseModel], given: Any, section: str = "", searchable: bool = False
) -> InputError:
    """Each of pydantic's complaints about `given`, under the key that the user wrote.

    `searchable` says that a range may stand in place of a value.
    """
    lines = []
    for problem in error.errors(include_url=False):
        path = _written_path(problem["loc"], given)
        if problem["type"] == "extra_forbidden":
            cause = "unknown key" + suggestion(str(path[-1]), _keys_at(model, path[:-1]))
        elif problem["type"] == "missing":
            path, cause = [*path, problem["loc"][-1]], "is required"
        elif problem["type"] == "value_error":
            cause = problem["msg"].removeprefix("Value error, ")
        else:
            cause = (
                f"{problem['msg'].replace('Input should', 'should')}, not {reprlib.repr(problem['input'])}"
            )
            if searchable and (ours := in_our_spelling(problem["input"])):
                cause += f" (tcup spells that {ours})"
        key = dotted(section, *path)
        lines.append(f"{key}: {cause}" if key else cause)
    return InputError("; ".join(list(dict.fromkeys(lines))[:5]))


def _written_path(location: Iterable[Any], given: Any) -> list[Any]:
    """Pydantic's location also names the member of a union that it tried."""
    path = []
    for part in location:
        is_index = isinstance(given, list) and isinstance(part, int) and part < len(given)
        if is_index or (isinstance(given, Mapping) and part in given):
            path.append(part)
            given = given[part]
    return path


def _keys_at(model: type[BaseModel], path: list[Any]) -> list[str]:
    models = [model]
    for part in path:
        fields = [each.model_fields[part] for each in models if part in each.model_fields]
        models = [inner for field in fields for inner in _models_in(field.annotation)] or models
    return list(dict.fromkeys(name for each in models for name in each.model_fields))


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        yield from _models_in(argument)
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
