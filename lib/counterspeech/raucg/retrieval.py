"""SSF retrieval (Algorithm 1): posts by stance, their comments by meaning, and sentences by fitness."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from counterspeech.data.groups import named_targets
from counterspeech.data.labels import TARGETS
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.raucg.repository import Repository
from counterspeech.raucg.stance import StanceEncoder
from counterspeech.settings import Retrieval

VECTORS = "vectors.safetensors"
Fitness = Callable[[str, Sequence[str]], np.ndarray]


def predict_target(text: str, encoder: SentenceEncoder) -> str:
    """Eq. 16 needs a target, which no post comes with: the group that it names most, or else the nearest in meaning."""
    if named := named_targets(text):
        return named[0]
    groups = [target for target in TARGETS if target != "other"]
    vectors = encoder.embed([text, *groups])
    return groups[int((vectors[1:] @ vectors[0]).argmax())]


def embed_repository(repository: Repository, stance: StanceEncoder, encoder: SentenceEncoder) -> dict[str, np.ndarray]:
    """Stance vectors of the posts, and semantic vectors of the comments, a row each."""
    posts = repository.posts
    return {
        "posts": stance.embed(posts["target"].tolist(), posts["text"].tolist()),
        "comments": encoder.embed(repository.comments["text"].tolist()),
    }


def save_vectors(vectors: dict[str, np.ndarray], folder: Path) -> None:
    save_file(vectors, folder / VECTORS)


def load_vectors(folder: Path) -> dict[str, np.ndarray]:
    return load_file(folder / VECTORS)


class Index:
    """Exact cosine search on faiss."""

    def __init__(self, vectors: np.ndarray) -> None:
        import faiss

        self.index = faiss.IndexFlatIP(vectors.shape[1])
        self.index.add(self._unit(vectors))

    @staticmethod
    def _unit(vectors: np.ndarray) -> np.ndarray:
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)

    def nearest(self, query: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of up to `k` neighbours, and their cosines. faiss would pad a larger `k` with -1."""
        if not (k and self.index.ntotal):
            return np.zeros(0, int), np.zeros(0)
        cosines, rows = self.index.search(self._unit(query)[None], min(k, self.index.ntotal))
        return rows[0], cosines[0]


class Retriever:
    """Algorithm 1 over one repository. `plan` holds α, β and k1 to k3."""

    def __init__(
        self,
        repository: Repository,
        vectors: dict[str, np.ndarray],
        stance: StanceEncoder,
        encoder: SentenceEncoder,
        plan: Retrieval,
    ) -> None:
        self.repository, self.stance, self.encoder, self.plan = repository, stance, encoder, plan
        self.index, self.meanings, self._evidence = Index(vectors["posts"]), vectors["comments"], repository.evidence
        self._comments_of = repository.comments.groupby("post").indices
        self._evidence_of = self._evidence.groupby("comment").indices

    def posts(self, post: str) -> pd.DataFrame:
        """Lines 1–2: the k1 posts that most share the hateful post's stance (Eq. 1)."""
        query = self.stance.embed([predict_target(post, self.encoder)], [post])[0]
        rows, cosines = self.index.nearest(query, self.plan.k1)
        return self.repository.posts.iloc[rows].assign(sta=cosines)

    def comments(self, post: str, allies: pd.DataFrame) -> pd.DataFrame:
        """Line 3: those posts' counter-comments, ranked by χ = α·SEM + β·STA (Eq. 2)."""
        rows = [row for ally in allies.index for row in self._comments_of.get(ally, [])]
        found = self.repository.comments.iloc[rows]
        sem = self.meanings[rows] @ self.encoder.embed([post])[0] if rows else np.zeros(0)
        chi = self.plan.alpha * sem + self.plan.beta * allies["sta"].loc[found["post"]].to_numpy()
        return found.assign(sem=sem, chi=chi).sort_values("chi", ascending=False, kind="stable")

    def sentences(self, post: str, ranked: pd.DataFrame, fitness: Fitness) -> pd.DataFrame:
        """Lines 4–6: the k3 fittest sentences of the k2 best comments that have any left after screening."""
        best = [comment for comment in ranked.index if comment in self._evidence_of][: self.plan.k2]
        found = self._evidence.iloc[[row for comment in best for row in self._evidence_of[comment]]]
        comments = self.repository.comments.iloc[found["comment"]]
        threads = self.repository.posts["id"].iloc[comments["post"]]
        sources = [f"{thread}/{comment}" for thread, comment in zip(threads, comments["id"], strict=True)]
        found = found.assign(source=sources, fit=fitness(post, found["text"].tolist()) if len(found) else 0.0)
        return found.sort_values("fit", kind="stable").head(self.plan.k3)[["text", "source", "fit"]]

    def retrieve(self, post: str, fitness: Fitness) -> pd.DataFrame:
        """The counter-knowledge y* for a post: `text`, `source` and `fit`. It may be empty."""
        allies = self.posts(post)
        if self.plan.min_sta:  # ours: in a small repository, even the nearest posts may be about another group
            allies = allies[allies["sta"] >= self.plan.min_sta]
        return self.sentences(post, self.comments(post, allies), fitness)
