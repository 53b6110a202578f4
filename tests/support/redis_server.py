"""A real Redis server that a test can stop, freeze and restart."""

import signal
import subprocess
from contextlib import ExitStack, contextmanager

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.cluster import tools
from tests.support.waiting import free_port, until

PASSWORD = "guarded"


def answers(client):
    try:
        return client.ping()
    except redis.AuthenticationError:
        return True
    except (redis.ConnectionError, redis.TimeoutError):
        return False


class RedisServer:
    def __init__(self, folder, *options, program=None, tls=None, name="127.0.0.1"):
        """With `tls`, a certificate authority from trustme, it also listens on `tls_port`, with a
        certificate for `name`.
        """
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.port = free_port()
        self.options = list(options)
        if tls:
            self.tls_port, pem, ca = free_port(), folder / "server.pem", folder / "ca.pem"
            tls.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(pem)
            tls.cert_pem.write_to_path(ca)
            self.options[:0] = ["--tls-port", str(self.tls_port), "--tls-auth-clients", "no"]
            self.options += [f"{x}" for x in ("--tls-cert-file", pem, "--tls-key-file", pem)]
            self.options += ["--tls-ca-cert-file", str(ca)]
        if "--cluster-enabled" in options:
            # The bus defaults to the port plus 10,000, which an outgoing connection may hold.
            self.options += ["--cluster-port", str(free_port())]
        self.config_file = []
        self.program = program or tools.program("redis", "redis-server")
        self._process = None
        self.client = redis.Redis(
            port=self.port, decode_responses=True, protocol=2, retry=Retry(NoBackoff(), 0)
        )

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def start(self):
        arguments = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        arguments += ["--dir", str(self.folder), "--logfile", "redis.log", *self.options]
        self._process = subprocess.Popen([self.program, *self.config_file, *arguments])
        until(lambda: answers(self.client), what=f"Redis to start; see {self.folder}/redis.log")
        return self

    def require_password(self):
        """The operator grants nothing on a server whose default user is open. Returns the URL
        with the login, which `client` uses from now on.
        """
        url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"
        if "--requirepass" in self.options:
            return url
        self.client.config_set("requirepass", PASSWORD, "masterauth", PASSWORD)
        self.options += ["--requirepass", PASSWORD, "--masterauth", PASSWORD]
        if "--aclfile" in self.options:
            self.client.acl_save()
        self.client.connection_pool.connection_kwargs["password"] = PASSWORD
        self.client.connection_pool.disconnect()
        self.client.connection_pool.reset()
        return url

    def in_database(self, db):
        """A client like `client`."""
        password = self.client.get_connection_kwargs().get("password")
        return redis.Redis(
            port=self.port, db=db, password=password, decode_responses=True, protocol=2
        )

    def stop(self):
        if self._process is not None:
            self._process.send_signal(signal.SIGCONT)
            self._process.terminate()
            self._process.wait()
            self._process = None
            self.client.connection_pool.disconnect()

    @contextmanager
    def away(self):
        self.stop()
        yield
        self.start()

    @contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


@contextmanager
def replicated(folder, password=None):
    """A primary, a replica and three Sentinels that know them as "main".

    With a password, the Sentinels demand a login, and the servers accept the same one.
    """
    with ExitStack() as stack:
        options = "--repl-diskless-sync-delay", "0"
        primary = stack.enter_context(RedisServer(folder / "primary", *options))
        follow = "--replicaof", "127.0.0.1", str(primary.port)
        replica = stack.enter_context(RedisServer(folder / "replica", *options, *follow))
        until(lambda: replica.client.info()["master_link_status"] == "up")
        sentinels = [RedisServer(folder / f"sentinel-{n}", "--sentinel") for n in range(3)]
        for sentinel in sentinels:
            (config := sentinel.folder / "sentinel.conf").write_text(
                f"sentinel monitor main 127.0.0.1 {primary.port} 2\n"
                "sentinel down-after-milliseconds main 1000\n"
                "sentinel failover-timeout main 3000\n"
            )
            sentinel.config_file = [str(config)]
            stack.enter_context(sentinel)
        until(lambda: all(len(s.client.sentinel_sentinels("main")) == 2 for s in sentinels))
        for sentinel in sentinels if password else ():
            sentinel.client.execute_command("SENTINEL", "CONFIG", "SET", "sentinel-pass", password)
            sentinel.client.execute_command("ACL", "SETUSER", "default", f">{password}")
        yield primary, replica, [f"127.0.0.1:{sentinel.port}" for sentinel in sentinels]


@contextmanager
def two_node_cluster(folder, key):
    """A Redis Cluster: the node that has this key's slot alone, and the one with all the others."""
    with ExitStack() as stack:
        nodes = owner, other = [
            stack.enter_context(RedisServer(folder / name, "--cluster-enabled", "yes"))
            for name in ("owner", "other")
        ]
        slot = owner.client.execute_command("CLUSTER KEYSLOT", key)
        owner.client.execute_command("CLUSTER ADDSLOTS", slot)
        other.client.execute_command("CLUSTER ADDSLOTSRANGE", 0, slot - 1, slot + 1, 16383)
        bus_port = other.options[-1]
        owner.client.execute_command("CLUSTER MEET", "127.0.0.1", other.port, bus_port)
        until(lambda: all(x.client.cluster("info")["cluster_state"] == "ok" for x in nodes))
        yield nodes
