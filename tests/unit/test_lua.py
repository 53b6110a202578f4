"""Lints each Lua script as it is assembled, since a file uses the locals of those before it."""

import re
import subprocess
from collections import Counter

import yaml

from durable_pools.queues.redis import scripts
from tests.cluster import tools

LUA = tools.ROOT / "worker/durable_pools/queues/redis"
FUNCTION = {"args": [{"type": "...", "required": False}]}
FUNCTIONS = {
    "redis": "call pcall sha1hex acl_check_cmd",
    "cjson": "decode encode",
    "cmsgpack": "pack unpack",
}
# What Redis adds to Lua 5.1.
GLOBALS = {"ARGV": {"any": True}} | {
    f"{table}.{name}": FUNCTION for table, names in FUNCTIONS.items() for name in names.split()
}
CONFIG = 'std = "redis"\n[lints]\nmultiple_statements = "allow"\n'


def lint(folder, all_scripts):
    """Each finding, with how many of the scripts have it."""
    (folder / "redis.yml").write_text(yaml.safe_dump({"base": "lua51", "globals": GLOBALS}))
    (folder / "selene.toml").write_text(CONFIG)
    for number, script in enumerate(all_scripts):
        (folder / f"{number}.lua").write_text(script.source.replace("#!", "--", 1))
    command = [tools.program("selene", "selene"), "--quiet", "--no-summary", "."]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    found = re.findall(r"(\d+)\.lua:(\d+):\d+: (.*)", result.stdout)
    assert found or result.returncode == 0, result.stdout + result.stderr
    return Counter(f"{all_scripts[int(n)].origin(int(line))}: {text}" for n, line, text in {*found})


def test_the_linter_finds_nothing(tmp_path):
    all_scripts = list(scripts.every_script())
    uses = Counter(file for script in all_scripts for file in script.files)
    # A local of a shared file is unused only if no script uses it.
    findings = [
        finding
        for finding, count in lint(tmp_path, all_scripts).items()
        if "[unused_variable]" not in finding or count == uses[finding.partition(":")[0]]
    ]
    assert not findings, "\n".join(sorted(findings))


def test_every_file_is_in_a_script():
    used = {file for script in scripts.every_script() for file in script.files}
    assert used == {str(file.relative_to(LUA)) for file in LUA.rglob("*.lua")}
