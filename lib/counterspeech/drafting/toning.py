"""Steering a reply toward a strategy and an emotion while it is written, as FUDGE does (Yang and Klein 2021)."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd
import torch

from counterspeech.drafting.prompts import REPLY, WRITING, openings
from counterspeech.drafting.request import TONE
from counterspeech.models.chat import LocalChat
from counterspeech.models.classifier import Classifier
from counterspeech.models.decoding import Reply
from counterspeech.models.tokens import plain_tokens

CHOICES, LEAST = 5, 0.04  # of the writer's likeliest next tokens, how many are weighed, and how likely each must be
WORD_REWARD, STEERING = 3.0, 2.0  # in logits


def tone_probabilities(selector: Classifier, texts: Sequence[str], tones: Sequence[Sequence[str]]) -> np.ndarray:
    """(texts, labels): the selector's probability for each label asked of a text. One that it does not know has 1."""
    rows = selector.probabilities(texts, padded=True).to_dict("records")
    return np.array([[max(row.get(label, 1.0), 1e-9) for label in tone] for row, tone in zip(rows, tones, strict=True)])


class Toning:
    """Steers each reply to its row's strategy and emotion in `posts`. The words on who is attacked are left greedy.

    A reply opens in one of its tone's ways. Words of its emotion gain `WORD_REWARD` until it has one, and
    those of other emotions lose as much. Where the writer then has a real choice, the selector reads the reply so far
    with each likely token, which gains `STEERING` times the log-probability of the tone.
    """

    def __init__(self, selector: Classifier, posts: pd.DataFrame, chat: LocalChat) -> None:
        self.selector, self.tones, self.text = selector, posts[list(TONE)].to_numpy(), chat.text

        def spelt(texts: Sequence[str]) -> list[list[int]]:
            return plain_tokens(chat.tokenizer, [f" {text}" for text in texts])

        self.words = {
            emotion: {ids[0] for ids in spelt(words) if len(ids) == 1} for emotion, words in WRITING["words"].items()
        }
        self.openings = [spelt(openings(*asked)) for asked in posts[["hate_speech", *TONE]].to_numpy()]
        self.brackets = [ids[0] for ids in plain_tokens(chat.tokenizer, ["[", " [", ' "[']) if len(ids) == 1]
        self.starts: dict[tuple[int, int], int] = {}  # (row, sample) -> where its reply starts
        self.every = set().union(*self.words.values())

    def _word(self, reply: Reply, scores: torch.Tensor) -> None:
        start = self.starts.setdefault((reply.row, reply.sample), len(reply.tokens))
        written = reply.tokens[start:]
        unfinished = [opening for opening in self.openings[reply.row] if len(opening) > len(written)]
        if allowed := [opening[len(written)] for opening in unfinished if opening[: len(written)] == written]:
            kept = scores[allowed]
            scores.fill_(-torch.inf)
            scores[allowed] = kept
        elif words := self.words.get(self.tones[reply.row][1]):
            scores[list(self.every - words)] -= WORD_REWARD
            if words.isdisjoint(written):
                scores[list(words)] += WORD_REWARD

    def __call__(self, replies: Sequence[Reply], scores: torch.Tensor) -> None:
        scores[:, self.brackets] = -torch.inf  # or the writer copies the description of a slur
        begun = [REPLY in self.text(reply.tokens) for reply in replies]
        for reply, its_scores in compress(zip(replies, scores, strict=True), begun):
            self._word(reply, its_scores)
        best, tokens = scores.topk(CHOICES)
        choices, likely = [], (best.softmax(-1) >= LEAST).sum(1).tolist()
        for slot, (reply, options) in enumerate(zip(replies, tokens.tolist(), strict=True)):
            count = likely[slot] if begun[slot] else 1
            best[slot, count:] = -torch.inf
            if count > 1:
                written = [self.text([*reply.tokens, token]).partition(REPLY)[2] for token in options[:count]]
                choices += [(slot, place, text, self.tones[reply.row]) for place, text in enumerate(written)]
        if choices:
            slots, places, texts, tones = map(list, zip(*choices, strict=True))
            gains = np.log(tone_probabilities(self.selector, texts, tones)).sum(1)
            best[slots, places] += STEERING * best.new_tensor(gains)
        scores.fill_(-torch.inf).scatter_(1, tokens, best)
