"""How the repository's build, memory and queries grow with its size, on made-up debates and random vectors."""

import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

from counterspeech.data.cmv import Debate
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.raucg.repository import build_repository
from counterspeech.raucg.retrieval import Retriever
from counterspeech.raucg.stance import StanceEncoder
from counterspeech.settings import Retrieval

COMMENTS_PER_POST = 22  # the paper has 63,000 comments on 2,800 posts


def synthetic_debates(comments: int) -> list[Debate]:
    """Debates with this many comments in all, each of one usable sentence."""
    rows = [(f"c{n}", f"Refugees run shop number {n} and pay their taxes on time.") for n in range(comments)]
    return [
        Debate(f"t{at}", f"Claim {at} about refugees.", rows[at : at + COMMENTS_PER_POST])
        for at in range(0, comments, COMMENTS_PER_POST)
    ]


def _trial(comments: int, posts: Sequence[str], stance_folder: Path, plan: Retrieval) -> dict[str, float]:
    import faiss  # noqa: F401 (so that importing it is not measured)

    encoder = SentenceEncoder(plan.encoder)
    stance = StanceEncoder.load(stance_folder)
    wide, narrow = stance.embed(["refugees"], posts[:1]).shape[1], encoder.embed(posts[:1]).shape[1]
    process, rng = psutil.Process(), np.random.default_rng(0)
    before, started = process.memory_info().rss, time.perf_counter()
    repository = build_repository(
        synthetic_debates(comments), lambda texts: np.zeros(len(texts)), (), max_harm=1, min_words=1, max_words=99
    )
    shapes = {"posts": (len(repository.posts), wide), "comments": (comments, narrow)}
    vectors = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    retriever = Retriever(repository, vectors, stance, encoder, plan)
    build, grown, waits = time.perf_counter() - started, process.memory_info().rss - before, []
    for post in [*posts] * 3:
        started = time.perf_counter()
        retriever.retrieve(post, lambda _, texts: np.zeros(len(texts)))
        waits.append(time.perf_counter() - started)
    return {"comments": comments, "build, s": build, "memory, MB": grown / 1e6, "query, s": float(np.median(waits))}


def scaling_trial(comments: int, posts: Sequence[str], stance_folder: Path, plan: Retrieval) -> dict[str, float]:
    """One size, in a process of its own so that its memory can be told apart.

    The build leaves out screening and embedding, and the query leaves out fitness: each costs a fixed time per text.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_trial, comments, posts, stance_folder, plan).result()
