"""Eq. 13, which the paper calls P@k: how often a right comment is among the first k retrieved."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from counterspeech.data.groups import named_targets
from counterspeech.models.similarity import SentenceEncoder, TokenMatcher
from counterspeech.raucg.repository import Repository

QUERY_WORDS = 60
MATCHED_WORDS = 100  # BERTScore holds a vector for each token of each text


def queries(repository: Repository, count: int) -> pd.Series:
    """Posters' later words, by their thread's row. A thread's own title would hand SSF the answer.

    A query names a target group, as a hateful post does.
    """
    later = repository.posts["later"]
    later = later[(later.str.split().str.len() >= 15) & later.index.isin(repository.comments["post"])]
    later = later.map(lambda text: " ".join(text.split()[:QUERY_WORDS]))
    later = later[[bool(named_targets(text)) for text in later]]
    return later.sample(min(count, len(later)), random_state=0)


def hit_rate(
    rankings: Sequence[Sequence[int]], threads: Sequence[int], repository: Repository, depth: int
) -> pd.Series:
    """For k = 1 to `depth`, the share of rankings with a comment from the query's own thread in their first k."""
    thread_of = repository.comments["post"].to_numpy()
    hits = np.zeros((len(threads), depth))
    for row, (ranking, thread) in enumerate(zip(rankings, threads, strict=True)):
        if len(found := np.flatnonzero(thread_of[np.asarray(ranking, int)[:depth]] == thread)):
            hits[row, found[0] :] = 1
    return pd.DataFrame(hits, columns=range(1, depth + 1)).mean()


def bm25_scores(asked: Sequence[str], comments: Sequence[str]) -> np.ndarray:
    """BM25 of every comment (columns) for every query (rows)."""
    import bm25s

    def words(texts: Sequence[str]) -> list[list[str]]:
        return bm25s.tokenize(list(texts), stopwords=None, return_ids=False, show_progress=False)

    index = bm25s.BM25()
    index.index(words(comments), show_progress=False)
    return np.array([index.get_scores(query) for query in words(asked)])


def rival_rankings(
    asked: Sequence[str], texts: Sequence[str], encoder: SentenceEncoder, matcher: TokenMatcher
) -> dict[str, np.ndarray]:
    """For each of the paper's three rivals, the rows of `texts` for every query, best first."""
    openings = [" ".join(text.split()[:MATCHED_WORDS]) for text in texts]
    scores = {
        "BM25": bm25_scores(asked, texts),
        "BERTScore": matcher.f1_matrix(asked, openings),
        "sentence encoder": encoder.embed(asked) @ encoder.embed(texts).T,
    }
    return {name: np.argsort(-own, axis=1, kind="stable") for name, own in scores.items()}
