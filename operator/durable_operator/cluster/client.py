"""The Kubernetes API, in plain dicts."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import aiohttp

from durable_operator.api import crds
from durable_operator.api.base import API_VERSION
from durable_operator.cluster.credentials import ClusterCredentials, NoCluster
from durable_operator.model.objects import MANAGER, Json, Key
from durable_operator.model.problems import safe_excerpt

_TIMEOUT_SECONDS = 15
_PAGE_ITEMS = 200
_MAX_LOG_BYTES = 2**22


@dataclass(frozen=True, kw_only=True)
class Resource:
    api_version: str
    plural: str

    def path(self, key: Key) -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"namespaces/{key.namespace}" if key.namespace else ""
        return "/" + "/".join(filter(None, (root, self.api_version, scope, self.plural, key.name)))


POOLS = Resource(api_version=API_VERSION, plural=crds.POOL.plural)
BROKERS = Resource(api_version=API_VERSION, plural=crds.BROKER.plural)
DEPLOYMENTS = Resource(api_version="apps/v1", plural="deployments")
PODS = Resource(api_version="v1", plural="pods")
SECRETS = Resource(api_version="v1", plural="secrets")
NAMESPACES = Resource(api_version="v1", plural="namespaces")
NODES = Resource(api_version="v1", plural="nodes")
EVENTS = Resource(api_version="v1", plural="events")
LEASES = Resource(api_version="coordination.k8s.io/v1", plural="leases")


class ApiError(Exception):
    """`status` is 0 when there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def transient(self) -> bool:
        """Whether the same request may well succeed later."""
        return self.status in (0, 401, 409, 429, 502, 503, 504)


class Api:
    def __init__(
        self, credentials: ClusterCredentials, may_write: Callable[[], bool] = lambda: True
    ) -> None:
        self.credentials = credentials
        self._may_write = may_write

    @classmethod
    async def connect(cls, context: str | None = None, kubeconfig: str | None = None) -> Self:
        """Raises NoCluster."""
        credentials = ClusterCredentials(context, kubeconfig)
        await credentials.fetch()
        return cls(credentials)

    def fenced(self, may_write: Callable[[], bool]) -> "Api":
        """The same connection, but each write is refused unless `may_write` says so."""
        return Api(self.credentials, may_write)

    async def close(self) -> None:
        await self.credentials.close()

    async def get(self, resource: Resource, key: Key) -> Json | None:
        try:
            return await self._request("GET", resource.path(key))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(
        self, resource: Resource, selector: str = "", namespace: str = ""
    ) -> AsyncIterator[Json]:
        query = {"limit": str(_PAGE_ITEMS), "labelSelector": selector}
        while True:
            page = await self._request("GET", resource.path(Key(namespace, "")), query)
            yield page
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    async def log(self, pod: Key, container: str, lines: int, previous: bool = False) -> bytes:
        """The last lines of a container, or of the one that it has replaced."""
        query = {
            "container": container,
            "previous": str(previous).lower(),
            "tailLines": str(lines),
            "limitBytes": str(_MAX_LOG_BYTES),
        }
        return await self._call("GET", f"{PODS.path(pod)}/log", query, None, "json")

    async def create(self, resource: Resource, body: Json) -> Json:
        collection = Key(body["metadata"].get("namespace", ""), "")
        return await self._write("POST", resource.path(collection), body)

    async def replace(self, resource: Resource, body: Json) -> Json:
        return await self._write("PUT", resource.path(Key.of(body)), body)

    async def apply(self, resource: Resource, body: Json, dry_run: bool = False) -> Json:
        query = {"force": "true"} | ({"dryRun": "All"} if dry_run else {})
        path = resource.path(Key.of(body))
        return await self._write("PATCH", path, body, "apply-patch+yaml", **query)

    async def merge(self, resource: Resource, key: Key, patch: Json) -> Json:
        return await self._write("PATCH", resource.path(key), patch, "merge-patch+json")

    async def set_part(self, resource: Resource, key: Key, uid: str, part: str, value: Any) -> Json:
        """Replace one top-level part of an object whole, if it is still the same object."""
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": f"/{part}", "value": value},
        ]
        path = resource.path(key) + ("/status" if part == "status" else "")
        return await self._write("PATCH", path, patch, "json-patch+json")

    async def delete(self, resource: Resource, key: Key, uid: str) -> None:
        try:
            await self._write("DELETE", resource.path(key), {"preconditions": {"uid": uid}})
        except ApiError as error:
            if error.status not in (404, 409):  # gone, or another object has the name
                raise

    async def _write(
        self, method: str, path: str, body: Any, form: str = "json", **query: str
    ) -> Json:
        return await self._request(method, path, {"fieldManager": MANAGER, **query}, body, form)

    async def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Any = None,
        form: str = "json",
    ) -> Json:
        reply: Json = json.loads(await self._call(method, path, query or {}, body, form))
        return reply

    async def _call(
        self, method: str, path: str, query: Mapping[str, str], body: Any, form: str
    ) -> bytes:
        client = self.credentials.client
        status, data = await self._send(client, method, path, query, body, form)
        if status == 401:  # The credentials have expired. Nothing was done, so a retry is safe.
            try:
                await self.credentials.renew(client)
            except NoCluster as error:
                raise ApiError(0, str(error)) from None
            status, data = await self._send(
                self.credentials.client, method, path, query, body, form
            )
        if status < 300:
            return data
        try:
            message = json.loads(data)["message"]
        except (ValueError, KeyError, TypeError):  # from a proxy
            message = safe_excerpt(data.decode(errors="replace").strip(), 200)
        raise ApiError(status, message)

    async def _send(
        self, client: Any, method: str, path: str, query: Mapping[str, str], body: Any, form: str
    ) -> tuple[int, bytes]:
        if method != "GET" and not self._may_write():
            raise ApiError(0, "this replica is not the leader")
        headers = {"Accept": "application/json", "Content-Type": f"application/{form}"}
        try:
            _, url, headers, _, _ = await client.param_serialize(
                method, path, None, list(query.items()), headers, auth_settings=["BearerToken"]
            )
            response = await client.call_api(
                method, url, headers, body, _request_timeout=aiohttp.ClientTimeout(_TIMEOUT_SECONDS)
            )
            return response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"the API server cannot be reached: {error or 'no answer'}") from None
