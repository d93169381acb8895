"""Our addition: more practice on the pairs of strategy and emotion that have few rows."""

import numpy as np
import pandas as pd

MOST_REPEATS = 4


def with_rare_pairs(rows: pd.DataFrame, wanted: int) -> pd.DataFrame:
    """Repeat the rows of each rare pair of strategy and emotion, up to four times, until it has `wanted` rows."""
    counts = rows.groupby(["strategy", "emotion"])["hate_speech"].transform("size")
    return rows.iloc[np.repeat(np.arange(len(rows)), np.ceil(wanted / counts).clip(1, MOST_REPEATS).astype(int))]
