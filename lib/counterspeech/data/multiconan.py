"""What MultiCONAN holds: HiPPrO's Table 1 and Figure 3, and how far its annotators agree (Tables 5 and 6)."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from counterspeech.data.labels import EMOTIONS, LABELS, STRATEGIES
from counterspeech.files import PAPER

COMBINATIONS = pd.MultiIndex.from_product([STRATEGIES, EMOTIONS], names=["strategy", "emotion"])


def _by_combination(counts: pd.Series, rows: Sequence[str]) -> pd.DataFrame:
    table = counts.unstack(["strategy", "emotion"]).reindex(index=rows, columns=COMBINATIONS)
    return table.fillna(0).astype(int).rename_axis(None)


def combination_counts(rows: pd.DataFrame, by: str) -> pd.DataFrame:
    """Table 1: a row for each "target" or each "split", and a column for each (strategy, emotion)."""
    return _by_combination(rows.groupby([by, "strategy", "emotion"]).size(), LABELS[by])


def paper_counts(by: str) -> pd.DataFrame:
    """The paper's Table 1, in the shape that `combination_counts` gives."""
    table = pd.read_csv(PAPER / "hippro_table1.csv", index_col=["row", "strategy", "emotion"])
    return _by_combination(table["count"], LABELS[by])


def shares(counts: pd.DataFrame, kind: str) -> pd.DataFrame:
    """For each row of such a table, the share of its replies with each "strategy" or each "emotion"."""
    totals = counts.T.groupby(level=kind, sort=False).sum().T
    return totals.div(totals.sum(axis=1), axis=0)


def mean_lengths(rows: pd.DataFrame, by: str) -> pd.Series:
    """The mean number of words in a reply, for each "emotion", "strategy" or "target"."""
    return rows["reference"].str.split().str.len().groupby(rows[by]).mean().reindex(LABELS[by])


def draw_panels(axes: Sequence[Any], rows: pd.DataFrame) -> None:
    """Figure 3's five panels, on five axes. The first two show the paper's shares, from its Table 1, beside ours."""
    kinds, counts = ("strategy", "emotion"), combination_counts(rows, "split")
    for panel, letter, kind in zip(axes[:2], "ab", kinds, strict=True):
        paper = shares(paper_counts("split").sum().to_frame().T, kind).iloc[0]
        both = pd.DataFrame({"these rows": rows[kind].value_counts(normalize=True), "the paper's": paper})
        both.reindex(LABELS[kind]).plot.bar(ax=panel, title=f"({letter}) {kind}", ylabel="share of replies")
    by_split = pd.concat([shares(counts, kind) for kind in kinds], axis=1).T
    by_split.plot.bar(ax=axes[2], title="(c) strategy and emotion in each split", ylabel="share of the split")
    for panel, letter, kind in zip(axes[3:], "de", ("emotion", "target"), strict=True):
        mean_lengths(rows, kind).plot.bar(ax=panel, title=f"({letter}) length by {kind}", ylabel="mean words")
    for panel, name in zip(axes, (*kinds, "strategy or emotion", "emotion", "target"), strict=True):
        panel.set(xlabel=name, ylim=(0, 1.25 * panel.get_ylim()[1]))
        panel.set_xticks(panel.get_xticks(), [label.get_text() for label in panel.get_xticklabels()], rotation=35)
        for label in panel.get_xticklabels():
            label.set(horizontalalignment="right", rotation_mode="anchor")
    for panel in axes[:3]:
        panel.legend(ncols=3, loc="upper center")


def emotion_votes(annotations: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """A row for each reply, and a column of emotions for each annotator, numbered from 1."""
    if not all(table["reference"].equals(annotations[0]["reference"]) for table in annotations):
        raise ValueError("The annotators' tables must hold the same replies in the same order.")
    return pd.DataFrame({number: table["emotion"] for number, table in enumerate(annotations, start=1)})


def lone_dissent(votes: pd.DataFrame) -> pd.Series:
    """For each annotator, the share of replies on which they alone disagree with all the others, who agree."""
    alone = {name: (votes.drop(columns=name).nunique(axis=1) == 1) & (votes.nunique(axis=1) == 2) for name in votes}
    return pd.DataFrame(alone).mean()


def paper_matrix(table: int) -> pd.DataFrame:
    """The paper's Table 5 or 6 as printed, in the shape that `cohen_matrix` gives."""
    return pd.read_csv(PAPER / f"hippro_table{table}.csv", index_col=0).rename(columns=int).rename_axis(None)
