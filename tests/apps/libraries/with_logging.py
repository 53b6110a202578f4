import logging.config
import os
import sys
import threading
from contextvars import copy_context

from durable_pools import Worker
from durable_pools.logs import add_step_ids

logging.config.dictConfig({"version": 1})
if os.getenv("OWN_HANDLER"):
    handler = logging.StreamHandler(sys.stdout)
    handler.addFilter(add_step_ids)
    logging.basicConfig(handlers=[handler], format="own [%(run_id)s] %(message)s", force=True)


class Printing(logging.Handler):
    def emit(self, record):
        if os.environ["HANDLER"] == "prints":
            print("own", record.getMessage())
        else:  # as a handler does that sends its records from a task
            line = f"own {record.getMessage()}\n"  # in one write, or the threads' lines would mix
            threading.Thread(target=copy_context().run, args=(sys.stdout.write, line)).start()


if os.getenv("HANDLER"):
    logging.basicConfig(handlers=[Printing()], force=True)
log = logging.getLogger("app")
worker = Worker()


@worker.step
def talk(ctx):
    print("printed", 1)
    print("unended", end="", file=sys.stderr)
    ctx.info("told", {"n": 1})
    log.info("logged", extra={"order": 7, "head": object, "level": "mine"})
    raise ValueError("it broke")
