"""The papers' claims, as `data/paper/claims.toml` lists them, and the size that each paper gives for them."""

import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import pandas as pd

from counterspeech.evaluation.metrics import DECLARED, LOWER_IS_BETTER
from counterspeech.files import PAPER
from counterspeech.results.findings import REPEATS, Findings
from counterspeech.results.store import paper_figures
from counterspeech.settings import Settings, load_settings

ROUNDING = 0.0011  # a lead of .001 between figures of three decimals may be none at all
# A share of replies has one unit, whichever judge counts it.
OTHER_SCALE = {name for name, metric in DECLARED.items() if metric.not_comparable and metric.kind == "amount"}


@cache
def paper_table(study: str) -> pd.DataFrame:
    """A paper's main table: systems by metrics."""
    return paper_figures(study).pivot_table("value", "system", "metric")


def paper_lead(study: str, system: str, rivals: Sequence[str], metric: str) -> float:
    """How much better `system` is than the best rival in the paper's main table; NaN if the table lacks one of them."""
    table = paper_table(study)
    if metric not in table:
        return math.nan
    scores = table[metric] * (-1 if metric in LOWER_IS_BETTER else 1)
    scores = scores.combine_first(scores.groupby(scores.index.str.replace(REPEATS, "", regex=True)).mean())
    return float(scores.get(system, math.nan) - scores.reindex(rivals).max(skipna=False))


@dataclass(frozen=True)
class Claim:
    """One claim. The head of `claims.toml` explains the fields."""

    paper: str
    section: str
    says: str
    central: str = ""
    label: str = ""
    primary: bool = False
    study: str = ""
    system: str = ""
    rivals: Sequence[str] = ()
    metric: str = ""
    paper_system: str = ""
    paper_rivals: Sequence[str] = ()
    confounds: Sequence[str] = ()
    seeds: Sequence[str] = ()
    averaged: bool = False
    tie: float = 0
    printed: str = ""
    check: str = ""
    untested: str = ""
    judge: str = ""

    @property
    def reported(self) -> float:
        """The lead in the paper's main table, or NaN."""
        if not (self.paper_system or self.study == self.paper.lower()) or self.untested:
            return math.nan
        rivals = self.paper_rivals or self.rivals
        return paper_lead(self.paper.lower(), self.paper_system or self.system, rivals, self.metric)

    @property
    def effect(self) -> float:
        """`reported`, where it is a lead that our interval could rule out; otherwise only its direction is tested."""
        return self.reported if self.metric not in OTHER_SCALE and self.reported > ROUNDING else math.nan


@cache
def _file() -> dict:
    return tomllib.loads((PAPER / "claims.toml").read_text(encoding="utf-8"))


def read_claims() -> list[Claim]:
    """Every claim in the file's order. An entry with `metrics` gives a claim for each."""
    claims, groups = [], _file()["groups"]
    for paper, entries in _file()["claims"].items():
        for entry in entries:
            fields = {name: value for name, value in entry.items() if name != "metrics"}
            for name in {"rivals", "paper_rivals"} & set(fields):
                fields[name] = [system for named in fields[name] for system in groups.get(named, [named])]
            claim = Claim(paper, **fields)
            metrics = entry.get("metrics", [claim.metric])
            claims += [replace(claim, metric=metric, says=claim.says.format(metric=metric)) for metric in metrics]
    return claims


def preferred(claim: Claim, ours: Findings) -> Claim:
    """The claim, moved to the study with seeds if that has scored all its systems under every seed.

    If the study lacks the rivals, an `averaged` claim still takes the mean of the method's seeds.
    """
    study, seeds, named = (_file()["seeded"][part] for part in ("study", "seeds", "arms"))
    arms = {name: arm for name, arm in named.items() if all(ours.ran(study, arm + seed) for seed in seeds)}
    if not (claim.study and claim.rivals and claim.system in arms):
        return claim
    moved = replace(claim, system=arms[claim.system], seeds=seeds, paper_system=claim.paper_system or claim.system)
    moved = replace(moved, paper_rivals=claim.paper_rivals or claim.rivals)
    if set(claim.rivals) <= set(arms):
        return replace(moved, study=study, rivals=[arms[name] for name in claim.rivals], confounds=())
    return replace(moved, study=f"{study}+{claim.study}") if claim.averaged else claim


def confounds_of(settings: Settings) -> pd.DataFrame:
    """The confounds that a run has: a row for each setting in which it departs from the `paper` profile."""
    here, paper, rows = settings.flat(), load_settings("paper").flat(), []
    for name, own in _file()["confounds"].items():
        departures = [(key, here[key], paper[key]) for key in own["settings"] if here[key] != paper[key]]
        if own.get("alike") and len({here[key] for key in own["settings"]}) == 1:
            continue
        rows += [(name, own["says"], *row) for row in (departures if own["settings"] else [("", "", "")])]
    return pd.DataFrame(rows, columns=["confound", "says", "setting", "here", "paper profile"])
