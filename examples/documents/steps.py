"""A small document pipeline. `durable-pools run steps:worker` serves it."""

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import BaseModel, Field

from durable_pools import FatalError, StepContext, Worker


class Document(BaseModel):
    text: str = Field(max_length=1_000_000)


class Keywords(BaseModel):
    words: int
    top: list[str]


class Page(BaseModel):
    n: int = Field(ge=0)
    seconds: float = Field(default=1, ge=0, le=3600)


class Image(BaseModel):
    page: int
    file: str


@asynccontextmanager
async def load_stop_words() -> AsyncIterator[frozenset[str]]:
    """Runs once in each runner, before any step. A model would be loaded here."""
    yield frozenset({"a", "an", "and", "in", "is", "it", "of", "the", "to"})


worker = Worker(lifespan=load_stop_words)


@worker.step("documents.keywords")
def keywords(document: Document, ctx: StepContext[frozenset[str]]) -> Keywords:
    """Counts the words, and finds the three that are used most."""
    words = re.findall(r"\w+", document.text.lower())
    if not words:
        raise FatalError("the document has no words", code="empty")
    counts = Counter(word for word in words if word not in ctx.state)
    return Keywords(words=len(words), top=[word for word, _ in counts.most_common(3)])


@worker.step("documents.fingerprint", timeout=30)
def fingerprint(document: Document) -> str:
    return hashlib.sha256(" ".join(document.text.lower().split()).encode()).hexdigest()


@worker.step("documents.render-page")
async def render_page(page: Page, ctx: StepContext) -> Image:
    """Stands for a slow call to another service, and reports how far it has got."""
    for quarter in range(4):
        ctx.progress({"percent": 25 * quarter})
        await asyncio.sleep(page.seconds / 4)
    return Image(page=page.n, file=f"page-{page.n:04}.png")
