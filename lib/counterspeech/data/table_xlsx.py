"""Reads Excel workbooks."""

import re
import warnings
import zipfile
import zlib
from contextlib import closing
from pathlib import Path
from typing import Any

from counterspeech.data.table_columns import Columns, RawTable, missing_columns
from counterspeech.data.table_grids import (
    NumberedRows,
    check_cells,
    check_size,
    filled,
    find_header,
    header_rank,
    header_texts,
    rows_below,
)
from counterspeech.errors import UserError

_MERGE = re.compile(rb'<(?:\w{1,20}:)?mergeCell ref="([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})"')
_FORMULA = re.compile(rb"<(?:\w{1,20}:)?f[ >/]")
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, IndexError, ValueError, TypeError, SyntaxError)


def parse_workbook(path: Path, columns: Columns) -> RawTable:
    """The table on the one visible sheet that has the required columns."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), " when unpacked")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, which are not read
            sheets = _read_sheets(path)
    except _DAMAGED:
        raise UserError("it is not an xlsx workbook, or is damaged or encrypted. Save it again as .xlsx.") from None

    found = {name: position for name, rows in sheets.items() if (position := find_header(rows, columns)) is not None}
    found = {name: position for name, position in found.items() if len(sheets[name]) > position + 1} or found
    if len(found) > 1:
        raise UserError(f"the sheets {' and '.join(map(repr, found))} each hold a table. Keep one, or hide the others.")
    if not found:
        top = [row for rows in sheets.values() for _, row in rows[:3]]
        if not top:
            raise UserError("it is empty. Add a header and at least one row.")
        raise missing_columns(header_texts(max(top, key=lambda row: header_rank(row, columns)[:2])), columns)
    [(name, position)] = found.items()
    header, body = sheets[name][position][1], rows_below(sheets[name], position)
    return RawTable(header_texts(header), [row for _, row in body], [number for number, _ in body])


def _read_sheets(path: Path) -> dict[str, NumberedRows]:
    """The rows that are not empty, all of one length, of each visible sheet."""
    from openpyxl import load_workbook

    sheets = {}
    with path.open("rb") as file, closing(load_workbook(file, read_only=True, data_only=True)) as book:
        sheet: Any
        for sheet in book.worksheets:
            if sheet.sheet_state != "visible":
                continue
            with sheet._get_source() as source:  # the streaming reader tells of neither merges nor formulas
                xml = source.read()
            rows = _read_rows(sheet)
            if _FORMULA.search(xml):
                with closing(load_workbook(path, read_only=True)) as formulas:
                    _check_results(sheet, formulas[sheet.title])
            _fill_merged(rows, [area.decode("ascii") for area in _MERGE.findall(xml)])
            sheets[sheet.title] = list(rows.items())
    return sheets


def _read_rows(sheet: Any) -> dict[int, list[Any]]:
    sheet.reset_dimensions()  # some programs write a wrong size, which would hide rows
    rows, cells = {}, 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells += len(row) or 1
        check_cells(cells)
        if filled(values := [_value(cell) for cell in row]):
            rows[number] = values
    width = max(map(len, rows.values()), default=0)
    check_cells(width * len(rows))
    return {number: row + [None] * (width - len(row)) for number, row in rows.items()}


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if type(value) is int and set(cell.number_format) == {"0"}:  # an id that the sheet shows as 007
        return str(value).zfill(len(cell.number_format))
    return value


def _check_results(results: Any, formulas: Any) -> None:
    """Refuse a formula whose result the file does not hold: it would be read as an empty cell."""
    formulas.reset_dimensions()
    for result_row, formula_row in zip(results.iter_rows(), formulas.iter_rows(), strict=True):
        for result, formula in zip(result_row, formula_row, strict=True):
            if formula.data_type == "f" and result.value is None and result.data_type != "str":
                raise UserError(
                    f"cell {formula.coordinate} of the sheet {results.title!r} is a formula with no saved result. "
                    "Store it as text, or open the file in a spreadsheet program and save it."
                )


def _fill_merged(rows: dict[int, list[Any]], areas: list[str]) -> None:
    """Give each row the value of a cell that is merged down over it, such as one post beside several replies."""
    from openpyxl.worksheet.cell_range import CellRange

    last, cells = max(rows, default=0), 0
    for area in map(CellRange, areas):
        column, below = area.min_col - 1, range(area.min_row + 1, min(area.max_row, last) + 1)
        cells += len(below)
        check_cells(cells)
        if column < len(rows.get(area.min_row, ())):
            for number in filter(rows.__contains__, below):
                rows[number][column] = rows[area.min_row][column]
