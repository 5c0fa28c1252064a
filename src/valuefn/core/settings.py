"""Frozen, validated settings that read the same from Python, a flag, a TOML file or a run folder."""

import dataclasses
import json
import pkgutil
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Self, dataclass_transform

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from valuefn.errors import InputError, unknown

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]


def _as_items(value: Any) -> Any:
    if isinstance(value, str):
        return value.split("/")
    return [value] if np.isscalar(value) else value


Several = BeforeValidator(_as_items)
"""Marks a tuple field that also takes one value, or text such as `8/8/4`."""

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class _Validated(type):
    """Makes each class a frozen dataclass whose complaints are `InputError`s."""

    def __new__(cls, *args: Any, kw_only: bool = False) -> "_Validated":
        return super().__new__(cls, *args)

    def __init__(cls, *args: Any, kw_only: bool = False) -> None:
        super().__init__(*args)
        dataclass(cls, frozen=True, kw_only=kw_only, config=_CONFIG)  # type: ignore[arg-type]

    def __call__(cls, *args: Any, **values: Any) -> Any:
        names = [field.name for field in _fields(cls)]
        for name in values.keys() - names:
            raise unknown(f"{getattr(cls, 'name', cls.__name__)} setting", name, names)
        try:
            return super().__call__(*args, **values)
        except ValidationError as error:
            raise _explain(error, names) from None


def _fields(settings: Any) -> list[dataclasses.Field[Any]]:
    """The fields in the order of the constructor's arguments."""
    return sorted(dataclasses.fields(settings), key=lambda field: field.kw_only is True)


def _explain(error: ValidationError, names: list[str]) -> InputError:
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ").rstrip(".")
    if not first["loc"] or isinstance(first.get("ctx", {}).get("error"), InputError):
        return InputError(f"{reason}.")
    place = first["loc"][0]
    name = names[place] if isinstance(place, int) and place < len(names) else place
    return InputError(f"Bad value {first['input']!r} for {name}: {reason[0].lower()}{reason[1:]}.")


class Settings(metaclass=_Validated):
    """Subclasses are frozen dataclasses. Fields are checked, and converted from text, on creation."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**{**self.values(), **changes})

    def fill(self, **defaults: Any) -> Self:
        """A copy in which these defaults stand for the fields that exist and are None."""
        values = self.values()
        return self.replace(**{k: v for k, v in defaults.items() if k in values and values[k] is None})

    def values(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in _fields(self)}

    def to_json(self) -> dict[str, Any]:
        return {name: _plain(value) for name, value in self.values().items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Settings):
        return value.to_json()
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


class Choice(Settings):
    """One of a family of alternatives, such as the methods, that users pick by `name`.

    A family is a direct subclass that sets `family` and `built_in`. A subclass with a new `name` joins it.
    """

    family: ClassVar[str]
    name: ClassVar[str]
    built_in: ClassVar[Mapping[str, str]]
    """Each name's class, as `module:Class`. It is imported when it is first needed."""
    added: ClassVar[dict[str, type]]
    """The user's own members."""

    def __init_subclass__(cls) -> None:
        if "family" in vars(cls):
            cls.added = {}
        if "name" in vars(cls) and cls.built_in.get(cls.name) != f"{cls.__module__}:{cls.__name__}":
            cls.added[cls.name] = cls

    @classmethod
    def names(cls) -> list[str]:
        return list({**cls.built_in, **cls.added})

    @classmethod
    def named(cls, name: str) -> Callable[..., Self]:
        """The member with this name."""
        if name not in cls.names():
            raise unknown(cls.family, name, cls.names())
        return cls.added.get(name) or pkgutil.resolve_name(cls.built_in[name])

    @classmethod
    def parse(cls, given: "str | Mapping[str, Any] | Choice") -> Self:
        """Read `name:key=value,...`, or a mapping with a `name`, as `to_json` gives."""
        if isinstance(given, cls):
            return given
        if isinstance(given, str):
            name, _, options = given.partition(":")
            values = parse_pairs(options.split(",") if options else [])
        elif isinstance(given, Mapping):
            values = dict(given)
            name = str(values.pop("name", ""))
        else:
            raise InputError(f"{given!r} is not a {cls.family}. Give a name or a settings object.")
        return cls.named(name.strip().lower().replace("_", "-"))(**values)

    @classmethod
    def every_setting(cls) -> set[str]:
        """The names of the settings that any member of the family has."""
        return {field.name for name in cls.names() for field in _fields(cls.named(name))}

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **super().to_json()}

    def __str__(self) -> str:
        return spelled(self.name, self.values())


def spelled(name: str, settings: Mapping[str, Any]) -> str:
    """`name:key=value,...`"""
    options = ",".join(f"{k}={_text(v)}" for k, v in settings.items() if v is not None)
    return f"{name}:{options}" if options else name


def _text(value: Any) -> str:
    if isinstance(value, tuple) and value and isinstance(value[0], tuple):
        return ";".join(map(_text, value))
    if isinstance(value, tuple):
        return "/".join(map(_text, value if len(set(value)) > 1 else value[:1]))
    return f"{value:g}" if isinstance(value, float) else str(value)


def parse_pairs(pairs: list[str]) -> dict[str, Any]:
    """Read `key=value` texts into a mapping."""
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"{pair!r} should have the form key=value.")
        values[key.strip()] = parse_value(value.strip())
    return values


def parse_value(text: str) -> Any:
    """A number, a truth value, null or a list if the text spells one, and otherwise the text."""
    lowered = text.lower()
    try:
        return json.loads("null" if lowered == "none" else lowered if lowered in ("true", "false") else text)
    except json.JSONDecodeError:
        return text


def convert(name: str, value: Any, kind: Any) -> Any:
    """Check one loose value, such as a function's argument, against a type such as `Count`."""
    try:
        return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python(value)
    except ValidationError as error:
        raise InputError(f"Bad value {value!r} for {name}: {error.errors()[0]['msg'].lower()}.") from None
