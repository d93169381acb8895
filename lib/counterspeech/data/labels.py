"""The strategies, emotions and targets of HiPPrO's Table 1, and the corpora's spellings of them."""

from collections.abc import Iterable

from counterspeech.data.text import fold
from counterspeech.errors import unknown

STRATEGIES = ("informative", "denouncing", "positive", "questioning")
EMOTIONS = ("anger", "disgust", "joy", "sadness", "surprise")
TARGETS = (
    "muslims",
    "women",
    "lgbt+",
    "jews",
    "refugees",
    "asian people",
    "immigrants",
    "disabled",
    "people of colour",
    "other",
)
LABELS = {"strategy": STRATEGIES, "emotion": EMOTIONS, "target": TARGETS, "split": ("train", "dev", "test")}

_SPELLINGS = {
    "sadness": ["sad"],
    "muslims": ["muslim", "islamophobia"],
    "lgbt+": ["lgbtq", "lgbtqia"],
    "refugees": ["refugee"],
    "immigrants": ["migrants"],
    "disabled": ["people with mental disability", "people with physical disability", "disability"],
    "people of colour": ["poc", "people of color", "black people"],
    "other": ["others", "gypsies", "men", "native americans"],
    "train": ["training"],
    "dev": ["val", "valid", "validation", "development"],
}


def standard(kind: str, values: Iterable[str]) -> list[str]:
    """Each value as one of `LABELS[kind]`. An empty value stays empty, and an unknown one is refused."""
    names = {fold(spelling): name for name in LABELS[kind] for spelling in [name, *_SPELLINGS.get(name, [])]}
    result = []
    for value in values:
        if value.strip() and fold(value) not in names:
            raise unknown(kind, value, LABELS[kind])
        result.append(names.get(fold(value), ""))
    return result
