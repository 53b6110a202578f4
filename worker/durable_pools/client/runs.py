"""Answers a Question about a pool's queues from the store. A worker's login is enough for that."""

from collections.abc import Sequence
from contextlib import aclosing

from durable_pools.queues.errors import BrokerError
from durable_pools.queues.failures import read_records
from durable_pools.queues.layout import Layout
from durable_pools.queues.protocols import Backend, Inspector
from durable_pools.queues.search import find_steps
from durable_pools.wire.runs import Answer, Question, Topic


async def ask_store(
    backend: Backend, layout: Layout, names: Sequence[str], question: Question
) -> Answer:
    """`names` are the pool's steps and workflows."""
    groups = dict.fromkeys(group for name in names for group in layout.groups(name))
    queues = list(map(layout.task_queue, groups))
    answer = Answer()
    inspector = backend.inspector()
    try:
        if question.topic is Topic.RUN and question.run_id:
            answer = await find_steps(inspector.finder, queues, question.run_id)
        await _add_failures(answer, inspector, queues, question)
    except BrokerError as error:
        answer.gaps.append(f"The store cannot be read: {error}")
    finally:
        await inspector.close()
    return answer


async def _add_failures(
    answer: Answer, inspector: Inspector, queues: Sequence[str], question: Question
) -> None:
    wants_whole = question.topic is Topic.RECORD
    async with aclosing(read_records(inspector.failures, queues, question.run_id)) as records:
        async for record in records:
            is_whole = wants_whole and question.record_id in (None, record.id)
            wants_whole &= not is_whole
            answer.failures.append(record if is_whole else record.summary())
