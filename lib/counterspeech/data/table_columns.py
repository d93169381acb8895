"""Gives a user's columns our names, and turns their cells into text."""

import ast
import datetime as dt
import json
import math
import re
import shlex
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from counterspeech.data.text import final_answer
from counterspeech.errors import UserError

MAX_CHARACTERS = 10_000
Rows = Iterator[tuple[int, Sequence[Any]]]  # the header, then rows of its length, each with its number in the file

_ALIASES = {"text": "hate_speech", "cstype": "strategy", "hatespeechtarget": "target", "references": "reference"}
_CORPUS_REPLIES = {"counterspeech", "counternarrative"}
_MISSING = {"NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}  # as R, Excel, pandas and SQL write it
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # what is left of an emoji that an export cut in two
_ESCAPE = r"""\\(?:['"\\/bfnrt]|x[\da-f]{2}|u[\da-fA-F]{4}|U000[\da-f]{5})"""
_STRING = "|".join(rf"{mark}(?:[^{mark}\\\n\r\0]|{_ESCAPE})*{mark}" for mark in "'\"")
_LIST = re.compile(rf"\[\s*(?:(?:(?:np\.str_\()?(?:{_STRING})\)?|None|nan|null),?\s*)*\]")  # NumPy has no commas


def header_key(header: Any) -> str:
    """A header without its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, cell_text(header).casefold()))


class Columns(NamedTuple):
    """The columns that a caller asks for. `chosen` maps one of our names to the header that the user picked for it."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    chosen: Mapping[str, str] = {}
    unlimited: Sequence[str] = ()  # columns whose overlong cells the caller deals with
    option: str = ""  # how the user picks a column, such as "--column {name}={header}"

    def match(self, headers: Sequence[str]) -> list[str | None]:
        """Our name for each header, or None for a column that is only carried through."""
        keys, wanted = [header_key(header) for header in headers], [*self.required, *self.optional]
        names = _ALIASES | {header_key(name): name for name in wanted}
        has_reply = "reply" in keys or "reply" in self.chosen
        names |= dict.fromkeys(_CORPUS_REPLIES, "reply" if "reply" in self.required and not has_reply else "reference")
        names = {key: name for key, name in names.items() if name in wanted and name not in self.chosen}
        names |= {header_key(header): name for name, header in self.chosen.items() if header not in headers}
        exact = {header: name for name, header in self.chosen.items()}
        return [exact.get(header) or names.get(key) for header, key in zip(headers, keys, strict=True)]

    def missing(self, headers: Sequence[str]) -> list[str]:
        """The required columns that these headers lack, as the user would name them."""
        needed, found = dict.fromkeys([*self.required, *self.chosen]), self.match(headers)
        return [self.chosen.get(name, name) for name in needed if name not in found]

    def fix(self, name: str, headers: Sequence[str]) -> str:
        """How to have one of these headers taken for `name`."""
        picks = [self.option.format(name=name, header=shlex.quote(h) if "--" in self.option else h) for h in headers]
        return f"Pick one, as in {' or '.join(picks)}" if self.option and picks else "Rename a column"


def is_part(value: Any) -> bool:
    """True for a piece of a chat message, such as `{"type": "bold", "text": "no"}`."""
    return isinstance(value, dict) and "type" in value and "id" not in value and len(value) <= 3


def json_value(value: Any) -> Any:
    """A cell as one of JSON's types. A missing one is None, and one that has no such type is text."""
    value = value.tolist() if isinstance(value, np.ndarray | np.number | np.bool_) else value
    if isinstance(value, list | tuple):
        return [json_value(part) for part in value]
    if isinstance(value, float | Decimal) and math.isfinite(value):
        return float(value)
    return value if isinstance(value, int) else None if pd.isna(value) else cell_text(value)


def cell_text(value: Any) -> str:
    """A cell as text: "" for a missing one, 7 for 7.0, ISO dates, and JSON for a list or an object."""
    if isinstance(value, str | bytes):
        text = str(value) if isinstance(value, str) else value.decode(errors="replace")
    elif isinstance(value, bool | np.bool_ | list | tuple | dict | np.ndarray):
        text = json.dumps(value, ensure_ascii=False, default=json_value)
    else:
        noise = {dt.datetime: " 00:00:00", pd.Timestamp: " 00:00:00", float: ".0", np.float32: ".0", np.float64: ".0"}
        text = "" if pd.isna(value) is True else str(value).removesuffix(noise.get(type(value), ""))
    return text if text.isascii() else _HALF_CHARACTER.sub("\ufffd", text)


def missing_columns(headers: Sequence[str], columns: Columns, ranked: bool = False) -> UserError:
    """The error for a header row that lacks a required column. `ranked` headers have the likeliest first."""
    if not (shown := [repr(header[:60]) for header in headers if header.strip()]):
        return UserError("it is empty. Add at least one row.")
    found = ", ".join(shown[:12]) + (", ..." if len(shown) > 12 else "")
    missing = columns.missing(headers) or columns.required
    name = {header: name for name, header in columns.chosen.items()}.get(missing[0], missing[0])
    named = [header for header in headers if not Columns([name]).missing([header.rpartition(".")[2]])]
    unused = [header for header in headers if ranked and len(missing) == 1 and not any(columns.match([header]))]
    fix = columns.fix(name, list(dict.fromkeys(unused[:1] + named[:1])) or ["THEIRS"])
    wanted = " or ".join(map(repr, missing))
    return UserError(f"no column named {wanted} (found: {found}). {fix}, or make the header the first row.")


def build_frame(rows: Rows, columns: Columns, unit: str) -> pd.DataFrame:
    """The table under our names, with text in every cell. `attrs["taken"]` has the header behind each of our names."""
    if columns.missing(headers := [cell_text(header).strip() for header in next(rows)[1]]):
        raise missing_columns(headers, columns)
    names = columns.match(headers)
    carried = [f"input_{h}" if h in columns.chosen else h or f"column_{i}" for i, h in enumerate(headers, 1)]
    labels = [name or own for name, own in zip(names, carried, strict=True)]
    if (most := Counter(labels).most_common(1)[0])[1] > 1:
        rivals = [header for header, label in zip(headers, labels, strict=True) if label == most[0]]
        fix = columns.fix(most[0], rivals if len(set(rivals)) > 1 else [])
        raise UserError(f"the columns {' and '.join(map(repr, rivals))} could each be {most[0]!r}. {fix}.")

    def cell(number: int, i: int, value: Any) -> str | list[str]:
        try:
            return _known_cell(value, labels[i], labels[i] not in columns.unlimited) if names[i] else cell_text(value)
        except UserError as error:
            raise UserError(f"{unit} {number}, column {headers[i]!r}, {error}") from None

    parts = []
    while batch := dict(islice(rows, 2_000)):  # pandas holds text in far less memory than Python
        cells = {label: [cell(n, i, row[i]) for n, row in batch.items()] for i, label in enumerate(labels)}
        parts.append(pd.DataFrame(cells, list(batch)))
    if not parts:
        raise UserError("there are no rows. Add at least one below the header.")
    frame = pd.concat(parts)
    frame = frame[[label for label, header in zip(labels, headers, strict=True) if header or any(frame[label])]]
    frame.attrs["taken"] = {name: header for name, header in zip(names, headers, strict=True) if name}
    used = frame.filter(frame.attrs["taken"].keys() - {"id", "system"})
    if count := (marked := used.astype(str).isin(_MISSING)).sum().sum():
        warnings.warn(f"{count} cells hold only NA, or a like mark of no value, and are read as empty.", stacklevel=3)
        frame[used.columns] = used.mask(marked, "")
    _check_texts(frame.head(1000), columns)
    return frame


def _check_texts(top: pd.DataFrame, columns: Columns) -> None:
    """Refuse numbers where texts belong; and labels, if they repeat or another column has sentences."""
    prose = [str(label) for label in top if label not in top.attrs["taken"] and top[label].str.count(" ").mean() > 2]
    for name in (name for name in ("hate_speech", "reply", "reference", "text") if name in top.attrs["taken"]):
        cells = [cell for cell in top[name].explode() if cell]
        numbers = all(re.fullmatch(r"[-+\[]?\d[\d\s.,:/%\]e-]*|true|false", cell, re.IGNORECASE) for cell in cells)
        more_words = "" if name in columns.chosen else r"(?: \w+){0,2}"
        labels = all(re.fullmatch(r"[\w/-]{1,20}" + more_words, cell) for cell in cells)
        repeat = name == "hate_speech" and 1 < len(set(cells)) <= len(cells) / 2 and " " not in "".join(cells)
        if (numbers and len(cells) > (0 if prose else 1)) or (labels and len(cells) > 1 and (prose or repeat)):
            found = f"the column {top.attrs['taken'][name]!r} holds numbers or labels, such as {cells[0][:30]!r}"
            raise UserError(f"{found}, where texts belong. {columns.fix(name, prose[:3] or ['THEIRS'])}.")


def _known_cell(value: Any, name: str, limited: bool) -> str | list[str]:
    if name in ("reference", "reply") and isinstance(value, str) and _LIST.fullmatch(value.strip()):
        try:
            value = json.loads(value)
        except ValueError:
            value = [ast.literal_eval(part) for part in re.findall(_STRING, value)]
    if isinstance(value, list | tuple | np.ndarray):
        if name == "reference":
            return [text for part in value if (text := str(_known_cell(part, "", limited)))] or ""
        if any(map(is_part, value)):
            parts = [part if is_part(part) else {"type": "plain", "text": part} for part in value]
            value = "".join(cell_text(part.get("text")) for part in parts if part["type"] != "blockquote")
        elif all(isinstance(v, str) and (len(value) == 1 or (name == "hate_speech" and " " not in v)) for v in value):
            value = " ".join(value)  # one text, or a post's tokens
    if isinstance(value, list | tuple | dict | np.ndarray):
        raise UserError("holds a list or an object where one text belongs. Give each text a row of its own.")
    text = cell_text(value).replace("\r\n", "\n").strip()
    if limited and len(text) > MAX_CHARACTERS and (name != "reply" or len(final_answer(text)) > MAX_CHARACTERS):
        raise UserError(f"has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Shorten or remove it.")
    return text
