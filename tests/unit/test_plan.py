import re
from fnmatch import fnmatchcase
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from durable_operator.plan import grants
from durable_operator.plan.users import pool_users
from durable_pools.queues.layouts import layout_of
from tests.support.objects import INSTALLATION, admit, broker, namespace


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
    sealed = INSTALLATION.seal(access, "shop")
    assert INSTALLATION.unseal(sealed, "shop") == access
    assert INSTALLATION.unseal(sealed, "other") is None
    assert INSTALLATION.unseal(sealed.replace('["a"]', '["b"]'), "shop") is None


def test_a_user_has_what_its_old_and_new_pods_need_and_nothing_dangerous():
    accesses = [admit({"steps": [name]}).access for name in "ab"]
    ((_, user),) = pool_users(accesses, INSTALLATION).items()
    assert {"~bull:durable-tasks-a:*", "~bull:durable-tasks-b:*"} <= set(user.rights)
    assert not [r for r in user.rights if re.match(r"\+(@|scan|keys|flush|config|script.fl)", r)]


def test_self_service_takes_selected_namespaces_but_no_listed_default_or_colliding_one():
    on = broker(
        selfService={"namespaceSelector": {"matchLabels": {"team": "shop"}}},
        namespaces=[{"name": "listed", "allowFrom": ["elsewhere"]}],
    )
    names = ("pr-1", "listed", "default", "pr-1-tasks", "pr--2")
    homes = [namespace("other"), *(namespace(name, team="shop") for name in names)]

    tenancy = grants.resolve([on], homes, {})["default"]

    assert {name: g.allow_from for name, g in tenancy.granted.items()} == {
        "listed": ["elsewhere"],
        "pr-1": ["pr-1"],
    }
    assert tenancy.refused.keys() == {"pr-1-tasks", "pr--2"}


@pytest.mark.parametrize(("second_server", "refused"), [("one", True), ("another", False)])
def test_of_two_brokers_whose_prefixes_meet_on_one_server_the_older_wins(second_server, refused):
    old = broker("old", namespaces=[{"name": "a"}])
    new = broker("new", 1, prefix="durable-a", namespaces=[{"name": "default"}])
    tenancies = grants.resolve([new, old], [], {"old": ["one"], "new": [second_server]})
    assert "a" in tenancies["old"].granted
    assert ("namespace a of broker old" in tenancies["new"].refused.get("default", "")) == refused


def test_two_namespaces_may_not_share_a_control_channel():
    both = [{"name": name, "controlPrefix": "durable"} for name in "ab"]
    tenancy = grants.resolve([broker(transport="adonis-queue", namespaces=both)], [], {})["default"]
    assert "the channel durable-control" in tenancy.refused["b"]


words = st.sampled_from(["a", "b", "tasks", "tenant", "events", "results", "control", "default"])
names = st.lists(words, min_size=1, max_size=3).map("-".join)
claims = st.tuples(
    st.sampled_from(["bullmq", "adonis-queue"]),
    st.sampled_from(["d", "d-a", "d-tasks", "d-a-tenant-events"]),
    names,
    st.sampled_from(["", "k:", "bull:d-tasks-", "jobs::d:", "d-worker-heartbeat:"]),
)


@settings(max_examples=400)
@given(st.lists(claims, min_size=2, max_size=5), names)
def test_no_two_accepted_namespaces_have_a_key_or_a_channel_in_common(claims, filler):
    brokers = []
    for number, (transport, prefix, name, key_prefix) in enumerate(claims):
        grant = {"name": name, "keyPrefix": key_prefix if transport != "bullmq" else None}
        brokers.append(broker(str(number), transport=transport, prefix=prefix, namespaces=[grant]))
    tenancies = grants.resolve(brokers, [], {each.name: ["one"] for each in brokers})
    patterns = [
        [r for r in layout_of(grants.address_of(each, grant)).engine_rights() if r[0] in "~&"]
        for each in brokers
        for grant in tenancies[each.name].granted.values()
    ]

    for mine, theirs in permutations(patterns, 2):
        for key in (pattern.replace("*", filler) for pattern in mine):
            assert not [pattern for pattern in theirs if fnmatchcase(key, pattern)]
