"""Converts between stored JSON and typed dataclasses, and validates the JSON as it is read."""

import json
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields, is_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.result import Location

T = TypeVar("T")
_Decoder = Callable[[Any], Any]

# The JSON types that are accepted for each simple annotation.
_JSON_TYPES: dict[Any, tuple[type, ...]] = {
    **{kind: (kind,) for kind in (str, int, bool, NoneType)},
    float: (float, int),
    Decimal: (str,),
    Path: (str,),
    Partition: (str,),
}
_CONVERTED = (Decimal, Path, Partition)


class DamagedFileError(DeclarationError, OSError):
    """A stored file is damaged, or was written by a newer version."""


@dataclass(frozen=True)
class _Versioned:
    version: int


class _MismatchError(ValueError):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []

    def __str__(self) -> str:
        return f"{'.'.join(reversed(self.path)) or 'its content'} {self.problem}"


def decode(
    kind: type[T],
    content: bytes | str,
    place: Location,
    *,
    version: int | None = 1,
    advice: str = "",
    upgrade: Callable[[Any], Any] | None = None,
) -> T:
    """Read a JSON object as the dataclass `kind`. Its `version` field must not be higher than `version`.

    With `version=None`, it needs no such field. Unknown fields are ignored, and missing ones need a default. A
    `ValueError` from `__post_init__` is reported as damage too. Messages never quote a value, as it may be sensitive.
    `upgrade` converts the JSON object of a lower version.
    """
    try:
        document = json.loads(content)
        if version is not None and _decoder(_Versioned)(document).version > version:
            raise DamagedFileError(f"{place} is from a newer ordeq-integrity; upgrade to read it")
        if upgrade and document["version"] < version:
            document = _upgraded(upgrade, document)
        value: T = _decoder(cast(Any, kind))(document)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise DamagedFileError(f"{place} is damaged ({error}); {advice or 'restore it from a backup'}") from None
    return value


def _upgraded(upgrade: Callable[[Any], Any], document: Any) -> Any:
    try:
        return upgrade(document)
    except (LookupError, TypeError, AttributeError):
        raise ValueError("a field is missing, or has another type") from None


def encode(value: Any, *, version: int = 1) -> bytes:
    """Return a dataclass as JSON that `decode` can read."""
    return json.dumps({"version": version} | _to_json(value), default=_to_json).encode()


def as_document(value: Any) -> dict[str, Any]:
    """Return a dataclass as `decode` finds it in JSON."""
    return dict(json.loads(json.dumps(value, default=_to_json)))


def timestamp(time: datetime | None = None) -> str:
    """Format a time, by default now, in UTC and with a fixed width. Such times sort correctly as text."""
    return (time or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="microseconds")


def _to_json(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return {name: getattr(value, name) for name in _field_names(value.__class__)} if is_dataclass(value) else str(value)


@cache
def _field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


@cache
def _decoder(hint: Any) -> _Decoder:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda value: value
    if hint is datetime:
        return _time
    if hint in _JSON_TYPES:
        return _simple(hint)
    if origin is Literal:
        return lambda value: value if value in arguments else _fail(f"is not one of {', '.join(map(str, arguments))}")
    if origin in (Union, UnionType):
        return _union([_decoder(each) for each in arguments])
    if is_dataclass(hint):
        return _dataclass(hint)
    return _collection(hint)


def _collection(hint: Any) -> _Decoder:
    """Return a decoder for a `dict[str, X]`, `Mapping`, `list[X]`, `Sequence` or `tuple[X, ...]`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if not arguments or (origin is tuple and arguments[-1] is not Ellipsis):
        raise TypeError(f"a field of type {hint} cannot be stored")
    if hasattr(origin, "items"):
        item = _decoder(arguments[1])
        return lambda value: {name: item(each) for name, each in _of_type(dict, value).items()}
    item, build = _decoder(arguments[0]), tuple if origin is tuple else list
    options = get_args(arguments[0]) if get_origin(arguments[0]) in (Union, UnionType) else arguments[:1]
    plain = {kind for option in options if option not in _CONVERTED for kind in _JSON_TYPES.get(option, ())}
    # Lists of keys are long, so values that need no conversion are checked all at once.
    return lambda value: build(value if plain.issuperset(map(type, _of_type(list, value))) else map(item, value))


def _fail(problem: str) -> Any:
    raise _MismatchError(problem)


def _of_type(kind: type, value: Any) -> Any:
    return value if type(value) is kind else _fail(f"is not of type {kind.__name__}")


def _simple(hint: Any) -> _Decoder:
    accepted, problem = _JSON_TYPES[hint], f"is not of type {hint.__name__}"
    if hint in _CONVERTED:
        return lambda value: hint(value) if type(value) in accepted else _fail(problem)
    return lambda value: value if type(value) in accepted else _fail(problem)


def _time(value: Any) -> datetime:
    try:
        time = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        raise _MismatchError("is not a time") from None
    return time if time.tzinfo else _fail("has no time zone")


def _union(decoders: list[_Decoder]) -> _Decoder:
    def convert(value: Any) -> Any:
        errors = []
        for decoder in decoders:
            try:
                return decoder(value)
            except _MismatchError as error:
                errors.append(error.with_traceback(None))
        raise errors[0]

    return convert


def _dataclass(kind: Any) -> _Decoder:
    hints = get_type_hints(kind)
    decoders = {field.name: _decoder(hints[field.name]) for field in fields(kind)}
    optional = {name for name, hint in hints.items() if NoneType in get_args(hint)}
    required = {field.name for field in fields(kind) if field.default is MISSING and field.default_factory is MISSING}

    def convert(data: Any) -> Any:
        values = {}
        for name, value in _of_type(dict, data).items():
            try:
                if name in decoders:
                    values[name] = None if value is None and name in optional else decoders[name](value)
            except _MismatchError as error:
                error.path.append(name)
                raise
        if missing := required - values.keys():
            _fail(f"has no {min(missing)}")
        try:
            # A class with its own JSON form, such as `Result`, is only validated here.
            return kind.from_dict(data) if hasattr(kind, "from_dict") else kind(**values)
        except KeyError as error:
            _fail(f"has no {error.args[0]}")

    return convert
