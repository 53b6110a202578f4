"""A tenant whose broker is a PostgreSQL on this machine."""

import secrets

from tests.e2e.tenant import Tenant
from tests.support.kube import apply, manifest
from tests.support.postgres_bus import PostgresBus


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
