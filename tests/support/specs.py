"""Draws specs that the CRDs accept, from their own schemas, so a new field is covered unasked."""

import re

from hypothesis import strategies as st

from durable_operator.api.crds import BROKER, POOL

# Go's classes as Python can write them. Each allows at least what the API server does.
_CLASSES = {
    r"\s": r"[ \t\n\f\r]",  # first, since Python's own \s is wider, and stands for \p{Z} below
    r"\p{Z}": r"\s",
    r"\p{C}": r"\x00-\x1f\x7f-\x9f\xad\ue000-\uf8ff\U000f0000-\U000ffffd\U00100000-\U0010fffd",
    r"\pL": "a-zé",
    r"\pN": "0-9",
}
_ODD_TEXT = ["\U0001fa77", "\U000efff0", "é", "$(HOME)", "a.b", "%", "{0}", "redis://redis..infra"]
_QUANTITIES = ["512Mi", "512MB", "512m", "1e99", "-1", "", "Mi", "½", 0.5, 10**18]
# The names that the operator looks for in a pod template, so that random ones reach that code.
_POD_FIELDS = st.sampled_from(
    """spec metadata labels annotations containers initContainers name ports containerPort env
    volumes volumeMounts mountPath resources requests limits memory cpu a.env""".split()  # noqa: SIM905
)
_text = st.text(st.characters(exclude_categories=["Cs"]), max_size=8) | st.sampled_from(_ODD_TEXT)
_names = st.sampled_from(["worker", "x", "tmp"])
_anything = st.recursive(
    st.none() | st.booleans() | st.sampled_from(_QUANTITIES) | _names,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_POD_FIELDS, inner, max_size=3),
    max_leaves=8,
)
_objects = st.dictionaries(_POD_FIELDS, _anything, max_size=3)
_item_lists = st.lists(_objects | st.fixed_dictionaries({"name": _names}), max_size=2)
_container_parts = dict.fromkeys(["ports", "env", "volumeMounts"], _item_lists | _anything)
_container = st.fixed_dictionaries(
    {"name": _names}, optional=_container_parts | {"resources": _objects}
)
_pod = st.fixed_dictionaries({"containers": st.lists(_container, max_size=3)})
_templates = _objects | st.fixed_dictionaries({"spec": _pod}, optional={"metadata": _anything})


def _strings(node):
    rules = " ".join(each["rule"] for each in node.get("x-kubernetes-validations", ()))
    if bounds := re.findall(r"duration\('(\w+)'\)", rules):
        return st.sampled_from([*bounds, "1m1.5s"])
    found = re.match(r"self\.matches\(r'(.*?)'\)", rules)
    if (pattern := found[1] if found else node.get("pattern")) is None:
        return _text.filter(lambda text: len(text) >= node.get("minLength", 0))
    for theirs, ours in _CLASSES.items():
        pattern = pattern.replace(theirs, ours)
    fitting = [text for text in ("default", *_ODD_TEXT) if re.fullmatch(pattern, text)]
    drawn = st.from_regex(
        pattern, fullmatch=True, alphabet=st.characters(exclude_categories=["Cs"])
    )
    drawn = drawn.filter(lambda text: len(text) <= node.get("maxLength", 63))
    return st.sampled_from(fitting) | drawn if fitting else drawn


def _numbers_or_strings(rule):
    strings = [st.just(word) for word in re.findall(r"self == '(\w+)'", rule)]
    strings += [st.from_regex(each, fullmatch=True) for each in re.findall(r"'(\^.*?)'", rule)]
    bounds = re.findall(r"self >= (\d+) && self <= (\d+)", rule)
    return st.one_of(*(st.integers(int(low), int(high)) for low, high in bounds), *strings)


def _from(node):
    if "enum" in node:
        return st.sampled_from(node["enum"])
    if node.get("x-kubernetes-int-or-string"):
        return _numbers_or_strings(node["x-kubernetes-validations"][0]["rule"])
    if node.get("x-kubernetes-preserve-unknown-fields"):
        return _templates if "type" in node else st.sampled_from(_QUANTITIES) | _anything
    match node["type"]:
        case "string":
            return _strings(node)
        case "integer":
            return st.integers(node.get("minimum", 0), node.get("maximum", 2**63 - 1))
        case "number":
            return st.floats(node["minimum"], node["maximum"])
        case "boolean":
            return st.booleans()
        case "array":
            keyed = node.get("x-kubernetes-list-map-keys")
            identity = (lambda item: item[keyed[0]]) if keyed else repr
            least = node.get("minItems", 0)
            return st.lists(_from(node["items"]), min_size=least, max_size=3, unique_by=identity)
    if "properties" not in node:
        return st.dictionaries(_POD_FIELDS, _from(node["additionalProperties"]), max_size=2)
    fields = {name: _from(each) for name, each in node["properties"].items()}
    required = {name: fields.pop(name) for name in node.get("required", ())}
    return st.fixed_dictionaries(required, optional=fields)


def _as_pool_rules_demand(spec):
    """The rules that span fields are not in the schema's types."""
    if not (spec.get("steps") or spec.get("workflows")):
        spec["steps"] = ["a"]
    if scaling := spec.get("scaling"):
        for each in (scaling, *scaling.get("schedules", ())):
            each["minReplicas"] = min(each.get("minReplicas", 0), scaling.get("maxReplicas", 10))
    if "adaptive" in spec:
        spec["concurrency"] = "adaptive"
        spec["adaptive"] |= dict.fromkeys(["min", "start"], spec["adaptive"].get("max", 32))
    return spec


def _as_broker_rules_demand(spec):
    if "postgres" in spec and "redis" not in spec:
        spec |= {"transport": "adonis-queue", "isolation": "External"}
    else:
        spec.pop("postgres", None)
    redis = {} if "postgres" in spec else spec.setdefault("redis", {})
    redis.pop("sentinel" if "url" in redis else "url", None)
    if "sentinel" not in redis:
        redis.setdefault("url", "redis://redis")
        if not redis["url"].startswith("rediss"):
            redis.pop("caSecretRef", None)
            redis.pop("clientCertificateSecretRef", None)
    is_external = spec.get("isolation") == "External"
    if is_external:
        spec.pop("selfService", None)
    for grant in spec.get("namespaces", ()):
        grant.pop("engineSecret" if is_external else "workerCredentialsSecretRef", None)
        if is_external:
            grant.setdefault("workerCredentialsSecretRef", {"name": "default"})
        if spec.get("transport") != "adonis-queue":
            grant.pop("keyPrefix", None)
            grant.pop("controlPrefix", None)
        if "postgres" in spec:
            grant.pop("keyPrefix", None)
            grant.pop("database", None)
    return spec


pool_specs = _from(POOL.schema()["properties"]["spec"]).map(_as_pool_rules_demand)
broker_specs = _from(BROKER.schema()["properties"]["spec"]).map(_as_broker_rules_demand)
