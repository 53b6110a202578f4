"""Writes the Secrets and Deployments that pools and brokers own, and never touches another's.

A restore from a backup leaves a pool's children with no owner, and gives the pool a new uid. Such
an orphan counts as the pool's own from the start, and the next write to it sets its owner. A
Deployment must prove this by its name, its labels and our signature, because its release is
trusted and it may be deleted.
"""

from dataclasses import dataclass, replace
from typing import Any

from durable_operator.api.rollout import CANDIDATE_LABEL
from durable_operator.cluster.cache import Cache, Objects
from durable_operator.cluster.client import DEPLOYMENTS, PODS, SECRETS, Api
from durable_operator.model.identity import Installation
from durable_operator.model.objects import (
    ACCESS_ANNOTATION,
    DATABASE_LABEL,
    RESTARTS_LABEL,
    ROLLED_BACK_LABEL,
    TEMPLATE_ANNOTATION,
    Deployment,
    Json,
    Key,
    Meta,
    digest_of,
)
from durable_operator.model.problems import Problem
from durable_operator.model.secrets import pool_secret_key
from durable_operator.pools.admission import Admitted
from durable_operator.pools.merge import merge
from durable_operator.pools.release import ReleaseHistory, sign_again
from durable_operator.pools.restarts import restart_patch
from durable_operator.pools.rollout.candidate import candidate_name


class NameTaken(Exception):
    """A child cannot be made, because something else has its name."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Applied:
    """A Deployment as we left it. A later generation is somebody else's edit."""

    manifest: Json
    uid: str
    generation: int


class Children:
    """Each write puts the API server's reply in the cache, and may raise ApiError."""

    def __init__(self, api: Api, cache: Cache, installation: Installation) -> None:
        self._api = api
        self._cache = cache
        self._installation = installation
        self._applied: dict[Key, _Applied] = {}
        self._releases: dict[Key, ReleaseHistory] = {}
        # As an earlier leader left them. An orphan is added when its pool is there to adopt it.
        self._inherited = {key: d for key, d in cache.deployments.items.items() if d.meta.owner}

    def deployment_of(self, pool: Meta) -> Deployment | None:
        found = self._cache.deployments.items.get(pool.key)
        return found if found and self._belongs_to(pool, found) else None

    def signed_access(self, pool: Meta) -> str:
        """That of the pool's Deployment as an operator last wrote it, whatever it says now."""
        if self.deployment_of(pool) is None:
            return ""
        if applied := self._applied.get(pool.key):
            annotations = applied.manifest["spec"]["template"]["metadata"]["annotations"]
            return str(annotations[ACCESS_ANNOTATION])
        return self._inherited[pool.key].signed_access if pool.key in self._inherited else ""

    def releases(self, pool: Meta) -> ReleaseHistory | None:
        """As an operator last wrote them, even if the Deployment has since been deleted.

        None if the pool has not had a Deployment.
        """
        if pool.key in self._releases:
            return self._releases[pool.key]
        found = self._cache.deployments.items.get(pool.key)
        if found and found.meta.owner is None and self._belongs_to(pool, found):
            self._inherited[pool.key] = found
        inherited = self._inherited.get(pool.key)
        if inherited is None or not self._belongs_to(pool, inherited):
            return None
        access = self._installation.verify(inherited.signed_access, pool.key)
        signed = [inherited.signed_release, inherited.signed_previous_release]
        if access and access.pool_uid != pool.uid:
            signed = [sign_again(x, access.pool_uid, pool.uid, self._installation) for x in signed]
        return ReleaseHistory(current=signed[0], previous=signed[1])

    def is_written(self, pool: Meta, admitted: Admitted) -> bool:
        """Both of the pool's children are as they should be."""
        return self.has_secret(admitted.secret) and (
            isinstance(admitted.deployment, Problem)
            or self.has_deployment(self._with_releases(pool, admitted)[0])
        )

    def has_orphans(self, pool: Key) -> bool:
        """Whether anything has the pool's label and no owner, as after a restore."""
        deployments = self._cache.deployments_by_pool.of(pool)
        has_secret = self.is_orphaned_secret(pool_secret_key(pool), pool)
        return has_secret or any(each.meta.owner is None for each in deployments)

    def is_orphaned_secret(self, key: Key, pool: Key) -> bool:
        secret = self._cache.secrets.items.get(key)
        return secret is not None and secret.meta.owner is None and secret.meta.pool == pool

    def candidates_of(self, pool: Meta) -> list[Deployment]:
        """The pool's candidate Deployments that are not already being deleted."""
        return [
            each
            for each in self._cache.deployments_by_pool.of(pool.key)
            if CANDIDATE_LABEL in each.meta.labels
            and each.meta.key != pool.key
            and self._belongs_to(pool, each)
            and not each.meta.deleted
        ]

    def has_deployment(self, manifest: Json) -> bool:
        key = Key.of(manifest)
        live = self._cache.deployments.items.get(key)
        applied = self._applied.get(key)
        return (
            live is not None
            and applied is not None
            and applied
            == _Applied(manifest=manifest, uid=live.meta.uid, generation=live.meta.generation)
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
        found: list[tuple[Objects[Any], Meta]] = []
        if deployment := self.deployment_of(pool):
            found.append((self._cache.deployments, deployment.meta))
        if secret := self._cache.secrets.items.get(pool_secret_key(pool.key)):
            is_orphan = secret.meta.owner is None and secret.meta.pool == pool.key
            if is_orphan or secret.meta.owner == pool.uid:
                found.append((self._cache.secrets, secret.meta))
        return [(kind, meta) for kind, meta in found if not meta.deleted]

    def forget(self, pool: Key) -> None:
        self._applied.pop(pool, None)
        self._releases.pop(pool, None)
        self._inherited.pop(pool, None)

    async def write(self, pool: Meta, admitted: Admitted, replicas: int) -> None:
        """Both of a pool's children. Raises NameTaken."""
        secret = admitted.secret
        if isinstance(admitted.deployment, Problem):
            await self.write_secret(secret)
            return
        deployment, releases = self._with_releases(pool, admitted)
        spec = deployment["spec"] | {"replicas": replicas}  # or the count would go back to 1
        if not self.has_secret(secret) and Key.of(deployment) in self._cache.deployments.items:
            # A dry run comes first. If the new template is refused, the old pods go on running, and
            # they need the old Secret.
            await self._ensure_name_is_free(self._cache.deployments, deployment)
            await self._api.apply(DEPLOYMENTS, deployment | {"spec": spec}, dry_run=True)
        await self.write_secret(secret)
        if not self.has_deployment(deployment):
            await self._write_deployment(deployment, spec)
        self._releases[pool.key] = releases

    async def write_candidate(self, manifest: Json, live: Deployment | None, replicas: int) -> None:
        """Its pods are restarted if the stable ones have been since. Raises NameTaken."""
        restarts = manifest["metadata"]["labels"].get(RESTARTS_LABEL)
        if live and restarts and live.meta.labels.get(RESTARTS_LABEL) not in (None, restarts):
            template = {"metadata": {"annotations": {RESTARTS_LABEL: restarts}}}
            await self._api.merge(DEPLOYMENTS, live.meta.key, {"spec": {"template": template}})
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
        await self._ensure_name_is_free(self._cache.secrets, manifest)
        body = await self._api.apply(SECRETS, manifest)
        if body["data"] != manifest["data"]:  # someone has added a key, which applying leaves
            meta = Meta.of(body)
            body = await self._api.set_part(SECRETS, meta.key, meta.uid, "data", manifest["data"])
        self._cache.secrets.put(body)

    async def adopt_secret(self, metadata: Json) -> None:
        """`metadata` is what the Secret should have. Its data is left as it is."""
        patch = {"metadata": {"ownerReferences": metadata["ownerReferences"]}}
        key = Key.of({"metadata": metadata})
        self._cache.secrets.put(await self._api.merge(SECRETS, key, patch))

    async def scale(self, key: Key, replicas: int) -> None:
        body = await self._api.merge(DEPLOYMENTS, key, {"spec": {"replicas": replicas}})
        if applied := self._applied.get(key):
            self._applied[key] = replace(applied, generation=applied.generation + 1)
        self._cache.deployments.put(body)

    async def record_rollback(self, key: Key, revision: str | None) -> None:
        patch = {"metadata": {"labels": {ROLLED_BACK_LABEL: revision}}}
        self._cache.deployments.put(await self._api.merge(DEPLOYMENTS, key, patch))

    async def annotate_pod(self, key: Key, annotations: dict[str, str | None]) -> None:
        patch = {"metadata": {"annotations": annotations}}
        self._cache.pods.put(await self._api.merge(PODS, key, patch))

    async def delete(self, kind: Objects[Any], child: Meta) -> None:
        await self._api.delete(kind.resource, child.key, child.uid)
        kind.forget(child)

    def _with_releases(self, pool: Meta, admitted: Admitted) -> tuple[Json, ReleaseHistory]:
        """The manifest of the pool's Deployment, and its releases once that has been written."""
        manifest = admitted.deployment
        assert not isinstance(manifest, Problem)
        has_same_pods = self._template(pool.key) == admitted.template
        releases = (self.releases(pool) or ReleaseHistory()).after(admitted.release, has_same_pods)
        return releases.written_on(manifest) if admitted.is_guarded else manifest, releases

    def _template(self, pool: Key) -> str | None:
        """The digest of the pool's pod template, as an operator last wrote it."""
        if applied := self._applied.get(pool):
            annotations = applied.manifest["spec"]["template"]["metadata"]["annotations"]
            return str(annotations[TEMPLATE_ANNOTATION])
        inherited = self._inherited.get(pool)
        return inherited.annotations.get(TEMPLATE_ANNOTATION) if inherited else None

    def _belongs_to(self, pool: Meta, deployment: Deployment) -> bool:
        meta = deployment.meta
        if meta.owner is not None:
            return meta.owner == pool.uid
        revision = meta.labels.get(CANDIDATE_LABEL)
        name = candidate_name(pool.key.name, revision) if revision else pool.key.name
        return (
            meta.pool == pool.key
            and meta.key.name == name
            and self._installation.verify(deployment.signed_access, pool.key) is not None
        )

    async def _write_deployment(self, manifest: Json, spec: Json) -> None:
        await self._ensure_name_is_free(self._cache.deployments, manifest)
        before = self._cache.deployments.items.get(Key.of(manifest))
        body = await self._api.apply(DEPLOYMENTS, manifest | {"spec": spec})
        live = Deployment.of(body)
        if live.edited:
            # Applying restores our own fields, but leaves any that were added by others. Of
            # those, only the ones that restart the pods are kept.
            restarts = restart_patch(live, manifest, before.applied_annotations if before else ())
            spec = merge(spec, {"template": restarts})
            body = await self._api.set_part(DEPLOYMENTS, live.meta.key, live.meta.uid, "spec", spec)
        generation = body["metadata"]["generation"]
        self._applied[live.meta.key] = _Applied(
            manifest=manifest, uid=live.meta.uid, generation=generation
        )
        self._cache.deployments.put(body)

    async def _ensure_name_is_free(self, kind: Objects[Any], manifest: Json) -> None:
        """Returns only if the manifest's name is free, or the object that has it is ours."""
        key = Key.of(manifest)
        (owner,) = manifest["metadata"]["ownerReferences"]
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
        # An object with our labels and no owner is ours: it was orphaned, or is from a backup.
        labels = body["metadata"].get("labels", {})
        varying = (RESTARTS_LABEL, DATABASE_LABEL)
        ours = {k: v for k, v in manifest["metadata"]["labels"].items() if k not in varying}
        if owners or not ours.items() <= labels.items():
            raise NameTaken(f"{manifest['kind']} {key} exists and belongs to something else.")


def _is_labelled_and_owned(live: Meta, manifest: Json) -> bool:
    metadata = manifest["metadata"]
    return bool(
        live.owner == metadata["ownerReferences"][0]["uid"]
        and metadata["labels"].items() <= live.labels.items()
    )
