"""An app written for the engine's own SDK. It needs no change to run in a pool."""

from typing import Any

from durable_worker import FatalError, Worker

worker = Worker(concurrency=4)


@worker.step("orders.total")
def total(order: dict[str, Any]) -> int:
    if not order["lines"]:
        raise FatalError("the order is empty", "empty")
    return sum(line["cents"] * line["count"] for line in order["lines"])


@worker.workflow("checkout")
def checkout(ctx: Any, order: dict[str, Any]) -> dict[str, int]:
    return {"cents": ctx.step("orders.total", order)}


if __name__ == "__main__":  # without this guard, importing the app would start the SDK's own loop
    worker.run()
