"""Several runs side by side, such as a sweep's: their scores, and the replies that changed."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from counterspeech.evaluation.provenance import varied
from counterspeech.results.store import SUMMARY, Results
from counterspeech.results.tables import with_interval
from counterspeech.runs import manifest

EXAMPLES = 2
HIT_RATE, HIT_RATE_AT = "hit-rate", (1, 5, 10, 30)
_REPLY = ["study", "system", "id"]


def _means(folder: Path) -> pd.DataFrame:
    """The run's `summary.csv`, and notebook 03's hit rates in the same shape."""
    results = Results.of(folder)
    if not results.has("hit_rate"):
        return Results.scored_in(folder).summary()
    rates = results.table("hit_rate").query("k in @HIT_RATE_AT").melt(["k", "n"], var_name="system", value_name="mean")
    rates = rates.assign(study=HIT_RATE, metric=rates["k"].map("hit@{:02d}".format)).reindex(columns=SUMMARY)
    scored = [results.summary()] if results.has("summary") else []
    return pd.concat([*scored, rates], ignore_index=True)


def compare_runs(folders: Sequence[Path]) -> pd.DataFrame:
    """Each run's means, after the `run` and each setting in which the runs differed when they made them."""
    tables = []
    for folder in folders:
        latest, by_study = manifest.read(folder)["settings"], manifest.result_settings(folder)
        for study, rows in _means(folder).groupby("study", sort=False):
            settings = {name: str(value) for name, value in by_study.get(str(study), latest).items()}
            tables.append(
                pd.concat([rows[SUMMARY], pd.DataFrame(settings, rows.index)], axis=1).assign(run=str(folder))
            )
    table = pd.concat(tables, ignore_index=True)
    settings_of = table.drop(columns=["run", *SUMMARY]).groupby(table["study"])
    differing = [
        name for name, count in settings_of.nunique().max().items() if count > 1 and not name.startswith("run.")
    ]
    return table[["run", *differing, *SUMMARY]]


def as_text(table: pd.DataFrame) -> str:
    """A row for each system and metric, and a column for each run, with the settings that differ in its head."""
    heads = list(table.loc[:, :"study"])[:-1]
    cells = table.assign(text=with_interval(table)).drop_duplicates(["run", "study", "system", "metric"])
    return cells.pivot(index=["study", "system", "metric"], columns=heads, values="text").fillna("–").to_string()


def _replies(folder: Path) -> pd.DataFrame:
    results = Results.of(folder)
    found = [(about, results.scored_rows(about["key"])) for about in results.listed()]
    tables = [rows.assign(study=about["study"], system=about["system"]) for about, rows in found if rows is not None]
    return pd.concat(tables or [pd.DataFrame()]).reindex(columns=[*_REPLY, "hate_speech", "reply"]).astype(str)


def changed_replies(folders: Sequence[Path]) -> pd.DataFrame:
    """For each post that a system answered in the first run and in another `run`, its reply `before` and `after`."""
    first = _replies(folders[0]).rename(columns={"reply": "before"})
    later = [_replies(folder).drop(columns="hate_speech").assign(run=str(folder)) for folder in folders[1:]]
    pairs = pd.concat([first.merge(rows, on=_REPLY) for rows in later] or [first.head(0)], ignore_index=True)
    return pairs.rename(columns={"reply": "after"}).reindex(columns=["run", *first, "after"])


def describe_changes(folders: Sequence[Path], pairs: pd.DataFrame) -> str:
    """Which judges differ, and for each system how many of `changed_replies` did change, with examples."""
    lines = [varied([about for folder in folders for about in Results.of(folder).listed()])]
    for (run, study, system), rows in pairs.groupby(["run", "study", "system"], sort=False):
        if len(changed := rows[rows["before"] != rows["after"]]):
            lines.append(f"\n{study}, {system}: {len(changed)} of {len(rows)} replies changed in {run}.")
        for row in changed.head(EXAMPLES).to_dict("records"):
            lines += [f"  {name}: {' '.join(row[name].split())}" for name in ("hate_speech", "before", "after")]
    if len(folders) > 1:
        count = (pairs["before"] != pairs["after"]).sum()
        lines.append(f"\n{count} of the {len(pairs)} replies that {folders[0]} shares with another run changed.")
    return "\n".join(lines)
