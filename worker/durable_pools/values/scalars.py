"""Which single values pydantic would accept as another type, with a guess at what was meant."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from durable_pools.values.schemas import Hooks, Option
from durable_pools.wire.payloads import MAX_SAFE_INTEGER

_DIGITS = re.compile(r"0|-?[1-9][0-9]{0,4000}")  # the one way in which an integer is written
_BELOW_A_MICROSECOND = re.compile(r"[.,][0-9]{6}[0-9]*[1-9]")
_MONTHS_OR_YEARS = re.compile(r"[-+]?P[0-9.,]*[1-9][0-9.,]*[YM]|[-+]?P0+Y[0-9.,]*[1-9][0-9.,]*M")
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_BOOLEAN_WORDS = ("0", "1", "f", "t", "n", "y", "no", "yes", "off", "on", "false", "true")
_TIMES = {"date": date, "datetime": datetime, "time": time, "timedelta": timedelta}
_CLASSES = {"int": int, "float": float, "bool": bool, "str": str, **_TIMES}


def could_be_result(option: Option, result: Any) -> bool:
    """Whether validating as this option can have given this result."""
    if option.kind == "literal":
        return any(type(each) is type(result) and each == result for each in _allowed(option))
    return type(result) is _CLASSES.get(option.kind, option.schema.get("cls"))


def could_take(option: Option, given: Any) -> bool:
    """False if this is a set of choices, and `given` is nothing like any of them."""
    if option.kind not in ("enum", "literal"):
        return True
    allowed = _allowed(option)
    is_choice = given in (*allowed, *(getattr(each, "value", each) for each in allowed))
    return is_choice or _as_choice(option, given) is not None


def is_deliberate(option: Option, given: Any, result: Any) -> bool:
    """Whether a validator of the whole model has, as far as one can tell, converted this value."""
    if Hooks.BEFORE_MODEL not in option.hooks:
        return False
    is_number = option.kind in ("int", "float") and isinstance(result, int | float)
    return option.kind in _TIMES or (is_number and float(given) != result)


def coercion(option: Option, given: Any, *, is_input: bool) -> str | None:
    """What is wrong with taking `given` as this type, if pydantic would do so regardless."""
    if Hooks.BEFORE in option.hooks:
        return None
    match option.kind:
        case "int":
            return _as_integer(given, is_input)
        case "float":
            return _as_float(given)
        case "decimal" if is_input:
            return _as_large_number(given)
        case "bool" if type(given) is not bool:
            if given in (0, 1) or (isinstance(given, str) and given.lower() in _BOOLEAN_WORDS):
                return f"expected true or false, got {_described(given)}"
        case "enum" | "literal":
            return _as_choice(option, given)
        case kind if kind in _TIMES:
            return _as_time(option, given)
    return None


def key_coercion(option: Option, key: Any, *, is_input: bool) -> str | None:
    """JSON's keys are all text, so there a number may be text too, if it is written plainly."""
    if not isinstance(key, str) or option.kind in _TIMES:
        return coercion(option, key, is_input=is_input)
    is_integer = "int" in (option.kind, option.schema.get("sub_type"))
    if (
        is_integer
        and Hooks.BEFORE not in option.hooks
        and _is_numeric(key)
        and not _DIGITS.fullmatch(key)
    ):
        return "expected a key that is an integer in its plain form, such as 7"
    return None


def _as_integer(given: Any, is_input: bool) -> str | None:
    if isinstance(given, str) and _DIGITS.fullmatch(given) and abs(int(given)) > MAX_SAFE_INTEGER:
        return None  # JavaScript has no other way to send it
    if type(given) is bool or _is_numeric(given):
        return f"expected an integer, got {_described(given)}"
    return _as_large_number(given) if is_input else None


def _as_large_number(given: Any) -> str | None:
    if isinstance(given, int | float) and abs(given) > MAX_SAFE_INTEGER:
        return "JavaScript has rounded this number, which is beyond 2^53: send its digits as text"
    return None


def _as_float(given: Any) -> str | None:
    if type(given) is bool or (_is_numeric(given) and given not in _NOT_FINITE):
        return f"expected a number, got {_described(given)}"
    if isinstance(given, int | Decimal):
        exact = Decimal(given)
        if exact.is_finite() and Decimal(repr(float(exact))) != exact:
            return "the number has more digits than a float holds: use Decimal or str"
    return None


def _as_choice(option: Option, given: Any) -> str | None:
    """Python holds that True equals 1, and pydantic also reads "1" as an integer's member."""
    allowed = [getattr(each, "value", each) for each in _allowed(option)]
    if any(each == given and isinstance(each, bool) == (type(given) is bool) for each in allowed):
        return None
    number = float(given) if _is_numeric(given) else given
    if any(isinstance(each, int | float) and each == number for each in allowed):
        return f"expected one of the type's own values, got {_described(given)} that resembles one"
    return None


def _as_time(option: Option, given: Any) -> str | None:
    if isinstance(given, int | float) or _is_numeric(given):
        has_unit = option.config.get("val_temporal_unit", "infer") != "infer"
        is_in_seconds = option.config.get("ser_json_timedelta") == "float"
        if not (is_in_seconds if option.kind == "timedelta" else has_unit):
            return "expected ISO 8601 text, since a number may mean seconds or milliseconds"
    elif isinstance(given, str) and _BELOW_A_MICROSECOND.search(given):
        return f"a {option.kind} holds nothing below a microsecond: round the value, or use str"
    elif isinstance(given, str) and _MONTHS_OR_YEARS.match(given):
        return "a month or a year has no fixed length: give the duration in days"
    return None


def _allowed(option: Option) -> list[Any]:
    return list(option.schema.get("expected") or option.schema["members"])


def _is_numeric(given: Any) -> bool:
    """Whether it is text that reads as a number."""
    if not isinstance(given, str | bytes):
        return False
    try:
        float(given)
    except ValueError:
        return False
    return True


def _described(given: Any) -> str:
    if type(given) is bool:
        return "a boolean"
    return "text" if isinstance(given, str | bytes) else "a number"
