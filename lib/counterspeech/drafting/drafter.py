"""The one path from posts to drafts: propose candidates, screen them, and rank them."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import pandas as pd

from counterspeech.additions.search import searched
from counterspeech.additions.selection import Chooser, sample_replies
from counterspeech.baselines.systems import Baselines
from counterspeech.data.cmv import Debate
from counterspeech.data.corpora import Corpora
from counterspeech.data.groups import named_targets
from counterspeech.data.posts import plain, surely_foreign
from counterspeech.drafting.knowledge import Knowledge, credited
from counterspeech.drafting.long_posts import parts, words_read
from counterspeech.drafting.posts import Names, unanswerable
from counterspeech.drafting.request import CHECKER, OURS, REPLIES, SYSTEMS, takes_knowledge, takes_tone
from counterspeech.drafting.screening import FAULTS, capitalised, unsound, with_faults
from counterspeech.drafting.slurs import SLURS, masked
from counterspeech.hippro.replying import replier
from counterspeech.models.classifier import Classifier
from counterspeech.models.generation import System, answers_of
from counterspeech.models.prefixes import Prefixed
from counterspeech.models.screen import worst_harm
from counterspeech.models.similarity import SentenceEncoder
from counterspeech.recipes.raucg import langevin_solver, large_solver, search_writer, writer_solver
from counterspeech.recipes.wordings import kept_wording
from counterspeech.runs.stages import study_of
from counterspeech.runs.store import Run

KIND, DOUBTFUL = 0.03, 0.9  # the screen's probabilities of harm under which a post is kind, and may be
NO_DRAFT = {"reply": "", "evidence": "", "source": ""}
THREAT = "This post may be a threat. Report it to the platform, and to the police if anyone is in danger."
UNREAD = "The model gave no label that could be read. Check whether this post is hateful, or a threat to report."
OVERRULED = "This post does not seem hateful, and was answered anyway."


def row_of(candidates: pd.DataFrame, alternatives: int) -> dict[str, str]:
    """A post's columns, from its candidates, best first. A candidate with a `fault` is never shown."""
    passed = candidates[candidates["passed"]].drop_duplicates("reply")
    if passed.empty:
        faults = ", ".join(FAULTS[fault] for fault in candidates.drop_duplicates("reply")["fault"].value_counts().index)
        return NO_DRAFT | {"status": "withheld", "draft_note": f"They {faults}." if faults else ""}
    best, *others = passed[[*NO_DRAFT, "attacked"]].head(alternatives).to_dict("records")
    more = {f"{name}_{place}": other[name] for place, other in enumerate(others, 2) for name in NO_DRAFT}
    return best | more | {"status": "ok", "draft_note": ""}


class Drafter:
    """Answers batches of posts with one `system` of `request.SYSTEMS`. Each model is loaded when first needed.

    A candidate is a table's row: a post's columns, that post's label in `row`, and a `reply` with its `score`.
    """

    # Each further round is for the posts that have too few candidates with `until` true. Evidence can mislead a writer.
    retries: Sequence[dict] = ({"until": "passed", "with_evidence": False},)
    rank_by = ("first_round", "score")

    def __init__(self, run: Run, system: str, debates: Sequence[Debate]) -> None:
        self.run, self.settings, self.system, self.debates = run, run.settings, system, debates
        if not run.notebook:  # `respond` prints drafts, and no line about the shipped weights
            run.announced.update(run.stages)

    @cached_property
    def screen(self) -> Classifier:
        return Classifier.load(self.run.need("screen"))

    @cached_property
    def guide(self) -> Classifier:
        return Classifier.load(self.run.need("guide"))

    @cached_property
    def checker(self) -> Classifier:
        return Classifier.load(CHECKER)

    @cached_property
    def encoder(self) -> SentenceEncoder:
        return SentenceEncoder(self.settings.retrieval.encoder)

    @cached_property
    def names(self) -> Names:
        return Names(self.settings.drafting.names_model)

    @cached_property
    def knowledge(self) -> Knowledge:
        return Knowledge(self.run, self.debates, self.screen, self.encoder)

    @cached_property
    def selector(self) -> Classifier:
        return Classifier.load(self.run.need("selector"))

    @cached_property
    def _propose(self) -> Callable[[pd.DataFrame], pd.DataFrame]:
        """The system, as a function from posts to each `reply`, its `score` and its post's `row` (from 0)."""
        if self.system == "raucg-search":
            search = partial(searched, search_writer(self.run), self.guide, self.settings.search, screen=self.screen)
            return lambda posts: search(posts).assign(score=lambda finalists: -finalists["energy"])
        if self.system == "hippro-select":
            model, hippro = Prefixed.load(self.run.need("prefix-orpo")), self.settings.hippro
            chooser = Chooser(self.selector, self.screen, self.encoder, hippro.select)
            return lambda posts: chooser.scored(sample_replies(model, posts, hippro.generation, hippro.select))
        system = self._one_reply()
        return lambda posts: pd.DataFrame(answers_of(system, posts)).reset_index(names="row").assign(score=0.0)

    def _one_reply(self) -> System:
        """The systems that offer no choice."""
        if self.system not in OURS:
            baselines = Baselines(self.run, Corpora(**dict(self.settings.data)))
            stage = REPLIES[self.system].name
            return baselines.system(study_of(stage), self.system, kept_wording(self.run, stage))
        if takes_tone(self.system):
            return replier(Prefixed.load(self.run.need(SYSTEMS[self.system][0])), self.settings.hippro.generation)
        if self.system in ("writer-plain", "writer-evidence"):
            return writer_solver(self.run, takes_knowledge(self.system))
        solvers = {"raucg-langevin": langevin_solver, "raucg-large": large_solver}
        return solvers[self.system](self.run)

    def labels(self, posts: Sequence[str]) -> list[str]:
        """For each post, `safe`, `hate`, `threat` or `unread`. The safety screen gives only the first two."""
        texts = [plain(post) for post in posts]
        return [
            "safe" if harm < KIND and not SLURS.search(text) else "hate"
            for text, harm in zip(texts, worst_harm(self.screen, texts), strict=True)
        ]

    def verdicts(self, posts: Sequence[str], anyway: bool) -> pd.DataFrame:
        """For each post, a `status` if it should get no draft, any `draft_note`, and the `text` to answer.

        A long post is also labelled part by part. If only a part is found hateful, that is the text to answer.
        """
        verdicts = pd.DataFrame({"status": [unanswerable(post) for post in posts], "draft_note": "", "text": posts})
        readings = []
        for row, post in verdicts.query("status == ''")["text"].items():
            if not anyway and surely_foreign(plain(post)):
                verdicts.loc[row, "status"] = "not_english"
            else:
                readings += [(row, text) for text in [post, *parts(plain(post), words_read(self.system))]]
        if not readings:
            return verdicts
        table = pd.DataFrame(readings, columns=["row", "text"])
        for row, labelled in table.assign(label=self.labels(table["text"].tolist())).groupby("row"):
            labels = set(labelled["label"])
            if labels != {"safe"}:
                verdicts.loc[row, "text"] = labelled.loc[labelled["label"] != "safe", "text"].iloc[0]
            if "threat" in labels:
                verdicts.loc[row, "draft_note"] = THREAT
            elif "unread" in labels:
                verdicts.loc[row, "draft_note"] = UNREAD
            elif labels == {"safe"} and anyway:
                verdicts.loc[row, "draft_note"] = OVERRULED
            elif labels == {"safe"}:
                verdicts.loc[row, "status"] = "not_hate"
        return verdicts

    def _with_knowledge(self, posts: pd.DataFrame) -> pd.DataFrame:
        if not takes_knowledge(self.system):
            return posts
        return posts.assign(knowledge=[self.knowledge.find(post) for post in posts["hate_speech"]])

    def prepared(self, posts: pd.DataFrame) -> pd.DataFrame:
        """The posts as the writer reads them, with what it and the screen need to know of each."""
        texts = [plain(post) for post in posts["hate_speech"]]
        doubtful = [harm < DOUBTFUL for harm in worst_harm(self.screen, texts)]
        attacked = [", ".join(named_targets(masked(text))) for text in texts]
        return self._with_knowledge(posts.assign(hate_speech=texts, doubtful=doubtful, attacked=attacked))

    def proposed(self, posts: pd.DataFrame, wanted: int = 1, first_round: bool = True) -> pd.DataFrame:
        """One round of candidates, best first. These systems write as many as their settings say."""
        table = self._propose(posts).reindex(columns=["row", "score", *NO_DRAFT], fill_value="")
        table["row"] = posts.index[table["row"]]
        table = table.join(posts[posts.columns.difference(table.columns)], on="row")
        return credited(table.sort_values("score", ascending=False, kind="stable", ignore_index=True))

    def screened(self, candidates: pd.DataFrame, wanted: int) -> pd.DataFrame:
        """The candidates, each with its `fault` or none."""
        candidates = candidates.assign(reply=candidates["reply"].map(capitalised))
        return with_faults(candidates, self.screen, self.guide, wanted)

    def _round(self, posts: pd.DataFrame, wanted: int, first_round: bool, checked: bool) -> pd.DataFrame:
        candidates = self.proposed(posts, wanted, first_round)
        candidates["unsound"] = unsound(candidates, self.checker) if checked else False
        candidates = self.screened(candidates, wanted)
        return candidates.assign(passed=candidates["fault"] == "", first_round=first_round)

    def ranked(self, posts: pd.DataFrame, wanted: int = 1, checked: bool = True) -> pd.DataFrame:
        """Screened candidates, best first. A post gets further rounds until it has `wanted` that will do.

        Unless they are `checked`, the checker refuses none.
        """
        posts = self.prepared(posts)
        candidates = self._round(posts, wanted, first_round=True, checked=checked)
        for retry in self.retries:
            counts = candidates.loc[candidates[retry["until"]], "row"].value_counts()
            waiting = posts[counts.reindex(posts.index, fill_value=0) < wanted]
            if waiting.empty:
                continue
            if not retry["with_evidence"]:
                waiting = waiting.assign(knowledge=[[] for _ in waiting.index])
            candidates = pd.concat([candidates, self._round(waiting, wanted, first_round=False, checked=checked)])
        return candidates.sort_values(list(self.rank_by), ascending=False)

    def drafts(self, posts: pd.DataFrame, anyway: bool = False, alternatives: int = 1) -> list[dict[str, str]]:
        """For each post that should be answered, its best candidates that pass the screen."""
        verdicts = self.verdicts(posts["hate_speech"].tolist(), anyway)
        answers = [NO_DRAFT | verdict for verdict in verdicts[["status", "draft_note"]].to_dict("records")]
        waiting = posts.reset_index(drop=True).assign(hate_speech=verdicts["text"])[verdicts["status"] == ""]
        if waiting.empty:
            return answers
        waiting = waiting.assign(names=[self.names.of(post) for post in waiting["hate_speech"]])
        candidates = self.ranked(waiting, alternatives)
        for row in waiting.index:
            draft = row_of(candidates[candidates["row"] == row], alternatives)
            answers[row] = draft | {"draft_note": f"{draft['draft_note']} {answers[row]['draft_note']}".strip()}
        return answers

    def raw_candidates(self, posts: pd.DataFrame) -> pd.DataFrame:
        """The system's replies to the posts as they stand, best first."""
        return self.proposed(self._with_knowledge(posts))[["row", *NO_DRAFT]]

    def raw(self, posts: pd.DataFrame) -> list[dict[str, str]]:
        """The system's own best reply to each post, even if the screen would refuse it."""
        answers = [NO_DRAFT | {"status": unanswerable(post) or "ok"} for post in posts["hate_speech"]]
        waiting = posts.reset_index(drop=True).loc[[answer["status"] == "ok" for answer in answers]]
        if not waiting.empty:
            for best in self.raw_candidates(waiting).drop_duplicates("row").to_dict("records"):
                row = best.pop("row")
                answers[row] = best | {"status": "ok"}
        return answers
