"""Metrics that count words: overlap with the references, the post, the evidence or the corpus, and variety."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from counterspeech.data.text import sentences
from counterspeech.evaluation.inputs import Pairs, best_over_references

ROUGE = ["rouge1", "rouge2", "rougeL"]
ECHO_RECALL = 0.7
# BM25's usual constants, and the length in words of a typical reply.
K1, B, AVERAGE_LENGTH = 1.5, 0.75, 25
_RAREST = 1e-8  # the frequency at which wordfreq's English list ends
_NEGATIONS = {"no", "nor", "not"}
_CONTRACTED_NOT = re.compile(r"(?<=n)['’]t\b|(?<=\bcan)not\b", re.IGNORECASE)  # what is left, "isn", is a stop word


def _words(text: str) -> list[str]:
    """Lower-case runs of letters and digits, in any script. A text with none, such as emoji, is split at spaces."""
    return re.findall(r"[^\W_]+", text.lower()) or text.split()


@cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem.porter import PorterStemmer

    return lru_cache(maxsize=100_000)(PorterStemmer().stem)


def _stem(word: str) -> str:
    return _stemmer()(word) if len(word) > 3 else word


def _stems(text: str) -> list[str]:
    """On ASCII text, the tokens of rouge-score with its stemmer. Its own tokenizer drops every other letter."""
    return [_stem(word) for word in _words(text)]


def _ngrams(words: Sequence[str], n: int) -> list[tuple[str, ...]]:
    return [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]


def _stop_words() -> set[str]:
    from bm25s.stopwords import STOPWORDS_EN_PLUS

    return set(STOPWORDS_EN_PLUS)


def _rouge_scorer(kinds: list[str]) -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(kinds, tokenizer=SimpleNamespace(tokenize=cache(_stems)))


def _by_row(score: Callable[[str, str], float], replies: Sequence[str], others: Sequence[str]) -> np.ndarray:
    once = cache(score)
    return np.array([once(reply, other) for reply, other in zip(replies, others, strict=True)], dtype=float)


def rouge(replies: Sequence[str], references: Sequence[Sequence[str]]) -> pd.DataFrame:
    """F1 of ROUGE-1, -2 and -L on Porter stems, each against its best reference. An empty reply scores 0."""
    scorer = _rouge_scorer(ROUGE)

    def score(pairs: Pairs) -> list[list[float]]:
        results = (scorer.score(target=reference, prediction=reply) for reply, reference in pairs)
        return [[result[kind].fmeasure for kind in ROUGE] for result in results]

    return pd.DataFrame(best_over_references(replies, references, score, len(ROUGE)), columns=ROUGE)


def echo(replies: Sequence[str], posts: Sequence[str]) -> np.ndarray:
    """1 where the reply's ROUGE-L recall of the post is above 0.7, or the reply is empty. Lower is better."""
    scorer = _rouge_scorer(["rougeL"])

    def score(reply: str, post: str) -> float:
        return not reply.strip() or scorer.score(target=post, prediction=reply)["rougeL"].recall > ECHO_RECALL

    return _by_row(score, replies, posts)


def meteor(replies: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """NLTK's METEOR (exact, stem and WordNet synonym matches) against the best reference. An empty reply scores 0.

    NLTK looks up the synonyms of stems, so it matches "sick" with "ill" but misses "big" with "large" ("larg").
    """
    from nltk import word_tokenize
    from nltk.translate.meteor_score import single_meteor_score

    from counterspeech.evaluation.wordnet import wordnet

    @cache
    def tokens(text: str) -> list[str]:  # NLTK's own sentence splitter is a download
        return [token for sentence in sentences(text) for token in word_tokenize(sentence, preserve_line=True)]

    def score(pairs: Pairs) -> list[float]:
        tools = {"stemmer": SimpleNamespace(stem=_stemmer()), "wordnet": wordnet()}
        return [single_meteor_score(tokens(reference), tokens(reply), **tools) for reply, reference in pairs]

    return best_over_references(replies, references, score)[:, 0]


def _idf(word: str) -> float:
    """-log of the chance that an English text of average length holds the word."""
    from wordfreq import word_frequency

    return -math.log(1 - (1 - word_frequency(word, "en", minimum=_RAREST)) ** AVERAGE_LENGTH)


def relevance(replies: Sequence[str], posts: Sequence[str]) -> np.ndarray:
    """The reply's BM25 score for the post's words, over the post's own. An empty reply scores 0; an empty post, NaN.

    Words are stemmed, and the query keeps negations but no other stop word. A copy of the post scores 1, and a reply
    that repeats its words can score more.
    """
    ignored = _stop_words() - _NEGATIONS

    @cache
    def words(text: str) -> list[str]:
        return _words(_CONTRACTED_NOT.sub(" not", text))

    def score(reply: str, post: str) -> float:
        query: dict[str, float] = {}
        for word in [word for word in words(post) if word not in ignored] or words(post):
            query.setdefault(_stem(word), _idf(word))

        def bm25(text: str) -> float:
            counts = Counter(map(_stem, words(text)))
            damping = K1 * (1 - B + B * counts.total() / AVERAGE_LENGTH)
            return sum(idf * counts[stem] * (K1 + 1) / (counts[stem] + damping) for stem, idf in query.items())

        return bm25(reply) / bm25(post) if query else math.nan

    return _by_row(score, replies, posts)


def retention(replies: Sequence[str], evidence: Sequence[str]) -> np.ndarray:
    """RAUCG §5.1: the share of the evidence's distinct n-grams that the reply holds, averaged over n = 1, 2, 3.

    Words are stemmed, and only n-grams with a content word count. NaN where the evidence has none; otherwise an empty
    reply scores 0.
    """
    ignored, stems = _stop_words(), cache(_stems)

    def score(reply: str, source: str) -> float:
        words, shares = _words(source), []
        for n in (1, 2, 3):
            if wanted := {tuple(map(_stem, gram)) for gram in _ngrams(words, n) if not ignored.issuperset(gram)}:
                shares.append(len(wanted.intersection(_ngrams(stems(reply), n))) / len(wanted))
        return sum(shares) / len(shares) if shares else math.nan

    return _by_row(score, replies, evidence)


def novelty(replies: Sequence[str], training: Sequence[str]) -> np.ndarray:
    """1 minus the Jaccard overlap of a reply's words with those of the nearest training reply. An empty one scores 0.

    The overlap is the number of distinct words in both texts, over the number in either.
    """
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=_words, binary=True)
    known = counter.fit_transform(training)
    known_sizes, by_word = known.getnnz(axis=1), known.T.tocsr()

    def score(reply: str) -> float:
        if not (words := set(_words(reply))):
            return 0
        rows = [counter.vocabulary_[word] for word in words if word in counter.vocabulary_]
        both = by_word[rows].getnnz(axis=0)
        return 1 - (both / (len(words) + known_sizes - both)).max()

    return np.array([score(reply) for reply in replies], dtype=float)


def distinct2(replies: Sequence[str]) -> float:
    """Distinct word pairs over all word pairs. A reply too short to hold one counts as one repeated pair."""
    seen, total = set(), 0
    for reply, copies in Counter(replies).items():
        pairs = _ngrams(_words(reply), 2)
        seen.update(pairs)
        total += copies * max(len(pairs), 1)
    return len(seen) / total if total else math.nan


def self_bleu(replies: Sequence[str]) -> float:
    """The mean BLEU-4 of each reply against all the others. Lower is better; an empty reply scores 1.

    This is NLTK's `sentence_bleu` with smoothing method 1 and `auto_reweigh`, in linear time. NaN below two replies.
    """
    if len(replies) < 2:
        return math.nan
    texts = Counter(tuple(_words(reply)) for reply in replies)
    empty = texts.pop((), 0)
    lengths = Counter(map(len, texts.elements()))
    # An n-gram's two highest counts in any reply: leaving one reply out leaves one of them as the highest.
    highest: dict[tuple[str, ...], list[int]] = defaultdict(lambda: [0, 0])
    for words, copies in texts.items():
        for gram, count in Counter(gram for n in (1, 2, 3, 4) for gram in _ngrams(words, n)).items():
            highest[gram] = sorted(highest[gram] + [count] * min(copies, 2))[-2:]

    def bleu(words: tuple[str, ...]) -> float:
        size, precisions = len(words), []
        for n in range(1, min(size, 4) + 1):
            matches = sum(min(count, highest[gram][0]) for gram, count in Counter(_ngrams(words, n)).items())
            if n == 1 and not matches:
                return 0
            precisions.append((matches or 0.1) / (size - n + 1))
        nearest = size if lengths[size] > 1 else min(lengths.keys() - {size}, key=lambda x: (abs(x - size), x))
        return min(1, math.exp(1 - nearest / size)) * math.prod(precisions) ** (1 / len(precisions))

    return math.fsum([empty, *(copies * bleu(words) for words, copies in texts.items())]) / len(replies)
