"""The events of runs that belong to no tenant, picked out of the engine's control messages."""

from collections.abc import AsyncIterator

from durable_pools.wire.control import events_in
from durable_pools.wire.messages import Json
from durable_pools.wire.names import DEFAULT

_MOST_RUNS = 100_000  # of tenants, that are remembered


async def tenantless_events(control: AsyncIterator[Json]) -> AsyncIterator[Json]:
    """Only a run's own events name its tenant, and its steps' do not. So the step events of a
    tenant's run are given too, until one of the run's own has been seen.
    """
    tenants_runs: dict[str, None] = {}  # oldest first
    async for message in control:
        for event in events_in(message):
            if not isinstance(run_id := event.get("runId"), str):
                continue
            if event.get("namespace") not in (None, "", DEFAULT):
                tenants_runs[run_id] = None
                if len(tenants_runs) > _MOST_RUNS:
                    del tenants_runs[next(iter(tenants_runs))]
            elif run_id not in tenants_runs:
                yield event
