"""The knowledge that drafts can quote. It is credited only where a draft uses it."""

import warnings
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import pandas as pd

from counterspeech.additions.facts import FactFinder, content_stems
from counterspeech.additions.sources import Shipped
from counterspeech.data.cmv import Debate
from counterspeech.errors import UserError
from counterspeech.files import digest
from counterspeech.models.classifier import Classifier
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.raucg.repository import Repository
from counterspeech.raucg.retrieval import Index, load_vectors, save_vectors
from counterspeech.recipes.raucg import screened
from counterspeech.runs.stages import Stage
from counterspeech.runs.store import Run

MIN_NEARNESS = 0.3  # the least cosine of evidence with its post
USED_WORDS, USED_SHARE = 3, 0.25


def uses(reply: str, evidence: str, post: str) -> bool:
    """Whether the reply has three, and a quarter, of the evidence's content words. The post's own words don't count."""
    offered = content_stems(evidence) - content_stems(post)
    return len(offered & content_stems(reply)) >= max(USED_WORDS, USED_SHARE * len(offered))


def credited(candidates: pd.DataFrame) -> pd.DataFrame:
    """The candidates, with `evidence` and `source` left empty where the reply does not use them."""
    unused = [not uses(*texts) for texts in candidates[["reply", "evidence", "hate_speech"]].to_numpy()]
    candidates = candidates.copy()
    candidates.loc[unused, ["evidence", "source"]] = ""
    return candidates


class Knowledge:
    """The shipped facts are matched to a post's charge. Other knowledge is screened, indexed and searched by meaning.

    The index is a stage of `run`, named by the debates' content, so the same table is never embedded twice.
    `dropped` lists the sentences that were left out, to follow `summary` in a message.
    """

    def __init__(self, run: Run, debates: Sequence[Debate], screen: Classifier, encoder: SentenceEncoder) -> None:
        shipped = debates and all(isinstance(debate, Shipped) for debate in debates)
        self.facts = FactFinder(encoder) if shipped else None
        if self.facts:
            self.summary, self.dropped = f"{len(self.facts.facts)} facts, model-written and not reviewed by experts", ""
            return
        settings, limits = run.settings, run.settings.knowledge

        def index(folder: Path) -> None:
            repository = screened(run, debates, screen, padded=True)
            repository.save(folder)
            save_vectors({"evidence": encoder.embed(repository.evidence["text"].tolist())}, folder)

        name = f"knowledge/{digest([astuple(debate) for debate in debates])}"
        folder = run.make(Stage(name, "15", ("knowledge", "retrieval.encoder"), ("screen",)), index)
        repository = Repository.load(folder)
        verdicts = repository.sentences["verdict"].value_counts()
        dropped = "; ".join(f"{reason}: {count}" for reason, count in verdicts.items() if reason != "kept")
        if repository.evidence.empty:
            raise UserError(
                f"The knowledge has no usable sentence ({dropped or 'it is empty'}). Each must stand alone, have "
                f"{limits.min_words} to {limits.max_words} words, and start with a capital and end with a full stop."
                f"{repository.dropped()}"
            )
        self.summary = f"{len(repository.evidence)} of {verdicts.sum()} sentences are usable ({dropped or 'all'})"
        self.dropped = repository.dropped()
        self.evidence, self.index = repository.evidence, Index(load_vectors(folder)["evidence"])
        self.sources = repository.comments["id"].iloc[self.evidence["comment"]].tolist()
        self.encoder, self.count = encoder, settings.retrieval.k3

    def find(self, post: str) -> list[dict[str, str]]:
        """Sentences for the post, nearest first."""
        if self.facts:
            return self.facts.find(post)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Cut ")  # the user is told once, not for each post
            rows, cosines = self.index.nearest(self.encoder.embed([post])[0], self.count)
        near = rows[cosines >= MIN_NEARNESS]
        return [{"text": self.evidence["text"].iloc[row], "source": self.sources[row]} for row in near]
