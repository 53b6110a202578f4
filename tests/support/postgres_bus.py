"""The engine's side of the queues in PostgreSQL, written apart from the code under test."""

import json
import time
from contextlib import contextmanager
from uuid import uuid4

from tests.support.bus import AdonisBus, now_ms
from tests.support.postgres_server import WORKER_KEYS


class PostgresBus(AdonisBus):
    """`client` is of the Redis that carries control messages, if there is one."""

    def __init__(self, database, client=None, prefix="durable"):
        super().__init__(client, prefix)
        self.sql = database

    def shared(self, name):
        return f"{self.prefix}:{name}"

    def push_to(self, queue, data, priority=None, delay_ms=0):
        job, rank = str(uuid4()), min(max(5 - (priority or 0), 1), 10)
        ranked = "" if priority is None else f',"priority":{rank}'
        envelope = f'{{"id":"{job}","name":"task","payload":{data},"attempts":0,'
        self.insert(queue, f'{envelope}"createdAt":{now_ms()}{ranked}}}', job, rank, delay_ms)

    def insert(self, queue, text, job=None, rank=5, delay_ms=0):
        time.sleep(0.001)  # the table has no order for jobs of one millisecond
        due = ("delayed", None, now_ms() + delay_ms)
        self.sql(
            "INSERT INTO {jobs} (id, queue, data, status, score, execute_at) "
            "VALUES (%s, %s, %s, %s, %s, %s)",
            *(job or str(uuid4()), queue, text),
            *(due if delay_ms else ("pending", rank * 10**13 + now_ms(), None)),
        )

    def flood(self, group, tasks):
        self.sql(
            "INSERT INTO {jobs} (id, queue, status, score, data) "
            "SELECT id, %s, 'pending', %s, format(%s::text, id, task) FROM "
            "(SELECT gen_random_uuid() AS id, task FROM unnest(%s::text[]) task OFFSET 0) tasks",
            *(self.queue(group), 5 * 10**13 + now_ms()),
            f'{{"id":"%s","name":"task","payload":%s,"attempts":0,"createdAt":{now_ms()}}}',
            list(tasks),
        )

    def rows(self, queue, status, columns="data"):
        where = "queue = %s AND status = %s ORDER BY score, id"
        return self.sql(f"SELECT {columns} FROM {{jobs}} WHERE {where}", queue, status)

    def count(self, queue, status):
        where = "queue = %s AND status = %s"
        return self.sql(f"SELECT count(*) FROM {{jobs}} WHERE {where}", queue, status)[0][0]

    def result_count(self):
        return self.count(self.shared("results"), "pending")

    def messages(self, queue):
        return [json.loads(data)["payload"] for (data,) in self.rows(self.shared(queue), "pending")]

    def worker_keys(self, start):
        live = "starts_with(key, %s) AND expires_at > %s"
        rows = self.sql(f"SELECT value FROM {WORKER_KEYS} WHERE {live}", start, now_ms())
        return [json.loads(value) for (value,) in rows]

    def heartbeats(self, group=None):
        return self.worker_keys(f"{self.prefix}-worker-heartbeat:{f'{group}:' if group else ''}")

    def descriptor(self, group, instance):
        found = self.worker_keys(f"{self.prefix}-worker-descriptor:{group}:{instance}")
        return found[0] if found else None

    @property
    def admin_url(self):
        return self.sql.admin_url

    def under(self, prefix):
        return PostgresBus(self.sql, self.redis, prefix)

    def heartbeat_ttl(self, group, instance):
        key = f"{self.prefix}-worker-heartbeat:{group}:{instance}"
        ((expires_at,),) = self.sql(f"SELECT expires_at FROM {WORKER_KEYS} WHERE key = %s", key)
        return (expires_at - now_ms()) // 1000

    def worker_key_names(self):
        ours = f"SELECT id FROM {{jobs}} WHERE starts_with(id, '{self.prefix}-worker-')"
        return self.sql(f"SELECT key FROM {WORKER_KEYS} UNION {ours}")

    def stored_bytes(self, group):
        sizes = "coalesce(sum(octet_length(data)), 0)"
        return self.sql(f"SELECT {sizes} FROM {{jobs}} WHERE queue = %s", self.queue(group))[0][0]

    def recorded(self, group):
        return self.count(f"{self.prefix}:durable-pools:ended:{group}", "completed")

    def waiting(self, group):
        return self.count(self.queue(group), "pending")

    def active(self, group):
        return self.count(self.queue(group), "active")

    def stalls(self, group):
        rows = self.rows(self.queue(group), "pending") + self.rows(self.queue(group), "active")
        return sum(json.loads(data).get("stalledCount", 0) for (data,) in rows)

    def failed_in(self, queue):
        return self.rows(queue, "failed", "data, error")

    def expire_lease(self, group, job):
        where = "id = %s AND queue || '' = %s AND status = 'active'"
        self.sql(
            f"UPDATE {{jobs}} SET acquired_at = 1 WHERE {where}", job.decode(), self.queue(group)
        )

    @contextmanager
    def results_refused(self):
        check = f"CHECK (queue <> '{self.shared('results')}') NOT VALID"
        self.sql(f"ALTER TABLE {{jobs}} ADD CONSTRAINT no_results {check}")
        yield
        self.sql("ALTER TABLE {jobs} DROP CONSTRAINT no_results")

    def break_queue(self, group):
        """Any statement of a worker's that meets the queue's one row fails."""
        self.push(group, "{}")
        self.sql("ALTER TABLE {jobs} ENABLE ROW LEVEL SECURITY")
        check = f"1 / (queue <> '{self.queue(group)}')::int = 1"
        self.sql(f"CREATE POLICY broken ON {{jobs}} USING ({check})")
