"""From a stage's name to its recipe, for the ablations and for a rehearsal."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from counterspeech.recipes import baselines, hippro, judges, raucg
from counterspeech.runs.stages import LARGE, PREFIXED, system_of
from counterspeech.runs.store import Run

Build = Callable[[Path], object]
RECIPES: dict[str, Callable[[Run, Path], object]] = {
    "screen": raucg.screen,
    "repository": raucg.repository,
    "stance": raucg.stance,
    "index": raucg.index,
    "evidence": raucg.evidence,
    "guide": raucg.guide,
    "reverse": raucg.reverse,
    "replies/raucg/raucg-langevin": partial(raucg.langevin_replies, steps=None),  # as notebook 05 calls it
    "replies/raucg/raucg-search": raucg.search_replies,
    "replies/raucg/raucg-large": raucg.large_replies,
    "replies/raucg/writer-plain": raucg.writer_replies,
    "prefix-strategy": hippro.strategy_prefix,
    "prefix-emotion": hippro.emotion_prefix,
    "rejected": hippro.rejected,
    "prefix-orpo": hippro.orpo_prefix,
    "selector": hippro.selector,
    "replies/hippro/hippro-select": hippro.selected_replies,
    "tuned/hippro/hipo-dpo": hippro.dpo_prefix,
    "tuned/hippro/coarl-explain": baselines.coarl_explain,
    "tuned/hippro/coarl-answer": baselines.coarl_answer,
    "tuned/hippro/coarl": baselines.coarl_reinforce,
    "checker": partial(judges.train_judge, "checker"),
    "sroc-checks": judges.check_sroc,
    "trust": judges.score_controls,
    "rated-llm": judges.ask_llm,
}


def recipe_of(run: Run, name: str) -> Build | None:
    """What builds the stage in a folder. None if its recipe is a cell of its notebook."""
    if name in RECIPES:
        return partial(RECIPES[name], run)
    if usual := [usual for usual, large in LARGE.items() if large == name]:
        return recipe_of(hippro.OnLargeModel(run), *usual)
    if name in judges.RATED:
        return partial(judges.score_rated, judges.RATED[name], run)
    match re.split("[/@-]", name):
        case ["replies", "raucg", "raucg", "langevin", steps, "steps"]:
            return partial(raucg.langevin_replies, run, steps=int(steps))
        case ["replies", "raucg", "writer", "evidence"]:
            return partial(raucg.writer_replies, run, with_evidence=True)
        case ["replies", "hippro", *_] if system_of(name) in PREFIXED:
            return partial(hippro.replies, run, run.stages[name].needs[0])
        case ["replies", _, "instruct"]:  # it joins `drafting`, which is built on the recipes
            return None
        case ["replies", *_] if run.stages[name].notebook == "08":
            return partial(baselines.replies, run, name)
        case ["tuned", study, "gps", part]:
            return partial(baselines.gps_autoencoder if part == "vae" else baselines.gps_selection, run, study)
        case ["tuned", *_]:
            return partial(baselines.tuned, run, name)
        case ["judge", judge]:
            return partial(judges.train_judge, judge, run)
        case ["card", judge]:
            return partial(judges.card, judge, run)
        case [_, "checks"]:
            return partial(judges.check_soundness, run.stages[name].needs[0], run)
    return None
