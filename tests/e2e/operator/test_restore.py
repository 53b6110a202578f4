"""A pool and its children are deleted, and made again as Velero would from a backup."""

from tests.e2e.tenant import POOLS
from tests.support.objects import as_restored
from tests.support.waiting import until


def image_of(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]["image"]


def test_a_restored_pool_keeps_its_stable_release_and_owns_its_children(tenant, kube):
    def children():
        return [
            (plural, each)
            for plural in ("secrets", "deployments")
            for each in kube.items(plural, tenant.name, "durablepools.dev/pool=pool")
        ]

    marked = {"metadata": {"annotations": {"mine": "1"}}}
    tenant.add_pool(rollout={"strategy": "Guarded"}, podTemplate=marked)
    tenant.says("Idle")
    tenant.edit_pool(worker={"image": "worker:2"})
    candidate = until(lambda: children()[2:])
    request = {"annotations": {"durablepools.dev/rollout": "abort 2"}}
    kube.patch(POOLS, tenant.name, "pool", {"metadata": request})
    until(lambda: "durablepools.dev/rolled-back" in tenant.deployment()["metadata"]["labels"])
    until(lambda: len(children()) == 2)
    backup, pool = [*children(), *candidate], tenant.pool()
    kube.delete(POOLS, tenant.name, "pool")
    for plural, child in children():
        kube.delete(plural, tenant.name, child["metadata"]["name"])
    until(lambda: not children())

    uid = kube.create(POOLS, as_restored(pool))["metadata"]["uid"]
    tenant.says("Restoring")
    for plural, child in backup:
        kube.create(plural, as_restored(child))

    tenant.says("RolledBack")
    until(
        lambda: (
            [[o["uid"] for o in c["metadata"].get("ownerReferences", ())] for _, c in children()]
            == [[uid], [uid]]
        )
    )
    assert image_of(tenant.deployment()) == "worker:1"
    assert tenant.secret()["username"].endswith(uid[:8])

    # The program that restored the annotation is one of its managers too.
    tenant.edit_pool(rollout={"strategy": "Rolling"}, podTemplate={"metadata": None})
    until(lambda: "mine" not in tenant.deployment()["spec"]["template"]["metadata"]["annotations"])
    assert image_of(tenant.deployment()) == "worker:2"
