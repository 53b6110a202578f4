"""Which engine namespaces a broker grants, beside the other brokers."""

from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from durable_operator.brokers.grants import Denied, Granted, Undecided, recorded_footprint
from durable_pools.queues.layouts import layout_of
from tests.support.objects import broker, namespace, plan_broker

OLD = broker("old", namespaces=[{"name": "a"}])
NEW = broker(
    "new", 1, prefix="durable-a", redis={"url": "redis://other"}, namespaces=[{"name": "default"}]
)


def verdicts(*arguments, **snapshot):
    return plan_broker(*arguments, **snapshot).resolved.verdicts


def test_self_service_takes_selected_namespaces_but_no_listed_default_or_colliding_one():
    on = broker(
        selfService={"namespaceSelector": {"matchLabels": {"team": "shop"}}},
        namespaces=[{"name": "listed", "allowFrom": ["elsewhere"]}],
    )
    names = ("pr-1", "listed", "default", "pr-1-tasks", "pr--2")
    homes = [namespace("other"), *(namespace(name, team="shop") for name in names)]

    found = verdicts(on, namespaces=homes)

    assert {name: v.grant.allow_from for name, v in found.items() if isinstance(v, Granted)} == {
        "listed": ["elsewhere"],
        "pr-1": ["pr-1"],
    }
    assert {name for name, v in found.items() if isinstance(v, Denied)} == {"pr-1-tasks", "pr--2"}


@pytest.mark.parametrize(
    ("old_server", "new_server", "verdict"),
    [
        ("one", "another", Granted),
        ("one", "one", Denied),
        (None, "one", Undecided),
        ("one", None, Undecided),
        (None, None, Undecided),
    ],
)
def test_keys_that_another_broker_has_are_granted_only_on_a_server_known_to_differ(
    old_server, new_server, verdict
):
    theirs = plan_broker(OLD, old_server).footprint
    found = verdicts(NEW, new_server, other_footprints=[theirs])["default"]
    assert isinstance(found, verdict)
    assert verdict is Granted or "namespace a of broker old" in found.problem.message


def test_one_address_is_one_server_even_if_it_never_answers():
    same = broker("new", 1, namespaces=[{"name": "a"}])
    assert isinstance(verdicts(same, other_footprints=[plan_broker(OLD).footprint])["a"], Denied)


def test_a_grant_that_was_checked_outlasts_the_other_servers_outage_but_not_a_new_address():
    checked = plan_broker(NEW, "two", other_footprints=[plan_broker(OLD, "one").footprint])
    blind = {"footprint": checked.footprint, "other_footprints": [plan_broker(OLD).footprint]}
    moved = broker("new", 1, **NEW.spec.to_manifest() | {"redis": {"url": "redis://third"}})

    assert isinstance(verdicts(NEW, "two", **blind)["default"], Granted)
    assert isinstance(verdicts(moved, "two", **blind)["default"], Undecided)


def test_an_edit_to_an_older_broker_takes_no_keys_from_a_younger_one():
    theirs = plan_broker(NEW, "one").footprint
    assert isinstance(verdicts(OLD, "one", other_footprints=[theirs])["a"], Denied)


def test_of_two_brokers_whose_servers_turn_out_to_be_one_the_older_keeps_the_keys():
    old, new = plan_broker(OLD, "one").footprint, plan_broker(NEW, "one").footprint
    assert isinstance(verdicts(OLD, "one", footprint=old, other_footprints=[new])["a"], Granted)
    assert isinstance(
        verdicts(NEW, "one", footprint=new, other_footprints=[old])["default"], Denied
    )


def test_a_broker_with_no_usable_address_stands_in_nobodys_way():
    nowhere = broker("old", redis={"url": "redis://redis..infra"}, namespaces=[{"name": "a"}])
    theirs = plan_broker(nowhere).footprint
    assert isinstance(verdicts(NEW, "one", other_footprints=[theirs])["default"], Granted)


REFUSAL = {"message": "Broker it refuses the engine namespace b: it would share the keys."}


@pytest.mark.parametrize(
    ("status", "granted"),
    [
        ({"observedGeneration": 0, "grantedNamespaces": ["b"]}, {"b"}),
        ({"observedGeneration": 0, "warnings": [REFUSAL]}, {"a"}),  # as 0.1.0 wrote it
        ({"observedGeneration": -1, "grantedNamespaces": ["b"]}, set()),
    ],
)
def test_a_new_leader_learns_what_was_granted_from_the_status(status, granted):
    on = replace(broker(namespaces=[{"name": "a"}, {"name": "b"}]), status=status)
    assert {address.namespace for address in recorded_footprint(on, []).addresses} == granted


def test_two_namespaces_may_not_share_a_control_channel():
    both = [{"name": name, "controlPrefix": "durable"} for name in "ab"]
    found = verdicts(broker(transport="adonis-queue", namespaces=both))
    assert "the channel durable-control" in found["b"].problem.message


@pytest.mark.parametrize("name", ["runs", "runs-1", "results-to", "results-to-x"])
def test_an_overlap_with_the_later_engines_keys_is_refused_unless_it_was_granted_before(name):
    secret = {"namespace": "shop", "name": "engine"}
    on = broker(namespaces=[{"name": "default", "engineSecret": secret}, {"name": name}])
    assert isinstance(verdicts(on)[name], Denied)

    upgraded = replace(on, status={"observedGeneration": 0, "grantedNamespaces": ["default", name]})
    footprint = recorded_footprint(upgraded, [])
    planned = plan_broker(upgraded, namespaces=[namespace("shop")], footprint=footprint)

    assert planned.status["grantedNamespaces"] == ["default", name]
    assert {each["reason"] for each in planned.status["warnings"]} == {"KeysWithheld"}
    (engine,) = planned.users.values()
    for key in (f"bull:durable-{name}-tasks-a:1", f"durable-{name}-workers:instances"):
        assert not [right for right in engine.rights if fnmatchcase(f"~{key}", right)]
    assert "~durable-workers:*" in engine.rights


words = st.sampled_from(
    ["a", "b", "tasks", "tenant", "events", "results", "control", "default", "runs", "to"]
)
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
    footprints = []
    for number, (transport, prefix, name, key_prefix) in enumerate(claims):
        grant = {"name": name, "keyPrefix": key_prefix if transport != "bullmq" else None}
        on = broker(str(number), transport=transport, prefix=prefix, namespaces=[grant])
        footprints.append(plan_broker(on, "one", other_footprints=footprints).footprint)
    patterns = [
        [right for right in layout_of(address).engine_rights() if right[0] in "~&"]
        for footprint in footprints
        for address in footprint.addresses
    ]

    for mine, theirs in permutations(patterns, 2):
        for key in (pattern.replace("*", filler) for pattern in mine):
            assert not [pattern for pattern in theirs if fnmatchcase(key, pattern)]
