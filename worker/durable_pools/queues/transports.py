"""The implementation of each transport."""

from dataclasses import dataclass

from durable_pools.queues.bullmq.consumer import BullConsumer
from durable_pools.queues.bullmq.observer import BullObserver
from durable_pools.queues.bullmq.presence import BullPresence
from durable_pools.queues.consumer import Consumer
from durable_pools.queues.observer import Observer
from durable_pools.queues.presence import Presence


@dataclass(frozen=True)
class Transport:
    consumer: type[Consumer]
    presence: type[Presence]
    observer: type[Observer]


TRANSPORTS = {"bullmq": Transport(BullConsumer, BullPresence, BullObserver)}
