"""What text files and spreadsheets share: finding the header among their first rows."""

from collections.abc import Sequence
from typing import Any

from counterspeech.data.table_columns import Columns, cell_text
from counterspeech.errors import UserError

MAX_BYTES = 200_000_000
MAX_CELLS = 50_000_000  # empty ones included: a small, sparse file must not unfold into a huge table
HEADER_SEARCH_ROWS = 30

NumberedRows = list[tuple[int, list[Any]]]


def check_size(size: int, state: str = "") -> None:
    """Refuse a file of more than `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise UserError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB{state}. Split it into smaller files.")


def check_cells(count: int) -> None:
    """Refuse a table of more than `MAX_CELLS`."""
    if count > MAX_CELLS:
        raise UserError(f"it spans more than {MAX_CELLS:,} cells. Remove the columns that you do not need.")


def is_blank(cell: Any) -> bool:
    """True for a cell with nothing to read."""
    return cell is None or (isinstance(cell, str) and not cell.strip())


def filled(row: Sequence[Any]) -> int:
    """How many cells of a row hold something."""
    return sum(not is_blank(cell) for cell in row)


def header_texts(row: Sequence[Any]) -> list[str]:
    """A row read as headers."""
    return [cell_text(cell) for cell in row]


def header_rank(row: Sequence[Any], columns: Columns) -> tuple[int, int, int]:
    """How much a row looks like the header: the names of ours in it, then its width."""
    return sum(name is not None for name in columns.match(header_texts(row))), filled(row), len(row)


def find_header(rows: NumberedRows, columns: Columns) -> int | None:
    """The position of the header among rows that are not empty. The rows above it are a title."""
    head = [row for _, row in rows[:HEADER_SEARCH_ROWS]]

    def is_header(position: int) -> bool:
        if columns.missing(header_texts(head[position])):
            return False
        names, width, _ = header_rank(head[position], columns)
        # Below a row as wide as its own, a single cell that says "text" is data.
        return names > 1 or all(filled(above) < max(width, 2) for above in head[:position])

    first = next(filter(is_header, range(len(head))), None)
    if first is not None and filled(head[first]) == 1:  # it may be a title that says "Hate speech"
        following = range(first + 1, min(first + 4, len(head)))
        return next((i for i in following if filled(head[i]) > 1 and is_header(i)), first)
    return first


def rows_below(rows: NumberedRows, position: int) -> NumberedRows:
    """The rows below the header, without the copies of it that joining two files leaves."""
    header = rows[position][1]
    return [(number, row) for number, row in rows[position + 1 :] if row != header or filled(header) == 1]
