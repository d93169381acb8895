"""The ablations' tables: scores and differences, over seeds and over sizes."""

from collections.abc import Sequence

import pandas as pd

from counterspeech.ablations.arms import SEEDS, SIZES
from counterspeech.results.claims import OTHER_SCALE, paper_table
from counterspeech.results.findings import pool
from counterspeech.results.statistics import compare, counted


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


def by_size(scores: pd.DataFrame, metrics: Sequence[str], resamples: int) -> pd.DataFrame:
    """`statistics.compare`'s rows for RAUCG minus its plain writer, on each model that has both. `system` names it."""
    pairs = [(f"raucg-langevin:{size}", f"gpt2-topk:{size}") for size in SIZES]
    pairs = [pair for pair in pairs if set(pair) <= set(scores["system"])]
    if not (pairs and (metrics := [metric for metric in metrics if metric in scores])):
        return pd.DataFrame()
    tests = compare(scores, metrics, pairs=pairs, resamples=resamples)
    return tests.assign(system=tests["system"].str.partition(":")[2])


def papers_lead(metrics: Sequence[str]) -> pd.DataFrame:
    """The same difference in the paper's table, whose model is GPT-2 XL. It has no interval.

    A metric that the paper lacks, or has on another scale, is a gap.
    """
    table = paper_table("raucg").drop(columns=list(OTHER_SCALE), errors="ignore").reindex(columns=metrics)
    lead = table.loc["raucg-langevin"] - table.loc["gpt2-topk"]
    rows = {"system": "gpt2-xl, in the paper", "difference": lead, "low": lead, "high": lead}
    return pd.DataFrame(rows).reset_index()


def seed_ranges(scores: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Systems by metrics, as text: the mean over the seeds, then the lowest and the highest seed's score."""
    runs = counted(pool(scores)).groupby(["system", "seed"], sort=False)[[m for m in metrics if m in scores]].mean()
    texts = runs.groupby("system", sort=False).agg(lambda own: f"{own.mean():.3f} ({own.min():.3f} to {own.max():.3f})")
    return texts.rename_axis(index=None)


def asks_the_usual_emotion(train: pd.DataFrame, test: pd.DataFrame) -> pd.Series:
    """For each test row's `id`, whether its emotion is the commonest one of its strategy in training."""
    usual = pd.crosstab(train["strategy"], train["emotion"]).idxmax(axis=1)
    return (test["strategy"].map(usual) == test["emotion"]).set_axis(test["id"])
