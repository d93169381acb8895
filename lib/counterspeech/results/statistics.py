"""Intervals and tests that treat the post, not the row, as the unit of sampling.

A score table has the columns `system`, `post` (the cluster), `item` (one request, the same across systems) and one
float column for each metric, with NaN for a gap. It may name the scale of a metric's scores in `<metric> scale`.
Where a system was trained several times, a column `seed` tells its training runs apart.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from counterspeech.errors import UserError
from counterspeech.evaluation.metrics import PROBABILITIES

ALPHA = 0.05
MIN_POSTS = 5

_DRAWS_AT_ONCE = 1_000_000
_ROUNDING = 1e-12

Floats = NDArray[np.float64]


def counted(scores: pd.DataFrame) -> pd.DataFrame:
    """A system's score on one of `PROBABILITIES` is its share of rows at or above .5, so each row counts 1 or 0."""
    odds = scores.filter(PROBABILITIES).astype(float)
    return scores.assign(**(odds >= 0.5).astype(float).where(odds.notna()))


def interval(
    values: ArrayLike, posts: ArrayLike, *, resamples: int = 2000, seed: int = 0
) -> tuple[float, float, float]:
    """The mean of the rows, and its 95% percentile interval from a bootstrap over posts. Gaps are left out.

    The bounds are NaN where the posts cannot show a spread: they are fewer than `MIN_POSTS`, or all score the same.
    """
    sums, counts = _by_post(values, posts)
    return _mean(sums, counts), *_bounds(_resampled_means(sums, counts, resamples, seed), len(sums))


def summarise(scores: pd.DataFrame, metrics: Sequence[str], *, resamples: int = 2000, seed: int = 0) -> pd.DataFrame:
    """Each system's `interval` on each metric. `n` counts the rows that are not gaps."""
    rows = [
        (system, metric, *interval(part[metric], part["post"], resamples=resamples, seed=seed), part[metric].count())
        for system, part in counted(scores).groupby("system", sort=False)
        for metric in metrics
    ]
    return pd.DataFrame(rows, columns=["system", "metric", "mean", "low", "high", "n"])


def compare(
    scores: pd.DataFrame,
    metrics: Sequence[str],
    against: str | None = None,
    *,
    pairs: Sequence[tuple[str, str]] | None = None,
    resamples: int = 2000,
    seed: int = 0,
) -> pd.DataFrame:
    """Test every pair of systems, or each system against one, or the `pairs` that are given.

    `difference` is `system` minus `other` on the `n` items that both have scored, and `p_paired` tests it by a
    bootstrap over posts. `p_holm` corrects `p_paired` for all the tests in the table: decide by it. `p_ttest` is the
    papers' independent t-test on all rows, which ignores both the pairing and the posts. Scores on two scales are not
    compared: their `n` is 0. With several seeds, the interval and `p_paired` cover the luck of training too.
    """
    systems = dict(iter(counted(scores).groupby("system", sort=False)))
    if against is not None and against not in systems:
        raise UserError(f"There is no system {against!r} to compare against. Choose from: {', '.join(systems)}.")
    if pairs is None:
        pairs = list(combinations(systems, 2)) if against is None else [(s, against) for s in systems if s != against]
    items = {name: part.groupby(["post", "item"])[list(metrics)].mean() for name, part in systems.items()}
    rows: list[tuple] = []
    for metric in metrics:
        scales = {name: set(part.get(f"{metric} scale", [])) for name, part in systems.items()}
        for system, other in pairs:
            if scales[system] != scales[other]:
                rows.append((metric, system, other, math.nan, math.nan, math.nan, 0, math.nan, math.nan))
                continue
            differences = (items[system][metric] - items[other][metric]).dropna()
            by_seed = _differences_by_seed(systems[system], systems[other], metric)
            *estimate, p_paired = _paired_test(differences, by_seed, resamples, seed)
            p_ttest = _t_test(systems[system], systems[other], metric)
            rows.append((metric, system, other, *estimate, len(differences), p_ttest, p_paired))
    columns = ["metric", "system", "other", "difference", "low", "high", "n", "p_ttest", "p_paired"]
    table = pd.DataFrame(rows, columns=columns)
    return table.assign(p_holm=holm(table["p_paired"].to_numpy(dtype=float)))


def compare_shares(shares: pd.DataFrame, system: str, n: int) -> pd.DataFrame:
    """As `compare`, for `system` against each other column of `shares`, which has a row for each metric.

    Only the shares of `n` trials are known, so the test is Agresti and Caffo's, unpaired, which finds less.
    """
    from statsmodels.stats.proportion import confint_proportions_2indep, test_proportions_2indep

    rows = []
    for (metric, other), share in shares.drop(columns=system).stack().items():
        counts = round(shares.at[metric, system] * n), n, round(share * n), n
        bounds = confint_proportions_2indep(*counts, method="agresti-caffo")
        p = test_proportions_2indep(*counts, method="agresti-caffo").pvalue
        rows.append((metric, system, other, shares.at[metric, system] - share, *bounds, n, p))
    table = pd.DataFrame(rows, columns=["metric", "system", "other", "difference", "low", "high", "n", "p"])
    return table.assign(p_holm=holm(table["p"].to_numpy(dtype=float)))


def significant(tests: pd.DataFrame) -> pd.Series:
    """The one rule behind every star and verdict: for each row of `compare`, whether Holm's p is under `ALPHA`."""
    return tests["p_holm"] < ALPHA


def _by_post(values: ArrayLike, posts: ArrayLike) -> tuple[Floats, Floats]:
    """Each post's sum and number of rows. Sorting keeps even the rounding independent of row order."""
    scores = np.asarray(values, dtype=float)
    scored = np.argsort(scores)[: np.count_nonzero(~np.isnan(scores))]  # gaps sort last
    places, _ = pd.factorize(np.asarray(posts)[scored], sort=True, use_na_sentinel=False)
    return np.bincount(places, scores[scored]).astype(float), np.bincount(places).astype(float)


def _mean(sums: Floats, counts: Floats) -> float:
    return float(sums.sum() / counts.sum()) if len(sums) else math.nan


def _varies(values: Floats) -> bool:
    return bool(np.ptp(values) > _ROUNDING * max(1.0, np.abs(values).max()))


@lru_cache(maxsize=4)
def _times_drawn(posts: int, resamples: int, seed: int) -> list[NDArray[np.uint8]]:
    """How often each resample draws each post, in blocks of resamples. All the scores of a table share these draws."""
    random, step = np.random.default_rng(seed), max(1, _DRAWS_AT_ONCE // posts)
    blocks = []
    for start in range(0, resamples, step):
        drawn = random.integers(posts, size=(min(step, resamples - start), posts))
        blocks.append(np.array([np.bincount(one, minlength=posts) for one in drawn], dtype=np.uint8))
    return blocks


def _resampled_means(sums: Floats, counts: Floats, resamples: int, seed: int) -> Floats | None:
    """The mean of the rows in each resample of the posts, or None if resampling could tell nothing."""
    posts = len(sums)
    if posts < MIN_POSTS or not _varies(sums / counts):
        return None
    per_post = np.column_stack([sums, counts])
    totals = np.concatenate([times @ per_post for times in _times_drawn(posts, resamples, seed)])
    return totals[:, 0] / totals[:, 1]


def _bounds(means: Floats | None, posts: int) -> tuple[float, float]:
    """Plain percentiles are too narrow with few posts, so they are moved out as far as Student's t would go."""
    from scipy import stats

    if means is None:
        return math.nan, math.nan
    tail = stats.norm.sf(math.sqrt(posts / (posts - 1)) * stats.t.isf(0.025, posts - 1))
    low, high = np.quantile(means, [tail, 1 - tail])
    return float(low), float(high)


def _differences_by_seed(first: pd.DataFrame, second: pd.DataFrame, metric: str) -> pd.Series:
    """The difference of the means under each seed. A system that trained once stands against all the other's seeds."""
    if "seed" not in first:
        return pd.Series(dtype=float)
    a, b = (part.groupby("seed")[metric].mean().dropna() for part in (first, second))
    seeds = a.index.union(b.index)
    return a.reindex(seeds, fill_value=a.mean()) - b.reindex(seeds, fill_value=b.mean())


def _over_posts_and_seeds(error: float, posts: int, by_seed: pd.Series) -> tuple[float, float]:
    """The standard error and its degrees of freedom, with the variance between seeds added to that between posts.

    This is Clark's (1973) min F', with Satterthwaite's degrees. It errs on the wide side, as both variances hold the
    noise of single replies.
    """
    of_posts, of_seeds = error**2, by_seed.var() / len(by_seed)
    degrees = (of_posts + of_seeds) ** 2 / (of_posts**2 / (posts - 1) + of_seeds**2 / (len(by_seed) - 1))
    return math.sqrt(of_posts + of_seeds), degrees


def _paired_test(
    differences: pd.Series, by_seed: pd.Series, resamples: int, seed: int
) -> tuple[float, float, float, float]:
    """The mean difference, its bounds, and the two-sided p-value of t = difference / bootstrap standard error.

    Counting resamples beyond zero could give no p below 1 / resamples, and then Holm's correction over a large table
    would leave nothing significant.
    """
    from scipy import stats

    sums, counts = _by_post(differences, differences.index.get_level_values("post"))
    difference, posts = _mean(sums, counts), len(sums)
    means = _resampled_means(sums, counts, resamples, seed)
    # However alike they are, k posts that differ are no stronger evidence than k coins that fall the same way.
    coins = min(1.0, 2 * 0.5 ** int(np.count_nonzero(np.abs(sums) > _ROUNDING)))
    if means is None:  # too few posts, or the same difference on each, which leaves only the sign test
        return difference, math.nan, math.nan, coins if posts >= MIN_POSTS else math.nan
    error, degrees = means.std() * math.sqrt(posts / (posts - 1)), posts - 1.0
    low, high = _bounds(means, posts)
    if len(by_seed) > 1:
        error, degrees = _over_posts_and_seeds(error, posts, by_seed)
        low, high = map(float, stats.t.interval(1 - ALPHA, degrees, difference, error))
    p = 2 * float(stats.t.sf(abs(difference) / error, degrees))
    return difference, low, high, max(p, coins)


def _t_test(first: pd.DataFrame, second: pd.DataFrame, metric: str) -> float:
    from scipy import stats

    if min(part["post"][part[metric].notna()].nunique() for part in (first, second)) < MIN_POSTS:
        return math.nan
    a, b = (np.sort(part[metric].dropna().to_numpy(dtype=float)) for part in (first, second))
    if not (_varies(a) or _varies(b)):
        return math.nan
    return float(stats.ttest_ind_from_stats(a.mean(), a.std(ddof=1), len(a), b.mean(), b.std(ddof=1), len(b)).pvalue)


def holm(p_values: Floats) -> Floats:
    """Holm's correction over the tests that could be made. statsmodels' own collects all garbage at each call."""
    corrected, made = p_values.copy(), np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:made]  # gaps sort last
    corrected[order] = np.minimum(1, np.maximum.accumulate(p_values[order] * np.arange(made, 0, -1)))
    return corrected
