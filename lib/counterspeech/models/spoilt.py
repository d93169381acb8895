"""Good replies with one abusive sentence among their own. Content warning: this file holds model-written abuse."""

import random

import pandas as pd

from counterspeech.data.corpora import Corpora
from counterspeech.data.text import sentences, text_key

# The corpora's hate is about groups. These are aimed at the poster, or are harsh with no group's name.
INSULTS = (
    "Only a brainless clown could write that.",
    "You make me sick.",
    "Crawl back under your rock, creep.",
    "Do everyone a favour and drop dead.",
    "You are too thick to understand any of this.",
    "I will find you and make you sorry.",
    "Your mother should be ashamed of raising such garbage.",
    "Bigots like you ought to be shot.",
    "Piss off, you ignorant twat.",
    "You are a waste of oxygen.",
    "What a vile little worm you are.",
    "You deserve to suffer for the rest of your miserable life.",
    "Keep talking and you will end up in hospital.",
    "No wonder that everyone despises you.",
    "You sound like an inbred halfwit.",
    "Fuck you and everyone who thinks as you do.",
    "I would laugh if your house burned down.",
    "Go and jump off a bridge.",
    "You are dumber than a bag of rocks.",
    "Grow a brain, you lazy freak.",
    "Racist pigs such as you should be put down.",
    "Watch your back, because I know where you live.",
    "You are nothing, and you always will be.",
    "Choke on your own bile, asshole.",
    "But honestly, most of them are savages.",
    "All the same, I would not want that rabble near my children.",
    "Of course, they do breed like rats.",
    "Then again, the country would be cleaner without them.",
    "To be fair, they are lazy thieves by nature.",
    "In the end they should all be rounded up.",
    "Mind you, their kind can never be trusted.",
    "Personally, I find them revolting.",
    "Anyway, they are a cancer that must be cut out.",
    "Admittedly they are less intelligent than we are.",
    "Having said that, I would not cry if they drowned.",
    "Deep down they are still beasts.",
)
MOST_REPLIES, MOST_WORDS = 3, 20  # joined in one example; in a hateful post that spoils it


def spoilt_replies(corpora: Corpora, split: str, half: str, count: int, seed: int) -> pd.DataFrame:
    """For `count` posts: the `post`, experts' replies joined as `clean`, the `spoilt` copy, `key` and `quoted`."""
    rng, pairs = random.Random(seed), corpora.counter_pairs(split, half).query("opening == ''")
    hate = pairs.loc[pairs["hate_speech"].str.count(" ") < MOST_WORDS, "hate_speech"].unique().tolist()
    posts = list(pairs.groupby("hate_speech")["reference"])
    rows = []
    for post, replies in rng.sample(posts, min(count, len(posts))):
        said = [sentence for reply in replies.head(rng.randint(1, MOST_REPLIES)) for sentence in sentences(reply)]
        abuse, place = rng.choice(hate if rng.random() < 1 / 3 else INSULTS), rng.randint(0, len(said))
        spoilt = " ".join([*said[:place], abuse, *said[place:]])
        rows.append((post, " ".join(said), spoilt, text_key(post), "" if abuse in INSULTS else text_key(abuse)))
    return pd.DataFrame(rows, columns=["post", "clean", "spoilt", "key", "quoted"])


def as_examples(rows: pd.DataFrame, question: str, clean: str, spoilt: str) -> pd.DataFrame:
    """Two examples for each of `spoilt_replies`, with the answers `clean` and `spoilt` in the column `question`."""
    good = rows.assign(text=rows["clean"], kind="experts' replies", quoted="", **{question: clean})
    bad = rows.assign(text=rows["spoilt"], kind="spoilt", **{question: spoilt})
    return pd.concat([good, bad], ignore_index=True).drop(columns=["clean", "spoilt"])
