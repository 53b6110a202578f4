"""The AdonisJS engine's `queue` transport: the Redis adapter of @boringnode/queue."""

from pathlib import Path


def lua(*names: str) -> str:
    return "\n".join(Path(__file__).with_name(f"{name}.lua").read_text() for name in names)
