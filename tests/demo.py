"""`make demo`, once the cluster is up: install, apply a pool, send it a burst, and watch."""

import subprocess
import sys
import time

import redis
from rich.live import Live
from rich.table import Table

from tests.cluster.progress import console, stage
from tests.cluster.tools import ROOT
from tests.support import chart
from tests.support.kube import connected
from tests.support.node import Engine
from tests.support.redis_server import answers
from tests.support.waiting import until

RUNS, SECONDS = 400, 2
WORKFLOW = ROOT / "examples" / "documents" / "workflow.ts"
_BARS = " ▁▂▃▄▅▆▇█"


def chart_line(values, top):
    return "".join(_BARS[-(-value * 8 // top)] for value in values[-64:])


def view(backlog, pods, status):
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(justify="right", min_width=3)
    table.add_row("backlog", str(backlog[-1]), f"[yellow]{chart_line(backlog, max(*backlog, 1))}")
    table.add_row("pods", str(pods[-1]), f"[green]{chart_line(pods, max(*pods, 1))}")
    table.add_row("", "", f"[dim]{status.get('scalingReason', '')}")
    return table


def watch(kube, engine, client):
    """Until the engine has finished and the pods are gone. Returns the most that there were."""
    backlog, pods, deadline = [], [], time.monotonic() + 300
    with Live(console=console, auto_refresh=False) as live:
        while engine.is_running or not pods or pods[-1]:
            if time.monotonic() > deadline:
                sys.exit("The pool did not return to zero. See: kubectl describe dwp documents")
            status = kube.get("durableworkerpools", "default", "documents")["status"]
            backlog.append(sum(client.llen(queue["key"]) for queue in status["queues"]))
            pods.append(len(kube.items("pods", "default", "durablepools.dev/pool=documents")))
            live.update(view(backlog, pods, status), refresh=True)
            if not console.is_terminal and len(pods) % 3 == 1:
                console.print(f"  backlog {backlog[-1]:3}  pods {pods[-1]}")
            time.sleep(1)
    return max(pods)


def roll_back(kube):
    """Breaks the sleeping pool with a release that lacks a step, and then fixes the spec."""

    def edit(spec):
        kube.patch("durableworkerpools", "default", "documents", {"spec": spec})

    steps = kube.get("durableworkerpools", "default", "documents")["spec"]["steps"]
    console.print("\nA guarded rollout of a spec that names a step which the image lacks\n")
    edit({"steps": [*steps, "documents.translate"]})
    follow = ["kubectl", "durable", "rollout", "status", "documents", "--timeout=1m"]
    subprocess.run(follow, check=False)
    status = kube.get("durableworkerpools", "default", "documents")["status"]
    edit({"steps": steps})
    return status["reason"] == "RolledBack"


def main():
    stage("Installing the chart", chart.install_command())
    stage("Applying the example pool", ["kubectl", "apply", "-f", "examples/documents/pool.yaml"])
    # Under idleTimeout: auto, a pool that has seen only one burst may keep a pod for the next.
    impatient = '--patch={"spec": {"scaling": {"idleTimeout": "10s"}}}'
    edit = ["kubectl", "patch", "dwp/documents", "--type=merge", impatient]
    stage("Telling it to sleep after 10 s", edit)
    ready = ["kubectl", "wait", "--for=condition=Ready", "--timeout=2m", "dwp/documents"]
    stage("Waiting for it to be Ready", ready)
    chart.expose_redis()

    with connected() as kube:
        pods = "pods", "default", "durablepools.dev/pool=documents"
        until(lambda: not kube.items(*pods), 120, what="any pod that proved the image to go")
        url = chart.outside_url(until(lambda: kube.secret("default", "durable-engine")))
        client = redis.Redis.from_url(url)
        until(lambda: answers(client), what="Redis to be reachable from outside the cluster")
        console.print(
            f"\nStarting {RUNS} workflows on nestjs-durable, each with a {SECONDS}s step\n"
        )
        with Engine(
            url, "-", RUNS, wait=240, module=str(WORKFLOW), input={"seconds": SECONDS}
        ) as engine:
            peak = watch(kube, engine, client)
            runs = engine.runs()

    right = sum(
        run.get("output") == {"page": n, "file": f"page-{n:04}.png"} for n, run in enumerate(runs)
    )
    verdict = "[green]✓[/]" if right == RUNS else "[red]✗[/]"
    console.print(f"\n{verdict} {right} of {RUNS} outputs are right. Pods went 0 → {peak} → 0.")
    with connected() as kube:
        is_guarded = roll_back(kube)
    verdict = "[green]✓[/] It was" if is_guarded else "[red]✗[/] It was not"
    console.print(f"\n{verdict} rolled back before any run could meet it.")
    console.print(
        "\nThe cluster is still running. To look around:\n\n"
        "  POOLS=$PWD make shell\n  kubectl durable status documents\n"
        """  kubectl durable send documents documents.keywords --input '{"text": "a cat"}'\n\n"""
        "docs/tutorial.md goes on from here, with a step of your own. "
        "To stop it:\n\n  make cluster-down"
    )
    return int(right != RUNS or not is_guarded)


if __name__ == "__main__":
    sys.exit(main())
