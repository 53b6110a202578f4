"""python -m tests.cluster images | up | down | demo | load FOLDER TAG
| (exec | with | with-no-pods) COMMAND..."""

import sys

from tests.cluster import engines, stages
from tests.cluster.kind import Cluster


def main(verb="", *command):
    engine = engines.choose()
    cluster = Cluster(engine)
    match verb:
        case "images":
            was_up = engine.is_up()
            stages.build_images(engine, [stages.OPERATOR, stages.EXAMPLE])
            return None if was_up else engine.stop()
        case "up":
            stages.build_images(engine, stages.EVERYTHING)
            return cluster.start(stages.EVERYTHING)
        case "down":
            return cluster.stop()
        case "exec" | "load" if not cluster.is_up():
            return "The cluster is not running. Start it with `make demo` or `make cluster-up`."
        case "exec":
            return cluster.run(*command)
        case "load" if len(command) == 2:
            folder, tag = command
            stages.build(engine, tag, folder)
            return cluster.load(tag)
        case "demo":
            stages.build_images(engine, stages.FOR_THE_DEMO)
            cluster.start(stages.FOR_THE_DEMO, for_tests=False)
            return cluster.run(sys.executable, "-m", "tests.demo")
        case "with":
            stages.build_images(engine, stages.EVERYTHING)
            with cluster.running(stages.EVERYTHING):
                return cluster.run(*command)
        case "with-no-pods":
            with cluster.running(()):
                cluster.run("kubectl", "taint", "nodes", "--all", "no-pods:NoSchedule")
                return cluster.run(*command)
    return __doc__


try:
    sys.exit(main(*sys.argv[1:]))
except engines.NoCluster as error:
    sys.exit(str(error))
