"""The path of `fair_by`, and what a step author's tests can see of it."""

import pytest

from durable_pools import Worker
from durable_pools.wire.fairness import parse_path


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("tenant", ("tenant",)),
        ("customer.id", ("customer", "id")),
        ("items[0].owner", ("items", 0, "owner")),
        ("[2][10]", (2, 10)),
        ("headers.x-tenant-id", ("headers", "x-tenant-id")),
        ("client.numéro", ("client", "numéro")),
        ("_id.$oid", ("_id", "$oid")),
        ("years.2024", ("years", "2024")),
    ],
)
def test_a_path_is_names_and_indexes(text, path):
    assert parse_path(text) == path


@pytest.mark.parametrize(
    "text",
    [
        *("", " ", ".", ".id", "customer.", "customer..id", "customer. id", "customer.id\n"),
        *("$", "$.customer.id", "$[0]", "/customer/id", "customer['id']", "{{customer.id}}"),
        *("items[]", "items[-1]", "items[*].id", "items.*", "items[0", "items[0]id", "items.[0]"),
        *("a,b", "\ufeffid", "\ud800", "items[٣]", "x" * 257, b"id", 7, ["customer", "id"], len),
    ],
)
def test_any_other_path_is_refused_at_import_with_the_right_form(text):
    with pytest.raises(ValueError, match=r'fair_by is a path .* "customer\.id" or "items\[0\]'):
        Worker().step("a", fair_by=text)
