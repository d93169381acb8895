"""The knowledge repository <P, C> of Appendix A: posts about the target groups, and screened counter-comments."""

import heapq
import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np
import pandas as pd

from counterspeech.data.cmv import Debate, public_debates
from counterspeech.data.corpora import Corpora
from counterspeech.data.dumps import dump_debates
from counterspeech.data.groups import TARGET_OF, named_targets, query_hits
from counterspeech.data.myths import doubtful, unlabelled, whole_sentences
from counterspeech.data.text import sentences, text_key
from counterspeech.files import SAMPLE, read_frame, write_frame

# Words that tie a sentence to its thread: it speaks to the poster, of its writer, or leans on the sentence before.
_CONTEXT_BOUND = re.compile(
    r"\b(?:you|your|yours|yourself|i|my|me|op|cmv|delta|edit|thread|reddit|subreddit|link|above|aforementioned)\b"
    r"|^(?:he|she|they|them|their|his|her|it|its|this|that|these|those|here|such|and|but|or|so|also|then|because|which"
    r"|yes|no,|well|however|again|thus|therefore|second|secondly|third|finally|same|both|neither|otherwise)\b",
    re.IGNORECASE,
)
_WHOLE_SENTENCE = re.compile(r"[A-Z][^\"“”()\[\]|<>]*[^.][.!]")
# In a table of facts, "link" and "above" are ordinary words, and a sentence may hold brackets or open with a number.
_NOT_OF_A_FORUM = re.compile(r"\b(?:link|above|edit|thread|delta)\b|(?<=War )I\b|\([^()]*\)|^\W?\d\S*|^\w+-(?=\w)")
MYTH = "may be a myth"
NO_EVIDENCE = {"text": "", "source": ""}


@dataclass
class Facts(Debate):
    """Texts of a table that answer one claim. `verdicts` has those that the table itself settles, each as a whole."""

    verdicts: dict[str, str] = field(default_factory=dict)


@dataclass
class Repository:
    posts: pd.DataFrame  # id, text, target, later (the poster's longest later turn, used only to test retrieval)
    comments: pd.DataFrame  # id, post (a row of `posts`), text
    sentences: pd.DataFrame  # comment (a row of `comments`), text, verdict; only "kept" ones become evidence

    def save(self, folder: Path) -> None:
        for part in fields(self):
            write_frame(folder / f"{part.name}.json", getattr(self, part.name))

    @classmethod
    def load(cls, folder: Path) -> "Repository":
        return cls(*(read_frame(folder / f"{part.name}.json") for part in fields(cls)))

    @property
    def evidence(self) -> pd.DataFrame:
        return self.sentences[self.sentences["verdict"] == "kept"]

    def dropped(self, most: int = 20) -> str:
        """The sentences that are not evidence, a line for each with the reason, to follow a message."""
        rows = self.sentences[~self.sentences["verdict"].isin(["kept", "repeated"])]
        lines = [f"  {verdict}: {text[:200]!r}" for text, verdict in rows[["text", "verdict"]].head(most).to_numpy()]
        if len(rows) > most:
            lines.append(f"  and {len(rows) - most} more")
        way_out = "To have a row of your table quoted whole and unchecked, put yes in a column named keep."
        return "\n".join([" Dropped:", *lines, way_out]) if lines else ""

    def by_target(self) -> pd.DataFrame:
        """How many posts, comments, sentences and usable sentences each target has."""
        of_comment = self.posts["target"].to_numpy()[self.comments["post"].to_numpy(int)]
        counts = {
            "posts": self.posts["target"],
            "comments": of_comment,
            "sentences": of_comment[self.sentences["comment"].to_numpy(int)],
            "usable sentences": of_comment[self.evidence["comment"].to_numpy(int)],
        }
        table = pd.DataFrame({name: pd.Series(targets).value_counts() for name, targets in counts.items()})
        return table.fillna(0).astype(int).rename_axis(None).sort_values("posts", ascending=False, kind="stable")


def top_posts(debates: Iterable[Debate], per_query: int) -> list[Debate]:
    """For each query, the posts that match it most densely, a match in the title counting most. Reads a stream."""
    best: dict[str, list[tuple[float, str, Debate]]] = {query: [] for query in TARGET_OF}
    for debate in debates:
        in_title = query_hits(debate.post.partition("\n")[0])
        for query, hits in query_hits(debate.post).items():
            if any(debate.id == held for _, held, _ in best[query]):
                continue
            score = bool(in_title[query]) + hits / (hits + len(debate.post.split()) / 50)
            heapq.heappush(best[query], (score, debate.id, debate))
            if len(best[query]) > per_query:
                heapq.heappop(best[query])
    chosen = {debate.id: debate for heap in best.values() for *_, debate in heap}
    return [chosen[name] for name in sorted(chosen)]


def gather(corpora: Corpora, dump: Sequence[str], per_query: int) -> list[Debate]:
    """The debates for the repository: from the user's dump if there is one, otherwise the corpora's own."""
    if corpora.real and not dump:
        return top_posts(public_debates(corpora), per_query)
    paths = [Path(name) for name in dump] or [SAMPLE / "cmv" / "threads.jsonl"]
    return dump_debates(paths, lambda posts: top_posts(posts, per_query))


def form_verdict(sentence: str, min_words: int, max_words: int) -> str:
    """Why a sentence cannot stand alone as evidence, or "kept"."""
    if not min_words <= len(sentence.split()) <= max_words:
        return "too short or long"
    if not _WHOLE_SENTENCE.fullmatch(sentence):
        return "question, quotation or fragment"
    return "context-bound" if _CONTEXT_BOUND.search(sentence) else "kept"


def _judged(debate: Debate, text: str, min_words: int, max_words: int) -> list[tuple[str, str]]:
    """A comment's sentences, each with its verdict."""
    if not isinstance(debate, Facts):
        return [(part, form_verdict(part, min_words, max_words)) for part in sentences(text)]
    if text in debate.verdicts:
        return [(" ".join(text.split()), debate.verdicts[text])]
    parts, judged = whole_sentences(text), []
    for part, doubt in zip(parts, doubtful(parts, "" if debate.post == text else debate.post), strict=True):
        stop = "." if len(parts) == 1 and part[-1].isalnum() else ""
        part = unlabelled(part) + stop
        judged.append((part, MYTH if doubt else form_verdict(_NOT_OF_A_FORUM.sub("X", part), min_words, max_words)))
    return judged


def build_repository(
    debates: Sequence[Debate],
    harm: Callable[[list[str]], np.ndarray],
    held_out: Container[str],
    *,
    max_harm: float,
    min_words: int,
    max_words: int,
) -> Repository:
    """Split comments into sentences and judge each. `harm` gives the safety screen's probability for each text."""

    def clear(text: str) -> bool:
        return text not in held_out and not any(part in held_out for part in sentences(text))

    posts: list[tuple] = []
    comments: list[tuple] = []
    parts: list[tuple] = []
    for debate in (debate for debate in debates if clear(debate.post)):
        for name, text in (comment for comment in debate.comments if clear(comment[1])):
            parts += [(len(comments), *part) for part in _judged(debate, text, min_words, max_words)]
            comments.append((name, len(posts), text))
        later = max(debate.later, key=len, default="")
        posts.append((debate.id, debate.post, [*named_targets(debate.post), "other"][0], later))
    table = pd.DataFrame(parts, columns=["comment", "text", "verdict"])
    kept = table.index[table["verdict"] == "kept"]
    table.loc[kept[table["text"][kept].map(text_key).duplicated()], "verdict"] = "repeated"
    vouched = {" ".join(text.split()) for debate in debates if isinstance(debate, Facts) for text in debate.verdicts}
    kept = table.index[(table["verdict"] == "kept") & ~table["text"].isin(vouched)]
    table.loc[kept[np.asarray(harm(table["text"][kept].tolist())) > max_harm], "verdict"] = "harmful"
    return Repository(
        pd.DataFrame(posts, columns=["id", "text", "target", "later"]),
        pd.DataFrame(comments, columns=["id", "post", "text"]),
        table,
    )


def sample_repository(min_words: int, max_words: int) -> Repository:
    """The sample's debates, screened for form only. Unlike the real ones they may be shown, so examples use them."""
    debates = gather(Corpora("sample"), [], 100)
    return build_repository(
        debates, lambda texts: np.zeros(len(texts)), (), max_harm=1, min_words=min_words, max_words=max_words
    )
