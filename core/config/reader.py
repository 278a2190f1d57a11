"""Checks a parsed table against a dataclass, and words what is wrong."""

import dataclasses
import math
import types
from collections.abc import Iterable
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

T = TypeVar("T")

KIND_NAMES = {
    str: "text in quotes",
    bool: "true or false, without quotes",
    int: "a whole number above 0, without quotes",
    float: "a number above 0, without quotes",
    tuple: 'a list, such as ["a", "b"]',
    dict: 'a table, such as { NAME = "value" }',
}


class ConfigError(Exception):
    """A setting is wrong. The message names the place and the likely fix."""


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    by_folded = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def read_table(cls: type[T], table: Any, where: str) -> T:
    if not isinstance(table, dict):
        raise ConfigError(f"{where} must be a table, not {_describe(table)}.")
    fields = {field.name.rstrip("_"): field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    values = {}
    for key, value in table.items():
        place = f"{where}.{key}" if where else key
        if key not in fields:
            raise ConfigError(f"unknown key {place}. {_suggest(key, fields)}")
        values[fields[key].name] = _read_value(fields[key].type, value, place)
    for key, field in fields.items():
        if key not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise ConfigError(f'{where}.{key} is required. Add the line: {key} = "..."')
    try:
        return cls(**values)
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def _suggest(key: str, fields: dict[str, dataclasses.Field[Any]]) -> str:
    for section, field in fields.items():
        if dataclasses.is_dataclass(field.type) and key in field.type.__annotations__:
            return f"It belongs under [{section}]."
    if match := closest(key, fields):
        return f"Did you mean {match}?"
    return f"The keys here are {', '.join(fields)}."


def _read_value(kind: Any, value: Any, place: str) -> Any:
    options = get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)
    options = tuple(option for option in options if option is not type(None))
    for option in options:
        origin, arguments = get_origin(option) or option, get_args(option)
        if dataclasses.is_dataclass(origin):
            return read_table(option, value, place)
        if origin is tuple and isinstance(value, list):
            return tuple(_read_value(arguments[0], v, f"{place}[{i}]") for i, v in enumerate(value))
        if origin is dict and isinstance(value, dict):
            return {k: _read_value(arguments[1], v, f"{place}.{k}") for k, v in value.items()}
        if _fits(origin, arguments, value):
            return value
    wanted = " or ".join(_kind_name(option) for option in options)
    raise ConfigError(f"{place} must be {wanted}; it is {_describe(value)}.")


def _fits(origin: Any, arguments: tuple[Any, ...], value: Any) -> bool:
    if origin is Literal:
        return value in arguments
    if origin in (int, float):
        return type(value) in (int, origin) and 0 < value < math.inf
    return type(value) is origin


def _kind_name(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return " or ".join(f'"{choice}"' for choice in get_args(kind))
    return KIND_NAMES[get_origin(kind) or kind]


def _describe(value: Any) -> str:
    # Text is not echoed: it may be a secret pasted in the wrong place.
    names: dict[type, str] = {str: "other text", list: "a list", dict: "a table"}
    return names.get(type(value)) or str(value).lower()
