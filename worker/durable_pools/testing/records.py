"""Reads the file that `kubectl durable failures POOL --run RUN_ID --json` prints."""

import json
import os
from pathlib import Path

from durable_pools.wire.failures import FailureRecord

_HOW = "kubectl durable failures POOL --run RUN_ID --json"
_MAX_BYTES = 2**29


def load_record(path: str | os.PathLike[str]) -> FailureRecord:
    """A record of a failure, for `Harness.replay`. Raises OSError, or ValueError with the cause."""
    with Path(path).open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ValueError(f"{path} is over {_MAX_BYTES // 2**20} MiB, which no record is")
    if not data.strip():
        raise ValueError(f"{path} is empty. To get a record, run: {_HOW}")
    try:
        fields = json.loads(data)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is neither UTF-8 nor UTF-16: save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON ({error}). To get a record, run: {_HOW}") from None
    if isinstance(fields, dict) and "items" in fields:
        raise ValueError(f"{path} is a list of failures, with no inputs. For one, run: {_HOW}")
    try:
        return FailureRecord.from_json(fields)
    except ValueError as error:
        raise ValueError(f"{path} is not a record of a failure ({error}). Run: {_HOW}") from None


def task_of(record: FailureRecord) -> bytes:
    """The job's data again. Raises ValueError."""
    if record.task is None:
        fields = '"input": ...' if record.step_id else '"input": ..., "history": [...]'
        raise ValueError(
            f"record {record.id} has no input to replay: {record.left_out or 'it is a summary'}. "
            f'Take the input from the engine, and give the file "task": {{{fields}}}'
        )
    of_step = {"seq": 0, "stepId": record.step_id, "name": record.step}
    ids = of_step if record.step_id else {"workflow": record.step}
    task = {"runId": record.run_id, **ids, **record.task}
    return json.dumps(task, ensure_ascii=False, separators=(",", ":")).encode(
        errors="backslashreplace"
    )
