import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from counterspeech.errors import UserError
from counterspeech.results.statistics import compare, holm, interval, summarise

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def table(rows_a_post=1, **systems):
    """A score table with the metric `m`, where item i belongs to post i // rows_a_post."""
    rows = [
        (system, f"post{item // rows_a_post}", f"item{item}", float(value))
        for system, values in systems.items()
        for item, value in enumerate(values)
    ]
    return pd.DataFrame(rows, columns=["system", "post", "item", "m"])


def clustered(random, posts, rows_a_post):
    """Scores with a true mean of 0, in which the rows of a post are much alike."""
    return np.repeat(random.normal(size=posts), rows_a_post) + random.normal(scale=0.3, size=posts * rows_a_post)


def test_independent_rows_give_the_textbook_interval():
    values = np.random.default_rng(0).normal(size=200)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert interval(values, range(200), resamples=10_000) == pytest.approx((values.mean(), *expected), abs=0.006)


def test_repeating_each_row_within_its_post_adds_no_certainty():
    values = np.random.default_rng(0).normal(size=30)
    assert interval(np.repeat(values, 9), np.repeat(range(30), 9)) == pytest.approx(interval(values, range(30)))


@pytest.mark.parametrize("posts", [8, 40])
def test_intervals_cover_the_true_mean_of_clustered_scores(posts):
    random, names = np.random.default_rng(1), np.repeat(range(posts), 5)
    bounds = [interval(clustered(random, posts, 5), names, resamples=500)[1:] for _ in range(300)]
    assert 0.91 <= np.mean([low < 0 < high for low, high in bounds]) <= 0.98


def test_memory_does_not_grow_with_resamples_times_posts():
    values = np.random.default_rng(0).random(20_000)
    interval(values[:9], range(9))  # loads scipy outside the measurement
    tracemalloc.start()
    try:
        interval(values, np.arange(20_000), resamples=1000)
        assert tracemalloc.get_traced_memory()[1] < 60e6  # all the draws at once are 160 MB
    finally:
        tracemalloc.stop()


def test_row_order_changes_nothing_but_the_seed_does():
    random = np.random.default_rng(2)
    scores = table(3, a=random.random(60), b=random.random(60))
    shuffled = scores.sample(frac=1, random_state=0)
    assert interval(scores["m"], scores["post"]) == interval(shuffled["m"], shuffled["post"])
    assert interval(scores["m"], scores["post"]) != interval(scores["m"], scores["post"], seed=1)
    assert compare(scores, ["m"], "b").equals(compare(shuffled, ["m"], "b"))


def test_the_summary_averages_rows_and_leaves_out_gaps():
    summary = summarise(table(2, b=[1, 1, 4, np.nan], a=[np.nan]), ["m"])
    expected = [("b", "m", 2.0, np.nan, np.nan, 3), ("a", "m", np.nan, np.nan, np.nan, 0)]
    assert summary.equals(pd.DataFrame(expected, columns=["system", "metric", "mean", "low", "high", "n"]))


def test_only_shared_items_are_paired_and_an_item_s_rows_are_averaged():
    scores = pd.concat([table(a=[1, 5, 100, 7], b=[0, 1, np.nan]), table(a=[3])])
    [row] = compare(scores, ["m"]).itertuples()
    assert (row.system, row.other, row.n) == ("a", "b", 2)
    assert row.difference == ((2 - 0) + (5 - 1)) / 2


def test_the_t_test_is_student_s():
    # Means 5 and 3, variances 2.5: t = 2 on 8 degrees of freedom.
    assert compare(table(a=[3, 4, 5, 6, 7], b=[5, 4, 3, 2, 1]), ["m"])["p_ttest"][0] == pytest.approx(
        0.080516, abs=1e-6
    )


def test_with_one_row_a_post_the_paired_test_agrees_with_the_paired_t_test():
    random = np.random.default_rng(3)
    b = random.normal(size=50)
    a = b + random.normal(0.03, 0.1, size=50)
    [row] = compare(table(a=a, b=b), ["m"], resamples=50_000).itertuples()
    expected = stats.ttest_rel(a, b)
    assert row.p_paired == pytest.approx(expected.pvalue, rel=0.1)
    assert (row.low, row.high) == pytest.approx(expected.confidence_interval(), abs=0.002)
    assert row.p_ttest > 0.5


def test_equal_systems_fool_the_t_test_but_not_the_paired_test():
    random = np.random.default_rng(4)
    scores = table(6, a=np.zeros(90), b=np.zeros(90))
    trials = {f"trial{i}": clustered(random, 30, 6) for i in range(200)}
    result = compare(pd.concat([scores, pd.DataFrame(trials)], axis=1), list(trials), resamples=300)
    assert 0.02 <= (result["p_paired"] < 0.05).mean() <= 0.09
    assert (result["p_ttest"] < 0.05).mean() > 0.3


def test_a_few_agreeing_posts_are_no_stronger_than_a_sign_test():
    assert compare(table(a=[1, 1, 1, 1, 0], b=[0] * 5), ["m"])["p_paired"][0] == 2 / 2**4


def test_a_plain_difference_is_not_limited_by_the_number_of_resamples():
    random = np.random.default_rng(5)
    assert compare(table(a=random.random(100) + 1, b=random.random(100)), ["m"], resamples=200)["p_holm"][0] < 1e-20


@pytest.mark.parametrize("seed", range(5))
def test_holm_is_that_of_statsmodels(seed):
    p_values = np.random.default_rng(seed).choice([np.nan, 0.001, 0.004, 0.005, 0.03, 0.6], 12)
    made, corrected = ~np.isnan(p_values), holm(p_values)
    assert corrected[made].tolist() == multipletests(p_values[made], method="holm")[1].tolist()
    assert np.isnan(corrected[~made]).all()


def test_holm_spans_the_table_and_skips_tests_that_were_not_made():
    random = np.random.default_rng(6)
    scores = table(a=random.normal(1, size=40), b=random.normal(0.6, size=40), c=random.normal(size=40))
    result = compare(scores.assign(gap=np.nan, twin=scores["m"]), ["m", "gap", "twin"], against="c")
    assert result[["system", "other"]].values.tolist() == [["a", "c"], ["b", "c"]] * 3
    small, large = sorted(result["p_paired"][:2])
    assert sorted(result["p_holm"].dropna()) == pytest.approx([4 * small] * 2 + [max(4 * small, 2 * large)] * 2)


@pytest.mark.parametrize(
    "scores",
    [
        table(25, a=np.arange(100) ** 2 + 1000, b=np.arange(100)),
        table(a=[np.nan] * 30, b=range(30)),
    ],
    ids=["four posts", "all gaps"],
)
def test_what_cannot_be_tested_is_nan(scores):
    assert compare(scores, ["m"])[["low", "high", "p_ttest", "p_paired", "p_holm"]].isna().values.tolist() == [
        [True] * 5
    ]
    assert summarise(scores, ["m"])[["low", "high"]].iloc[0].isna().all()


def test_rounding_error_is_no_difference():
    values = np.random.default_rng(7).random(50)
    assert compare(table(a=values + 0.1 + 0.2, b=values + 0.3), ["m"])["p_paired"][0] == 1


@pytest.mark.parametrize(("other", "chance"), [(0.3, 2 / 2**30), (0.1, 1)])
def test_the_same_difference_on_every_post_gets_the_sign_test(other, chance):
    result = compare(table(a=[0.1] * 30, b=[other] * 30), ["m"]).iloc[0]
    assert (result["p_paired"], result["p_holm"]) == pytest.approx((chance, chance))
    assert result[["low", "high", "p_ttest"]].isna().all()


def test_without_shared_items_only_the_t_test_is_made():
    [row] = compare(table(a=[*range(9)], b=[np.nan] * 9 + [*range(9)]), ["m"]).itertuples()
    assert (row.n, row.p_ttest) == (0, 1)
    assert np.isnan([row.difference, row.low, row.p_paired, row.p_holm]).all()


def test_which_systems_are_compared():
    scores = table(a=[1], b=[2], c=[4])
    assert compare(scores, ["m"])["difference"].tolist() == [-1, -3, -2]
    assert compare(table(a=[1]), ["m"]).shape == (0, 10)
    with pytest.raises(UserError, match=r"'d'.*a, b, c"):
        compare(scores, ["m"], against="d")


def seeded(**systems):
    """A score table from each system's scores under each of its seeds."""
    parts = [table(**{name: own}).assign(seed=seed) for name, runs in systems.items() for seed, own in enumerate(runs)]
    return pd.concat(parts)


@pytest.mark.parametrize("rival", [[np.zeros(100)], [np.zeros(100)] * 3])
def test_the_variance_between_seeds_is_added_to_that_between_posts(rival):
    # Posts give a variance of .01 / 99, and the seeds' .1, .2 and .3 give .01 / 3. Satterthwaite's degrees are 2.123.
    wobble = np.resize([0.1, -0.1], 100)
    [row] = compare(seeded(a=[lead + wobble for lead in (0.1, 0.2, 0.3)], b=rival), ["m"], "b").itertuples()
    error = (0.01 / 99 + 0.01 / 3) ** 0.5
    half = stats.t.isf(0.025, 2.123) * error
    assert (row.low, row.difference, row.high) == pytest.approx((0.2 - half, 0.2, 0.2 + half), abs=0.002)
    assert row.p_paired == pytest.approx(2 * stats.t.sf(0.2 / error, 2.123), rel=0.02)


def test_the_luck_of_training_seldom_passes_for_a_lead():
    random, found = np.random.default_rng(0), []
    for _ in range(100):
        runs = {name: random.normal(size=(3, 1), scale=0.3) + random.normal(size=(3, 60)) for name in "ab"}
        scores = seeded(**runs)
        found.append(
            [compare(own, ["m"], resamples=200).at[0, "p_paired"] for own in (scores, scores.drop(columns="seed"))]
        )
    with_seeds, without = (np.array(found) < 0.05).mean(0)
    assert with_seeds <= 0.1 < 0.3 < without
