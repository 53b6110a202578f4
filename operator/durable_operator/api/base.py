"""What the two resources share."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_camel

from durable_operator.reasons import Reason
from durable_pools.wire import durations

GROUP = "durablepools.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

POOL_LABEL = f"{GROUP}/pool"
MANAGED_LABEL = {"app.kubernetes.io/managed-by": "durable-operator"}
ROTATE_ANNOTATION = f"{GROUP}/rotate"


def rule(expression: str, message: str, field: str | None = None) -> dict[str, str]:
    """A CEL rule, which the API server enforces. The models themselves trust what it admits."""
    return {"rule": expression, "message": message} | ({"fieldPath": f".{field}"} if field else {})


def text(max_length: int, *rules: dict[str, str]) -> Any:
    schema = {"type": "string", "maxLength": max_length, "x-kubernetes-validations": list(rules)}
    return WithJsonSchema(schema)


def matches(pattern: str, message: str) -> dict[str, str]:
    return rule(f"self.matches(r'{pattern}')", message)


def duration(shortest: str, longest: str, word: str | None = None) -> Any:
    """`word` is allowed in place of a duration."""
    is_duration = f"self.matches(r'{durations.PATTERN}')"
    in_range = (
        f"duration(self) >= duration('{shortest}') && duration(self) <= duration('{longest}')"
    )
    is_word = f" || self == '{word}'" if word else ""
    or_word = f", or {word}" if word else ""
    form = "must be a duration in ms, s, m or h, such as 30s or 1h30m (a day is 24h)"
    return text(
        32,
        rule(is_duration + is_word, form + or_word),
        rule(f"!{is_duration} || ({in_range})", f"must be from {shortest} to {longest}{or_word}"),
    )


def schema(**keywords: Any) -> Any:
    """Kubernetes's own schema keywords, such as list_type for x-kubernetes-list-type."""
    return Field(
        json_schema_extra={
            f"x-kubernetes-{name.replace('_', '-')}": value for name, value in keywords.items()
        }
    )


_WORDS = matches(
    "^[a-z0-9]+(-[a-z0-9]+)*$", "must be lower-case letters and digits, with single hyphens between"
)
# These words are parts of queue names. With one of them in a namespace's name, two namespaces could
# share a key: the queue of step "results" in namespace x is the results queue of namespace x-tasks.
RESERVED_WORDS = ("tasks", "tenant-events")

EngineNamespace = Annotated[
    str,
    text(
        63,
        _WORDS,
        rule(
            f"!self.matches(r'(^|-)({'|'.join(RESERVED_WORDS)})(-|$)')",
            "may not have the word tasks or tenant-events: its keys would be another namespace's",
        ),
    ),
]
_KEY_PART = r"^[^\p{Z}\p{C}*?\[\]\\@,:]+$"
KeyPart = Annotated[
    str,
    text(
        100,
        matches(_KEY_PART, "may not be empty, or contain white space or any of * ? [ ] \\ @ , :"),
    ),
]
# For a list within a list, where the API server would find the rule above too costly to check.
ListedKeyPart = Annotated[str, Field(max_length=100, pattern=_KEY_PART)]


def name_text(max_length: int) -> Any:
    """A name with no character that is special in a Redis key pattern."""
    message = "may not be empty, or contain white space or any of * ? [ ] \\ @ ,"
    return text(max_length, matches(r"^[^\p{Z}\p{C}*?\[\]\\@,]+$", message))


StepName = Annotated[str, name_text(200)]
ObjectName = Annotated[
    str,
    Field(
        max_length=253, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
    ),
]
KubernetesNamespaceName = Annotated[
    str, Field(max_length=63, pattern="^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
]
AnyObject = Annotated[
    dict[str, Any], WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
]


# The schema does not list the reasons, or an operator could not write a new one until the CRDs had
# been upgraded.
ReasonField = Annotated[Reason, WithJsonSchema({"type": "string"})]


def _add_rules(json_schema: dict[str, Any], model: type["Model"]) -> None:
    if model.rules:
        json_schema["x-kubernetes-validations"] = list(model.rules)


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        frozen=True,
        use_attribute_docstrings=True,
        json_schema_extra=_add_rules,
    )
    rules: ClassVar[tuple[dict[str, str], ...]] = ()

    def to_manifest(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: ReasonField
    """The cause, as one word from the list of reasons."""
    message: str
    """The cause and the fix, in sentences."""
    observed_generation: int
    """The generation of the spec that it describes."""
    last_transition_time: str
    """When its status last changed."""


Conditions = Annotated[list[Condition], schema(list_type="map", list_map_keys=["type"])]
