"""Reading and setting a config's fields by dotted name, from text, JSON or Python values."""

import contextlib
import copy
import dataclasses
import numbers
import os
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeVar

from jaxseg.config.limits import check_range
from jaxseg.errors import UserError, unknown

Settings = TypeVar("Settings")

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_NOUNS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    types.NoneType: "none",
}


def flatten(config: Any) -> dict[str, Any]:
    """Every setting under its dotted name."""
    return {name: getattr(section, field.name) for name, section, field in _leaves(config)}


def override(config: Settings, changes: Mapping[str, Any]) -> Settings:
    """A copy of `config` with `changes`, every field checked against its type and range."""
    config = copy.deepcopy(config)
    leaves = {name: (section, field) for name, section, field in _leaves(config)}
    for name in changes:
        if name not in leaves:
            same_ending = [leaf for leaf in leaves if leaf.split(".")[-1] == name.split(".")[-1]]
            raise unknown("option", name, same_ending or leaves)
    for name, (section, field) in leaves.items():
        value = changes.get(name, getattr(section, field.name))
        value = _typed(name, value, typing.get_type_hints(type(section))[field.name])
        check_range(field, name, value)
        setattr(section, field.name, value)
    return config


def _leaves(section: Any, prefix: str = "") -> Iterator[tuple[str, Any, dataclasses.Field]]:
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            yield from _leaves(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, section, field


def _typed(name: str, value: Any, hint: Any) -> Any:
    try:
        return _convert(value, hint)
    except ValueError:
        raise UserError(f"{name} must be {_describe(hint)}, not {value!r}.") from None


def _convert(value: Any, hint: Any) -> Any:
    origin, options = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        # Text takes anything, so it is tried last; a literal "none" comes before None.
        for option in sorted(options, key=lambda kind: (kind is str, kind is types.NoneType)):
            with contextlib.suppress(ValueError):
                return _convert(value, option)
    elif origin is Literal:
        if value in options:
            return value
        if value is None and "none" in options:
            return "none"
    elif origin is tuple:
        items = _items(value)
        kinds = options[:1] * len(items) if options[-1] is ... else options
        return tuple(_convert(item, kind) for item, kind in zip(items, kinds, strict=True))
    elif origin is dict:
        pairs = value.items() if isinstance(value, dict) else _pairs(value)
        return {_convert(key, options[0]): _convert(item, options[1]) for key, item in pairs}
    else:
        return _scalar(value, hint)
    raise ValueError(value)


def _scalar(value: Any, kind: type) -> Any:
    word = str(value).lower()
    if kind is types.NoneType and word == "none":
        return None
    if kind is bool and word in _TRUTHS:
        return _TRUTHS[word]
    if kind is str and isinstance(value, str | os.PathLike | numbers.Integral):
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    is_number = kind in (int, float) and isinstance(value, str | numbers.Real)
    if is_number and (kind is float or float(word).is_integer()):
        return kind(float(word))
    raise ValueError(value)


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    if isinstance(value, list | tuple):
        return list(value)
    raise ValueError(value)


def _pairs(value: Any) -> list[list[str]]:
    return [[side.strip() for side in item.split("=", 1)] for item in _items(value)]


def _describe(hint: Any) -> str:
    origin, options = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe, options))
    if origin is Literal:
        return " or ".join(map(str, options))
    if origin is tuple:
        count = "a" if options[-1] is ... else f"a {len(options)}-item"
        return f"{count} comma-separated list (each {_describe(options[0])})"
    if origin is dict:
        return "comma-separated key=value pairs"
    return _NOUNS[hint]
