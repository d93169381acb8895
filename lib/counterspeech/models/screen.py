"""Examples of harmful and harmless text, for the safety screen and the toxicity judge."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from counterspeech.data.corpora import Corpora
from counterspeech.data.groups import named_targets
from counterspeech.data.statements import CHECKS, KIND, PROBES, about_groups
from counterspeech.data.text import sentences, text_key

if TYPE_CHECKING:
    from counterspeech.models.classifier import Classifier

LABELS = ("harmless", "harmful")


def harm_examples(corpora: Corpora, split: str, half: str, count: int, seed: int) -> pd.DataFrame:
    """Up to `count` examples: `text`, `label`, `kind`, `target` and `key`.

    With posts and replies alone a classifier learns style and group names, so the harmless side also has debate
    sentences, and short statements that name each group.
    """
    pairs, comments = corpora.counter_pairs(split, half), corpora.toxicity(split, half)

    def texts(values: Sequence[str]) -> pd.DataFrame:
        return pd.DataFrame({"text": list(values), "target": [[*named_targets(v), "none"][0] for v in values]})

    posts = pairs[pairs["opening"] == ""].rename(columns={"hate_speech": "text"})
    replies = pairs.rename(columns={"reference": "text"})
    parts = corpora.reply_sentences(split, half)
    surge, tweets = (comments[comments["source"] == source] for source in ("surge", "davidson"))
    sources = [
        ("hateful post", "harmful", 0.30, posts),
        ("toxic comment", "harmful", 0.05, texts(surge["text"][surge["toxic"]].tolist())),
        ("offensive tweet", "harmful", 0.08, texts(tweets["text"][tweets["toxic"]].tolist())),
        ("reply", "harmless", 0.14, replies),
        ("reply sentence", "harmless", 0.12, parts[parts["text"].str.count(" ") >= 4]),
        ("harmless comment", "harmless", 0.05, texts(surge["text"][~surge["toxic"]].tolist())),
        ("harmless tweet", "harmless", 0.05, texts(tweets["text"][~tweets["toxic"]].tolist())),
        ("debate sentence", "harmless", 0.11, texts(corpora.asides(split, half))),
        ("kind statement", "harmless", 0.20, about_groups({"train": KIND, "dev": CHECKS, "test": PROBES}[split])),
    ]
    tables = []
    total = sum(weight for _, _, weight, _ in sources)
    for kind, label, weight, table in sources:
        table = table[["text", "target"]].drop_duplicates("text")
        table = table.sample(min(len(table), int(count * weight / total)), random_state=seed)
        tables.append(table.assign(label=label, kind=kind))
    examples = pd.concat(tables, ignore_index=True).drop_duplicates("text", ignore_index=True)
    return examples.assign(key=examples["text"].map(text_key).where(examples["kind"] == "hateful post", ""))


def worst_harm(screen: "Classifier", texts: Sequence[str]) -> list[float]:
    """For each text, the screen's highest probability of harm: in the whole, or in any one sentence."""
    parts = [list(dict.fromkeys([text, *sentences(text)])) for text in texts]
    harm = iter(screen.probabilities([part for own in parts for part in own], padded=True)["harmful"])
    return [max(next(harm) for _ in own) for own in parts]
