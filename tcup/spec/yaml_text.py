"""YAML as people write it: `1e-3` is a number, `no` and `010` are not surprises, and keys are unique."""

import re
from typing import Any, ClassVar

import yaml

from tcup.errors import InputError

MAX_BYTES = 256 * 2**10
MAX_DEPTH = 32
MAX_VALUES = 50_000
"""With every alias written out."""

_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """PyYAML follows YAML 1.1. These are the plain scalars of YAML 1.2."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._extent: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _problem(f"nested deeper than the limit of {MAX_DEPTH} levels", mark)
        is_alias = self.check_event(yaml.AliasEvent)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._measure(node)
        elif node not in self._extent:
            raise _problem("an alias may not refer to a value that contains it", mark)
        return node

    def _measure(self, node: yaml.Node) -> None:
        children = [] if isinstance(node, yaml.ScalarNode) else node.value
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            children = [value for _, value in node.value]
        values = 1 + sum(self._extent[child][0] for child in children)
        depth = 1 + max((self._extent[child][1] for child in children), default=0)
        if values > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values and {MAX_DEPTH} levels"
            raise _problem(f"with its aliases written out, it is past the limit of {limits}", node.start_mark)
        self._extent[node] = values, depth


def _check_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _problem("a key must be plain text", key.start_mark)
        if key.tag != f"{_TAG}merge":
            key.tag = f"{_TAG}str"
        if key.value in seen:
            raise _problem(f"duplicate key {key.value!r}", key.start_mark)
        seen.add(key.value)


def _problem(cause: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=cause, problem_mark=mark)


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+(_[0-9]+)*",
    "float": r"[-+]?([0-9]+(_[0-9]+)*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor(f"{_TAG}int", lambda _, node: int(node.value))
for _kind in ("binary", "timestamp", "set", "omap", "pairs"):  # A spec has to be stored as JSON.
    del _Loader.yaml_constructors[_TAG + _kind]


def parse_yaml(text: str, origin: str) -> Any:
    """`origin` names the text in messages."""
    try:
        return yaml.load(text.replace("\N{NO-BREAK SPACE}", " "), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}:" if error.problem_mark and "\n" in text else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        if "'\\t'" in cause:
            cause = "YAML is laid out with spaces, and this line has a tab"
        raise InputError(f"{origin}:{line} {cause}") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise InputError(f"{origin}: not valid YAML: {str(error).splitlines()[0]}") from None
