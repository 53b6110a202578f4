"""The queues that a worker serves, and those that its replies go to."""

from collections.abc import Sequence
from dataclasses import replace

from durable_pools.errors import StartupError
from durable_pools.queues.jobs import Job, Message
from durable_pools.queues.layout import QUEUE_NAMES, Layout
from durable_pools.queues.layouts import layout_of
from durable_pools.runner.messages import Manifest
from durable_pools.settings import Settings
from durable_pools.supervisor.records import ServedName
from durable_pools.version import __version__
from durable_pools.wire.descriptor import describe
from durable_pools.wire.fairness import Path
from durable_pools.wire.limits import LimitOverride, effective_limits
from durable_pools.wire.messages import Json, Kind, now_ms
from durable_pools.wire.names import Address
from durable_pools.wire.send import batch_of


class Routes:
    def __init__(self, settings: Settings, manifest: Manifest, layout: Layout) -> None:
        self.layout = layout
        self._manifest = manifest
        self._capabilities = [*manifest.capabilities, *settings.capabilities]
        # The engine must not start runs at a candidate's version before it has been promoted.
        self._registrations = [] if settings.candidate else manifest.registrations
        self._queues = {kind: layout.queue(kind) for kind in QUEUE_NAMES}
        self.names: dict[str, ServedName] = {}  # by queue
        fair_by: dict[str, Path] = {}
        for name in _names(manifest):
            served = ServedName(name, layout.groups(name), is_workflow=name not in manifest.steps)
            for group in served.groups:
                served = self.names.setdefault(layout.task_queue(group), served)
                if name in manifest.fair_by:
                    fair_by[layout.task_queue(group)] = manifest.fair_by[name]
            if name in manifest.timeouts:
                served.timeouts[name] = manifest.timeouts[name]
            if served.name == name:
                served.batching = manifest.batching.get(name)
                served.input_fields = manifest.input_fields.get(name)
            elif served.batching or name in manifest.batching:
                raise ValueError(
                    f"{served.name} and {name} share a queue, so neither can be a batch"
                )
            else:  # A heartbeat has room for the fields of only one step.
                served.input_fields = None
        self.groups = {layout.task_queue(g): g for each in self.names.values() for g in each.groups}
        self.control_sources = {q: layout.control_sources(g) for q, g in self.groups.items()}
        others = {source.channel for each in self.control_sources.values() for source in each[1:]}
        workflows = [each["name"] for each in manifest.registrations]
        self.lease_options = replace(
            settings.lease_options,
            fair_by=fair_by,
            limit_scope=layout.limit_scope,
            rights=layout.worker_rights(manifest.steps, workflows),
            other_channels=others,
        )
        self.directives_key = layout.directives_key(_names(manifest))

    def apply_limits(self, overrides: Sequence[LimitOverride]) -> None:
        """Give each served name its limits: those in the code, with the pool's overrides."""
        steps: dict[ServedName, list[str]] = {}
        for step in self._manifest.steps:
            queue = self.layout.task_queue(self.layout.groups(step)[0])
            steps.setdefault(self.names[queue], []).append(step)
        for served, own in steps.items():
            served.limits = effective_limits(own, self._manifest.limits, overrides)

    def message(self, kind: Kind, payload: bytes) -> Message:
        return Message(kind, self._queues[kind], payload)

    def reply(self, job: Job, kind: Kind, payload: bytes) -> Message:
        """A reply goes to the engine, unless `durable-pools send` queued the job."""
        if batch := batch_of(payload):
            return Message(Kind.SEND_REPLY, self.layout.send_reply_queue(job.queue, batch), payload)
        return Message(kind, self._queues[kind], payload)

    def descriptor(self, instance: str) -> Json:
        registrations = [
            {**each, "group": self.layout.groups(each["name"])[0]} for each in self._registrations
        ]
        address, steps = self.layout.address, self._manifest.steps
        return describe(
            instance, __version__, address, steps, registrations, now_ms(), self._capabilities
        )


def layout_to_serve(settings: Settings, manifest: Manifest) -> Layout:
    try:
        return layout_of(_address(settings, manifest))
    except ValueError as error:  # the settings have been checked, but not what the app asks for
        raise StartupError(str(error)) from None


def _names(manifest: Manifest) -> list[str]:
    return [*manifest.steps, *(each["name"] for each in manifest.registrations)]


def _address(settings: Settings, manifest: Manifest) -> Address:
    for part, values in manifest.address.items():
        if len(values) > 1 and getattr(settings, part) is None:
            raise StartupError(
                f"the app's workers differ in their {part} ({', '.join(values)}), and a process "
                f"serves one: choose it with --{part}"
            )
    return settings.address({part: found[0] for part, found in manifest.address.items() if found})
