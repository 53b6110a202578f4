"""Why a pod is not working, as far as its status tells, and why one cannot be made."""

from typing import Any

from durable_operator.model.problems import Problem

Json = dict[str, Any]

_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_CONFIG = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError", "StartError")
_HANDLER_MISSING = 3  # the worker's exit code
_KILLED = 137


def death_of(container: Json) -> Json:
    """The container's latest end, if the kubelet really saw one and did not assume it."""
    for state in ("state", "lastState"):
        ended: Json = container.get(state, {}).get("terminated", {})
        if ended.get("containerID") and ended.get("reason") not in (
            "ContainerStatusUnknown",
            "Unknown",
        ):
            return ended
    return {}


def trouble_of(pod: str, status: Json) -> Problem | None:
    for condition in status.get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition.get("reason") == "Unschedulable":
            why = condition.get("message", "").partition(" preemption:")[0]
            return Problem(
                "Unschedulable",
                f"No node can take a pod: {why} Unless a node autoscaler is adding one, add nodes, "
                "or change spec.worker.resources or spec.podTemplate.",
            )
    for container in (
        *status.get("initContainerStatuses", ()),
        *status.get("containerStatuses", ()),
    ):
        if not container.get("ready") and (problem := _container_trouble(pod, container)):
            return problem
    return None


def _container_trouble(pod: str, container: Json) -> Problem | None:
    name, waiting, ended = (
        container["name"],
        container.get("state", {}).get("waiting", {}),
        death_of(container),
    )
    if waiting.get("reason") in _PULL:
        return Problem(
            "ImagePullFailed",
            f"The image {container['image']} cannot be pulled. Check its name, and "
            f"imagePullSecrets in spec.podTemplate. {waiting.get('message', '')}",
        )
    for state in (waiting, ended):
        if state.get("reason") in _CONFIG:
            return Problem(
                "InvalidPodTemplate",
                f"Container {name} cannot be started: {state.get('message', state['reason'])}. "
                "Mend spec.worker, spec.podTemplate or the image.",
            )
    if not ended.get("exitCode"):
        return None
    last_line = ended.get("message", "").strip().rpartition("\n")[2].removeprefix("durable-pools: ")
    if name == "worker" and ended["exitCode"] == _HANDLER_MISSING:
        return Problem(
            "HandlerMissing",
            f"The image cannot serve this pool: {last_line}. Mend spec.steps, spec.workflows or "
            "the image.",
        )
    if ended.get("reason") == "OOMKilled" or ended["exitCode"] == _KILLED:
        # The runtime can miss the kernel's notice, and then reports only the signal.
        certain = ended.get("reason") == "OOMKilled"
        how = "ran out of memory (OOMKilled)" if certain else "was killed (code 137), as by OOM"
        return Problem(
            "RunnerCrashing",
            f"Container {name} of pod {pod} {how}. Raise "
            "spec.worker.resources.limits.memory, or lower spec.concurrency.",
        )
    return Problem(
        "RunnerCrashing",
        f"Container {name} of pod {pod} exited with code {ended['exitCode']}: {last_line[:500]}. "
        f"For the rest: kubectl logs {pod} -c {name} --previous",
    )


def creation_problem(failure: str) -> Problem:
    """`failure` is the API server's reason for refusing a Deployment or its pods."""
    if "quota" in failure:
        return Problem(
            "QuotaExceeded",
            f"A quota is in the way: {failure}. Raise it, or change spec.worker.resources.",
        )
    return Problem(
        "InvalidPodTemplate",
        f"Kubernetes refuses the pods: {failure}. Mend spec.podTemplate or spec.worker.",
    )
