"""A worker's descriptor, which tells the engine what the worker can do."""

import json
import struct
from collections.abc import Callable, Iterable, Sequence

from durable_pools.wire.messages import Json
from durable_pools.wire.names import DEFAULT, PLACEHOLDER, Address
from durable_pools.wire.payloads import dumps

# The engine assumes these of any worker of protocol 1. If a descriptor leaves one out, the engine
# suspends the runs that require it.
CAPABILITIES = (
    "saga",
    "signals",
    "search-attributes",
    "priority",
    "entities",
    "child-workflows",
    "singleton",
    "schedules",
    "continue-as-new",
    "queries",
    "cancellation",
)

MAX_CAPABILITIES = 32  # besides those, from the code and again from the pool
MAX_CAPABILITY_LENGTH = 100

# A placeholder descriptor is what the operator writes for a workflow whose pool has no pod. It has
# these fields of the last real descriptor, and that workflow's registrations.
_PLACEHOLDER_FIELDS = (
    *("runtime", "sdk", "protocol", "capabilities"),
    *("partition", "namespace", "startedAt"),
)
MAX_PLACEHOLDER_BYTES = 2**16  # of one workflow's. A larger one is neither written nor read.
_MAX_WORKFLOWS = 200  # as many as a pool may have


def checked_capabilities(words: Sequence[str]) -> tuple[str, ...]:
    """Raises ValueError. A pool passes its words to its pods with commas between them."""
    if isinstance(words, str) or len(words) > MAX_CAPABILITIES:
        raise ValueError(f"capabilities is a list of up to {MAX_CAPABILITIES} words, as in ['gpu']")
    for word in words:
        is_text = isinstance(word, str) and word.isprintable() and word == word.strip()
        if not (is_text and 0 < len(word) <= MAX_CAPABILITY_LENGTH) or "," in word:
            raise ValueError(
                f"a capability is up to {MAX_CAPABILITY_LENGTH} characters with no comma, "
                f"not {word!r:.200}"
            )
    return tuple(words)


def describe(
    instance: str,
    version: str,
    address: Address,
    steps: Sequence[str],
    registrations: Sequence[Json],
    started_ms: int,
    capabilities: Iterable[str] = (),
) -> Json:
    optional = {
        "registrations": list(registrations) or None,
        "partition": None if address.partition == DEFAULT else address.partition,
        "namespace": None if address.namespace == DEFAULT else address.namespace,
    }
    return {
        "instanceId": instance,
        "runtime": "python",
        "sdk": {"name": "durable-pools", "version": version},
        "protocol": {"version": 1, "range": [1, 1]},
        "capabilities": list(dict.fromkeys([*CAPABILITIES, *capabilities])),
        "workflows": sorted(registration["name"] for registration in registrations),
        "steps": sorted(steps),
        **{key: value for key, value in optional.items() if value is not None},
        "startedAt": started_ms,
    }


def split_by_group(descriptor: Json, groups: Callable[[str], Iterable[str]]) -> dict[str, Json]:
    """For each group, a descriptor that lists only the names which are queued under it."""
    lists = [key for key in ("steps", "workflows", "registrations") if key in descriptor]
    parts: dict[str, Json] = {}
    for key in lists:
        for entry in descriptor[key]:
            for group in groups(entry["name"] if key == "registrations" else entry):
                part = parts.setdefault(group, descriptor | {each: [] for each in lists})
                part[key].append(entry)
    return parts


def placeholder_descriptors(data: bytes) -> dict[str, bytes]:
    """A placeholder descriptor for each workflow in a real descriptor, by the workflow's name.

    A tenant can write anything under a descriptor's key, so unreadable data gives an empty result.
    """
    try:
        descriptor = json.loads(data)
        kept = {key: descriptor[key] for key in _PLACEHOLDER_FIELDS if key in descriptor}
        own = {"instanceId": PLACEHOLDER, **kept, "steps": []}
        if len(dumps(own)) > MAX_PLACEHOLDER_BYTES:
            return {}
        lists = {key: descriptor[key] for key in ("workflows", "registrations")}
        parts = split_by_group(lists, lambda name: [name])
        texts = {name: dumps(own | parts[name]) for name in list(parts)[:_MAX_WORKFLOWS]}
        return {name: text for name, text in texts.items() if len(text) <= MAX_PLACEHOLDER_BYTES}
    except (ValueError, TypeError, KeyError, RecursionError):
        return {}


def descriptor_hash(descriptor: Json) -> str:
    """The hash by which the engine notices that a descriptor has changed.

    It is like FNV-1a over UTF-16, but both bytes of a code unit go in before one multiplication.
    """
    canonical = {key: descriptor[key] for key in ("instanceId", "runtime", "sdk", "protocol")}
    for key in ("capabilities", "workflows", "steps"):
        canonical[key] = sorted(set(descriptor[key]), key=_utf16)
    if "registrations" in descriptor:
        canonical["registrations"] = _sorted_set(map(_registration, descriptor["registrations"]))
    canonical |= {key: descriptor.get(key) for key in ("partition", "namespace", "startedAt")}

    value = 0xCBF29CE484222325
    for high, low in struct.iter_unpack("BB", _utf16(dumps(canonical).decode())):
        value = ((value ^ low ^ high) * 0x100000001B3) % 2**64
    return f"{value:016x}"


def _registration(entry: Json) -> Json:
    canonical = {key: entry.get(key) for key in ("name", "version", "group", "requires", "origin")}
    if canonical["requires"] is not None:
        canonical["requires"] = sorted(set(entry["requires"]), key=_utf16)
    if "onError" in entry:
        canonical["onError"] = _sorted_set(
            {"code": route.get("code"), "workflow": route["workflow"]} for route in entry["onError"]
        )
    return canonical


def _sorted_set(entries: Iterable[Json]) -> list[Json]:
    by_text = {_utf16(dumps(entry).decode()): entry for entry in entries}
    return [by_text[text] for text in sorted(by_text)]


def _utf16(text: str) -> bytes:
    """Bytes that sort as JavaScript sorts the string."""
    return text.encode("utf-16-be")
