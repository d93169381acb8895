"""The one way in and out for users' tables. docs/data.md describes what is accepted."""

import re
import zlib
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from counterspeech.data.table_columns import Columns, build_frame
from counterspeech.data.table_csv import parse_delimited
from counterspeech.data.table_grids import check_size
from counterspeech.data.table_records import parse_json, parse_parquet
from counterspeech.data.table_writing import check_writable, write_table
from counterspeech.data.table_xlsx import parse_workbook
from counterspeech.errors import UserError

__all__ = ["check_writable", "describe_columns", "name_columns", "read_table", "set_aside", "write_table"]

_NOT_UTF8 = re.compile("[\udc80-\udcff]|^.?\0")  # UTF-16 decodes without an error when all of it is ASCII
_DAMAGED = (BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, SyntaxError, ArithmeticError)


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), *, numbered: bool = False, **options: Any
) -> pd.DataFrame:
    """Read a table; or plain text, a row to a line, if one column is required. `options` are those of `Columns`.

    Every cell is text, except a `reference` with several, which is a list. An optional column that the file lacks
    is left out. With `numbered`, the index is each row's number in the file.
    """
    try:
        table = _read(path, Columns(required, optional, options.pop("chosen", None) or {}, **options))
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror or error}). Check the file.") from None
    except (MemoryError, RecursionError):
        raise UserError(f"{path}: it is too large, or nested too deeply. Split it, with a flat object a row.") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return table if numbered else table.reset_index(drop=True)


def name_columns(
    frame: pd.DataFrame, required: Sequence[str], optional: Sequence[str] = (), **options: Any
) -> pd.DataFrame:
    """What `read_table` gives, for a DataFrame. Every row is kept, and errors count rows from 0."""
    rows = enumerate(chain([frame.columns], frame.itertuples(index=False, name=None)), -1)
    try:
        return build_frame(rows, Columns(required, optional, options.pop("chosen", None) or {}, **options), "row")
    except UserError as error:
        raise UserError(f"The table: {error}") from None


def describe_columns(table: pd.DataFrame) -> str:
    """Which of the user's columns was taken for what, in a table that was just read."""
    return f"Took {', '.join(f'{header!r} as {name}' for name, header in table.attrs['taken'].items())}."


def set_aside(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Make room for columns of these names: one that the table has already becomes `input_<name>`."""
    for name in (name for name in names if name in table):
        kept = f"input_{name}"
        while kept in table:
            kept = f"input_{kept}"
        table = table.rename(columns={name: kept})
    return table


def _read(path: Path, columns: Columns) -> pd.DataFrame:
    if not path.is_file():
        raise UserError(f"{'this is a folder' if path.is_dir() else 'there is no such file'}. Check its name.")
    check_size(path.stat().st_size)
    if (kind := path.suffix.lower()) in (".xlsx", ".parquet"):
        try:
            rows = parse_workbook(path, columns) if kind == ".xlsx" else parse_parquet(path, columns)
        except _DAMAGED:
            raise UserError(f"it is not a {kind} file, or is damaged or encrypted. Save it again as {kind}.") from None
        return build_frame(rows, columns, "row")
    if kind not in (".csv", ".tsv", ".json", ".jsonl", ".ndjson") and (kind != ".txt" or len(columns.required) > 1):
        raise UserError("cannot read this kind of file. Save it as .csv, .tsv, .xlsx, .json, .jsonl or .parquet.")
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        if bad := next((number for number, line in enumerate(file, 1) if _NOT_UTF8.search(line)), 0):
            raise UserError(f'line {bad} is not UTF-8. Mend it, or save the file as UTF-8 (in Excel, "CSV UTF-8").')
        file.seek(0)
        if "json" in kind:
            return build_frame(parse_json(file.read(), columns), columns, "record")
        if kind == ".txt":
            lines = enumerate([line.removeprefix("\ufeff")] for line in chain(columns.required, file))
            return build_frame(((number, row) for number, row in lines if row[0].strip()), columns, "line")
        return build_frame(parse_delimited(file, columns), columns, "line")
