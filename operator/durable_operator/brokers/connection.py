"""How to reach a broker's server, from its spec and the Secrets that it names."""

import ssl
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import replace

from durable_operator.api.broker import BrokerSpec, Grant, Redis, SecretRef
from durable_operator.model.problems import Problem
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.redis.endpoint import Endpoint, Host
from durable_pools.queues.redis.tls import load_client_certificate
from durable_pools.queues.servers import QueueServer

# The Secrets in the operator's namespace that brokers name: the data of each, as base64.
SecretData = Mapping[str, Mapping[str, str]]


class _SecretUnusable(Exception):
    pass


def secrets_named(spec: BrokerSpec) -> set[str]:
    refs = [grant.worker_credentials_secret_ref for grant in spec.namespaces or ()]
    if server := spec.postgres or spec.redis:
        refs += [server.credentials_secret_ref, server.ca_secret_ref]
    if spec.redis:
        refs.append(spec.redis.client_certificate_secret_ref)
    return {ref.name for ref in refs if ref}


def location(spec: BrokerSpec) -> QueueServer | Problem:
    """Where the server is, with nothing that comes from a Secret."""
    if spec.postgres:
        try:
            return replace(Database.parse(spec.postgres.url), jobs_table=spec.postgres.jobs_table)
        except ValueError as error:
            return Problem("BrokerUnreachable", f"spec.postgres is not usable: {error}.")
    if spec.redis:
        return _redis_location(spec.redis)
    return Problem(
        "BrokerUnreachable", "The broker names no server. Set spec.redis or spec.postgres."
    )


def _redis_location(redis: Redis) -> Endpoint | Problem:
    field = "spec.redis.sentinel.addresses" if redis.sentinel else "spec.redis.url"
    try:
        if sentinel := redis.sentinel:
            hosts = tuple(Host.parse(address, 26379) for address in sentinel.addresses)
            tls = bool(sentinel.tls or redis.ca_secret_ref or redis.client_certificate_secret_ref)
            endpoint = Endpoint(hosts, sentinel.master_name, tls=tls)
        else:
            endpoint = Endpoint.parse(redis.url or "")
    except ValueError as error:
        return Problem("BrokerUnreachable", f"{field} is not a usable address: {error}.")
    return endpoint


def operator_endpoint(spec: BrokerSpec, secrets: SecretData) -> QueueServer | Problem:
    server, endpoint = spec.postgres or spec.redis, location(spec)
    if server is None or isinstance(endpoint, Problem):
        return endpoint
    certificate = spec.redis.client_certificate_secret_ref if spec.redis else None
    try:
        if server.ca_secret_ref:
            authorities = _certificates(server.ca_secret_ref, "ca.crt", secrets)
            endpoint = replace(endpoint, ca_text=authorities)
        if certificate and isinstance(endpoint, Endpoint):
            endpoint = _with_certificate(endpoint, certificate, secrets)
        if server.credentials_secret_ref:
            endpoint = _logged_in(endpoint, server.credentials_secret_ref, secrets)
    except _SecretUnusable as error:
        return Problem("BrokerAuthFailed", str(error))
    return endpoint


def in_database_of(grant: Grant, endpoint: Endpoint) -> Endpoint:
    return endpoint if grant.database is None else replace(endpoint, db=grant.database)


def worker_endpoint(
    operators: QueueServer, grant: Grant, secrets: SecretData
) -> QueueServer | Problem:
    """Never with the operator's login, and with none at all where the operator makes the users."""
    endpoint = replace(operators, username=None, password=None)
    if isinstance(endpoint, Endpoint):
        endpoint = in_database_of(grant, endpoint)
    if grant.worker_credentials_secret_ref is None:
        return endpoint
    try:
        return _logged_in(endpoint, grant.worker_credentials_secret_ref, secrets)
    except _SecretUnusable as error:
        return Problem("BrokerAuthFailed", str(error))


def _logged_in(endpoint: QueueServer, ref: SecretRef, secrets: SecretData) -> QueueServer:
    """Redis has a default user, and PostgreSQL has none."""
    password = _value(ref, "password", secrets)
    has_username = isinstance(endpoint, Database) or secrets[ref.name].get("username")
    username = _value(ref, "username", secrets) if has_username else None
    return replace(endpoint, username=username, password=password)


def _with_certificate(endpoint: Endpoint, ref: SecretRef, secrets: SecretData) -> Endpoint:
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
    # Bundles often have comments between certificates, which need not be ASCII as ssl demands.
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
