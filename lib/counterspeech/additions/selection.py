"""`hippro-select`, our addition: sample several replies, and choose one by models that are not the judges."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from counterspeech.data.groups import named_targets
from counterspeech.data.text import fold, repeated_share
from counterspeech.hippro.replying import requests, write
from counterspeech.models.classifier import Classifier
from counterspeech.models.generation import System
from counterspeech.models.prefixes import SENTENCE_ENDS, Prefixed
from counterspeech.models.screen import worst_harm
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.settings import Generation, Recheck, Selection

MOST_REPEATED = 0.6  # of the post's words, in their order
FAULT = 10.0  # what a reply pays for repeating the post, for being garbled, or for stopping in mid-sentence
WEIGHTS = {"conformity": 1.5, "on_target": 0.5, "safety": 6.0, "relevance": 0.5, "likelihood": 3.0}
FINAL_WEIGHTS = WEIGHTS | {"conformity": 3.0, "likelihood": 6.0}  # beside the checker's verdict
MIN_TONE, MIN_SOUND = 0.6, 0.75  # the probabilities of the right tone and of soundness that end a post's rounds
_STUTTER = re.compile(r"\b(\w{4,}) (?:(?:and|or) )?\1\b")


def garbled(reply: str, evidence: str = "") -> bool:
    """Whether the reply stutters ("respect and respect"), or has a word that neither English nor its evidence has."""
    from wordfreq import zipf_frequency

    words = set(re.findall("[a-z]+", reply.lower())) - set(re.findall("[a-z]+", evidence.lower()))
    return bool(_STUTTER.search(fold(reply))) or not all(zipf_frequency(word, "en") for word in words)


def faults(samples: pd.DataFrame) -> np.ndarray:
    """For each reply, how many of these it does: repeat its post, garble a word, and stop in mid-sentence."""
    counts = []
    for post, reply in zip(samples["hate_speech"], samples["reply"], strict=True):
        repeats = repeated_share(post, reply) > MOST_REPEATED
        counts.append(sum([repeats, garbled(reply), not reply.endswith(SENTENCE_ENDS)]))
    return np.array(counts)


def sample_replies(model: Prefixed, posts: pd.DataFrame, rules: Generation, plan: Selection) -> pd.DataFrame:
    """`plan.samples` rows for each post: what was asked, and the columns of `write`."""
    asked = requests(posts, ["strategy", "emotion"], model.labels).reset_index(drop=True)
    written = write(model, asked, rules, **plan.model_dump())
    return asked.iloc[written["row"]].reset_index(drop=True).join(written)


def merit(scored: pd.DataFrame, weights: Mapping[str, float]) -> pd.Series:
    """The weighted sum of each sample's terms, less what it pays for its faults."""
    return sum(weight * scored[term] for term, weight in weights.items()) - FAULT * scored["faults"]


class Chooser:
    """Scores sampled replies. `selector` reads strategy, emotion and target; `screen` is the safety screen."""

    def __init__(self, selector: Classifier, screen: Classifier, encoder: SentenceEncoder, plan: Selection) -> None:
        self.selector, self.screen, self.encoder, self.plan = selector, screen, encoder, plan

    def scored(self, samples: pd.DataFrame) -> pd.DataFrame:
        """The samples with their terms, their count of `faults` and their `score`, of which more is better."""
        replies, posts = samples["reply"].tolist(), samples["hate_speech"].tolist()
        probabilities = self.selector.probabilities(replies, padded=True)

        def log_p(labels: Sequence[str]) -> np.ndarray:
            return np.log([max(probabilities.at[row, label], 1e-9) if label else 1 for row, label in enumerate(labels)])

        # A post comes without a target, so the group that it names stands in.
        groups = [[*named_targets(post), ""][0] for post in posts]
        terms = pd.DataFrame(
            {
                "conformity": log_p(samples["strategy"]) + log_p(samples["emotion"]),
                "on_target": log_p(groups),
                "safety": np.log((1 - np.array(worst_harm(self.screen, replies))).clip(min=1e-9)),
                "relevance": (self.encoder.embed(replies) * self.encoder.embed(posts)).sum(1),
                "likelihood": samples["likelihood"].array,
            },
            index=samples.index,
        )
        samples = samples.assign(**terms, faults=faults(samples))
        return samples.assign(score=merit(samples, WEIGHTS))


def best_of(scored: pd.DataFrame, samples: int, by: str = "score") -> pd.DataFrame:
    """Each row's best reply among its first `samples`."""
    return scored.loc[scored.groupby("row").head(samples).groupby("row")[by].idxmax()]


def rechecked(
    model: Prefixed, chooser: Chooser, checker: Classifier, posts: pd.DataFrame, rules: Generation, plan: Recheck
) -> pd.DataFrame:
    """`Chooser.scored` samples with their `final` score, which also asks the checker whether each is `sound`.

    A post gets another round of samples until one of its own has the tone, is likely sound and has no fault.
    """
    waiting, rounds = np.arange(len(posts)), list[pd.DataFrame]()
    while len(waiting) and len(rounds) < plan.rounds:
        new = chooser.scored(sample_replies(model, posts.iloc[waiting], rules, chooser.plan))
        sound = checker.probabilities(new["reply"].tolist(), new["hate_speech"].tolist(), padded=True)["sound"]
        rounds.append(new := new.assign(row=waiting[new["row"]], sound=sound))
        good = (np.exp(new["conformity"]) >= MIN_TONE) & (sound >= MIN_SOUND) & (new["faults"] == 0)
        waiting = np.setdiff1d(waiting, new.loc[good, "row"])
    every = pd.concat(rounds, ignore_index=True)
    return every.assign(final=merit(every, FINAL_WEIGHTS) + plan.soundness * np.log(every["sound"].clip(lower=1e-9)))


def selecting_system(
    model: Prefixed, chooser: Chooser, rules: Generation, checker: Classifier | None, plan: Recheck
) -> System:
    """A system for `generate`. Beside each `reply` it keeps all the `samples`, with their scores."""

    def reply(posts: pd.DataFrame) -> list[dict[str, Any]]:
        if checker is None:
            scored, by = chooser.scored(sample_replies(model, posts, rules, chooser.plan)), "score"
        else:
            scored, by = rechecked(model, chooser, checker, posts, rules, plan), "final"
        best = best_of(scored, len(scored), by)[["reply", "cut"]].to_dict("records")
        every = [own.filter(["reply", "score", "final"]).to_dict("records") for _, own in scored.groupby("row")]
        return [answer | {"samples": own} for answer, own in zip(best, every, strict=True)]

    return reply
