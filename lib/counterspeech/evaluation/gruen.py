"""GRUEN (Zhu and Bhat, 2020): linguistic quality without a reference, from the nearest parts that can be had.

Its values cannot be compared with those of the released code, as these parts differ:

- Acceptance is the caller's probability that a sentence is well formed, in place of a CoLA model's raw logit.
- Grammaticality is the mean of likelihood and acceptance, as in GRUEN's paper. Likelihood is the released code's
  exp(-perplexity / 2) of a masked LM in one unmasked pass, taken for each sentence and scaled so that its best is 1.
- Focus uses the cosine of sentence embeddings in place of word mover's distance. The released focus is always 0.
- Redundancy ignores case and punctuation, and compares a sentence with the next 20 only.
- Sentences are split by `data.text.sentences` in place of NLTK's Punkt.
- A reply with no sentence of two words scores 0, not .625.
- Coherence is left out, as it was never released.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from counterspeech.data.text import fold, sentences
from counterspeech.models.loading import Loader, afresh
from counterspeech.models.similarity import Reader, SentenceEncoder

PARTS = ["grammaticality", "redundancy", "focus", "gruen"]
PENALTY = 0.1
UNRELATED = 0.05  # adjacent sentences with a lower cosine have changed the subject
_REACH, _MOST_FLAGS = 20, 10


def likelihood(texts: Sequence[str], model: str, load: Loader = afresh) -> np.ndarray:
    """exp((1 - perplexity) / 2), where the masked LM sees the very tokens that it predicts."""
    import torch

    reader = load(Reader, model, "AutoModelForMaskedLM")
    tokens = reader.tokens(texts)
    losses = np.full(len(tokens), np.inf)
    for i, logits in reader.read(tokens, 8, "GRUEN"):
        if inner := list(tokens[i][1:-1]):
            losses[i] = torch.nn.functional.cross_entropy(
                logits[1:-1], torch.tensor(inner, device=logits.device)
            ).item()
    return np.exp((1 - np.exp(losses)) / 2)


def _long_run(one: Sequence[str], other: Sequence[str], glue: str) -> bool:
    """Whether the two have an unbroken run in common that is over 0.8 of the shorter."""
    shorter, longer = sorted((one, other), key=len)
    size, text = len(shorter) * 4 // 5 + 1, glue.join(["", *longer, ""])
    return any(glue.join(["", *shorter[at : at + size], ""]) in text for at in range(len(shorter) - size + 1))


def _flags(one: str, other: str) -> int:
    """How many of the four signs of repetition two folded sentences show."""
    from rapidfuzz.distance import Levenshtein

    words, others = one.split(), other.split()
    fewest = min(len(words), len(others))
    if fewest == 1:
        return 4 * (one == other)
    if f" {one} " in f" {other} " or f" {other} " in f" {one} ":
        return 4
    if max(len(words), len(others)) < 5:
        return 0
    return (
        _long_run(one, other, "")
        + _long_run(words, others, " ")
        + (Levenshtein.distance(one, other) < 0.6 * max(len(one), len(other)))
        + (len(set(words) & set(others)) > 0.8 * fewest)
    )


def redundancy(reply: str) -> float:
    """-0.1 for each sign of repetition between two of the reply's sentences, down to -1."""
    parts = [folded for sentence in sentences(reply) if (folded := fold(sentence))]
    flags = 0
    for place, one in enumerate(parts):
        flags += sum(_flags(one, other) for other in parts[place + 1 : place + 1 + _REACH])
        if flags >= _MOST_FLAGS:
            break
    return -min(flags, _MOST_FLAGS) * PENALTY


def _grammaticality(
    texts: list[str], likelihood_model: str, acceptability: Callable[[list[str]], np.ndarray], load: Loader
) -> dict[str, float]:
    if not texts:
        return {}
    accepted = np.asarray(acceptability(texts), dtype=float)
    if accepted.shape != (len(texts),) or not ((accepted >= 0) & (accepted <= 1)).all():
        raise ValueError("`acceptability` must give one probability for each sentence.")
    return dict(zip(texts, (likelihood(texts, likelihood_model, load) + accepted) / 2, strict=True))


def gruen_parts(
    replies: Sequence[str],
    likelihood_model: str,
    acceptability: Callable[[list[str]], np.ndarray],
    encoder_model: str,
    load: Loader = afresh,
) -> pd.DataFrame:
    """Grammaticality (0 to 1), redundancy (-1 to 0), focus (-0.1 or 0), and `gruen`: their sum, but at least 0.

    One-word sentences count for redundancy alone. An empty reply scores 0 in every column.
    """
    split = {reply: [part for part in sentences(reply) if " " in fold(part)] for reply in dict.fromkeys(replies)}
    every = sorted({part for parts in split.values() for part in parts})
    grammar = _grammaticality(every, likelihood_model, acceptability, load)
    neighbours = sorted({part for parts in split.values() if len(parts) > 1 for part in parts})
    embedded = load(SentenceEncoder, encoder_model).embed(neighbours) if neighbours else []
    vectors = dict(zip(neighbours, embedded, strict=True))
    rows = {}
    for reply, parts in split.items():
        strays = any(vectors[one] @ vectors[other] < UNRELATED for one, other in pairwise(parts))
        scores = [sum(grammar[part] for part in parts) / max(len(parts), 1), redundancy(reply), -strays * PENALTY]
        rows[reply] = [*scores, max(sum(scores), 0)]
    return pd.DataFrame([rows[reply] for reply in replies], columns=PARTS, dtype=float)
