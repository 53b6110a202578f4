"""A step that may take hours, and goes on from its checkpoint in whichever pod has it next."""

from math import isqrt

from pydantic import BaseModel, Field

from durable_pools import HandOver, StepContext, Worker

worker = Worker(concurrency=1)


class Search(BaseModel):
    below: int = Field(ge=2)
    part_size: int = Field(default=5_000_000, ge=1, le=100_000_000)


@worker.step("primes.count")
def count_primes(search: Search, ctx: StepContext) -> int:
    so_far = ctx.saved or {"next": 2, "found": 0}
    for start in range(so_far["next"], search.below, search.part_size):
        end = min(start + search.part_size, search.below)
        so_far = {"next": end, "found": so_far["found"] + primes_between(start, end)}
        ctx.save(so_far)
        ctx.raise_if_cancelled()
        if ctx.draining:
            raise HandOver
    return so_far["found"]


def primes_between(start: int, end: int) -> int:
    is_prime = bytearray([1]) * (end - start)
    for factor in range(2, isqrt(end - 1) + 1):
        first = max(factor * factor, start + -start % factor) - start
        is_prime[first::factor] = bytes(len(range(first, len(is_prime), factor)))
    return is_prime.count(1)
