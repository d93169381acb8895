"""CSV and TSV: separators, quotes, and the guard that keeps text from running as a formula."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from counterspeech.data.table_columns import Columns, RawTable, missing_columns
from counterspeech.data.table_grids import (
    HEADER_SEARCH_ROWS,
    MAX_BYTES,
    NumberedRows,
    filled,
    find_header,
    header_rank,
    rows_below,
)
from counterspeech.errors import UserError

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\ud800"  # no UTF-8 file holds it, so each line is one cell
_HEAD_CHARACTERS = 200_000
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][+-]?\d+)?")
_QUOTING_FIX = 'Put a text that holds a separator, a quote or a line break in "double quotes", and double its own.'


def guard_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, and before text that already looks guarded."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def unguard_formula(text: str) -> str:
    """Undo `guard_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def parse_delimited(text: str, columns: Columns) -> RawTable:
    """The table in a CSV or TSV file. The separator is the one under which the header has our columns."""
    csv.field_size_limit(MAX_BYTES)
    separator, header_line, header = _find_separator(text[:_HEAD_CHARACTERS], columns)
    lines = io.StringIO(text).readlines()[header_line - 1 :]
    padded = separator + " " in lines[0]
    try:
        rows = list(_rows(lines, header_line, separator, padded=padded))
    except UserError:
        if separator != "\t":
            raise
        # Plain TSV has no quoting, so a text may open with a quote. Accept that only if every line then fits.
        rows = list(_rows(lines, header_line, separator, quoted=False))
        if any(len(row) != len(header) for _, row in rows):
            raise
    header, body = rows[0][1], rows_below(rows, 0)
    width = max(i for i, cell in enumerate(header, 1) if cell.strip())
    _check_widths(body, width, len(header))
    return RawTable(header[:width], [row[:width] for _, row in body], [number for number, _ in body], "line")


def _rows(
    lines: list[str], start: int, separator: str, *, padded: bool = False, quoted: bool = True, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line on which it starts."""
    reader = csv.reader(
        lines,
        delimiter=separator,
        skipinitialspace=padded,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=strict,
    )
    number = start
    try:
        for row in reader:
            if filled(row):
                yield number, [unguard_formula(cell) for cell in row]
            number = start + reader.line_num
    except csv.Error:
        raise UserError(f"line {number} has a quote that is not closed at its cell's end. {_QUOTING_FIX}") from None


def _find_separator(head: str, columns: Columns) -> tuple[str, int, list[str]]:
    """The separator, the header's line and the header."""
    lines = io.StringIO(head).readlines()
    readings = {mark: list(islice(_rows(lines, 1, mark, strict=False), HEADER_SEARCH_ROWS)) for mark in _SEPARATORS}
    found = [
        (mark, *rows[position])
        for mark, rows in readings.items()
        if (position := find_header(rows, columns)) is not None
    ]
    if not found:
        top = [row for rows in readings.values() for _, row in rows[:1]]
        raise missing_columns(max(top, key=lambda row: header_rank(row, columns), default=[]), columns)
    separator, number, header = max(found, key=lambda reading: header_rank(reading[2], columns))
    return (separator if len(header) > 1 else _NO_SEPARATOR), number, header


def _check_widths(body: NumberedRows, width: int, header_length: int) -> None:
    """Refuse a ragged row. Empty cells at the end pass if the header, or every row, has them too."""
    uniform = len({len(row) for _, row in body}) == 1
    for number, row in body:
        if len(row) < width or filled(row[width:]) or (len(row) > header_length and not uniform):
            raise UserError(
                f"line {number} has {len(row)} cell(s), starting {row[0][:30]!r}, and the header has {width}. "
                f"Give each row one cell for each column. {_QUOTING_FIX}"
            )
