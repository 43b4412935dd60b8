"""Constraints between settings, such as `head <= 2 * hidden`. They are parsed, and never run as code."""

import ast
import functools
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tcup.errors import InputError
from tcup.spec.messages import suggestion

_MAX_LENGTH = 300
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_GRAMMAR = (
    *_OPERATORS,
    *(ast.Compare, ast.BoolOp, ast.And, ast.Or, ast.Not, ast.BinOp, ast.UnaryOp),
    *(ast.Name, ast.Attribute, ast.Load, ast.Constant),
)
_WORDS = {"true": True, "false": False, "null": None}
_HELP = "write a comparison of settings, numbers and quoted text, with + - * / %, and, or, not"


class Constraint:
    def __init__(self, text: str, settings: Collection[str]) -> None:
        """`settings` are the dotted names that trials have. The end of one will do, if no other has it."""
        self.text, self._tree = text, _parse(text)
        self._names = {name: self._resolve(name, settings) for name in _names(self._tree)}
        if not self._names:
            raise InputError(f"constraints: {text!r} names no setting")

    def _resolve(self, name: str, settings: Collection[str]) -> str:
        found = [name] if name in settings else [each for each in settings if each.endswith(f".{name}")]
        if len(found) > 1:
            raise InputError(f"constraints: in {self.text!r}, {name} could be {' or '.join(found)}")
        if not found:
            known = settings if "." in name else dict.fromkeys(each.rpartition(".")[2] for each in settings)
            cause = f"no setting is called {name!r}{suggestion(name, known)}; text needs quotes"
            raise InputError(f"constraints: in {self.text!r}, {cause}")
        return found[0]

    def holds(self, settings: Mapping[str, Any]) -> bool:
        """It does not apply to a trial that lacks a setting which it needs, such as one of another branch."""
        try:
            return bool(self._value(self._tree, settings))
        except KeyError:
            return True
        except ArithmeticError:
            return False
        except TypeError:
            shown = ", ".join(
                f"{name} is {type(settings.get(name)).__name__}" for name in self._names.values()
            )
            raise InputError(f"constraints: {self.text!r} needs numbers, but {shown}") from None

    def _value(self, node: ast.expr, settings: Mapping[str, Any]) -> Any:
        value = functools.partial(self._value, settings=settings)
        match node:
            case ast.Constant():
                return node.value
            case ast.BoolOp():
                return (all if isinstance(node.op, ast.And) else any)(map(value, node.values))
            case ast.Compare():
                sides = list(map(value, [node.left, *node.comparators]))
                return all(_OPERATORS[type(op)](*sides[i : i + 2]) for i, op in enumerate(node.ops))
            case ast.UnaryOp(op=ast.Not()):
                return not value(node.operand)
            case ast.UnaryOp() | ast.BinOp():
                operands = [node.operand] if isinstance(node, ast.UnaryOp) else [node.left, node.right]
                numbers = list(map(value, operands))
                if not all(isinstance(each, int | float) for each in numbers):
                    raise TypeError
                return _OPERATORS[type(node.op)](*numbers)
        name = ast.unparse(node)
        return _WORDS[name] if name in _WORDS else settings[self._names[name]]


def _parse(text: str) -> ast.expr:
    if len(text) > _MAX_LENGTH:
        raise InputError(f"constraints: {text:.40}... is past the limit of {_MAX_LENGTH} characters")
    try:
        tree = ast.parse(" ".join(text.splitlines()).strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError):
        raise InputError(f"constraints: cannot read {text!r}; {_HELP}") from None
    is_test = isinstance(tree, ast.Compare | ast.BoolOp) or isinstance(getattr(tree, "op", None), ast.Not)
    if not is_test or not all(isinstance(node, _GRAMMAR) for node in ast.walk(tree)):
        raise InputError(f"constraints: cannot read {text!r}; {_HELP}")
    return tree


def _names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name | ast.Attribute):
        return [name for name in [ast.unparse(node)] if name not in _WORDS]
    return [name for child in ast.iter_child_nodes(node) for name in _names(child)]
