"""An earlier release's chart, operator and worker image, and their upgrade to this tree's."""

import secrets
from contextlib import ExitStack, closing, contextmanager

import redis

from tests.cluster import stages
from tests.e2e.team import Team, start_witness
from tests.support import chart, release
from tests.support.kube import run
from tests.support.redis_server import answers
from tests.support.waiting import until


class Installation:
    def __init__(self, kube, version, stack):
        self.kube, self.stack = kube, stack
        self.witness = start_witness(kube)
        self.image = stages.released(stages.TESTS, version)

    def team(self, name):
        """A tenant whose pools run the release's worker image."""
        name += secrets.token_hex(3)  # the witness keeps its records from an earlier run
        team = self.stack.enter_context(closing(Team(self.kube, self.witness, name)))
        team.defaults["worker"]["image"] = self.image
        return team

    def upgrade(self):
        """Returns once no operator of the earlier release is left."""

        def is_new():
            selector = "app.kubernetes.io/name=durable-operator"
            pods = self.kube.items("pods", chart.NAMESPACE, selector)
            return {pod["spec"]["containers"][0]["image"] for pod in pods} == {stages.OPERATOR}

        run(*chart.install_command())
        until(is_new, 90, every=0.5)


@contextmanager
def installed(kube, version):
    tag = stages.released(stages.OPERATOR, version).partition(":")[2]
    folder = release.source(version) / "charts" / "durable-pools"
    with ExitStack() as stack:
        installation = Installation(kube, version, stack)
        run(*chart.install_command(f"--set-string=operator.image.tag={tag}", folder=folder))
        stack.callback(chart.remove)
        chart.expose_redis()
        until(lambda: answers(redis.Redis(port=chart.REDIS_PORT)), what="the node port to open")
        yield installation


def stored(tenant, becomes_guarded=False):
    """What an upgrade must leave exactly as it is: the Deployments, Secrets and containers.

    A pool that becomes Guarded gets an annotation on its Deployment, which raises the generation.
    Its revision, which counts the changes to its pod template, must stay the same even so.
    """

    def version(metadata):
        revision = metadata["annotations"]["deployment.kubernetes.io/revision"]
        return revision if becomes_guarded else metadata["generation"]

    def by_name(plural, value):
        items = tenant.kube.items(plural, tenant.name)
        return {each["metadata"]["name"]: value(each) for each in items}

    return (
        by_name("deployments", lambda each: (version(each["metadata"]), each["spec"])),
        by_name("secrets", lambda each: (each["metadata"]["resourceVersion"], each["data"])),
        by_name("pods", lambda each: each["status"]["containerStatuses"][0]["containerID"]),
    )
