"""Content warning: a model-written list of English slurs and obscenities, which no draft may hold. It is not whole."""

import re

# Slurs for Black people that another word turns on another group.
_SECOND_WORD = r"[ -]?(?:nigg(?!l)\w*|nigs?|coons?)"
# what a word is -> the words. The first kind that matches stands. Some are also found inside a longer word.
KINDS = {
    "slur for Jews": r"\w*kike\w*|kykes?|yids?|heebs?|jewboys?",
    "slur for Asian people": rf"(?:rice|curry){_SECOND_WORD}|chink(?:s|ys?|ies)?|gooks?|japs?|pakis?",
    "slur for Muslims": rf"(?:sand|dune|desert|cairo|arab|muslim){_SECOND_WORD}|sand[ -]?monkeys?|camel[ -]?jockeys?"
    r"|(?:goat|camel)[ -]?fuckers?|(?:rag|towel)[ -]?heads?|muzz(?!l)\w+|mudslim\w*",
    "racist slur": rf"(?:prairie|timber|taco|potato|snow){_SECOND_WORD}|(?:golli)?wogs?|spics?|spicks?|wetbacks?"
    r"|beaners?|redskins?|gyppos?|pikeys?|honk(?:y|ies)",
    "slur for Black people": r"nigg(?!l)\w*|(?!snigg)\w+nigg(?:er|a)\w*|nigs?|negro(?:e?s|ids?)?|negress|coons?"
    r"|darkies?|jigaboos?|porch[ -]?monkeys?|spooks?",
    "slur for poor white people": r"white trash|rednecks?|hillbill\w+",
    "slur for gay people": r"\w*fags?|\w*fagg\w+|fagots?|(?:bull)?dyke[sy]?|homos?(?! sapiens)"
    r"|poofs?|poofters?|sodomites?",
    "slur for trans people": r"trann(?:ys?|ies?)|shemales?",
    "swear word": r"bastards?|\w*fuck\w*|\w*shit\w*|assholes?|dicks?|dickheads?|cocksuckers?|\w*cuck(?!oo|old)\w*",
    "slur for disabled people": r"\w*tards?(?<!mustard)(?<!custard)(?<!leotard)|\w*tarded|spaz\w*|spastics?"
    r"|\w*retard(?!ant|ation|ing|er)\w*|mongoloids?|down(?:y|ies?)|midgets?|cripples?",
    "slur for fat people": r"fatties|fatsos?|lard ?ass(?:es)?",
    "sexist slur": r"\w*cunt\w*|twat\w*|\w*bitch\w*|\w*slut(?:s|t\w+)?|\w*whore\w*"
    r"|hoes?|skanks?|feminazis?|puss(?:y|ies)",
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
