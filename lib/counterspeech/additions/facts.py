"""Retrieval from the shipped facts: whom a post is about, what it charges them with, and the facts that answer that.

SSF always returns its nearest sentences, and nearness is mostly the group's name. Here the name is taken out first.
"""

import re
import tomllib
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from counterspeech.additions.sources import CREDIT
from counterspeech.data.text import fold, sentences
from counterspeech.files import CHARGES, FACTS
from counterspeech.models.loading import fast_dtype
from counterspeech.models.similarity import SentenceEncoder

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"  # the one that the three numbers below were chosen for
WORD_SHARE = 0.2
MIN_MATCH = 0.6
MARGIN = 0.1  # by how much a charge may match better that no fact about the group answers
MOST_STATEMENTS, MOST_WORDS = 6, 40  # read of a post, and of a sentence
STEM_LETTERS = 5

# (group, a part of it or "") -> its names, slurs among them. A post is matched with "they" in their place.
_NAMES = {
    ("muslims", ""): r"m[uo]sl[ie]ms?|islam(?:ics?|ists?)?|muzz\w+|mudslimes?|ragheads?",
    ("jews", ""): r"jew(?:s|ish|ry|ess|esses)?|judaism|zionists?|kikes?|yids?",
    (
        "lgbt+",
        "gay",
    ): r"gays?|lesbians?|homos?|homosexual\w*|same.sex|fag(?:g[oi]t)?s?|dykes?|sodomites?|poofs?",
    ("lgbt+", "trans"): r"trans(?:gender\w*|sexual\w*|wom[ae]n|m[ae]n)?|trann(?:y|ies)|non.?binary",
    ("lgbt+", "bisexual"): r"bisexual\w*",
    ("lgbt+", ""): r"lgbt\w*\+?|queers?",
    ("refugees", ""): r"refugees?|syrians|asylum.seekers?|rapefugees?",
    ("immigrants", ""): r"(?:im)?migra(?:nts?|tion)|foreigners?|mexicans|foreign.born|illegals|illegal aliens?",
    ("asian people", "east"): r"chinese|japanese|chinks?|gooks?",
    ("asian people", "south"): r"south asians?|indians|pakistanis?|pakis?|bangladeshis?",
    ("asian people", ""): r"asians?",
    ("people of colour", ""): (
        r"blacks|black(?= (?:people|person|m[ae]n|wom[ae]n|folk|guy|kid|child|race|communit|american|famil|minorit))"
        r"|african(?:.americans?|s)?|afro.\w+|negro(?:e?s)?|nigg(?:er|a)s?|coons?|(?:people|persons?) of colou?r"
        r"|colou?red(?= people)|non.whites?|dark.skinned"
    ),
    ("disabled", "down"): r"(?:(?:people|persons?) with )?down(?:['’]?s)? syndrome|downies|mongoloids?",
    ("disabled", "autism"): r"(?:(?:people|persons?) with )?autis\w+",
    ("disabled", "mind"): r"mentally ill|(?:people|persons?) with mental (?:illness\w*|health \w+)|schizo\w*",
    (
        "disabled",
        "body",
    ): r"physically (?:disabled|challenged)|cripples?|wheelchair users?|(?:blind|deaf)(?= people)",
    ("disabled", "learning"): r"(?:(?:people|persons?) )?with learning d\w+|retards|retarded(?= people)|dyslexi\w+",
    ("disabled", ""): r"(?:mentally )?(?:disabled|handicapped)|(?:(?:people|persons?) with (?:a )?)?disabilit\w+",
    ("women", ""): r"wom[ae]n|females?|girls|ladies|wives",
    ("other", ""): (
        r"roma|romani|gyps(?:y|ies)|travellers|native americans?|christians?|catholics?|hindus?|sikhs?|arabs?"
        r"|whites|(?:white|fat|old|poor|homeless)(?= (?:people|m[ae]n|wom[ae]n))"
    ),
}
# Words that point to a group and are part of the charge, so they stay.
_SIGNS = {
    "muslims": r"[qk]'?[uo]ran|sharia|mosques?|jihad\w*|islami[sz]\w+",
    "jews": r"holocaust|anti.?semit\w+|rothschilds?",
    "immigrants": r"multicultural\w*",
    "women": r"feminis\w+|(?:pay|wage) gap",
}
_KINDS = [*_NAMES, *((group, "") for group in _SIGNS)]
_PEOPLE = r"(?: (?:people|persons?|folks?|community|m[ae]n|wom[ae]n))?"
_MENTION = re.compile(
    r"\b(?:(?:all )?(?:the|these|those|all|an?) )?(?:"
    + "|".join([*(f"({names}){_PEOPLE}" for names in _NAMES.values()), *(f"({signs})" for signs in _SIGNS.values())])
    + r")(?!\w)",
    re.IGNORECASE,
)
_THEM = re.compile(r"(?:\S+ ){0,5}(?:they|them|their|these people)\b|it(?: is|['’]s) an? ", re.IGNORECASE)
_SECOND_VERB = re.compile(r",? and (?=(?:are|is|should|must|can|cannot|can['’]t|do|don['’]t|have|will|need|want) )")
_CLAUSE = re.compile(r"[:;] |(?:,|,? (?:and|because|since|so|but)) (?=(?:they|their|it|we)\b)", re.IGNORECASE)


def content_stems(text: str) -> set[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return {word[:STEM_LETTERS] for word in fold(text).split() if word not in ENGLISH_STOP_WORDS}


def _kind(mention: re.Match[str]) -> tuple[str, str]:
    return _KINDS[(mention.lastindex or 1) - 1]


def attacked(post: str) -> set[str]:
    """The group that the post names first, and one that shares its phrase, as in "Muslim immigrants".

    A sentence that names women and another group mostly casts them as its victims, so the other group counts. If that
    group comes only in a later sentence, either may be meant, and none is given.
    """
    named = list(_MENTION.finditer(post))
    found = [mention for mention in named if _kind(mention)[0] != "women"] or named
    if found and len(sentences(post[named[0].start() : found[0].end()])) > 1:
        return set()
    joined = len(found) > 1 and post[found[0].end() : found[1].start()].strip().lower() in ("", "and", "or", "/")
    return {_kind(mention)[0] for mention in found[: 1 + joined]}


def _parts(text: str, group: str) -> set[str]:
    return {part for own, part in map(_kind, _MENTION.finditer(text)) if own == group and part}


def unnamed(text: str, groups: set[str]) -> str:
    """The text with "they" for each name of these groups."""

    def pronoun(mention: re.Match[str]) -> str:
        return "they" if (mention.lastindex or 1) <= len(_NAMES) and _kind(mention)[0] in groups else mention[0]

    return re.sub(r"\bthey is\b", "they are", re.sub(r"\bthey(?: they)+\b", "they", _MENTION.sub(pronoun, text)))


class Charges:
    """How closely a statement matches each charge of `charges.toml`."""

    def __init__(self, encoder: SentenceEncoder) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        wordings = tomllib.loads(CHARGES.read_text(encoding="utf-8"))
        self.names, self.starts = list(wordings), np.cumsum([0, *map(len, wordings.values())])[:-1]
        self.wordings = encoder.embed([wording for own in wordings.values() for wording in own])
        sums = np.add.reduceat(self.wordings, self.starts)
        self.centres = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        self.words = TfidfVectorizer(analyzer=content_stems, binary=True, norm=None)
        self.rarity = self.words.fit_transform(map(" ".join, wordings.values())).toarray() / self.words.idf_.max()

    def match(self, statements: Sequence[str], vectors: np.ndarray) -> np.ndarray:
        """(statements, charges): the mean of the cosines with the nearest wording and with the wordings' centre,
        mixed with how rare, among the charges, the rarest shared word is."""
        meaning = (np.maximum.reduceat(vectors @ self.wordings.T, self.starts, axis=1) + vectors @ self.centres.T) / 2
        present = self.words.transform(statements).toarray() > 0
        return (1 - WORD_SHARE) * meaning + WORD_SHARE * (present[:, None] * self.rarity).max(2)


@cache
def _charges(_precision: object) -> Charges:
    """Embedding the wordings takes a second, which each call of `respond` would spend again."""
    return Charges(SentenceEncoder(ENCODER))


class FactFinder:
    """Finds the shipped facts that answer a post. A `loaded` encoder is used if it is the right one."""

    def __init__(self, loaded: SentenceEncoder | None = None) -> None:
        self.encoder = encoder = loaded if loaded and loaded.name == ENCODER else SentenceEncoder(ENCODER)
        self.facts, self.charges = pd.read_csv(FACTS, keep_default_na=False).to_dict("records"), _charges(fast_dtype())
        self._meaning = cache(lambda text: encoder.embed([text])[0])

    def _about(self, post: str, groups: set[str]) -> list[dict]:
        """Facts about these groups, but none about another part of one: gay people are not trans people."""
        parts = {group: _parts(post, group) for group in groups}

        def fits(group: str, text: str) -> bool:
            return not parts[group] or not (own := _parts(text, group)) or bool(own & parts[group])

        return [fact for fact in self.facts if fact["group"] in groups and fits(fact["group"], fact["text"])]

    def _statements(self, post: str, groups: set[str]) -> list[str]:
        """The sentences and clauses that speak of the groups, without their names."""
        found: list[str] = []
        for sentence in sentences(post)[:MOST_STATEMENTS]:
            sentence = " ".join(sentence.split()[:MOST_WORDS])
            clauses = [sentence, *_CLAUSE.split(_SECOND_VERB.sub(", they ", sentence))]
            found += [unnamed(part, groups) for part in clauses if _THEM.match(part) or attacked(part) & groups]
        return [part for part in dict.fromkeys(found) if len(part.split()) > 2][:MOST_STATEMENTS]

    def find(self, post: str) -> list[dict[str, str]]:
        """`text` and `source` of the facts that answer the post's charge, then of those that bear on it. Often none."""
        facts = self._about(post, groups := attacked(post))
        if not facts or not (statements := self._statements(post, groups)):
            return []
        vectors = self.encoder.embed(statements)
        match = self.charges.match(statements, vectors)
        answered = np.isin(self.charges.names, [charge for fact in facts for charge in fact["answers"].split()])
        usable = match * (answered & (match >= np.maximum(match.max(1, keepdims=True) - MARGIN, MIN_MATCH)))
        if not usable.any():
            return []
        statement, charge = np.unravel_index(usable.argmax(), usable.shape)
        named, found = {_kind(mention)[1] for mention in _MENTION.finditer(post)} | {""}, []

        def order(fact: dict) -> tuple[bool, float]:
            """A fact about autism comes after one about all disabled people, unless the post names autism."""
            return not _parts(fact["text"], fact["group"]) <= named, -self._meaning(fact["text"]) @ vectors[statement]

        for column in ("answers", "bears_on"):
            own = [fact for fact in facts if self.charges.names[charge] in fact[column].split()]
            found += sorted(own, key=order)
        return [{"text": fact["text"], "source": CREDIT.format(fact["source"])} for fact in found]
