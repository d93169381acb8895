"""The ablations' tables: differences over seeds, scores against the model's size, and what training recorded."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from counterspeech.ablations.arms import SEEDS, SIZES, Arm, every_arm
from counterspeech.models.training import HISTORY
from counterspeech.recipes.rates import TRIALS
from counterspeech.results.claims import paper_table
from counterspeech.results.findings import pool
from counterspeech.results.statistics import compare, counted, summarise
from counterspeech.results.store import read_results
from counterspeech.runs.store import Run

PAIRS = (("stacked", "flat"), ("orpo", "stacked"), ("dpo", "stacked"))
# arm -> the nearest row of the paper's main table
IN_THE_PAPER = {"stacked": "hipo", "flat": "prefix-t5", "orpo": "hippro", "dpo": "hipo-dpo"}
PAPERS_SIZE = "XXL"
COLUMNS = ["size", "kind", "line", "metric", "mean", "low", "high"]


def _ours(results: Path, size: str, metrics: Sequence[str], resamples: int) -> list[pd.DataFrame]:
    scores = read_results(results, f"hippro-matched-{size}")[0]
    if scores.empty or not (metrics := [metric for metric in metrics if metric in scores]):
        return []
    scores = scores.assign(system=scores["system"].str.removeprefix(f"{size}-"))
    levels = summarise(pool(scores), metrics, resamples=resamples)
    parts = [levels.rename(columns={"system": "line"}).assign(kind="score")]
    for arm, other in PAIRS:
        if len(tests := by_seed(scores, arm, other, metrics, resamples)):
            last = tests.groupby("metric").tail(1)  # all the seeds together, or the only one
            parts.append(last.assign(kind="difference", line=f"{arm} minus {other}", mean=last["difference"]))
    return [part.assign(size=size) for part in parts]


def _the_papers(metrics: Sequence[str]) -> list[pd.DataFrame]:
    scores = paper_table("hippro").loc[list(IN_THE_PAPER.values())].filter(metrics).set_axis(list(IN_THE_PAPER))
    gaps = pd.DataFrame({f"{arm} minus {other}": scores.loc[arm] - scores.loc[other] for arm, other in PAIRS}).T
    return [
        table.reset_index(names="line").melt("line", var_name="metric", value_name="mean").assign(kind=kind)
        for kind, table in {"score": scores, "difference": gaps}.items()
    ]


def by_size(results: Path, metrics: Sequence[str], resamples: int) -> pd.DataFrame:
    """Each arm's score and each of `PAIRS`' difference, over its seeds, at every size that was run. Empty if none was.

    The paper's rows, of `PAPERS_SIZE`, have no interval.
    """
    if not (ours := [part for size in SIZES for part in _ours(results, size, metrics, resamples)]):
        return pd.DataFrame(columns=COLUMNS)
    theirs = [part.assign(size=PAPERS_SIZE) for part in _the_papers(list(ours[0]["metric"].unique()))]
    return pd.concat([*ours, *theirs], ignore_index=True)[COLUMNS]


def by_seed(scores: pd.DataFrame, arm: str, other: str, metrics: Sequence[str], resamples: int) -> pd.DataFrame:
    """`statistics.compare`'s rows for `arm` minus `other`, under each seed that both have. `system` names the seed.

    With several seeds, "all seeds" is their mean, and its interval covers the choice of seed too.
    The table is empty if the arms share no seed.
    """
    pairs = {f"seed {number}": {arm + end, other + end} for number, end in enumerate(SEEDS)}
    pairs = {seed: names for seed, names in pairs.items() if names <= set(scores["system"])}
    if len(pairs) > 1:
        pairs["all seeds"] = set.union(*pairs.values())
    metrics, tests = [metric for metric in metrics if metric in scores], []
    for seed, names in pairs.items() if metrics else ():
        own = pool(scores[scores["system"].isin(names)])
        tests.append(compare(own, metrics, against=other, resamples=resamples).assign(system=seed))
    return pd.concat(tests, ignore_index=True) if tests else pd.DataFrame()


def seed_ranges(scores: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Systems by metrics, as text: the mean over the seeds, then the lowest and the highest seed's score."""
    runs = counted(pool(scores)).groupby(["system", "seed"], sort=False)[[m for m in metrics if m in scores]].mean()
    texts = runs.groupby("system", sort=False).agg(lambda own: f"{own.mean():.3f} ({own.min():.3f} to {own.max():.3f})")
    return texts.rename_axis(index=None)


def asks_the_usual_emotion(train: pd.DataFrame, test: pd.DataFrame) -> pd.Series:
    """For each test row's `id`, whether its emotion is the commonest one of its strategy in training."""
    usual = pd.crosstab(train["strategy"], train["emotion"]).idxmax(axis=1)
    return (test["strategy"].map(usual) == test["emotion"]).set_axis(test["id"])


def _recorded(run: Run, arms: Iterable[Arm], file: str, published: Path, columns: list[str]) -> pd.DataFrame:
    """The rows of `file` in each stage that the arms train: the run's own, or else those in the table `published`
    for exactly these settings. A stage that several arms share is listed under the first."""
    shipped = pd.read_csv(published, dtype={"key": str}) if published.is_file() else pd.DataFrame(columns=columns)
    found: dict[str, pd.DataFrame] = {}
    for arm in arms:
        needed = (varied := arm.within(run)).below(arm.replies) - varied.inherited
        for stage in (stage for stage in varied.stages if stage in needed):
            key = varied.key(stage)
            path = (run if run.key(stage) == key else varied).locate(stage) / file  # the run's may be shipped
            rows = pd.read_csv(path) if path.is_file() else shipped[shipped["key"] == key]
            if len(rows):
                found.setdefault(key, rows.assign(arm=arm.name, stage=stage, key=key)[columns])
    return pd.concat(found.values(), ignore_index=True) if found else pd.DataFrame(columns=columns)


def searched_rates(run: Run, published: Path) -> pd.DataFrame:
    """Each trial of each search for a learning rate."""
    arms = [arm for arm in every_arm(run) if arm.study.startswith("hippro-matched") and "seed" not in arm.changes]
    return _recorded(run, arms, TRIALS, published, ["arm", "stage", "key", "learning_rate", "dev_loss", "kept"])


def emotion_losses(run: Run, published: Path) -> pd.DataFrame:
    """The development loss at each check of the emotion prefix, in the arms of `hippro-epochs`."""
    arms = [arm for arm in every_arm(run) if arm.study == "hippro-epochs"]
    return _recorded(run, arms, HISTORY, published, ["arm", "stage", "key", "step", "dev_loss"])
