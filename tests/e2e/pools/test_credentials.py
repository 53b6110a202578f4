"""A draining pod keeps its way in to Redis."""

from tests.support import chart
from tests.support.waiting import until


def test_a_rotation_and_a_new_step_list_break_no_draining_pod(team, admin):
    team.add_pool(concurrency=4, worker={"leaseDuration": "3s"}, scaling={"minReplicas": 1})
    team.says("Serving")
    engine, old = team.engine(hold=True), team.secret()
    until(team.starts)

    def passwords():
        return len(admin.acl_getuser(old["username"])["passwords"])

    assert team.plugin("rotate", "pool").returncode == 0
    until(lambda: team.secret()["password"] != old["password"])
    team.edit_pool(steps=["other"], rollout={"strategy": "Rolling"})
    until(lambda: team.pods(draining=True), 60, every=0.2)
    team.says("Serving")
    admin.client_kill_filter(user=old["username"])  # so that the old pod must log in again
    assert passwords() == 2
    team.release()

    assert (len(engine.outputs()), len(team.starts())) == (1, 1)
    until(lambda: passwords() == 1, 60, every=0.2)
    assert admin.from_url(chart.outside_url(team.secret())).ping()
    assert [entry for entry in admin.acl_log(100) if entry["username"] == old["username"]] == []


def test_a_withdrawn_grant_drains_the_pool_and_then_closes_its_user(team, admin):
    team.add_pool()
    team.says("Idle")
    engine, user = team.engine(hold=True), team.secret()["username"]
    until(team.starts, 60)
    (grant,) = team.broker()["spec"]["namespaces"]

    team.edit_broker(namespaces=[grant | {"allowFrom": []}])

    team.says("NamespaceNotGranted")
    until(lambda: team.pods(draining=True) and not team.secret(), 60, every=0.2)
    assert user in admin.acl_users()
    team.release()
    assert (len(engine.outputs()), len(team.starts())) == (1, 1)
    until(lambda: user not in admin.acl_users(), 60, every=0.2)
