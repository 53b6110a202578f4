"""The operator's credentials for the API server, which are fetched again when they expire."""

import asyncio
import os
import time
from typing import Any

from kubernetes.aio import config
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration

_MIN_LIFE_SECONDS = 1  # so that constant refusals do not run the kubeconfig's plugin in a loop


class NoCluster(Exception):
    pass


class ClusterCredentials:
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
        # Python 3.13 refuses certificates that lack optional extensions, as those of older EKS and
        # MicroK8s clusters do. kubectl accepts them. The chain and the name are still verified.
        configuration.disable_strict_ssl_verification = True
        # A plugin may give a client certificate, and a client reads that only when it is made.
        self.client = ApiClient(configuration)
        self._fetched_at = time.monotonic()

    async def renew(self, refused: Any) -> None:
        """Replaces a client that the API server refused. Its callers share one renewal."""
        async with self._lock:
            if self.client is refused:
                await asyncio.sleep(self._fetched_at + _MIN_LIFE_SECONDS - time.monotonic())
                await self.fetch()
                older = self._replaced
                self._replaced = refused
                if older:
                    await older.close()

    async def close(self) -> None:
        for client in filter(None, (self.client, self._replaced)):
            await client.close()
