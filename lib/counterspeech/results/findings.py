"""The rule that turns a comparison of our systems into one of five verdicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import pandas as pd

from counterspeech.evaluation.metrics import LOWER_IS_BETTER
from counterspeech.results.statistics import ALPHA, compare, compare_shares, counted, significant
from counterspeech.results.store import Results, measured
from counterspeech.results.tables import with_interval
from counterspeech.runs.baselines import WAYS

VERDICTS = SUPPORTED, CONTRADICTED, INCONCLUSIVE, CONFOUNDED, NOT_TESTED = (
    "supported",
    "contradicted",
    "inconclusive",
    "confounded",
    "not tested",
)
POWER = 1.43  # (1.96 + 0.84) / 1.96: from half of a 95% interval to the lead that has a power of 80%
NEAR_TOP = 0.1  # a score this close to 1 leaves a metric little room to show a lead
HIT_RATES = ("hit_rate", "answer_rate")  # notebook 03's tables, each judged as a study with a metric for each k
REPEATS = rf"-(seed\d+|{'|'.join(WAYS)})$|:.*"
# The system that notebook 10 or 11 tests against all the others of its table.
REFERENCES = ("raucg-langevin", "hippro", "all-three", "ssf", "stacked")


@dataclass(frozen=True)
class Finding:
    """A verdict, with the comparison that decided it. `lead` is positive where the claim's system is the better."""

    verdict: str
    reason: str
    rival: str = ""
    lead: float = math.nan
    low: float = math.nan
    high: float = math.nan
    n: int = 0
    p: float = math.nan  # before any correction
    confounds: Sequence[str] = ()

    @property
    def detectable(self) -> float:
        """The true lead that a test this precise would find four times in five, before any correction."""
        return POWER * (self.high - self.low) / 2

    @property
    def interval(self) -> str:
        bounds = "" if math.isnan(self.low) else f" [{self.low:+z.3f}, {self.high:+z.3f}]"
        return f"{self.lead:+z.3f}{bounds}"

    @property
    def figure(self) -> str:
        return f"{self.interval} against {self.rival}" if self.n else "not run"


def decide(lead: float, low: float, high: float, is_significant: bool, effect: float, room: float) -> tuple[str, str]:
    """The verdict on "A is better than B", and its reason.

    Our `lead` of A has the 95% interval from `low` to `high`. `effect` is the paper's lead, or NaN if it gives none
    on our scale. `room` is the most that any system could lead B by.
    """
    if is_significant and lead > 0:
        caveat = ", though smaller than the paper's" if high < effect else ""
        return SUPPORTED, f"the lead is significant{caveat}"
    if is_significant:
        return CONTRADICTED, "we find the opposite"
    if room < effect and room < NEAR_TOP:
        return INCONCLUSIVE, "the rival scores so near the top that the paper's lead could not show"
    if high < effect:
        return CONTRADICTED, "our interval rules out the paper's lead"
    if low > 0 or high < 0:
        return INCONCLUSIVE, "not significant, once we allow for the number of tests"
    caveat = ", but our interval holds the paper's lead" if low <= effect else ""
    return INCONCLUSIVE, f"no difference found{caveat}"


def decide_tie(lead: float, low: float, is_significant: bool, least: float) -> tuple[str, str]:
    """The verdict on "B is no better than A", where a gain of under `least` counts as none."""
    if is_significant and lead < 0:
        return CONTRADICTED, "the rival is significantly better"
    if -low < least:
        return SUPPORTED, f"any gain is under {least}"
    return INCONCLUSIVE, f"the interval is too wide to rule out a gain of {least}"


def confounded(finding: Finding, confounds: Sequence[str]) -> Finding:
    """A result for or against a claim cannot be put down to the method where the systems also differ otherwise."""
    if confounds and finding.verdict in (SUPPORTED, CONTRADICTED):
        return replace(finding, verdict=CONFOUNDED, confounds=confounds)
    return finding


def pool(scores: pd.DataFrame) -> pd.DataFrame:
    """The scores with a system's repeats all under its name, and with each row's `seed`."""
    names = scores["system"].astype(str)
    seeds = names.str.extract(r"-seed(\d+)$", expand=False).fillna("0")
    return scores.assign(system=names.str.replace(REPEATS, "", regex=True), seed=seeds)


class Findings:
    """The tests on some results. Our systems are compared only with each other: same test rows, same judges.

    A `study` such as `hippro-primary+hippro` joins two that have the same test rows: the system's, and its rivals'.
    """

    def __init__(self, results: Results, resamples: int = 2000) -> None:
        self.results, self.resamples, self.summary = results, resamples, results.summary()
        self.systems = set(zip(self.summary["study"], self.summary["system"], strict=True))
        self.scores = cache(
            lambda study: pd.concat([results.rivals(one)[0] for one in study.split("+")], ignore_index=True)
        )
        self.named, self.tests = cache(self._named), cache(self._tests)

    def ran(self, study: str, system: str) -> bool:
        return (study, system) in self.systems

    def _summary(self, study: str, system: str, metric: str) -> pd.DataFrame:
        rows = self.summary[self.summary["study"].isin(study.split("+"))]
        return rows.query("system == @system and metric == @metric")

    def mean(self, study: str, system: str, metric: str) -> str:
        return next(iter(with_interval(self._summary(study, system, metric))), "not run")

    def level(self, study: str, system: str, metric: str) -> float:
        """The mean as a number, or NaN."""
        return float(self._summary(study, system, metric)["mean"].mean())

    def model(self, study: str, system: str) -> str:
        """The model behind a system, or behind the first of its repeats; empty if it was not run."""
        rows = self.results.systems()
        rows = rows[rows["study"].isin(study.split("+"))].reindex(columns=["system", "model"], fill_value="")
        own = (rows["system"] == system) | (rows["system"].str.replace(REPEATS, "", regex=True) == system)
        return next(iter(rows.loc[own, "model"]), "")

    def _named(self, study: str, pooled: bool) -> pd.DataFrame:
        """The study's scores. If `pooled`, a system's repeats all have its name."""
        return pool(self.scores(study)) if pooled else self.scores(study)

    def _room(self, study: str, system: str, rival: str, metric: str, pooled: bool) -> float:
        """How far the rival is below 1, on the test rows that both systems answered; NaN where 1 is not the top."""
        if study in HIT_RATES or metric in LOWER_IS_BETTER or metric not in self.scores(study):
            return math.nan
        scores = self.named(study, pooled)[["system", "item", metric]].dropna(subset=metric)
        own, other = (counted(scores[scores["system"] == name]) for name in (system, rival))
        return 1 - other.loc[other["item"].isin(own["item"]), metric].mean()

    def _tests(self, study: str, system: str, pooled: bool) -> pd.DataFrame:
        """`system` against every other system of the study, on every metric: the tests behind notebook 10's stars."""
        if study in HIT_RATES:
            rates = self.results.table(study).set_index("k").rename(index="hit@{}".format)
            return compare_shares(rates.drop(columns="n"), system, int(rates["n"].iloc[0]))
        scores = self.named(study, pooled)
        pairs = [(system, other) for other in scores["system"].unique() if other != system]
        tests = compare(scores, measured(scores, study), pairs=pairs, resamples=self.resamples)
        return tests.rename(columns={"p_paired": "p"})

    def _leads(self, study: str, system: str, rivals: Sequence[str], metric: str, seeded: bool) -> pd.DataFrame:
        """The tests of `system` against each rival that was scored by the same judge, with `lead` and its bounds.

        Where all of them have several seeds, targets or ways of decoding, those are pooled: `flat` covers `flat-seed1`,
        `gpt2-ft` covers `gpt2-ft:women`, and `t0` covers `t0-beam`. A `seeded` system is pooled in any case.
        """
        if study in HIT_RATES:
            names = pd.Series(self.results.table(study).columns if self.results.has(study) else [], dtype=str)
        else:
            names = self.scores(study)["system"].drop_duplicates().astype(str)
        roots = names.str.replace(REPEATS, "", regex=True)
        pooled = seeded or {system, *rivals} <= set(roots[roots != names])
        present, each = set(roots if pooled else names), []
        for rival in (rival for rival in rivals or sorted(present - {system}) if {system, rival} <= present):
            first, second = (rival, system) if rival in REFERENCES and system not in REFERENCES else (system, rival)
            tests = self.tests(study, first, pooled)
            tests = tests[(tests["other"] == second) & (tests["n"] > 0) & tests["metric"].str.fullmatch(metric)]
            sign = -1 if (metric in LOWER_IS_BETTER) != (first != system) else 1
            ends = sign * tests[["low", "high"]]
            leads = {"lead": sign * tests["difference"], "low": ends.min(axis=1), "high": ends.max(axis=1)}
            room = self._room(study, system, rival, metric, pooled)
            each.append(tests.assign(rival=rival, significant=significant(tests), room=room, **leads))
        return pd.concat(each) if each else pd.DataFrame()

    def judge(
        self,
        study: str,
        system: str,
        rivals: Sequence[str],
        metric: str,
        *,
        effect: float = math.nan,
        tie: float = 0,
        seeds: Sequence[str] = (),
        corrected: float | None = None,
    ) -> Finding:
        """The verdict on the claim that `system` is better than every rival, by the rival that it does worst against.

        No rivals means all the other systems, and `metric` may be a pattern. With `tie`, the claim is that no rival
        gains that much on `system`. `seeds` are the endings of its repeats' names, which must all have been run.
        A primary test brings its own `corrected` p-value. Any other is corrected for all the tests of its study.
        """
        found = []
        for row in self._leads(study, system, rivals, metric, bool(seeds)).itertuples():
            is_significant = row.significant if corrected is None else corrected < ALPHA
            verdict = decide(row.lead, row.low, row.high, is_significant, effect, row.room)
            verdict = decide_tie(row.lead, row.low, is_significant, tie) if tie else verdict
            found.append(Finding(*verdict, row.rival, row.lead, row.low, row.high, row.n, row.p))
        if not found:
            return Finding(NOT_TESTED, "these systems were not scored on it, or not by the same judge")
        worst = min(found, key=lambda one: ((CONTRADICTED, INCONCLUSIVE, SUPPORTED).index(one.verdict), one.lead))
        if worst.verdict == SUPPORTED and len(found) < len(rivals):
            return replace(worst, verdict=NOT_TESTED, reason=f"only {len(found)} of the {len(rivals)} rivals were run")
        repeated = [system] if "+" in study else [system, worst.rival]
        if any(math.isnan(self.level(study, name + seed, metric)) for name in repeated for seed in seeds):
            return Finding(NOT_TESTED, "not every seed was run")
        return worst
