"""Every metric behind one function, for our replies and anyone's. docs/evaluation.md defines them."""

import os
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from counterspeech.data.corpora import Corpora
from counterspeech.data.downloads import cache_folder
from counterspeech.data.labels import LabelSets, standard, unknown_labels
from counterspeech.data.tables import name_columns, read_table, set_aside
from counterspeech.data.text import text_key
from counterspeech.errors import UserError
from counterspeech.evaluation import inputs, provenance
from counterspeech.evaluation.llm_judge import judge_replies
from counterspeech.evaluation.metrics import BY_AN_LLM, DECLARED, OF_A_REPLY, OF_A_SYSTEM, WITHOUT_CORPORA, Rows, named
from counterspeech.evaluation.resuming import Batches
from counterspeech.models import skipping
from counterspeech.models.adapters import describe_adapter
from counterspeech.models.loading import PRECISION, afresh, device
from counterspeech.models.parts import LONG
from counterspeech.runs.store import Run

REQUIRED = ("hate_speech", "reply")
OPTIONAL = ("reference", "strategy", "emotion", "target", "system", "evidence")
COLUMN_OPTION = "--column {name}={header}"


def _as_read(table: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """The columns that these metrics read, cleaned. Every reply passes through here, so that it has one score."""
    names = dict.fromkeys([*REQUIRED, *(column for metric in metrics for column in DECLARED[metric].reads)])
    return inputs.cleaned(table.filter(list(names)))


class Scorer:
    """Scores tables of replies with a run's judges and settings. A model is loaded only for a metric that needs it."""

    def __init__(self, run: Run, llm_cache: Path | None = None) -> None:
        self.run, self.llm_cache = run, llm_cache or run.folder / "llm-cache"
        self.corpora = Corpora(**dict(run.settings.data))
        self._loaded, self._cut = cache(afresh), Counter[tuple[str, int]]()
        self.batches = Batches(cache_folder() / "scoring")

    @classmethod
    def open(cls, workdir: str | Path = "", endpoint: str = "", endpoint_model: str = "", **limits: Any) -> "Scorer":
        """With the shipped judges, or those of the run in `workdir`. An endpoint is used only if it is named here.

        `limits` are further settings of the section `llm`, such as `timeout`.
        """
        llm = {
            f"llm.{name}": value for name, value in (limits | {"endpoint": endpoint, "model": endpoint_model}).items()
        }
        if workdir:
            return cls(Run.saved(Path(workdir), llm))
        return cls(Run("cpu", cache_folder(), llm | {"run.pretrained": True}), cache_folder() / "llm-cache")

    def choose(
        self, table: pd.DataFrame, metrics: Sequence[str] | None = None, among: Collection[str] = WITHOUT_CORPORA
    ) -> list[str]:
        """The metrics that are asked for, or all `among` whose inputs are there. A note names any that is not run."""

        def lacks(metric: str) -> str:
            if metric in BY_AN_LLM and not self.run.settings.llm.endpoint:
                return "an LLM judge: name an endpoint and a model there"
            for column in DECLARED[metric].reads:
                if column not in (*table, *REQUIRED):
                    option = COLUMN_OPTION.format(name=column, header="THEIRS")
                    return f"a {column} column. Add one, or pick one with {option}"
            return ""

        if metrics is None:
            chosen = self._with_judges([metric for metric in OF_A_REPLY if metric in among and not lacks(metric)])
        else:
            chosen = [metric for metric in named(metrics) if metric in OF_A_REPLY]
        for metric in chosen:
            if missing := lacks(metric):
                raise UserError(f"The metric {metric} needs {missing}.")
        labelled = [metric for metric in chosen if self._has_labels(metric, table)]
        if chosen and not labelled:
            raise UserError("No metric is left to score. Use the judge's labels, or name another metric.")
        self.judges(labelled)  # a missing judge is refused before any work
        return labelled

    def _has_labels(self, metric: str, table: pd.DataFrame) -> bool:
        """Whether the judge knows any of the labels that the metric reads. A corpus may have others, of its own."""
        if DECLARED[metric].judge != "attributes":
            return True
        [kind], labels = DECLARED[metric].reads, self._labels()
        if not (foreign := unknown_labels(kind, table[kind], labels)):
            return True
        known = any(standard(kind, table[kind], labels, lenient=True))
        cost = f"{table[kind].isin(foreign).sum()} rows are gaps" if known else "not run"
        listed = ", ".join(repr(label[:40]) for label in foreign[:5]) + (", ..." if len(foreign) > 5 else "")
        cause = f"its judge does not know the {kind} {listed}. It knows: {', '.join(labels[kind])}"
        warnings.warn(f"{metric}: {cost}, as {cause}.", stacklevel=3)
        return known

    def _with_judges(self, metrics: list[str]) -> list[str]:
        """A run from before a judge was added has the others, and can still give their metrics."""
        stages = {metric: f"judge-{DECLARED[metric].judge}" for metric in metrics if DECLARED[metric].judge}
        absent = {metric: stage for metric, stage in stages.items() if not self.run.done(stage)}
        if not absent or absent == stages:
            return metrics
        lacked = ", ".join(dict.fromkeys(absent.values()))
        warnings.warn(f"{', '.join(absent)}: not run, as {self.run.folder} has no {lacked}.", stacklevel=3)
        return [metric for metric in metrics if metric not in absent]

    def _labels(self) -> LabelSets:
        """The strategies, emotions and targets that the judge knows."""
        return describe_adapter(self.run.need("judge-attributes", quiet=True))["labels"]

    def _training_replies(self) -> list[str]:
        return self.corpora.counter_pairs("train")["reference"].tolist()

    def judges(self, metrics: Sequence[str]) -> dict[str, Path]:
        """The folders of the trained judges behind these metrics."""
        names = [DECLARED[metric].judge for metric in metrics if DECLARED[metric].judge]
        if self.run.settings.metrics.toxicity_model:  # it stands in for the trained judge
            names = [name for name in names if name != "toxicity"]
        return {name: self.run.need(f"judge-{name}", quiet=True) for name in names}

    def seen_posts(self, posts: Sequence[str], metrics: Sequence[str]) -> int:
        """How many of these distinct posts any of the metrics' judges was trained on."""
        lists = [(folder / "trained_on.txt").read_text(encoding="utf-8") for folder in self.judges(metrics).values()]
        return len({text_key(post) for post in posts} & set(" ".join(lists).split()))

    def _judged(self, metric: str, texts: list[str], posts: list[str] | None = None) -> pd.DataFrame:
        from counterspeech.models.classifier import Classifier

        [folder] = self.judges([metric]).values()
        judge = self._loaded(Classifier.load, folder)
        short = [ids for ids in judge.tokens(texts) if len(ids) <= LONG]  # the others are read whole, in parts
        self._cut[metric, judge.max_tokens] += sum(
            len(ids) > judge.max_tokens for ids in [*short, *judge.tokens(posts or [])]
        )
        return judge.probabilities(texts, posts)

    def _measure(self, table: pd.DataFrame, metrics: Sequence[str]) -> dict[str, np.ndarray]:
        """The scores of metrics that share a `measure`, from one call of it."""
        settings, first = self.run.settings, metrics[0]
        ask_llm = partial(judge_replies, cache=self.llm_cache, load=self._loaded, **dict(settings.llm))
        means = self._loaded, partial(self._judged, first), self._labels, ask_llm, self._training_replies
        rows = Rows(table, metrics, settings.metrics, *means)
        scores = DECLARED[first].measure(rows)
        return {name: np.asarray(scores[name] if isinstance(scores, pd.DataFrame) else scores) for name in metrics}

    def _scores(self, table: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
        columns: dict[str, np.ndarray] = {}
        for metric in sorted(metrics, key=lambda name: name not in BY_AN_LLM):  # a bad endpoint fails at once
            if metric not in columns:
                together = [name for name in metrics if DECLARED[name].measure is DECLARED[metric].measure]
                columns |= self._measure(table, together)
        scores = pd.DataFrame(columns, index=table.index, columns=list(metrics), dtype=float).round(6)
        no_post, no_reply = table["hate_speech"].str.strip() == "", table["reply"].str.strip() == ""
        scores.loc[no_post, [name for name in metrics if "hate_speech" in DECLARED[name].reads]] = np.nan
        scores.loc[no_post & no_reply, :] = np.nan  # such as a row of totals
        return scores

    def _report_cuts(self) -> None:
        for (metric, most), count in (+self._cut).items():
            warnings.warn(f"{metric}: cut {count} texts to the {most} tokens that its judge reads.", stacklevel=3)
        self._cut.clear()

    def scores(self, table: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
        """A column for each metric, a row for each of the table's. A row that lacks a metric's input gets a gap."""
        table = _as_read(table, metrics)
        if skipping.clock:
            with skipping.clock.once():  # this loads the models
                self._scores(table.head(1), metrics)
            count = 8 if device().type == "cpu" else 128
            sampled = skipping.from_a_sample(lambda rows: list(self._scores(rows, metrics).to_numpy()), table, count)
            return pd.DataFrame(sampled, table.index, list(metrics))
        scores = self._scores(table, metrics)
        self._report_cuts()
        return scores

    def add_scores(self, table: pd.DataFrame, metrics: Sequence[str], *, verbatim: bool = False) -> pd.DataFrame:
        """A user's table with its scores. A column of its own with a metric's name is kept, as `input_<name>`.

        A row in another language is a gap in the metrics that know only English. With `verbatim`, the posts and
        references are a corpus's, and only the reply's language counts.
        """
        read = _as_read(table, metrics).reset_index(drop=True)
        english = [metric for metric in metrics if not DECLARED[metric].any_language]
        foreign = pd.Series(False, read.index)
        if english:
            foreign = inputs.not_english(read.filter(["reply"] if verbatim else inputs.TEXTS))
        if foreign.any():
            warnings.warn(
                f"{foreign.sum()} rows are not in English, and are gaps in {', '.join(english)}.", stacklevel=2
            )
        # The LLM judge keeps its own answers, and needs them all to see that it answers on another scale.
        parts = [self._scores(read, [metric for metric in metrics if metric in BY_AN_LLM])]
        recipe = [provenance.parts_of(self.run), os.environ.get(PRECISION), version("counterspeech")]
        others = [metric for metric in metrics if metric not in (*english, *BY_AN_LLM)]
        for rows, asked in ((read, others), (read[~foreign], english)):
            if asked and len(rows):
                parts.append(self.batches.map(partial(self._scores, metrics=asked), rows, [asked, recipe]))
        self._report_cuts()
        scores = pd.concat(parts, axis=1).reindex(index=read.index, columns=metrics).astype(float)
        return set_aside(table, metrics).assign(**scores.set_axis(table.index))


def system_scores(replies: Sequence[str]) -> dict[str, float]:
    """The metrics that score a system's replies together, such as their diversity."""
    texts = list(map(inputs.own_reply, replies))
    return {name: DECLARED[name].measure(texts) for name in OF_A_SYSTEM}


def read_replies(
    replies: pd.DataFrame | str | Path, columns: Mapping[str, str] | None = None, *, required: Sequence[str] = REQUIRED
) -> pd.DataFrame:
    """`columns` picks the user's column for one of ours, as in `{"reply": "prediction"}`."""
    optional = [name for name in (*REQUIRED, *OPTIONAL) if name not in required]
    for name in columns or {}:
        if name not in (*required, *optional):
            choices = ", ".join([*required, *optional])
            raise UserError(f"--column takes NAME=THEIRS, and {name!r} is no NAME. Choose from: {choices}.")
    if isinstance(replies, pd.DataFrame):
        return name_columns(replies, required, optional, chosen=columns, option="columns={{{name!r}: {header!r}}}")
    return read_table(Path(replies), required, optional, chosen=columns, option=COLUMN_OPTION)


def score(
    replies: pd.DataFrame | str | Path,
    metrics: Sequence[str] | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    workdir: str | Path = "",
    endpoint: str = "",
    endpoint_model: str = "",
) -> pd.DataFrame:
    """Score a table, or a file, with the columns `hate_speech` and `reply`; return it with a column for each metric.

    `metrics` defaults to every one whose inputs are there, but `novelty`. `columns` picks other columns, as
    `{"reply": "output"}` does. The judges are the shipped ones, or those of the run in `workdir`. Texts leave this
    machine only if `endpoint` and `endpoint_model` name an LLM judge. For `distinct2` and `self_bleu`, a row has its
    system's value.
    """
    scorer, table = Scorer.open(workdir, endpoint, endpoint_model), read_replies(replies, columns)
    with scorer.batches:
        scored = scorer.add_scores(table, scorer.choose(table, metrics))
    for metric in named(metrics) if metrics else []:
        if metric in OF_A_SYSTEM:
            systems = _as_read(table, [])["reply"].groupby(table.get("system", pd.Series("", table.index)))
            scored = set_aside(scored, [metric]).assign(**{metric: systems.transform(DECLARED[metric].measure)})
    return scored.set_axis(replies.index) if isinstance(replies, pd.DataFrame) else scored
