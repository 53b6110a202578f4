"""When the operator beats for a pool's waiting steps, so that the engine does not time them out."""

from durable_operator.model.identity import Access
from durable_operator.pools.stages.observe import Observed
from durable_operator.pools.stages.size import Sized
from durable_operator.scaling.signals import PodState
from durable_pools.wire.status import Feature


def queues_to_beat_for(access: Access, observed: Observed, sized: Sized) -> tuple[str, ...]:
    """Only while pods are on their way or at work. A step's timeout should end any other wait."""
    observation = observed.observation
    if observation is None or not sized.decision.replicas or sized.decision.not_consuming:
        return ()
    working = [each for each in observed.fleet if each.state is PodState.WORKING]
    if any(each.latest and Feature.WAITING_BEATS in each.latest.features for each in working):
        return ()  # the workers send them
    states = {each.state for each in observed.fleet}
    is_blocked = sized.signals.refused or PodState.STUCK in states
    if is_blocked and states.isdisjoint([PodState.WORKING, PodState.STARTING]):
        return ()
    readings = observation.queues
    return tuple(q for q in access.task_queues() if readings[q].waiting or readings[q].delayed)
