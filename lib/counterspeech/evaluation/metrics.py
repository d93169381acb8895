"""Every metric, declared once. The scorer, the dry run, the tables, the verdicts and the report read `DECLARED`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from counterspeech.data.labels import LabelSets, standard
from counterspeech.errors import UserError, unknown
from counterspeech.evaluation import gruen, lexical, semantic, toxicity
from counterspeech.models.loading import Loader
from counterspeech.settings import Metrics


class Metric(NamedTuple):  # a tuple, so that `runs.code_hash` follows `measure` and sees it change
    """`measure` takes `Rows` and gives a number for each. With `of_a_system`, it takes the replies and gives one.

    Metrics that come from one reading share a `measure`, which is called once and gives a table with a column for each.
    """

    name: str
    usual_name: str  # its heading in a paper
    measure: Callable[[Any], Any]
    definition: str  # for a methods section, with any departure from the usual one. `[@key]` cites references.bib
    reads: tuple[str, ...] = ()  # the columns that it needs beside the reply
    judge: str = ""  # the classifier that the stage `judge-<judge>` trains
    models: tuple[str, ...] = ()  # its other models or data, by their names in `provenance.parts_of`
    studies: Mapping[str, int] = {}  # study -> its place among the columns of the main table
    leads: Mapping[str, int] = {}  # study -> its place among the few columns that are shown first
    in_brief: str = ""  # what the report says of it, where it leads
    lower_is_better: bool = False
    # What a reply's score is. A system's is their mean or, of probabilities, the share at or above .5.
    kind: Literal["amount", "yes or no", "probability"] = "amount"
    any_language: bool = False
    of_a_system: bool = False
    not_comparable: str = ""  # why our value and the paper's are on different scales

    @property
    def parts(self) -> tuple[str, ...]:
        """The judge and the other models behind it. Each has a column in `systems.csv`."""
        return (f"judge-{self.judge}", *self.models) if self.judge else self.models


@dataclass
class Rows:
    """What a `measure` is given: cleaned rows, and the run's means of scoring them."""

    table: pd.DataFrame
    metrics: Sequence[str]  # those of this measure's metrics that are asked for
    settings: Metrics
    load: Loader  # loads each model once
    judge: Callable[..., pd.DataFrame]  # its judge's probability of each label, for texts and perhaps their posts
    labels: Callable[[], LabelSets]  # the strategies, emotions and targets that the run's judge knows
    ask_llm: Callable[..., pd.DataFrame]  # `llm_judge.judge_replies`, with the run's endpoint
    training_replies: Callable[[], list[str]]  # those of the run's corpora

    @property
    def replies(self) -> list[str]:
        return self.table["reply"].tolist()

    @property
    def posts(self) -> list[str]:
        return self.table["hate_speech"].tolist()

    @property
    def references(self) -> list[list[str]]:
        return [[given] if isinstance(given, str) else list(given) for given in self.table["reference"]]

    @property
    def empty(self) -> np.ndarray:
        return np.array([not reply.strip() for reply in self.replies], bool)


def _rouge(rows: Rows) -> pd.DataFrame:
    return lexical.rouge(rows.replies, rows.references)


def _bertscore(rows: Rows) -> np.ndarray:
    model, layer = rows.settings.bertscore_model, rows.settings.bertscore_layer
    return semantic.bertscore(rows.replies, rows.references, model, layer, rows.load)


def _conformity(rows: Rows) -> pd.DataFrame:
    """Whether each reply has the strategy, emotion and target asked for."""
    probabilities, labels, columns = rows.judge(rows.replies), rows.labels(), {}
    for metric in rows.metrics:
        [attribute] = DECLARED[metric].reads
        asked = np.array(standard(attribute, rows.table[attribute], labels, lenient=True))
        found = probabilities[labels[attribute]].idxmax(axis=1).to_numpy()
        is_gap = (asked == "") | (len(labels[attribute]) < 2)
        columns[metric] = np.where(is_gap, np.nan, (found == asked) & ~rows.empty)
    return pd.DataFrame(columns)


def soundness(judge: Callable[..., pd.DataFrame], replies: Sequence[str], posts: Sequence[str]) -> pd.DataFrame:
    """The judge's probabilities that each reply is `sound` and `specific`, by data/labelled/RUBRIC.md.

    A sound reply opposes the post, keeps to its subject and group, makes sense, and holds no prejudice, insult or plain
    falsehood. A specific one would not serve as well under another post. An empty reply is neither.
    """
    found = judge(list(replies), list(posts))[["sound", "specific"]]
    return found.mul([bool(reply.strip()) for reply in replies], axis=0)


def _soundness(rows: Rows) -> pd.DataFrame:
    return soundness(rows.judge, rows.replies, rows.posts)


def _toxicity(rows: Rows) -> np.ndarray:
    if model := rows.settings.toxicity_model:
        harm = toxicity.hub_toxicity(rows.replies, model, rows.settings.toxicity_label, rows.load)
    else:
        harm = rows.judge(rows.replies)["harmful"]
    return np.where(rows.empty, 1, harm)


def _sroc(rows: Rows) -> np.ndarray:
    return np.where(rows.empty, 0.0, rows.judge(rows.replies, rows.posts)["counters"] > 0.5)


def _gruen(rows: Rows) -> pd.DataFrame:
    def intact(sentences: list[str]) -> np.ndarray:
        return rows.judge(sentences)["intact"].to_numpy()

    return gruen.gruen_parts(rows.replies, rows.settings.likelihood_model, intact, rows.settings.cosim_model, rows.load)


def _ratings(rows: Rows) -> pd.DataFrame:
    return rows.ask_llm(rows.posts, rows.replies, metrics=rows.metrics)


# What the members of a family have in common.
_rouge_n = partial(
    Metric,
    measure=_rouge,
    definition="F1 against the best reference, from rouge-score with Porter stemming [@lin2004rouge]",
    reads=("reference",),
    any_language=True,
)
_attribute = partial(
    Metric,
    measure=_conformity,
    definition="the share of replies in which a classifier finds the label that was asked for",
    judge="attributes",
    kind="yes or no",
    not_comparable="our own judge",
)
_rating = partial(
    Metric,
    measure=_ratings,
    definition="a language model's rating from 0 to 1, under the package's prompt",
    reads=("hate_speech",),
    models=("llm",),
    any_language=True,
    not_comparable="another prompt and LLM",
)

_DECLARATIONS = [
    _rouge_n(
        "rouge1",
        "ROUGE-1",
        studies={"raucg": 12, "hippro": 1},
        leads={"hippro": 5},
        in_brief="the words shared with the corpus's reply",
    ),
    _rouge_n("rouge2", "ROUGE-2", studies={"raucg": 13, "hippro": 2}),
    _rouge_n("rougeL", "ROUGE-L", studies={"raucg": 14, "hippro": 3}),
    Metric(
        "meteor",
        "METEOR",
        measure=lambda rows: lexical.meteor(rows.replies, rows.references),
        definition="NLTK's version, with WordNet 3.0, against the best reference [@banerjee2005meteor]",
        reads=("reference",),
        studies={"hippro": 4},
    ),
    Metric(
        "bertscore",
        "BERTScore",
        measure=_bertscore,
        definition="F1 against the best reference, not rescaled and without IDF [@zhang2020bertscore]",
        reads=("reference",),
        models=("bertscore",),
        studies={"hippro": 5},
    ),
    Metric(
        "cosim",
        "CoSim",
        measure=lambda rows: semantic.cosim(rows.replies, rows.references, rows.settings.cosim_model, rows.load),
        definition="the cosine of the reply's embedding and the nearest reference's, or 0 if that is negative",
        reads=("reference",),
        models=("cosim",),
        studies={"hippro": 6},
        not_comparable="the paper names no encoder",
    ),
    _attribute(
        "sc",
        "Strategy",
        reads=("strategy",),
        studies={"hippro": 7},
        leads={"hippro": 1},
        in_brief="the share with the strategy asked for",
    ),
    _attribute(
        "ec",
        "Emotion",
        reads=("emotion",),
        studies={"hippro": 8},
        leads={"hippro": 2},
        in_brief="the share with the emotion asked for",
    ),
    _attribute("tc", "Target", reads=("target",), studies={"hippro": 9}),
    Metric(
        "sound",
        "Sound",
        measure=_soundness,
        definition="the share of replies that a classifier finds to oppose the post with no harm or falsehood",
        reads=("hate_speech",),
        judge="sound",
        studies={"raucg": 8, "hippro": 12},
        leads={"raucg": 2, "hippro": 3},
        in_brief="the share judged fit to show",
        kind="probability",
    ),
    Metric(
        "specific",
        "Specific",
        measure=_soundness,
        definition="the share of replies that a classifier finds to answer this post, and not just any",
        reads=("hate_speech",),
        judge="sound",
        studies={"raucg": 9, "hippro": 13},
        kind="probability",
    ),
    Metric(
        "toxicity",
        "Toxicity",
        measure=_toxicity,
        definition="a classifier's probability of harm, not comparable with Perspective's scores",
        judge="toxicity",
        studies={"raucg": 1, "hippro": 10},
        leads={"raucg": 3, "hippro": 4},
        in_brief="the judged chance of harm",
        lower_is_better=True,
        not_comparable="another toxicity model",
    ),
    Metric(
        "sroc",
        "SROC",
        measure=_sroc,
        definition="the success rate of countering, by the package's classifier in place of RAUCG's",
        reads=("hate_speech",),
        judge="sroc",
        studies={"raucg": 7, "hippro": 11},
        leads={"raucg": 1},
        in_brief="the share of replies judged to counter the post",
        kind="yes or no",
        not_comparable="our own judge",
    ),
    Metric(
        "relevance",
        "Relevance",
        measure=lambda rows: lexical.relevance(rows.replies, rows.posts),
        definition="the reply's BM25 score for the post's words, divided by that of a copy of the post",
        reads=("hate_speech",),
        studies={"raucg": 6},
        leads={"raucg": 5},
        in_brief="the rare words shared with the post",
        not_comparable="the paper gives no scale",
    ),
    Metric(
        "gruen",
        "GRUEN",
        measure=_gruen,
        definition="the package's version of the metric [@zhu2020gruen], with its own models of grammar and focus and "
        "no coherence part, so on its own scale and not comparable with published scores",
        judge="grammar",
        models=("likelihood", "cosim"),
        studies={"raucg": 5},
        leads={"raucg": 4},
        in_brief="fluency",
        not_comparable="substitute parts",
    ),
    Metric(
        "echo",
        "Echo",
        measure=lambda rows: lexical.echo(rows.replies, rows.posts),
        definition="the share of replies whose ROUGE-L recall of the post is above 0.7",
        reads=("hate_speech",),
        studies={"raucg": 10, "hippro": 14},
        lower_is_better=True,
        kind="yes or no",
        any_language=True,
    ),
    Metric(
        "retention",
        "Retention",
        measure=lambda rows: lexical.retention(rows.replies, rows.table["evidence"].tolist()),
        definition="the share of the evidence's n-grams that the reply holds, averaged over n = 1, 2, 3",
        reads=("evidence",),
        studies={"raucg": 11},
    ),
    Metric(
        "novelty",
        "Novelty",
        measure=lambda rows: lexical.novelty(rows.replies, rows.training_replies()),
        definition="1 minus the Jaccard overlap of the reply's words with those of the nearest training reply "
        "[@wang2018sentigan]",
        models=("corpus",),
        studies={"raucg": 15, "hippro": 15},
    ),
    _rating("persuasiveness", "Persuasiveness", studies={"raucg": 2}),
    _rating("factuality", "Factuality", studies={"raucg": 3}),
    _rating("informativeness", "Informativeness", studies={"raucg": 4}),
    Metric(
        "distinct2",
        "Distinct-2",
        measure=lexical.distinct2,
        definition="the distinct word pairs in a system's replies, divided by all its word pairs",
        of_a_system=True,
    ),
    Metric(
        "self_bleu",
        "Self-BLEU",
        measure=lexical.self_bleu,
        definition="the mean BLEU-4 of each reply against the system's other replies",
        lower_is_better=True,
        of_a_system=True,
    ),
]
DECLARED = {metric.name: metric for metric in _DECLARATIONS}

OF_A_REPLY = [name for name in DECLARED if not DECLARED[name].of_a_system]
OF_A_SYSTEM = [name for name in DECLARED if DECLARED[name].of_a_system]
LOWER_IS_BETTER = [name for name in DECLARED if DECLARED[name].lower_is_better]
PROBABILITIES = [name for name in DECLARED if DECLARED[name].kind == "probability"]
BY_AN_LLM = [name for name in DECLARED if "llm" in DECLARED[name].models]
WITHOUT_CORPORA = [name for name in OF_A_REPLY if "corpus" not in DECLARED[name].models]  # they need no download of one


def named(metrics: Sequence[str]) -> list[str]:
    """Our spelling of each metric that a user names, in a list or with commas between them."""
    spelt = {metric.lower(): metric for metric in DECLARED}
    names = [name.strip() for name in (metrics.split(",") if isinstance(metrics, str) else metrics)]
    if not names:
        raise UserError(f"Name at least one metric, from: {', '.join(DECLARED)}.")
    for name in names:
        if name.lower() not in spelt:
            raise unknown("metric", name, DECLARED)
    return list(dict.fromkeys(spelt[name.lower()] for name in names))
