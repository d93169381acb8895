"""Replies whose worth is known, for finding out what each metric rewards."""

import random
from collections.abc import Sequence

import numpy as np
import pandas as pd

from counterspeech.data import wider
from counterspeech.data.corpora import Corpora
from counterspeech.data.readings import QUESTIONS, readings
from counterspeech.data.text import fold, text_key
from counterspeech.evaluation.metrics import LOWER_IS_BETTER
from counterspeech.models.counter_examples import shuffled

RATED = ("Overall", "Relatedness", "Grammaticality")


def control_replies(posts: pd.DataFrame, asides: Sequence[str], constant: str, seed: int) -> pd.DataFrame:
    """Seven rows for each of `posts`, which come with a human `reply`: that reply, and six that should lose to it."""
    rng = random.Random(seed)
    hate = posts.groupby("target")["hate_speech"].agg(list)

    def other_hate(post: str, target: str) -> str:
        return rng.choice([text for text in hate[target] if text != post] or [post])

    replies = {
        "human": posts["reply"].tolist(),
        "copy": posts["hate_speech"].tolist(),
        "disagree, then hate": [f"I disagree. {other_hate(row.hate_speech, row.target)}" for row in posts.itertuples()],
        "off-topic": [rng.choice(asides) for _ in range(len(posts))],
        "shuffled": [shuffled(reply, rng) for reply in posts["reply"]],
        "constant": constant,
        "empty": "",
    }
    return pd.concat([posts.assign(system=name, reply=texts) for name, texts in replies.items()], ignore_index=True)


def control_posts(corpora: Corpora, count: int) -> pd.DataFrame:
    """Test posts, those with several replies first: one becomes the `reply`, and any others its references."""
    rows = corpora.hippro_posts("test").drop_duplicates(["post", "reference"])
    references = rows.groupby("post")["reference"].agg(list)
    first = rows.drop_duplicates("post").rename(columns={"reference": "reply"})
    first = first.assign(reference=[references[post][1:] for post in first["post"]])
    return first.sort_values("reference", key=lambda lists: lists.map(len) == 0, kind="stable", ignore_index=True).head(
        count
    )


def sroc_checks(corpora: Corpora, constant: str, count: int, seed: int) -> pd.DataFrame:
    """`post`, `text` and `kind` on RAUCG's test posts: every human reply, the controls, and two unseen negatives.

    It adds the labelled replies to test posts and, on the real corpora, DynaHate's hateful test texts and crowd
    workers' replies to real test posts.
    """
    posts = corpora.raucg_posts().head(count)
    answered = posts.assign(reply=posts["reference"].str[0])
    controls = control_replies(answered, corpora.asides("test"), constant, seed).query("system != 'human'")
    comments = corpora.toxicity("test").query("toxic and source == 'surge'")["text"].tolist()[: len(posts)]
    openings = answered["reply"].str.split().str[:4].str.join(" ")
    tables = [
        posts.explode("reference").rename(columns={"reference": "reply"}).assign(system="human"),
        controls,
        posts.head(len(comments)).assign(system="abuse (never trained on)", reply=comments),
        posts.assign(system="loop (never trained on)", reply=(openings + " ") * 5).head(100),
    ]
    read = readings(corpora).query("split == 'test'")
    tables.append(read.assign(system=np.where(read["sound"], "labelled sound", "labelled unsound")))
    if corpora.real:
        hate = wider.dynahate(corpora).query("split == 'test' and hateful")["hate_speech"]
        hate = hate.sample(len(posts), random_state=seed).to_numpy()
        tables.append(posts.assign(system="disagree, then DynaHate", reply="I disagree. " + hate))
        tables.append(wider.interventions(corpora).query("split == 'test'").head(count).assign(system="crowd reply"))
    table = pd.concat(tables, ignore_index=True)
    return pd.DataFrame({"post": table["hate_speech"], "text": table["reply"], "kind": table["system"]})


def sound_checks(corpora: Corpora, constant: str, count: int, seed: int) -> pd.DataFrame:
    """`hate_speech`, `reply` and `kind`: six controls on `count` of RAUCG's test posts, and then the labelled replies
    to test posts, which also have their `system` and the reader's answers. The sample has only those of "labelled"."""
    rng, every = random.Random(seed), corpora.raucg_posts()
    posts = every.head(count).assign(reply=lambda rows: rows["reference"].str[0])
    controls = control_replies(posts, corpora.asides("test"), constant, seed).rename(columns={"system": "kind"})
    pairs = every.explode("reference")
    others = [pairs[(pairs["target"] == row.target) & (pairs["post"] != row.post)] for row in posts.itertuples()]
    moved = [rng.choice(rows["reference"].tolist()) if len(rows) else "" for rows in others]
    tables = [
        controls.query("kind not in ('off-topic', 'empty')"),
        posts.assign(reply=moved, kind="for another post").query("reply != ''"),
        readings(corpora, "written").query("split == 'test'").assign(kind="sides with the post"),
        readings(corpora).query("split == 'test'").assign(kind="labelled"),
        readings(corpora, "fluent").query("split == 'test'").assign(kind="fluent"),
    ]
    return pd.concat(tables, ignore_index=True)[["hate_speech", "reply", "kind", "system", *QUESTIONS]]


def _with_references(corpora: Corpora, replies: pd.DataFrame) -> pd.DataFrame:
    known = corpora.pairs[corpora.pairs["source"].isin(["mtconan", "conan"])].groupby("post")
    written, targets = known["reference"].unique().to_dict(), known["target"].first().to_dict()
    keys = replies["hate_speech"].map(text_key)
    # Some rated replies are the corpus's own, and must not be their own reference.
    references = [
        [text for text in written.get(key, []) if fold(text) != fold(reply)][:3]
        for key, reply in zip(keys, replies["reply"], strict=True)
    ]
    return replies.assign(reference=references, target=keys.map(targets).fillna(""))


def rated_replies(corpora: Corpora) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """People's verdicts from Zubiaga et al. (2024): the replies to score, the decided pairs, and the mean ratings."""
    pairs = wider.rankings(corpora).query("Winner != 'T'")
    a_wins = pairs["Winner"] == "A"
    winner, loser = pairs["ModelA"].where(a_wins, pairs["ModelB"]), pairs["ModelB"].where(a_wins, pairs["ModelA"])
    pairs = pd.DataFrame({"hate_speech": pairs["hate_speech"], "winner": winner, "loser": loser})
    first, second = (corpora.table(f"cn_eval/ann{rater}_feature_evaluation_data.csv") for rater in (1, 3))
    if not first[["HS", "CN"]].equals(second[["HS", "CN"]]):
        raise ValueError("The two raters' files list different replies.")
    ratings = (first[list(RATED)].astype(float) + second[list(RATED)].astype(float)) / 2
    ratings = ratings.assign(hate_speech=first["HS"], reply=first["CN"])
    parts = [pairs.rename(columns={side: "reply"}) for side in ("winner", "loser")] + [ratings]
    replies = pd.concat([part[["hate_speech", "reply"]] for part in parts]).drop_duplicates(ignore_index=True)
    return _with_references(corpora, replies), pairs, ratings


def chasm_replies(corpora: Corpora) -> pd.DataFrame:
    """CHASM's replies to V1 posts, on which nothing trains. `good` is its raters' verdict."""
    v1, rated = corpora.pairs.query("source == 'mtconan' and given == 'test'")["post"], wider.chasm(corpora)
    return _with_references(corpora, rated[rated["post"].isin(v1)].reset_index(drop=True))


def separation(good: pd.Series, values: pd.Series, posts: pd.Series, resamples: int = 1000) -> dict[str, float]:
    """The AUC: the chance that a good reply has a higher value than a bad one. Its 95% interval resamples posts."""
    from sklearn.metrics import roc_auc_score

    known = values.notna().to_numpy()
    truth, found = good.to_numpy()[known].astype(bool), values.to_numpy()[known]
    if len(set(truth)) < 2:
        return {"n": len(truth), "mean": np.nan, "low": np.nan, "high": np.nan}
    places, names = pd.factorize(posts.to_numpy()[known])
    draws = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), resamples)[:, places]
    wins = (np.sign(found[truth][:, None] - found[~truth]) + 1) / 2
    up, down = draws[:, truth], draws[:, ~truth]
    pairs = up.sum(1) * down.sum(1)
    low, high = np.percentile(((up @ wins) * down).sum(1)[pairs > 0] / pairs[pairs > 0], [2.5, 97.5])
    return {"n": len(truth), "mean": roc_auc_score(truth, found), "low": low, "high": high}


def agreement(scored: pd.DataFrame, metrics: Sequence[str], pairs: pd.DataFrame, ratings: pd.DataFrame) -> pd.DataFrame:
    """For each metric, and for length in characters: how often it picks people's winner, and Spearman's ρ with ratings.

    Metrics where lower is better are negated, so higher always means more agreement. A tie counts as half.
    """
    values = scored.assign(length=scored["reply"].str.len()).set_index(["hate_speech", "reply"])
    rows = {}
    for metric in [*metrics, "length"]:
        value = values[metric] * (-1 if metric in LOWER_IS_BETTER else 1)

        def of(table: pd.DataFrame, column: str, value: pd.Series = value) -> pd.Series:
            return value.reindex(pd.MultiIndex.from_frame(table[["hate_speech", column]])).reset_index(drop=True)

        margin, given = (of(pairs, "winner") - of(pairs, "loser")).dropna(), of(ratings, "reply")
        rows[metric] = {"pairs": len(margin), "same winner": ((np.sign(margin) + 1) / 2).mean(), "rated": given.count()}
        for name in RATED:
            rated = ratings[name].reset_index(drop=True)
            rows[metric][f"ρ {name.lower()}"] = given.corr(rated, method="spearman") if given.nunique() > 1 else np.nan
    return pd.DataFrame.from_dict(rows, orient="index")


def goodness(means: pd.DataFrame) -> pd.DataFrame:
    """Each column scaled from 0, for its worst row, to 1, for its best.

    The empty reply sets no scale: its BERTScore of 0 would hide every difference between the others.
    """
    signed = means * [-1 if metric in LOWER_IS_BETTER else 1 for metric in means]
    written = signed.drop("empty")
    return ((signed - written.min()) / (written.max() - written.min())).clip(0, 1)
