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
from counterspeech.errors import Diverged, UserError
from counterspeech.models.prefixes import Prefixed
from counterspeech.models.training import HISTORY
from counterspeech.results.store import write_csv
from counterspeech.runs.store import Run, Variant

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


def search_rate(run: Run, section: str, train: Callable[[Run, Path], object], out: Path) -> Path:
    """Train at each multiple of the `section`'s rate, and copy the best into `out`. Returns the folder of that trial.

    The multiples are `hippro.rate_factors` or `baselines.rate_factors`. With none, it trains once, in `out` itself.
    """
    values, setting = run.settings.flat(), f"{section}.learning_rate"
    factors = f"{section.split('.')[0]}.rate_factors"
    if not values[factors]:
        train(run, out)
        return out
    losses = {}
    for rate in sorted({values[setting] * factor for factor in values[factors]}):
        varied, folder = Variant(run, {setting: rate}, own=()), out / "scratch" / str(rate)
        losses[rate] = _trial(partial(train, varied, folder), folder)
    trials = pd.Series(losses, name="dev_loss").rename_axis("learning_rate")
    if trials.isna().all():
        raise Diverged(f"Training diverged at every rate. Lower {setting}, or {factors}.")
    best = out / "scratch" / str(trials.idxmin())
    if launch.rank() == 0:
        shutil.copytree(best, out, ignore=shutil.ignore_patterns("scratch"), dirs_exist_ok=True)
    write_csv(trials.reset_index().assign(kept=trials.index == trials.idxmin()), out / TRIALS)
    return best


def _kept_rate(run: Run, out: Path) -> float:
    """The rate that the search kept under `hippro.rate_seed`, for the stage that is being made in `out`."""
    stage, seed = out.parent.relative_to(run.folder / "stages").as_posix(), run.settings.hippro.rate_seed
    searched = Variant(run, {"seed": seed, "hippro.rate_seed": -1}, own={stage, *run.below(stage)})
    if not searched.done(stage):
        raise UserError(
            f"hippro.rate_seed is {seed}, but this run folder has no search for the rate of {stage} under that seed. "
            f"First run the same command with `--set seed={seed} --set hippro.rate_seed=-1` at its end."
        )
    return float(pd.read_csv(searched.locate(stage) / TRIALS).query("kept")["learning_rate"].item())


def at_best_rate(section: str) -> Callable[[Recipe], Recipe]:
    """`search_rate` around a recipe that trains prefixes and returns them, or the rate of an earlier search."""

    def searching(recipe: Recipe) -> Recipe:
        @wraps(recipe)
        def search(run: Run, out: Path, *more: Any, **named: Any) -> Prefixed:
            if not run.settings.hippro.rate_factors:
                return recipe(run, out, *more, **named)
            if run.settings.hippro.rate_seed >= 0:
                kept = {f"{section}.learning_rate": _kept_rate(run, out)}
                return recipe(Variant(run, kept, own=()), out, *more, **named)
            return Prefixed.load(search_rate(run, section, lambda *own: recipe(*own, *more, **named), out))

        return search

    return searching
