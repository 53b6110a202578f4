"""A model that is loaded once in each pod, before the pod takes any work."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pydantic import BaseModel, Field

from durable_pools import StepContext, Worker


class Passages(BaseModel):
    texts: list[str] = Field(min_length=1, max_length=256)


def load_model() -> Any:
    from sentence_transformers import SentenceTransformer  # slow, so it counts as loading

    return SentenceTransformer(os.environ["MODEL_PATH"])  # it uses the GPU if there is one


@asynccontextmanager
async def lifespan() -> AsyncIterator[Any]:
    yield await asyncio.to_thread(load_model)


worker = Worker(lifespan=lifespan)


@worker.step("search.embed", timeout=120)
def embed(passages: Passages, ctx: StepContext) -> list[list[float]]:
    return [[float(x) for x in vector] for vector in ctx.state.encode(passages.texts)]
