"""What the baselines are asked. The wording is our own."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from counterspeech.data.labels import ANY
from counterspeech.models.endpoint import Chat
from counterspeech.models.similarity import SentenceEncoder

Prompter = Callable[[pd.DataFrame], Sequence[str | Chat]]
# For each row, the training rows to show as examples.
Examples = Callable[[pd.DataFrame], list[pd.DataFrame]]
WAYS = {
    "informative": "corrects it with facts",
    "denouncing": "condemns it as hateful",
    "positive": "answers it with empathy and respect",
    "questioning": "challenges it with a question",
}
# The wordings of a request. `way` is from WAYS, and `feeling` is a sentence on the emotion.
REQUESTS = (
    "Hateful comment: {post}\nWrite a short reply that disagrees with this comment and {way}.{feeling}\nReply:",
    "You speak up for people who are attacked online. Someone has posted this: {post}\nDo not repeat the post. "
    "In two or three polite sentences, write an answer that {way}.{feeling}\nReply:",
    "{post}\nThe statement above is prejudiced and unfair. What could you say to its author that defends the people "
    "it attacks, and {way}?{feeling}\nReply:",
)
SHORT_EXAMPLE_WORDS = 60


def _line(text: str) -> str:
    return " ".join(text.split())


def continuing(counter_prompt: str) -> Prompter:
    """RAUCG's input, with no knowledge: the post, then the counter prompt."""
    return lambda posts: [f"{_line(post)} {counter_prompt}" for post in posts["hate_speech"]]


def labelled(posts: pd.DataFrame, attributes: Sequence[str] = ("strategy", "emotion")) -> list[str]:
    """What a tuned model reads: the post, and each of `attributes`."""
    return [
        f"Post: {_line(row['hate_speech'])}\n" + "".join(f"{name}: {row[name]}\n" for name in attributes) + "Reply:"
        for row in posts.to_dict("records")
    ]


def instructing(examples: Examples | None = None, wording: int = 0) -> Prompter:
    """A chat that asks for the row's strategy and emotion, after the same request and its answer for each example."""
    asked = ["hate_speech", "strategy", "emotion"]

    def request_for(post: str, strategy: str, emotion: str) -> dict[str, str]:
        way = WAYS.get(strategy, f"is {strategy}")
        feeling = "" if emotion == ANY else f" Its emotion is {emotion}."
        return {"role": "user", "content": REQUESTS[wording].format(post=_line(post), way=way, feeling=feeling)}

    def chats(posts: pd.DataFrame) -> list[Chat]:
        shown = examples(posts) if examples else [pd.DataFrame(columns=[*asked, "reference"])] * len(posts)
        result: list[Chat] = []
        for row, own in zip(posts[asked].to_numpy(), shown, strict=True):
            turns = []
            for *request, reply in own[[*asked, "reference"]].to_numpy():
                turns += [request_for(*request), {"role": "assistant", "content": _line(reply)}]
            result.append([*turns, request_for(*row)])
        return result

    return chats


def fixed_examples(train: pd.DataFrame, count: int) -> Examples:
    """Few-shot: the first training rows that share the strategy and, where there are any, the emotion. Short first."""
    long = train["reference"].str.count(r"\s+") >= SHORT_EXAMPLE_WORDS

    def pick(strategy: str, emotion: str) -> pd.DataFrame:
        order = np.lexsort([long, train["emotion"] != emotion, train["strategy"] != strategy])
        return train.iloc[order[:count]]

    return lambda posts: [pick(*tone) for tone in posts[["strategy", "emotion"]].to_numpy()]


def nearest_examples(train: pd.DataFrame, encoder: SentenceEncoder, count: int) -> Examples:
    """Retrieval: the training rows of that strategy whose posts are nearest in meaning. The nearest comes last."""
    import faiss

    vectors = encoder.embed(train["hate_speech"].tolist())
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)

    def pick(query: np.ndarray, strategy: str) -> pd.DataFrame:
        allowed = faiss.IDSelectorBatch(np.flatnonzero(train["strategy"] == strategy))
        [found] = index.search(query[None], count, params=faiss.SearchParameters(sel=allowed))[1]
        return train.iloc[found[found >= 0][::-1]]

    return lambda posts: list(map(pick, encoder.embed(posts["hate_speech"].tolist()), posts["strategy"]))
