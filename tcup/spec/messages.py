"""The wording of complaints about a spec."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from tcup.credentials import without_credentials
from tcup.errors import InputError
from tcup.protocol.secrets import is_secret, keys_of, types_in

RANGES = (
    "to search it, write {choice: [a, b]}, {uniform: [low, high]}, {log_uniform: [low, high]}, "
    "{int_uniform: [low, high]} or {int_log_uniform: [low, high]}"
)
_RANGE_AS_TEXT = re.compile(r"\w\(|,")
"""Such as `range(2, 6)` or `1,2,3`."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """To follow a complaint: the likeliest meaning of `word`, or else the choices."""
    known = list(known)
    plain = str(word)[:100].lower().replace("-", "_")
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
            value, cause = problem["input"], problem["msg"].replace("Input should", "should")
            if not (path and is_secret(str(path[-1]), model)):
                cause += f", not {without_credentials(repr(value)):.60}"
            if searchable and _may_be_a_range(value):
                cause += f" ({RANGES})"
        key = dotted(section, *path)
        lines.append(f"{key}: {cause}" if key else cause)
    return InputError(without_credentials("; ".join(list(dict.fromkeys(lines))[:5])))


def _may_be_a_range(value: Any) -> bool:
    """Whether a refused value could be a range in the syntax of another tool."""
    return isinstance(value, Mapping | list) or (
        isinstance(value, str) and bool(_RANGE_AS_TEXT.search(value))
    )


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
        annotations = [each.model_fields[part].annotation for each in models if part in each.model_fields]
        types = [kind for annotation in annotations for kind in types_in(annotation)]
        models = [kind for kind in types if isinstance(kind, type) and issubclass(kind, BaseModel)] or models
    return list(dict.fromkeys(keys_of(each, name)[0] for each in models for name in each.model_fields))


def is_a_loss(metric: str) -> bool:
    """Whether its name says that lower is better."""
    short = "err|ppl|nll|r?mse|mae|mape|wer|cer|cost|regret"
    return bool(
        re.search(f"loss|error|perplexity|cross_?entropy|(^|[^a-z])({short})($|[^a-z])", metric.lower())
    )
