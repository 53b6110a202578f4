"""The ACL rules of each kind of Redis user: a pool's workers, a tenant and an engine.

`+name` allows a command, `&pattern` a channel, and `~pattern` reading and writing keys. `%R~` and
`%W~` allow only reading, or only writing. A rule in parentheses is a selector: it allows its own
commands on its own keys, and is not combined with any other rule.

Nothing that an older image uses may be removed: the operator gives these rules to its pods too.
A script that is denied halfway is not rolled back, so the lists have every command that a script
names, even on a rare branch.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Set

from durable_pools.queues.adonis import AdonisNames
from durable_pools.queues.bullmq import BullmqNames
from durable_pools.queues.layout import QUEUE_NAMES, Layout
from durable_pools.wire.messages import Kind

# Most clients send this command as they connect, and work without it. It is in no list below,
# because Redis 7.0 lacks it, and refuses a user whose rules name it.
SETINFO_RULE = "+client|setinfo"


def _commands(names: str) -> list[str]:
    return [f"+{name}" for name in names.split()]


def _selector(*rules: str) -> str:
    """Redis reads a quote in a selector as a shell would, and saves it in a form that it cannot
    load again. So a quote in a prefix is matched by a wildcard.
    """
    return "(" + " ".join(rules).replace('"', "?").replace("'", "?") + ")"


_LIMIT_COMMANDS = _commands("get set zadd zrem zcard zremrangebyscore pexpire persist hset hgetall")
# These include the commands of BullMQ's own scripts, which the engine and 0.1.0's workers run.
_BULLMQ_COMMANDS = _commands("""
    del exists get set incr incrby pttl pexpire persist
    hget hgetall hmget hmset hset hdel hincrby hexists hstrlen
    lpush rpush rpop llen lindex lpos lrange lrem ltrim rpoplpush
    sadd scard smembers srem xadd xtrim
    zadd zcard zscore zpopmin zrange zrevrange zrangebyscore zrevrangebyscore
    zrem zremrangebyscore zremrangebyrank
    time ping evalsha script|load bzpopmin blpop lpop zcount publish subscribe
""")
_ADONIS_COMMANDS = _commands("""
    exists set del pexpire rpush blpop lpop hget hset hdel hgetall hlen hrandfield hstrlen
    zadd zrem zcard zcount zscore zpopmin zrangebyscore
    time ping evalsha script|load publish subscribe
""")


class AclRules(ABC):
    """The rules that both transports need. A subclass adds those of its own keys."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def worker(self, steps: Collection[str], workflows: Collection[str]) -> set[str]:
        layout = self._layout
        # INFO tells a worker that Redis has restarted, and so may have lost a job.
        rules = {"+info", *self._common(), *self._transport_worker()}
        for name in (*steps, *workflows):
            for group in layout.groups(name):
                rules.add(f"~{layout.task_queue(group)}*")
                rules.add(f"%W~{layout.heartbeat_key(group, '*')}")
                rules.add(f"%W~{layout.descriptor_key(group, '*')}")
        for kind in (Kind.RESULT, Kind.DECISION, Kind.STEP_EVENT) if workflows else (Kind.RESULT,):
            rules.update(self._producer(layout.queue(kind)))
        return rules

    def tenant(self) -> set[str]:
        rules = set(self._transport_tenant())
        for kind in (Kind.START_RUN, Kind.RUN_REQUEST):
            rules.update(self._producer(self._layout.queue(kind)))
        return rules

    def engine(self) -> set[str]:
        layout = self._layout
        # The keys and the channel of the engine's own flow control, which it calls admission.
        admission = f"{layout.address.key_prefix}{layout.address.effective_prefix}:adm:"
        return {
            f"~{layout.heartbeat_key('*', '*')}",
            f"~{layout.descriptor_key('*', '*')}",
            f"~{admission}*",
            f"&{admission}freed",
            *_commands("hkeys incr strlen"),  # STRLEN is for `health`, to read heartbeats
            *self._common(),
            *self._transport_engine(),
            *self.later_engine(),
        }

    @abstractmethod
    def held_engine(self, rights: Set[str]) -> set[str]:
        """An engine's rights, less that of adding a task.

        It can still take and finish tasks, or the backlog of the steps that the app serves itself
        would never drain.
        """

    def later_engine(self) -> Iterable[str]:
        """The keys in `engine` that only the engines' later releases use."""
        return ()

    def partition(self, partition: str) -> Iterable[str]:
        """The keys that those releases use for the runs of one partition."""
        return ()

    def _common(self) -> Iterable[str]:
        """Every user may use every limit, because only a worker's code knows which it needs."""
        layout = self._layout
        return [f"&{layout.control_channel}", f"~{layout.limit_scope}*", *_LIMIT_COMMANDS]

    @abstractmethod
    def _transport_worker(self) -> Iterable[str]: ...

    @abstractmethod
    def _transport_tenant(self) -> Iterable[str]: ...

    @abstractmethod
    def _transport_engine(self) -> Iterable[str]: ...

    @abstractmethod
    def _producer(self, queue: str) -> Iterable[str]:
        """The rules for adding jobs to a queue, without being able to read or remove any."""


class BullmqRules(AclRules):
    _layout: BullmqNames

    def held_engine(self, rights: Set[str]) -> set[str]:
        # Only the scripts that add a job name the queue's counter, whose key ends in "id". A
        # pattern cannot leave a key out, so these match every other ending. The script that counts
        # jobs names the queue with no ending.
        grouped = f"bull:{self._layout.address.effective_prefix}-taskgroup"
        tasks = self._layout.task_queue("*")
        queues = {f"~{tasks}*": tasks, f"~{grouped}:*": f"{grouped}:"}
        queues[f"~{grouped}@*"] = f"{grouped}@*:"
        held = set(rights - queues.keys())
        for queue in (queues[rule] for rule in rights & queues.keys()):
            held |= {f"%R~{queue}*", f"~{queue}", f"~{queue}*[^d]", f"~{queue}*[^i]d"}
        return held

    def later_engine(self) -> Iterable[str]:
        prefix = self._layout.address.effective_prefix
        queues = ("runs:", "runs-", "results-batch:", "results-to-", "taskgroup:", "taskgroup@")
        return [
            *(f"~bull:{prefix}-{start}*" for start in queues),
            f"~{prefix}-workers:*",  # the registry
            f"~{prefix}-runs-*",  # the engines that consume each queue of runs
            f"~{prefix}:reply-alive:*",  # the engines that have results routed to them
            f"~{prefix}:reply-instances",
        ]

    def partition(self, partition: str) -> Iterable[str]:
        runs = f"{self._layout.address.effective_prefix}-{partition}-runs"
        return [f"~bull:{runs}:*", f"~{runs}-consumer:*"]

    def _transport_worker(self) -> Iterable[str]:
        layout = self._layout
        return [*_BULLMQ_COMMANDS, f"&{layout.beat_channel}", f"~{layout.registry_key}"]

    def _transport_tenant(self) -> Iterable[str]:
        layout = self._layout
        channels = (layout.reply_channel, *map(layout.tenant_channel, layout.partitions))
        return [f"&{channel}" for channel in channels]

    def _transport_engine(self) -> Iterable[str]:
        layout = self._layout
        shared = (layout.queue(kind) for kind in QUEUE_NAMES if kind != Kind.BEAT)
        return [
            *_BULLMQ_COMMANDS,
            f"&{layout.beat_channel}",
            *_commands("info scan mget eval script|exists unsubscribe client|setname multi exec"),
            *_commands("type quit expire"),
            *_commands("rename lset hlen sismember"),  # BullMQ's pause, clean and dependency counts
            *(f"~{queue}*" for queue in (layout.task_queue("*"), *shared)),
            f"&{layout.reply_channel}",
            f"&{layout.tenant_channel('*')}",
        ]

    def _producer(self, queue: str) -> Iterable[str]:
        adding = _selector(
            *_commands("lpush lindex llen incr incrby get hget hmget hset hmset xadd xtrim zadd"),
            f"%W~{queue}[0-9]*",  # the jobs themselves
            *(f"~{queue}{suffix}" for suffix in ("wait", "meta", "id", "events", "marker")),
            f"%W~{queue}paused",
        )
        # Workers of 0.1.1 set the counter. On any other key, SET would remove what is there.
        return [adding, _selector("+set", f"~{queue}id"), f"%R~{queue}active"]


class AdonisRules(AclRules):
    _layout: AdonisNames

    def __init__(self, layout: AdonisNames, root: str) -> None:
        """`root` is what the keys of all the namespace's queues start with."""
        super().__init__(layout)
        self._root = root

    def held_engine(self, rights: Set[str]) -> set[str]:
        # The adapter names the same keys to add a job and to take one. But only adding runs HSET
        # on the key that ends in "::data", and it does that first.
        root = self._root
        commands = sorted(rule for rule in rights if rule[0] == "+" and rule != "+hset")
        return {
            *(rights - {f"~{root}*"}),
            *(f"~{root}[^t]*", f"~{root}t[^a]*"),  # the queues whose names do not start as "tasks"
            _selector(*commands, f"~{root}*"),
            _selector("+hset", f"~{root}*[^a]", f"~{root}*::metadata"),
        }

    def _transport_worker(self) -> Iterable[str]:
        layout = self._layout
        return [
            *_ADONIS_COMMANDS,
            *self._producer(layout.queue(Kind.BEAT)),
            f"%W~{layout.registrations}data",
            # A worker reads this to remove stale registrations. It holds only their ids.
            f"~{layout.registrations}pending",
        ]

    def _transport_tenant(self) -> Iterable[str]:
        return [f"~{self._layout.inbox('*', for_events)}*" for for_events in (False, True)]

    def _transport_engine(self) -> Iterable[str]:
        more = _commands("""
            eval script|exists multi exec info scan get mget quit unsubscribe client|setname
            hexists hmget hvals hkeys hincrby zrange zrevrange zremrangebyscore
            zremrangebyrank bzpopmin expire pttl
        """)
        return [*_ADONIS_COMMANDS, *more, f"~{self._root}*"]

    def _producer(self, queue: str) -> Iterable[str]:
        return [_selector(*_commands("hset zadd zcard"), f"%W~{queue}data", f"%W~{queue}pending")]
