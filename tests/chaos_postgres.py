"""A team for `chaos.py` whose queues are in PostgreSQL, on this machine."""

import threading
import time
from contextlib import closing, contextmanager

from tests.cluster import stages
from tests.e2e.postgres_tenant import PostgresTenant, address_for_pods
from tests.e2e.team import Team
from tests.support import chart
from tests.support.postgres_server import PostgresServer
from tests.support.waiting import until


@contextmanager
def postgres_team(kube, witness):
    host, listen = address_for_pods(kube)
    with (
        PostgresServer(None, host, listen_addresses=listen) as server,
        closing(server.new_database()) as database,
        closing(PostgresTeam(kube, database, witness)) as team,
    ):
        yield team


class PostgresTeam(PostgresTenant):
    starts = Team.starts
    units = Team.units

    def __init__(self, kube, database, witness):
        super().__init__(kube, database, chart.NAMESPACE)
        self.witness = witness
        worker = {"image": stages.TESTS, "env": [{"name": "BOOK", "value": self.name}]}
        worker["resources"] = {"requests": {"cpu": "50m"}}  # as a Team's
        self.defaults = {"steps": ["work"], "worker": worker, "scaling": {"targetWait": "2s"}}
        self._restarting = threading.Lock()

    def engine(self, count, step, options, **task):
        return _Sender(self.bus, self._restarting, count, step, options, task)

    def restart(self):
        with self._restarting, self.bus.sql.server.away():
            pass


class _Sender:
    """Stands in for the engine, since no release of it that the tests can install uses a table."""

    def __init__(self, bus, restarting, count, step, options, task):
        self._bus, self._wait, self._sent = bus, options["wait"], []
        self._stopped = threading.Event()

        def send():
            while len(self._sent) < count and not self._stopped.wait(options["pace_ms"] / 1000):
                with restarting:
                    self._sent.append(bus.dispatch(step, task | {"n": len(self._sent)}))

        self._thread = threading.Thread(target=send, daemon=True)
        self._thread.start()

    def start_no_more(self):
        self._stopped.set()
        self._thread.join()

    def runs(self):
        """Each run's result, or nothing for one that has none, or two that differ.

        A restart can swallow the reply to a success, which the worker then sends once more.
        """
        until(lambda: self._bus.result_count() >= len(self._sent), self._wait, every=1)
        deadline = time.monotonic() + 60  # for the last few, if some have been counted twice
        results = {}
        while len(results) < len(self._sent) and time.monotonic() < deadline:
            time.sleep(1)
            results = {}
            for each in self._bus.results():
                results.setdefault(each["runId"], []).append(each)
        for first, *repeats in results.values():
            if repeats:
                print("answered again:", first, repeats)
        found = (results.get(run, [{}]) for run in self._sent)
        return [first if all(x == first for x in rest) else {} for first, *rest in found]
