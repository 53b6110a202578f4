"""How to reach a broker's Redis, from its spec and the Secrets that it names."""

import ssl
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import replace

from durable_operator.api.broker import BrokerSpec, SecretRef
from durable_operator.plan.problems import Problem
from durable_pools.queues.redis.endpoint import Endpoint, Host

# The data of the Secrets in the operator's namespace that brokers name, as base64.
Vault = Mapping[str, Mapping[str, str]]


class SecretUnusable(Exception):
    pass


def secrets_named(spec: BrokerSpec) -> set[str]:
    refs = [spec.redis.credentials_secret_ref, spec.redis.ca_secret_ref]
    refs += [grant.worker_credentials_secret_ref for grant in spec.namespaces or ()]
    return {ref.name for ref in refs if ref}


def operator_endpoint(spec: BrokerSpec, vault: Vault) -> Endpoint | Problem:
    redis = spec.redis
    try:
        if sentinel := redis.sentinel:
            hosts = tuple(Host.parse(address, 26379) for address in sentinel.addresses)
            tls = sentinel.tls or redis.ca_secret_ref is not None
            endpoint = Endpoint(hosts, sentinel.master_name, tls=tls)
        else:
            endpoint = Endpoint.parse(redis.url or "")
    except ValueError as error:
        return Problem("BrokerUnreachable", f"spec.redis is not a usable address: {error}.")
    try:
        if redis.ca_secret_ref:
            endpoint = replace(endpoint, ca_text=_certificates(redis.ca_secret_ref, vault))
        if redis.credentials_secret_ref:
            endpoint = logged_in(endpoint, redis.credentials_secret_ref, vault)
    except SecretUnusable as error:
        return Problem("BrokerAuthFailed", str(error))
    return endpoint


def logged_in(endpoint: Endpoint, ref: SecretRef, vault: Vault) -> Endpoint:
    password = _value(ref, "password", vault)
    username = _value(ref, "username", vault) if vault[ref.name].get("username") else None
    return replace(endpoint, username=username, password=password)


def _certificates(ref: SecretRef, vault: Vault) -> str:
    text = _value(ref, "ca.crt", vault)
    # Bundles often have comments between certificates, which need not be ASCII as ssl demands.
    text = "".join(f"{line}\n" for line in text.splitlines() if line.isascii())
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError):
        raise SecretUnusable(f"ca.crt in Secret {ref.name} is not PEM certificates.") from None
    return text


def _value(ref: SecretRef, key: str, vault: Vault) -> str:
    """Without the line ending that `echo` or an editor adds."""
    if ref.name not in vault:
        raise SecretUnusable(
            f"Secret {ref.name} does not exist. Create it in the operator's namespace."
        )
    if not vault[ref.name].get(key):
        raise SecretUnusable(f"Secret {ref.name} has no key {key}. Add it.")
    try:
        return b64decode(vault[ref.name][key]).decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise SecretUnusable(f"{key} in Secret {ref.name} is not UTF-8 text.") from None
