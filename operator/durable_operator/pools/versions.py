"""Starts one pod of each new release of a pool with workflows, to learn their versions.

The engine takes a new run's version from a descriptor. At zero that is the placeholder's, which is
a copy of a pod's. Only the app's code knows its versions, so a new image has to run once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from durable_operator.model.objects import Json
from durable_operator.pools.admission import Admitted
from durable_operator.pools.fleet import Member

_COPY_SECONDS = 3  # in which the store copies a working pod's descriptor
_STATUS_FIELD = "workflowsReadFrom"


@dataclass(frozen=True, slots=True, kw_only=True)
class Described:
    template: str | None = None  # the digest of the pod template that the placeholders describe
    working_since: float | None = None  # a pod of a newer template

    @classmethod
    def from_status(cls, status: Json) -> "Described":
        return cls(template=status.get(_STATUS_FIELD))

    def to_status(self) -> Json:
        return {_STATUS_FIELD: self.template} if self.template else {}

    def is_outdated(self, admitted: Admitted) -> bool:
        access = admitted.access
        has_placeholders = bool(access.workflows) and access.layout.reads_heartbeat_keys
        return has_placeholders and admitted.template not in (None, self.template)

    def after(self, admitted: Admitted, fleet: Sequence[Member], now: float) -> "Described":
        if not (self.is_outdated(admitted) and describing(fleet)):
            return Described(template=self.template) if self.working_since else self
        since = self.working_since or now
        if now - since < _COPY_SECONDS:
            return Described(template=self.template, working_since=since)
        return Described(template=admitted.template)


def describing(fleet: Sequence[Member]) -> list[Member]:
    """The pods whose descriptors the placeholders may copy."""
    return [each for each in fleet if each.is_current and each.latest and not each.pod.candidate]
