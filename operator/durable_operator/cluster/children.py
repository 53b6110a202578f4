"""Makes Secrets and Deployments what they should be, and never touches another's."""

import time
from dataclasses import dataclass
from typing import Any

from durable_operator.cluster.cache import Cache, Store
from durable_operator.cluster.client import DEPLOYMENTS, PODS, SECRETS, Api, ApiError
from durable_operator.plan.admission import Admitted, Refused
from durable_operator.plan.diagnosis import creation_problem
from durable_operator.plan.merge import merge
from durable_operator.plan.objects import RESTART_ANNOTATION, Deployment, Json, Key, Meta
from durable_operator.plan.pool import Plan
from durable_operator.plan.problems import Problem
from durable_operator.plan.secrets import pool_secret_key

_RETRY = 5  # seconds before a manifest that was refused is tried again


class NameTaken(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Applied:
    manifest: Json
    uid: str
    generation: int


@dataclass(frozen=True, slots=True)
class _Refusal:
    admission: Admitted
    problem: Problem
    until: float


class Children:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api = api
        self._cache = cache
        self._applied: dict[Key, _Applied] = {}
        self._refusals: dict[Key, _Refusal] = {}

    def deployment(self, pool: Meta) -> Deployment | None:
        found = self._cache.deployments.items.get(pool.key)
        return found if found and found.meta.owner == pool.uid else None

    def problem(self, pool: Key, admission: object) -> Problem | None:
        refusal = self._refusals.get(pool)
        return refusal.problem if refusal and refusal.admission is admission else None

    def forget(self, pool: Key) -> None:
        self._applied.pop(pool, None)
        self._refusals.pop(pool, None)

    def are_in_place(self, pool: Meta, admitted: Admitted) -> bool:
        live, applied = self.deployment(pool), self._applied.get(pool.key)
        return (
            live is not None
            and applied is not None
            and applied.manifest is admitted.deployment
            and (applied.uid, applied.generation) == (live.meta.uid, live.meta.generation)
            and applied.manifest["metadata"]["labels"].items() <= live.meta.labels.items()
            and self.has_secret(admitted.secret)
        )

    def has_secret(self, manifest: Json) -> bool:
        live, metadata = self._cache.secrets.items.get(Key.of(manifest)), manifest["metadata"]
        return (
            live is not None
            and (live.meta.owner, live.data)
            == (metadata["ownerReferences"][0]["uid"], manifest["data"])
            and metadata["labels"].items() <= live.meta.labels.items()
        )

    def must_scale(self, plan: Plan) -> bool:
        live = self.deployment(plan.pool.meta)
        return (
            isinstance(plan.admission, Admitted)
            and live is not None
            and live.replicas != plan.replicas
        )

    def must_write(self, plan: Plan) -> bool:
        meta, admission = plan.pool.meta, plan.admission
        if isinstance(admission, Refused):
            return bool(self._owned(meta))
        return isinstance(admission, Admitted) and (
            bool(plan.marks) or self._must_apply(meta, admission)
        )

    async def converge(self, plan: Plan) -> None:
        meta, admission = plan.pool.meta, plan.admission
        if isinstance(admission, Refused):
            for store, child in self._owned(meta):  # the pods drain as they are collected
                await self.delete(store, child)
        elif isinstance(admission, Admitted):
            await self._mark_pods(plan)
            if self._must_apply(meta, admission):
                await self._apply(meta, admission, plan.replicas)
            if self.must_scale(plan):  # also when a new template is refused and the old one stays
                await self._scale(meta.key, plan.replicas)

    async def delete(self, store: Store[Any], child: Meta) -> None:
        await self._api.delete(store.resource, child.key, child.uid)
        store.forget(child.key)

    async def write_secret(self, manifest: Json) -> None:
        """Raises NameTaken."""
        if self.has_secret(manifest):
            return
        await self._check_owner(self._cache.secrets, manifest)
        body = await self._api.apply(SECRETS, manifest)
        if body["data"] != manifest["data"]:  # someone has added a key
            meta = Meta.of(body)
            body = await self._api.set_part(SECRETS, meta.key, meta.uid, "data", manifest["data"])
        self._cache.secrets.put(body)

    def _owned(self, pool: Meta) -> list[tuple[Store[Any], Meta]]:
        places: list[tuple[Store[Any], Key]] = [
            (self._cache.deployments, pool.key),
            (self._cache.secrets, pool_secret_key(pool.key)),
        ]
        found = [(store, store.items[key].meta) for store, key in places if key in store.items]
        return [
            (store, meta) for store, meta in found if meta.owner == pool.uid and not meta.deleted
        ]

    def _must_apply(self, pool: Meta, admitted: Admitted) -> bool:
        refusal = self._refusals.get(pool.key)
        if refusal and refusal.admission is admitted:
            return time.monotonic() >= refusal.until
        if isinstance(admitted.deployment, Problem):
            return not self.has_secret(admitted.secret)
        return not self.are_in_place(pool, admitted)

    async def _apply(self, pool: Meta, admitted: Admitted, replicas: int) -> None:
        try:
            await self.write_secret(admitted.secret)
            if not isinstance(admitted.deployment, Problem):
                await self._write_deployment(admitted.deployment, replicas)
        except NameTaken as error:
            problem = Problem("NameConflict", f"{error} Remove it, or rename the pool.")
        except ApiError as error:
            # Server-side apply answers 500 to a field that does not fit the schema.
            if error.status not in (400, 403, 422) and "typed patch object" not in str(error):
                raise
            problem = creation_problem(str(error))
        else:
            self._refusals.pop(pool.key, None)
            return
        self._refusals[pool.key] = _Refusal(admitted, problem, time.monotonic() + _RETRY)

    async def _write_deployment(self, manifest: Json, replicas: int) -> None:
        await self._check_owner(self._cache.deployments, manifest)
        spec = manifest["spec"] | {"replicas": replicas}  # without it, the count would go back to 1
        body = await self._api.apply(DEPLOYMENTS, manifest | {"spec": spec})
        live = Deployment.of(body)
        if live.edited:
            # Applying restores our own fields, but leaves any that were added by hand.
            if live.restarted_at:
                restart = {"annotations": {RESTART_ANNOTATION: live.restarted_at}}
                spec = merge(spec, {"template": {"metadata": restart}})
            body = await self._api.set_part(DEPLOYMENTS, live.meta.key, live.meta.uid, "spec", spec)
        self._applied[live.meta.key] = _Applied(
            manifest, live.meta.uid, body["metadata"]["generation"]
        )
        self._cache.deployments.put(body)

    async def _scale(self, key: Key, replicas: int) -> None:
        body = await self._api.merge(DEPLOYMENTS, key, {"spec": {"replicas": replicas}})
        if applied := self._applied.get(key):  # any further change is somebody else's
            self._applied[key] = _Applied(applied.manifest, applied.uid, applied.generation + 1)
        self._cache.deployments.put(body)

    async def _mark_pods(self, plan: Plan) -> None:
        for name, annotations in plan.marks.items():
            key = Key(plan.pool.meta.key.namespace, name)
            try:
                body = await self._api.merge(PODS, key, {"metadata": {"annotations": annotations}})
            except ApiError as error:
                if error.status not in (400, 403, 404, 422):  # a mark is not worth a scale write
                    raise
            else:
                self._cache.pods.put(body)

    async def _check_owner(self, store: Store[Any], manifest: Json) -> None:
        key, (owner,) = Key.of(manifest), manifest["metadata"]["ownerReferences"]
        if key in store.items and store.items[key].meta.owner == owner["uid"]:
            return
        if (body := await self._api.get(store.resource, key)) is None:
            return
        owners = body["metadata"].get("ownerReferences", ())
        if owners:
            ours = any(each["uid"] == owner["uid"] for each in owners)
        else:  # ours if we made it, and it was orphaned or restored from a backup
            ours = (
                manifest["metadata"]["labels"].items() <= body["metadata"].get("labels", {}).items()
            )
        if not ours:
            raise NameTaken(f"{manifest['kind']} {key} exists and belongs to something else.")
