"""CSV and TSV: separators, quotes, and the guard that keeps text from running as a formula."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice, tee
from typing import Any, TextIO

from counterspeech.data.table_columns import Columns, Rows, missing_columns
from counterspeech.data.table_grids import HEADER_SEARCH_ROWS, MAX_BYTES, filled, find_header, header_rank, table_from
from counterspeech.errors import UserError

_NO_SEPARATOR = "\ud800"  # no UTF-8 file holds it, so each line is one cell
# The start of a text that a spreadsheet would run, or that already looks guarded. A negative number is neither.
FORMULA = re.compile(r"^(?!-\d+(\.\d+)?([eE][+-]?\d+)?\Z)(?='*\s*[=+\-@])")
# Our files open with a byte-order mark, and have needless quotes around their first header and not the second.
_OURS = re.compile('\ufeff"[^",;\t\n]*"(?![,;\t]"|")')
_QUOTING_FIX = 'Put a text that holds a separator, a quote or a line break in "double quotes", and double its own.'


def parse_delimited(file: TextIO, columns: Columns) -> Rows:
    """The table in a CSV or TSV file. The separator is the one under which the header has our columns."""
    csv.field_size_limit(MAX_BYTES)
    head = io.StringIO(file.read(200_000), newline="")
    tops = {mark: [row[:2] for row in islice(_rows(head, 1, delimiter=mark), HEADER_SEARCH_ROWS)] for mark in ",;\t|"}
    found = [(mark, *rows[at]) for mark, rows in tops.items() if (at := find_header(rows, columns)) is not None]
    if not found:
        top = [row for rows in tops.values() for _, row in rows[:1]]
        raise missing_columns(max(top, key=lambda row: header_rank(row, columns), default=[]), columns)
    mark, start, header = max(found, key=lambda reading: (header_rank(reading[2], columns), len(reading[2])))
    # With one column, a comma is a post's own, unless each row has as many, and none with a space after it.
    below = {0 if any(c.startswith(" ") for c in row) else len(row) for number, row in tops[mark] if number > start}
    split = len(header) > 1 or (len(below) == 1 and max(below) > 1)
    padded = any(cell.startswith(" ") for cell in header[1:])
    form = {"delimiter": mark if split else _NO_SEPARATOR, "skipinitialspace": padded, "strict": True}
    needed = [place for place, name in enumerate(columns.match(header)) if name in columns.required]
    try:
        _check(_rows(file, start, **form), mark, needed)
    except csv.Error as error:  # Plain TSV has no quoting, so a text may open with a quote. Then every line must fit.
        form["quoting"] = csv.QUOTE_NONE
        if mark != "\t" or not all(max(needed) < len(row) <= len(header) for _, row, _ in _rows(file, start, **form)):
            raise UserError(f"line {error} has a quote that is not closed at its cell's end. {_QUOTING_FIX}") from None
        _check(_rows(file, start, **form), mark, needed)
    width, guarded = header_rank(header, columns)[2], _OURS.match(head.getvalue())

    def cells(row: list[str]) -> list[str]:
        row = [cell.removeprefix("'") if FORMULA.match(cell) else cell for cell in row] if guarded else row
        return [cell.replace("\r\n", "\n") for cell in row[:width]] + [""] * (width - len(row))

    return table_from(((number, cells(row)) for number, row, _ in _rows(file, start, **form)), columns, "line")


def _rows(file: TextIO, number: int, **form: Any) -> Iterator[tuple[int, list[str], list[str]]]:
    """From the line `number` on, each row that is not empty: the line on which it starts, its cells and its lines."""
    file.seek(0)
    lines, copies = tee(line.removeprefix("\ufeff") for line in islice(file, number - 1, None))
    reader, start = csv.reader(lines, **form), number
    try:
        for row in reader:
            own = list(islice(copies, start + reader.line_num - number))
            if "".join(row).strip():
                yield number, row, own
            number += len(own)
    except csv.Error:
        raise csv.Error(number) from None


def _only_ends_early(row: list[str], needed: list[int], completes: bool) -> bool:
    """Whether a short row merely lacks cells that we do not need, and is no piece of a text that should have quotes.
    Such a piece has one cell, or a space after a comma, or `completes` the row above with no words in our columns."""
    if len(row) <= max(1, *needed) or any(cell.startswith(" ") for cell in row[1:]):
        return False
    return not completes or any(" " in row[place] for place in needed)


def _check(rows: Iterator[tuple[int, list[str], list[str]]], mark: str, needed: list[int]) -> None:
    """Refuse a ragged row, and a quoted cell whose lines would each be a whole row: its quotes may be a post's own."""
    _, header, [*_, last] = next(rows)
    width, ending = max(i for i, cell in enumerate(header, 1) if cell.strip()), last.endswith("\r\n")
    spaced_is_prose = mark != "\t" and f"{mark} " not in last  # as ", " is, unless the header has it
    separator = re.compile(re.escape(mark) + ("(?! )" if spaced_is_prose else ""))
    lengths, doubt, quotes, above = set(), "", False, width
    for number, row, lines in rows:
        if lines[-1].endswith("\r") and not last.endswith("\r") and next(rows, None):
            raise UserError(f"line {number} has a carriage return inside a text. Remove it, or quote the text.")
        lengths.add(len(row))  # empty cells at the end pass if the header, or every row, has them too
        short = len(row) < width and not _only_ends_early(row, needed, above + len(row) == width + 1)
        if short or filled(row[width:]) or (len(lengths) > 1 and max(lengths) > len(header)):
            fix = f"If its last cells are empty, end it with {mark!r} for each. Otherwise: " if short else ""
            if lengths == {width + 1}:
                fix = "If the first column has no name, as with R's row names, give it one. Otherwise: "
            found = f"line {number} has {len(row)} cell(s), starting {row[0][:30]!r}, not {width}"
            raise UserError(f"{found}. {fix}{_QUOTING_FIX}")
        above = len(row)
        cells = {len(separator.split(line)) for line in lines if line.strip()} if len(lines) > 1 else None
        if cells == {len(row)} and lines[0].endswith("\r\n") == ending:
            doubt = doubt or f"line {number} opens a quote that joins {len(lines)} lines, which each look like a row"
        else:
            quotes = quotes or mark in "".join(row)
    if doubt and not (quotes or len(header) == 1):
        raise UserError(f"{doubt}. If they are one text, save the table as .xlsx or .jsonl. Otherwise: {_QUOTING_FIX}")
    if doubt:
        warnings.warn(f"In your table, {doubt}. They were read as one text.", stacklevel=2)
