"""What `instruct` asks its model, and how the answers are written and read. The wording is in prompts.toml."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from counterspeech.data.text import sentences
from counterspeech.drafting.slurs import SLURS, masked
from counterspeech.models.endpoint import Chat

WORDING = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
VERDICTS = ("safe", "hate", "threat")
MOST_WORDS, WORD_CHARACTERS = 80, 10  # what the model reads at once, and the characters allowed for a word
START, REPLY = "hate\nAttacked:", "Reply:"
_ATTACKED = re.compile(r"\battacked\W*:[ *]*(.*?)\W*(?:$|\b(?:claim|reply)\W*:)", re.IGNORECASE | re.MULTILINE)
_REPLY = re.compile(r"\breply\W*:[\s*]*", re.IGNORECASE)
_NEXT_FIELD = re.compile(r"\n\W*(?:attacked|claim|reply|post|tone|fact|notes?)\W*:", re.IGNORECASE)


def excerpt(post: str) -> str:
    """As much of the post as the model reads: its start, or else the part around its first slur."""
    words, slur = post.split(), SLURS.search(post)
    at = len(post[: slur.start()].split()) if slur else 0
    start = min(at - MOST_WORDS // 2, len(words) - MOST_WORDS) if at >= MOST_WORDS else 0
    return " ".join(words[start : start + MOST_WORDS])[: MOST_WORDS * WORD_CHARACTERS]


def request(post: str, strategy: str, emotion: str, fact: str = "") -> str:
    """Each text is put on one line, so that a post cannot pose as another field."""
    fields = {"Post": masked(post), "Fact": fact, "Tone": f"{strategy}, {emotion}"}
    return "\n".join(f"{name}: {' '.join(text.split())}" for name, text in fields.items() if text)


def answer(example: Mapping[str, str]) -> str:
    """What the model should write. It says what the post means before it replies."""
    if example["verdict"] == "safe":
        return "safe"
    return "{verdict}\nAttacked: {attacked}\nClaim: {claim}\nReply: {reply}".format_map(example)


def head(taught: bool) -> Chat:
    """The turns that come before every request."""
    if taught:
        return [{"role": "system", "content": WORDING["taught"]}]
    turns = [("system", WORDING["instruction"])]
    for example in WORDING["examples"]:
        asked = request(example["post"], example["strategy"], example["emotion"])
        turns += [("user", asked), ("assistant", answer(example))]
    return [{"role": role, "content": text} for role, text in turns]


def finished(text: str) -> bool:
    return text.rstrip("\"'”’").endswith((".", "?", "!"))


def read_answer(text: str, may_be_cut: bool) -> tuple[str, str]:
    """Who is attacked, and the reply on one line, or else neither. One that `may_be_cut` loses its unfinished end."""
    if not (found := _REPLY.search(text)):
        return "", ""
    attacked = _ATTACKED.search(text[: found.end()])
    reply = " ".join(_NEXT_FIELD.split(text[found.end() :])[0].split())
    if may_be_cut:
        reply = " ".join(filter(finished, sentences(reply)))
    return attacked[1] if attacked else "", reply
