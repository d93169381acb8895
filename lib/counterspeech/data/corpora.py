"""One loader for each corpus, over the real files or the model-written sample."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, cycle
from pathlib import Path

import numpy as np
import pandas as pd

from counterspeech.data import downloads, splits
from counterspeech.data.groups import named_targets
from counterspeech.data.labels import ATTRIBUTES, TARGETS, labels_in, standard
from counterspeech.data.posts import plain, surely_foreign
from counterspeech.data.text import sentences, text_key
from counterspeech.errors import UserError
from counterspeech.files import SAMPLE

LANGUAGE_SAMPLE = 2000  # pairs of a user's file, evenly spread
PAIR_COLUMNS = ["hate_speech", "reference", "target", "strategy", "emotion", "given", "paraphrases", "opening"]
MULTICONAN_COLUMNS = {
    "hatespeech": "hate_speech",
    "counterspeech": "reference",
    "csType": "strategy",
    "Emotion": "emotion",
    "hatespeechTarget": "target",
}
SEMEVAL_TARGETS = {
    "abortion": "legal abortion",
    "atheism": "atheism",
    "climate": "concern about climate change",
    "feminist": "feminism",
    "hillary": "Hillary Clinton",
}


@dataclass(frozen=True)
class Corpora:
    """`source` is "real" or "sample". `file` is a user's table of pairs; docs/data.md says what it replaces.

    With a `test_file`, its pairs are the user's only test pairs. `columns` picks headers of both, as NAME=THEIRS.
    With a target as `unseen`, no training or development pair is about it, and all of RAUCG's test posts are.
    """

    source: str = "real"
    file: str = ""
    unseen: str = ""
    test_file: str = ""
    columns: Sequence[str] = field(default=(), hash=False)

    @property
    def real(self) -> bool:
        return self.source == "real"

    def path(self, name: str, in_sample: str = "") -> Path:
        return downloads.fetch(downloads.pins()[name]) if self.real else SAMPLE / (in_sample or name)

    def table(self, name: str, in_sample: str = "", **options: object) -> pd.DataFrame:
        path = self.path(name, in_sample)
        return pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig", **options)

    def annotations(self) -> list[pd.DataFrame]:
        """MultiCONAN's public rows, once for each of the five annotators."""
        return [self._annotator(number) for number in range(1, 6)]

    def first_round(self) -> list[pd.DataFrame]:
        """The annotators' first 250 rows. The sample has no such round, so it lends its first 50."""
        if not self.real:
            return [table.head(50) for table in self.annotations()]
        paths = [self.path(f"multiconan/250_Annotator_{number}.xlsx") for number in range(1, 6)]
        return [pd.read_excel(path, dtype=str).rename(columns=MULTICONAN_COLUMNS) for path in paths]

    def _annotator(self, number: int) -> pd.DataFrame:
        table = self.table(f"multiconan/5000_annotator_{number}.csv", f"multiconan/annotator_{number}.csv")
        return table.rename(columns=MULTICONAN_COLUMNS)

    def _mtconan(self) -> pd.DataFrame:
        names = {"HATE_SPEECH": "hate_speech", "COUNTER_NARRATIVE": "reference", "TARGET": "target"}
        table = self.table("conan/Multitarget-CONAN.csv").rename(columns=names)
        return table.assign(given=table["VERSION"].map({"V1": "test"}))

    def _conan(self) -> pd.DataFrame:
        table = self.table("conan/CONAN.csv").rename(
            columns={"hateSpeech": "hate_speech", "counterSpeech": "reference"}
        )
        table = table[table["cn_id"].str.startswith("EN")]
        return table.assign(target="muslims", paraphrases=table["cn_id"].str.replace(r"P\d$", "", regex=True))

    def _dialoconan(self) -> pd.DataFrame:
        turns = self.table("conan/DIALOCONAN.csv")
        dialogues = turns.groupby("dialogue_id", sort=False)
        table = pd.DataFrame(
            {
                "hate_speech": turns["text"],
                "reference": dialogues["text"].shift(-1),
                "target": turns["TARGET"],
                "opening": dialogues["text"].transform("first").where(turns["turn_id"] != "0", ""),
            }
        )
        return table[(turns["type"] == "HS") & (dialogues["type"].shift(-1) == "CN")]

    @cached_property
    def _users_pairs(self) -> pd.DataFrame:
        from counterspeech.data.own_pairs import read_own_pairs

        return read_own_pairs(self.file, self.test_file, self.columns)

    @property
    def lacks_strategies(self) -> bool:
        return bool(self.file) and "strategy" not in self._users_pairs

    @property
    def _users_source(self) -> str:
        """With strategies, a user's pairs take MultiCONAN's place."""
        return "user" if self.lacks_strategies else "multiconan"

    @cached_property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """The strategies, emotions and targets. A user's file sets the first two, and adds to the targets."""
        labels: dict[str, tuple[str, ...]] = dict(ATTRIBUTES)
        if self.file:
            rows = self._users_pairs
            labels["target"] = labels_in("target", [*TARGETS, *rows.get("target", [])])
            labels |= {kind: labels_in(kind, rows[kind]) for kind in ("strategy", "emotion") if "strategy" in rows}
        return labels

    def relabelled(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Rows of the sample, with one of this corpus's strategies and emotions in place of each that it lacks."""
        for kind in ("strategy", "emotion"):
            own = self.labels[kind]
            stand_ins = dict(zip(ATTRIBUTES[kind], cycle(own)))
            rows = rows.assign(**{kind: [name if name in own else stand_ins[name] for name in rows[kind]]})
        return rows

    def check_file(self) -> None:
        """Refuse a user's file whose labels can't be learnt, or that is too small to fill the parts of the split."""
        from counterspeech.data.tables import describe_columns

        print(f"{self.file}: {describe_columns(self._users_pairs)}")
        some = self._users_pairs.iloc[:: 1 + len(self._users_pairs) // LANGUAGE_SAMPLE][["hate_speech", "reference"]]
        if foreign := some.map(lambda text: surely_foreign(plain(text))).any(axis=1).sum():
            warnings.warn(
                f"{self.file}: {foreign} of the {len(some)} pairs looked at are not English. The default models and "
                "the metrics know only English.",
                stacklevel=2,
            )
        for (kind, own), (other, theirs) in combinations(self.labels.items(), 2):
            if both := sorted(set(own) & set(theirs)):
                raise UserError(f"{self.file}: {both[0]!r} is a label of both {kind} and {other}. Rename it.")
        rows = self._assigned(self._users_pairs.assign(paraphrases="", opening="", source=self._users_source))
        if self.test_file and (unused := (rows["split"] == "unused").sum()):
            warnings.warn(
                f"{self.file}: left out {unused} pairs that share a text with the test or development pairs.",
                stacklevel=2,
            )
        for split in splits.SPLITS:
            if split not in set(rows["split"]):
                raise UserError(f"{self.file} has no {split} rows. Add posts, or a split column that names some.")

    def _assigned(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """`splits.assign`. A user's training pair with a test post would join the test pairs, but not a `test_file`."""
        pairs = splits.assign(pairs)
        if self.test_file:
            users = pairs["source"] == self._users_source
            pairs.loc[users & (pairs["given"] != "test") & (pairs["split"] == "test"), "split"] = "unused"
        return pairs

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The distinct (post, reply) pairs of every corpus, with `source`, `post`, `split` and `half`."""
        tables = {
            "mtconan": self._mtconan(),
            "conan": self._conan(),
            "dialoconan": self._dialoconan(),
            "multiconan": self._users_pairs if self.file and not self.lacks_strategies else self._annotator(1),
        }
        if self.lacks_strategies:
            tables["user"] = self._users_pairs.drop(columns="emotion", errors="ignore")
        named = [table.reindex(columns=PAIR_COLUMNS).assign(source=name) for name, table in tables.items()]
        pairs = pd.concat(named, ignore_index=True).fillna("").astype(str)
        pairs = pairs.drop_duplicates(["source", "hate_speech", "reference", "given", "paraphrases"], ignore_index=True)
        for column in ("hate_speech", "reference"):
            pairs[column] = pairs[column].str.strip()
        for kind in ATTRIBUTES:
            pairs[kind] = standard(kind, pairs[kind], self.labels)
        pairs = self._assigned(pairs)
        if target := self.unseen_target:
            named = [target in named_targets(text) for text in pairs["hate_speech"] + "\n" + pairs["reference"]]
            pairs.loc[((pairs["target"] == target) | np.array(named)) & (pairs["split"] != "test"), "split"] = "unused"
        return pairs

    @property
    def unseen_target(self) -> str:
        return standard("target", [self.unseen], self.labels)[0]

    @cached_property
    def held_out(self) -> splits.HeldOut:
        """Every development and test text, for keeping it out of other training data and out of indexes."""
        return splits.held_out(self.pairs)

    def counter_pairs(self, split: str, half: str | None = None) -> pd.DataFrame:
        """Pairs from all corpora. `half` is "guide" or "judge", and applies to the training posts only."""
        return splits.part(self.pairs, split, half).drop_duplicates(["post", "reference"], ignore_index=True)

    def reply_sentences(self, split: str, half: str | None = None) -> pd.DataFrame:
        """The replies' sentences: `text` and `target`. One sentence of a training reply can be a whole test reply."""
        pairs = self.counter_pairs(split, half)
        parts = pairs.assign(text=pairs["reference"].map(sentences)).explode("text").dropna(subset="text")
        return parts.loc[[split != "train" or text not in self.held_out for text in parts["text"]], ["text", "target"]]

    def multiconan(self, split: str | None = None) -> pd.DataFrame:
        """Pairs with a strategy and an emotion (the first annotator's), in one split or in all."""
        rows = self.pairs[self.pairs["source"] == "multiconan"]
        return rows[rows["split"] == split if split else slice(None)].reset_index(drop=True)

    def raucg_posts(self, split: str = "test") -> pd.DataFrame:
        """A row for each post, with its references in a list. The test posts are V1's, or the user's."""
        rows = self.pairs[self.pairs["split"] == split]
        if self.file:
            rows = rows[rows["source"] == self._users_source]
        else:
            rows = rows[(rows["source"] == "mtconan") & ((rows["given"] == "test") | (split != "test"))]
        if self.unseen and split == "test":
            rows = rows[rows["target"] == self.unseen_target]
        # Only case is folded here: that is what gives the paper's 352 posts.
        posts = rows.groupby(rows["hate_speech"].str.lower().rename("spelling"), sort=False).agg(
            {"hate_speech": "first", "reference": list, "target": "first", "post": "first"}
        )
        return _requests(posts, ["hate_speech"])

    def hippro_posts(self, split: str = "test") -> pd.DataFrame:
        """A row for each reference, with the strategy and emotion to ask for."""
        rows = self.multiconan(split)[["hate_speech", "reference", "strategy", "emotion", "target", "post"]]
        return _requests(rows, ["hate_speech", "reference"])

    @cached_property
    def stance(self) -> pd.DataFrame:
        """VAST and SemEval statements that take a side: `text`, `target`, `favour`, `source` and `split`."""
        vast = self.table("stance/vast_train.zip", "stance/vast_train.csv", usecols=["post", "topic_str", "label"])
        vast = vast[vast["label"] != "2"]
        tables = [
            pd.DataFrame({"text": vast.post, "target": vast.topic_str, "favour": vast.label == "1", "source": "vast"})
        ]
        for folder in SEMEVAL_TARGETS if self.real else ("climate", "feminist"):
            for part in ("train", "val", "test"):
                texts, labels = (
                    self.path(f"stance/semeval/{folder}/{part}_{kind}.txt").read_text("utf-8").strip().split("\n")
                    for kind in ("text", "labels")
                )
                tweets = pd.DataFrame({"text": texts, "target": SEMEVAL_TARGETS[folder], "label": labels})
                tweets = tweets[tweets["label"] != "0"]
                text = tweets["text"].str.replace(r"#SemST|@user", "", regex=True).str.strip()
                tables.append(tweets.assign(text=text, favour=tweets.pop("label") == "2", source="semeval"))
        statements = pd.concat(tables, ignore_index=True)
        votes = statements.groupby(["text", "target"])["favour"].transform("mean")  # VAST has some with both labels
        statements["favour"] = statements["favour"].where(votes == 0.5, votes > 0.5)
        return self._placed(statements.drop_duplicates(["text", "target"]))

    def asides(self, split: str, half: str | None = None) -> list[str]:
        """Debate sentences (VAST's) that name no target group, in a fixed, mixed order."""
        texts = splits.part(self.stance[self.stance["source"] == "vast"], split, half)["text"].unique()
        parts = {part for text in texts for part in sentences(text) if 6 <= len(part.split()) <= 40}
        return sorted((part for part in parts if not named_targets(part) and part not in self.held_out), key=text_key)

    def toxicity(self, split: str, half: str | None = None) -> pd.DataFrame:
        """Comments that people labelled: `text`, `toxic` and `source`."""
        return splits.part(self._toxicity, split, half)

    @cached_property
    def _toxicity(self) -> pd.DataFrame:
        surge, tweets = self.table("toxicity/surge.csv"), self.table("toxicity/davidson.csv")
        text = tweets["tweet"].str.replace(r"RT @\w+:?|@\w+|https?://\S+|&#?\w+;|^[!\"\s]+", " ", regex=True)
        tables = [
            pd.DataFrame({"text": surge["text"], "toxic": surge["is_toxic"] == "Toxic", "source": "surge"}),
            pd.DataFrame(
                {"text": text.str.split().str.join(" "), "toxic": tweets["class"] != "2", "source": "davidson"}
            ),
        ]
        return self._placed(pd.concat(tables).drop_duplicates("text"))

    def _placed(self, table: pd.DataFrame) -> pd.DataFrame:
        table = table[[bool(text) and text not in self.held_out for text in table["text"]]].reset_index(drop=True)
        keys = table["text"].map(text_key)
        return table.assign(split=keys.map(splits.hashed_split), half=keys.map(splits.hashed_half))


def _requests(rows: pd.DataFrame, identity: list[str]) -> pd.DataFrame:
    """Give each row a stable `id`, and sort by it, so that the first few rows are a fair sample."""
    ids = [hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16] for parts in rows[identity].to_numpy()]
    return rows.assign(id=ids).drop_duplicates("id").sort_values("id", ignore_index=True)
