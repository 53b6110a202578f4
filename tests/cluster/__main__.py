"""python -m tests.cluster images | test-images | up | down | demo | load FOLDER TAG
| (exec | with | with-no-node) COMMAND..."""

import sys

from tests.cluster import backends, stages, tools
from tests.support.node import node

_FIRST_RELEASE = (stages.FIRST_OPERATOR, stages.FIRST_TESTS)
EVERYTHING = (*stages.FOR_THE_DEMO, stages.PROVIDER, stages.TESTS, *_FIRST_RELEASE)
FOR_THE_TESTS = ("redis", "redis-7", "valkey", "prometheus", "postgres")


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
        case "test-images":
            return stages.build_images(backend, EVERYTHING)
        case "up":
            return stages.start(backend, EVERYTHING)
        case "down":
            return stages.stop(backend)
        case "exec" if backend.is_up():
            return stages.run_inside(backend, command)
        case "load" if backend.is_up() and len(command) == 2:
            return stages.load_folder(backend, *command)
        case "exec" | "load" if not backend.is_up():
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
