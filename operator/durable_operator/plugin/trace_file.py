"""Reads `arrival_s,duration_s` rows, as a script writes them or a spreadsheet saves them."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from babel import Locale
from babel.numbers import parse_decimal

from durable_operator.plugin.errors import Refusal
from durable_operator.scaling.simulator.world import TraceStep

MAX_MIB = 50
_COLUMNS = ("arrival_s", "duration_s")
_MAX_TITLE_LINES = 50  # above the header
_DECIMAL_POINT = "en"  # the locale that writes 1,200.25
_DECIMAL_COMMA = "de"  # and one that writes 1.200,25
# As in 1 200,25 or 1'200.25. Unlike a point or a comma, these can only separate thousands.
_THOUSANDS_GAP = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}\b)")


@dataclass(frozen=True, slots=True, kw_only=True)
class _Cell:
    line: int
    column: str
    text: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.column} is {self.text[:40]!r}"


def read_trace(path: Path) -> list[TraceStep]:
    """In order of arrival, the first at 0."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_MIB * 2**20 + 1)
        if len(data) > MAX_MIB * 2**20:
            raise Refusal(f"it is larger than {MAX_MIB} MiB. Replay a part of it.")
        numbers = _read(data.decode("utf-8-sig").splitlines(keepends=True))
    except UnicodeDecodeError:
        raise Refusal(f'{path}: it is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except OSError as error:
        raise Refusal(f"{path}: {error.strerror}.") from None
    except Refusal as error:
        raise Refusal(f"{path}: {error}") from None
    arrivals = numbers[::2]
    first = min(arrivals)
    steps = (TraceStep(at - first, took) for at, took in zip(arrivals, numbers[1::2], strict=True))
    return sorted(steps, key=lambda step: step.arrival)


def _read(lines: Sequence[str]) -> list[float]:
    """An arrival and then a duration for each row."""
    start = _header_index(lines)
    try:
        separator = csv.Sniffer().sniff(lines[start], delimiters=",;\t|").delimiter
    except csv.Error:
        raise Refusal(
            f"line {start + 1}: the header is not separated by commas, semicolons or tabs."
        ) from None
    cells = list(_cells(lines, start, separator))
    if not cells:
        raise Refusal("it has no rows below its header.")
    # Whatever writes 1.200 for 1200 has a decimal comma, so it separates with something else.
    if separator == "," and not any("," in cell.text for cell in cells):
        return _numbers(cells, [_DECIMAL_POINT])
    return _numbers(cells, [_DECIMAL_POINT, _DECIMAL_COMMA])


def _column_name(heading: str) -> str:
    """So that "Arrival (s)" is arrival_s."""
    return re.sub(r"\W+", "_", heading.lower()).strip("_")


def _header_index(lines: Sequence[str]) -> int:
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        words = f"_{_column_name(line)}_"
        if not line.startswith("# ") and all(f"_{column}_" in words for column in _COLUMNS):
            return index
    first = lines[0].strip()[:60] if lines else ""
    raise Refusal(f"line 1: expected a header with arrival_s and duration_s, but found {first!r}.")


def _cells(lines: Sequence[str], start: int, separator: str) -> Iterator[_Cell]:
    rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        names = [_column_name(heading) for heading in next(rows)]
        for column in _COLUMNS:
            if (count := names.count(column)) != 1:
                raise Refusal(f"line {start + 1}: expected one {column} column, but found {count}.")
        places = {column: names.index(column) for column in _COLUMNS}
        for row in rows:
            line = start + rows.line_num
            if not "".join(row).strip() or row[0].startswith("# "):
                continue
            if "".join(row[len(names) :]).strip():
                raise Refusal(
                    f"line {line}: it has {len(row)} values, and the header has {len(names)}. "
                    "If they have decimal commas, quote them or separate them with semicolons."
                )
            for column, place in places.items():
                text = row[place].strip() if place < len(row) else ""
                yield _Cell(line=line, column=column, text=text)
    except csv.Error as error:
        raise Refusal(f"line {start + rows.line_num}: it is not valid CSV: {error}.") from None


def _numbers(cells: Sequence[_Cell], locales: Sequence[str]) -> list[float]:
    """Some locale must read every cell, and all that do must agree."""
    readings = [list(_seconds(cells, Locale.parse(name))) for name in locales]
    complete = [numbers for numbers in readings if len(numbers) == len(cells)]
    if not complete:
        cell = cells[max(map(len, readings))]
        raise Refusal(f"{cell}. Expected seconds, 0 or more, written like the other numbers.")
    for cell, *values in zip(cells, *complete, strict=True):
        if min(values) != max(values):
            raise Refusal(
                f"{cell}, which could be {min(values):g} or {max(values):g}. Save the file with "
                "commas between columns, decimal points and no thousands separator."
            )
    return complete[0]


def _seconds(cells: Sequence[_Cell], locale: Locale) -> Iterator[float]:
    """Stops at the first cell that is not a number of seconds in this locale."""
    for cell in cells:
        try:
            number = float(parse_decimal(_THOUSANDS_GAP.sub("", cell.text), locale, strict=True))
        except (ValueError, ArithmeticError):
            return
        if not 0 <= number < math.inf:
            return
        yield number
