"""An arm's replies, by the recipes that notebooks 01 to 08 call, and its scores."""

import gc
from collections.abc import Sequence
from pathlib import Path

from counterspeech.ablations.arms import MAIN_ROWS, Arm, every_arm
from counterspeech.evaluation.scoring import Scorer
from counterspeech.recipes import corpora_of
from counterspeech.recipes.by_stage import recipe_of
from counterspeech.results.store import Results
from counterspeech.results.systems import Scored, score_system, scores_stage, shipped_scores
from counterspeech.runs.store import Run, Variant


class Maker:
    """Makes a stage of `run`, after those of the variant's own that it needs."""

    def __init__(self, run: Variant) -> None:
        self.run = run
        self.builders = {name: build for name in run.stages if (build := recipe_of(run, name))}

    def make(self, name: str) -> Path:
        if name in self.run.inherited:
            return self.run.need(name)
        for need in self.run.stages[name].needs:
            self.make(need)
        if self.run.todo(name):
            gc.collect()  # a model with prefixes refers to itself, so the last stage's may still be in memory
        return self.run.make(name, self.builders[name])


def score_arms(run: Run, asked: Sequence[Arm]) -> dict[tuple[str, str], Scored]:
    """Make and score the arms that are asked for. Any other keeps its row in this run, or else its published one."""
    scorer, rows = Scorer(run), dict[tuple[str, str], Scored]()
    earlier = {(about["study"], about["system"]) for about in Results.of(run.folder).listed()}
    for arm in sorted(every_arm(run), key=lambda arm: arm.name in MAIN_ROWS):
        varied, name = arm.within(run), (arm.study, arm.name)
        if arm in asked and corpora_of(varied).raucg_posts().empty:
            print(f"{arm.name}: not run, as no test post is about that target.")
        elif arm in asked:
            Maker(varied).make(arm.replies)
            rows[name] = score_system(varied, scorer, arm.replies)
        elif arm.name in MAIN_ROWS and all(study != arm.study for study, _ in rows):
            continue  # it is the main table's row, and has no other arm to be compared with
        elif (name in earlier or arm.name in MAIN_ROWS) and varied.done(scores_stage(varied, arm.replies)):
            rows[name] = score_system(varied, scorer, arm.replies)
        elif published := shipped_scores(varied, arm.replies):
            print(f"{arm.name}: not asked for, so its published scores stand in.")
            rows[name] = published
    return rows
