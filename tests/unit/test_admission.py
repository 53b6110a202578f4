"""What a pool's spec is made into."""

import re
from dataclasses import asdict, dataclass, replace

import pytest

from durable_operator.model.identity import Access
from durable_operator.model.objects import Key
from durable_operator.pools.logins import Login, users_of
from durable_pools.wire.names import Address
from tests.support.objects import INSTALLATION, admit

POOL = Key("shop", "pool")


def pod_spec(**spec):
    return admit(spec).deployment["spec"]["template"]["spec"]


def test_the_pod_template_is_merged_last_and_by_name():
    containers = [{"name": "proxy", "image": "p"}]
    containers += [{"name": "worker", "resources": {"limits": {"nvidia.com/gpu": 1}}}]
    spec = pod_spec(podTemplate={"spec": {"containers": containers, "volumes": [{"name": "m"}]}})

    worker, proxy = spec["containers"]
    assert (worker["image"], proxy["image"]) == ("i", "p")
    assert worker["resources"].keys() == {"requests", "limits"}
    assert [volume["name"] for volume in spec["volumes"]] == ["tmp", "m"]


def test_a_steps_name_stays_text_in_the_pods_variables():
    variables = {
        v["name"]: v.get("value") for v in pod_spec(steps=["$(HOME)"])["containers"][0]["env"]
    }
    assert variables["DURABLE_STEPS"] == "$$(HOME)"


def test_scaling_fields_change_no_pod():
    assert admit({"scaling": {"maxReplicas": 3}, "suspend": True}).template == admit({}).template


def test_a_forged_or_moved_access_annotation_is_not_believed():
    access = admit({}).access
    signed = INSTALLATION.sign(access, "shop")
    assert INSTALLATION.verify(signed, POOL) == access
    assert INSTALLATION.verify(signed, Key("other", "pool")) is None
    assert INSTALLATION.verify(signed, Key("shop", "other")) is None
    assert INSTALLATION.verify(signed.replace('["a"]', '["b"]'), POOL) is None


def test_a_new_field_of_an_access_changes_only_the_pods_that_use_it():
    @dataclass(frozen=True)
    class LaterAddress(Address):
        table: str = "jobs"

    @dataclass(frozen=True)
    class LaterAccess(Access):
        limits: tuple = ()

    access = admit({}).access
    later = LaterAccess(**asdict(access) | {"address": LaterAddress(**asdict(access.address))})
    using_it = INSTALLATION.sign(replace(later, limits=("openai",)), "shop")

    assert INSTALLATION.sign(later, "shop") == INSTALLATION.sign(access, "shop") != using_it
    assert INSTALLATION.verify(using_it, POOL) == access  # as after a downgrade


def test_a_user_has_what_its_old_and_new_pods_need_and_nothing_dangerous():
    logins = {admit({"steps": [name]}).access: Login() for name in "ab"}
    ((_, user),) = users_of(logins, INSTALLATION).items()
    assert {"~bull:durable-tasks-a:*", "~bull:durable-tasks-b:*"} <= set(user.rights)
    assert not [r for r in user.rights if re.match(r"\+(@|scan|keys|flush|config|script.fl)", r)]


def test_endless_rotations_give_a_user_no_endless_passwords():
    logins = {replace(admit({}).access, generation=n): Login() for n in (0, 2**40)}
    ((_, user),) = users_of(logins, INSTALLATION).items()
    assert len(user.passwords) == 18


def resources(part, resource, value):
    return {"worker": {"image": "i", "resources": {part: {resource: value}}}}


@pytest.mark.parametrize(
    ("part", "resource", "value", "fix"),
    [
        ("limits", "memory", "512MB", "512Mi?"),
        ("limits", "memory", "512m", "means 0.512 bytes. Did you mean 512Mi?"),
        ("limits", "memory", 512, "512Mi?"),
        ("limits", "memory", 1.5, "1.5Gi?"),
        ("limits", "memory", "2 gb", "2Gi?"),
        ("requests", "memory", "1GiB", "1Gi?"),
        ("limits", "memory", "1,5Gi", "1.5Gi"),
        ("limits", "ephemeral-storage", "100m", "100Mi?"),
        ("requests", "cpu", "2 cores", "500m"),
        ("requests", "cpu", True, "500m"),
        ("limits", "nvidia.com/gpu", "one", "a number"),
        ("requests", "limits", {"cpu": 1}, "side by side"),
    ],
)
def test_a_quantity_that_no_pod_could_run_with_is_named_with_its_fix(part, resource, value, fix):
    message = admit(resources(part, resource, value)).deployment.message
    assert message.startswith(f"spec.worker.resources.{part}.{resource} is ")
    assert fix in message


def test_a_sidecars_quantities_are_checked_too():
    sidecar = {"name": "proxy", "resources": {"limits": {"memory": "64m"}}}
    message = admit({"podTemplate": {"spec": {"initContainers": [sidecar]}}}).deployment.message
    assert message.startswith("spec.podTemplate.spec.initContainers[0].resources.limits.memory is")


@pytest.mark.parametrize("value", ["512Mi", "1e9", 10**9, "0.5Gi", " 1G ", 0, "+129M"])
def test_a_usable_quantity_passes_in_silence(value):
    admitted = admit(resources("limits", "memory", value))
    assert (admitted.template is not None, admitted.advice) == (True, None)


@pytest.mark.parametrize(("resource", "value"), [("memory", "512m"), ("cpu", "500M")])
def test_an_odd_request_that_a_pod_might_run_with_is_only_advised_against(resource, value):
    admitted = admit(resources("requests", resource, value))
    assert admitted.template
    assert admitted.advice.startswith(f"spec.worker.resources.requests.{resource} is {value},")
