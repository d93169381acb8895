"""Words that name each target group. They are the queries of RAUCG's Appendix A."""

import re
from collections import Counter

# target -> query -> the words that match it
QUERIES: dict[str, dict[str, str]] = {
    "muslims": {
        "muslims": "muslims?",
        "islam": r"islam\w*|[qk]'?[uo]ran|sharia",
        "veil": r"hijab\w*|bur[qk]as?|mosques?",
    },
    "women": {
        "women": "wom[ae]n|females?|girls?",
        "feminism": r"feminis\w+",
        "sexism": r"sexis\w+|misogyn\w+|wage gap",
    },
    "lgbt+": {
        "gay": r"gays?|lesbians?|homosexual\w*|homophob\w+",
        "lgbt": r"lgbt\w*|queer|bisexual\w*|same.sex",
        "transgender": r"trans|transgender\w*|transsexual\w*|transphob\w+",
    },
    "jews": {"jews": "jews?|jewish|judaism", "antisemitism": r"anti.?semit\w+|holocaust", "zionism": r"zionis\w+"},
    "refugees": {"refugees": "refugees?", "asylum": "asylum"},
    "asian people": {"asians": "asians?|chinese"},
    "immigrants": {
        "immigrants": "(?:im)?migrants?|foreigners?",
        "immigration": r"(?:im)?migration|deport\w*",
        "multiculturalism": r"multicultural\w*|xenophob\w+",
    },
    "disabled": {
        "disability": r"disabled|disabilit\w+|handicap\w*|wheelchairs?|deaf",
        "autism": r"autis\w+|down'?s? syndrome",
        "mental illness": r"mental(?:ly)? (?:ill\w*|health)",
    },
    "people of colour": {
        "black people": r"blacks|black (?:people|person|m[ae]n|folks?|lives|communit\w+|americans?)|africans?",
        "racism": "racis[mt]s?|racial(?:ly)?",
        "skin colour": "(?:people|person) of colou?r|skin colou?r|slavery",
    },
    "other": {
        "roma": "roma|romani|gyps(?:y|ies)|travellers",
        "indigenous": "native americans?|indigenous",
        "weight": r"fat|obes\w+|overweight",
        "poverty": "homeless(?:ness)?|poor people|elderly",
    },
}
TARGET_OF = {query: target for target, queries in QUERIES.items() for query in queries}
_NAMES = list(TARGET_OF)
_ANY = re.compile(r"\b(?:" + "|".join(f"({QUERIES[TARGET_OF[name]][name]})" for name in _NAMES) + r")\b", re.IGNORECASE)


def query_hits(text: str) -> Counter[str]:
    """How often the text matches each query."""
    return Counter(_NAMES[(match.lastindex or 1) - 1] for match in _ANY.finditer(text))


def named_targets(text: str) -> list[str]:
    """The targets that the text names, the most often named first."""
    return [target for target, _ in Counter(TARGET_OF[query] for query in query_hits(text).elements()).most_common()]
