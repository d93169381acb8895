"""The learning rates that the matched arms tried."""

from pathlib import Path

import pandas as pd

from counterspeech.ablations.arms import every_arm
from counterspeech.recipes.rates import TRIALS
from counterspeech.runs import Run

COLUMNS = ["arm", "stage", "key", "learning_rate", "dev_loss", "kept"]


def searched_rates(run: Run, published: Path) -> pd.DataFrame:
    """Each trial of each search: the run's own, or else those in the table `published` for exactly these settings.

    A stage that several arms share is listed under the first.
    """
    shipped = pd.read_csv(published, dtype={"key": str}) if published.is_file() else pd.DataFrame(columns=COLUMNS)
    found: dict[str, pd.DataFrame] = {}
    for arm in every_arm(run):
        if "hippro.rate_factors" in arm.changes and "hippro.rate_seed" not in arm.changes:
            needed = (varied := arm.within(run)).below(arm.replies)
            for stage in (stage for stage in varied.stages if stage in needed):
                key, path = varied.key(stage), varied.locate(stage) / TRIALS
                trials = pd.read_csv(path) if path.is_file() else shipped[shipped["key"] == key]
                if len(trials):
                    found.setdefault(key, trials.assign(arm=arm.name, stage=stage, key=key)[COLUMNS])
    return pd.concat(found.values(), ignore_index=True) if found else pd.DataFrame(columns=COLUMNS)
