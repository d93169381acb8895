"""When two texts count as the same, where a sentence ends, and which part of a model's output is its answer."""

import hashlib
import re
import unicodedata
from functools import lru_cache

_ABBREVIATIONS = ("Mr", "Mrs", "Ms", "Dr", "St", "vs", "e.g", "i.e", "U.S", "U.K", "etc")
_SENTENCE_BREAK = re.compile(
    r"(?:(?<=[.!?])|(?<=[.!?][\"”’')]))" + "".join(rf"(?<!\b{re.escape(a)}\.)" for a in _ABBREVIATIONS) + r"\s+|\n+"
)

_THOUGHT_NAME = "(?:think|thinking|thought|reasoning)"
_THOUGHT_OPENS = rf"<{_THOUGHT_NAME}>|\[THINK\]|<\|begin_of_thought\|>|<\|channel\|>analysis"
_THOUGHT_ENDS = rf"</{_THOUGHT_NAME}>|\[/THINK\]|<\|end_of_thought\|>|<\|channel\|>final"
_THOUGHT = re.compile(rf"(?:{_THOUGHT_OPENS}).*?(?:{_THOUGHT_ENDS}|\Z)", re.DOTALL)
_ANSWER_STARTS = re.compile(
    rf"{_THOUGHT_ENDS}|<\|\w*start\w*\|>assistant|<[|｜][Aa]ssistant[|｜]>|<start_of_turn>model|\[/INST\]"
)
_SPECIAL_TOKEN = re.compile(
    r" ?(?:<[|｜][\w▁]+[|｜]>|<(?:/?s|pad|unk|[be]os|end_of_turn|extra_id_\d+)>|\[(?:PAD|UNK|CLS|SEP)\]) ?"
)


def final_answer(output: str) -> str:
    """A model's output without its thoughts, its chat prompt or its special tokens. Any other text is unchanged.

    A thought that never closes runs to the end. One that closes and never opened began in the prompt.
    """
    answer = _SPECIAL_TOKEN.sub(" ", _ANSWER_STARTS.split(_THOUGHT.sub(" ", output))[-1])
    return output if answer == output else answer.strip()


def fold(text: str) -> str:
    """The text's words, with case, spacing and punctuation folded."""
    plain = re.sub("['’‘`]", "", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(re.findall(r"[^\W_]+", plain))


@lru_cache(maxsize=2**17)  # the corpora's texts are looked up again and again
def text_key(text: str) -> str:
    """A hash that stands for a text where the text itself may not be published."""
    return hashlib.sha256((fold(text).replace(" ", "") or text.strip()).encode()).hexdigest()[:16]


def repeated_share(post: str, reply: str) -> float:
    """The share of the post's words that the reply has too, in the same order."""
    from rapidfuzz.distance import LCSseq

    words = fold(post).split()
    return LCSseq.similarity(words, fold(reply).split()) / max(len(words), 1)


def sentences(text: str) -> list[str]:
    """Split at line breaks and at a space after closing punctuation, but not after a common abbreviation."""
    return [part.strip() for part in _SENTENCE_BREAK.split(text) if part.strip()]
