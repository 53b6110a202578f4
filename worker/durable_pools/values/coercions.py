"""Finds what pydantic's validation changed or ignored without an error.

By default pydantic reads true as 1 and "007" as 7, and ignores the key dryRun beside a field
dry_run. Its strict mode does not help: it still ignores such keys, and it refuses ISO dates in any
model that has a before-validator. So a value is validated as usual, and then compared with its type
here. The validated result shows which member of a union pydantic chose.
"""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from durable_pools.values import scalars
from durable_pools.values.fields import NOT_THERE, UNKNOWN, field_of, look_up, misspelt
from durable_pools.values.problems import MAX_PROBLEMS, ValueProblem
from durable_pools.values.schemas import Field, Hooks, Option, Options
from durable_pools.wire.payloads import MAX_SAFE_INTEGER

_OWN_KIND = {str: "str", float: "float", bool: "bool"}


class Coercions:
    def __init__(self, options: Options, *, is_input: bool) -> None:
        self._options = options
        self._is_input = is_input

    def find(self, given: Any, result: Any = UNKNOWN) -> list[ValueProblem]:
        """`result` is what validation made of `given`, if it succeeded."""
        return list(islice(self._in_any(self._options, given, result), MAX_PROBLEMS))

    def _in_any(self, options: Options, given: Any, result: Any) -> Iterable[ValueProblem]:
        if len(options) == 1 and type(given) is list and _are_exact(options[0], given):
            return ()
        if getattr(type(result), "__pydantic_root_model__", False):
            result = result.root
        if isinstance(given, dict):
            return self._in_object(options, given, result)
        if isinstance(given, list | tuple | set | frozenset | deque):
            return self._in_list(options, given, result)
        if len(options) == 1 and options[0].kind == "json" and result is not UNKNOWN:
            return self._in_any(options[0].parsed, json.loads(given), result)
        if models := [
            x for x in options if x.config.get("from_attributes") and _is_made(x, result)
        ]:
            names = (path[0] for each in models[0].fields for path in each.paths)
            attributes = {x: getattr(given, str(x)) for x in names if hasattr(given, str(x))}
            return self._in_fields(models[:1], attributes, result) if given is not result else ()
        return self._in_scalar(options, given, result)

    def _in_scalar(self, options: Options, given: Any, result: Any) -> list[ValueProblem]:
        chosen = [x for x in options if not (x.has_fields or x.is_sequence or x.is_mapping)]
        chosen = [x for x in chosen if x.kind != "none" and scalars.could_take(x, given)]
        if not _is_changed_afterwards(chosen):
            chosen = [each for each in chosen if scalars.could_be_result(each, result)] or chosen
        texts = [scalars.coercion(each, given, is_input=self._is_input) for each in chosen]
        if not (texts and texts[0] and all(texts)) or scalars.is_deliberate(
            chosen[0], given, result
        ):
            return []
        return [ValueProblem(text=texts[0])]

    def _in_list(self, options: Options, given: Any, result: Any) -> Iterator[ValueProblem]:
        lists = [each.items for each in options if each.is_sequence and each.items]
        if not lists or _takes_anything(options):
            return
        is_aligned = isinstance(result, list | tuple | deque) and len(result) == len(given)
        longest = max(map(len, lists))
        # A tuple has a type for each position. Otherwise the last type serves for all that follow.
        types = [
            [option for items in lists for option in items[min(position, len(items) - 1)]]
            for position in range(longest)
        ]
        for index, item in enumerate(given):
            item_options = types[index] if index < longest else types[-1]
            if not _is_exact(item_options, item):
                item_result = result[index] if is_aligned else UNKNOWN
                for problem in self._in_any(item_options, item, item_result):
                    yield problem.under(index)

    def _in_object(
        self, options: Options, given: dict[Any, Any], result: Any
    ) -> Iterable[ValueProblem]:
        if len(options) == 1 and options[0].has_fields:
            return self._in_fields(options, given, result)
        objects = [each for each in options if each.has_fields or each.is_mapping]
        if len(options) > 1:
            if result is UNKNOWN and len(objects) > 1:
                return ()
            objects = [each for each in objects if _could_be_result(each, result)] or objects
            if _takes_anything(options) and not any(each.cls is type(result) for each in objects):
                return ()
        with_fields = [each for each in objects if each.has_fields]
        mappings = [each for each in objects if each.is_mapping]
        has_lost_keys = isinstance(result, Mapping) and len(result) < len(given)
        if mappings and not (with_fields and has_lost_keys):
            return self._in_mapping(mappings, given, result)
        if not with_fields:
            return ()
        # A misspelt key may be the very reason why pydantic chose another member of the union.
        others = [x for x in options if x.has_fields and x not in with_fields and _fits(x, given)]
        return self._in_fields(with_fields, given, result, others)

    def _in_mapping(
        self, mappings: Options, given: dict[Any, Any], result: Any
    ) -> Iterator[ValueProblem]:
        keys = [option for each in mappings for option in each.keys]
        values = [option for each in mappings for option in each.values]
        has_text_keys = any(each.kind in ("str", "any") for each in keys)
        is_aligned = isinstance(result, Mapping) and len(result) == len(given)
        results = result.values() if is_aligned else [UNKNOWN] * len(given)
        for (key, item), item_result in zip(given.items(), results, strict=True):
            if not has_text_keys:
                texts = [scalars.key_coercion(each, key, is_input=self._is_input) for each in keys]
                if texts[0] and all(texts):
                    yield ValueProblem(path=(key,), text=texts[0])
            if not _is_exact(values, item):
                for problem in self._in_any(values, item, item_result):
                    yield problem.under(key)
        has_lost_keys = isinstance(result, Mapping) and len(result) < len(given)
        if has_lost_keys and not any(each.hooks for each in mappings):
            yield ValueProblem(text="two keys mean the same, so one's value would be lost")

    def _in_fields(
        self, objects: Options, given: dict[Any, Any], result: Any, others: Options = ()
    ) -> Iterator[ValueProblem]:
        """`others` are the members of the same union that pydantic did not choose."""
        fields = objects[0].fields if len(objects) == 1 else _merged_fields(objects)
        read: set[object] = set()
        for each in fields:
            path, item = look_up(each, given)
            read.update(path[:1])
            if item is not NOT_THERE and not _is_exact(each.options, item):
                for problem in self._in_any(each.options, item, field_of(result, each.name)):
                    yield problem.under(*path)
        if len(read) < len(given):
            unread = [key for key in given if key not in read and isinstance(key, str)]
            is_hooked = any(Hooks.BEFORE in each.hooks for each in objects)
            resembled = [*(field for each in others for field in each.fields), *fields]
            yield from misspelt(unread, resembled, given, result if is_hooked else NOT_THERE)
            extras = getattr(result, "__pydantic_extra__", None) or {}
            for key in extras.keys() & unread:
                for problem in self._in_any(objects[0].extras, given[key], extras[key]):
                    yield problem.under(key)


def _is_exact(options: Options, given: Any) -> bool:
    """A quick test for the usual case, in which a value already has its type."""
    if given is None:
        return True
    if len(options) != 1:
        return False
    if type(given) is int:
        return options[0].kind in ("int", "float") and abs(given) <= MAX_SAFE_INTEGER
    return options[0].kind in (_OWN_KIND.get(type(given)), "any")


def _are_exact(option: Option, given: list[Any]) -> bool:
    """The same for a whole list of text or of floats, such as an embedding."""
    if not option.is_sequence or len(option.items) != 1 or len(option.items[0]) != 1:
        return False
    return {*map(_OWN_KIND.get, map(type, given))} <= {option.items[0][0].kind}


def _is_changed_afterwards(options: Options) -> bool:
    return any(Hooks.AFTER in each.hooks for each in options)


def _is_made(option: Option, result: Any) -> bool:
    return option.has_fields and type(result) is option.cls


def _fits(option: Option, given: dict[Any, Any]) -> bool:
    """False if a tag, such as kind: Literal["cat"], rules this member of a union out."""
    found = ((each, look_up(each, given)[1]) for each in option.fields)
    return all(
        item is NOT_THERE or any(scalars.could_take(x, item) for x in each.options)
        for each, item in found
    )


def _takes_anything(options: Options) -> bool:
    return any(each.kind in ("any", "function-plain") for each in options)


def _could_be_result(option: Option, result: Any) -> bool:
    if option.cls is not None and not option.is_mapping:
        return type(result) is option.cls
    if option.is_named_tuple or not isinstance(result, Mapping):
        return option.is_named_tuple and isinstance(result, tuple)
    return option.is_mapping or result.keys() <= {each.name for each in option.fields}


def _merged_fields(objects: Options) -> list[Field]:
    """The fields of several TypedDicts, as if they were one whose fields had unions as types."""
    merged: dict[str, Field] = {}
    for each in (field for option in objects for field in option.fields):
        if known := merged.get(each.name):
            paths, options = (*known.paths, *each.paths), [*known.options, *each.options]
            each = replace(each, paths=paths, options=options)
        merged[each.name] = each
    return list(merged.values())
