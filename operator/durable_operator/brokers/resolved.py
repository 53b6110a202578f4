"""A broker as its pools see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from durable_operator.brokers.grants import Denied, Granted, Undecided, Verdict
from durable_operator.model.problems import Problem
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.servers import QueueServer
from durable_pools.wire.names import Address


@dataclass(frozen=True, slots=True)
class Binding:
    """Where the pools of one engine namespace find their work."""

    address: Address  # with the default partition
    endpoint: QueueServer  # with no login where the operator makes the users

    @property
    def database(self) -> int:
        """Redis's number for it. A broker on PostgreSQL has only one."""
        return self.endpoint.db if isinstance(self.endpoint, Endpoint) else 0


@dataclass(frozen=True)
class ResolvedBroker:
    name: str
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    endpoints: Mapping[str, QueueServer | Problem] = field(default_factory=dict)  # if granted
    problem: Problem | None = None  # why nothing can be said of any namespace

    @classmethod
    def missing(cls, name: str) -> "ResolvedBroker":
        message = f"There is no DurableBroker {name}. Create it, or change spec.broker."
        return cls(name, problem=Problem("BrokerNotFound", message))

    @classmethod
    def unusable(cls, name: str, problem: Problem) -> "ResolvedBroker":
        message = f"Broker {name} cannot be used: {problem.message}"
        return cls(name, problem=Problem("BrokerUnreachable", message))

    def bind(self, namespace: str, asking: str) -> Binding | Denied | Undecided:
        """What a pool in the Kubernetes namespace `asking` gets for this engine namespace."""
        if self.problem:
            return Undecided(self.problem)
        verdict = self.verdicts.get(namespace)
        if isinstance(verdict, Denied | Undecided):
            return verdict
        if not (isinstance(verdict, Granted) and asking in (verdict.grant.allow_from or ())):
            message = (
                f"Broker {self.name} does not grant the engine namespace {namespace} to the "
                f"Kubernetes namespace {asking}. Add {asking} to allowFrom under the name "
                f"{namespace} in its spec.namespaces, or change this pool's spec.namespace."
            )
            return Denied(Problem("NamespaceNotGranted", message))
        endpoint = self.endpoints[namespace]
        if isinstance(endpoint, Problem):
            return Undecided(endpoint)
        return Binding(verdict.address, endpoint)

    def differences(self, other: "ResolvedBroker") -> set[str]:
        """The engine namespaces whose pools would be told something else by `other`."""
        return {
            name
            for name in {*self.verdicts, *other.verdicts}
            if self.verdicts.get(name) != other.verdicts.get(name)
            or self.endpoints.get(name) != other.endpoints.get(name)
        }
