"""A search for a learning rate, inside the stage that trains with it."""

import gc
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any

import pandas as pd

from counterspeech import launch
from counterspeech.errors import Diverged
from counterspeech.evaluation.results import write_csv
from counterspeech.models.prefixes import Prefixed
from counterspeech.models.training import HISTORY
from counterspeech.runs import Run, Variant

TRIALS = "rates.csv"
Recipe = Callable[..., Prefixed]


def _trial(train: Callable[[], object], folder: Path) -> float:
    """The lowest development loss of training in `folder`, or NaN if it diverged. A finished trial is not run again."""
    if not launch.all_see(finished := folder / "scratch" / "finished"):
        finished.parent.mkdir(parents=True, exist_ok=True)
        with suppress(Diverged):
            train()
        gc.collect()  # a model with prefixes refers to itself, and would outlive its trial
        launch.barrier()
        finished.touch()
    if not launch.all_see(folder / HISTORY):
        return float("nan")
    return float(pd.read_csv(folder / HISTORY).query("step > 0")["dev_loss"].min())


def at_best_rate(section: str) -> Callable[[Recipe], Recipe]:
    """Make a recipe train at each of `hippro.rate_factors` times the `section`'s rate, and keep the best prefixes."""

    def searching(recipe: Recipe) -> Recipe:
        @wraps(recipe)
        def search(run: Run, out: Path, *more: Any, **named: Any) -> Prefixed:
            if not (factors := run.settings.hippro.rate_factors):
                return recipe(run, out, *more, **named)
            rate, losses = run.settings.flat()[setting := f"{section}.learning_rate"], {}
            for own in sorted({rate * factor for factor in factors}):
                varied, folder = Variant(run, {setting: own}, own=()), out / "scratch" / str(own)
                losses[own] = _trial(partial(recipe, varied, folder, *more, **named), folder)
            trials = pd.Series(losses, name="dev_loss").rename_axis("learning_rate")
            if trials.isna().all():
                raise Diverged(f"Training diverged at every rate. Lower {setting}, or hippro.rate_factors.")
            best = out / "scratch" / str(trials.idxmin())
            if launch.rank() == 0:
                shutil.copytree(best, out, ignore=shutil.ignore_patterns("scratch"), dirs_exist_ok=True)
            write_csv(trials.reset_index().assign(kept=trials.index == trials.idxmin()), out / TRIALS)
            return Prefixed.load(best)

        return search

    return searching
