"""Everything that spans pools: each broker's monitor, grants, users, engine Secrets and status."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from durable_operator.api.crds import BROKER
from durable_operator.broker.monitor import Monitor
from durable_operator.cluster.cache import Cache
from durable_operator.cluster.children import Children, NameTaken
from durable_operator.cluster.client import ApiError
from durable_operator.cluster.reporter import Reporter
from durable_operator.cluster.vault import Vault
from durable_operator.cluster.work import Urgency, Work
from durable_operator.plan import broker_status, grants, users
from durable_operator.plan.admission import Admission, Admissions, Admitted, Site
from durable_operator.plan.connection import operator_endpoint, secrets_named
from durable_operator.plan.identity import Access, Installation
from durable_operator.plan.objects import Broker, Json, Key, Pool
from durable_operator.plan.problems import Problem
from durable_pools.queues.redis.endpoint import Endpoint


@dataclass(frozen=True)
class Tools:
    """What a leader works with."""

    installation: Installation
    cache: Cache
    vault: Vault
    work: Work
    children: Children
    reporter: Reporter
    tasks: asyncio.TaskGroup
    may_write: Callable[[], bool]


class Sites:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._admissions = Admissions(tools.installation)
        self._pod_accesses = users.PodAccesses(tools.installation)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._secret_problems: dict[Key, Problem] = {}
        self._pools: dict[Key, Pool] = {}
        self.monitors: dict[str, Monitor] = {}
        self.admissions: dict[Key, Admission] = {}
        self._pending: set[str] = set()  # brokers of which nothing can be said yet
        self.settled = True  # False while a write is outstanding

    def refresh(self, now: float) -> None:
        cache, vault = self._tools.cache, self._tools.vault
        brokers = {b.name: b for b in cache.brokers.items.values() if b.meta.deleted is None}
        unread = {n for n, b in brokers.items() if not vault.has_looked_for(secrets_named(b.spec))}
        endpoints = {name: operator_endpoint(b.spec, vault.data) for name, b in brokers.items()}
        for name in (self.monitors.keys() | brokers.keys()) - unread:
            self._tend_monitor(name, brokers.get(name), endpoints.get(name))
        pending = unread | {name for name, each in self.monitors.items() if not each.has_looked}

        servers = {name: monitor.names for name, monitor in self.monitors.items()}
        tenancies = grants.resolve(brokers.values(), cache.namespaces.items.values(), servers)
        sites = {name: Site(b, endpoints[name], tenancies[name]) for name, b in brokers.items()}
        admissions = self._admissions.admit(cache.pools.items.values(), sites, vault.data)
        changed = [k for k, each in admissions.items() if each != self.admissions.get(k)]
        cache.mark(*(admissions if pending != self._pending else changed))
        self.admissions, self._pending = admissions, pending
        cache.mark(
            *(key for key, pool in cache.pools.items.items() if pool != self._pools.get(key))
        )
        self._pools = dict(cache.pools.items)

        accesses: dict[str, set[Access]] = defaultdict(set)
        pools = (each.access for each in admissions.values() if isinstance(each, Admitted))
        for access in (*pools, *self._pod_accesses.of(cache.pods.items.values(), sites, now)):
            accesses[access.broker].add(access)
        self.settled = True
        for name in sites.keys() - pending:
            self._serve(sites[name], accesses[name], now)

    def is_current(self, pool: Pool) -> bool:
        """Whether its admission is for this very spec, on a broker that has been looked at."""
        return self._pools.get(pool.meta.key) == pool and pool.spec.broker not in self._pending

    def _tend_monitor(
        self, name: str, broker: Broker | None, endpoint: Endpoint | Problem | None
    ) -> None:
        tools, settings = self._tools, None
        if broker and isinstance(endpoint, Endpoint):
            prefix = (
                tools.installation.user_prefix(name) if broker.spec.isolation == "ACL" else None
            )
            settings = (endpoint, broker.spec.transport, prefix)
        if name in self.monitors and self.monitors[name].settings != settings:
            del self.monitors[name]
            self._tasks.pop(name).cancel()
        if settings and name not in self.monitors:
            self.monitors[name] = Monitor(*settings, tools.cache, tools.may_write)
            self._tasks[name] = tools.tasks.create_task(self.monitors[name].run())

    def _serve(self, site: Site, accesses: set[Access], now: float) -> None:
        tools, broker = self._tools, site.broker
        monitor, others = self.monitors.get(broker.name), []
        if monitor:
            engines = list(users.engines(site, tools.cache.namespaces.items, tools.installation))
            wanted = users.pool_users(accesses, tools.installation) | {
                e.name: e.user for e in engines
            }
            # A pool that cannot be read may need a user that would look like an orphan.
            monitor.want_users(wanted, sweep=not tools.cache.pools.unreadable)
            others = [*monitor.node_problems, *self._engine_secrets(broker, engines)]
        problem = monitor.problem if monitor else site.endpoint
        assert not isinstance(problem, Endpoint)
        facts = monitor.survey.facts if monitor and monitor.survey else None
        status, events = broker_status.describe(site, problem, facts, others, now)
        self.settled &= tools.reporter.status(tools.cache.brokers, broker.meta, status)
        for event in events:
            tools.reporter.event(BROKER.kind, broker.meta, event)

    def _engine_secrets(self, broker: Broker, engines: list[users.Engine]) -> list[Problem]:
        tools, problems = self._tools, []
        wanted: dict[Key, Json] = {}
        for engine in engines:
            if wanted.setdefault(key := Key.of(engine.secret), engine.secret) is not engine.secret:
                message = f"Two namespaces name the engine Secret {key}. Give each its own."
                problems.append(Problem("EngineSecretNotMade", message))
        for key, manifest in wanted.items():
            home = tools.cache.namespaces.items[Key("", key.namespace)]
            if not tools.children.has_secret(manifest) and home.meta.deleted is None:
                problems += filter(None, [self._secret_problems.get(key)])
                self.settled &= key in self._secret_problems
                tools.work.submit(f"Secret {key}", Urgency.CHILDREN, partial(self._write, manifest))
        for key, secret in tools.cache.secrets.items.items():
            if secret.meta.owner == broker.meta.uid and key not in wanted:
                self.settled = False
                delete = partial(tools.children.delete, tools.cache.secrets, secret.meta)
                tools.work.submit(f"Secret {key}", Urgency.CHILDREN, delete)
        return problems

    async def _write(self, manifest: Json) -> None:
        key = Key.of(manifest)
        try:
            await self._tools.children.write_secret(manifest)
        except (NameTaken, ApiError) as error:
            if isinstance(error, ApiError) and error.status not in (403, 422):
                raise
            message = f"{str(error).rstrip('.')}. Clear the way, or name another engineSecret."
            self._secret_problems[key] = Problem("EngineSecretNotMade", message)
        else:
            self._secret_problems.pop(key, None)
