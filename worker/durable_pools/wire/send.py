"""Steps from `durable-pools send`. Their results are kept apart, out of any engine's sight."""

import re

_PREFIX = "durable-pools-send-"
_RESULT = re.compile(rb'\{"runId":"%b([0-9a-f]{16})-' % _PREFIX.encode())


def send_run_id(batch: str, number: int) -> str:
    return f"{_PREFIX}{batch}-{number}"


def batch_of(result: bytes) -> str | None:
    found = _RESULT.match(result)
    return found[1].decode() if found else None
