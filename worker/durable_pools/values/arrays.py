"""Takes the values of NumPy, pandas and polars apart into Python's own.

Their `tolist` is not enough: it drops labels and field names, and turns times of nanosecond
resolution into integers or rounds them.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from durable_pools.values.problems import Unwritable
from durable_pools.values.times import duration_text, moment_text, nanoseconds_in


@dataclass(frozen=True)
class Labelled:
    """An object's keys and values. Unlike a dict, it keeps a key that is repeated."""

    pairs: Iterable[tuple[Any, Any]]


def unpacker(value: Any) -> Callable[[Any], Any] | None:
    """The function that takes one layer off this value, if it is an array library's."""
    kind: Any = type(value)
    return _unpacker_of(kind)


@lru_cache(maxsize=1024)
def _unpacker_of(kind: type) -> Callable[[Any], Any] | None:
    if issubclass(kind, tuple):  # such as a row from itertuples(), whose class is pandas'
        return None
    for base in kind.__mro__:
        if (library := str(base.__module__).partition(".")[0]) in _UNPACKERS:
            return _UNPACKERS[library]
    return _to_list if hasattr(kind, "tolist") else None  # as PyTorch and Arrow have


def rows_of(value: Any) -> Sequence[Any] | None:
    """The rows of a table or an array, in order. None if the value is neither."""
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame):
        return _pandas_rows(value)
    if pandas and isinstance(value, pandas.Series):
        return list(value.tolist())
    if (unpack := unpacker(value)) is None:
        return None
    rows = unpack(value)
    return rows if isinstance(rows, list) else None


def labelled(value: Any) -> Labelled | None:
    """A pandas Series as an object. None for any other value."""
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Series):
        return Labelled(zip(value.index.tolist(), value.tolist(), strict=True))
    return None


def may_be_reordered(value: Any) -> bool:
    """Whether a pandas value has labels, as it has after it was sorted, grouped or filtered."""
    pandas = sys.modules.get("pandas")
    if not (pandas and isinstance(value, pandas.Series | pandas.DataFrame)) or len(value) < 2:
        return False
    # Single rows that were concatenated are all numbered 0.
    is_numbered = value.index.tolist() in (list(range(len(value))), [0] * len(value))
    return not is_numbered or value.index.name is not None


def _to_list(value: Any) -> Any:
    if not hasattr(type(value), "tolist"):
        raise no_json_for(value)
    return value.tolist()


def no_json_for(value: object) -> Unwritable:
    return Unwritable(f"there is no JSON for a {type(value).__name__}")


def _missing(name: str) -> Unwritable:
    return Unwritable(f"{name} has no JSON: put None in the place of each missing value")


def _from_numpy(value: Any) -> Any:
    import numpy as np

    if not hasattr(type(value), "dtype"):
        raise no_json_for(value)
    dtype = value.dtype
    is_wide = dtype.type in (np.longdouble, np.clongdouble)
    if not (dtype.kind in "mM" or dtype.names or is_wide):
        return value.tolist()
    if isinstance(value, np.ndarray):
        return (
            list(np.asarray(value) if type(value) is np.matrix else value)
            if value.ndim
            else value[()]
        )
    if dtype.names:
        return {name: value[name] for name in dtype.names}
    if is_wide:
        narrow = complex(value) if dtype.kind == "c" else float(value)
        if narrow != value and not np.isnan(value):
            raise Unwritable(f"a {type(value).__name__} has more digits than JavaScript's numbers")
        return narrow
    if np.isnat(value):
        raise _missing("NaT")
    return _numpy_moment(value) if dtype.kind == "M" else _numpy_duration(value)


def _numpy_moment(value: Any) -> str:
    """The same text as for the equal date or datetime, with more digits where it has them."""
    import numpy as np

    unit = np.datetime_data(value.dtype)[0]
    shown: Any = {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s", "ms": "us"}.get(unit, unit)
    whole, _, fraction = str(np.datetime_as_string(value, unit=shown)).partition(".")
    while fraction.endswith("000") and len(fraction) > 6:
        fraction = fraction[:-3]
    return f"{whole}.{fraction}" if fraction.strip("0") else whole


def _numpy_duration(value: Any) -> str:
    import numpy as np

    unit, step = np.datetime_data(value.dtype)
    count = int(value.astype("int64")) * step
    if unit in ("Y", "M"):
        return f"{'-' if count < 0 else ''}P{abs(count)}{unit}"
    if unit in ("generic", "ps", "fs", "as"):
        raise Unwritable("a timedelta64 needs a unit of a nanosecond or more")
    one = np.array(1, dtype=f"timedelta64[{unit}]")
    return duration_text(count * int(one.astype("timedelta64[ns]").astype("int64")))


def _from_pandas(value: Any) -> Any:
    import pandas as pd

    if value is pd.NaT or value is pd.NA:
        raise _missing("NaT" if value is pd.NaT else "pandas.NA")
    if isinstance(value, pd.Timestamp):
        return moment_text(value.to_pydatetime(warn=False), value.nanosecond)
    if isinstance(value, pd.Timedelta):
        return _numpy_duration(value.to_timedelta64())
    if isinstance(value, pd.Series):
        return value.tolist() if _has_no_labels(value.index) else labelled(value)
    if isinstance(value, pd.DataFrame):
        if None in value.index.names and not _has_no_labels(value.index):
            raise Unwritable(
                "the DataFrame's row labels would be lost: keep them with reset_index(), or "
                "drop them with reset_index(drop=True)"
            )
        return _pandas_rows(value)
    return _to_list(value)


def _has_no_labels(index: Any) -> bool:
    """Whether this is the index that pandas gives to data which came with none."""
    is_range = type(index).__name__ == "RangeIndex" and index.name is None
    return is_range and range(index.start, index.stop, index.step) == range(len(index))


def _pandas_rows(frame: Any) -> list[Labelled]:
    """One object for each row. A named index becomes a field, unless a column repeats it."""
    # Each column is read alone: a row that is read whole has its integers turned into floats.
    columns = [(name, column.tolist()) for name, column in frame.items()]
    for level, name in reversed(list(enumerate(frame.index.names))):
        labels = (name, frame.index.get_level_values(level).tolist())
        if name is not None and labels not in columns:
            columns.insert(0, labels)
    return [Labelled([(name, cells[n]) for name, cells in columns]) for n in range(len(frame))]


def _from_polars(value: Any) -> Any:
    import polars as pl

    if isinstance(value, pl.DataFrame):
        columns = {column.name: _from_polars(column) for column in value}
        return [{name: cells[n] for name, cells in columns.items()} for n in range(len(value))]
    if not isinstance(value, pl.Series):
        raise no_json_for(value)
    dtype = value.dtype
    if isinstance(dtype, pl.List | pl.Array):
        return [None if each is None else _from_polars(each) for each in value]
    if isinstance(dtype, pl.Struct):
        rows = zip(_from_polars(value.struct.unnest()), value.is_null(), strict=True)
        return [None if is_null else row for row, is_null in rows]
    if isinstance(dtype, pl.Duration):
        unit = nanoseconds_in(pl.Series([1000], dtype=dtype)[0]) // 1000
        return [None if n is None else duration_text(n * unit) for n in value.to_physical()]
    if dtype == pl.Time or dtype == pl.Datetime("ns", getattr(dtype, "time_zone", None)):
        counts = value.to_physical()
        moments = zip((counts - counts % 1000).cast(dtype).to_list(), counts, strict=True)
        return [None if n is None else moment_text(moment, n % 1000) for moment, n in moments]
    return value.to_list()


_UNPACKERS = {"numpy": _from_numpy, "pandas": _from_pandas, "polars": _from_polars}
