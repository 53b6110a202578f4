"""Has pydantic serialize a value, and finds what its JSON mode would hide.

Only JSON mode applies all of a model's serializers. But it writes null for a NaN and asterisks for
a secret, cuts off nanoseconds, and lets one key overwrite another. Python mode leaves such values
as they are, so the two results are compared.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime, time, timedelta
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr
from pydantic_core import PydanticSerializationError, SchemaSerializer, to_jsonable_python

from durable_pools.values.arrays import no_json_for
from durable_pools.values.problems import Unwritable, at_key

Convert = Callable[[Any], Any]  # makes plain JSON of any value, or raises Unwritable

_SECRETS = (Secret, SecretStr, SecretBytes)


def serialize(serializer: SchemaSerializer, value: Any, again: Any, convert: Convert) -> Any:
    """`again` is the same value with its own copy of each generator.

    The result may still have parts that `convert` must write or refuse.
    """
    # A warning would quote the value in the log.
    options: dict[str, Any] = {"by_alias": True, "warnings": False}
    unknown = []  # values that pydantic has no JSON for, such as arrays

    def fallback(part: Any) -> Any:
        unknown.append(part)
        return convert(part)

    try:
        try:
            as_json = serializer.to_python(value, mode="json", fallback=fallback, **options)
        except (TypeError, ValueError):
            convert(serializer.to_python(again, **options))  # which can name the path
            raise
        as_python = serializer.to_python(again, **options)
    except PydanticSerializationError as error:
        raise Unwritable(f"pydantic could not serialize it: {error}") from error
    is_exact = not unknown and as_python == as_json  # an array cannot be compared in this way
    return as_json if is_exact else _compared(as_python, as_json)


def scalar(value: Any) -> Any:
    """The JSON that pydantic has for a value such as a Decimal, a UUID, a path or a URL."""
    if isinstance(value, _SECRETS):
        raise Unwritable(
            f"a {type(value).__name__} would arrive as asterisks: leave it out, or call "
            "get_secret_value() if the engine may store it"
        )
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        raise no_json_for(value) from None


def _compared(as_python: Any, as_json: Any) -> Any:
    """`as_json`, with each part that pydantic wrote inexactly put back as it was."""
    if type(as_python) in (str, int, bool):
        return as_json
    if isinstance(as_python, float):
        return as_python if as_json is None and not math.isfinite(as_python) else as_json
    if isinstance(as_python, dict) and isinstance(as_json, dict):
        return _compared_objects(as_python, as_json)
    if isinstance(as_python, Iterator):
        as_python = list(as_python)
    if isinstance(as_json, list) and isinstance(as_python, list | tuple | set | frozenset | deque):
        if len(as_python) != len(as_json):
            return as_json
        if isinstance(as_python, set | frozenset):
            return as_python if _has_usual_items(as_python, as_json) else as_json
        pairs = enumerate(zip(as_python, as_json, strict=True))
        return [at_key(index, _compared, *pair) for index, pair in pairs]
    # A serializer of the model's own may have revealed the secret, or chosen a form for the time.
    is_inexact = isinstance(as_python, (*_SECRETS, datetime, time, timedelta))
    return as_python if is_inexact and as_json == to_jsonable_python(as_python) else as_json


def _compared_objects(as_python: dict[Any, Any], as_json: dict[str, Any]) -> Any:
    if all(type(key) is str for key in as_python):
        return {
            key: at_key(key, _compared, as_python[key], item) if key in as_python else item
            for key, item in as_json.items()
        }
    if len(as_python) != len(as_json):  # two keys have the same text, which `convert` will report
        return as_python
    pairs = zip(as_python.items(), as_json.items(), strict=True)
    compared = {}
    for (key, item), (json_key, json_item) in pairs:
        is_usual = json_key == _usual_key(key)
        compared[key if is_usual else json_key] = at_key(key, _compared, item, json_item)
    return compared


def _usual_key(key: Any) -> str | None:
    """The text that pydantic gives a key when the model has no serializer for it."""
    try:
        return str(next(iter(to_jsonable_python({key: None}))))
    except (TypeError, ValueError):
        return None


def _has_usual_items(as_python: Any, as_json: list[Any]) -> bool:
    """Whether the model has no serializer for this set's items, which come in any order."""
    usual = to_jsonable_python(as_python, inf_nan_mode="null", serialize_unknown=True)
    return sorted(map(repr, usual)) == sorted(map(repr, as_json))
