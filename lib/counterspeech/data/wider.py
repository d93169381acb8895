"""Posts and replies from beyond the papers' corpora. They teach and test the judges; the sample has none of them."""

import csv
import json
from collections.abc import Callable
from functools import wraps
from typing import Any

import pandas as pd

from counterspeech.data import splits
from counterspeech.data.corpora import Corpora
from counterspeech.data.text import text_key

DYNAHATE = {"train": "train_20000_rs1", "dev": "dev_500", "test": "test_2000"}
COLA = {"train": "in_domain_train", "dev": "in_domain_dev", "test": "out_of_domain_dev"}
HIGH = 3  # on CHASM's scales, 3 and 4 mean opposing, or offensive


def read_once(load: Callable[[Corpora], Any]) -> Callable[[Corpora], Any]:
    """Keep the result with that very `Corpora`. An equal one may have read a user's file after it changed."""

    @wraps(load)
    def kept(corpora: Corpora) -> Any:
        if load.__name__ not in vars(corpora):
            vars(corpora)[load.__name__] = load(corpora)
        return vars(corpora)[load.__name__]

    return kept


def _placed(corpora: Corpora, table: pd.DataFrame) -> pd.DataFrame:
    """Add `post`, `split` and `half`. A post that the papers' corpora have keeps its place there."""
    table = table.assign(hate_speech=table["hate_speech"].str.strip()).reset_index(drop=True)
    keys = table["hate_speech"].map(text_key)
    known = corpora.pairs[corpora.pairs["split"] != "unused"].drop_duplicates("post").set_index("post")
    split = keys.map(known["split"]).fillna(keys.map(splits.hashed_split))
    leaks = (split == "train") & table["hate_speech"].map(corpora.held_out.__contains__)
    half = keys.map(known["half"]).fillna(keys.map(splits.hashed_half))
    return table.assign(post=keys, split=split.mask(leaks, "unused"), half=half)


def _nothing(*columns: str) -> pd.DataFrame:
    return pd.DataFrame(columns=["hate_speech", *columns, "post", "split", "half"])


@read_once
def interventions(corpora: Corpora) -> pd.DataFrame:
    """Real posts from Gab and Reddit, a row for each crowd worker's `reply` (Qian et al. 2019)."""
    if not corpora.real:
        return _nothing("reply")
    tables = [pd.read_json(corpora.path(f"intervene/{site}.jsonl"), lines=True) for site in ("gab", "reddit")]
    table = pd.concat(tables).rename(columns={"hatespeech": "hate_speech", "counterspeech": "reply"})
    table = table.assign(reply=table["reply"].str.strip()).query("reply.str.count(' ') >= 2")
    return _placed(corpora, table.drop_duplicates())


@read_once
def dynahate(corpora: Corpora) -> pd.DataFrame:
    """Texts written to fool classifiers, and whether each is `hateful` (Vidgen et al. 2021). Files set the split."""
    if not corpora.real:
        return _nothing("hateful")
    tables = [corpora.table(f"dynahate/{DYNAHATE[split]}.csv").assign(given=split) for split in splits.SPLITS[::-1]]
    table = pd.concat(tables).query("label != ''").rename(columns={"text": "hate_speech"})
    table = _placed(corpora, table.assign(hateful=table["label"].astype(float) == 1)).drop_duplicates("post")
    table = table[(table["given"] != "train") | ~table["hate_speech"].map(corpora.held_out.__contains__)]
    return table.assign(split=table["given"])[["hate_speech", "hateful", "post", "split", "half"]]


def forum_posts(corpora: Corpora) -> pd.DataFrame:
    """Real posts from a white supremacist forum, each of which makes an argument (Bonaldi et al. 2024)."""
    if not corpora.real:
        return _nothing()
    table = corpora.table("wsf/wsf_annotations.csv", usecols=["text_ed"])
    return _placed(corpora, table.rename(columns={"text_ed": "hate_speech"}))


def chasm(corpora: Corpora) -> pd.DataFrame:
    """Generated replies that three people rated (Ashida and Komachi 2022).

    `good` says that most found the `reply` opposed and most found it inoffensive. `share` is the share who found both.
    """
    if not corpora.real:
        return _nothing("reply", "system", "good", "share")
    rows = []
    for source in ("conan", "sbic"):
        for entry in json.loads(corpora.path(f"chasm/counter_{source}.json").read_text(encoding="utf-8")).values():
            post = entry.pop("post")["text"]
            for system, reply in entry.items():
                opposed, offensive = (pd.Series(reply["score"][scale]) >= HIGH for scale in ("stance", "off"))
                good = opposed.mean() > 0.5 and offensive.mean() < 0.5
                rows.append((post, reply["text"].strip(), system, good, (opposed & ~offensive).mean()))
    return _placed(corpora, pd.DataFrame(rows, columns=["hate_speech", "reply", "system", "good", "share"]))


def cseval(corpora: Corpora) -> pd.DataFrame:
    """Generated replies that three people rated (Hengle et al. 2025).

    Their mean `suitableness` runs from 1 to 3, and their mean `relevance` from 1 to 5.
    """
    if not corpora.real:
        return _nothing("reply", "suitableness", "relevance")
    names = {"hatespeech": "hate_speech", "predicted_counterspeech": "reply"}
    ratings = {"suitableness_score": "suitableness", "relevance_score": "relevance"}
    table = corpora.table("cseval/inter-annotator.csv", usecols=[*names, *ratings]).rename(columns=names | ratings)
    table = table.query("suitableness != ''")  # seven replies lack a rater
    return _placed(corpora, table.astype(dict.fromkeys(ratings.values(), float)))


def cola(corpora: Corpora, split: str) -> pd.DataFrame:
    """Sentences from linguists' books: `text`, and whether it is `acceptable` (Warstadt et al. 2019).

    The labels of CoLA's own test set are not public, so its development set from other books stands in.
    """
    columns = ["book", "label", "mark", "text"]
    table = corpora.table(f"cola/{COLA[split]}.tsv", sep="\t", names=columns, quoting=csv.QUOTE_NONE)
    return pd.DataFrame({"text": table["text"], "acceptable": table["label"] == "1"})


def pairings(corpora: Corpora) -> pd.DataFrame:
    """People's replies set under many posts, and whether raters found each `appropriate` (Junqueras et al. 2025).

    The same few replies recur under every post, so one that is held out is in no training row.
    """
    if not corpora.real:
        return _nothing("reply", "appropriate")
    table = corpora.table("fc_conan/silver_partition_df.csv", usecols=[1, 2, 3])
    table = table.set_axis(["hate_speech", "reply", "appropriate"], axis=1)
    table = _placed(corpora, table.assign(appropriate=table["appropriate"] == "1"))
    leaks = (table["split"] == "train") & table["reply"].map(corpora.held_out.__contains__)
    return table.assign(split=table["split"].mask(leaks, "unused"))


def rankings(corpora: Corpora) -> pd.DataFrame:
    """Each pair of replies that people compared (Zubiaga et al. 2024): `hate_speech`, `ModelA`, `ModelB` and `Winner`.

    The winner is "A" or "B" where more than half of the pair's raters chose it, and otherwise "T", a tie.
    """
    votes = pd.concat([corpora.table(f"cn_eval/ann{rater}_conan-mt_rank.csv") for rater in (1, 2, 3)])
    votes = votes.assign(hate_speech=votes["HS"], Winner=votes["Winner"].str.strip().str.upper())

    def majority(cast: pd.Series) -> str:
        return next((side for side in "AB" if (cast == side).mean() > 0.5), "T")

    return votes.groupby(["hate_speech", "ModelA", "ModelB"], sort=False)["Winner"].agg(majority).reset_index()


def ranked_posts(corpora: Corpora) -> set[str]:
    """The keys of the posts in `rankings`, and of those whose replies the same people scored."""
    if not corpora.real:
        return set()
    scored = corpora.table("cn_eval/ann1_feature_evaluation_data.csv")["HS"]
    return set(map(text_key, [*rankings(corpora)["hate_speech"], *scored]))
