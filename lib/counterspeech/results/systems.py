"""One system's scores, and its row of `systems.csv`: from its replies in a run, or from the scores that ship."""

from pathlib import Path
from typing import Any

import pandas as pd

from counterspeech import launch
from counterspeech.evaluation import provenance
from counterspeech.evaluation.inputs import count_empty
from counterspeech.evaluation.metrics import BY_AN_LLM, DECLARED
from counterspeech.evaluation.scoring import Scorer, system_scores
from counterspeech.files import read_json, write_json
from counterspeech.models.generation import generate, read_rows
from counterspeech.models.loading import precision_name
from counterspeech.results.store import METRICS, Results
from counterspeech.runs.stages import JUDGE_STAGES, RECORD, SCORING, Stage, study_of, system_of
from counterspeech.runs.store import Run

Scored = tuple[pd.DataFrame, dict[str, Any]]
MADE = "made.json"


def parts_in_use(run: Run) -> set[str]:
    """The judges, and the other models, behind the metrics that the run scores."""
    asked = run.settings.run.metrics or DECLARED
    return {part for metric in DECLARED.values() if metric.name in asked for part in metric.parts}


def scores_stage(run: Run, replies: str) -> str:
    """Declare the stage that holds the scores of the stage `replies`, and return its name."""
    name = replies.replace("replies", "scores", 1)
    judges = [judge for judge in JUDGE_STAGES if judge in parts_in_use(run)]
    run.stages[name] = Stage(name, "10", (*SCORING, "run.metrics"), (replies, *judges), together=True)
    return name


def shipped_scores(run: Run, replies: str) -> Scored | None:
    """The system's scores, if they ship for exactly these replies and metrics. Their judges may be other ones."""
    keys = run.key(replies), provenance.scoring_key(run)
    for about in Results().listed():
        if (about["replies_key"], about["scoring_key"]) == keys:
            return Results().scores(about["study"], about["system"]), about
    return None


def score_system(run: Run, scorer: Scorer, replies: str) -> Scored:
    """Score the stage `replies` on the columns of its study's table whose inputs are there, or on `run.metrics`."""
    stage, columns = scores_stage(run, replies), METRICS[study_of(replies)]

    def score(out: Path) -> None:
        rows = read_rows(run.need(replies))
        metrics = scorer.choose(rows, among=set(columns) & set(run.settings.run.metrics or columns))

        def answers(batch: pd.DataFrame) -> list[dict[str, Any]]:
            scores = scorer.scores(batch, metrics).fillna(dict.fromkeys(BY_AN_LLM, 0.0))  # a refusal does not pay
            return list(scores.to_dict("index").values())

        generate(answers, rows, out, batch_size=1024, label="scoring")
        if launch.rank() == 0:
            write_json(out / MADE, {"precision": precision_name()})

    rows = read_rows(folder := run.make(stage, score))
    about = {"study": study_of(replies), "system": system_of(replies)}
    about |= {"model": (run.model_of(replies) or "-").split("/")[-1]}
    counts = {"n": len(rows), "empty": count_empty(rows["reply"]), **system_scores(rows["reply"].tolist())}
    scores = rows.rename(columns={"id": "item"}).filter(["item", "post", *columns])
    keys = {"key": run.key(stage), "profile": run.label}
    keys |= {"replies_key": run.key(replies), "scoring_key": provenance.scoring_key(run)}
    made = read_json(folder / MADE) if (folder / MADE).is_file() else {}
    made |= {"commit": read_json(folder / RECORD).get("commit", "")}
    return scores, about | counts | keys | provenance.parts_of(run) | made
