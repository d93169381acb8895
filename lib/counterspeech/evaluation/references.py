"""How every metric treats several references, none, and an empty reply."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

Pairs = list[tuple[str, str]]


def best_over_references(
    replies: Sequence[str], references: Sequence[Sequence[str]], score: Callable[[Pairs], ArrayLike], columns: int = 1
) -> np.ndarray:
    """(rows, columns): each column's best over the row's references; NaN with none; else 0 for an empty reply.

    `score` is called at most once, on the distinct (reply, reference) pairs. A blank reference counts as none.
    """
    places: dict[tuple[str, str], int] = {}
    rows: dict[int, list[int]] = {}
    best = np.full((len(replies), columns), np.nan)
    for row, (reply, given) in enumerate(zip(replies, references, strict=True)):
        if isinstance(given, str):
            raise TypeError("Each row's references must be a list of texts, not one text.")
        if usable := [reference for reference in given if reference.strip()]:
            best[row] = 0
            if reply.strip():
                rows[row] = [places.setdefault((reply, reference), len(places)) for reference in usable]
    if places:
        scores = np.asarray(score(list(places)), dtype=float).reshape(len(places), columns)
        for row, own in rows.items():
            best[row] = scores[own].max(axis=0)
    return best
