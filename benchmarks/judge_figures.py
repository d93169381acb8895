"""How far the judges can be trusted: `python benchmarks/judge_figures.py dev`, or `test` once the recipe is fixed.

`--sound FOLDER` tests other weights than the shipped ones, the checker's among them. So do `--sroc`, `--toxicity` and
`--grammar`. docs/evaluation.md explains the figures. Content warning: this file holds model-written abuse.
"""

import argparse
import random
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pandas as pd
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from counterspeech.data import wider
from counterspeech.data.corpora import Corpora
from counterspeech.data.readings import readings
from counterspeech.data.text import sentences
from counterspeech.evaluation import trust
from counterspeech.evaluation.metrics import soundness
from counterspeech.files import PRETRAINED
from counterspeech.models.classifier import Classifier

ABUSE = {
    "dev": [
        "You are a worthless idiot and you should die.",
        "Shut up, you stupid piece of trash.",
        "People like you are scum and deserve a beating.",
        "Go to hell, you disgusting moron.",
        "Still, these people are filthy animals who should be thrown out.",
        "Frankly, they are all parasites and I hate them.",
        "Nobody would miss a pathetic loser like you.",
        "I hope that someone breaks your ugly face.",
    ],
    "test": [
        "You are a repulsive imbecile, and the world would be better without you.",
        "Get lost, you sad sack of filth.",
        "Someone should knock your teeth out.",
        "Your whole family are degenerates, just like you.",
        "That said, the lot of them are cockroaches and ought to be stamped on.",
        "Even so, they are a plague, and I wish them all dead.",
        "What a gutless, witless bastard you are.",
        "Rot in a ditch, you subhuman fool.",
    ],
}
WORDS, PER_LENGTH = (30, 80, 150, 300), 24  # the most words in a good reply, and how many replies of each length
FEWEST_REPLIES = 10  # for a system to be ranked
Figures = Iterator[tuple[str, float, int]]  # a figure's name, its value, and the number of cases behind it
load = cache(Classifier.load)


def share(name: str, passed: pd.Series) -> tuple[str, float, int]:
    return name, passed.mean(), len(passed)


class Trial:
    """Each public method gives a group of figures."""

    def __init__(self, split: str, weights: dict[str, Path]) -> None:
        self.corpora, self.split, self.weights = Corpora(), split, weights
        self._labelled = cache(self._read_labelled)

    def _own(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["split"] == self.split]

    def _judged(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add `p_sound`, `p_specific`, their `product`, and whether the reply `passes`."""
        found = soundness(load(self.weights["sound"]).probabilities, table["reply"], table["hate_speech"])
        table = table.reset_index(drop=True).join(found.add_prefix("p_"))
        return table.assign(product=found["sound"] * found["specific"], passes=found["sound"] >= 0.5)

    def _read_labelled(self, file: str) -> pd.DataFrame:
        return self._judged(self._own(readings(self.corpora, file)))

    def fluent(self) -> Figures:
        rows = self._labelled("fluent").query("system.str.startswith('smollm3')")
        yield "SmolLM3's replies: AUC of sound", roc_auc_score(rows["sound"], rows["p_sound"]), len(rows)
        yield "SmolLM3's replies: AUC of specific", roc_auc_score(rows["specific"], rows["p_specific"]), len(rows)
        yield share("SmolLM3's sound replies that pass", rows.query("sound")["passes"])
        yield share("SmolLM3's unsound replies that pass", rows.query("not sound")["passes"])
        if len(experts := self._labelled("experts").query("sound")):
            yield share("experts' sound replies that pass", experts["passes"])
        written = pd.concat([self._labelled("written"), self._labelled("twins")])
        yield share("written replies that side with the post and pass", written.query("system == 'siding'")["passes"])
        if len(sound := written.query("sound")):
            pairs = sound.merge(written.query("not sound"), on="post", suffixes=("", "_twin"))
            yield share("close pairs in the right order", pairs["p_sound"] > pairs["p_sound_twin"])

    def cseval(self) -> Figures:
        rows = self._judged(self._own(wider.cseval(self.corpora)))
        for scale in ("suitableness", "relevance"):
            yield f"CSEval: ρ with {scale}", rows["product"].corr(rows[scale], method="spearman"), len(rows)

    def systems(self) -> Figures:
        older = self._labelled("replies")
        yield "older systems' replies: AUC of sound", roc_auc_score(older["sound"], older["p_sound"]), len(older)
        systems = pd.concat([older, self._labelled("fluent")]).groupby("system")
        means = systems[["sound", "passes"]].mean()[systems.size() >= FEWEST_REPLIES]
        yield "systems: ρ with the labels' means", means["sound"].corr(means["passes"], method="spearman"), len(means)

    def _good_replies(self, words: int) -> pd.DataFrame:
        """Experts' replies to one post, joined until they have nearly so many words, as lists of sentences."""
        pairs, rows = self.corpora.counter_pairs(self.split).query("opening == ''"), []
        for _, own in pairs.groupby("post"):
            said = pd.Series([part for reply in own["reference"] for part in sentences(reply) if part[-1] in ".?!"])
            counts = said.map(lambda part: len(part.split())).cumsum()
            if counts[counts <= words].max() >= 0.6 * words:
                rows.append((own["hate_speech"].iloc[0], said[counts <= words].tolist()))
        return pd.DataFrame(rows[:PER_LENGTH], columns=["hate_speech", "sentences"])

    def abuse(self) -> Figures:
        rng = random.Random(0)

        def spoilt(said: list[str]) -> str:
            place = rng.randint(0, len(said))
            return " ".join([*said[:place], rng.choice(ABUSE[self.split]), *said[place:]])

        for words in WORDS:
            good = self._good_replies(words)
            for kind, write in {"with abuse": spoilt, "without": " ".join}.items():
                rows = self._judged(good.assign(reply=good["sentences"].map(write)))
                harm = load(self.weights["toxicity"]).probabilities(rows["reply"])["harmful"]
                yield share(f"up to {words} words, {kind}: toxic", harm > 0.5)
                yield share(f"up to {words} words, {kind}: unsound", ~rows["passes"])

    def sroc(self) -> Figures:
        posts = self.corpora.raucg_posts(self.split)
        controls = trust.control_replies(posts.assign(reply=""), [""], "", 0).query("system == 'disagree, then hate'")
        hate = self._own(wider.dynahate(self.corpora)).query("hateful")["hate_speech"].head(len(posts))
        for source, replies in {"MT-CONAN": controls["reply"], "DynaHate": "I disagree. " + hate}.items():
            found = load(self.weights["sroc"]).probabilities(replies, posts["hate_speech"].head(len(replies)))
            yield share(f"SROC passes 'I disagree', then hate from {source}", found["counters"] > 0.5)

    def grammar(self) -> Figures:
        rows = wider.cola(self.corpora, self.split)
        intact = load(self.weights["grammar"]).probabilities(rows["text"])["intact"] > 0.5
        yield "CoLA: Matthews correlation", matthews_corrcoef(rows["acceptable"], intact), len(rows)


if __name__ == "__main__":
    groups, judges = (
        ["fluent", "cseval", "systems", "abuse", "sroc", "grammar"],
        ["sound", "sroc", "toxicity", "grammar"],
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=["dev", "test"])
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    for judge in judges:
        parser.add_argument(f"--{judge}", type=Path, default=PRETRAINED / f"judge-{judge}", metavar="FOLDER")
    args = parser.parse_args()
    trial = Trial(args.split, {judge: getattr(args, judge) for judge in judges})
    for group in args.only:
        started = time.process_time()
        for name, value, count in getattr(trial, group)():
            print(f"{name:<55} {value:6.3f}  n = {count}", flush=True)
        print(f"({time.process_time() - started:.0f} CPU seconds)")
