"""The dispatching side of a transport, and the tenant's."""

from durable_pools.client.dispatcher import Dispatcher
from durable_pools.client.errors import ClientError, MalformedReply, ReplyTimeout, RequestFailed
from durable_pools.client.health import GroupHealth, LiveWorker
from durable_pools.client.results import StepResult
from durable_pools.client.tenant import Client
from durable_pools.queues.errors import BrokerError

__all__ = [
    "BrokerError",
    "Client",
    "ClientError",
    "Dispatcher",
    "GroupHealth",
    "LiveWorker",
    "MalformedReply",
    "ReplyTimeout",
    "RequestFailed",
    "StepResult",
]
