"""The YAML of the DurableWorkerPool that serves an app. Pure."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from durable_pools.errors import StartupError
from durable_pools.runner.messages import Manifest
from durable_pools.wire.limits import MAX_LIMITS, by_name
from durable_pools.wire.names import DEFAULT

# A worker may not import the operator, so a test holds these to the pool's schema.
MAX_NAMES = 200  # of steps, and again of workflows
MAX_NAME_LENGTH = 200
_MAX_POOL_NAME_LENGTH = 63
_POOL_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")

_PLAIN_TEXT = re.compile(r"[A-Za-z]([\w./:@-]*\w)?", re.ASCII)
_YAML_WORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolOptions:
    """What the user has chosen. None leaves it to the app, the image's name or the default."""

    app: str
    image: str
    name: str | None = None
    broker: str | None = None
    namespace: str | None = None
    partition: str | None = None


def pool_file(served: Manifest, options: PoolOptions) -> str:
    """Raises StartupError if no pool could hold the app."""
    names = {"steps": served.steps, "workflows": sorted(x["name"] for x in served.registrations)}
    place = {
        "broker": options.broker or DEFAULT,
        "namespace": options.namespace or _only(served, "namespace", "--engine-namespace"),
        "partition": options.partition or _only(served, "partition", "--partition"),
    }
    lines = [
        "apiVersion: durablepools.dev/v1alpha1",
        "kind: DurableWorkerPool",
        "metadata:",
        f"  name: {_scalar(_pool_name(options))}",
        "spec:",
        *(f"  {field}: {_scalar(value)}" for field, value in place.items() if value != DEFAULT),
        *(line for field, each in names.items() for line in _name_list(field, each)),
        *_limits(served),
        "  worker:",
        f"    image: {_scalar(options.image)}",
        f"    app: {_scalar(options.app)}",
    ]
    return "".join(f"{line}\n" for line in lines)


def _pool_name(options: PoolOptions) -> str:
    repository = options.image.partition("@")[0].rpartition("/")[2].partition(":")[0]
    name = re.sub("[^a-z0-9]+", "-", repository.lower()) if options.name is None else options.name
    if len(name) > _MAX_POOL_NAME_LENGTH or not _POOL_NAME.fullmatch(name):
        raise StartupError(
            f"a pool cannot be named {name!r}: give --name up to {_MAX_POOL_NAME_LENGTH} "
            "lower-case letters and digits, with any hyphens between them"
        )
    return name


def _only(served: Manifest, part: str, flag: str) -> str:
    """A pool overrides the namespace and the partition in an app's code, so it must repeat them."""
    values = served.address[part] or [DEFAULT]
    if len(values) > 1:
        raise StartupError(
            f"the app's workers differ in their {part} ({', '.join(values)}), and a pool serves "
            f"one: choose it with {flag}"
        )
    return values[0]


def _name_list(field: str, names: list[str]) -> list[str]:
    if len(names) > MAX_NAMES:
        raise StartupError(
            f"the app has {len(names)} {field}, and a pool serves up to {MAX_NAMES}: divide them "
            f"between pools, with --{field} and --name"
        )
    if len(longest := max(names, key=len, default="")) > MAX_NAME_LENGTH:
        raise StartupError(
            f"a pool's names have up to {MAX_NAME_LENGTH} characters: shorten {longest[:40]}..."
        )
    return [f"  {field}:", *(f"    - {_scalar(name)}" for name in names)] if names else []


def _limits(served: Manifest) -> Iterator[str]:
    """With these, the operator keeps to the limits from the start, before any pod has run."""
    by_step = {step: served.limits.get(step, ()) for step in served.steps}
    limits = by_name(limit for each in by_step.values() for limit in each)
    if len(limits) > MAX_LIMITS:
        raise StartupError(
            f"the app has {len(limits)} limits, and a pool lists up to {MAX_LIMITS}: divide its "
            "steps between pools, with --steps and --name"
        )
    if limits:
        yield "  limits:  # from the code, whose values these override"
    for name, limit in sorted(limits.items()):
        steps = (_scalar(step) for step, own in by_step.items() if limit in own)
        yield f"    - name: {_scalar(name)}"
        yield "      steps:"
        yield from (f"        - {step}" for step in steps)
        if limit.concurrency:
            yield f"      concurrency: {limit.concurrency}"
        if limit.rate:
            yield f"      rate: {limit.rate}"


def _scalar(text: str) -> str:
    """Quoted if YAML might read it as anything but this text. A JSON string is valid YAML."""
    is_plain = _PLAIN_TEXT.fullmatch(text) and text.lower() not in _YAML_WORDS
    return text if is_plain else json.dumps(text, ensure_ascii=False)
