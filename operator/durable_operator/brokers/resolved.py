"""A broker as its pools see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from durable_operator.brokers.grants import Denied, Granted, Undecided, Verdict
from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason
from durable_pools.queues.servers import QueueServer
from durable_pools.wire.names import Address


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerBinding:
    """Where the pools of one engine namespace find their work."""

    address: Address  # with the default partition
    endpoint: QueueServer  # without a login, if the operator makes the users
    other_channels: frozenset[str] = frozenset()  # the control channels granted besides its own

    @property
    def database(self) -> int:
        """The number of the database. It is 0 in a store that does not number them."""
        return self.endpoint.db


@dataclass(frozen=True, kw_only=True)
class ResolvedBroker:
    name: str
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    endpoints: Mapping[str, QueueServer | Problem] = field(default_factory=dict)  # if granted
    # Those that are granted, but whose databases will be decided in a moment.
    unplaced: frozenset[str] = frozenset()
    over_quota: Mapping[str, Problem] = field(default_factory=dict)
    problem: Problem | None = None  # why no namespace of it can be granted or denied

    @classmethod
    def missing(cls, name: str) -> "ResolvedBroker":
        message = f"There is no DurableBroker {name}. Create it, or change spec.broker."
        return cls(name=name, problem=Problem(reason=Reason.BROKER_NOT_FOUND, message=message))

    @classmethod
    def unusable(cls, name: str, problem: Problem) -> "ResolvedBroker":
        message = f"Broker {name} cannot be used: {problem.message}"
        return cls(name=name, problem=Problem(reason=Reason.BROKER_UNREACHABLE, message=message))

    def bind(self, namespace: str, asking: str) -> BrokerBinding | Denied | Undecided:
        """What a pool in the Kubernetes namespace `asking` gets for this engine namespace."""
        if self.problem:
            return Undecided(problem=self.problem)
        verdict = self.verdicts.get(namespace)
        if isinstance(verdict, Denied | Undecided):
            return verdict
        if not (isinstance(verdict, Granted) and asking in (verdict.grant.allow_from or ())):
            message = (
                f"Broker {self.name} does not grant the engine namespace {namespace} to the "
                f"Kubernetes namespace {asking}. Add {asking} to allowFrom under the name "
                f"{namespace} in its spec.namespaces, or change this pool's spec.namespace."
            )
            return Denied(problem=Problem(reason=Reason.NAMESPACE_NOT_GRANTED, message=message))
        endpoint = self.endpoints[namespace]
        if isinstance(endpoint, Problem):
            return Undecided(problem=endpoint)
        return BrokerBinding(
            address=verdict.address, endpoint=endpoint, other_channels=verdict.other_channels
        )

    def differences(self, other: "ResolvedBroker") -> set[str]:
        """The engine namespaces whose pools would get a different answer from `other`."""
        return {
            name
            for name in {*self.verdicts, *other.verdicts}
            if self.verdicts.get(name) != other.verdicts.get(name)
            or self.endpoints.get(name) != other.endpoints.get(name)
            or self.over_quota.get(name) != other.over_quota.get(name)
        }
