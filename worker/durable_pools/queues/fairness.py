"""The model of `fair_by`: round robin between keys, stored as an order in the queue. It is pure.

PostgreSQL and the store in memory run this code. Redis runs a translation of it,
`redis/fairness/*.lua`, and `tests/integration/test_models.py` holds that to this model.

Within each priority, waiting jobs are sorted into rounds, and a key has at most one job in a round.
The store turns a job's round into its score. So every worker still claims from the front of the
queue, and workers need not agree on anything.

    | jobs that were claimed before | closed round | open round | later rounds ... |

The first round that has jobs is *closed*: it takes no more, or a stream of new keys could keep it
going for ever. A job joins the round after that, or the round after its key's last job if that is
later. So a key gains nothing by having been idle, and loses nothing by having been busy.
"""

from dataclasses import dataclass, field
from typing import Any

from durable_pools.wire.fairness import Path
from durable_pools.wire.payloads import dumps

MAX_READ_BYTES = 4 * 2**20  # a larger job is not read for its key, and so gets NO_KEY
NO_KEY = ""  # shared by all the inputs that have nothing at the path


def key_of(value: Any, path: Path) -> str:
    """The key of a value that has been through JSON. The number 42 and the text "42" share one."""
    for part in path:
        if isinstance(part, int):
            value = value[part] if isinstance(value, list) and part < len(value) else None
        else:
            value = value.get(part) if isinstance(value, dict) else None
    if value is None:
        return NO_KEY
    return value if isinstance(value, str) else dumps(value).decode()


@dataclass(kw_only=True)
class Rounds:
    """The rounds of one priority of one queue, numbered upwards."""

    closed: int = -1
    # The round of each key's last job. A store may forget a key once that round is closed.
    last: dict[str, int] = field(default_factory=dict)

    def place(self, key: str) -> int:
        """The round that a new job with this key joins."""
        self.last[key] = max(self.last.get(key, self.closed), self.closed) + 1
        return self.last[key]
