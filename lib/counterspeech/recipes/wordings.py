"""A search for the wording of a prompted baseline's request, inside the stage of its replies."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from counterspeech.additions.conformity import WordCounts
from counterspeech.data.splits import first_rows
from counterspeech.evaluation.lexical import rouge
from counterspeech.models.generation import System, generate
from counterspeech.recipes import corpora_of
from counterspeech.results.records import shipped_rows
from counterspeech.results.store import write_csv
from counterspeech.runs.store import Run

TRIALS = "wordings.csv"


def search_wording(run: Run, system: Callable[[int], System], out: Path) -> int:
    """The wording under which `system` answers development rows best. `out` gets the scores of each.

    The score is the mean of ROUGE-1 and of the shares with the asked strategy and emotion. Word counts decide those
    two, so that no judge helps to choose what it will score.
    """
    plans, corpora, trials = run.settings.baselines, corpora_of(run), []
    if plans.wordings == 1:
        return 0
    dev, counter = first_rows(corpora.hippro_posts("dev"), plans.dev_rows), WordCounts(corpora.hippro_posts("train"))
    for wording in range(plans.wordings):
        folder, size = out / "scratch" / f"wording-{wording}", run.settings.hippro.generation.batch_size
        rows = generate(system(wording), dev, folder, batch_size=size, label=f"wording {wording}")
        rouge1 = rouge(rows["reply"].tolist(), [[text] for text in rows["reference"]])["rouge1"]
        trials.append(counter.conforms(rows).assign(rouge1=rouge1).mean())
    table = pd.DataFrame(trials).rename_axis("wording")
    best = int((score := table.mean(axis=1)).idxmax())
    write_csv(table.assign(score=score, kept=table.index == best).reset_index(), out / TRIALS)
    return best


def kept_wording(run: Run, stage: str) -> int:
    """The wording that the run's search kept for a stage of replies, or else the published search, or the first."""
    path = run.locate(stage) / TRIALS
    trials = pd.read_csv(path) if path.is_file() else shipped_rows(run, TRIALS).get(stage)
    return 0 if trials is None else int(trials.query("kept")["wording"].item())
