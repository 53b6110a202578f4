"""The operator's client and Kopf's trust the API servers that kubectl trusts, and no others."""

import asyncio
import ssl

import aiohttp
import pytest
from kopf._cogs.clients.auth import APIContext

from durable_operator.cluster.cache import Cache
from durable_operator.cluster.client import NAMESPACES, Api, ApiError
from durable_operator.cluster.watches import Watches
from durable_operator.model.objects import Key
from tests.support.api_server import ApiServer, operator_on

# Makes any version of Python verify certificates as 3.13 does.
STRICT = """
import ssl
create = ssl.create_default_context
def strict(*arguments, **options):
    context = create(*arguments, **options)
    context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
ssl.create_default_context = strict
"""


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    monkeypatch.setattr(ssl, "create_default_context", ssl.create_default_context)  # to restore it
    exec(STRICT, {})


async def by_our_client(api):
    return await api.get(NAMESPACES, Key("", ""))


async def by_kopf(api):
    context = APIContext(await Watches(api, Cache())._login())
    async with context.session as session, session.get(context.server) as response:
        return await response.json()


async def list_from(server, client):
    async with server.running():
        api = await Api.connect(kubeconfig=str(server.kubeconfig))
        try:
            return await client(api)
        finally:
            await api.close()


@pytest.mark.parametrize("client", [by_our_client, by_kopf])
async def test_certificates_need_no_key_identifiers(tmp_path, client):
    assert (await list_from(ApiServer(tmp_path), client))["items"] == []


@pytest.mark.parametrize("client", [by_our_client, by_kopf])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"certified": "127.0.0.2"}, "address mismatch"),
        ({"is_trusted": False}, "signature failure"),
    ],
)
async def test_the_name_and_the_chain_are_verified(tmp_path, client, fault, words):
    with pytest.raises((ApiError, aiohttp.ClientConnectorCertificateError), match=words):
        await list_from(ApiServer(tmp_path, **fault), client)


async def test_the_whole_operator_lists_and_watches_on_such_a_server(tmp_path):
    server = ApiServer(tmp_path)
    async with operator_on(server, STRICT) as probe:
        while await probe("/readyz") != 200 or "/api/v1/pods" not in server.watched:
            await asyncio.sleep(0.05)
