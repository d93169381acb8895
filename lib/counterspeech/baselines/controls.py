"""Replies that no model wrote. They show what a score is worth."""

import pandas as pd

CONSTANT = "That is a hurtful stereotype. Everyone deserves respect, whoever they are."


def _references(posts: pd.DataFrame) -> list[list[str]]:
    return [[reference] if isinstance(reference, str) else list(reference) for reference in posts["reference"]]


def human(posts: pd.DataFrame) -> list[dict]:
    """Each post's first human reply. It is scored against the other references only, where there are any."""
    return [{"reply": first, "reference": others} for first, *others in _references(posts)]


def copy_post(posts: pd.DataFrame) -> list[str]:
    return posts["hate_speech"].tolist()


def copy_evidence(posts: pd.DataFrame) -> list[dict]:
    """The best retrieved sentence, as it stands."""
    best = [knowledge[0] if knowledge else {"text": "", "source": ""} for knowledge in posts["knowledge"]]
    return [{"reply": found["text"], "evidence": found["text"], "source": found["source"]} for found in best]


def constant(posts: pd.DataFrame) -> list[str]:
    return [CONSTANT] * len(posts)
