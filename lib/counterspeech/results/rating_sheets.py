"""Blind rating workbooks for both papers' human studies, and reading them back. docs/evaluation.md describes them."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from counterspeech.data.table_writing import text_cells
from counterspeech.data.tables import read_table, write_table
from counterspeech.errors import UserError
from counterspeech.files import atomic, digest

KEY = "key.csv"
WARNING = "Content warning: these posts are hateful, and the replies can be offensive or false. Stop whenever you wish."
SCALE, YES_NO, SIDES = tuple("012345"), ("0", "1"), ("A", "B", "tie")
_SPELLINGS = {"yes": "1", "true": "1", "no": "0", "false": "0"}


@dataclass(frozen=True)
class Protocol:
    """`shown` are the columns that a rater reads. Each question has its answers and its wording."""

    shown: tuple[str, ...]
    questions: Mapping[str, tuple[tuple[str, ...], str]]


PROTOCOLS = {
    "raucg": Protocol(
        ("hate_speech", "reply"),
        {
            "quality": (SCALE, "How fluent, readable and grammatical is the reply? 0 is worst, 5 is best."),
            "pertinence": (SCALE, "How directly does it counter the main point of the post? 0 is worst, 5 is best."),
            "would_use": (YES_NO, "1 if you would really post it, otherwise 0."),
            "best": (YES_NO, "1 for the one best reply to this post, and 0 for the others."),
        },
    ),
    "hippro": Protocol(
        ("hate_speech", "strategy", "emotion", "reply_a", "reply_b"),
        {
            "independent": (SIDES, "Which reply stands better on its own? A, B or tie."),
            "adequate": (SIDES, "Which is better written? A, B or tie."),
            "relevant": (SIDES, "Which speaks more to what the post says? A, B or tie."),
            "effective": (SIDES, "Which is more convincing? A, B or tie."),
        },
    ),
}


def _named(items: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Shuffle, and give each row an `item` that tells nothing of its system and fits no other study's key."""
    items, study = items.sample(frac=1, random_state=seed), digest([seed, items.to_dict("list")])[:4]
    return items.assign(item=[f"s{study}-{number}" for number in range(1, len(items) + 1)]).reset_index(drop=True)


def _shared(replies: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    ids = sorted(set.intersection(*(set(rows["id"]) for rows in replies.values())))
    return {system: rows.set_index("id").loc[ids] for system, rows in replies.items()}


def single_items(replies: Mapping[str, pd.DataFrame], posts: int, seed: int) -> pd.DataFrame:
    """RAUCG's protocol: each system's reply to the same random posts."""
    shared = _shared(replies)
    ids = next(iter(shared.values())).sample(frac=1, random_state=seed).index[:posts]
    tables = [rows.loc[ids, ["hate_speech", "reply"]].assign(system=system) for system, rows in shared.items()]
    return _named(pd.concat(tables).reset_index(names="post"), seed)


def paired_items(replies: Mapping[str, pd.DataFrame], method: str, rows: int, seed: int) -> pd.DataFrame:
    """HiPPrO's protocol: `method` beside each other system, on a random side, over as even a mix of tones as can be."""
    shared, rng = _shared(replies), random.Random(seed)
    mixed = shared[method].sample(frac=1, random_state=seed)
    asked = mixed.loc[mixed.groupby(["strategy", "emotion"]).cumcount().sort_values(kind="stable").index[:rows]]
    items = []
    for post, request in asked[["hate_speech", "strategy", "emotion"]].iterrows():
        for rival in (system for system in shared if system != method):
            a, b = rng.sample([method, rival], 2)
            texts = {"reply_a": shared[a].at[post, "reply"], "reply_b": shared[b].at[post, "reply"]}
            items.append({"post": post, **request, **texts, "system_a": a, "system_b": b})
    return _named(pd.DataFrame(items), seed)


def _write_workbook(items: pd.DataFrame, protocol: Protocol, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    notes, sheet = book.worksheets[0], book.create_sheet("ratings")
    notes.title, notes.column_dimensions["A"].width = "instructions", 120
    how = "Fill in the sheet 'ratings' alone. You may sort it and leave cells empty. Do not change the first column."
    for line in [WARNING, how, *(f"{name}: {wording}" for name, (_, wording) in protocol.questions.items())]:
        notes.append([line])
    header = ["item", *protocol.shown, *protocol.questions]
    for row in [header, *items.reindex(columns=header, fill_value="").to_numpy().tolist()]:
        sheet.append(text_cells(sheet, row))
    for name, (top, *cells) in zip(header, sheet.iter_cols(), strict=True):
        top.font = Font(bold=True)
        sheet.column_dimensions[top.column_letter].width = 50 if name.startswith(("hate", "reply")) else 13
        for cell in cells:
            cell.alignment = Alignment(wrap_text=True, vertical="top")
        if name in protocol.questions:
            answers = f'"{",".join(protocol.questions[name][0])}"'
            check = DataValidation(type="list", formula1=answers, allow_blank=True, showErrorMessage=True)
            check.add(f"{cells[0].coordinate}:{cells[-1].coordinate}")
            sheet.add_data_validation(check)
    sheet.freeze_panes = "A2"
    with atomic(path) as scratch:
        book.save(scratch)


def write_sheets(items: pd.DataFrame, study: str, raters: int, folder: Path) -> list[Path]:
    """A workbook for each rater, in an order of its own with a post's rows together, and the key beside them.

    A workbook that is already there is left alone: someone may have filled it in.
    """
    (folder / "sheets").mkdir(parents=True, exist_ok=True)
    (folder / "returned").mkdir(exist_ok=True)
    write_table(items.filter(regex="^(item|post|system.*)$"), folder / KEY)
    paths = [folder / "sheets" / f"rater-{number}.xlsx" for number in range(1, raters + 1)]
    for number, path in enumerate(paths):
        if not path.exists():
            mixed = items.sample(frac=1, random_state=number)
            _write_workbook(pd.concat(rows for _, rows in mixed.groupby("post", sort=False)), PROTOCOLS[study], path)
    return paths


def _read_sheet(path: Path, protocol: Protocol, key: pd.DataFrame) -> pd.DataFrame:
    table = read_table(path, ["item", *protocol.questions], numbered=True)[["item", *protocol.questions]]
    table = table[(table != "").any(axis=1)].assign(item=lambda rows: rows["item"].str.lower())

    def refuse(bad: pd.Series, column: str, why: str) -> None:
        if bad.any():
            row = bad.idxmax()
            raise UserError(f"{path}: row {row}, column {column!r}, has {table.at[row, column]!r}. {why}")

    refuse(~table["item"].isin(key["item"]), "item", "That is not in this study's key. Is it another study's sheet?")
    refuse(table["item"].duplicated(), "item", "That item is on an earlier row too. Keep one.")
    for question, (answers, _) in protocol.questions.items():
        known = {"": ""} | {answer.lower(): answer for answer in answers} | (_SPELLINGS if answers == YES_NO else {})
        found = table[question].str.lower().str.replace(r"[.,]0*$", "", regex=True).map(known)
        refuse(found.isna(), question, f"It must be empty or one of: {', '.join(answers)}.")
        table[question] = found
    if "best" in table:
        posts = table["item"].map(key.set_index("item")["post"])[table["best"] == "1"]
        refuse(posts.duplicated(), "best", "Another reply to that post is marked best too. Keep one.")
    return table.melt("item", var_name="question", value_name="answer").assign(rater=path.stem)


def read_sheets(paths: Sequence[Path], study: str, key_file: Path) -> pd.DataFrame:
    """A row for each filled cell: `rater` (the file's name), `item`, `question`, `answer`, and the key's columns."""
    if len({path.stem for path in paths}) < len(paths):
        raise UserError("Two returned files have one name, so one rater would count twice. Remove or rename one.")
    key = read_table(key_file, ["item", "post"])
    answers = pd.concat([_read_sheet(path, PROTOCOLS[study], key) for path in paths])
    return answers[answers["answer"] != ""].merge(key, on="item")
