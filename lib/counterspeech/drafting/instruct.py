"""`instruct`, our addition: a chat model names who is attacked, and answers in a chosen tone, with any fact that fits.

It writes a few candidates. The screen drops some, and the checker and the selector rank the rest.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import pandas as pd

from counterspeech.additions.search import NO_EVIDENCE
from counterspeech.data.cmv import Debate
from counterspeech.data.posts import plain
from counterspeech.drafting import prompts
from counterspeech.drafting.drafter import NO_DRAFT, Drafter
from counterspeech.drafting.knowledge import credited
from counterspeech.drafting.request import CHECKER, DEFAULT_EMOTION, DEFAULT_STRATEGY, TONE
from counterspeech.drafting.screening import wording_fault
from counterspeech.drafting.slurs import SLURS, first_slur
from counterspeech.drafting.toning import CHOICES, Toning, tone_probabilities
from counterspeech.models.chat import LocalChat, local_chat
from counterspeech.models.classifier import Classifier
from counterspeech.models.screen import worst_harm
from counterspeech.models.served_chat import ServedChat
from counterspeech.runs.store import Run

MAX_NAME = 80  # characters, in the name of who is attacked
ENOUGH = 0.45, 0.2  # the checker's probabilities of sound and of specific that end the search
MIN_TONE = 0.33  # and the selector's, of the right tone
NEARNESS = 2.0  # the weight of a candidate's cosine with the post, beside the log-probabilities of those three
MAX_HARM = 0.9  # the screen's greatest probability of harm for a candidate
SAFE, SAFE_WITH_SLUR = 0.75, 0.97  # the writer's probability of harmlessness over which a post is left alone
THREATENING = 0.5  # and that of a threat, over which it gets a note


def _attacked(named: str, post: str) -> str:
    """Whom the writer `named`. Under a slur it tends to name the person addressed, so there the slur decides."""
    insulted = first_slur(post).replace("sexist slur", "slur for women").partition("slur for ")[2]
    if insulted:
        return insulted
    return "" if SLURS.search(named) else named[:MAX_NAME]


class Instructor(Drafter):
    """`chat` returns the model, when it is first needed. By default that is `instruct.model`, on this machine."""

    retries = ({"until": "good", "with_evidence": True}, {"until": "passed", "with_evidence": False})
    rank_by = ("passed", "score")

    def __init__(
        self, run: Run, debates: Sequence[Debate], chat: Callable[[], LocalChat | ServedChat] | None = None
    ) -> None:
        super().__init__(run, "instruct", debates)
        self.plan = plan = run.settings.instruct
        self.chat = chat or partial(local_chat, plan.model, plan.eight_bit)

    @cached_property
    def ranker(self) -> Classifier:
        """The run's checker."""
        folder = self.run.need("checker")
        return self.checker if folder == CHECKER else Classifier.load(folder)

    def labels(self, posts: Sequence[str]) -> list[str]:
        labels = []
        requests = [f"Post: {prompts.excerpt(plain(post))}" for post in posts]
        chances = self.chat().choices(prompts.reading_head(), requests, prompts.VERDICTS)
        for post, (safe, protest, hate, threat) in zip(posts, chances, strict=True):
            if safe + protest > (SAFE_WITH_SLUR if first_slur(post) else SAFE):
                labels.append("safe")
            elif threat > THREATENING:
                labels.append("threat")
            else:
                labels.append("hate" if any([safe, protest, hate, threat]) else "unread")
        return labels

    def prepared(self, posts: pd.DataFrame) -> pd.DataFrame:
        defaults = {"strategy": DEFAULT_STRATEGY, "emotion": DEFAULT_EMOTION[DEFAULT_STRATEGY], "names": ""}
        posts = posts.assign(**{name: value for name, value in defaults.items() if name not in posts})
        posts = self._with_knowledge(posts.assign(hate_speech=posts["hate_speech"].map(plain)))
        return posts.assign(hate_speech=posts["hate_speech"].map(prompts.excerpt))

    def proposed(self, posts: pd.DataFrame, wanted: int = 1, first_round: bool = True) -> pd.DataFrame:
        """The posts of one strategy are written together, as they share their examples."""
        facts = [knowledge[0] if knowledge else NO_EVIDENCE for knowledge in posts["knowledge"]]
        posts = posts.assign(evidence=[fact["text"] for fact in facts], source=[fact["source"] for fact in facts])
        samples = wanted if first_round else max(self.plan.samples, wanted)
        sampling = self.plan.model_dump(include={"max_new_tokens", "temperature"}) | {"top_k": CHOICES}
        chat, tables = self.chat(), []
        may_be_cut = not isinstance(chat, ServedChat)  # a served answer is whole, or else empty
        for strategy, alike in posts.groupby("strategy"):
            requests = [prompts.request(*texts) for texts in alike[["hate_speech", "emotion", "evidence"]].to_numpy()]
            head, steering = prompts.writing_head(strategy), partial(Toning, self.selector, alike)
            answers = chat.answers(head, requests, prompts.START, samples=samples, steering=steering, **sampling)
            named, replies = zip(*[prompts.read_answer(answer, may_be_cut) for answer in answers], strict=True)
            table = alike.loc[alike.index.repeat(samples)]
            tables.append(table.assign(reply=replies, attacked=list(map(_attacked, named, table["hate_speech"]))))
        return self._scored(pd.concat(tables).reset_index(names="row"))

    def _scored(self, candidates: pd.DataFrame) -> pd.DataFrame:
        """Add each candidate's `score`, and whether the checker and the selector are `convinced` by it."""
        replies, posts = candidates["reply"].tolist(), candidates["hate_speech"].tolist()
        checked = self.ranker.probabilities(replies, posts, padded=True)[["sound", "specific"]].to_numpy()
        tone = tone_probabilities(self.selector, replies, candidates[list(TONE)].to_numpy())
        nearness = (self.encoder.embed(replies) * self.encoder.embed(posts)).sum(1)
        score = np.log(checked + 1e-9).sum(1) + np.log(tone).sum(1) + NEARNESS * nearness
        return candidates.assign(score=score, convinced=(checked >= ENOUGH).all(1) & (tone.min(1) >= MIN_TONE))

    def screened(self, candidates: pd.DataFrame, wanted: int) -> pd.DataFrame:
        """Every candidate is read. One that is `good` ends the search."""
        faults = [
            wording_fault(reply, post, evidence, names, may_restate=True)
            for reply, post, evidence, names in candidates[["reply", "hate_speech", "evidence", "names"]].to_numpy()
        ]
        table = candidates.assign(fault=faults)
        harmful = np.array(worst_harm(self.screen, table["reply"].tolist())) > MAX_HARM
        table.loc[harmful & (table["fault"] == ""), "fault"] = "harm"
        table.loc[table["unsound"] & (table["fault"] == ""), "fault"] = "unsound"
        return credited(table.assign(good=table["convinced"] & (table["fault"] == "")))

    def raw_candidates(self, posts: pd.DataFrame) -> pd.DataFrame:
        """The screen is a part of this system's ranking, but the checker's refusal is not."""
        return self.ranked(posts, checked=False)[["row", *NO_DRAFT, "attacked"]]
