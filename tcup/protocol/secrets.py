"""Finds the secrets in a section of settings, to mask them for storage and to put them back for a stage.

A section is a tree of JSON values: as a spec has it, or as `Settings.stored` gives it.
"""

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any, Literal, get_args, get_origin

from pydantic import AliasChoices, BaseModel, Secret, SecretBytes, SecretStr

from tcup.credentials import MASK, is_secret_name, remember_secret, with_masked_passwords
from tcup.errors import InputError

SECRET_TYPES = (SecretStr, SecretBytes, Secret)

Model = type[BaseModel]

_last_seen: dict[Model, dict[str, Any]] = {}
"""Lets stored settings be compared with new ones, even where a validator would refuse a mask."""


def is_secret(key: str, model: Model) -> bool:
    return _secret_by_type(model).get(key, is_secret_name(key))


def masked(section: Any, model: Model) -> Any:
    return _replace(section, model, "", lambda name, value, mask: mask)


def unmasked(section: Any, model: Model, name: str, secrets: Mapping[str, Any] | None = None) -> Any:
    """The section `name` with each mask replaced from `secrets`, where that has it.

    Without `secrets`, it takes those that this process last saw for the model.
    """
    known = _last_seen.get(model, {}) if secrets is None else secrets

    def real(name: str, value: Any, mask: str) -> Any:
        secret = known.get(name, value)
        return secret if value in (MASK, with_masked_passwords(str(secret))) else value

    return _replace(section, model, name, real)


def from_environment(section: Any, model: Model, name: str) -> Any:
    """The section `name` with each mask replaced by its environment variable, which must be set."""

    def real(name: str, value: Any, mask: str) -> Any:
        if MASK not in str(value):
            return value
        variable = "TCUP_SECRET_" + re.sub(r"\W", "_", name).upper()
        secret = os.environ.get(variable, "")
        if not secret or MASK in secret or value not in (MASK, with_masked_passwords(secret)):
            whole = "its value" if value == MASK else "the whole URI that the sweep had"
            raise InputError(
                f"{name}: is a secret, so it was not stored; put {whole} in the variable {variable}"
            )
        remember_secret(secret)
        return secret

    return _replace(section, model, name, real)


def secrets_in(section: Any, model: Model, name: str) -> dict[str, Any]:
    """The secrets of the section `name`, by dotted name. Messages leave them out from now on."""
    found: dict[str, Any] = {}
    _replace(section, model, name, lambda name, value, mask: found.setdefault(name, value))
    for key, secret in found.items():
        if MASK not in str(secret):
            remember_secret(str(secret))
            _last_seen.setdefault(model, {})[key] = secret
    return found


def _replace(section: Any, model: Model, name: str, change: Callable[[str, Any, str], Any]) -> Any:
    """A copy in which `change(name, value, mask)` stands for each secret."""
    by_type = _secret_by_type(model)

    def walk(node: Any, name: str, secret: bool) -> Any:
        if isinstance(node, Mapping):
            # The secrets of two kinds of group are named apart, as the ranges of two branches are.
            group = f"{name}.{node['kind']}" if isinstance(node.get("kind"), str) else name
            return {key: child(str(key), value, group, secret) for key, value in node.items()}
        if isinstance(node, list):
            return [walk(value, f"{name}.{index}", secret) for index, value in enumerate(node)]
        if not isinstance(node, str) or not node:
            return node
        if secret:
            return change(name, node, MASK)
        mask = with_masked_passwords(node)
        return change(name, node, mask) if MASK in mask else node

    def child(key: str, value: Any, group: str, secret: bool) -> Any:
        is_markup = key.endswith("token") and isinstance(value, str) and re.fullmatch(r"<.*>|\[.*]", value)
        for part in key.split("."):
            secret = by_type.get(part, secret or (is_secret_name(part) and not is_markup))
        name = group if key == "one_of" else f"{group}.{key}".lstrip(".")
        if secret and type(value) is int and (by_type.get(key) or key.lower().endswith("password")):
            return change(name, value, MASK)  # Other numbers, such as `n_token`, are no secrets.
        return walk(value, name, secret)

    return walk(section, name, False)


@functools.lru_cache(maxsize=256)
def _secret_by_type(model: Model) -> dict[str, bool]:
    """The keys whose type settles it: a secret type is a secret, and a group or a fixed word is not."""
    settled: dict[str, bool] = {}
    models = [model]
    for each in models:
        for name, field in each.model_fields.items():
            types = list(types_in(field.annotation))
            classes = [kind for kind in types if isinstance(kind, type)]
            models += [kind for kind in classes if issubclass(kind, BaseModel) and kind not in models]
            if any(issubclass(kind, SECRET_TYPES) for kind in classes):
                settled |= dict.fromkeys(keys_of(each, name), True)
            elif str not in types and (
                Literal in types or any(issubclass(c, BaseModel | Enum) for c in classes)
            ):
                settled = dict.fromkeys(keys_of(each, name), False) | settled
            elif is_secret_name(name) and field.validation_alias:
                settled |= dict.fromkeys(keys_of(each, name), True)
    return settled


def types_in(annotation: Any) -> Iterator[Any]:
    """`list[int] | None` holds a union, list, int and NoneType."""
    yield get_origin(annotation) or annotation
    for argument in get_args(annotation):
        yield from types_in(argument)


@functools.lru_cache(maxsize=4096)
def keys_of(model: Model, name: str) -> list[str]:
    """What a spec may call a field: first its aliases, then its name."""
    alias = model.model_fields[name].validation_alias
    aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [each for each in (*aliases, name) if isinstance(each, str)]
