"""Steps with every kind of type, for `durable-pools types`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum, IntEnum, IntFlag
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, TypeVar

import durable_worker
import numpy as np
from pydantic import (
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    computed_field,
    field_serializer,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from durable_pools import Worker

print("this is not TypeScript")
worker, sdk = Worker(), durable_worker.Worker()
workers = [worker, sdk]
Item = TypeVar("Item")


class Currency(Enum):
    """What a price is in."""

    EUR = "EUR"
    ODD = 'a"b\\\n${c}`'


class Level(IntEnum):
    LOW = 1
    HIGH = 2


class Card(BaseModel):
    kind: Literal["card"] = "card"
    last4: str


class Transfer(BaseModel):
    kind: Literal["transfer"]
    iban: str


class Order(BaseModel):
    """What to charge. */ throw new Error("from a docstring"); /*

    /@ts-expect-error
    @ts-expect-error"""

    model_config = ConfigDict(alias_generator=to_camel)
    total_cents: int = Field(description="Never negative.\u2028process.exit(3)")
    method: Annotated[Card | Transfer, Field(discriminator="kind")]
    currency: Currency = Currency.EUR
    dry_run: bool = False
    due: date | None = None


class Receipt(BaseModel):
    amount: Decimal
    order_id: str = Field(serialization_alias="orderId")
    notes: list[str | None] = []
    odd: int = Field(0, alias='x": any; y')

    @computed_field
    def free(self) -> bool:
        return not self.amount


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


class Page(BaseModel, Generic[Item]):
    items: list[Item]


class Record(TypedDict):
    counts: dict[Level, int]
    prices: dict[Currency, float]
    pair: tuple[int, str]
    new: NotRequired[set[int]]


class Point(NamedTuple):
    x: float
    y: float = 0


@dataclass
class Parameters:
    at: Point
    anything: object


class Nested(RootModel[dict[str, "Nested | int"]]): ...


class Rights(IntFlag):
    READ = 1
    WRITE = 2


class Bound(float, Enum):
    NONE = math.inf


class Awkward(BaseModel):
    rights: Rights
    bound: Bound | None = None
    city: str = Field(validation_alias=AliasPath("address", "city"))

    @field_serializer("city")
    def measure(self, city):
        return len(city)


@worker.step
def awkward(value: Awkward) -> Awkward:
    return value


@worker.step("payments.charge-card")
def charge(order: Order) -> Receipt:
    """Charges the card, once."""
    return Receipt(amount=Decimal(order.total_cents) / 100, order_id=order.method.kind)


@worker.step("trees:grow")
def grow(tree: Tree) -> Page[Tree]:
    return Page[Tree](items=[Tree(name="root", children=[tree])])


@worker.batch("texts.measure")
def measure(texts: list[str]) -> list[int | Exception]:
    return [len(text) for text in texts]


@worker.step("delete")
def delete(limit: int | None = 10) -> Iterator[int | None]:
    yield limit


@worker.step("2fa_SEND")
def send(record: Record) -> None: ...


@worker.step('say"hi"')
def untyped(value):
    return value


@worker.step
def locate(parameters: Parameters) -> np.ndarray:
    return np.array(parameters.at)


@worker.step
def nest() -> Nested:
    return Nested({"a": Nested({"b": 1})})


sdk.step("sdk.echo")(lambda value: value)
