"""JSON and JSON Lines."""

import json
import re
from collections import Counter
from typing import Any

from counterspeech.data.table_columns import Columns, RawTable
from counterspeech.data.table_grids import check_cells, filled
from counterspeech.errors import UserError

_SPACE = re.compile(r"\s*")


class _SpeltNumber(float):
    """A number that prints as the file spelt it, so that the id 1.10 does not become 1.1."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def __str__(self) -> str:
        return self.spelling


def parse_json(text: str, columns: Columns) -> RawTable:
    """The table in one JSON document, or in a series of objects."""
    values = _values(text)
    records = _records(values[0], columns) if len(values) == 1 else values
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            example = json.dumps(dict.fromkeys(columns.required, "..."))
            raise UserError(f"record {number} is not an object. Write each row like {example}.")
    headers = list(dict.fromkeys(key for record in records for key in record))
    check_cells(len(headers) * len(records))
    numbers = [number for number, record in enumerate(records, 1) if filled(list(record.values()))]
    return RawTable(
        headers, [[records[number - 1].get(key) for key in headers] for number in numbers], numbers, "record"
    )


def _values(text: str) -> list[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_SpeltNumber)
    values, position = [], 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            raise UserError(
                f"line {error.lineno}, column {error.colno}, is not valid JSON ({error.msg}). Correct it there."
            ) from None
        except (RecursionError, ValueError):
            raise UserError("it is nested too deeply, or has a huge number. Write one flat object a row.") from None
        values.append(value)
    return values


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise UserError(f"an object has the key {key!r} twice. Keep one.")
    return result


def _records(document: Any, columns: Columns) -> list[Any]:
    """The rows of a document: a list of them, an object around that list, an object of columns, or one row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    parts = list(document.values())
    if columns.missing(list(document)):
        lists = {
            key: part for key, part in document.items() if isinstance(part, list) and part and isinstance(part[0], dict)
        }
        fitting = [key for key, part in lists.items() if not columns.missing(list(part[0]))] or list(lists)[:1]
        if len(fitting) > 1:
            raise UserError(f"{' and '.join(map(repr, fitting))} each hold a table. Save one to a file of its own.")
        return lists[fitting[0]] if fitting else [document]
    if all(isinstance(part, list) for part in parts):
        if len({len(part) for part in parts}) > 1:
            raise UserError("its columns differ in length. Give each column one value a row.")
        return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
    if all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):  # pandas' default
        return [{key: part[label] for key, part in document.items()} for label in parts[0]]
    return [document]
