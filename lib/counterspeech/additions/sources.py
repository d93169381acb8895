"""Tables of knowledge, in the shape of RAUCG's debates. A comment's id is the source that a reader is shown."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from counterspeech.data.cmv import Debate
from counterspeech.data.corpora import Corpora
from counterspeech.data.myths import answers_back, refutes
from counterspeech.data.tables import name_columns, read_table
from counterspeech.data.text import fold
from counterspeech.errors import UserError
from counterspeech.files import FACTS
from counterspeech.raucg.repository import MYTH, Facts, gather
from counterspeech.settings import KnowledgeSettings

Source: TypeAlias = pd.DataFrame | str | Path
COLUMNS = (["text"], ["claim", "source", "keep", "verdict", "rating"])
FACT_CHECKS = "knowledge/fact_checked.csv"
CREDIT = "model-written, not reviewed by experts, from {}"
_KEEP = dict.fromkeys(["yes", "y", "true", "1", "x"], "kept") | dict.fromkeys(["no", "n", "false", "0"], "left out")


class Shipped(Facts):
    """Rows of the shipped `facts`. They were checked twice, so they are kept whole, and `FactFinder` searches them."""


def _from_table(table: pd.DataFrame, name: str) -> list[Debate]:
    """Texts that answer one claim form a thread. A text without a claim stands for its own."""
    debates: dict[str, Facts] = {}
    rows = table[table["text"] != ""].reindex(columns=["text", *COLUMNS[1]], fill_value="")
    answers = rows["text"].where(rows["claim"] == "", "").shift(-1).fillna("")  # one with no claim may answer the last
    for (text, claim, source, keep, *ratings), following in zip(rows.to_numpy(), answers, strict=True):
        debate = debates.setdefault(claim or text, Facts(str(len(debates)), claim or text))
        debate.comments.append((source or name, text))
        if keep:
            if fold(keep) not in _KEEP:
                raise UserError(f"{name}: the column 'keep' has {keep[:30]!r}. It must be yes, no or empty.")
            debate.verdicts[text] = _KEEP[fold(keep)]
        elif answers_back(following) or (not claim and any(refutes(f"is {rating}") for rating in ratings)):
            debate.verdicts[text] = MYTH
    return list(debates.values())


def _credited(debates: Sequence[Debate], credit: str) -> list[Debate]:
    return [
        replace(debate, comments=[(credit.format(debate.id, name), text) for name, text in debate.comments], later=[])
        for debate in debates
    ]


def read_knowledge(source: Source, posts_per_query: int) -> list[Debate]:
    """The user's table; the shipped `facts`; `cmv` or `fact-checks`, which download; or, for no name, the sample."""
    if isinstance(source, pd.DataFrame):
        return _from_table(name_columns(source, *COLUMNS), "your table")
    match source.strip().lower() if isinstance(source, str) else source:
        case "":
            return _credited(gather(Corpora("sample"), [], posts_per_query), "the bundled sample (model-written)")
        case "cmv":
            return _credited(gather(Corpora("real"), [], posts_per_query), "ChangeMyView, thread {}, comment {}")
        case "facts":
            table = pd.read_csv(FACTS, usecols=["claim", "text", "source"], keep_default_na=False)
            table = table.assign(source=table["source"].map(CREDIT.format), keep="yes")
            return [Shipped(**vars(debate)) for debate in _from_table(table, "facts")]
        case "fact-checks":
            table = Corpora("real").table(FACT_CHECKS)
            links = table["fc_article_url"].where(table["fc_article_url"] != "", table["antistereotype_url"])
            answers = table[["claim"]].assign(text=table["CS_ed"], source=links)
            return _from_table(answers, "Martone et al. 2026")
    return _from_table(read_table(Path(source), *COLUMNS), Path(source).name)


def debates_of(corpora: Corpora, plan: KnowledgeSettings) -> list[Debate]:
    """What a run's repository is built from. On the sample, `cmv` means the sample's own threads."""
    if plan.source == "cmv":
        return gather(corpora, plan.dump, plan.posts_per_query)
    return read_knowledge(plan.source, plan.posts_per_query)
