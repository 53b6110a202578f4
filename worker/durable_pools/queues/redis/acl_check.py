"""Finds which of a list of ACL rules the connected user lacks.

A worker may not read its own user's rules. But any script may ask Redis whether a command would be
allowed, which runs nothing and leaves no entry in the ACL log. So each rule is tested with sample
commands, and a user whose rules are spelt differently but allow as much passes.
"""

from collections.abc import Collection, Iterable, Sequence

import msgspec

from durable_pools.queues.errors import AclDenied
from durable_pools.queues.redis import scripts
from durable_pools.queues.redis.connection import RedisConnection

_Probe = tuple[str, ...]  # a command with its arguments

_SCRIPT_COMMANDS = ["+evalsha", "+script|load"]
# A worker works without these. INFO is in @dangerous, which users that are made by hand often lack.
OPTIONAL_RULES = frozenset(["+info"])
_PROBES_PER_CALL = 250  # Redis compares each with every rule, and serves nobody else meanwhile

# Arguments that make a valid call of each command that a worker may run. KEY and CHANNEL stand for
# one that the user may use. The count matters: Redis 7.0 can crash if it is asked about a command
# with too few arguments.
_ARGUMENTS = {
    command: arguments.split()
    for arguments, commands in {
        "": "ping time",
        "0": "script|load",
        "0 0": "evalsha",
        "CHANNEL": "subscribe",
        "CHANNEL 0": "publish",
        "KEY": "del exists get hgetall hlen hrandfield incr llen lpop persist pttl rpop scard "
        "smembers zcard zpopmin",
        "KEY 0": "blpop bzpopmin hdel hexists hget hmget hstrlen incrby lindex lpos lpush pexpire "
        "rpush sadd set srem zrem zscore",
        "KEY 0 0": "hincrby hmset hset lrange lrem ltrim xtrim zadd zcount zrange zrangebyscore "
        "zremrangebyrank zremrangebyscore zrevrange zrevrangebyscore",
        "KEY 0 0 0": "xadd",
        "KEY KEY": "rpoplpush",
    }.items()
    for command in commands.split()
}
# A key or a channel is allowed if either command passes, since the other may itself be missing.
_TO_READ = ("hget", "get")
_TO_WRITE = ("hset", "del")
_TO_USE_A_CHANNEL = ("publish", "subscribe")


async def require_rights(
    connection: RedisConnection, rules: Collection[str], instance: str
) -> None:
    """Raises AclDenied, whose message ends in the command that adds what is missing."""
    try:
        missing = await _missing(connection, set(rules) - OPTIONAL_RULES, instance)
    except AclDenied:  # without scripts, nothing else can be tested
        missing = _SCRIPT_COMMANDS
    if missing:
        raise AclDenied(
            f"the user {connection.username} on Redis at {connection.endpoint} lacks rights that "
            "this worker needs, so it claims no job. If the operator makes the user, upgrade the "
            f"operator. Otherwise run: `ACL SETUSER {_quoted([connection.username, *missing])}`"
        )


async def allowed_channels(connection: RedisConnection, channels: Collection[str]) -> set[str]:
    probes = [("subscribe", channel) for channel in channels]
    return {channel for _, channel in await _allowed(connection, probes)}


async def _missing(connection: RedisConnection, rules: Collection[str], instance: str) -> list[str]:
    samples = {rule: _sample(rule, instance) for rule in sorted(rules) if rule[0] not in "+("}
    tests = {rule: _tests_of(rule, name) for rule, name in samples.items()}
    tests |= {rule: _tests_of_selector(rule, instance) for rule in sorted(rules) if rule[0] == "("}
    missing = await _failing(connection, tests)

    # A command is tested on a key and a channel that have just passed. If none has, the command
    # cannot be judged until the user has been given one.
    usable = {rule[0]: name for rule, name in samples.items() if rule not in missing}
    names = {"KEY": usable.get("~"), "CHANNEL": usable.get("&")}
    tests = {}
    for rule in sorted(rule for rule in rules if rule[0] == "+"):
        if all(names.get(argument, True) for argument in _ARGUMENTS[rule[1:]]):
            tests[rule] = [[_probe(rule[1:], names["KEY"] or "", names["CHANNEL"] or "")]]
    return await _failing(connection, tests) + missing


def _sample(rule: str, instance: str) -> str:
    """A key or a channel that the rule's pattern matches."""
    pattern = rule[1:] if rule[0] == "&" else rule.partition("~")[2]
    return pattern.replace("[0-9]*", "1").replace("*", instance)


def _tests_of(rule: str, name: str) -> list[list[_Probe]]:
    needs = {"&": [_TO_USE_A_CHANNEL], "~": [_TO_READ, _TO_WRITE]}.get(rule[0])
    needs = needs or [_TO_READ if rule.startswith("%R~") else _TO_WRITE]
    return [[_probe(command, name, name) for command in commands] for commands in needs]


def _tests_of_selector(selector: str, instance: str) -> list[list[_Probe]]:
    """Each key can be written, and each command can be run on one of the keys."""
    rules = selector[1:-1].split(" ")
    keys = [_sample(rule, instance) for rule in rules if rule[0] != "+"]
    commands = [rule[1:] for rule in rules if rule[0] == "+"]
    return [
        *([_probe(command, key, "") for command in (*_TO_WRITE, "set")] for key in keys),
        *([_probe(command, key, "") for key in keys] for command in commands),
    ]


def _probe(command: str, key: str, channel: str) -> _Probe:
    names = {"KEY": key, "CHANNEL": channel}
    return (*command.split("|"), *(names.get(each, each) for each in _ARGUMENTS[command]))


async def _failing(connection: RedisConnection, tests: dict[str, list[list[_Probe]]]) -> list[str]:
    """The rules that fail any of their tests. A test passes if any of its probes is allowed."""
    probes = [probe for of_rule in tests.values() for test in of_rule for probe in test]
    allowed = await _allowed(connection, probes)
    return [rule for rule, of_rule in tests.items() if any(map(allowed.isdisjoint, of_rule))]


async def _allowed(connection: RedisConnection, probes: Sequence[_Probe]) -> set[_Probe]:
    probes = list(dict.fromkeys(probes))
    answers = []
    for at in range(0, len(probes), _PROBES_PER_CALL):
        some = msgspec.json.encode(probes[at : at + _PROBES_PER_CALL])
        answers += await connection.run(scripts.ACL_CHECK, some)
    return {probe for probe, answer in zip(probes, answers, strict=True) if answer}


def _quoted(words: Iterable[str]) -> str:
    """As redis-cli reads them. A step's name may contain a quote, and a selector has spaces."""
    return " ".join(
        '"' + word.replace('"', '\\"') + '"' if set("'\" ") & set(word) else word for word in words
    )
