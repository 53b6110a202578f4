import logging.config
import os
import sys

from durable_pools import Worker
from durable_pools.logs import add_step_ids

logging.config.dictConfig({"version": 1})
if os.getenv("OWN_HANDLER"):
    handler = logging.StreamHandler(sys.stdout)
    handler.addFilter(add_step_ids)
    logging.basicConfig(handlers=[handler], format="own [%(run_id)s] %(message)s", force=True)
log = logging.getLogger("app")
worker = Worker()


@worker.step
def talk(ctx):
    print("printed", 1)
    print("unended", end="", file=sys.stderr)
    ctx.info("told", {"n": 1})
    log.info("logged", extra={"order": 7, "head": object, "level": "mine"})
    raise ValueError("it broke")
