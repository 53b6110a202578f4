"""What is known of each release that has had a working pod.

It is kept in the status, so that a new release can be compared with one whose pods have all gone.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from durable_operator.api.rollout import ServedRelease, ServedStep
from durable_operator.model.objects import Json
from durable_operator.pools.fleet import Member
from durable_operator.pools.outcomes import NO_OUTCOMES, Outcomes
from durable_operator.scaling.signals import PodState
from durable_pools.wire.input_fields import size_of

_RECENT_CALLS = 200  # a step's failures are a moving count over about this many calls
_MAX_FIELDS_CHARS = 2**15  # of all of one release's steps, to keep the status small


@dataclass(frozen=True, slots=True, kw_only=True)
class Served:
    releases: Mapping[str, ServedRelease] = field(default_factory=dict)  # by revision

    @classmethod
    def from_status(cls, status: Json) -> "Served":
        found = map(ServedRelease.model_validate, status.get("servedReleases", ()))
        return cls(releases={each.revision: each for each in found})

    def steps_of(self, revision: str | None) -> dict[str, ServedStep]:
        release = self.releases.get(revision or "")
        return {each.step: each for each in release.steps or ()} if release else {}

    def only(self, revisions: Collection[str | None]) -> "Served":
        return Served(releases={k: v for k, v in self.releases.items() if k in revisions})

    def after(
        self,
        revision: str,
        steps: Sequence[str],
        fleet: Sequence[Member],
        outcomes: Mapping[str, Outcomes],
    ) -> "Served":
        """`fleet` and `outcomes` are those of the release's own pods."""
        # A pod that is only Ready will not do: it may go before its heartbeat has been read.
        works = any(m.state is PodState.WORKING and (m.latest or not steps) for m in fleet)
        if not (works or (outcomes and revision in self.releases)):
            return self
        known = self.steps_of(revision)
        room = _MAX_FIELDS_CHARS
        records = []
        for name in steps:
            record = known.get(name) or ServedStep(step=name)
            beats = (member.heartbeats[name] for member in fleet if name in member.heartbeats)
            fields = next((each.input_fields for each in beats), None)
            # They can change within a revision, as when its image is built again under one tag.
            is_changed = list(fields or ()) != record.input_fields
            if fields is not None and is_changed and size_of(fields) <= room:
                record = record.model_copy(update={"input_fields": list(fields)})
            room -= size_of(record.input_fields or ())
            records.append(_counted(record, outcomes.get(name, NO_OUTCOMES)))
        release = ServedRelease(revision=revision, steps=records or None)
        return Served(releases={**self.releases, revision: release})


def _counted(record: ServedStep, new: Outcomes) -> ServedStep:
    if not new.ended:
        return record
    calls = record.calls + new.ended
    kept = min(calls, _RECENT_CALLS)
    failures = round((record.failures + new.failures) * kept / calls, 2)
    if (kept, failures) == (record.calls, record.failures):
        return record
    return record.model_copy(update={"calls": kept, "failures": failures})
