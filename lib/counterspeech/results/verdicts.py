"""Every claim with its verdict, as a table and in sentences: what notebook 14 shows.

Some claims need no test: counts that we can repeat, and a paper's words against its own tables. The `check` of such a
claim names a function here, which gives whether it holds and why, or None if the results lack what it counts.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from counterspeech.errors import unknown
from counterspeech.files import PAPER
from counterspeech.results.claims import (
    OTHER_SCALE,
    ROUNDING,
    Claim,
    confounds_of,
    paper_lead,
    paper_table,
    preferred,
    read_claims,
)
from counterspeech.results.findings import (
    CONTRADICTED,
    INCONCLUSIVE,
    NOT_TESTED,
    REPEATS,
    SUPPORTED,
    Finding,
    Findings,
    confounded,
)
from counterspeech.results.statistics import ALPHA, holm
from counterspeech.results.store import CONTROL, METRICS, Results, role_of
from counterspeech.results.tables import with_interval
from counterspeech.settings import Settings

OUR_RUNS, ITS_TABLES = "our runs", "its own tables"
Checked = tuple[bool, str]


def _printed(claim: Claim) -> float:
    return float(claim.printed.replace(",", ""))


def _lead(claim: Claim, metric: str) -> float:
    return paper_lead(claim.paper.lower(), claim.system, claim.rivals, metric)


def ahead(claim: Claim) -> Checked:
    """On the claim's metric or, without one, on all."""
    leads = {
        metric: _lead(claim, metric) for metric in paper_table(claim.paper.lower()) if claim.metric in ("", metric)
    }
    behind = " and ".join(f"{-lead:.3f} on {metric}" for metric, lead in leads.items() if lead <= 0)
    return not behind, f"Table 2 has it behind, by {behind}" if behind else "Table 2 has it ahead"


def lead(claim: Claim) -> Checked:
    found = _lead(claim, claim.metric)
    return abs(found - _printed(claim)) < ROUNDING, f"Table 2 gives {found:.3f}"


def mean_lead(claim: Claim) -> Checked:
    scores = paper_table(claim.paper.lower())[claim.metric]
    found = scores[claim.system] - scores[list(claim.rivals)].mean()
    return abs(found - _printed(claim)) < ROUNDING, f"Table 2 gives {found:.3f}"


def last_row(claim: Claim) -> Checked:
    printed = pd.read_csv(PAPER / "hippro_table2_leads.csv", index_col="metric")["value"].abs()
    found = {metric: abs(_lead(claim, metric)) for metric in printed.index}
    wrong = [f"{m} is {found[m]:.3f}, not {printed[m]:.3f}" for m in found if abs(found[m] - printed[m]) > ROUNDING]
    return not wrong, "; ".join(wrong) or "all agree with the rows above"


def beats_gpt(_: Claim) -> Checked:
    tests = pd.read_csv(PAPER / "hippro_table7.csv")
    lost = sorted(set(tests.query("t < 0 or p >= @ALPHA")["metric"]) - {"meteor", "cosim", "tc"})
    return not lost, f"in Table 7 it also loses on {' and '.join(lost)}" if lost else "Table 7 agrees"


def orpo_matters(_: Claim) -> Checked:
    least = pd.read_csv(PAPER / "hippro_table8.csv")["hipo"].min()
    return least < ALPHA, f"its smallest p-value in Table 8 is {least:.3f}"


def no_variant_differs(_: Claim) -> Checked:
    below = (pd.read_csv(PAPER / "hippro_table8.csv", index_col="metric") < ALPHA).sum(axis=None)
    return not below, f"Table 8 has {below} p-values under {ALPHA}"


def corpus_size(claim: Claim) -> Checked:
    total = pd.read_csv(PAPER / "hippro_table1.csv").query("row in ['train', 'dev', 'test']")["count"].sum()
    return total == _printed(claim), f"Table 1 has {total:,}"


def parameters(claim: Claim) -> Checked:
    one = 3 * 24 * 2 * 4096  # tokens, layers, a key and a value, and the width of FLAN-T5-XXL
    return 4 * one == _printed(claim), f"Eq. 1 and 2 train {4 * one:,}: four tables of that size"


def kappas(claim: Claim, ours: Findings) -> Checked | None:
    gaps = ours.results.table("annotators").set_index("table")["largest gap"] if ours.results.has("annotators") else {}
    if (gap := gaps.get(int(claim.section.removeprefix("Table ")))) is None:
        return None
    found = "matches the table" if gap < ROUNDING else f"differs from the table by up to {gap:.3f}"
    return gap < ROUNDING, f"worked out from the authors' public files, it {found}"


def tested_posts(claim: Claim, ours: Findings) -> Checked | None:
    """A run may answer fewer posts than there are, or other ones, so a miss says nothing."""
    return (True, "we count the same") if ours.scores("raucg")["post"].nunique() == _printed(claim) else None


ON_ITS_TABLES: dict[str, Callable[[Claim], Checked]] = {
    check.__name__: check
    for check in (
        ahead,
        lead,
        mean_lead,
        last_row,
        beats_gpt,
        orpo_matters,
        no_variant_differs,
        corpus_size,
        parameters,
    )
}
ON_OUR_RESULTS = {check.__name__: check for check in (kappas, tested_posts)}


def _untested(claim: Claim, ours: Findings) -> dict[str, str]:
    """The two figures that can be shown, though not compared."""
    if claim.judge:
        theirs = pd.read_csv(PAPER / "classifiers.csv", index_col="classifier").at[claim.judge, "accuracy"]
        results = ours.results
        own = with_interval(results.table("judges").set_index("judge"), "accuracy") if results.has("judges") else {}
        return {"the paper": f"{theirs:.3f}", "ours": own.get(claim.judge, "not run")}
    return {"ours": ours.mean(claim.study, claim.system, claim.metric) if claim.study else ""}


def _checked(claim: Claim, ours: Findings) -> Finding:
    if claim.check in ON_ITS_TABLES:
        holds, reason = ON_ITS_TABLES[claim.check](claim)
    elif counted := ON_OUR_RESULTS[claim.check](claim, ours):
        holds, reason = counted
    else:
        return Finding(NOT_TESTED, "this run has not counted it")
    return Finding(SUPPORTED if holds else CONTRADICTED, reason)


def _primary_p(claims: Sequence[Claim], ours: Findings) -> list[float | None]:
    """Holm's correction over each paper's primary tests alone. One that was not run still counts among them."""
    corrected: list[float | None] = [None] * len(claims)
    for paper in {claim.paper for claim in claims}:
        places = [place for place, claim in enumerate(claims) if claim.primary and claim.paper == paper]
        tested = [claims[place] for place in places]
        p_values = [ours.judge(one.study, one.system, one.rivals, one.metric, seeds=one.seeds).p for one in tested]
        for place, p in zip(places, holm(np.nan_to_num(p_values, nan=1)), strict=True):
            corrected[place] = p
    return corrected


def _row(claim: Claim, ours: Findings, confounds: Mapping[str, str], corrected: float | None) -> dict[str, Any]:
    shown = {"the paper": claim.printed, "ours": "", "by": ITS_TABLES if claim.check in ON_ITS_TABLES else OUR_RUNS}
    if claim.untested:
        finding, shown = Finding(NOT_TESTED, claim.untested), shown | _untested(claim, ours)
    elif claim.check:
        finding = _checked(claim, ours)
    else:
        compared = claim.study, claim.system, claim.rivals, claim.metric
        finding = ours.judge(*compared, effect=claim.effect, tie=claim.tie, seeds=claim.seeds, corrected=corrected)
        finding = confounded(finding, [name for name in claim.confounds if name in confounds])
        shown |= {"ours": finding.figure, "model": ours.model(claim.study, claim.system) if claim.central else ""}
        if not math.isnan(claim.reported):
            shown["the paper"] = f"{claim.reported:+.3f}" + (" †" if claim.metric in OTHER_SCALE else "")
    shown["why"] = finding.reason + (f". Confounds: {', '.join(finding.confounds)}" if finding.confounds else "")
    shown["but"] = ", and ".join(confounds[name] for name in finding.confounds)
    figures = {"reported": claim.reported, "interval": finding.interval, "detectable": finding.detectable}
    return asdict(claim) | asdict(finding) | shown | figures


def judge_claims(ours: Findings, settings: Settings) -> pd.DataFrame:
    """A row for each claim: its fields, those of its `Finding`, and as text `the paper`'s figure, `ours` and `why`.

    `settings` are those that made the results. They decide which confounds there are.
    """
    confounds = confounds_of(settings).set_index("confound")["says"].to_dict()
    claims = [preferred(claim, ours) for claim in read_claims()]
    corrected = _primary_p(claims, ours)
    return pd.DataFrame([_row(claim, ours, confounds, p) for claim, p in zip(claims, corrected, strict=True)])


def central_verdicts(verdicts: pd.DataFrame) -> pd.DataFrame:
    """What the report says of the central claims, as text. A lead is empty where there is none on our scale."""
    central = verdicts[verdicts["central"] != ""].reset_index(drop=True)
    same_scale = central["reported"].notna() & ~central["metric"].isin(OTHER_SCALE)
    return central[["paper", "central", "says", "verdict"]].assign(
        ours=central["interval"].where(central["n"] > 0, ""), theirs=central["the paper"].where(same_scale, "")
    )


def published_verdicts() -> pd.DataFrame:
    """`central_verdicts` on the published scores. They take seconds to work out, so notebook 14 saves them."""
    return Results().table("published_verdicts", dtype=str, keep_default_na=False)


def _refuse_misspelt(ours: Findings, study: str, systems: Sequence[str], metric: str) -> None:
    """A name is known if these results or the published ones have it."""
    listed = pd.concat([ours.results.systems(), Results().systems()])
    if study not in set(listed["study"]):
        raise unknown("study", study, listed["study"])
    names = listed.loc[listed["study"] == study, "system"]
    known = [*names, *names.str.replace(REPEATS, "", regex=True)]
    for system in systems:
        if system not in known:
            raise unknown(f"{study} system", system, known)
    if metric not in (metrics := METRICS[study.split("-")[0]]):
        raise unknown(f"{study} metric", metric, metrics)


def _confounds_between(ours: Findings, settings: Settings, study: str, system: str, rival: str) -> list[str]:
    """In words: those of the narrowest claim on these two systems or, with no claim, any difference of model."""
    says = confounds_of(settings).set_index("confound")["says"].to_dict()
    claims = [
        claim
        for claim in read_claims()
        if claim.study == study and any({claim.system, other} == {system, rival} for other in claim.rivals)
    ]
    if claims:
        narrowest = min(claims, key=lambda claim: len(claim.rivals))
        return [says[name] for name in narrowest.confounds if name in says]
    models = [ours.model(study, name) for name in (system, rival) if role_of(name, study) != CONTROL]
    return [f"{system} runs on {models[0]} and {rival} on {models[1]}"] if len(set(models) - {""}) == 2 else []


def try_claim(ours: Findings, settings: Settings, study: str, system: str, rival: str, metric: str) -> str:
    """The verdict, in a line, on a reader's own claim that `system` is better than `rival`."""
    _refuse_misspelt(ours, study, [system, rival], metric)
    finding = ours.judge(study, system, [rival], metric)
    finding = confounded(finding, _confounds_between(ours, settings, study, system, rival))
    but = f". But {', and '.join(finding.confounds)}" if finding.confounds else ""
    return f"{finding.verdict}: {finding.figure}; {finding.reason}{but}"


def _sentences(row: Mapping[str, Any]) -> str:
    theirs = "The paper gives" if math.isnan(row["reported"]) else "The paper's lead is"
    parts = [f"{row['says']}: **{row['verdict']}**", f"{theirs} {row['the paper']}"]
    if row["n"]:
        model = f" with `{row['model'].replace('`', '')}`" if row["model"] else ""
        rival = f", against its strongest rival, `{row['rival']}`" if len(row["rivals"]) != 1 else ""
        parts.append(f"On {row['n']} test cases{model}, our lead is {row['interval']}{rival}")
    parts.append(row["reason"][0].upper() + row["reason"][1:])
    if row["verdict"] == INCONCLUSIVE and not math.isnan(row["detectable"]):
        parts.append(f"This test could have detected a lead of about {row['detectable']:.2f}")
    if row["but"]:
        parts.append(f"But {row['but']}")
    return ". ".join(parts) + "."


def in_sentences(verdicts: pd.DataFrame, paper: str) -> str:
    """A paper's central claims in Markdown, each with the verdicts that answer it."""
    lines, central = [], verdicts[(verdicts["paper"] == paper) & (verdicts["central"] != "")]
    for number, (heading, rows) in enumerate(central.groupby("central", sort=False), 1):
        lines += [f"\n**Claim {number}. {heading}**\n", *(f"- {_sentences(row)}" for row in rows.to_dict("records"))]
    return "\n".join(lines)
