"""Which Lua files make up each script. `tests/unit/test_lua.py` lints every one of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

from durable_pools.queues.redis.script import Script

# Without allow-oom, a Redis at maxmemory refuses to renew or settle, and so could never drain.
_WRITES = "allow-oom"
_READS = "no-writes,allow-oom"


@dataclass(frozen=True, kw_only=True, eq=False)  # hashed by identity, which keeps the cache cheap
class TransportLua:
    """One transport's Lua files."""

    operations: tuple[str, ...]  # these fill in header.lua's `transport` hooks
    fairness: str  # fills in fairness/rounds.lua's `backlog` hooks
    look: tuple[str, ...]  # these define the `look` that observe.lua calls
    backlog: tuple[str, ...]  # these fill in backlog_header.lua's hooks
    search: tuple[str, ...]  # these fill in search_header.lua's parts


def _in(folder: str, names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}.lua" for name in names.split())


BULLMQ_LUA = TransportLua(
    operations=_in("bullmq", "common add claim settle stalls"),
    fairness="bullmq/fairness.lua",
    look=_in("bullmq", "look"),
    backlog=_in("bullmq", "backlog"),
    search=_in("bullmq", "search"),
)
ADONIS_LUA = TransportLua(
    operations=_in("adonis", "adapter add claim settle stalls"),
    fairness="adonis/fairness.lua",
    look=_in("adonis", "adapter look"),
    backlog=_in("adonis", "adapter backlog"),
    search=_in("adonis", "adapter search"),
)

ACL_CHECK = Script(files=("acl_check.lua",), flags=_READS)
READ_VALUES = Script(files=("values.lua",), flags=_READS)
READ_LIMITS = Script(files=("common.lua", "limits/read.lua"), flags=_READS)
# A cluster's node may have keys of other slots too, and they use the same memory.
MEASURE = Script(files=("measure.lua",), flags=f"{_READS},allow-cross-slot-keys")
WRITE_CHECK = Script(files=("write_check.lua",))
BULLMQ_REGISTER = Script(files=("common.lua", "bullmq/register.lua"))
ADONIS_BEAT = Script(files=_in("adonis", "adapter beat"))
ADONIS_REGISTER = Script(files=_in("adonis", "adapter register"), flags=_WRITES)
ADONIS_COLLECT = Script(files=_in("adonis", "collect"), flags=_WRITES)
FAILURE_LABELS = Script(files=("failure_labels.lua",), flags=_READS)
PUT_FAILURES = Script(files=("put_failures.lua",))


@cache
def queue_script(
    transport: TransportLua, main: str, with_fairness: bool, with_limits: bool
) -> Script:
    """The script of one of Queue's calls.

    Redis runs a script's whole text at each call, so the features that it does not use are omitted.
    """
    files = ["common.lua", "header.lua", *transport.operations]
    if with_fairness:
        files += ["fairness/key.lua", "fairness/rounds.lua", transport.fairness]
    if with_limits:
        files += ["limits/state.lua", "limits/permits.lua"]
    # A full Redis should refuse new work.
    return Script(files=(*files, main), flags="" if main == "send.lua" else _WRITES)


@cache
def observe_script(transport: TransportLua) -> Script:
    files = ("common.lua", "observe_header.lua", *transport.look, "observe.lua")
    return Script(files=files, flags=_READS)


@cache
def backlog_script(transport: TransportLua) -> Script:
    files = ("common.lua", "backlog_header.lua", *transport.backlog, "backlog.lua")
    return Script(files=files, flags=_WRITES)


@cache
def search_script(transport: TransportLua) -> Script:
    files = ("common.lua", "search_header.lua", *transport.search, "search.lua")
    return Script(files=files, flags=_READS)


def every_script() -> Iterator[Script]:
    yield from (BULLMQ_REGISTER, MEASURE, WRITE_CHECK)
    yield from (ACL_CHECK, READ_VALUES, READ_LIMITS, ADONIS_BEAT, ADONIS_REGISTER, ADONIS_COLLECT)
    yield from (FAILURE_LABELS, PUT_FAILURES)
    for transport in (BULLMQ_LUA, ADONIS_LUA):
        yield observe_script(transport)
        yield backlog_script(transport)
        yield search_script(transport)
        yield queue_script(transport, "fairness/reorder.lua", True, False)
        for main in ("send.lua", "sweep.lua"):
            yield queue_script(transport, main, False, False)
        for main, with_limits in product(("renew.lua", "take_back.lua"), (False, True)):
            yield queue_script(transport, main, False, with_limits)
        for with_fairness, with_limits in product((False, True), repeat=2):
            yield queue_script(transport, "exchange.lua", with_fairness, with_limits)
