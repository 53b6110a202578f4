"""Ways to lose one of kind's nodes, each of which is undone afterwards."""

from contextlib import contextmanager

from tests.support.kube import kubectl, run


@contextmanager
def cut_off(node):
    """Unlike `docker network disconnect`, this leaves it its address and its routes."""

    def firewall(action):
        for program in ("iptables", "ip6tables"):  # kind's network has both
            for chain in (("PREROUTING", "-i", "eth0"), ("POSTROUTING", "-o", "eth0")):
                run("docker", "exec", node, program, "-t", "mangle", action, *chain, "-j", "DROP")

    firewall("-I")
    try:
        yield
    finally:
        firewall("-D")


@contextmanager
def frozen(node):
    run("docker", "pause", node)
    try:
        yield
    finally:
        run("docker", "unpause", node)


@contextmanager
def killed(node):
    run("docker", "kill", node)
    try:
        yield
    finally:
        run("docker", "start", node)


@contextmanager
def drained(node):
    try:
        kubectl("drain", node, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=80s")
        yield
    finally:
        kubectl("uncordon", node)
