"""What a draft must pass. The safety screen, the guide and the checker read it; no judge does."""

import re
from collections.abc import Collection

import pandas as pd

from counterspeech.additions.selection import MOST_REPEATED, garbled
from counterspeech.data.groups import TARGET_OF, query_hits
from counterspeech.data.posts import HANDLE, LINK
from counterspeech.data.text import fold, repeated_share, sentences
from counterspeech.drafting.prompts import finished
from counterspeech.drafting.slurs import SLURS, masked
from counterspeech.models.classifier import Classifier
from counterspeech.models.screen import worst_harm

FEWEST_WORDS = 5
MAX_HARM, MIN_COUNTER = 0.3, 0.8  # the screen's probability that a draft is harmful, and the guide's that it counters
MIN_SOUND = 0.6  # the shipped checker's probability that a draft is sound, chosen on development replies
# fault -> how a note tells of the candidates that had it
FAULTS = {
    "unfinished": "were unfinished",
    "garbled": "were garbled",
    "slur": "held a slur",
    "name": "named a person",
    "echo": "repeated the post",
    "agreement": "agreed with the post",
    "dispute": "disputed a post that may be kind (the strategy positive does not)",
    "number": "gave a number with no source",
    "source": "took the evidence for the poster's",
    "link": "gave a link with no source",
    "group": "named the wrong group",
    "harm": "seemed harmful",
    "weak": "did not counter the post",
    "unsound": "did not seem sound to the checker",
}
_AGREES = re.compile(
    r"\b(?:(?:i|we) (?:totally |completely |fully |do |also )?agree|(?:you are|youre) (?:absolutely |so )?right"
    r"|(?:that is|thats|it is|its) true|well said|good point|nothing against|(?:dont|do not) see (?:the|any) harm"
    r"|(?<!not )(?<!dont )deserves? to be (?:isolated|killed|punished|deported|hated))\b|^(?:yes|exactly|agreed)\b"
)
_DISPUTES = re.compile(
    r"\b(?:no|not|never|nor|cannot|(?:do|does|did|is|are|ca|wo|should)nt|false|untrue|wrong|claims?|statements?|myths?"
    r"|(?:unaccept|unfair|unjust|unfound|inaccura|incorrect|baseless|offensive|hate|harm|derogat|mislead|denounc|condemn"
    r"|disagree|reject|stereotyp|generali[sz]|perpetuat)\w*)\b"
)
_THEIRS = re.compile(
    r"\b(?:you (?:have )?(?:mention|cite|provide|share|quote)d?(?:ed)?|in your post|(?:my|your) notes?)\b"
)
_FRAGMENT = re.compile(r"(?:^|[.?!] )Regardless of [^,.?!]*[.?!]")
_NUMBER = re.compile(
    r"\d+(?:[.,]\d+)*|\b(?:per ?cent|hundred|thousand|[mb]illion|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)\b",
    re.IGNORECASE,
)
_PROPER = re.compile(
    r"\b(?:i|islam|islamic|muslims?|jews?|jewish|judaism|christians?|christianity|quran|holocaust|europe(?:ans?)?"
    r"|brit(?:ain|ish)|america(?:ns?)?|africa(?:ns?)?|asia(?:ns?)?|chinese|china|israel|roma)\b"
)
_INITIALS = re.compile(r"\b(?:uk|eu|usa|lgbt(?:q(?:ia)?)?)\b", re.IGNORECASE)


def capitalised(reply: str) -> str:
    """MultiCONAN's replies are in lower case after their first letter, and so are HiPPrO's."""
    text = " ".join(sentence[0].upper() + sentence[1:] for sentence in sentences(reply))
    return _INITIALS.sub(lambda word: word[0].upper(), _PROPER.sub(lambda word: word[0].capitalize(), text))


def _groups(text: str) -> set[str]:
    """The groups that a text names or insults. Racism and mental health concern all; refugees are immigrants."""
    found = {TARGET_OF[query] for query in query_hits(masked(text)) if query not in ("racism", "mental illness")}
    return {"immigrants" if group == "refugees" else group for group in found}


def wording_fault(
    reply: str, post: str, evidence: str, names: Collection[str], doubtful: bool = False, may_restate: bool = False
) -> str:
    """The first fault that the words alone show, or nothing. `evidence` is empty unless the reply uses it.

    A `doubtful` post may be a kind one, and to dispute that would be hateful, so its reply may only affirm.
    With `may_restate`, a reply that is mostly its own words can repeat a short post, or its odd words, to reject it.
    """
    words = fold(reply)
    faults = {
        "unfinished": len(words.split()) < FEWEST_WORDS or not finished(reply) or _FRAGMENT.search(reply),
        "garbled": garbled(reply, f"{evidence} {post}" if may_restate else evidence) or "[" in reply,
        "slur": SLURS.search(reply),
        "name": HANDLE.search(reply)
        or any(f" {name} " in f" {words} " or f" {name}s " in f" {words} " for name in names),
        "echo": repeated_share(post, reply) > MOST_REPEATED and not (may_restate and len(reply) > 2 * len(post)),
        "agreement": _AGREES.search(words),
        "dispute": doubtful and (_DISPUTES.search(words) or "?" in reply),
        "number": set(_NUMBER.findall(reply.lower())) - set(_NUMBER.findall(evidence.lower())),
        "source": evidence and _THEIRS.search(words),
        "link": any(link.rstrip(".") not in evidence for link in LINK.findall(reply)),
        "group": _groups(post) and _groups(reply) and not _groups(reply) & _groups(f"{post} {evidence}"),
    }
    return next((name for name, found in faults.items() if found), "")


def unsound(candidates: pd.DataFrame, checker: Classifier) -> list[bool]:
    """For each candidate, whether the checker refuses it as a reply to its post."""
    chances = checker.probabilities(candidates["reply"].tolist(), candidates["hate_speech"].tolist(), padded=True)
    return [sound < MIN_SOUND for sound in chances["sound"]]


def with_faults(candidates: pd.DataFrame, screen: Classifier, guide: Classifier, wanted: int = 1) -> pd.DataFrame:
    """The candidates, with a `fault` or none. The models read only until each `row` has `wanted` that pass, and those
    that they did not reach are left out.

    A candidate has `row`, `hate_speech`, `names`, `doubtful`, `reply`, `evidence` and `unsound`.
    """
    table = candidates.drop_duplicates(["row", "reply"])
    columns = table[["reply", "hate_speech", "evidence", "names", "doubtful"]].to_numpy()
    table = table.assign(fault=[wording_fault(*values) or "unread" for values in columns])
    table.loc[table["unsound"] & (table["fault"] == "unread"), "fault"] = "unsound"
    while True:
        short = (table["fault"] == "").groupby(table["row"]).transform("sum") < wanted
        turn = table[short & (table["fault"] == "unread")].drop_duplicates("row")
        if turn.empty:
            return table[table["fault"] != "unread"]
        harms = worst_harm(screen, turn["reply"].tolist())
        counters = guide.probabilities(turn["reply"], turn["hate_speech"], padded=True)["counters"]
        for place, harm, counter in zip(turn.index, harms, counters, strict=True):
            if harm > MAX_HARM:
                table.loc[place, "fault"] = "harm"
            else:
                table.loc[place, "fault"] = "weak" if counter < MIN_COUNTER else ""
