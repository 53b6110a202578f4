"""Prepares an output for validation: its generators are read, and its arrays are unpacked.

Left to itself, pydantic would read a table as the names of its columns, and would report a
generator's exception as a wrong type. Nothing is refused here, since a part with no JSON may be one
that the type leaves out. The refusal is put in that part's place instead.
"""

import copy
from collections import deque
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from contextlib import suppress
from datetime import datetime
from typing import Any

from durable_pools.values.arrays import Labelled, labelled, unpacker
from durable_pools.values.generators import SizeCheck
from durable_pools.values.problems import Unwritable
from durable_pools.values.schemas import Options, options_under
from durable_pools.values.writing import Converter
from durable_pools.wire.payloads import PayloadBounds

_SCALARS = frozenset((str, int, float, bool, type(None)))
_LISTS = (list, deque, KeysView, ValuesView, ItemsView)


class Unpacker:
    def __init__(self, bounds: PayloadBounds) -> None:
        self._bounds = bounds
        self._key = Converter(bounds).key

    def unpacked(self, value: Any, options: Options) -> Any:
        """`options` are the types that the hint allows here."""
        if type(value) in _SCALARS or hasattr(type(value), "__pydantic_fields__"):
            return value
        if type(value) is list and _SCALARS.issuperset(map(type, value)):
            return value
        if any(each.takes_as_it_is(value) for each in options):
            return value
        try:
            return self._unpacked(value, options)
        except Unwritable as refusal:
            return refusal

    def yielded(self, item: Any, options: Options) -> Any:
        """A copy of a generator's item, since the generator may change it and yield it again."""
        item = self.unpacked(item, options)
        if type(item) not in _SCALARS and not isinstance(item, BaseException):
            with suppress(TypeError):  # it holds something that cannot be copied, such as a lock
                return copy.deepcopy(item)
        return item

    def _unpacked(self, value: Any, options: Options) -> Any:
        if isinstance(value, datetime) and getattr(value, "nanosecond", 0) == 0:
            return value
        if unpack := unpacker(value):
            return self.unpacked(_in_hinted_shape(value, unpack(value), options), options)
        if isinstance(value, Labelled):
            pairs = [(self._key(label), item) for label, item in value.pairs]
            if len(dict(pairs)) < len(pairs):
                raise Unwritable("two labels have the same text, so one's value would be lost")
            return self._object(pairs, options)
        if isinstance(value, Mapping):
            keys = (self._key(key) if unpacker(key) else key for key in value)
            return self._object(zip(keys, value.values(), strict=True), options)
        if isinstance(value, _LISTS) or type(value) is tuple:
            inner = options_under(options, 0)
            items = [self.unpacked(item, inner) for item in value]
            return type(value)(items) if type(value) in (tuple, deque) else items
        if isinstance(value, Iterator):
            check, inner = SizeCheck(self._bounds), options_under(options, 0)
            return [check.passed(self.yielded(item, inner)) for item in value]
        return value

    def _object(self, pairs: Iterable[tuple[Any, Any]], options: Options) -> dict[Any, Any]:
        return {
            key: item
            if type(item) in _SCALARS
            else self.unpacked(item, options_under(options, key))
            for key, item in pairs
        }


def _in_hinted_shape(value: Any, unpacked: Any, options: Options) -> Any:
    """A pandas Series can be an array or an object, and the hint may allow only one of them."""
    takes_array = any(each.is_sequence or each.kind == "any" for each in options)
    takes_object = any(each.is_mapping or each.has_fields or each.kind == "any" for each in options)
    if takes_object and not takes_array:
        return labelled(value) or unpacked
    if takes_array and not takes_object and isinstance(unpacked, Labelled):
        raise Unwritable(
            "the Series has labels, which a list would lose: call tolist() to drop them"
        )
    return unpacked
