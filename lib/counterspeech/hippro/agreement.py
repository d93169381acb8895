"""How far MultiCONAN's annotators agree on a reply's emotion (HiPPrO's Tables 5 and 6)."""

from collections.abc import Sequence

import pandas as pd

from counterspeech.files import PAPER


def emotion_votes(annotations: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """A row for each reply, and a column of emotions for each annotator, numbered from 1."""
    if not all(table["reference"].equals(annotations[0]["reference"]) for table in annotations):
        raise ValueError("The annotators' tables must hold the same replies in the same order.")
    return pd.DataFrame({number: table["emotion"] for number, table in enumerate(annotations, start=1)})


def cohen_matrix(votes: pd.DataFrame) -> pd.DataFrame:
    """Cohen's kappa for each pair of annotators."""
    from sklearn.metrics import cohen_kappa_score

    kappas = [[cohen_kappa_score(votes[first], votes[second]) for second in votes] for first in votes]
    return pd.DataFrame(kappas, index=votes.columns, columns=votes.columns)


def fleiss(votes: pd.DataFrame) -> float:
    """Fleiss' kappa over all annotators."""
    from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

    return float(fleiss_kappa(aggregate_raters(votes.to_numpy(str))[0]))


def lone_dissent(votes: pd.DataFrame) -> pd.Series:
    """For each annotator, the share of replies on which they alone disagree with all the others, who agree."""
    alone = {name: (votes.drop(columns=name).nunique(axis=1) == 1) & (votes.nunique(axis=1) == 2) for name in votes}
    return pd.DataFrame(alone).mean()


def paper_matrix(table: int) -> pd.DataFrame:
    """The paper's Table 5 or 6 as printed, in the shape that `cohen_matrix` gives."""
    return pd.read_csv(PAPER / f"hippro_table{table}.csv", index_col=0).rename(columns=int).rename_axis(None)
