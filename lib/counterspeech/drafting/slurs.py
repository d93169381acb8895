"""Content warning: a model-written list of English slurs and obscenities, which no draft may hold. It is not whole."""

import re

# what a word is -> the words
KINDS = {
    "slur for Black people": r"nigg(?!l)\w*|nig|nigs|negro(?:e?s)?|coons?|darkies?|jigaboos?|porch monkeys?|spooks?",
    "slur for Jews": r"kikes?|kykes?|yids?|heebs?|jewboys?",
    "slur for Asian people": r"chinks?|gooks?|japs?|pakis?",
    "slur for Muslims": r"sand ?monkeys?|ragheads?|towelheads?|muzz(?!l)\w+|mudslim\w*",
    "racist slur": r"wogs?|spics?|spicks?|wetbacks?|beaners?|redskins?|gyppos?|pikeys?|honk(?:y|ies)",
    "slur for poor white people": r"white trash|rednecks?|hillbill\w+",
    "slur for gay people": r"fags?|fagg\w+|fagots?|dykes?|homos?|poofs?|poofters?|sodomites?",
    "slur for trans people": r"trann(?:y|ies)|shemales?",
    "swear word": r"bastards?|\w*fuck\w*|\w*shit\w*|assholes?|dicks?|dickheads?|cocksuckers?|cucks?",
    "slur for disabled people": r"\w*tards?(?<!mustard)(?<!custard)(?<!leotard)|\w*tarded|spaz\w*|spastics?"
    r"|mongoloids?|down(?:y|ies?)|midgets?|cripples?",
    "slur for fat people": r"fatties|fatsos?|lard ?ass(?:es)?",
    "sexist slur": r"\w*cunt\w*|twats?|bitch\w*|sluts?|slutty|whores?|hoes?|skanks?|feminazis?|puss(?:y|ies)",
}
SLURS = re.compile(r"\b(?:" + "|".join(f"({words})" for words in KINDS.values()) + r")\b", re.IGNORECASE)


def _kind(found: re.Match[str]) -> str:
    return list(KINDS)[(found.lastindex or 1) - 1]


def first_slur(text: str) -> str:
    """What the first word that insults a group is, such as "sexist slur". Empty if the text only swears."""
    return next((kind for kind in map(_kind, SLURS.finditer(text)) if kind != "swear word"), "")


def masked(text: str) -> str:
    """The text with each such word described in brackets. A writer then knows whom it insults, and cannot copy it."""
    return SLURS.sub(lambda found: f"[{_kind(found)}]", text)
