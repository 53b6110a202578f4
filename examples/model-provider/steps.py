"""A step that calls a model provider, and keeps a whole fleet within the provider's quota."""

import json
import os
from urllib.error import HTTPError
from urllib.request import urlopen

from pydantic import BaseModel, Field

from durable_pools import Limit, RetryAfter, StepContext, Worker

MOST_TOKENS = 150  # that one call can cost

calls = Limit("provider-calls", concurrency=8, rate="150/m")
# A call's tokens are known only when it ends, so the calls in flight need room of their own.
tokens = Limit("provider-tokens", rate=f"{12_000 - 8 * MOST_TOKENS}/m")

worker = Worker()


class Document(BaseModel):
    text: str = Field(max_length=280)
    customer: str = ""


@worker.step("docs.summarise", limits=[calls, tokens], fair_by="customer", timeout=30)
def summarise(document: Document, ctx: StepContext) -> str:
    try:
        with urlopen(os.environ["PROVIDER_URL"], document.text.encode(), timeout=20) as response:
            reply = json.load(response)
    except HTTPError as error:
        if error.code == 429:  # something else has used the quota
            raise RetryAfter(float(error.headers["Retry-After"])) from error
        raise
    ctx.charge(tokens, reply["tokens"])
    return str(reply["summary"])
