"""Typed settings: an unknown key, a wrong type or a value out of range is an error."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias, TypeVar, overload

import msgspec
from msgspec import Meta

from seqtrain.util.errors import InputError

_FINITE = 1e30

Count = Annotated[int, Meta(ge=1, le=1 << 30)]
Natural = Annotated[int, Meta(ge=0, le=1 << 32)]
Positive = Annotated[float, Meta(gt=0, le=_FINITE)]
NonNegative = Annotated[float, Meta(ge=0, le=_FINITE)]
Share = Annotated[float, Meta(ge=0, le=1)]
BelowOne = Annotated[float, Meta(ge=0, lt=1)]

Table: TypeAlias = Mapping[str, Any]  # of TOML or JSON, before it is checked

T = TypeVar("T")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every section of a TOML file, and of the header of a model."""


@overload
def convert(value: object, kind: type[T]) -> T: ...
@overload
def convert(value: object, kind: object) -> Any: ...


def convert(value: object, kind: object) -> Any:
    """Check plain values against a type or an annotation, and build it from them."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).replace("`", "").partition(" - at $.")
        cause = re.sub(r"^Object contains unknown field", "unknown key", cause)
        cause = cause[0].lower() + cause[1:]
        raise InputError(f"{place}: {cause}" if place else cause) from None


def from_json(text: str, kind: type[T]) -> T:
    try:
        return convert(msgspec.json.decode(text), kind)
    except msgspec.DecodeError as error:
        raise InputError(str(error)) from None


def merged(*layers: Table) -> Table:
    """Merge nested tables, each overriding those before it. None stands for "not given"."""
    result: dict[str, object] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping):
                below = result.get(key)
                result[key] = merged(below if isinstance(below, Mapping) else {}, value)
            elif value is not None:
                result[key] = value
    return result


def as_recorded(options: Table) -> dict[str, Any]:
    """Give each option the value that it will read back as. Of one that JSON cannot hold, only the type is kept."""
    recorded = {}
    for name, value in options.items():
        try:
            recorded[name] = msgspec.json.decode(msgspec.json.encode(value, order="deterministic"))
        except TypeError:
            recorded[name] = type(value).__name__
    return recorded
