"""The real controllers and stores on a real Redis, with an API server that is held in memory."""

import asyncio
import threading
import time
from base64 import b64decode, b64encode
from functools import partial

from durable_operator.cluster import client
from durable_operator.cluster.secrets import BrokerSecrets
from durable_operator.controllers.manager import Manager
from durable_operator.model.objects import Key
from durable_operator.stores.factory import make_store
from tests.support.objects import INSTALLATION
from tests.support.redis_server import PASSWORD
from tests.support.waiting import until
from tests.unit.controllers.world import HOME, World


class LocalOperator:
    """It runs on a thread of its own, so a test need not be async."""

    def __init__(self, server, *grants, **spec):
        """Each grant is a name, or a dict with one. It gets an engine Secret of the same name."""
        self._server = server
        self._grants = [each if isinstance(each, dict) else {"name": each} for each in grants]
        self._spec = spec
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))
        self._stopping = False
        self.world = None

    async def _run(self):
        self._loop, world = asyncio.get_running_loop(), World()
        data = {"password": b64encode(PASSWORD.encode()).decode()}
        world.api.objects[client.SECRETS][Key("operator", "admin")] = {"data": data}
        redis = {"url": self._server.url, "credentialsSecretRef": {"name": "admin"}}
        grants = [
            {"allowFrom": [HOME], "engineSecret": {"namespace": HOME, "name": each["name"]}} | each
            for each in self._grants
        ]
        world.put_broker(redis=redis, namespaces=grants, **self._spec)
        secrets = BrokerSecrets(world.api, "operator", world.cache)
        stores = partial(make_store, may_write=lambda: True)
        manager = Manager(
            world.api, INSTALLATION, world.cache, secrets, world.metrics, stores, time.time
        )
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each.run()) for each in (secrets, manager)]
            self.world = world
            while not self._stopping:
                await asyncio.sleep(0.05)
            for task in tasks:
                task.cancel()

    def add_pool(self, name, **spec):
        self._loop.call_soon_threadsafe(partial(self.world.put_pool, name, **spec))

    @property
    def status(self):
        return self.world.get(client.BROKERS, "default").get("status", {})

    def namespace(self, name):
        return next((x for x in self.status.get("namespaces", ()) if x["name"] == name), {})

    def over_quota(self):
        return {each["name"] for each in self.status["namespaces"] if each.get("overQuota")}

    def login(self, secret):
        """A Secret's values, once its user exists."""
        data = until(lambda: self.world.get(client.SECRETS, secret))["data"]
        values = {key: b64decode(value).decode() for key, value in data.items()}
        until(lambda: values["username"] in self._server.client.acl_users())
        return values

    def __enter__(self):
        self._thread.start()
        until(lambda: self.world)
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._thread.join()
