"""`instruct`, our addition: a chat model says whom a post attacks and what it claims, then answers in a chosen tone.

The shipped model was taught this by data/taught. The screen drops some candidates, and the checker ranks the rest.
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
from counterspeech.files import TAUGHT
from counterspeech.models.adapters import describe_adapter
from counterspeech.models.chat import LocalChat, local_chat
from counterspeech.models.classifier import Classifier
from counterspeech.models.screen import worst_harm
from counterspeech.models.served_chat import ServedChat
from counterspeech.runs.store import Run

DEFAULT_TONE = {"strategy": DEFAULT_STRATEGY, "emotion": DEFAULT_EMOTION[DEFAULT_STRATEGY]}
MAX_NAME = 80  # characters, in the name of who is attacked
READING_TOKENS = 36  # allowed for what the model says of a post before it replies
MAX_HARM = 0.9  # the screen's greatest probability of harm for a candidate
SAFE, SAFE_WITH_SLUR = 0.9, 0.97  # the writer's probability of harmlessness over which a post is left alone
THREATENING = 0.1  # and that of a threat, over which it gets a note


def local_writer(name: str, eight_bit: bool) -> LocalChat:
    """The model, with the shipped adapter if that was trained for it."""
    return local_chat(name, eight_bit, TAUGHT if describe_adapter(TAUGHT)["model"] == name else None)


class Instructor(Drafter):
    """`chat` returns the model, when it is first needed. By default that is `instruct.model`, on this machine."""

    retries = (True, False)

    def __init__(
        self,
        run: Run,
        debates: Sequence[Debate],
        chat: Callable[[], LocalChat | ServedChat] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(run, "instruct", debates)
        self.plan = plan = run.settings.instruct
        self.chat = chat or partial(local_writer, plan.model, plan.eight_bit)
        self.seed = run.settings.seed if seed is None else seed

    @cached_property
    def ranker(self) -> Classifier:
        """The run's checker."""
        folder = self.run.need("checker")
        return self.checker if folder == CHECKER else Classifier.load(folder)

    def labels(self, posts: Sequence[str]) -> list[str]:
        labels, chat = [], self.chat()
        requests = [prompts.request(prompts.excerpt(plain(post)), **DEFAULT_TONE) for post in posts]
        chances = chat.choices(prompts.head(chat.taught), requests, prompts.VERDICTS)
        for post, (safe, hate, threat) in zip(posts, chances, strict=True):
            if safe > (SAFE_WITH_SLUR if first_slur(post) else SAFE):
                labels.append("safe")
            elif threat > THREATENING:
                labels.append("threat")
            else:
                labels.append("hate" if any([safe, hate, threat]) else "unread")
        return labels

    def prepared(self, posts: pd.DataFrame) -> pd.DataFrame:
        defaults = DEFAULT_TONE | {"names": ""}
        posts = posts.assign(**{name: value for name, value in defaults.items() if name not in posts})
        posts = self._with_knowledge(posts.assign(hate_speech=posts["hate_speech"].map(plain)))
        return posts.assign(hate_speech=posts["hate_speech"].map(prompts.excerpt))

    def proposed(self, posts: pd.DataFrame, wanted: int = 1, attempt: int = 0) -> pd.DataFrame:
        """A candidate's `score` is the checker's log-probability that it is both sound and specific."""
        facts = [knowledge[0] if knowledge else NO_EVIDENCE for knowledge in posts["knowledge"]]
        posts = posts.assign(evidence=[fact["text"] for fact in facts], source=[fact["source"] for fact in facts])
        requests = [prompts.request(*texts) for texts in posts[["hate_speech", *TONE, "evidence"]].to_numpy()]
        samples, chat = max(self.plan.samples, wanted) if attempt else wanted, self.chat()
        answers = chat.answers(
            prompts.head(chat.taught),
            requests,
            prompts.START,
            samples=samples,
            temperature=self.plan.temperature,
            max_new_tokens=READING_TOKENS + self.plan.max_new_tokens,
            seed=f"{self.seed} {attempt}",
            greedy_until=prompts.REPLY,
        )
        may_be_cut = not isinstance(chat, ServedChat)  # a served answer is whole, or else empty
        named, replies = zip(*[prompts.read_answer(answer, may_be_cut) for answer in answers], strict=True)
        attacked = ["" if SLURS.search(name) else name[:MAX_NAME] for name in named]
        table = posts.loc[posts.index.repeat(samples)].assign(reply=replies, attacked=attacked).reset_index(names="row")
        checked = self.ranker.probabilities(list(replies), table["hate_speech"].tolist(), padded=True)
        return table.assign(score=np.log(checked[["sound", "specific"]].to_numpy() + 1e-9).sum(1))

    def screened(self, candidates: pd.DataFrame, wanted: int) -> pd.DataFrame:
        """Every candidate is read."""
        faults = [
            wording_fault(reply, post, evidence, names, may_restate=True)
            for reply, post, evidence, names in candidates[["reply", "hate_speech", "evidence", "names"]].to_numpy()
        ]
        table = candidates.assign(fault=faults)
        harmful = np.array(worst_harm(self.screen, table["reply"].tolist())) > MAX_HARM
        table.loc[harmful & (table["fault"] == ""), "fault"] = "harm"
        table.loc[table["unsound"] & (table["fault"] == ""), "fault"] = "unsound"
        return credited(table)

    def raw_candidates(self, posts: pd.DataFrame) -> pd.DataFrame:
        """The screen is a part of this system's ranking, but the checker's refusal is not."""
        return self.ranked(posts, checked=False)[["row", *NO_DRAFT, "attacked"]]
