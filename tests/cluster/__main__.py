"""python -m tests.cluster images | up | down | demo | (exec | with | with-no-node) COMMAND..."""

import sys

from tests.cluster import backends, stages, tools
from tests.support.node import node

EVERYTHING = (*stages.FOR_THE_DEMO, stages.TESTS, stages.FIRST_OPERATOR, stages.FIRST_TESTS)
FOR_THE_TESTS = ("redis", "redis-7", "valkey", "prometheus")


def main(verb="", *command):
    backend = backends.choose()
    if verb in ("up", "demo", "with", "with-no-node"):
        # Nothing can be fetched from inside the local cluster's network.
        for group in ("clients", *(() if verb == "demo" else FOR_THE_TESTS)):
            tools.install(group)
        node()
    match verb:
        case "images":
            return stages.build_images(backend, [stages.OPERATOR, stages.EXAMPLE])
        case "up":
            return stages.start(backend, EVERYTHING)
        case "down":
            return stages.stop(backend)
        case "exec" if backend.is_up():
            return stages.run_inside(backend, command)
        case "exec":
            return "The cluster is not running. Start it with `make demo` or `make cluster-up`."
        case "demo":
            stages.start(backend, stages.FOR_THE_DEMO)
            return stages.run_inside(backend, [sys.executable, "-m", "tests.demo"])
        case "with" | "with-no-node":
            try:
                stages.start(backend, EVERYTHING if verb == "with" else (), nodes=verb == "with")
                return stages.run_inside(backend, command)
            finally:
                stages.stop(backend)
    return __doc__


try:
    sys.exit(main(*sys.argv[1:]))
except backends.NoCluster as error:
    sys.exit(str(error))
