"""A model that is loaded once in each pod, before the pod takes any work."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pydantic import BaseModel

from durable_pools import BatchContext, Worker


class Passage(BaseModel):
    text: str


def load_model() -> Any:
    from sentence_transformers import SentenceTransformer  # slow, so it counts as loading

    return SentenceTransformer(os.environ["MODEL_PATH"])  # it uses the GPU if there is one


@asynccontextmanager
async def lifespan() -> AsyncIterator[Any]:
    yield await asyncio.to_thread(load_model)


worker = Worker(lifespan=lifespan)


@worker.batch("search.embed", max_size=32, max_wait=0.05, timeout=120)
def embed(passages: list[Passage], ctx: BatchContext) -> list[list[float]]:
    """Each run sends one passage and gets one vector, and the GPU is given many at a time."""
    vectors = ctx.state.encode([passage.text for passage in passages])
    return [[float(x) for x in vector] for vector in vectors]
