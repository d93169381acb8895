"""Results on disk, without any text.

`<study>/<system>.csv` holds a row of scores for each post, keyed by hashes. `systems.csv` says what made each file.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from counterspeech import launch
from counterspeech.errors import UserError
from counterspeech.evaluation import provenance
from counterspeech.evaluation.metrics import DECLARED, OF_A_REPLY, OF_A_SYSTEM
from counterspeech.files import PAPER, RESULTS, atomic
from counterspeech.models.generation import ROWS, read_rows
from counterspeech.results.statistics import summarise
from counterspeech.runs import manifest
from counterspeech.runs.stages import CONTROLS, file_name, on_curve, system_of

DIGITS = "%.5g"
SUMMARY = ["study", "system", "metric", "mean", "low", "high", "n"]  # the columns of summary.csv
STUDIES = {"raucg": "RAUCG", "hippro": "HiPPrO"}


def _in_order(places: Mapping[str, int | None]) -> list[str]:
    return [metric for _, metric in sorted((place, metric) for metric, place in places.items() if place is not None)]


# study -> the columns of the paper's main table, then those that we add; and the few that a table leads with
METRICS = {study: _in_order({name: DECLARED[name].studies.get(study) for name in OF_A_REPLY}) for study in STUDIES}
LEADING = {study: _in_order({name: DECLARED[name].leads.get(study) for name in DECLARED}) for study in STUDIES}
YOURS, METHOD, BASELINE, OTHER, CONTROL = "Ours", "Reimplemented methods", "Baselines", "Other systems", "Controls"
ROLES = (YOURS, METHOD, BASELINE, OTHER, CONTROL)  # the groups of rows in a table
METHODS = ("raucg-langevin", "hippro", "hippro-large", "hipo", "hipo-dpo")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Under a launcher, every process calls this, and one writes."""
    if launch.rank() == 0:
        with atomic(path) as scratch:
            table.to_csv(scratch, index=False, float_format=DIGITS, lineterminator="\n")
    launch.barrier()


@contextmanager
def _reading(path: Path) -> Iterator[Path]:
    """Name a file of results that is missing or cut short."""
    try:
        yield path
    except (FileNotFoundError, ValueError):
        remedy = "Delete it if it is there, and repeat the `counterspeech run` command that made this run"
        raise UserError(f"{path} is missing or damaged. {remedy}.") from None


def role_of(system: str, study: str) -> str:
    """One of `ROLES`. A baseline is a system of the paper's main table, on whichever model."""
    name = system.partition(":")[0]
    if name in METHODS:
        return METHOD
    if name in CONTROLS.get(study, ()):
        return CONTROL
    return BASELINE if name in {other.partition(":")[0] for other in paper_figures(study)["system"]} else OTHER


def in_order_of_role(systems: Sequence[str], study: str) -> list[str]:
    """As a table lists them: by `ROLES`, and the paper's own method before its variants."""
    methods = [system for system in METHODS if system in systems]
    others = [system for system in systems if system not in METHODS]
    return sorted([*methods, *others], key=lambda system: ROLES.index(role_of(system, study)))


def measured(scores: pd.DataFrame, study: str) -> list[str]:
    """An ablation's study, such as `raucg-retrieval`, has the metrics of its main table."""
    return [metric for metric in METRICS[study.split("-")[0]] if metric in scores]


def means_of(scores: pd.DataFrame, systems: pd.DataFrame, metrics: Sequence[str], resamples: int) -> pd.DataFrame:
    """`statistics.summarise`'s rows, then those of the metrics that score a whole system, which have no interval."""
    whole = systems.rename_axis("system").reset_index()
    whole = whole.melt(["system", "n"], list(whole.filter(OF_A_SYSTEM)), var_name="metric", value_name="mean")
    return pd.concat([summarise(scores, metrics, resamples=resamples), whole], ignore_index=True)


def paper_figures(study: str) -> pd.DataFrame:
    return pd.read_csv(PAPER / "main.csv").query("study == @study")


@dataclass(frozen=True)
class Results:
    """A folder of results, by default the published one. Each call reads or writes its files anew."""

    folder: Path = RESULTS

    @classmethod
    def of(cls, run: Path) -> "Results":
        """Those of a run folder, which may have none yet."""
        return cls(run / "results")

    @classmethod
    def scored_in(cls, run: Path | None) -> "Results":
        """Those of a run folder that must have scores or, for None, the published ones."""
        if run and not cls.of(run).has("summary"):
            manifest.read(run)
            raise UserError(f"{run} has no scores yet. Run notebook 10 there first.")
        return cls.of(run) if run else cls()

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}.csv").is_file()

    def table(self, name: str, **options: Any) -> pd.DataFrame:
        """`<name>.csv`, read with these options of `pandas.read_csv`."""
        with _reading(self.folder / f"{name}.csv") as path:
            return pd.read_csv(path, **options)

    def summary(self) -> pd.DataFrame:
        return self.table("summary")

    def systems(self) -> pd.DataFrame:
        """The counts and the diversity are numbers. The rest is text, and empty where it is not known."""
        systems = self.table("systems", dtype=str, keep_default_na=False)
        numbers = {name: pd.to_numeric(systems[name]) for name in systems.filter(["n", "empty", *OF_A_SYSTEM])}
        return systems.assign(**numbers)

    def listed(self) -> list[dict[str, Any]]:
        """The rows of `systems`; none if nothing has been scored yet."""
        return self.systems().to_dict("records") if self.has("systems") else []

    def scores(self, study: str, system: str) -> pd.DataFrame:
        return self.table(f"{study}/{file_name(system)}", dtype={"item": str, "post": str})

    def study(self, study: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A study's scores as one long table, and its rows of `systems`."""
        systems = self.systems().query("study == @study").set_index("system")
        return provenance.joined({system: self.scores(study, system) for system in systems.index}, systems)

    def rivals(self, study: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The `study` with each system's `role`, and without the sampler's curve, whose rows repeat one system."""
        scores, systems = self.study(study)
        systems["role"] = [role_of(system, study) for system in systems.index]
        curve = list(filter(on_curve, systems.index))
        return scores[~scores["system"].isin(curve)], systems.drop(curve)

    def scored_rows(self, key: str) -> pd.DataFrame | None:
        """The posts, replies and scores behind the system with this key, if these results' own run scored them."""
        for folder in (self.folder.parent / "stages" / "scores").glob(f"*/*/{key}"):
            with _reading(folder / ROWS):
                return read_rows(folder)
        return None

    def means(self, study: str, resamples: int) -> pd.DataFrame:
        """The study's rows of `summary`, worked out from its scores."""
        scores, systems = self.study(study)
        return means_of(scores, systems, measured(scores, study), resamples).assign(study=study)[SUMMARY]

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        write_csv(table, self.folder / f"{name}.csv")

    def write_scores(self, study: str, system: str, scores: pd.DataFrame) -> None:
        self.write_table(f"{study}/{file_name(system)}", scores)

    def write(
        self,
        scores: Mapping[tuple[str, str], pd.DataFrame],
        systems: Sequence[dict[str, Any]],
        studies: Collection[str] = METRICS,
    ) -> None:
        """Replace the results of `studies`. `scores` maps (study, system) to its `item`, `post` and metric columns."""
        rows = [*(about for about in self.listed() if about["study"] not in studies), *systems]
        launch.barrier()
        for path in [path for study in studies for path in (self.folder / study).glob("*.csv")]:
            if launch.rank() == 0 and (path.parent.name, system_of(path.stem)) not in scores:
                path.unlink(missing_ok=True)
        for (study, system), table in scores.items():
            self.write_scores(study, system, table)
        self.write_table("systems", pd.DataFrame(sorted(rows, key=lambda about: about["study"] not in METRICS)))

    def write_summary(self, resamples: int) -> pd.DataFrame:
        """Write and return the `summary` of every study."""
        studies = self.systems()["study"].unique()
        summary = pd.concat([self.means(study, resamples) for study in studies], ignore_index=True)
        self.write_table("summary", summary)
        return summary
