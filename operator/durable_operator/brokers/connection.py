"""How to reach a broker's server, from its spec and the Secrets that it names."""

import ssl
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import replace

from durable_operator.api.broker import BrokerSpec, Grant, Postgres, Redis, SecretRef
from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.redis.endpoint import SENTINEL_PORT, Endpoint
from durable_pools.queues.redis.tls import load_client_certificate
from durable_pools.queues.servers import QueueServer
from durable_pools.queues.urls import HostPort
from durable_pools.wire.names import Address

# The Secrets in the operator's namespace that brokers name: the data of each, as base64.
SecretData = Mapping[str, Mapping[str, str]]


class _SecretUnusable(Exception):
    pass


def server_type(spec: BrokerSpec) -> type[QueueServer]:
    """Which store a broker has, even if its address is not usable."""
    return Database if spec.postgres else Endpoint


def secrets_named(spec: BrokerSpec) -> set[str]:
    refs = [grant.worker_credentials_secret_ref for grant in spec.namespaces or ()]
    servers: list[Redis | Postgres | None] = [spec.redis, spec.postgres, _control_plane(spec)]
    for server in filter(None, servers):
        refs += [server.credentials_secret_ref, server.ca_secret_ref]
        if isinstance(server, Redis):
            refs.append(server.client_certificate_secret_ref)
    return {ref.name for ref in refs if ref}


def _control_plane(spec: BrokerSpec) -> Redis | None:
    return spec.postgres.control_plane if spec.postgres else None


def location(spec: BrokerSpec) -> QueueServer | Problem:
    """Where the server is, without the login and the certificates, which come from Secrets."""
    if spec.postgres:
        try:
            return replace(Database.parse(spec.postgres.url), jobs_table=spec.postgres.jobs_table)
        except ValueError as error:
            return Problem(
                reason=Reason.BROKER_UNREACHABLE, message=f"spec.postgres is not usable: {error}."
            )
    if spec.redis:
        return _redis_location(spec.redis, "spec.redis", spec.prefix)
    return Problem(
        reason=Reason.BROKER_UNREACHABLE,
        message="The broker names no server. Set spec.redis or spec.postgres.",
    )


def _redis_location(redis: Redis, path: str, prefix: str) -> Endpoint | Problem:
    field = f"{path}.sentinel.addresses" if redis.sentinel else f"{path}.url"
    try:
        if sentinel := redis.sentinel:
            hosts = tuple(HostPort.parse(address, SENTINEL_PORT) for address in sentinel.addresses)
            tls = bool(sentinel.tls or redis.ca_secret_ref or redis.client_certificate_secret_ref)
            endpoint = Endpoint(hosts, master_name=sentinel.master_name, tls=tls)
        else:
            endpoint = Endpoint.parse(redis.url or "")
    except ValueError as error:
        return Problem(
            reason=Reason.BROKER_UNREACHABLE, message=f"{field} is not a usable address: {error}."
        )
    return replace(endpoint, slot_key=layout_of(Address(prefix=prefix)).slot_key)


def operator_endpoint(spec: BrokerSpec, secrets: SecretData) -> QueueServer | Problem:
    server = spec.postgres or spec.redis
    endpoint = location(spec)
    if server is None or isinstance(endpoint, Problem):
        return endpoint
    return _with_secrets(endpoint, server, secrets)


def control_plane_endpoint(spec: BrokerSpec, secrets: SecretData) -> Endpoint | Problem | None:
    if (redis := _control_plane(spec)) is None:
        return None
    endpoint = _redis_location(redis, "spec.postgres.controlPlane", spec.prefix)
    if isinstance(endpoint, Problem):
        return endpoint
    found = _with_secrets(endpoint, redis, secrets)
    assert not isinstance(found, Database)
    return found


def _with_secrets(
    endpoint: QueueServer, server: Redis | Postgres, secrets: SecretData
) -> QueueServer | Problem:
    certificate = server.client_certificate_secret_ref if isinstance(server, Redis) else None
    try:
        if server.ca_secret_ref:
            authorities = _certificates(server.ca_secret_ref, "ca.crt", secrets)
            endpoint = replace(endpoint, ca_text=authorities)
        if certificate:
            endpoint = _with_certificate(endpoint, certificate, secrets)
        if server.credentials_secret_ref:
            endpoint = _logged_in(endpoint, server.credentials_secret_ref, secrets)
    except _SecretUnusable as error:
        return Problem(reason=Reason.BROKER_AUTH_FAILED, message=str(error))
    return endpoint


def worker_endpoint(
    operators: QueueServer, grant: Grant, secrets: SecretData
) -> QueueServer | Problem:
    """It has the grant's own login if it names one, and otherwise none. Never the operator's."""
    endpoint = replace(operators.in_database(grant.database), username=None, password=None)
    if grant.worker_credentials_secret_ref is None:
        return endpoint
    try:
        return _logged_in(endpoint, grant.worker_credentials_secret_ref, secrets)
    except _SecretUnusable as error:
        return Problem(reason=Reason.BROKER_AUTH_FAILED, message=str(error))


def _logged_in(endpoint: QueueServer, ref: SecretRef, secrets: SecretData) -> QueueServer:
    password = _value(ref, "password", secrets)
    has_username = not endpoint.has_default_user or secrets[ref.name].get("username")
    username = _value(ref, "username", secrets) if has_username else None
    return replace(endpoint, username=username, password=password)


def _with_certificate(endpoint: QueueServer, ref: SecretRef, secrets: SecretData) -> Endpoint:
    assert isinstance(endpoint, Endpoint)  # only a Redis has the field
    certificate, key = _certificates(ref, "tls.crt", secrets), _pem(ref, "tls.key", secrets)
    endpoint = replace(endpoint, cert_text=certificate, key_text=key)
    try:
        load_client_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), endpoint)
    except OSError:
        raise _SecretUnusable(
            f"tls.key in Secret {ref.name} is not the private key of tls.crt, as unencrypted PEM."
        ) from None
    return endpoint


def _certificates(ref: SecretRef, key: str, secrets: SecretData) -> str:
    text = _pem(ref, key, secrets)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError):
        raise _SecretUnusable(f"{key} in Secret {ref.name} is not PEM certificates.") from None
    return text


def _pem(ref: SecretRef, key: str, secrets: SecretData) -> str:
    # Bundles often have comments between certificates, and ssl refuses any that is not ASCII.
    return "".join(f"{line}\n" for line in _value(ref, key, secrets).splitlines() if line.isascii())


def _value(ref: SecretRef, key: str, secrets: SecretData) -> str:
    """A Secret's value as text, without the line ending that `echo` or an editor adds."""
    if ref.name not in secrets:
        raise _SecretUnusable(
            f"Secret {ref.name} does not exist. Create it in the operator's namespace."
        )
    if not secrets[ref.name].get(key):
        raise _SecretUnusable(f"Secret {ref.name} has no key {key}. Add it.")
    try:
        return b64decode(secrets[ref.name][key]).decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise _SecretUnusable(f"{key} in Secret {ref.name} is not UTF-8 text.") from None
