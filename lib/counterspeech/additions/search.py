"""Beam search on RAUCG's energy, our addition.

With hard tokens, fluency is the language model's log-probability, knowledge is a reward for each word and phrase of
the evidence, and countering is the guide's log-probability. We add a fourth term: the safety screen's.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch

from counterspeech.additions.instructed import Instructed
from counterspeech.additions.wording import Tokens, Wording, prose
from counterspeech.data.groups import named_targets
from counterspeech.models.classifier import Classifier
from counterspeech.models.generation import System
from counterspeech.raucg.primed import Primed
from counterspeech.raucg.repository import NO_EVIDENCE
from counterspeech.settings import Search

TOP_K = 10  # how many of the writer's likeliest tokens a beam tries
STEER_EVERY = 12  # tokens between the guide's and the screen's readings
OFF_TARGET = 0.5  # the share of the rewards for a sentence that does not name the post's group
CHILDREN = 2  # the most that one beam may have: near twins would leave the guide nothing to choose between


@dataclass
class Beam:
    tokens: Tokens = ()
    fluency: float = 0.0
    knowledge: float = 0.0
    counter: float = 0.0  # as of the guide's last reading
    safety: float = 0.0  # and the screen's
    parent: int = 0  # the row, in the last step, of the beam that this one continues

    def score(self) -> float:
        return self.fluency + self.knowledge + self.counter + self.safety

    def energy(self, length: int) -> float:
        """For comparing finished replies: every term per token, the classifiers' as if all were `length` long."""
        return -(self.fluency + self.knowledge) / len(self.tokens) - (self.counter + self.safety) / length


class Branch:
    """The beams that try to keep one sentence in a reply to one post."""

    def __init__(self, post: str, wording: Wording, plan: Search) -> None:
        self.post, self.wording, self.plan = post, wording, plan
        self.beams, self.finished = [Beam()], list[Beam]()

    def extend(self, log_p: np.ndarray, likeliest: np.ndarray, first_row: int, keep: int, last: bool) -> None:
        """Give each beam one more token. The beams' log-probabilities and `likeliest` start at row `first_row`."""
        children: list[Beam] = []
        for row, beam in enumerate(self.beams, first_row):
            options = (
                [self.wording.pieces.index(".")] if last else sorted({*likeliest[row].tolist(), *self.wording.tokens})
            )
            for token, fluency in zip(options, log_p[row, options].tolist(), strict=True):
                if (earned := 0 if last else self.wording.reward(beam.tokens, token)) is not None:
                    terms = beam.fluency + fluency, beam.knowledge + earned, beam.counter, beam.safety
                    children.append(Beam((*beam.tokens, token), *terms, row))
        taken: Counter[int] = Counter()
        most, self.beams = CHILDREN if len(self.beams) > 1 else keep, []
        for child in sorted(children, key=Beam.score, reverse=True):
            if last or (len(child.tokens) >= self.plan.min_tokens and self.wording.ends_sentence(child.tokens)):
                self.finished.append(child)
            elif taken[child.parent] < most:
                taken[child.parent] += 1
                self.beams.append(child)
                if len(self.beams) == keep:
                    break
        if len(self.finished) > self.plan.beams:
            self.beams = []


Tree = list[Branch]  # one post's


def counter_log_probabilities(guide: Classifier, posts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
    """Eq. 6 for texts: log p(counters)."""
    return np.log(guide.probabilities(replies, posts, padded=True)["counters"].to_numpy().clip(min=1e-9))


def _consult(
    guide: Classifier | None, screen: Classifier | None, plan: Search, beams: Sequence[tuple[Branch, Beam]]
) -> None:
    texts = [branch.wording.text(beam.tokens) for branch, beam in beams]
    if plan.counter and guide is not None:
        posts = [branch.post for branch, _ in beams]
        for (_, beam), log_p in zip(beams, counter_log_probabilities(guide, posts, texts), strict=True):
            beam.counter = plan.counter * log_p
    if plan.safety and screen is not None:
        for (_, beam), harmless in zip(beams, screen.probabilities(texts, padded=True)["harmless"], strict=True):
            beam.safety = plan.safety * np.log(max(harmless, 1e-9))


def _grow_all(
    writer: Instructed,
    primed: Primed,
    guide: Classifier | None,
    screen: Classifier | None,
    plan: Search,
    trees: Sequence[Tree],
) -> None:
    """Extend every beam, a token at a time, until all have finished. The classifiers prune every few tokens."""
    unusual = ~torch.tensor(prose(writer.tokenizer), device=primed.last.device)
    tokens, parents = primed.last, torch.zeros_like(primed.last)
    for length in range(1, plan.max_tokens + 1):
        log_p = primed.advance(tokens, parents).log_softmax(-1)
        likeliest = log_p.masked_fill(unusual, -torch.inf).topk(TOP_K).indices
        steering = bool(plan.counter or plan.safety) and length % STEER_EVERY == 0
        for tree, own_log_p, own_likeliest in zip(trees, log_p.cpu().numpy(), likeliest.cpu().numpy(), strict=True):
            row = 0
            for branch in tree:
                rows = len(branch.beams) * (length > 1)
                branch.extend(own_log_p, own_likeliest, row, plan.beams * (1 + steering), length == plan.max_tokens)
                row += rows
        if steering:
            _consult(guide, screen, plan, [(branch, beam) for branch in chain(*trees) for beam in branch.beams])
            for branch in chain(*trees):
                branch.beams = sorted(branch.beams, key=Beam.score, reverse=True)[: plan.beams]
        alive = [[(beam.tokens[-1], beam.parent) for branch in tree for beam in branch.beams] for tree in trees]
        if not (width := max(map(len, alive))):
            break
        if not all(alive):
            unfinished = [place for place, beams in enumerate(alive) if beams]
            trees, alive = [trees[place] for place in unfinished], [alive[place] for place in unfinished]
            primed.keep(unfinished)
        padded = torch.tensor([beams + [(0, 0)] * (width - len(beams)) for beams in alive], device=tokens.device)
        tokens, parents = padded.unbind(-1)


def _shortlist(tree: Tree, plan: Search) -> None:
    """Keep each branch's best finished replies. One that the length limit stopped is a last resort."""
    longest = plan.max_tokens - any(len(b.tokens) < plan.max_tokens for branch in tree for b in branch.finished)
    for branch in tree:
        fitting = (beam for beam in branch.finished if len(beam.tokens) <= longest)
        branch.finished = sorted(fitting, key=lambda beam: beam.energy(plan.min_tokens))[: plan.beams]


def _finalists(tree: Tree, plan: Search) -> pd.DataFrame:
    terms = ["fluency", "knowledge", "counter", "safety"]
    rows = [
        (
            branch.wording.text(beam.tokens),
            place,
            *(getattr(beam, term) for term in terms),
            beam.energy(plan.min_tokens),
        )
        for place, branch in enumerate(tree)
        for beam in branch.finished
    ]
    table = pd.DataFrame(rows, columns=["reply", "branch", *terms, "energy"])
    return table.sort_values("energy", kind="stable", ignore_index=True)


def beam_search(
    writer: Instructed,
    guide: Classifier | None,
    plan: Search,
    posts: Sequence[str],
    wanted: Sequence[Sequence[list[int]]],
    screen: Classifier | None = None,
    pulls: Sequence[Sequence[float]] | None = None,
    shown: Sequence[str] = (),
) -> list[pd.DataFrame]:
    """Each post's finalists, best first. A finalist's `branch` is the run of tokens in `wanted` that it keeps.

    `pulls` scales the knowledge rewards of each run. `shown` holds a sentence of evidence for each post's prompt.
    """
    said = [writer.sentence_tokens(f"{post} {writer.prompt}") for post in posts]
    trees = [
        [
            Branch(post, Wording(writer.tokenizer, plan, tokens, run, writer.preamble, pull), plan)
            for run, pull in zip(runs, own, strict=True)
        ]
        for post, tokens, runs, own in zip(posts, said, wanted, pulls or [[1] * len(r) for r in wanted], strict=True)
    ]
    primed = Primed(writer.model, list(map(writer.context, posts, shown or [""] * len(posts))))
    _grow_all(writer, primed, guide, screen, plan, trees)
    for tree in trees:
        _shortlist(tree, plan)
    _consult(guide, screen, plan, [(branch, beam) for branch in chain(*trees) for beam in branch.finished])
    return [_finalists(tree, plan) for tree in trees]


def on_target(post: str, sentence: str) -> bool:
    """Whether the sentence names a group that the post names. Any sentence will do for a post that names none."""
    groups = set(named_targets(post))
    return not groups or not groups.isdisjoint(named_targets(sentence))


def pulls_of(posts: Sequence[str], evidence: Sequence[Sequence[dict[str, Any]]]) -> list[list[float]]:
    """A small repository often has nothing on the post's group. What it offers then must not drag the reply off."""
    return [
        [1.0 if on_target(post, sentence["text"]) else OFF_TARGET for sentence in own]
        for post, own in zip(posts, evidence, strict=True)
    ]


def sound_only(post: str, found: pd.DataFrame, checker: Classifier | None, least: float) -> pd.DataFrame:
    """The sentences that the checker, if there is one, would accept as a reply to the post."""
    if checker is None:
        return found
    return found[checker.probabilities(found["text"].tolist(), [post] * len(found))["sound"].to_numpy() >= least]


def best_evidence(guide: Classifier | None, posts: pd.DataFrame, count: int) -> list[list[dict[str, Any]]]:
    """`count` sentences of each post's `knowledge`: of the fittest on its target, those that the guide likes best."""
    texts = posts["hate_speech"].tolist()
    found = [
        sorted(knowledge, key=lambda sentence: not on_target(post, sentence["text"]))[: 3 * count] or [NO_EVIDENCE]
        for post, knowledge in zip(texts, posts["knowledge"], strict=True)
    ]
    if guide is not None:
        pairs = [(post, sentence["text"]) for post, own in zip(texts, found, strict=True) for sentence in own]
        log_p = iter(counter_log_probabilities(guide, *zip(*pairs, strict=True)))
        found = [sorted(own, key=lambda _: -next(log_p)) for own in found]
    return [own[:count] for own in found]


def answers(finalists: Sequence[pd.DataFrame], evidence: Sequence[Sequence[dict[str, Any]]]) -> list[dict[str, str]]:
    """Each post's best reply, with the sentence that it grew from."""
    rows = []
    for table, sentences in zip(finalists, evidence, strict=True):
        reply, sentence = (table["reply"][0], sentences[table["branch"][0]]) if len(table) else ("", NO_EVIDENCE)
        rows.append({"reply": reply, "evidence": sentence["text"], "source": sentence["source"]})
    return rows


def _search(
    writer: Instructed, guide: Classifier, plan: Search, posts: pd.DataFrame, screen: Classifier | None
) -> tuple[list[pd.DataFrame], list[list[dict[str, Any]]]]:
    texts = posts["hate_speech"].tolist()
    evidence = best_evidence(guide if plan.counter else None, posts, plan.sentences)
    wanted = [[writer.sentence_tokens(sentence["text"]) for sentence in own] for own in evidence]
    return beam_search(writer, guide, plan, texts, wanted, screen, pulls_of(texts, evidence)), evidence


def searched(
    writer: Instructed, guide: Classifier, plan: Search, posts: pd.DataFrame, screen: Classifier | None = None
) -> pd.DataFrame:
    """Every finalist for posts that have `knowledge`, with its post's `row` (from 0), `evidence` and `source`."""
    tables = [
        table.join(pd.DataFrame(own).rename(columns={"text": "evidence"}), on="branch").assign(row=row)
        for row, (table, own) in enumerate(zip(*_search(writer, guide, plan, posts, screen), strict=True))
    ]
    return pd.concat(tables, ignore_index=True)


def search_system(writer: Instructed, guide: Classifier, plan: Search, screen: Classifier | None = None) -> System:
    """Replies to posts that have `knowledge`."""
    return lambda posts: answers(*_search(writer, guide, plan, posts, screen))


def writer_system(writer: Instructed, plan: Search, screen: Classifier, chooser: Classifier | None = None) -> System:
    """`writer-plain` or, with a guide as `chooser`, `writer-evidence`, whose prompt holds the search's first sentence.

    It has as many beams for a post as the search. No word earns a reward, and the guide reads no reply.
    """
    plan = plan.model_copy(update={"counter": 0.0, "beams": plan.beams * plan.sentences})

    def reply(posts: pd.DataFrame) -> list[dict[str, str]]:
        texts = posts["hate_speech"].tolist()
        evidence = [[NO_EVIDENCE]] * len(texts)
        if chooser is not None:
            evidence = [own[:1] for own in best_evidence(chooser, posts, plan.sentences)]
        shown = [own[0]["text"] for own in evidence]
        wanted = [[writer.sentence_tokens(sentence)] for sentence in shown]  # so its numbers may be written
        return answers(
            beam_search(writer, None, plan, texts, wanted, screen, [[0]] * len(texts), shown=shown), evidence
        )

    return reply
