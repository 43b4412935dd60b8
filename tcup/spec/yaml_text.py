"""Reads YAML 1.2 into values that JSON can hold, within limits on their size."""

import re
from itertools import pairwise, takewhile
from typing import Any

from tcup.errors import InputError
from tcup.protocol.settings import MAX_DEPTH, MAX_VALUES

MAX_BYTES = 256 * 2**10

_TAG = "tag:yaml.org,2002:"


def parse_yaml(text: str, source_name: str) -> Any:
    """`source_name` names the text in messages."""
    from ruamel.yaml import YAML, YAMLError, composer, error

    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    yaml.composer.warn_double_anchors = False
    # ruamel.yaml takes `.5e3` for text.
    yaml.resolver.versioned_resolver["."].append((f"{_TAG}float", re.compile(r"\.\d+[eE]\d+$")))
    safe = yaml.constructor.yaml_constructors
    kept = {
        tag: safe[tag] for tag in (None, *(_TAG + kind for kind in ("null", "bool", "str", "seq", "map")))
    }
    yaml.constructor.yaml_constructors = kept | {
        _TAG + kind: _number_or_text for kind in ("int", "float", "timestamp", "value")
    }
    try:
        root = yaml.compose(_with_plain_spaces(text))
        if root is None:
            return None
        _check(root)
        return yaml.constructor.construct_document(root)
    except error.MarkedYAMLError as fault:
        line = f" line {fault.problem_mark.line + 1}:" if fault.problem_mark and "\n" in text else ""
        cause = ", ".join(filter(None, [fault.context, fault.problem]))
        if isinstance(fault, composer.MaxDepthExceededError):
            cause = f"nested deeper than the limit of {MAX_DEPTH} levels"
        elif "'\\t'" in cause:
            cause = "YAML is laid out with spaces, and this line has a tab"
        raise InputError(f"{source_name}:{line} {cause}") from None
    except (YAMLError, ValueError, KeyError, AssertionError) as fault:
        raise InputError(f"{source_name}: not valid YAML: {str(fault).splitlines()[0]}") from None


def _with_plain_spaces(text: str) -> str:
    """Replace no-break spaces, and add the space that ruamel.yaml needs in `{choice:[1, 2]}`."""
    from ruamel.yaml import YAML

    text = text.replace("\N{NO-BREAK SPACE}", " ")
    yaml, gaps = YAML(typ="safe", pure=True), [0]
    for token in takewhile(lambda _: yaml.scanner.flow_level <= MAX_DEPTH, yaml.scan(text)):
        end = token.end_mark.index
        if getattr(token, "plain", False) and re.match(r":[]\[{},]", text[end - 1 : end + 1]):
            gaps.append(end)
    return " ".join(text[start:end] for start, end in pairwise([*gaps, len(text)]))


def _number_or_text(constructor: Any, node: Any) -> int | float | str:
    """Only decimal numbers are numbers. A date and `0x1f` stay text, and so does `.inf`, for JSON."""
    text: str = constructor.construct_scalar(node)
    if text.lower().lstrip("+-") in (".inf", ".nan"):
        return text.lower().lstrip("+")
    try:
        return int(text) if node.tag == f"{_TAG}int" else float(text)
    except ValueError:
        return text


def _check(root: Any) -> None:
    """Walk the document with its aliases written out, to apply the limits and make every key text."""
    from ruamel.yaml.error import MarkedYAMLError

    queue: list[tuple[Any, tuple[Any, ...]]] = [(root, ())]
    for node, parents in queue:
        if node in parents:
            raise MarkedYAMLError(None, None, "an alias refers to a value that contains it", node.start_mark)
        if len(queue) > MAX_VALUES or len(parents) >= MAX_DEPTH:
            cause = f"its aliases take it past the limit of {MAX_VALUES:,} values and {MAX_DEPTH} levels"
            raise MarkedYAMLError(None, None, cause, node.start_mark)
        children = node.value if node.id == "sequence" else []
        if node.id == "mapping":
            values = {}
            for key, value in node.value:
                # ruamel.yaml's own check for duplicates skips a mapping that has a `<<`.
                if key.id != "scalar" or key.value in values:
                    cause = (
                        f"duplicate key {key.value!r}" if key.id == "scalar" else "a key must be plain text"
                    )
                    raise MarkedYAMLError(None, None, cause, key.start_mark)
                key.tag = key.tag if key.tag == f"{_TAG}merge" else f"{_TAG}str"
                values[key.value] = value
            children = values.values()
        queue += [(child, (*parents, node)) for child in children]
