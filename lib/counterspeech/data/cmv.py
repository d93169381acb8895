"""ChangeMyView turns as plain text, and the public samples of the forum as debates."""

import html
import json
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field

from counterspeech.data.corpora import Corpora
from counterspeech.data.text import text_key

_MARKUP = [
    (r"(?m)^[ \t]*>.*$", ""),  # a quoted line is the other side's
    (r"(?ms)^[ \t]*_{4,}[ \t]*$.{0,12}Hello, users of CMV.*", ""),  # the moderators' footnote
    (r"\[([^\[\]\n]*)\] ?\((?:[^()\s]|\([^()\s]*\))*\)", r"\1"),
    (r"https?://\S+|www\.\S+", ""),
    (r"(?<![\w/])/?u/[\w-]+", "someone"),
    (r"(?m)^[ \t]*(?:#+|[-*+]|\d+[.)])[ \t]+", ""),
    (r"[*`^\\]|~~|(?<!\w)_+|(?<!_)_+(?!\w)|[∆Δ]|!delta", ""),
    (r"[^\S\n]+", " "),
    (r" ?\n\s*", "\n"),
]


@dataclass
class Debate:
    """A view, the comments that oppose it as (id, text), and what the poster said later in its defence."""

    id: str
    post: str
    comments: list[tuple[str, str]] = field(default_factory=list)
    later: list[str] = field(default_factory=list)


def clean(body: str) -> str:
    """A turn's own words, without quotations, markup, links or user names."""
    text = html.unescape(html.unescape(body))
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)
    return "" if text.strip() in ("[deleted]", "[removed]") else text.strip()


def view(title: str, body: str = "") -> str:
    """A post's text: its title, without the forum's tag, then its body."""
    title = re.sub(r"(?i)\W?\b(?:cmv|change my view)\b[\]):.!,-]*", " ", clean(title)).strip(" -:,")
    return f"{title}{'' if title.endswith(('.', '?', '!')) or not title else '.'}\n{clean(body)}".strip()


def _opponent(turns: list[dict], won_delta: bool) -> str | None:
    """Which of the two alternating authors opposes the post, where the thread shows it."""
    if won_delta:
        return turns[-1]["author_name"]
    for turn in turns:
        if str(turn.get("parent_id")).startswith("t3_"):  # the forum's rules make a direct reply oppose the post
            return turn["author_name"]
    return None


def _sampled_threads(corpora: Corpora) -> Iterator[Debate]:
    titles: dict[str, str] = {}
    for part in ("unlabeled", "gold"):
        lines = corpora.path(f"cmv/controversy-{part}.tsv").read_text(encoding="utf-8").split("\n")
        titles |= {cells[0]: cells[1] for line in lines if len(cells := line.split("\t")) > 1}
    debates: dict[str, Debate] = {}
    seen = set()
    with tarfile.open(corpora.path("cmv/sampled-threads-ah-delta-context3.tar.bz2")) as archive:
        for member in archive:
            if (file := archive.extractfile(member)) is None:
                continue
            turns = [json.loads(line) for line in file]
            link = turns[-1]["link_id"]
            title = turns[0]["title"] or titles.get(link)
            opponent = _opponent(turns, "_delta_" in member.name)
            if not title or opponent is None:
                continue
            debate = debates.setdefault(link, Debate(link, view(title)))
            for turn in turns:
                text = clean(turn["body"])
                if not text or turn["violated_rule"] or turn["name"] in seen or turn["name"] == link:
                    continue
                seen.add(turn["name"])
                if turn["author_name"] != opponent:
                    debate.later.append(text)
                elif turn["ups"] >= 0:
                    debate.comments.append((turn["name"], text))
    yield from debates.values()


def _argument_pairs(corpora: Corpora) -> Iterator[Debate]:
    for post, rows in corpora.table("cmv/argument_pairs.csv").groupby("post", sort=False):
        replies = dict.fromkeys(clean(text) for text in [*rows["positive"], *rows["negative"]])
        yield Debate(
            f"tan_{text_key(post)}", clean(post), [(f"tan_{text_key(text)}", text) for text in replies if text]
        )


def public_debates(corpora: Corpora) -> list[Debate]:
    """The threads of Habernal et al. (2018) and the argument pairs of Tan et al. (2016)."""
    return [debate for debate in (*_sampled_threads(corpora), *_argument_pairs(corpora)) if debate.comments]
