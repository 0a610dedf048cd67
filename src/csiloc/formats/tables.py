"""Small tables, as editors and spreadsheets save them."""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from csiloc.core.errors import InputError
from csiloc.core.files import PathLike
from csiloc.formats.magics import WORKBOOK_MAGICS
from csiloc.formats.text import normalize_heading

MAX_BYTES = 1 << 28
"""A day's track at 100 points a second is smaller."""
MAX_TITLE_LINES = 50
SEPARATORS = ",;\t|"
METRES_PER_UNIT = {"m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048}
_COORDINATE_HEADING = re.compile(rf"([xy])_(?:in_)?({'|'.join(METRES_PER_UNIT)})")
_FORMULA = re.compile(r"\s*(?:[=@]|[-+](?![\w.,/ -]*$))")


@dataclass(frozen=True)
class Row:
    """One row of a table."""

    source_location: str
    """The file and line, for messages."""
    cells: Mapping[str, Any]
    """By column name. A table in memory may hold any object, and holds no entry for a missing value."""
    scales: Mapping[str, float] | None = None
    """By column name: the factor that converts its numbers to metres."""

    def get_text(self, column: str) -> str:
        """Return the cell in `column` as text, which is "" for a blank."""
        cell = self.cells.get(column, "")
        if not isinstance(cell, str):
            return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell

    def get_number(self, column: str) -> float | None:
        """Return the finite number in `column`, or None for a blank."""
        if not (cell := self.get_text(column)):
            return None
        try:
            value = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or "_" in cell:
            raise InputError(
                f"{self.source_location}: {column} is {cell!r:.60}, which is not a number; write it as in 1.5"
            )
        return value * self.scales.get(column, 1) if self.scales else value


@dataclass(frozen=True)
class Table:
    """The rows under a header."""

    columns: tuple[str, ...]
    """Normalised by `parse_headings`."""
    rows: tuple[Row, ...]


def read_text(path: PathLike) -> str:
    """Return the text file at `path`, in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path}: it is larger than the limit of {MAX_BYTES >> 20} MB for a table")
        if data.startswith(WORKBOOK_MAGICS):
            raise InputError(f"{path}: it is a spreadsheet workbook or a zip file; save the table as CSV")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: the encoding is not UTF-8 or UTF-16; save it as UTF-8 or, if it is a "
            "capture, list it in a manifest (see csiloc manifest)"
        ) from None


def parse_headings(headings: Iterable[str]) -> tuple[tuple[str, ...], dict[str, float]]:
    """Return the column names for `headings`, and the metres per unit of each coordinate column.

    "Time (s)" is time_s, and "X (cm)" is x. A heading that already is a name takes precedence.
    """
    literal_names = [heading.strip().strip('"').strip().lower() for heading in headings]
    literal_name_set = set(literal_names)
    columns = []
    scales = {}
    for literal_name in literal_names:
        name = normalize_heading(literal_name)
        if (match := _COORDINATE_HEADING.fullmatch(name)) and match[1] not in literal_name_set:
            name = match[1]
            scales[name] = METRES_PER_UNIT[match[2]]
        columns.append(literal_name if name in literal_name_set else name)
    return tuple(columns), scales


def find_header(lines: Iterable[str], required: Collection[str]) -> tuple[int, str] | None:
    """Return the index and the separator of the first of `lines` that names the `required` columns."""
    for index, line in zip(range(MAX_TITLE_LINES), lines, strict=False):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            if set(required) <= set(parse_headings(line.split(separator))[0]):
                return index, separator
    return None


def read_table(path: PathLike, required: Collection[str], optional: Collection[str] = ()) -> Table:
    """Return the table at `path`, whose header names `required`. Neither those nor `optional` may repeat."""
    lines = list(io.StringIO(read_text(path), newline=""))
    if (header := find_header(lines, required)) is None:
        raise InputError(f"{path}: no header row has {_format_columns(required)}")
    start, separator = header
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        columns, scales = parse_headings(next(reader))
        _check_unique(columns, (*required, *optional), f"{path}, line {start + 1}")
        for record in reader:
            location = f"{path}, line {start + reader.line_num}"
            cells = [cell.strip() for cell in record]
            if any(cells[len(columns) :]):
                raise InputError(
                    f"{location}: it has {len(cells)} cells under {len(columns)} headings; "
                    f"put quotes round any cell that holds {separator!r}"
                )
            if any(cells):
                rows.append(Row(location, dict(zip(columns, cells, strict=False)), scales))
    except csv.Error as error:
        raise InputError(f"{path}, line {start + reader.line_num}: {error}; check its quotes") from None
    if not rows:
        raise InputError(f"{path}: there are no rows under the header")
    return Table(columns, tuple(rows))


def convert_frame(
    frame: Any, source: str, required: Collection[str], optional: Collection[str] = ()
) -> Table:
    """Return the pandas DataFrame `frame` as a table, as `read_table` does. `source` names it in messages."""
    columns, scales = parse_headings(map(str, frame.columns))
    if not set(required) <= set(columns):
        raise InputError(
            f"{source}: it lacks {_format_columns(required)}; it has {', '.join(columns) or 'none'}"
        )
    _check_unique(columns, (*required, *optional), source)
    rows = []
    records = zip(frame.index, frame.itertuples(index=False, name=None), frame.isna().to_numpy(), strict=True)
    for index, values, is_missing in records:
        cells = {
            column: value.strip() if isinstance(value, str) else value
            for column, value, is_blank in zip(columns, values, is_missing, strict=True)
            if not is_blank
        }
        rows.append(Row(f"{source}, row {index}", cells, scales))
    if not rows:
        raise InputError(f"{source}: it has no rows")
    return Table(columns, tuple(rows))


def _format_columns(names: Collection[str]) -> str:
    return f"the {'column' if len(names) == 1 else 'columns'} {', '.join(sorted(names))}"


def _check_unique(columns: Sequence[str], names: Iterable[str], location: str) -> None:
    if repeated := [name for name in names if columns.count(name) > 1]:
        raise InputError(f"{location}: two columns are called {repeated[0]}; rename one")


def escape_formula(cell: str) -> str:
    """Return `cell`, after an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def encode_rows(rows: Iterable[Sequence[object]]) -> bytes:
    """Return `rows` as UTF-8 CSV, with formulas escaped."""
    text = io.StringIO()
    escaped = ([escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(escaped)
    return text.getvalue().encode()
