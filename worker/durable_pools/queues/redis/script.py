"""A Lua script that is assembled from files, and can say which file a line came from."""

import re
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha1
from importlib import import_module
from pathlib import Path

_FOLDER = Path(__file__).parent
# In a Lua file, {{limits.POLL_MS}} stands for that constant of durable_pools.queues.limits.
_CONSTANT = re.compile(r"\{\{([a-z_]+)\.([A-Z_]+)\}\}")
_LINE_IN_ERROR = re.compile(r"@?user_script:([0-9]+)")


@dataclass(frozen=True, kw_only=True)
class Script:
    """The files are joined in order, so each sees the locals of those before it."""

    files: tuple[str, ...]  # relative to this folder
    flags: str = ""  # see "Script flags" in Redis's manual

    @cached_property
    def source(self) -> str:
        shebang = f"#!lua flags={self.flags}" if self.flags else "#!lua"
        text = "\n".join([shebang, *(line for _, line in self._lines)])
        return _CONSTANT.sub(lambda found: _lua_constant(*found.groups()), text)

    @cached_property
    def sha(self) -> str:
        return sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    def origin(self, line_number: int) -> str:
        """Where a line of `source` came from, such as `bullmq/claim.lua:12`."""
        index = line_number - 2  # lines count from 1, and the first is the shebang
        return self._lines[index][0] if 0 <= index < len(self._lines) else f"line {line_number}"

    def with_origins(self, error: str) -> str:
        """An error from Redis, with each of the script's line numbers replaced by its origin."""
        return _LINE_IN_ERROR.sub(lambda found: self.origin(int(found[1])), error)

    @cached_property
    def _lines(self) -> list[tuple[str, str]]:
        return [
            (f"{file}:{number}", line)
            for file in self.files
            for number, line in enumerate((_FOLDER / file).read_text().splitlines(), 1)
        ]


def _lua_constant(module: str, name: str) -> str:
    """Python and Lua write an integer, or a string of printable ASCII, in the same way."""
    return repr(getattr(import_module(f"durable_pools.queues.{module}"), name))
