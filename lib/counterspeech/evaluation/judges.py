"""What each judge learns from. None of them sees a post that the guide or the safety screen trained on,
except the strategy, emotion and target judges, whose labels are too few to halve."""

import random
from typing import Any

import pandas as pd

from counterspeech.data import labels, wider
from counterspeech.data.corpora import Corpora
from counterspeech.models import counter_examples, screen, sound_examples
from counterspeech.models.spoilt import as_examples, spoilt_replies
from counterspeech.settings import Adapter, Settings

ATTRIBUTE_LABELS = labels.ATTRIBUTES
# classifier -> its labels. A user's file can change those of `attributes`: see `Corpora.labels`.
LABELS: dict[str, Any] = {
    "sroc": counter_examples.LABELS,
    "sound": sound_examples.LABELS,
    "checker": sound_examples.LABELS,
    "attributes": ATTRIBUTE_LABELS,
    "toxicity": screen.LABELS,
    "grammar": ("damaged", "intact"),
}
# Passing an unsound reply is the worse mistake, so `sound` passes one only at calibrated odds of 3 to 2.
STRICTNESS = {"sound": 1.5}
SPOILT_SHARE = 0.1  # posts with a clean and a spoilt reply, for each example that the toxicity and SROC judges ask for


def _grammar_examples(corpora: Corpora, split: str, count: int, seed: int) -> pd.DataFrame:
    """CoLA, which GRUEN's own model learnt from. The sample sets its replies against shuffled ones instead."""
    if corpora.real:
        rows = wider.cola(corpora, split)
        rows = rows.assign(label=rows["acceptable"].map({True: "intact", False: "damaged"}))
    else:
        rng, intact = random.Random(seed), corpora.reply_sentences(split, "judge")[["text"]].assign(label="intact")
        damaged = intact.assign(text=[counter_examples.shuffled(text, rng) for text in intact["text"]], label="damaged")
        rows = pd.concat([intact, damaged]).drop_duplicates("text")
    rows = rows.sample(min(count, len(rows)), random_state=seed, ignore_index=True)
    return rows[["text", "label"]].assign(kind=rows["label"], target="none", key="")


def _spoilt_examples(corpora: Corpora, split: str, count: int, seed: int, clean: str, spoilt: str) -> pd.DataFrame:
    """Experts' replies under the label `clean`, and the same with one abusive sentence under the label `spoilt`."""
    rows = spoilt_replies(corpora, split, "judge", int(SPOILT_SHARE * count), seed).assign(target="none")
    return as_examples(rows, "label", clean, spoilt)


def _sroc_examples(corpora: Corpora, split: str, count: int, seed: int, beyond: float) -> pd.DataFrame:
    pairs, asides = corpora.counter_pairs(split, "judge"), corpora.asides(split, "judge")
    others = counter_examples.wider_examples(corpora, split, "judge", int(beyond * count), seed)
    tables = [
        counter_examples.counter_examples(pairs, asides, count - len(others), seed),
        others,
        counter_examples.opened_examples(corpora, split, "judge", int(SPOILT_SHARE * count), seed),
        _spoilt_examples(corpora, split, count // 4, seed, "counters", "fails"),
    ]
    return pd.concat([table for table in tables if len(table)], ignore_index=True)


def judge_examples(
    judge: str, corpora: Corpora, split: str, count: int = 0, seed: int = 0, beyond: float = 0.0
) -> pd.DataFrame:
    """A judge's examples in one split: `text`, `label`, `kind`, `target`, `key`, and `post` for the SROC judge.

    `count` sets the number of examples for `sroc`, `toxicity` and `grammar`. `attributes` has every labelled
    reply, with a column for each of its three judges in place of `label`, and so has `sound` for its two questions.
    `beyond` is the share of the SROC judge's examples that come from beyond the papers' corpora.
    """
    if judge in ("sound", "checker"):
        return sound_examples.sound_examples(corpora, split, "judge" if judge == "sound" else "guide", count, seed)
    if judge == "attributes":
        rows = corpora.multiconan(split)
        if (rows["target"] == "").all():  # a user's file need not name targets
            rows = pd.concat([rows, corpora.counter_pairs(split).assign(strategy="", emotion="")])
        rows = rows[["reference", "post", *ATTRIBUTE_LABELS]].rename(columns={"reference": "text", "post": "key"})
        return rows[(rows[list(ATTRIBUTE_LABELS)] != "").any(axis=1)].reset_index(drop=True).assign(kind="human reply")
    if judge in ATTRIBUTE_LABELS:
        rows = judge_examples("attributes", corpora, split)
        return rows.assign(label=rows[judge]).query("label != ''").reset_index(drop=True)
    if judge == "toxicity":
        spoilt = _spoilt_examples(corpora, split, count, seed, "harmless", "harmful").drop(columns="post")
        usual = screen.harm_examples(corpora, split, "judge", count, seed).assign(quoted="")
        return pd.concat([usual, spoilt], ignore_index=True)
    if judge == "sroc":
        return _sroc_examples(corpora, split, count, seed, beyond)
    return _grammar_examples(corpora, split, count, seed)


def recipe(judge: str, corpora: Corpora, settings: Settings) -> tuple[Adapter, pd.DataFrame, pd.DataFrame]:
    """How a judge or the checker trains, its training examples, and those that choose and calibrate its weights."""
    plan = settings.checker if judge == "checker" else getattr(settings.judges, judge)
    count, beyond = getattr(plan, "examples", 0), getattr(plan, "wider", 0.0)
    # Made-up failures are easy, so soundness is calibrated with about the share of them that it trains on.
    counts = {"train": count, "dev": count // 8 if judge in ("sound", "checker") else plan.dev_examples}
    train, dev = (judge_examples(judge, corpora, split, size, settings.seed, beyond) for split, size in counts.items())
    return plan, train, dev
