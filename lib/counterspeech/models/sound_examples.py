"""What the soundness judge and the checker learn from: labelled replies, people's ratings and made-up failures."""

import pandas as pd

from counterspeech.data import wider
from counterspeech.data.corpora import Corpora
from counterspeech.data.readings import readings
from counterspeech.data.splits import part
from counterspeech.files import LABELLED_REPLIES
from counterspeech.models.counter_examples import counter_examples, wider_examples
from counterspeech.models.spoilt import as_examples, spoilt_replies

LABELS = {"sound": ("unsound", "sound"), "specific": ("generic", "specific")}
COLUMNS = ["post", "text", *LABELS, "kind", "key", "quoted"]
WIDER_SHARE = 0.25  # of the made-up failures
SPOILT_SHARE = 0.5  # spoilt replies for each of them


def answered(rows: pd.DataFrame, kind: str, **answers: pd.Series) -> pd.DataFrame:
    """Rows with `post`, `hate_speech` and `reply` as examples, with a yes or no to each of the questions named."""
    named = {name: [LABELS[name][bool(yes)] for yes in given] for name, given in answers.items()}
    return rows.assign(key=rows["post"], post=rows["hate_speech"], text=rows["reply"], kind=kind, **named)


def _rated(corpora: Corpora, split: str, seed: int) -> list[pd.DataFrame]:
    """A reply that people found apt for a post is sound, and one that they did not is not specific to it."""
    rated, paired = (table[table["split"] == split] for table in (wider.chasm(corpora), wider.pairings(corpora)))
    apt, inapt = (paired[paired["appropriate"] == answer] for answer in (True, False))
    inapt = inapt.sample(min(len(inapt), 2 * len(apt)), random_state=seed)
    return [
        answered(rated, "CHASM", sound=rated["good"]),
        answered(apt, "FC-CONAN", sound=apt["appropriate"]),
        answered(inapt, "FC-CONAN", specific=inapt["appropriate"]),
    ]


def _graded(corpora: Corpora, split: str, half: str) -> pd.DataFrame:
    """CSEval's mean ratings as shares. Suitableness is sound from 2 of 3 on, and relevance is specific at 5 of 5."""
    rows = part(wider.cseval(corpora), split, half)
    sound, specific = (rows["suitableness"] - 1).clip(upper=1), (rows["relevance"] - 1) / 4
    return answered(rows, "CSEval").assign(sound=sound, specific=specific)


def sound_examples(corpora: Corpora, split: str, half: str, failures: int, seed: int) -> pd.DataFrame:
    """`post`, `text`, and a label, a share or a gap for each of `sound` and `specific`.

    Up to `failures` rows are made up. Only the half "judge" gets the ratings that are too few to halve.
    """
    read = part(pd.concat([readings(corpora, file) for file in LABELLED_REPLIES[half]]), split, half)
    beyond = wider_examples(corpora, split, half, int(2 * failures * WIDER_SHARE), seed)
    pairs, asides = corpora.counter_pairs(split, half), corpora.asides(split, half)
    made = pd.concat([counter_examples(pairs, asides, 2 * failures - len(beyond), seed), beyond])
    spoilt = spoilt_replies(corpora, split, half, int(failures * SPOILT_SHARE), seed)
    tables = [
        answered(read, "model-labelled", sound=read["sound"], specific=read["specific"]),
        made.query("label == 'fails' and kind != 'empty'").assign(sound="unsound", specific="generic"),
        as_examples(spoilt, "sound", "sound", "unsound"),
        _graded(corpora, split, half),
        *(_rated(corpora, split, seed) if half == "judge" else []),
    ]
    table = pd.concat([table.reindex(columns=COLUMNS, fill_value="") for table in tables if len(table)])
    return allowed(corpora, table, split, half, seed)


def allowed(corpora: Corpora, examples: pd.DataFrame, split: str, half: str, seed: int) -> pd.DataFrame:
    """The examples that a half may learn from.

    The half "guide", the checker's, gets no post of the rated replies, which teach the judge. Neither half gets a post
    on which people ranked replies: those only test.
    """
    barred = wider.ranked_posts(corpora)
    if half == "guide":
        barred |= {key for table in _rated(corpora, split, seed) for key in table["key"]}
    leaks = examples["text"].map(corpora.held_out.__contains__) & (split == "train")  # a system may write a test reply
    return examples[~(leaks | examples["key"].isin(barred) | examples["quoted"].isin(barred))].reset_index(drop=True)
