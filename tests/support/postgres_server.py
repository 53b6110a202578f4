"""A real PostgreSQL server that a test can stop and restart, and a real PgBouncer before it."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psycopg
from psycopg.sql import SQL, Identifier

from durable_pools.queues.postgres import sql
from tests.cluster import tools
from tests.support import node
from tests.support.waiting import free_port, until

# Neither program will run as root.
NOT_ROOT = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
WORKER_KEYS = "durable_transport_worker_keys"


def answers(url):
    with suppress(psycopg.OperationalError), psycopg.connect(url):
        return True


def private_folder():
    """Not one of pytest's, which another user cannot enter."""
    folder = Path(tempfile.mkdtemp(prefix="durable-pools-"))
    if NOT_ROOT:
        os.chown(folder, NOT_ROOT["user"], NOT_ROOT["group"])
    return folder


class PostgresServer:
    """`admin` logs in with no password. The role `worker` has the password `secret`.

    With `tls`, a certificate authority from trustme, it offers a certificate for `host`, which is
    how pods know this machine. The role `operator` is like `worker`. `group` is the group of
    tools that has its version, which POSTGRES=14 in the environment changes for all tests.
    """

    def __init__(self, tls=None, host="127.0.0.1", group=None, **settings):
        self._group = group or ("postgres-14" if os.environ.get("POSTGRES") == "14" else "postgres")
        self.port, self.folder = free_port(), private_folder()
        self._settings = {"fsync": "off", "port": self.port, "listen_addresses": "127.0.0.1"}
        self.host = host
        self._settings |= {"unix_socket_directories": "", **settings}
        self._databases, self._process = count(), None
        options = "--no-sync", "--encoding=UTF8", "--locale=C.UTF-8", "--username=admin"
        initdb = [tools.program(self._group, "initdb"), *options, "--auth=trust", "data"]
        subprocess.run(initdb, cwd=self.folder, check=True, capture_output=True, **NOT_ROOT)
        (self.folder / "data" / "pg_hba.conf").write_text(
            "host all admin 127.0.0.1/32 trust\nhost all worker,operator all scram-sha-256\n"
        )
        if tls:
            pem = self.folder / "server.pem"
            tls.issue_cert(host).private_key_and_cert_chain_pem.write_to_path(pem)
            pem.chmod(0o600)
            os.chown(pem, self.folder.stat().st_uid, -1)
            self._settings |= {"ssl": "on", "ssl_cert_file": pem, "ssl_key_file": pem}

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def url(self, database, login="admin", port=None):
        return f"postgresql://{login}@127.0.0.1:{port or self.port}/{database}"

    def start(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [tools.program(self._group, "postgres"), "-D", "data", *settings]
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, stderr=log, **NOT_ROOT)
        until(lambda: answers(self.url("postgres")), what=f"PostgreSQL; see {self.folder}/log")
        self.pid = self._process.pid

    def stop(self, how=signal.SIGINT):
        """SIGINT is a clean stop that does not wait for clients, and SIGQUIT is as a crash."""
        self._process.send_signal(how)
        self._process.wait()

    @contextmanager
    def away(self):
        self.stop(signal.SIGQUIT)
        try:
            yield
        finally:
            self.start()

    def restart_as_standby(self):
        """Of no primary. `SELECT pg_promote()` makes it one again."""
        self.stop()
        (self.folder / "data" / "standby.signal").touch()
        self.start()

    def new_database(self):
        """With the jobs table as the adapter's own migration makes it, and the engine's table."""
        name = f"app{next(self._databases)}"
        self._as_admin("postgres", f"CREATE DATABASE {name} TEMPLATE migrated")
        return TestDatabase(self, name)

    def _as_admin(self, database, *statements):
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            for statement in statements:
                connection.execute(statement)

    def __enter__(self):
        self.start()
        roles = [f"CREATE ROLE {name} LOGIN PASSWORD 'secret'" for name in ("worker", "operator")]
        self._as_admin("postgres", *roles, "CREATE DATABASE migrated")
        migrate(self.url("migrated"))
        self._as_admin(
            "migrated",
            f"CREATE TABLE {WORKER_KEYS} "
            "(key varchar(512) PRIMARY KEY, value text NOT NULL, expires_at bigint NOT NULL)",
            f"GRANT SELECT, INSERT, UPDATE, DELETE ON queue_jobs, {WORKER_KEYS} TO worker",
            "GRANT SELECT, INSERT, UPDATE, DELETE ON queue_jobs TO operator",
        )
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)


def migrate(url, table="queue_jobs"):
    subprocess.run(node.command("migrate.mjs", url, table), check=True)


class TestDatabase:
    """Call it to run a statement as the administrator. {jobs} stands for the jobs table."""

    __test__ = False

    def __init__(self, server, name, admin_url=None):
        self.server, self.name, self.table = server, name, "queue_jobs"
        self.admin_url = admin_url or server.url(name)
        self._connection = None

    def worker_url(self, port=None):
        return self.server.url(self.name, "worker:secret", port)

    def __call__(self, statement, *values):
        if self._connection is None or not self._is_alive():
            self._connection = psycopg.connect(self.admin_url, autocommit=True)
        table = self.table.replace("%", "%%") if values else self.table
        text = SQL(statement).format(jobs=Identifier(*table.split(".")))
        cursor = self._connection.execute(text, values or None, prepare=False)
        return cursor.fetchall() if cursor.description else None

    def add_stray_columns(self):
        """One for each word in our SQL, since an app may add any column to its table."""
        text = "".join(file.read_text() for file in Path(sql.__file__).parent.glob("*.sql"))
        words = set(re.findall(r"\b[a-z_]+\b", re.sub("--.*", "", text)))
        self("ALTER TABLE {jobs} " + ",".join(f'ADD IF NOT EXISTS "{w}" point' for w in words))

    def isolate_with(self, word):
        """Runs the manual's recipe that has this word. Returns what to name as the jobs table."""
        manual = (tools.ROOT / "docs" / "postgres.md").read_text()
        (recipe,) = [x for x in re.findall(r"```sql\n(.*?)```", manual, re.DOTALL) if word in x]
        self(recipe.replace("shop_app", "admin").replace("shop_", ""))
        return "durable_jobs" if "durable_jobs" in recipe else "queue_jobs"

    def worker_connections(self):
        mine = "datname = current_database() AND usename = 'worker'"
        return [pid for (pid,) in self(f"SELECT pid FROM pg_stat_activity WHERE {mine}")]

    def close(self):
        if self._connection:
            self._connection.close()

    def _is_alive(self):
        with suppress(psycopg.OperationalError):
            return self._connection.execute("")


@contextmanager
def pgbouncer(server, connections):
    """In transaction mode, with this many connections to the server. Gives its port."""
    port, folder = free_port(), private_folder()
    (folder / "users").write_text('"worker" "secret"\n')
    (folder / "ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_file = users\n"
        f"auth_type = scram-sha-256\npool_mode = transaction\ndefault_pool_size = {connections}\n"
    )
    prefix = tools.install("pgbouncer")
    program = shutil.which("pgbouncer", path=f"{prefix}/usr/sbin:{prefix}/bin")
    libraries = {"LD_LIBRARY_PATH": str(tools.install("postgres") / "lib")}
    with subprocess.Popen([program, "-q", "ini"], cwd=folder, env=libraries, **NOT_ROOT) as process:
        try:
            until(lambda: answers(server.url("postgres", "worker:secret", port)), what="PgBouncer")
            yield port
        finally:
            process.kill()
            shutil.rmtree(folder)
