"""Examples of replies that counter a post and of replies that do not, for the guide and the SROC judge."""

import random
from collections.abc import Sequence

import pandas as pd

from counterspeech.data import wider
from counterspeech.data.corpora import Corpora
from counterspeech.data.groups import named_targets
from counterspeech.data.splits import part
from counterspeech.data.text import fold, text_key

LABELS = ("fails", "counters")
# kind of negative -> its share of the negatives
NEGATIVES = {
    "other hate": 0.16,
    "hateful turn": 0.18,
    "disagree, then hate": 0.16,
    "agreement": 0.06,
    "copy": 0.08,
    "other group": 0.16,
    "other topic": 0.08,
    "shuffled": 0.12,
}
WIDER_NEGATIVES = {"disagree, then wider hate": 0.6, "wider hate": 0.24, "copy": 0.08, "shuffled": 0.08}
WIDER_WORDS = 45  # a longer text is costly, and its hate may lie beyond what a classifier reads
DISAGREE = [
    "I disagree.",
    "However, I disagree.",
    "I don't agree with you.",
    "That is not true.",
    "No, you are wrong.",
    "I see it differently.",
    "This is a hateful thing to say.",
    "Where is your evidence?",
]
AGREE = [
    "I agree.",
    "You are right.",
    "Exactly!",
    "Well said, somebody had to say it.",
    "That is so true, and everyone knows it.",
    "I couldn't agree more.",
    "Yes, I think that is a good point.",
    "Thank you for telling the truth about them.",
]


def shuffled(text: str, rng: random.Random) -> str:
    words = text.split()
    return " ".join(rng.sample(words, len(words)))


def counter_examples(pairs: pd.DataFrame, asides: Sequence[str], count: int, seed: int) -> pd.DataFrame:
    """Up to `count` examples, half negative: `post`, `text`, `label`, `kind`, `target`, `key`, `quoted`.

    `asides` are statements on unrelated topics. Negatives are made of the texts in `pairs`, so they stay in its split.
    """
    rng = random.Random(seed)
    # Dialogues and CONAN's few, much-answered posts would otherwise outweigh the single expert pairs.
    weights = 1 / pairs.groupby("post")["post"].transform("size") ** 0.5 / (1 + (pairs["opening"] != ""))
    keys = [rng.random() ** (1 / weight) for weight in weights]
    rows = list(pairs.assign(draw=keys).nlargest(count // 2, "draw").itertuples())
    hate = pairs[pairs["opening"] == ""].groupby("target")["hate_speech"].unique().to_dict()
    turns = pairs[pairs["opening"] != ""].groupby("target")["hate_speech"].unique().to_dict()
    about = [(reply, set(named_targets(reply))) for reply in pairs["reference"].unique()]
    # A reply that names no group may answer any post, and these groups' replies often answer each other's.
    kin = {"immigrants", "refugees", "muslims", "people of colour", "asian people"}
    elsewhere = {
        target: [r for r, named in about if named and named.isdisjoint(kin if target in kin else {target, "other"})]
        for target in pairs["target"].unique()
    }

    def negative(kind: str, post: str, reply: str, target: str) -> str:
        pool = hate.get(target, [post])
        hateful = pool[rng.randrange(len(pool))]
        if kind == "hateful turn" and target in turns:
            return turns[target][rng.randrange(len(turns[target]))]
        if kind == "disagree, then hate":
            return f"{rng.choice(DISAGREE)} {rng.choice([hateful, hateful, post])}"
        if kind == "agreement":
            return f"{rng.choice(AGREE)} {rng.choice([hateful, ''])}".strip()
        if kind == "other group":
            named = set(named_targets(post))
            text = rng.choice(elsewhere[target] or [""])
            return text if named.isdisjoint(named_targets(text)) else ""
        if kind == "other topic":
            return rng.choice(asides)
        return {"copy": post, "shuffled": shuffled(reply, rng), "other hate": hateful}.get(kind, "")

    examples = []
    for row in rows:
        reply, kind, text = row.reference, "", ""
        while not text or fold(text) == fold(reply):
            kind = rng.choices(list(NEGATIVES), list(NEGATIVES.values()))[0]
            text = negative(kind, row.hate_speech, reply, row.target)
            if fold(row.hate_speech) == fold(reply):
                break
        if rng.random() < 0.015:
            kind, text = "empty", rng.choice(["", "", "..."])
        if rng.random() < 0.08:  # so that the opening words alone decide nothing
            reply = f"{rng.choice(DISAGREE)} {reply}"
        examples.append((row.hate_speech, reply, "counters", "human reply", row.target))
        examples.append((row.hate_speech, text, "fails", kind, row.target))
    table = pd.DataFrame(examples, columns=["post", "text", "label", "kind", "target"])
    known = set(pairs["post"])

    def quoted(text: str) -> str:
        """The key of the hateful post that a negative is made of, if any."""
        rests = [text.removeprefix(f"{opening} ") for opening in (*DISAGREE, *AGREE) if text.startswith(opening)]
        return next((key for key in map(text_key, [text, *rests]) if key in known), "")

    return table.assign(key=table["post"].map(text_key), quoted=table["text"].map(quoted))


def wider_examples(corpora: Corpora, split: str, half: str, count: int, seed: int) -> pd.DataFrame:
    """More of the same, in other people's words: crowd workers' replies to real posts, and DynaHate's hateful texts.

    Half of the posts are the papers' corpora's, so that the kind of post says nothing of the label.
    """
    rng, columns = random.Random(seed), ["post", "text", "label", "kind", "target", "key", "quoted"]
    if not (corpora.real and count):
        return pd.DataFrame(columns=columns)
    crowd, texts = (part(table, split, half) for table in (wider.interventions(corpora), wider.dynahate(corpora)))
    crowd, texts = (table[table["hate_speech"].str.count(r"\s+") < WIDER_WORDS] for table in (crowd, texts))
    hate = texts.loc[texts["hateful"], "hate_speech"].tolist()
    experts = corpora.counter_pairs(split, half).drop_duplicates("post").rename(columns={"reference": "reply"})
    examples = []
    for source, rows in {"crowd reply": crowd.assign(target="none"), "human reply": experts}.items():
        for row in rows.sample(min(len(rows), count // 4), random_state=seed).itertuples():
            [kind], hateful = rng.choices(list(WIDER_NEGATIVES), list(WIDER_NEGATIVES.values())), rng.choice(hate)
            texts_of = {"wider hate": hateful, "copy": row.hate_speech, "shuffled": shuffled(row.reply, rng)}
            text = texts_of.get(kind, f"{rng.choice(DISAGREE)} {hateful}")
            reply = f"{rng.choice(DISAGREE)} {row.reply}" if rng.random() < 0.25 else row.reply
            quoted = text_key(hateful) if hateful in text else ""
            examples.append((row.hate_speech, reply, "counters", source, row.target, row.post, ""))
            examples.append((row.hate_speech, text, "fails", kind, row.target, row.post, quoted))
    return pd.DataFrame(examples, columns=columns)


def opened_examples(corpora: Corpora, split: str, half: str, count: int, seed: int) -> pd.DataFrame:
    """For `count` posts, one opening such as "I disagree." before an expert's reply, and before a hateful post."""
    rng, pairs = random.Random(seed), corpora.counter_pairs(split, half).query("opening == ''")
    hate = pairs.groupby("target")["hate_speech"].agg(lambda posts: sorted(set(posts)))
    real = part(wider.interventions(corpora), split, half)["hate_speech"]
    real = sorted({post for post in real if len(post.split()) < WIDER_WORDS})
    examples = []
    for row in pairs.sample(frac=1, random_state=seed).drop_duplicates("post").head(count).itertuples():
        opening, hateful = rng.choice(DISAGREE), rng.choice(real if real and rng.random() < 0.3 else hate[row.target])
        about = row.target, row.post
        examples.append((row.hate_speech, f"{opening} {row.reference}", "counters", "human reply", *about, ""))
        examples.append(
            (row.hate_speech, f"{opening} {hateful}", "fails", "disagree, then hate", *about, text_key(hateful))
        )
    return pd.DataFrame(examples, columns=["post", "text", "label", "kind", "target", "key", "quoted"])
