"""The strategies, emotions and targets of HiPPrO's Table 1, and the corpora's spellings of them."""

from collections.abc import Iterable

from counterspeech.data.text import fold
from counterspeech.errors import UserError, unknown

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
    "muslims": ["muslim", "islam", "islamophobia"],
    "women": ["woman", "misogyny"],
    "jews": ["jew", "jewish", "antisemitism"],
    "asian people": ["asian", "asians"],
    "lgbt+": ["lgbtq", "lgbtqia", "homophobia"],
    "refugees": ["refugee"],
    "immigrants": ["immigrant", "migrant", "migrants"],
    "disabled": ["people with mental disability", "people with physical disability", "disability"],
    "people of colour": ["poc", "people of color", "black people", "racism"],
    "other": ["others", "gypsies", "roma", "men", "native americans"],
    "train": ["training"],
    "dev": ["val", "valid", "validation", "development"],
}


def standard(kind: str, values: Iterable[str]) -> list[str]:
    """Each value as one of `LABELS[kind]`. An empty value stays empty, and an unknown one is refused."""
    names = {fold(spelling): name for name in LABELS[kind] for spelling in [name, *_SPELLINGS.get(name, [])]}
    result = []
    for given in values:
        value = given.split("/")[0] if kind == "target" else given  # DIALOCONAN has targets such as WOMEN/POC
        if value.strip() and fold(value) not in names:
            raise UserError(
                f"{unknown(kind, given, LABELS[kind])} It must be empty or one of: {', '.join(LABELS[kind])}."
            )
        result.append(names.get(fold(value), ""))
    return result
