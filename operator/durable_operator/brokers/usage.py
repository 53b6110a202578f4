"""What a broker's status, its Events and its pools say of the namespaces' memory and queues."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from durable_operator.api.broker import BrokerStatus, NamespaceStatus, UnservedQueue
from durable_operator.brokers.databases import Placement
from durable_operator.brokers.grants import Granted
from durable_operator.brokers.occupancy import BrokerUsage, MemoryUse
from durable_operator.model.objects import DurableBroker, Json
from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason

_MAX_NAMED = 10  # namespaces in one message
_MAX_UNSERVED_WARNINGS = 5


def recorded_usage(broker: DurableBroker) -> BrokerUsage:
    """What the status says, so that a new leader lets nobody go before it has measured."""
    status = broker.status
    listed = status.get("namespaces", ())
    memory = None
    if "usedBytes" in status:
        memory = MemoryUse(used=status["usedBytes"], maximum=status.get("maxBytes", 0))
    return BrokerUsage(
        memory=memory,
        bytes_by_namespace={x["name"]: x["usedBytes"] for x in listed if "usedBytes" in x},
        over_quota=frozenset(each["name"] for each in listed if each.get("overQuota")),
        unserved=tuple(UnservedQueue(**each) for each in status.get("unservedQueues", ())),
    )


def current_usage(measured: BrokerUsage | None, broker: DurableBroker) -> BrokerUsage:
    """What the store has measured, and from the status whatever it has not measured yet."""
    recorded = recorded_usage(broker)
    if measured and measured.unserved is None:
        return replace(measured, unserved=recorded.unserved)
    return measured or recorded


def usage_status(
    usage: BrokerUsage, placements: Mapping[str, Placement], granted: Mapping[str, Granted]
) -> Json:
    """The fields of the status that only a Redis has."""
    namespaces = [
        NamespaceStatus(
            name=name,
            database=placement.database,
            assigned=placement.is_assigned or None,
            owner_uid=placement.owner_uid,
            used_bytes=usage.bytes_by_namespace.get(name),
            max_bytes=granted[name].grant.max_bytes if name in granted else None,
            over_quota=name in usage.over_quota or None,
        )
        for name, placement in sorted(placements.items())
    ]
    fields = BrokerStatus(
        namespaces=namespaces,
        used_bytes=usage.memory.used if usage.memory else None,
        max_bytes=usage.memory.maximum or None if usage.memory else None,
        unserved_queues=[x for x in usage.unserved or () if x.namespace in placements] or None,
    ).to_manifest()
    del fields["observedGeneration"]
    return fields


def over_quota_problem(granted: Granted, is_held: bool) -> Problem:
    """For the namespace's pools. It has no figure, or each measurement would rewrite them all."""
    grant = granted.grant
    if grant.max_memory:
        cause = f"uses more than its maxMemory of {grant.max_memory}"
        fix = "raise its maxMemory"
    else:
        cause = "uses more than its share of Redis, which is filling up"
        fix = "raise Redis's maxmemory"
    if is_held:
        effect = (
            "Its engine can add no task until its backlog has drained. With the code from "
            "`kubectl durable connect` its runs wait, and without that they fail"
        )
    else:
        effect = "The operator does not make its engine's login, so nothing stops it filling Redis"
    return Problem(
        reason=Reason.OVER_QUOTA,
        message=f"The namespace {grant.name} {cause}. {effect}. Check that pools serve all of its "
        f"steps, give them more pods, or {fix}.",
    )


def over_quota_summary(problems: Mapping[str, Problem]) -> Problem | None:
    """For the broker's own condition."""
    if len(problems) <= 1:
        return next(iter(problems.values()), None)
    names = ", ".join(sorted(problems)[:_MAX_NAMED])
    return Problem(
        reason=Reason.OVER_QUOTA,
        message=f"{len(problems)} namespaces use more of Redis's memory than they may, such as "
        f"{names}. status.namespaces has the figures, and the Events have the fixes.",
    )


def unserved_warnings(
    queues: Collection[UnservedQueue], placements: Mapping[str, Placement]
) -> Iterator[Problem]:
    for each in [x for x in queues if x.namespace in placements][:_MAX_UNSERVED_WARNINGS]:
        own = placements[each.namespace].database
        if each.database != own:
            fix = (
                f"They are in database {each.database}, and the namespace is in {own}. Give its "
                "engine the db in its Secret."
            )
        else:
            fix = "Add it to a pool's spec.steps or spec.workflows, or correct the workflow."
            if each.nearest:
                fix = f"The nearest name that is served is {each.nearest}. {fix}"
        yield Problem(
            reason=Reason.QUEUE_UNSERVED,
            message=f"Jobs of {each.name} wait in the namespace {each.namespace}, and nothing "
            f"serves them. {fix}",
        )
