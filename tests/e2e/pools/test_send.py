"""`kubectl durable send` and `doctor`, for a user with rights only in the pool's namespace."""

import json

import pytest

from tests.e2e.pools.test_postgres import tenant as on_postgres  # noqa: F401
from tests.support.kube import kubectl
from tests.support.waiting import until


def as_a_member(tenant, folder):
    """Runs the plugin as someone whose only role is Kubernetes' `edit`, in that namespace."""
    until(lambda: tenant.kube.get("serviceaccounts", tenant.name, "default"))
    editor = "--clusterrole=edit", f"--serviceaccount={tenant.name}:default"
    kubectl("create", "rolebinding", "editor", *editor, "-n", tenant.name)
    config = json.loads(kubectl("config", "view", "--raw", "-o", "json").stdout)
    token = kubectl("create", "token", "default", "-n", tenant.name).stdout.strip()
    config["users"][0]["user"] = {"token": token}
    (file := folder / "kubeconfig").write_text(json.dumps(config))
    return lambda *arguments: tenant.plugin(*arguments, f"--kubeconfig={file}")


def send_to_a_sleeping_pool(tenant, plugin, folder):
    tenant.says("Idle", timeout=120)
    until(lambda: not tenant.pods(), 90)
    text = "é" * 500_000
    (file := folder / "input.json").write_text(f'{{"n": "{text}"}}\r\n', encoding="utf-16")

    done = plugin("send", "pool", "work", f"--input=@{file}", "--timeout=2m")

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["output"]["n"] == text
    until(lambda: not [name for name in tenant.pods() if "-client-" in name])


@pytest.mark.timeout(300)
def test_send_wakes_a_pool_and_doctor_then_knows_its_images_steps(team, tmp_path):
    team.add_pool()
    plugin = as_a_member(team, tmp_path)

    send_to_a_sleeping_pool(team, plugin, tmp_path)

    until(lambda: team.status().get("imageSteps"))
    findings = json.loads(plugin("doctor", "pool", "-o", "json").stdout)
    (steps,) = [each for each in findings if each["check"] == "steps"]
    assert (steps["verdict"], " other, pyflow, " in steps["message"]) == ("warning", True)
    assert " work," not in steps["message"]


@pytest.mark.long
@pytest.mark.timeout(400)
def test_send_on_adonis_queue_in_another_database_and_under_a_full_quota(new_team, tmp_path):
    team = new_team(transport="adonis-queue")
    (grant,) = team.broker()["spec"]["namespaces"]
    team.edit_broker(namespaces=[grant | {"database": 5, "keyPrefix": "app:"}])
    until(lambda: team.secret("durable-engine").get("db") == "5")
    team.add_pool()
    plugin = as_a_member(team, tmp_path)
    send_to_a_sleeping_pool(team, plugin, tmp_path)

    until(lambda: not team.pods(), 90)
    team.edit_pool(scaling={"minReplicas": 1, "maxReplicas": 1})
    team.says("Serving")
    kubectl("wait", "--for=condition=Ready", "pod", *team.pods(), "-n", team.name)
    kubectl("create", "quota", "full", "--hard=pods=1", "-n", team.name)
    until(lambda: team.kube.get("resourcequotas", team.name, "full")["status"].get("used"))
    failed = plugin("send", "pool", "work", "--input={}")
    assert (failed.returncode, json.loads(failed.stdout)["status"]) == (1, "failed")
    health = kubectl("exec", "deployment/pool", "-n", team.name, "--", "durable-pools", "health")
    assert f"work@{team.name} " in health.stdout
    assert "This pod's worker is ready." in health.stdout


@pytest.mark.long
@pytest.mark.timeout(300)
def test_send_on_postgres_over_tls(on_postgres, tmp_path):  # noqa: F811
    on_postgres.add_pool()
    send_to_a_sleeping_pool(on_postgres, as_a_member(on_postgres, tmp_path), tmp_path)
    assert on_postgres.bus.result_count() == 0
