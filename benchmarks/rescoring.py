"""Scores the published replies again, after a shipped judge has changed: `python benchmarks/rescoring.py [METRIC ...]`.

By default it takes every score that came from other weights, or from another precision, than this machine's. Each
distinct reply is read once. The LLM judge's columns are `llm_columns.py`'s.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from counterspeech import launch
from counterspeech.data.corpora import Corpora
from counterspeech.evaluation import provenance
from counterspeech.evaluation.metrics import BY_AN_LLM, DECLARED
from counterspeech.evaluation.scoring import Scorer
from counterspeech.models.loading import precision_name
from counterspeech.results.benchmarking import requests
from counterspeech.results.published_replies import read_replies, replies_path
from counterspeech.results.store import STUDIES, Results

BY_A_MODEL = [name for name, metric in DECLARED.items() if metric.parts and name not in BY_AN_LLM]


def published_rows(results: Results, corpora: Corpora) -> pd.DataFrame:
    """Every reply with its post's columns, under its system's `key` and its `id`. Systems may share a key."""
    paths, studies = {}, {}
    for about in results.systems().itertuples():
        if (path := replies_path(results.folder, about.study, about.system)).is_file():
            paths[about.key], studies[about.key] = path, about.study.split("-")[0]
    posts = {study: requests(corpora, study).set_index("id") for study in STUDIES}
    replies = dict(zip(paths, read_replies(list(paths.values()), corpora), strict=True))
    tables = {key: replies[key].join(posts[studies[key]]) for key in paths}
    return pd.concat(tables, names=["key", "id"])


def _columns(results: Results, about: Mapping[str, Any], metrics: Sequence[str]) -> list[str]:
    """Those of the metrics that the row of `systems.csv` has, or that are newer than it."""
    scores = results.scores(about["study"], about["system"])
    return [name for name in metrics if name in scores or not all(map(about.get, DECLARED[name].parts))]


def rescore(results: Results, rows: pd.DataFrame, scorer: Scorer, metrics: Sequence[str]) -> None:
    """Replace the outdated scores of `metrics`, which share one measure. A gap stays a gap.

    A row from before the metric was declared gets its column.
    """
    present, declared = provenance.parts_of(scorer.run), DECLARED[metrics[0]]
    outdated = [
        about
        for about in results.listed()
        if about["precision"] != precision_name() or provenance.marks(about, declared.name, present)
    ]
    keys = {about["key"] for about in outdated if _columns(results, about, metrics)}
    if not keys:
        return
    columns = dict.fromkeys(["hate_speech", "reply", *(name for metric in metrics for name in DECLARED[metric].reads)])
    asked = rows.loc[rows.index.isin(keys, "key"), list(columns)].fillna("")
    places = asked.astype(str).groupby(list(columns), sort=False).ngroup()
    found = scorer.scores(asked[~places.duplicated()], metrics).iloc[places].set_axis(asked.index)
    systems = results.systems().set_index(["study", "system"])
    for about in outdated:
        study, system = about["study"], about["system"]
        scores = results.scores(study, system)
        for metric in _columns(results, about, metrics):
            new = scores["item"].map(found.loc[about["key"], metric])
            scores[metric] = new.where(scores[metric].notna()) if metric in scores else new
        results.write_scores(study, system, scores)
        systems.loc[(study, system), list(declared.parts)] = [present[part] for part in declared.parts]
    results.write_table("systems", systems.reset_index())


if __name__ == "__main__":
    launch.keep_freed_memory()
    chosen, shipped, published = sys.argv[1:] or BY_A_MODEL, Scorer.open(), Results()
    every_row = published_rows(published, Corpora("real"))
    for measure in dict.fromkeys(DECLARED[name].measure for name in chosen):
        rescore(published, every_row, shipped, [name for name in BY_A_MODEL if DECLARED[name].measure is measure])
    if chosen == BY_A_MODEL:
        published.write_table("systems", published.systems().assign(precision=precision_name()))
    published.write_summary(shipped.run.settings.metrics.resamples)
