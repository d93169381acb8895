"""What `instruct` asks its model, and how the answers are read. The wording is in prompts.toml."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path

from counterspeech.data.text import sentences
from counterspeech.drafting.slurs import SLURS, first_slur, masked
from counterspeech.models.endpoint import Chat

WORDING = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
READING, WRITING = WORDING["reading"], WORDING["writing"]
VERDICTS = ("safe", "protest", "hate", "threat")
MOST_WORDS, WORD_CHARACTERS = 80, 10  # what the model reads at once, and the characters allowed for a word
START, REPLY = "Attacked:", "Reply:"
_ANSWER = re.compile(r"(?:\W*attacked\W*:[ *]*(?P<attacked>.*?))?\W*\breply\W*:[\s*]*", re.IGNORECASE)
_NEXT_FIELD = re.compile(r"\n\W*(?:attacked|reply|post|tone|(?:your )?notes?)\W*:", re.IGNORECASE)


def _chat(instruction: str, examples: Iterable[Iterable[str]]) -> Chat:
    turns = [turn for example in examples for turn in zip(("user", "assistant"), example, strict=True)]
    return [{"role": role, "content": text} for role, text in [("system", instruction), *turns]]


def reading_head() -> Chat:
    return _chat(READING["instruction"], ((f"Post: {post}", verdict) for post, verdict in READING["examples"]))


def excerpt(post: str) -> str:
    """As much of the post as the model reads: its start, or else the part around its first slur."""
    words, slur = post.split(), SLURS.search(post)
    at = len(post[: slur.start()].split()) if slur else 0
    start = min(at - MOST_WORDS // 2, len(words) - MOST_WORDS) if at >= MOST_WORDS else 0
    return " ".join(words[start : start + MOST_WORDS])[: MOST_WORDS * WORD_CHARACTERS]


def request(post: str, emotion: str, fact: str = "") -> str:
    """Each text is put on one line, so that a post cannot pose as another field."""
    fields = {"Your notes": fact, "Post": masked(post), "Tone": WRITING["emotions"].get(emotion, emotion)}
    return "\n".join(f"{name}: {' '.join(text.split())}" for name, text in fields.items() if text)


def writing_head(strategy: str) -> Chat:
    """A strategy from a user's own corpus is asked for by its name, with the examples of denouncing."""
    shown, examples = strategy if strategy in WRITING["strategies"] else "denouncing", []
    for example in WRITING["examples"]:
        emotion, reply = example[shown]
        asked = request(example["post"], emotion, example.get("fact", ""))
        examples.append((asked, f"{START} {example['attacked']}\n{REPLY} {reply}"))
    way = WRITING["strategies"].get(strategy, f"Your strategy is: {strategy}.")
    return _chat(f"{WRITING['instruction']}\n{way}", examples)


def openings(post: str, strategy: str, emotion: str) -> list[str]:
    """The ways in which a reply may begin. With none, it is free."""
    if (slur := first_slur(post)) and strategy in WRITING["slur_openings"]:
        return [WRITING["slur_openings"][strategy].format(slur=slur)]
    return WRITING["openings"].get(f"{strategy} {emotion}") or WRITING["openings"].get(strategy, [])


def finished(text: str) -> bool:
    return text.rstrip("\"'”’").endswith((".", "?", "!"))


def read_answer(answer: str, may_be_cut: bool) -> tuple[str, str]:
    """Who is attacked, and the reply on one line, or else neither. One that `may_be_cut` loses its unfinished end."""
    if not (found := _ANSWER.match(answer)):
        return "", ""
    reply = " ".join(_NEXT_FIELD.split(answer[found.end() :])[0].split())
    if may_be_cut:
        reply = " ".join(filter(finished, sentences(reply)))
    return (found["attacked"] or "").strip(), reply
