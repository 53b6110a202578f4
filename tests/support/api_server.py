"""An API server with no objects, over TLS, whose certificates are like those of older clusters."""

import asyncio
import json
import os
import ssl
import sys
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import aiohttp
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.waiting import free_port

_PEM = serialization.Encoding.PEM
_RESOURCES = [
    {"name": name, "singularName": "", "kind": kind, "namespaced": kind == "Pod"}
    | {"verbs": ["list", "watch"]}
    for name, kind in (("pods", "Pod"), ("namespaces", "Namespace"), ("nodes", "Node"))
]
_DISCOVERY = {
    "/api": {"versions": ["v1"]},
    "/apis": {"groups": []},
    "/api/v1": {"resources": _RESOURCES},
}


def _certificate(name, key, issuer_key, extension):
    """It has no key identifiers and no key usage, which strict verification demands."""
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=kubernetes"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        .sign(issuer_key, hashes.SHA256())
        .public_bytes(_PEM)
    )


class ApiServer:
    def __init__(self, folder, certified="127.0.0.1", is_trusted=True):
        ca_key, other_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
        is_ca = x509.BasicConstraints(ca=True, path_length=None)
        (ca := folder / "ca.pem").write_bytes(_certificate("kubernetes", ca_key, ca_key, is_ca))
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(certified))])
        self._pem = folder / "server.pem"
        self._pem.write_bytes(
            _certificate("apiserver", key, ca_key if is_trusted else other_key, names)
            + key.private_bytes(
                _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
        )
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self.kubeconfig = folder / "kubeconfig"
        cluster = {"server": self.url, "certificate-authority": str(ca)}
        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {"token": "secret"}}],
        }
        self.kubeconfig.write_text(json.dumps(config))
        self.watched = set()
        self._written = {}
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    @asynccontextmanager
    async def running(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._pem)
        runner = web.ServerRunner(web.Server(self._answer), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self._port, ssl_context=context).start()
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _answer(self, request):
        await self.may_answer.wait()
        if request.query.get("watch"):
            self.watched.add(request.path)
            await asyncio.Event().wait()
        if request.path in _DISCOVERY:
            return web.json_response(_DISCOVERY[request.path])
        if request.method != "GET":
            body = await request.json()
            name = f"/{body['metadata']['name']}" if request.method == "POST" else ""
            body["metadata"] |= {"resourceVersion": "1"}
            self._written[request.path + name] = body
            return web.json_response(body)
        if request.path in self._written:
            return web.json_response(self._written[request.path])
        if "/namespaces/" in request.path:
            return web.json_response({"message": "not found"}, status=404)
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})


@asynccontextmanager
async def operator_on(server, setup):
    """Runs the server, and an operator whose process first runs the Python code `setup`.

    Gives a function that returns the status code of one of the operator's pages.
    """
    port = free_port()
    code = f"from durable_operator import cli, main\n{setup}\ncli.main()"
    command = sys.executable, "-c", code, "--namespace=home", f"--http-port={port}"

    async def probe(path):
        assert process.returncode is None
        with suppress(aiohttp.ClientConnectionError):
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as response:
                return response.status

    async with server.running():
        env = os.environ | {"KUBECONFIG": str(server.kubeconfig)}
        process = await asyncio.create_subprocess_exec(*command, env=env)
        try:
            async with asyncio.timeout(90):
                yield probe
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
