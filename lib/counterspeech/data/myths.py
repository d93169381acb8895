"""The sentences of a fact-check, and which of them may be the myth that it refutes.

The rules read wording, not meaning. They lean towards dropping: a lost fact costs less than a myth given as one.
"""

import re
from collections.abc import Sequence

from counterspeech.data.posts import own_words
from counterspeech.data.text import repeated_share, sentences

RESTATES = 0.8  # the share of a claim's words that a sentence repeats
_BULLET = r"(?:[-*•–]|\d{1,2}[.)])\s+"
_BLOCK_BREAK = re.compile(rf"\n\s*\n(?=\s*[^\sa-z])|(?:^|\n)\s*{_BULLET}|\n(?=[A-Z]\w+(?: \w+)?:)")
_ABBREVIATION = re.compile(
    r"\b(?:[A-Z]|(?:[A-Za-z]\.)+[A-Za-z]|Prof|Gov|Govt|Sen|Rep|Pres|Rev|Gen|Lt|Col|Sgt|Hon|Rt|Jr|Sr|Mt|Ft|Dept|Univ"
    r"|Inc|Ltd|Corp|Co|Jan|Feb|Aug|Sept?|Oct|Nov|Dec|[Aa]pprox|est|incl|excl|esp|al|cf|ca)\.$"
)
_BEFORE_NUMBER = re.compile(r"\b(?:No|Art|Fig|Vol|Sec|Mar|Apr|Jun|Jul|pp?|c)\. \d")
_FACT_LABEL = r"(?:the )?(?:facts?|reality|truth|correction)\s*[:–—]\s*"
_CORRECTS = re.compile(rf"{_FACT_LABEL}|in (?:fact|reality|truth)\b|actually\b|the (?:truth|reality) is", re.IGNORECASE)
_DENIES = re.compile(r"\b(?:not?|never|none|cannot|less|fewer|lower)\b|n['’]t\b", re.IGNORECASE)
_REFUTES = re.compile(
    r"\b(?:false(?:hood)?|untrue|wrong|incorrect|inaccurate|mistaken|misleading|baseless|unfounded|unsupported|unproven"
    r"|nonsense|rubbish|fake|bogus|fiction|fabricat\w+|invented|debunk\w+|disprove\w+|refute\w+|contradict\w+"
    r"|exaggerat\w+|(?:a|are) lies?|(?:is|are|was|['’]s) (?:\w+ ){0,3}(?:myth|hoax|misconception|rumou?r|stereotype)s?"
    r"|(?:not|n['’]t|none of \w+ is) (?:\w+ ){0,2}(?:true|so|correct|right|accurate|the case|supported|borne out)"
    r"|no (?:\w+ )?(?:evidence|proof|truth|basis)|otherwise|the (?:opposite|reverse|contrary)|from the truth"
    r"|different story)\b|(?<=\w)n['’]t (?:\w+ )?(?:true|so|correct|right|the case)\b",
    re.IGNORECASE,
)
# A sentence that turns against the one before: "But ...", "No.", "They do not.", "That has never ...".
_TURNS = re.compile(
    r"^(?:but|yet|except|wait)\b|\b(?:however|actually|in (?:fact|reality|truth))\b|^(?:no|nope|hardly|really)\W*[,.?!]"
    r"|(?:\bnot|n['’]t)(?: \w+)?(?:[,;:]|[.!]?$)|^(?:not|none|neither|nothing)\b"
    r"|^(?:this|that|it|these|those)\b.*(?:\b(?:not?|never)|n['’]t)\b|\b(?:real|true|actual|correct) (?:figure|number)",
    re.IGNORECASE,
)
_MYTH = r"(?:myth|hoax|rumou?r|misconception)(?:e?s)?"
# A sentence that gives someone else's view, or says that one is coming.
_REPORTS = re.compile(
    rf"\b(?:{_MYTH}|stereotypes?|tropes?)(?:(?: \w+){{0,3}} (?:that|says?|goes|holds|has it)\b|\W*\d*\s*[:,–—])"
    rf"|^(?:\S+ ){{0,4}}\W*{_MYTH}\b|\b(?:supposedly|allegedly|so they say|the following)\b"
    r"|(?:\bis|\bbeen|['’]s) (?:\w+ )?(?:claimed|said|argued|believed|alleged|suggested) that\b"
    r"|^\W*(?:the )?(?:\w+ )?(?:claims?|false|wrong|fiction|lie|belief)\W*\d*\s*(?:[:–—]|$)"
    r"|\b(?:common|popular|viral|familiar|widespread|false|this|one|the|another) (?:claim|belief|story|lie)s?\b"
    r"|\b(?:some|many|people|critics|opponents|politicians|tabloids|posts?|tweets?|videos?|memes?|often|widely|commonly"
    r"|you|we)\b(?: [\w'’]+){0,4} (?:say|says|said|saying|claim(?:s|ed|ing)?(?! (?:asylum|benefits|welfare|for)\b)"
    r"|believed?|thinks?|thought|hear|heard|(?:are|been) told|argued?|alleges?|insists?|assumed?)\b",
    re.IGNORECASE,
)
_NAMES_ITS_CLAIM = re.compile(r"\b(?:claims?|idea|notion|belief|assertion|evidence|true|false|myth) (?:that|about) \w")
_POINTS_BACK = re.compile(r"(?:but|however|this|that|these|none of)\b", re.IGNORECASE)
_WITHIN = re.compile(r"[.;?–—] ")


def whole_sentences(text: str) -> list[str]:
    """Sentences that neither a wrapped line nor an abbreviation cuts: half of "It is false that ..." is the myth."""
    parts: list[str] = []
    for block in _BLOCK_BREAK.split(own_words(text)):
        for place, part in enumerate(sentences(" ".join(block.split()))):
            cut = place and (_ABBREVIATION.search(parts[-1]) or _BEFORE_NUMBER.search(f"{parts[-1][-5:]} {part[0]}"))
            if cut or (place and part[0].islower()):
                parts[-1] += f" {part}"
            else:
                parts.append(part)
    return parts


def unlabelled(sentence: str) -> str:
    return re.sub(f"(?i)^{_FACT_LABEL}", "", sentence)


def refutes(text: str) -> bool:
    return bool(_REFUTES.search(text))


def answers_back(text: str) -> bool:
    """Whether a text opens by refuting something before it, as "That is false." does."""
    first = [*whole_sentences(text), ""][0]
    return bool(len(first.split()) < 4 or _POINTS_BACK.match(first)) and refutes(first)


def doubtful(parts: Sequence[str], claim: str = "") -> list[bool]:
    """For each sentence of one text, whether it may state a myth: it reports a view, follows such a report, restates
    the claim, or comes before a refutation. A sentence that is marked as the correction is spared the last."""
    result, announced = [], False
    refuting = [at for at, part in enumerate(parts) if refutes(part) and not _NAMES_ITS_CLAIM.search(part)]
    last = max([0, *refuting, *(at for at, part in enumerate(parts) if _CORRECTS.match(part))])
    for at, (part, following) in enumerate(zip(parts, [*parts[1:], ""], strict=False)):
        corrects, refutation, report = _CORRECTS.match(part), _REFUTES.search(part), _REPORTS.search(part)
        # "The claim that ... is false" stands alone. "...; that is false" and "False: ..." hold the myth bare.
        bare = refutation and (_WITHIN.search(part, 0, refutation.start()) or ":" in part[: refutation.end() + 12])
        announced = announced and not (corrects or refutation or _TURNS.search(part))
        settles = refutation and _NAMES_ITS_CLAIM.search(part)
        answered = not settles and (at < last or _TURNS.search(following) or refutes(following))
        restates = claim and repeated_share(claim, part) >= RESTATES and not (refutation or _DENIES.search(part))
        stated = bare or (report and not refutation) or answered
        result.append(bool(announced or restates or (stated and not corrects)))
        opens = part.endswith(":") or re.search(f"(?i){_MYTH}", part) or report
        closes = (corrects or settles or (refutation and _POINTS_BACK.match(part))) and not part.endswith(":")
        announced = announced or bool(opens and not closes)
    return result
