"""What a worker tells the engine that it can do."""

import json
import struct
from collections.abc import Callable, Iterable, Sequence

from durable_pools.wire.messages import Json
from durable_pools.wire.names import DEFAULT, PLACEHOLDER, Address
from durable_pools.wire.payloads import dumps

# What the engine assumes of a protocol 1 worker. With fewer, it parks runs that require one.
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

# What a placeholder copies from a real descriptor, besides its workflow's registrations.
_PLACEHOLDER_FIELDS = (
    *("runtime", "sdk", "protocol", "capabilities"),
    *("partition", "namespace", "startedAt"),
)
_MAX_PLACEHOLDER_BYTES = 2048  # of those fields
_MAX_WORKFLOWS = 200  # as many as a pool may have


def describe(
    instance: str,
    version: str,
    address: Address,
    steps: Sequence[str],
    registrations: Sequence[Json],
    started_ms: int,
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
        "capabilities": list(CAPABILITIES),
        "workflows": sorted(registration["name"] for registration in registrations),
        "steps": sorted(steps),
        **{key: value for key, value in optional.items() if value is not None},
        "startedAt": started_ms,
    }


def split_by_token(descriptor: Json, tokens: Callable[[str], Iterable[str]]) -> dict[str, Json]:
    """For each token, a descriptor that lists only the names which are queued under it."""
    lists = [key for key in ("steps", "workflows", "registrations") if key in descriptor]
    parts: dict[str, Json] = {}
    for key in lists:
        for entry in descriptor[key]:
            for token in tokens(entry["name"] if key == "registrations" else entry):
                part = parts.setdefault(token, descriptor | {each: [] for each in lists})
                part[key].append(entry)
    return parts


def placeholder_descriptors(data: bytes) -> dict[str, bytes]:
    """For each workflow in a worker's descriptor, the placeholder's, which describes it alone.

    A tenant can write anything in a descriptor's place. What cannot be read describes nothing.
    """
    try:
        descriptor = json.loads(data)
        kept = {key: descriptor[key] for key in _PLACEHOLDER_FIELDS if key in descriptor}
        own = {"instanceId": PLACEHOLDER, **kept, "steps": []}
        if len(dumps(own)) > _MAX_PLACEHOLDER_BYTES:
            return {}
        lists = {key: descriptor[key] for key in ("workflows", "registrations")}
        parts = split_by_token(lists, lambda name: [name])
        return {name: dumps(own | parts[name]) for name in list(parts)[:_MAX_WORKFLOWS]}
    except (ValueError, TypeError, KeyError, RecursionError):
        return {}


def descriptor_hash(descriptor: Json) -> str:
    """The engine's change detector. It is FNV-1a only for ASCII: both bytes share one multiply."""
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
