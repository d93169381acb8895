"""The model-labelled replies in `data/labelled`. Their posts are stored as hashes, and joined here to the corpora."""

from pathlib import Path

import pandas as pd

from counterspeech.data import wider
from counterspeech.data.corpora import Corpora
from counterspeech.data.text import text_key
from counterspeech.files import LABELLED

QUESTIONS = ("sound", "specific")


def labels(file: str = "replies") -> pd.DataFrame:
    """One of the `LABELLED_REPLIES`, as it is. data/labelled/README.md describes them."""
    return pd.read_csv(LABELLED / f"{file}.csv.gz", dtype=str, keep_default_na=False)


@wider.read_once
def known_posts(corpora: Corpora) -> pd.DataFrame:
    """The posts that a labelled reply may answer: `post`, `hate_speech`, `split`, `half` and `source`.

    A post has a row for each time that a corpus has it, and its first row places it.
    """
    tables = [
        corpora.pairs[corpora.pairs["split"] != "unused"],
        wider.interventions(corpora).assign(source="intervene"),
        wider.dynahate(corpora).assign(source="dynahate"),
        wider.forum_posts(corpora).assign(source="wsf"),
    ]
    return pd.concat(tables)[["post", "hate_speech", "split", "half", "source"]]


@wider.read_once
def _reply_texts(corpora: Corpora) -> dict[str, str]:
    """Each text that a labelled reply may be, under its key."""
    texts = [*corpora.pairs["reference"], *wider.interventions(corpora)["reply"], *known_posts(corpora)["hate_speech"]]
    return {text_key(text): text for text in texts}


def readings(corpora: Corpora, file: str = "replies") -> pd.DataFrame:
    """The labelled replies to these corpora's posts, with each post's `hate_speech`, `split` and `half`."""
    posts, written = known_posts(corpora), _reply_texts(corpora)
    table = labels(file).merge(posts.drop_duplicates("post").drop(columns="source"), on="post")
    table["reply"] = table["reply"].where(table["reply_key"] == "", table["reply_key"].map(written))
    return table.dropna(subset="reply").assign(**{name: table[name] == "1" for name in QUESTIONS})


def kappas(file: str = "replies") -> pd.DataFrame:
    """How well two independent readings of the same replies agree, for each question."""
    from sklearn.metrics import cohen_kappa_score

    twice = labels(file).query("second_sound != ''")
    rows = {
        name: {
            "replies": len(twice),
            "same answer": (twice[name] == twice[f"second_{name}"]).mean(),
            "kappa": cohen_kappa_score(twice[name], twice[f"second_{name}"]),
        }
        for name in QUESTIONS
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def evidence_labels(path: Path = LABELLED / "evidence.csv.gz") -> pd.DataFrame:
    return pd.read_csv(path, dtype={"post": str, "evidence": str})


def evidence_counts(labelled: pd.DataFrame) -> pd.DataFrame:
    """For each knowledge and search: its posts, those that got a sentence, and the labels of their first."""
    counts = {
        "posts": ("post", "size"),
        "got a sentence": ("evidence", "count"),
        "it answers the post": ("answers", "sum"),
        "it is prejudiced": ("prejudiced", "sum"),
    }
    return labelled.query("rank == 1").groupby(["knowledge", "search"], sort=False).agg(**counts).astype(int)


def answer_rates(labelled: pd.DataFrame, knowledge: str) -> pd.DataFrame:
    """Eq. 13 by the labels: for each search, the share of `n` posts with an answer among their first `k` sentences."""
    rows = labelled[labelled["knowledge"] == knowledge]
    answers = rows.pivot(index=["search", "post"], columns="rank", values="answers").fillna(0)
    rates = answers.cummax(axis=1).groupby("search").mean().T[rows["search"].unique()]
    return rates.assign(n=rows["post"].nunique()).rename_axis(index="k", columns=None).reset_index()
