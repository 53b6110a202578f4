"""The operator's own login to the API server, which is fetched again when it expires."""

import asyncio
import os
import time
from typing import Any

from kubernetes.aio import config
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration

_LEAST_LIFE = 1  # seconds, so that a login that is always refused does not run its plugin in a loop


class NoCluster(Exception):
    pass


class Login:
    """With the pod's service account in a cluster, and from a kubeconfig outside one."""

    client: Any

    def __init__(self, context: str | None, kubeconfig: str | None) -> None:
        self._context = context
        self._kubeconfig = kubeconfig
        self._lock = asyncio.Lock()
        self._fetched_at = 0.0
        self._replaced: Any = None  # kept open for the requests that it was still serving

    async def fetch(self) -> None:
        """Runs the kubeconfig's exec plugin, if it has one. Raises NoCluster."""
        configuration = Configuration()
        in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        try:
            if in_pod and not (self._kubeconfig or os.getenv("KUBECONFIG")):
                config.load_incluster_config(configuration)
            else:
                await config.load_kube_config(
                    self._kubeconfig, self._context, configuration, persist_config=False
                )
        except (config.ConfigException, OSError) as error:
            raise NoCluster(f"cannot find a cluster: {error}") from None
        # A plugin may give a client certificate, and a client reads that only when it is made.
        self.client, self._fetched_at = ApiClient(configuration), time.monotonic()

    async def renew(self, refused: Any) -> None:
        """Replaces a client whose login was refused. Callers that share one share the renewal."""
        async with self._lock:
            if self.client is refused:
                await asyncio.sleep(self._fetched_at + _LEAST_LIFE - time.monotonic())
                await self.fetch()
                older, self._replaced = self._replaced, refused
                if older:
                    await older.close()

    async def close(self) -> None:
        for client in filter(None, (self.client, self._replaced)):
            await client.close()
