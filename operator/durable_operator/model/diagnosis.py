"""Why a pod is not working, as far as its status tells, and why one cannot be made."""

import re
from typing import Any

from durable_operator.model.problems import Problem, safe_excerpt
from durable_operator.reasons import Reason

Json = dict[str, Any]

# The kubelet's own reasons.
_PULL_FAILED = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_START_FAILED = (
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "StartError",
)
_END_NOT_SEEN = ("ContainerStatusUnknown", "Unknown")

# After its reason, the scheduler lists what it has tried in order to make room.
_SCHEDULERS_ATTEMPTS = re.compile(r" (no new claims to deallocate|preemption:).*", re.DOTALL)

_HANDLER_MISSING_EXIT_CODE = 3  # of `durable-pools run`
_SIGKILL_EXIT_CODE = 137
_LOG_TAIL_BYTES = 2048  # of a failed container's log, which the kubelet keeps as its message
_MAX_QUOTE_CHARS = 500


def last_termination(container: Json) -> Json:
    """The container's latest end, if the kubelet really saw one and did not just assume it."""
    for state in ("state", "lastState"):
        ended: Json = container.get(state, {}).get("terminated", {})
        if ended.get("containerID") and ended.get("reason") not in _END_NOT_SEEN:
            return ended
    return {}


def problem_of_pod(pod: str, status: Json) -> Problem | None:
    for condition in status.get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition.get("reason") == "Unschedulable":
            why = _SCHEDULERS_ATTEMPTS.sub("", condition.get("message", ""))
            return Problem(
                reason=Reason.UNSCHEDULABLE,
                message=f"No node can take a pod: {why} Unless a node autoscaler is adding one, "
                "add nodes, or change spec.worker.resources or spec.podTemplate.",
            )
    for container in (
        *status.get("initContainerStatuses", ()),
        *status.get("containerStatuses", ()),
    ):
        if not container.get("ready") and (problem := _problem_of_container(pod, container)):
            return problem
    return None


def _problem_of_container(pod: str, container: Json) -> Problem | None:
    name = container["name"]
    waiting = container.get("state", {}).get("waiting", {})
    ended = last_termination(container)
    if waiting.get("reason") in _PULL_FAILED:
        return Problem(
            reason=Reason.IMAGE_PULL_FAILED,
            message=f"The image {container['image']} cannot be pulled. Check its name, and "
            f"imagePullSecrets in spec.podTemplate. {waiting.get('message', '')}",
        )
    for state in (waiting, ended):
        if state.get("reason") in _START_FAILED:
            why = state.get("message", state["reason"])
            return Problem(
                reason=Reason.INVALID_POD_TEMPLATE,
                message=f"Container {name} cannot be started: {why}. Fix spec.worker, "
                "spec.podTemplate or the image.",
            )
    if not ended.get("exitCode"):
        return None
    last_line = _last_line(ended.get("message", ""))
    if name == "worker" and ended["exitCode"] == _HANDLER_MISSING_EXIT_CODE:
        return Problem(
            reason=Reason.HANDLER_MISSING,
            message=f"The image cannot serve this pool: {last_line}. Fix spec.steps, "
            "spec.workflows or the image.",
        )
    # The runtime can miss the kernel's notice of an OOM kill, and then reports only the signal.
    is_oom = ended.get("reason") == "OOMKilled"
    if is_oom or ended["exitCode"] == _SIGKILL_EXIT_CODE:
        how = "ran out of memory (OOMKilled)" if is_oom else "was killed (code 137), as by OOM"
        return Problem(
            reason=Reason.RUNNER_CRASHING,
            message=f"Container {name} of pod {pod} {how}. Raise "
            "spec.worker.resources.limits.memory, or lower spec.concurrency.",
        )
    return Problem(
        reason=Reason.RUNNER_CRASHING,
        message=f"Container {name} of pod {pod} exited with code {ended['exitCode']}: "
        f"{safe_excerpt(last_line, _MAX_QUOTE_CHARS)}.",
        logs_command=f"kubectl logs {pod} -c {name}{_previous(container)}",
    )


def _previous(container: Json) -> str:
    """A container that has ended only once, and has not been started again, has no previous log."""
    return " --previous" if "terminated" in container.get("lastState", {}) else ""


def _last_line(message: str) -> str:
    _, line_break, line = message.strip().rpartition("\n")
    if not line_break and len(message.encode(errors="replace")) >= _LOG_TAIL_BYTES:
        # The kubelet may have cut off the start of this line. Its first word could then be the
        # end of a URL, with a password that can no longer be recognised.
        return line.partition(" ")[2]
    return line.removeprefix("durable-pools: ")


def creation_problem(refusal: str) -> Problem:
    """`refusal` is the API server's message about a Deployment or its pods."""
    if "quota" in refusal:  # Kubernetes gives a quota's refusal no code of its own
        return Problem(
            reason=Reason.QUOTA_EXCEEDED,
            message=f"A quota refuses the pods: {refusal}. Raise the quota, or change "
            "spec.worker.resources.",
        )
    return Problem(
        reason=Reason.INVALID_POD_TEMPLATE,
        message=f"Kubernetes refuses the pods: {refusal}. Fix spec.podTemplate or spec.worker.",
    )
