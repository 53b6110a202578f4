"""The statements that end claims."""

from collections.abc import Mapping
from typing import Any

from durable_pools.queues.jobs import Action, Settlement
from durable_pools.queues.postgres.claims import columns_of, released_tail
from durable_pools.queues.postgres.connection import Rows, Statement
from durable_pools.queues.postgres.messages import Ids, envelope_start, expiry_of_replies
from durable_pools.queues.postgres.payloads import Payloads
from durable_pools.queues.postgres.sql import PAYLOAD_SEPARATOR


class Settling:
    """Turns numbered settlements into one statement for each action, and reads their results."""

    def __init__(self, settlements: Mapping[int, Settlement], ids: Ids, explains: bool) -> None:
        """With `explains`, the table has a column for the reason of a failure."""
        by_action: dict[Action, list[int]] = {}
        for number, each in settlements.items():
            by_action.setdefault(each.action, []).append(number)
        self._numbers: dict[int, list[int]] = {}  # by the index of their statement
        self.statements: list[Statement] = []
        for action, numbers in by_action.items():
            these = [settlements[number] for number in numbers]
            values = _values(these, ids)
            if action is Action.FAIL and explains:
                self.statements.append(_explanation(these))
            if action is Action.DELAY:
                values["delays"] = [settlements[n].delay_ms for n in numbers]
            self._numbers[len(self.statements)] = numbers
            self.statements.append(Statement(action.value, values))
        self.statements += expiry_of_replies(s.message for s in settlements.values() if s.message)

    def done(self, results: list[Rows]) -> set[int]:
        """The numbers of the settlements that were carried out.

        `results` must start with the results of `statements`.
        """
        return {
            numbers[place - 1] for at, numbers in self._numbers.items() for (place,) in results[at]
        }


def _values(settlements: list[Settlement], ids: Ids) -> dict[str, Any]:
    messages = [(ids.next(), each.message) for each in settlements]
    starts = [envelope_start(i, m.kind, m.payload) if m else b"" for i, m in messages]
    return columns_of([each.job for each in settlements]) | {
        "tails": list(map(_new_tail, settlements)),
        "message_ids": [job_id for job_id, _ in messages],
        "targets": [each.queue if each else "" for _, each in messages],
        "starts": Payloads(starts),
    }


def _new_tail(settlement: Settlement) -> str:
    is_handed_back = settlement.action in (Action.RELEASE, Action.DELAY)
    return released_tail(settlement.job) if is_handed_back else ""


def _explanation(failures: list[Settlement]) -> Statement:
    # PostgreSQL's text can hold neither a NUL nor half a surrogate pair.
    unusable = bytes.maketrans(b"\0" + PAYLOAD_SEPARATOR, b"??")
    reasons = [each.reason.encode(errors="replace").translate(unusable) for each in failures]
    claims = columns_of([each.job for each in failures])
    return Statement("explain_failure", claims | {"reasons": Payloads(reasons)})
