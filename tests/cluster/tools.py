"""Installs the programs that the tests and the demo need into a cache folder.

`python -m tests.cluster.tools GROUP` installs one group and prints its prefix.
"""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(
    os.environ.get("DURABLE_POOLS_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "durable-pools"
).resolve()

KUBERNETES = "1.34.3"
GROUPS = {
    "redis": ["redis-server=8.8"],
    "redis-6": ["redis-server=6.2"],  # only to see it refused
    "redis-7": ["redis-server=7.0"],
    "valkey": ["valkey-server=9.1"],
    "postgres": ["postgresql=18", "libevent=2.1", "c-ares=1"],  # the last two are for PgBouncer
    "postgres-14": ["postgresql=14"],  # the oldest that is supported
    "node": ["nodejs=24"],
    "clients": [f"kubernetes-client={KUBERNETES}", "kubernetes-helm=4.2"],
    "linters": ["actionlint=1.7", "shellcheck=0.11"],
    "selene": ["selene=0.29"],  # lints the Lua
    "kind": ["kubernetes-kind=0.31.0"],
    "local-kind": [
        *(f"kubernetes-{part}={KUBERNETES}" for part in ("server", "node", "client")),
        "coredns",
    ],
}
# conda-forge lacks these. They are unpacked, not installed, so the machine stays as it was.
DEBIAN_GROUPS = {
    "prometheus": ["prometheus"],
    "pgbouncer": ["pgbouncer"],
    "docker": [
        *("docker.io", "containerd", "runc", "docker-registry", "mmdebstrap"),
        *("jq", "libjq1", "libonig5", "iproute2", "libbpf1", "libelf1", "libmnl0", "libtirpc3"),
        *("iptables", "libxtables12", "libnftnl11", "libnetfilter-conntrack3", "libnfnetlink0"),
    ],
}
# These refuse to run as root, and the user that they run as instead cannot read root's home.
NOT_FOR_ROOT = ("postgres", "postgres-14", "pgbouncer")


def install(group):
    """The group's prefix, installed first if it is absent or its package list has changed."""
    prefix = CACHE / "tools" / group
    if group in NOT_FOR_ROOT and os.geteuid() == 0:
        prefix = Path("/var/cache/durable-pools") / group
    stamp = prefix / ".installed"
    wanted = " ".join((GROUPS | DEBIAN_GROUPS)[group])
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Installing {wanted}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            if group in GROUPS:
                with ThreadPoolExecutor() as threads:  # an async test may be the first to ask
                    threads.submit(asyncio.run, _solve_and_link(GROUPS[group], prefix)).result()
            elif not shutil.which("apt-get"):
                _link_own(group, prefix)
            else:
                _unpack(DEBIAN_GROUPS[group], prefix)
            stamp.write_text(wanted)
    return prefix


def _link_own(group, prefix):
    """Where there is no apt, as on a Mac, the machine's own program of that name is used."""
    if (found := shutil.which(group)) is None:
        raise FileNotFoundError(
            f"The tests need {group} on the PATH, since there is no apt to fetch it with. "
            f"On a Mac: brew install {group}"
        )
    prefix.mkdir()
    (prefix / "bin").symlink_to(Path(found).parent)


def _unpack(packages, prefix):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)  # apt downloads as a user of its own
        (folder / "lists" / "partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", f"-oDir::State::lists={folder}/lists", f"-oDir::Cache={folder}"]
        for verb in (["update"], ["download", *packages]):
            subprocess.run([*apt, *verb], cwd=folder, check=True)
        for archive in folder.glob("*.deb"):
            subprocess.run(["dpkg", "--extract", archive, prefix], check=True)
    if not (prefix / "bin").exists():
        (prefix / "bin").symlink_to("usr/bin")


async def _solve_and_link(specs, prefix):
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=CACHE / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=CACHE / "packages", show_progress=sys.stderr.isatty()
    )


def program(group, name):
    return str(install(group) / "bin" / name)


def path_with(*groups):
    """A value for PATH with the groups' programs first."""
    return os.pathsep.join([*(str(install(group) / "bin") for group in groups), os.environ["PATH"]])


if __name__ == "__main__":
    print(install(sys.argv[1]))
