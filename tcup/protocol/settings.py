"""Typed settings, and the JSON that they are stored as and sent to workers as."""

import functools
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python

from tcup.credentials import without_credentials
from tcup.errors import InputError
from tcup.protocol.secrets import SECRET_TYPES, keys_of, masked, types_in

MAX_DEPTH = 32
MAX_VALUES = 50_000

_NOT_FINITE = {".inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
"""JSON has no such numbers, so they are stored as text, in YAML's spelling."""


class Settings(BaseModel):
    """Typed, frozen, keyword-only settings that refuse unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        populate_by_name=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        ser_json_inf_nan="constants",
    )
    __slots__ = ("_json", "_written")  # Slots count in no comparison, and show in no dump.

    @model_validator(mode="wrap")
    @classmethod
    def _as_written(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """Complete each group from its default, and keep the values that the validators will convert."""
        if not isinstance(given, Mapping):
            return validate(given)
        written = dict(given)
        for key, field in _fields_by_key(cls).items():
            if isinstance(written.get(key), dict):
                written[key] = _completed(written[key], _default(field))
        numbers = {key: _with_numbers(written[key]) for key in _keys_with_floats(cls) & written.keys()}
        settings = validate(written | numbers)
        object.__setattr__(settings, "_written", written)
        return settings

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass's own `active` gives masks for secrets too."""
        super().__init_subclass__(**options)
        own = vars(cls).get("active")
        if own:
            cls.active = functools.wraps(own)(lambda self: masked(own(self), type(self)))  # type: ignore[method-assign]

    def __repr_str__(self, separator: str) -> str:
        return without_credentials(super().__repr_str__(separator))  # type: ignore[misc]

    def active(self) -> dict[str, Any]:
        """The settings that can change a result, as JSON values. Stages are shared by these."""
        values = self.model_dump(mode="json")
        for name, field in type(self).model_fields.items():
            if field.exclude and getattr(self, name) != field.default:  # No dump has it, but the stage does.
                values[name] = as_json(getattr(self, name))
        return dict(masked(values, type(self)))

    def stored(self) -> dict[str, Any]:
        """JSON that validates back to these settings, with masks for secrets. See `Stage.load_settings`."""
        return dict(masked(faithful_json(self), type(self)))


class FiniteSettings(Settings):
    """Settings that refuse infinities and NaN."""

    model_config = ConfigDict(allow_inf_nan=False)


@functools.lru_cache(maxsize=256)
def _fields_by_key(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {key: field for name, field in model.model_fields.items() for key in keys_of(model, name)}


@functools.lru_cache(maxsize=256)
def _keys_with_floats(model: type[BaseModel]) -> set[str]:
    """Where `.inf` is a number. Text stays text, and a group of settings sees to its own."""
    keys = set()
    for key, field in _fields_by_key(model).items():
        types = list(types_in(field.annotation))
        is_group = any(isinstance(kind, type) and issubclass(kind, Settings) for kind in types)
        if float in types or Any in types or not (is_group or str in types):
            keys.add(key)
    return set() if issubclass(model, FiniteSettings) else keys


def faithful_json(settings: BaseModel, section: str = "") -> dict[str, Any]:
    """JSON that validates back to the same settings, secrets included.

    It holds the values themselves if that works. If a validator would convert one of them a second time,
    it holds them as they were written.
    """
    if hasattr(settings, "_json"):
        return dict(settings._json)
    model = type(settings)
    for as_written in (False, True):
        form: dict[str, Any] = to_jsonable_python(_inputs(settings, as_written, section))  # Keys become text.
        try:
            again = model.model_validate(form)
            changed = _differences(settings, again)
        except ValidationError as error:
            changed = [".".join(map(str, problem["loc"][:1])) for problem in error.errors()]
        if not changed:
            if isinstance(settings, Settings):
                object.__setattr__(settings, "_json", form)
            return dict(form)
    raise InputError(
        f"{section}.{changed[0]}".strip(".") + ": would not reach a worker as it is, since it changes or is "
        "refused when it is read back from JSON. Write its value in the spec, or give it an exact type and a "
        "default that its validators leave alone"
    )


def _inputs(settings: BaseModel, as_written: bool, section: str) -> dict[str, Any]:
    """Every field under the key that a spec uses for it."""
    model, form = type(settings), as_json(settings.model_extra or {}, section)
    written = getattr(settings, "_written", {}) if as_written else {}
    dumped = {}
    with suppress(PydanticSerializationError):
        dumped = settings.model_dump(mode="json", by_alias=False, round_trip=True, warnings=False)
    for name, field in model.model_fields.items():
        keys, value = keys_of(model, name), getattr(settings, name)
        where, given = f"{section}.{keys[0]}".lstrip("."), [written[key] for key in keys if key in written]
        if isinstance(value, Settings):
            is_default = as_written and name not in settings.model_fields_set and value == field.default
            value = _inputs(field.default if is_default else value, as_written, where)
        elif given:
            value = given[0]
        elif as_written and (field.validate_default or model.model_config.get("validate_default")):
            value = _default(field)
        elif not isinstance(value, SECRET_TYPES):
            value = dumped.get(name, value)
        form[keys[0]] = as_json(value, where)
    return dict(form)


def _differences(first: Any, second: Any, name: str = "") -> list[str]:
    """The dotted names of the values that differ. A tuple equals a list, and a path its text."""
    if isinstance(first, int | float | str) and first == second:
        return []
    if isinstance(first, BaseModel):
        if type(first) is not type(second):
            return [name]
        others = dict(second)
        pairs = [(f"{name}.{key}".lstrip("."), value, others.get(key)) for key, value in first]
        return [found for key, one, other in pairs for found in _differences(one, other, key)]
    with suppress(InputError, ValueError):
        if as_json(first) == as_json(second):
            return []
    with suppress(ValueError, RuntimeError):  # Arrays have no single answer.
        if first == second:
            return []
    return [name]


def _default(field: FieldInfo) -> Any:
    """The default itself, since a copy of it has forgotten how it was written."""
    if field.default_factory and not field.default_factory_takes_validated_data:
        return field.get_default(call_default_factory=True)
    return field.default


def _completed(group: Any, default: Any) -> Any:
    """A group that is given in part takes its other values from `default`, unless that is of another kind."""
    if not isinstance(group, Mapping) or not isinstance(default, BaseModel):
        return group
    model, values = type(default), as_json(default)
    names = {key: name for name in model.model_fields for key in keys_of(model, name)}
    tags = {name for name, field in model.model_fields.items() if _is_one_word(field.annotation)}
    if any(key not in names or (key in tags and group[key] != getattr(default, key)) for key in group):
        return group
    missing = (default.model_fields_set | tags) - {names[key] for key in group}
    result = {key: value for key, value in values.items() if names.get(key) in missing}
    return result | {key: _completed(value, getattr(default, names[key])) for key, value in group.items()}


def _is_one_word(annotation: Any) -> bool:
    """Such a field tells the members of a union apart."""
    return get_origin(annotation) is Literal and len(get_args(annotation)) == 1


def as_json(value: Any, name: str = "", depth: int = 0) -> Any:
    """A value from Python or YAML as JSON values. Keys stay as they are. `name` is for messages."""
    if depth > MAX_DEPTH:
        raise InputError(f"{name:.80}: nested deeper than the limit of {MAX_DEPTH} levels")
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, SECRET_TYPES):
        value = value.get_secret_value()
    elif isinstance(value, BaseModel):
        value = _inputs(value, True, name) if hasattr(value, "_written") else faithful_json(value, name)
    elif hasattr(value, "tolist") and not isinstance(value, type):  # NumPy's and torch's numbers and arrays
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: as_json(each, f"{name}.{key}".lstrip("."), depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        if value[MAX_VALUES:]:
            raise InputError(f"{name}: longer than the limit of {MAX_VALUES:,} values")
        return [as_json(each, name, depth + 1) for each in value]
    if isinstance(value, set | frozenset):
        return sorted((as_json(each, name, depth + 1) for each in value), key=str)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("inf", ".inf").replace("nan", ".nan")
    try:
        return value if type(value) is float else to_jsonable_python(value)
    except (PydanticSerializationError, ValueError):
        raise NotJson(f"{name}: should be a value that JSON can hold, not a {type(value).__name__}") from None


class NotJson(InputError):
    """An object, such as a function or another tool's range, stands where a value should."""


def _with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_numbers(each) for each in value]
    return _NOT_FINITE.get(value, value) if isinstance(value, str) else value
