"""Whether an operator is leading. While none is, every status stays as it was last written."""

import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from durable_operator.model.problems import timestamp
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import BROKERS, Json, Kubectl, home_of

_CLOCK_TOLERANCE_SECONDS = 5
_RENEWAL_SECONDS = 4  # in which a leader renews its Lease, or a standby takes a free one


@dataclass(frozen=True, slots=True, kw_only=True)
class Stale:
    since: str | None  # None if the Lease does not say
    message: str


class LeaderCheck:
    """Reads the operator's Lease, so that the operator need not keep writing to each pool."""

    def __init__(self, cluster: Kubectl) -> None:
        self._cluster = cluster
        self._home: str | None = None
        self._abandoned: Json | None = None  # a Lease's spec that was seen not to change
        self._said: str | None = None

    def leader(self, pool: Json) -> str | Stale:
        """The leader's identity, if there is one. Raises Refusal if the Lease cannot be read."""
        self._home = home = self._home or self._find_home(pool)
        spec = self._cluster.lease(home)
        if _is_recent(spec):
            return str(spec["holderIdentity"])
        # The user's clock may be wrong, so a Lease is abandoned only if it also does not change.
        for _ in range(0 if spec == self._abandoned else _RENEWAL_SECONDS):
            time.sleep(1)
            if (later := self._cluster.lease(home)) != spec and later.get("holderIdentity"):
                return str(later["holderIdentity"])
        self._abandoned = spec
        renewed = spec.get("renewTime")
        since = renewed and timestamp(datetime.fromisoformat(renewed).timestamp())
        state = f"has been stale since {since}" if since else "is stale"
        return Stale(
            since=since,
            message=f"No operator is leading, so nothing scales, and the status {state}. Jobs may "
            f"be waiting. See: kubectl get pods -n {home}",
        )

    def staleness(self, pool: Json) -> Stale | None:
        """If the Lease cannot be read, it says so on stderr, and returns None."""
        try:
            found = self.leader(pool)
        except Refusal as refusal:
            self.warn(f"cannot tell whether an operator keeps the status up to date: {refusal}")
            return None
        return found if isinstance(found, Stale) else None

    def warn(self, message: str) -> None:
        """Does not repeat the last warning."""
        if message != self._said:
            print(f"warning: {message}", file=sys.stderr, flush=True)
        self._said = message

    def _find_home(self, pool: Json) -> str:
        """A tenant may read no broker, but the chart lets it read the operator's own binding.

        That names the operator's namespace, and only a cluster's administrator can write it.
        """
        try:
            return home_of(self._cluster.get(BROKERS, pool["spec"]["broker"]))
        except Refusal:
            binding = self._cluster.get("clusterrolebindings", "durable-operator")
        for subject in binding.get("subjects", ()):
            if subject["kind"] == "ServiceAccount":
                return str(subject["namespace"])
        raise Refusal("the ClusterRoleBinding durable-operator names no service account.")


def _is_recent(spec: Json) -> bool:
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return False
    age = (datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])).total_seconds()
    return -_CLOCK_TOLERANCE_SECONDS < age < int(spec.get("leaseDurationSeconds", 0))
