"""Writes a table in the format that its extension names."""

import csv
import io
import json
import re
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd

from counterspeech.data.table_columns import cell_text, json_value
from counterspeech.data.table_csv import FORMULA
from counterspeech.errors import UserError
from counterspeech.files import atomic

_XLSX_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_XLSX_ROWS, _XLSX_COLUMNS, _XLSX_CHARACTERS, _XLSX_DIGITS = 1_048_576, 16_384, 32_767, 15

Rows = Iterator[list[Any]]  # the header first


def check_writable(path: Path, kinds: Collection[str] = ()) -> None:
    """Before the work, refuse a path that could not be written. `kinds` are extensions other than `write_table`'s."""
    if path.suffix.lower() not in (kinds := kinds or _WRITERS):
        raise UserError(f"{path}: cannot write this kind of file. End its name in one of {', '.join(kinds)}.")
    try:
        if path.is_dir():
            raise UserError(f"{path}: this is a folder. Give the name of a file.")
        if not path.parent.is_dir():
            raise UserError(f"{path}: the folder {path.parent} does not exist. Create it, or choose another.")
        tempfile.TemporaryFile(dir=path.parent).close()
        if path.exists():
            path.open("ab").close()  # fails for a read-only file, and on Windows for one that Excel has open
    except OSError as error:
        raise _unwritable(path, error) from None


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write the frame, without its index. The file is replaced whole or not at all."""
    check_writable(path)
    if len(set(header := [cell_text(label) for label in frame.columns])) < len(header):
        raise UserError(f"{path}: two columns of the table have one name. Rename one.")
    if path.suffix.lower() == ".xlsx" and (len(frame) >= _XLSX_ROWS or len(header) > _XLSX_COLUMNS):
        raise UserError(f"{path}: the table is larger than a sheet. Write .csv or .jsonl instead.")
    rows = chain([header], (list(map(json_value, row)) for row in frame.itertuples(index=False, name=None)))
    try:
        with atomic(path) as draft:
            _WRITERS[path.suffix.lower()](rows, draft)
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: Path, error: OSError) -> UserError:
    return UserError(f"{path}: cannot be written ({error.strerror}). Close it if it is open, or choose another path.")


def _write_delimited(rows: Rows, path: Path, separator: str) -> None:
    guarded = ([c if isinstance(c, float) else FORMULA.sub("'", cell_text(c)) for c in row] for row in rows)
    first, *others = next(guarded)
    # Without the byte-order mark, Excel reads a legacy code page. The first header's quotes mark the file as ours.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator=separator if others else "").writerow([first])
        csv.writer(file, delimiter=separator).writerows(chain([others], guarded))


def _write_parquet(rows: Rows, path: Path) -> None:
    frame = pd.DataFrame(columns=next(rows), data=list(rows))
    mixed = [name for name in frame if frame[name].dtype == object]  # a column of Parquet has one type
    frame.assign(**frame[mixed].map(cell_text, na_action="ignore")).to_parquet(path, index=False)


def _write_json(rows: Rows, path: Path, start: str = "", between: str = "\n", end: str = "\n") -> None:
    header = next(rows)
    records = (json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) for row in rows)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(chain([start, next(records, "")], (between + record for record in records), [end]))


def _write_xlsx(rows: Rows, path: Path) -> None:
    # An open sheet or archive that meets a full disk would print a traceback when Python ends.
    book, packed = openpyxl.Workbook(write_only=True), io.BytesIO()
    with closing(book.create_sheet("table")) as sheet:
        for row in rows:
            sheet.append(text_cells(sheet, row))
    book.save(packed)
    path.write_bytes(packed.getbuffer())


def text_cells(sheet: Any, row: list[Any]) -> list[Any]:
    """A row's cells for an openpyxl sheet, in which text stays text."""
    cells = [openpyxl.cell.WriteOnlyCell(sheet, _xlsx_value(value)) for value in row]
    for cell in cells:
        if isinstance(cell.value, str):
            cell.data_type = "s"  # openpyxl takes "=..." for a formula, and "#N/A" for an error
    return cells


def _xlsx_value(cell: Any) -> Any:
    if isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < 10**_XLSX_DIGITS):
        return cell
    units = _XLSX_FORBIDDEN.sub("\ufffd", cell_text(cell)).encode("utf-16-le")  # Excel counts an emoji as two
    if len(units) > 2 * _XLSX_CHARACTERS:
        warnings.warn(f"Cut text to Excel's {_XLSX_CHARACTERS:,} characters a cell. CSV keeps it whole.", stacklevel=1)
    return units[: 2 * _XLSX_CHARACTERS].decode("utf-16-le", "ignore") or None


_WRITERS: dict[str, Callable[[Rows, Path], None]] = {
    ".csv": partial(_write_delimited, separator=","),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".xlsx": _write_xlsx,
    ".json": partial(_write_json, start="[\n", between=",\n", end="\n]\n"),
    ".jsonl": _write_json,
    ".ndjson": _write_json,
    ".parquet": _write_parquet,
}
