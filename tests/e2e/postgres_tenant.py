"""A tenant whose broker is a PostgreSQL on this machine."""

import secrets
import socket
import sys

from tests.e2e.tenant import Tenant
from tests.support.kube import apply, manifest
from tests.support.postgres_bus import PostgresBus


def address_for_pods(kube):
    """The name by which pods reach the tests' host, and the addresses to listen on for them."""
    if sys.platform == "darwin":
        return "host.docker.internal", "127.0.0.1"
    addresses = kube.items("nodes")[0]["status"]["addresses"]
    of_node = next(each["address"] for each in addresses if each["type"] == "InternalIP")
    with socket.socket(type=socket.SOCK_DGRAM) as unsent:
        unsent.connect((of_node, 1))  # which only chooses a route
        ours = unsent.getsockname()[0]
    return ours, f"127.0.0.1,{ours}"


class PostgresTenant(Tenant):
    """`home` is the operator's namespace, and `authority` is the CA of the server's certificate."""

    def __init__(self, kube, database, home, authority=None):
        name, server = f"pg{secrets.token_hex(3)}", database.server
        for role in ("operator", "worker"):
            data = {"username": role, "password": "secret\n"}
            data |= {"ca.crt": authority.cert_pem.bytes().decode()} if authority else {}
            apply(manifest("Secret", f"{name}-{role}", home, stringData=data))
        operators, workers = {"name": f"{name}-operator"}, {"name": f"{name}-worker"}
        postgres = {"url": f"postgresql://{server.host}:{server.port}/{database.name}"}
        postgres |= {"credentialsSecretRef": operators}
        postgres |= {"caSecretRef": operators} if authority else {}
        grant = {"name": name, "allowFrom": [name], "workerCredentialsSecretRef": workers}
        spec = {"transport": "adonis-queue", "isolation": "External", "namespaces": [grant]}
        super().__init__(kube, name, None, postgres=postgres, **spec)
        self.bus = PostgresBus(database, prefix=f"durable-{name}")
