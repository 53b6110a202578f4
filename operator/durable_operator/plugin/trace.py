"""Reads `arrival_s,duration_s` rows, as a script writes them or a spreadsheet saves them."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from durable_operator.plugin.errors import Refusal
from durable_operator.scaling.simulator.world import Step

MAX_MIB = 50
_COLUMNS = ("arrival_s", "duration_s")
_HEADER_LINES = 50


class _Cell(NamedTuple):
    line: int
    column: str
    text: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.column} is {self.text[:40]!r}"


def read_trace(path: Path) -> list[Step]:
    """In order of arrival, the first at 0."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_MIB * 2**20 + 1)
        if len(data) > MAX_MIB * 2**20:
            raise Refusal(f"it is larger than {MAX_MIB} MiB. Replay a part of it.")
        cells = list(_cells(data.decode("utf-8-sig").splitlines(keepends=True)))
        if not cells:
            raise Refusal("it has no rows below its header.")
        numbers = _numbers(cells)
    except UnicodeDecodeError:
        raise Refusal(f'{path}: it is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except OSError as error:
        raise Refusal(f"{path}: {error.strerror}.") from None
    except Refusal as error:
        raise Refusal(f"{path}: {error}") from None
    first = min(numbers[::2])
    steps = (Step(at - first, took) for at, took in zip(numbers[::2], numbers[1::2], strict=True))
    return sorted(steps, key=lambda step: step.arrival)


def _names(row: Sequence[str]) -> list[str]:
    return [re.sub(r"\W+", "_", name.strip().lower()).strip("_") for name in row]


def _header(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:_HEADER_LINES]):
        for delimiter in ",;\t|":
            names = _names(line.split(delimiter))
            if all(column in names for column in _COLUMNS):
                if twice := [column for column in _COLUMNS if names.count(column) > 1]:
                    raise Refusal(f"line {index + 1}: there are two {twice[0]} columns.")
                return index, delimiter, names
    first = lines[0].strip()[:60] if lines else ""
    raise Refusal(f"line 1: expected a header with arrival_s and duration_s, but found {first!r}.")


def _cells(lines: Sequence[str]) -> Iterator[_Cell]:
    """An arrival and a duration for each row."""
    start, delimiter, _ = _header(lines)
    rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        names = _names(next(rows))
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
                yield _Cell(line, column, row[place].strip() if place < len(row) else "")
    except (csv.Error, ValueError) as error:
        raise Refusal(f"line {start + rows.line_num}: it is not valid CSV: {error}.") from None


def _numbers(cells: Sequence[_Cell]) -> list[float]:
    """One decimal mark must fit the whole file."""
    with_comma = next((cell for cell in cells if "," in cell.text), None)
    marks = (".,", ",.") if with_comma else (".,",)
    readings = [_read(cells, *pair) for pair in marks]
    whole = [numbers for numbers in readings if len(numbers) == len(cells)]
    if len(whole) > 1:
        raise Refusal(
            f"{with_comma}, whose comma may mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    if not whole:
        cell = cells[max(map(len, readings))]
        raise Refusal(f"{cell}. Expected seconds, 0 or more, written like the other numbers.")
    return whole[0]


def _read(cells: Sequence[_Cell], decimal: str, thousands: str) -> list[float]:
    """As far as the cells fit."""
    groups = f"{thousands} '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
    integer = rf"[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}}){{1,5}}|[0-9]{{0,18}}"
    form = re.compile(rf"\+?(?=[{decimal}]?[0-9])({integer})([{decimal}][0-9]*)?([eE][-+]?\d\d?)?")
    plain = str.maketrans(decimal, ".", groups)
    numbers = []
    for cell in cells:
        if not form.fullmatch(cell.text):
            break
        numbers.append(float(cell.text.translate(plain)))
    return numbers
