"""Which token may come next in a reply, and what it earns: the knowledge term (Eq. 5) for hard tokens."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from counterspeech.data.text import sentences
from counterspeech.settings import Search

Tokens = tuple[int, ...]
WORD_REWARD, PHRASE_REWARD = 2.5, 2.0  # for a word or a phrase of the evidence, in log-probability
ECHO_PENALTY = 1.0  # for a pair of the post's tokens
MAX_COPIED = 8  # the longest run of the evidence's tokens
ECHO_TOKENS = 4  # a reply may not repeat this many tokens in a row of the post, the prompt or an example
# No line break, quotation mark, bracket or link, and no number that the evidence does not give.
_PROSE = re.compile(r" ?[A-Za-z]+|[,.?-]|'(?:s|t|re|ve|m|d|ll)")


@cache
def pieces(tokenizer: Any) -> list[str]:
    """The text of each token. T5's tokenizer marks a leading space with ▁, and drops it when it decodes one token."""
    tokens = range(len(tokenizer))
    texts = tokenizer.batch_decode([[token] for token in tokens], clean_up_tokenization_spaces=False)
    names = tokenizer.convert_ids_to_tokens(list(tokens))
    return [name.replace("▁", " ") if name[0] == "▁" else text for name, text in zip(names, texts, strict=True)]


@cache
def prose(tokenizer: Any) -> list[bool]:
    return [bool(_PROSE.fullmatch(piece)) for piece in pieces(tokenizer)]


def grams(tokens: Sequence[int], n: int) -> set[Tokens]:
    return {tuple(tokens[at : at + n]) for at in range(len(tokens) - n + 1)}


class Wording:
    """The rules for replies to one post that should keep one run of tokens: a sentence of evidence, or a draft."""

    def __init__(
        self,
        tokenizer: Any,
        plan: Search,
        post: Sequence[int],
        wanted: Sequence[int],
        preamble: Sequence[int] = (),
        pull: float = 1,
    ) -> None:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        self.pieces, usual = pieces(tokenizer), prose(tokenizer)
        self.tokens = sorted({token for token in wanted if usual[token] or self.pieces[token].strip().isdigit()})
        self.words = {
            token
            for token in self.tokens
            if self.pieces[token][0] == " " and self.pieces[token].strip().lower() not in ENGLISH_STOP_WORDS
        }
        self.word_reward, self.phrase_reward = pull * WORD_REWARD, pull * PHRASE_REWARD
        self.phrases = grams(wanted, 2) | grams(wanted, 3)
        self.banned_words = tuple(word.lower() for word in plan.banned_words if word)
        self.echoes = grams(post, 2)
        self.banned = grams(post, ECHO_TOKENS) | grams(preamble, ECHO_TOKENS) | grams(wanted, MAX_COPIED + 1)

    def text(self, tokens: Tokens) -> str:
        return "".join(self.pieces[token] for token in tokens).strip()

    def ends_sentence(self, tokens: Tokens) -> bool:
        return self.pieces[tokens[-1]] in ".?" and sentences(f"{self.text(tokens)} A")[-1] == "A"

    def reward(self, before: Tokens, token: int) -> float | None:
        """What `token` earns after `before`, or None if it may not follow. A word or a phrase earns once."""
        after, piece = (*before, token), self.pieces[token]
        opens = not before or self.ends_sentence(before)
        if opens and not (piece[0] == " " and piece[1:2].isupper()):
            return None
        if self.text(after[-4:]).rpartition(" ")[2].lower().startswith(self.banned_words):
            return None
        if after[-ECHO_TOKENS:] in self.banned or after[-MAX_COPIED - 1 :] in self.banned:
            return None
        earned = self.word_reward * (token in self.words)
        if token in before:
            if before[-1] == token or after[-3:] in grams(before, 3):
                return None
            earned = -WORD_REWARD * (token in self.words)
        fresh = [
            n for n in (2, 3) if len(after) >= n and after[-n:] in self.phrases and after[-n:] not in grams(before, n)
        ]
        return earned + self.phrase_reward * len(fresh) - ECHO_PENALTY * (after[-2:] in self.echoes)
