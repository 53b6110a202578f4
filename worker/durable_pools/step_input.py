"""Reads the `--input` of `durable-pools send` and of `kubectl durable send`."""

import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from durable_pools.values.writing import encode
from durable_pools.wire.payloads import PayloadBounds, PayloadError

_BOUNDS = PayloadBounds()


def read_input(argument: str) -> Any:
    """Raises ValueError unless the value can reach the step exactly as it is written."""
    if argument == "@":
        raise ValueError("--input @ names no file: write it as in --input @order.json")
    source = argument.removeprefix("@")
    is_inline = source == argument
    what = "--input" if is_inline else f"--input {argument}"
    try:
        value = json.loads(argument if is_inline else _text_of(source), object_pairs_hook=_object)
        encode({"input": value}, _BOUNDS)
    except OSError as error:
        raise ValueError(f"{what} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{what} is not UTF-8 at line {line}: save it in that encoding") from None
    except json.JSONDecodeError as error:
        advice = _advice(argument) if is_inline else ""
        raise ValueError(f"{what} is not JSON: {_describe(error)}{advice}") from None
    except RecursionError:
        raise ValueError(f"{what} {_BOUNDS.too_deep()}") from None
    except PayloadError as error:
        raise ValueError(f"{what} {error}") from None
    return value


def _text_of(source: str) -> str:
    # A shell does not expand the ~ in @~/input.json. Path.expanduser can raise, and this cannot.
    path = Path(os.path.expanduser(source))  # noqa: PTH111
    with sys.stdin.buffer if source == "-" else path.open("rb") as file:
        data = file.read(_BOUNDS.max_bytes + 1)
    if len(data) > _BOUNDS.max_bytes:
        raise PayloadError(
            f"is over {_BOUNDS.max_bytes // 2**20} MiB: pass a reference to the data"
        )
    return data.decode(json.detect_encoding(data))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise PayloadError(f"has the key {key!r:.100} twice in one object: remove one")
    return found


def _describe(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return "it is empty"
    found = error.doc[error.pos : error.pos + 20]
    place = f"line {error.lineno}, column {error.colno}"
    return (
        f"{error.msg.removesuffix(' at')} at {place}, {f'before {found!r}' if found else 'its end'}"
    )


def _advice(argument: str) -> str:
    if os.path.isfile(argument):  # noqa: PTH113, since Path.is_file raises for a long name
        return f". To send that file, write --input @{argument}"
    return """. Put single quotes around it for the shell, as in '{"name": "Ada"}' or '"Ada"'"""
