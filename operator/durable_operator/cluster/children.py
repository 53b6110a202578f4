"""Writes the Secrets and Deployments that pools and brokers own, and never touches another's."""

from dataclasses import dataclass, replace
from typing import Any

from durable_operator.api.rollout import CANDIDATE_LABEL
from durable_operator.cluster.cache import Cache, Objects
from durable_operator.cluster.client import DEPLOYMENTS, PODS, SECRETS, Api
from durable_operator.model.objects import (
    ACCESS_ANNOTATION,
    RESTART_ANNOTATION,
    Deployment,
    Json,
    Key,
    Meta,
    digest_of,
)
from durable_operator.model.secrets import pool_secret_key
from durable_operator.pools.merge import merge


class NameTaken(Exception):
    """A child cannot be made, because something else has its name."""


@dataclass(frozen=True, slots=True)
class _Applied:
    """A Deployment as we left it. A later generation is somebody else's edit."""

    manifest: Json
    uid: str
    generation: int


class Children:
    """Each write puts the API server's reply in the cache, and may raise ApiError."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api = api
        self._cache = cache
        self._applied: dict[Key, _Applied] = {}
        self._releases: dict[Key, str] = {}
        self._inherited = dict(cache.deployments.items)  # as an earlier leader left them

    def deployment_of(self, pool: Meta) -> Deployment | None:
        found = self._cache.deployments.items.get(pool.key)
        return found if found and found.meta.owner == pool.uid else None

    def signed_access(self, pool: Meta) -> str:
        """That of the pool's Deployment as an operator last wrote it, whatever it says now."""
        if self.deployment_of(pool) is None:
            return ""
        if applied := self._applied.get(pool.key):
            annotations = applied.manifest["spec"]["template"]["metadata"]["annotations"]
            return str(annotations[ACCESS_ANNOTATION])
        return self._inherited[pool.key].signed_access if pool.key in self._inherited else ""

    def signed_release(self, pool: Meta) -> str | None:
        """As an operator last wrote it, even if the Deployment has since been deleted.

        None if the pool has not had a Deployment.
        """
        if pool.key in self._releases:
            return self._releases[pool.key]
        inherited = self._inherited.get(pool.key)
        return inherited.signed_release if inherited and inherited.meta.owner == pool.uid else None

    def candidates_of(self, pool: Meta) -> list[Deployment]:
        """The pool's candidate Deployments that are not already being deleted."""
        return [
            each
            for each in self._cache.deployments_by_pool.of(pool.key)
            if CANDIDATE_LABEL in each.meta.labels
            and each.meta.key != pool.key
            and each.meta.owner == pool.uid
            and not each.meta.deleted
        ]

    def has_deployment(self, manifest: Json) -> bool:
        key = Key.of(manifest)
        live, applied = self._cache.deployments.items.get(key), self._applied.get(key)
        return (
            live is not None
            and applied is not None
            and applied == _Applied(manifest, live.meta.uid, live.meta.generation)
            and _is_labelled_and_owned(live.meta, manifest)
        )

    def has_secret(self, manifest: Json) -> bool:
        live = self._cache.secrets.items.get(Key.of(manifest))
        return (
            live is not None
            and live.digest == digest_of(manifest)
            and _is_labelled_and_owned(live.meta, manifest)
        )

    def owned_by(self, pool: Meta) -> list[tuple[Objects[Any], Meta]]:
        """The pool's children that are not already being deleted."""
        places: list[tuple[Objects[Any], Key]] = [
            (self._cache.deployments, pool.key),
            (self._cache.secrets, pool_secret_key(pool.key)),
        ]
        found = [(kind, kind.items[key].meta) for kind, key in places if key in kind.items]
        return [(kind, meta) for kind, meta in found if meta.owner == pool.uid and not meta.deleted]

    def forget(self, pool: Key) -> None:
        self._applied.pop(pool, None)
        self._releases.pop(pool, None)
        self._inherited.pop(pool, None)

    async def write(self, secret: Json, deployment: Json, replicas: int, release: str) -> None:
        """Both of a pool's children. Raises NameTaken."""
        spec = deployment["spec"] | {"replicas": replicas}  # or the count would go back to 1
        if not self.has_secret(secret) and Key.of(deployment) in self._cache.deployments.items:
            # If the new template is refused, the old one stays, and must keep the old Secret.
            await self._clear_the_way(self._cache.deployments, deployment)
            await self._api.apply(DEPLOYMENTS, deployment | {"spec": spec}, dry_run=True)
        await self.write_secret(secret)
        if not self.has_deployment(deployment):
            await self._write_deployment(deployment, spec)
        self._releases[Key.of(deployment)] = release

    async def write_deployment(self, manifest: Json, replicas: int) -> None:
        """Raises NameTaken."""
        if self.has_deployment(manifest):
            await self.scale(Key.of(manifest), replicas)
        else:
            await self._write_deployment(manifest, manifest["spec"] | {"replicas": replicas})

    async def delete_candidate(self, candidate: Meta) -> None:
        await self.delete(self._cache.deployments, candidate)
        self.forget(candidate.key)

    async def write_secret(self, manifest: Json) -> None:
        """Raises NameTaken."""
        if self.has_secret(manifest):
            return
        await self._clear_the_way(self._cache.secrets, manifest)
        body = await self._api.apply(SECRETS, manifest)
        if body["data"] != manifest["data"]:  # someone has added a key, which applying leaves
            meta = Meta.of(body)
            body = await self._api.set_part(SECRETS, meta.key, meta.uid, "data", manifest["data"])
        self._cache.secrets.put(body)

    async def scale(self, key: Key, replicas: int) -> None:
        body = await self._api.merge(DEPLOYMENTS, key, {"spec": {"replicas": replicas}})
        if applied := self._applied.get(key):
            self._applied[key] = replace(applied, generation=applied.generation + 1)
        self._cache.deployments.put(body)

    async def annotate_pod(self, key: Key, annotations: dict[str, str | None]) -> None:
        patch = {"metadata": {"annotations": annotations}}
        self._cache.pods.put(await self._api.merge(PODS, key, patch))

    async def delete(self, kind: Objects[Any], child: Meta) -> None:
        await self._api.delete(kind.resource, child.key, child.uid)
        kind.forget(child)

    async def _write_deployment(self, manifest: Json, spec: Json) -> None:
        await self._clear_the_way(self._cache.deployments, manifest)
        body = await self._api.apply(DEPLOYMENTS, manifest | {"spec": spec})
        live = Deployment.of(body)
        if live.edited:
            # Applying restores our own fields, but leaves any that were added by hand.
            if live.restarted_at:
                restart = {"annotations": {RESTART_ANNOTATION: live.restarted_at}}
                spec = merge(spec, {"template": {"metadata": restart}})
            body = await self._api.set_part(DEPLOYMENTS, live.meta.key, live.meta.uid, "spec", spec)
        generation = body["metadata"]["generation"]
        self._applied[live.meta.key] = _Applied(manifest, live.meta.uid, generation)
        self._cache.deployments.put(body)

    async def _clear_the_way(self, kind: Objects[Any], manifest: Json) -> None:
        """Returns only if the manifest's name is free, or the object that has it is ours."""
        key, (owner,) = Key.of(manifest), manifest["metadata"]["ownerReferences"]
        if key in kind.items and kind.items[key].meta.owner == owner["uid"]:
            return
        if (body := await self._api.get(kind.resource, key)) is None:
            return
        owners = body["metadata"].get("ownerReferences", ())
        if any(each["uid"] == owner["uid"] for each in owners):
            return
        if [(each["kind"], each["name"]) for each in owners] == [(owner["kind"], owner["name"])]:
            # Its owner was deleted and made again. Kubernetes would collect it, but may be slow to.
            await self.delete(kind, Meta.of(body))
            return
        # With no owner, it is ours if we made it, and it was orphaned or restored from a backup.
        labels = body["metadata"].get("labels", {})
        if owners or not manifest["metadata"]["labels"].items() <= labels.items():
            raise NameTaken(f"{manifest['kind']} {key} exists and belongs to something else.")


def _is_labelled_and_owned(live: Meta, manifest: Json) -> bool:
    metadata = manifest["metadata"]
    return bool(
        live.owner == metadata["ownerReferences"][0]["uid"]
        and metadata["labels"].items() <= live.labels.items()
    )
