"""Each verdict from scores whose answer is known, and the list of claims against the systems that exist."""

import math
import re

import numpy as np
import pandas as pd
import pytest

from counterspeech.ablations.arms import every_arm
from counterspeech.errors import UserError
from counterspeech.results.claims import confounds_of, paper_lead, paper_table, read_claims
from counterspeech.results.findings import HIT_RATES, Findings
from counterspeech.results.leaderboard import Leaderboard
from counterspeech.results.statistics import compare_shares
from counterspeech.results.store import METRICS, Results
from counterspeech.results.verdicts import (
    ON_ITS_TABLES,
    ON_OUR_RESULTS,
    central_verdicts,
    in_sentences,
    judge_claims,
    published_verdicts,
    try_claim,
)
from counterspeech.runs.stages import CONTROLS, STAGES
from counterspeech.runs.store import Run
from counterspeech.settings import load_settings

POSTS = [f"p{number}" for number in range(100)]
COARL, SEEDS = "More often than CoARL, an earlier way to train the same model", ("", "-seed1", "-seed2")
WOBBLE = np.resize([1.0, -1.0], 100)  # mean 0, so a lead with a wobble of w has a standard error of about w / 10


def findings(folder, study, metric, **systems):
    """Results in which each system has a (mean, wobble)."""
    scores = {
        (study, name): pd.DataFrame({"item": POSTS, "post": POSTS, metric: mean + wobble * WOBBLE})
        for name, (mean, wobble) in systems.items()
    }
    about = {"study": study, "model": "small", "n": 100, "distinct2": 0, "self_bleu": 0}
    Results(folder).write(scores, [about | {"system": name} for name in systems], [study])
    Results(folder).write_summary(50)
    return Findings(Results(folder), 1000)


def verdict_on(says, ours, profile="cpu"):
    verdicts = judge_claims(ours, load_settings(profile))
    return verdicts.set_index("says").loc[says], verdicts


@pytest.mark.parametrize(
    ("method", "rival", "verdict", "reason"),
    [
        ((0.56, 0.1), 0.5, "supported", "the lead is significant"),
        ((0.52, 0.02), 0.5, "supported", "the lead is significant, though smaller than the paper's"),
        ((0.51, 0.1), 0.5, "contradicted", "our interval rules out the paper's lead"),  # -.01 to .03
        ((0.40, 0.1), 0.5, "contradicted", "we find the opposite"),
        ((0.51, 0.4), 0.5, "inconclusive", "no difference found, but our interval holds the paper's lead"),
        ((0.98, 0.01), 0.98, "inconclusive", "the rival scores so near the top that the paper's lead could not show"),
    ],
)
def test_the_verdict_on_a_paper_s_lead_of_five_points(tmp_path, method, rival, verdict, reason):
    ours = findings(tmp_path, "raucg", "sroc", a=method, b=(rival, 0))
    found = ours.judge("raucg", "a", ["b"], "sroc", effect=0.05)
    assert (found.verdict, found.reason, found.lead) == (verdict, reason, pytest.approx(method[0] - rival))


@pytest.mark.parametrize(("shared", "others", "verdict"), [(0.93, 1.0, "contradicted"), (0.98, 0.5, "inconclusive")])
def test_the_room_for_a_lead_is_measured_on_the_posts_that_both_answered(tmp_path, shared, others, verdict):
    few = pd.DataFrame({"item": POSTS[:40], "post": POSTS[:40], "sroc": shared + 0.01 * WOBBLE[:40]})
    every = pd.DataFrame({"item": POSTS, "post": POSTS, "sroc": [shared] * 40 + [others] * 60})
    about = [{"study": "raucg", "system": name, "n": 100, "distinct2": 0, "self_bleu": 0} for name in "ab"]
    Results(tmp_path).write({("raucg", "a"): few, ("raucg", "b"): every}, about)
    Results(tmp_path).write_summary(50)
    assert Findings(Results(tmp_path), 1000).judge("raucg", "a", ["b"], "sroc", effect=0.05).verdict == verdict


def test_no_difference_contradicts_nothing_where_the_paper_gives_no_size(tmp_path):
    ours = findings(tmp_path, "raucg", "sroc", a=(0.5, 0.01), b=(0.5, 0))
    assert ours.judge("raucg", "a", ["b"], "sroc").verdict == "inconclusive"


def test_what_was_not_run_is_not_tested(tmp_path):
    ours = findings(tmp_path, "raucg", "sroc", a=(0.9, 0.1), b=(0.5, 0))
    asked = [
        ("raucg", ["c"], "sroc"),
        ("raucg", ["b", "c"], "sroc"),
        ("raucg", ["b"], "gruen"),
        ("hippro", ["b"], "sc"),
    ]
    assert {ours.judge(study, "a", rivals, metric).verdict for study, rivals, metric in asked} == {"not tested"}


@pytest.mark.parametrize(("profile", "verdict"), [("cpu", "confounded"), ("paper", "supported")])
def test_a_lead_is_confounded_unless_the_run_has_the_paper_s_settings(tmp_path, profile, verdict):
    ours = findings(tmp_path, "hippro", "sc", hippro=(0.8, 0.1), coarl=(0.5, 0))
    row, verdicts = verdict_on(COARL, ours, profile)
    assert (row["verdict"], row["the paper"]) == (verdict, "+0.549")  # .929 less .380
    said = f"**{verdict}**. The paper's lead is +0.549. On 100 test cases with `small`, our lead is +0.300 [+0.28"
    assert said in in_sentences(verdicts, "HiPPrO")


@pytest.mark.parametrize(
    ("asked", "meant"),
    [
        (("hipro", "hippro", "gps", "sc"), "hippro"),
        (("hippro", "hippro-selct", "gps", "sc"), "hippro-select"),
        (("hippro", "hippro", "constnat", "sc"), "constant"),
        (("hippro", "hippro", "gps", "bertscor"), "bertscore"),
    ],
)
def test_a_reader_s_misspelt_name_gets_a_suggestion(tmp_path, asked, meant):
    with pytest.raises(UserError, match=f"Did you mean '{meant}'"):
        try_claim(findings(tmp_path, "hippro", "sc", hippro=(0.8, 0.1)), load_settings("cpu"), *asked)


@pytest.mark.parametrize(
    ("profile", "system", "rival", "said"),
    [
        ("cpu", "hippro", "coarl", "confounded: .* But neither HiPPrO nor its rivals"),
        ("cpu", "coarl", "hippro", "confounded: .* But neither HiPPrO nor its rivals"),
        ("paper", "hippro", "coarl", "supported"),
        ("cpu", "hippro", "mine", "confounded: .* But hippro runs on small and mine on large"),
        ("cpu", "hippro", "constant", "supported"),
        ("cpu", "hippro", "flan-few", "not tested"),
    ],
)
def test_a_reader_s_claim_has_its_confounds(tmp_path, profile, system, rival, said):
    ours = findings(tmp_path, "hippro", "sc", hippro=(0.8, 0.1), coarl=(0.5, 0), mine=(0.5, 0), constant=(0.5, 0))
    listed = pd.read_csv(tmp_path / "systems.csv")
    listed.assign(model=["small", "small", "large", "-"]).to_csv(tmp_path / "systems.csv", index=False)
    assert re.match(said, try_claim(ours, load_settings(profile), "hippro", system, rival, "sc"))


def test_the_saved_verdicts_are_those_of_the_published_scores():
    fresh = central_verdicts(judge_claims(Findings(Results()), load_settings("cpu")))
    assert published_verdicts().to_dict("records") == fresh.to_dict("records"), "run notebook 14, and publish it"


COUNTERS = "Its replies counter the post more often than those of its own language model, only prompted"


@pytest.mark.parametrize(("rival_model", "verdict"), [({}, "supported"), ({"baselines.gpt2_model": "a"}, "confounded")])
def test_raucg_is_judged_against_its_own_writer_whatever_other_baselines_score(tmp_path, rival_model, verdict):
    systems = {"raucg-langevin": (0.7, 0.05), "raucg-search": (0.1, 0), "gpt2-topk": (0.5, 0), "gps": (0.9, 0)}
    verdicts = judge_claims(findings(tmp_path, "raucg", "sroc", **systems), load_settings("cpu", rival_model))
    row = verdicts.set_index("says").loc[COUNTERS]
    assert (row["lead"], row["the paper"], row["verdict"]) == (pytest.approx(0.2), "+0.045", verdict)


@pytest.mark.parametrize(("lead", "verdict"), [(0.029, "supported"), (0.0255, "inconclusive")])
def test_a_primary_test_is_corrected_for_its_papers_five_and_not_for_its_table(tmp_path, lead, verdict):
    # The standard error is .01, so p is .005 and .013. Five times the first is under .05, and thirty times is not.
    others = {f"other{number}": (0.5 + lead, 0) for number in range(29)}
    ours = findings(tmp_path, "raucg", "sroc", **{"raucg-langevin": (0.5 + lead, 0.1), "gpt2-topk": (0.5, 0)}, **others)
    row, verdicts = verdict_on(COUNTERS, ours)
    assert row["verdict"] == verdict
    assert ours.judge("raucg", "raucg-langevin", ["gpt2-topk"], "sroc").verdict == "inconclusive"
    assert ("could have detected a lead of about 0.03" in in_sentences(verdicts, "RAUCG")) == (verdict != "supported")


def test_each_primary_test_names_two_systems_and_one_metric():
    primary = [claim for claim in read_claims() if claim.primary]
    assert {len(claim.rivals) for claim in primary} == {1}
    assert primary == [claim for claim in read_claims() if claim.central]


def test_less_toxicity_is_a_lead_whichever_system_the_table_is_built_on(tmp_path):
    ours = findings(tmp_path, "hippro", "toxicity", hippro=(0.2, 0.1), hipo=(0.3, 0))
    ahead, behind = (ours.judge("hippro", a, [b], "toxicity") for a, b in (("hippro", "hipo"), ("hipo", "hippro")))
    assert (ahead.verdict, behind.verdict) == ("supported", "contradicted")
    assert (ahead.low, ahead.lead, ahead.high) == pytest.approx((0.08, 0.1, 0.12), abs=0.003)
    assert (behind.low, behind.high) == (-ahead.high, -ahead.low)


def test_a_claim_is_supported_exactly_where_the_main_table_has_a_star(tmp_path):
    # The leads are 0 to 7 standard errors. Two of them pass alone, at p of about .04, but not as one of seven tests.
    leads = {"r0": 0, "r1": 0.01, "r2": 0.021, "r3": 0.021, "r4": 0.04, "r5": 0.07, "r6": 0.005}
    ours = findings(tmp_path, "hippro", "sc", hippro=(0.5, 0.1), **{r: (0.5 - lead, 0) for r, lead in leads.items()})
    board = Leaderboard("", *Results(tmp_path).study("hippro"), ["sc"], ["hippro"], {}, 1000)
    found = {rival: ours.judge("hippro", "hippro", [rival], "sc") for rival in leads}
    supported = {rival for rival in leads if found[rival].verdict == "supported"}
    assert supported == {rival for rival in leads if "*" in board.table.at[rival, "sc"]} == {"r4", "r5"}


def test_a_model_is_compared_over_all_its_ways_of_decoding(tmp_path):
    means = {"gpt2-greedy": 0.9, "gpt2-beam": 0.5, "gpt2-ft": 0.1, "t0-greedy": 0.3, "t0-topk": 0.5}
    ours = findings(tmp_path, "raucg", "sroc", **{name: (mean, 0.1) for name, mean in means.items()})
    assert ours.judge("raucg", "gpt2", ["t0"], "sroc").lead == pytest.approx(0.7 - 0.4)


def test_a_claim_is_judged_by_its_strongest_rival(tmp_path):
    ours = findings(tmp_path, "raucg", "sroc", method=(0.7, 0.1), weak=(0.4, 0), level=(0.69, 0))
    assert ours.judge("raucg", "method", ["weak"], "sroc").verdict == "supported"
    found = ours.judge("raucg", "method", ["weak", "level"], "sroc")
    assert (found.rival, found.verdict, found.reason) == ("level", "inconclusive", "no difference found")
    assert ours.judge("hippro", "method", ["weak"], "sroc").figure == "not run"


@pytest.mark.parametrize(
    ("system", "tie", "verdict"),
    [("level", 0.01, "inconclusive"), ("level", 0.1, "supported"), ("weak", 0.01, "contradicted")],
)
def test_the_claim_that_a_rival_gains_nothing(tmp_path, system, tie, verdict):
    ours = findings(tmp_path, "raucg", "sroc", method=(0.7, 0.1), weak=(0.4, 0), level=(0.69, 0))
    assert ours.judge("raucg", system, ["method"], "sroc", tie=tie).verdict == verdict


def under_seeds(name, *means, wobble=0.05):
    return {name + seed: (mean, wobble) for seed, mean in zip(SEEDS, means, strict=True)}


@pytest.mark.parametrize(
    ("means", "effect", "verdict"),
    [
        ((0.6, 0.61, 0.59), math.nan, "supported"),
        ((0.9, 0.55, 0.55), math.nan, "inconclusive"),  # ahead under every seed, but by too different amounts
        ((0.5, 0.51, 0.49), 0.05, "contradicted"),
        ((0.5, 0.6, 0.4), 0.05, "inconclusive"),
    ],
)
def test_a_verdict_allows_for_the_spread_of_the_seeds(tmp_path, means, effect, verdict):
    ours = findings(tmp_path, "raucg", "sroc", **under_seeds("a", *means), **under_seeds("b", 0.5, 0.5, 0.5, wobble=0))
    assert ours.judge("raucg", "a", ["b"], "sroc", effect=effect, seeds=SEEDS).verdict == verdict
    assert ours.judge("raucg", "a", ["b"], "sroc", seeds=["", "-seed3"]).verdict == "not tested"


def test_shares_get_agresti_and_caffo_s_interval():
    # One success and one failure are added to each side: 91/102 against 71/102.
    first, second = 91 / 102, 71 / 102
    half = 1.959964 * math.sqrt((first * (1 - first) + second * (1 - second)) / 102)
    [row] = compare_shares(pd.DataFrame({"a": [0.9], "b": [0.7]}), "a", 100).itertuples()
    assert (row.difference, row.low, row.high) == pytest.approx((0.2, 20 / 102 - half, 20 / 102 + half))


def test_a_hit_rate_is_judged_at_one_k_or_at_its_worst(tmp_path):
    ours = findings(tmp_path, "raucg", "sroc", a=(0.5, 0))
    pd.DataFrame({"k": [3, 30], "SSF": [0.2, 0.9], "BM25": [0.6, 0.6], "n": 100}).to_csv(
        tmp_path / "hit_rate.csv", index=False
    )
    found = [ours.judge("hit_rate", "SSF", [], metric).verdict for metric in ("hit@30", "hit@.*")]
    assert found == ["supported", "contradicted"]


def test_the_paper_s_lead_is_over_its_best_rival():
    assert paper_lead("raucg", "raucg-langevin", ["gps", "gpt2-greedy"], "sroc") == pytest.approx(0.920 - 0.875)
    assert paper_lead("hippro", "hippro", ["hipo", "hipo-dpo"], "toxicity") == pytest.approx(0.089 - 0.087)
    pooled = (0.827 + 0.866 + 0.813 + 0.875 - 0.844 - 0.824 - 0.582 - 0.648) / 4
    assert paper_lead("raucg", "gpt2", ["t0"], "sroc") == pytest.approx(pooled)
    assert math.isnan(paper_lead("raucg", "raucg-langevin", ["gps", "absent"], "sroc"))


@pytest.mark.parametrize(
    ("says", "verdict", "why"),
    [
        ("Its lead over the best baseline on sroc", "supported", "0.045"),
        ("It beats every baseline on all seven metrics", "contradicted", "0.008 on factuality and 0.035 on inform"),
        ("Its mean lead over GPS, DialoGPT and CoARL on rouge1", "contradicted", "0.137"),  # .273 less .409 / 3
    ],
)
def test_a_paper_against_its_own_tables(tmp_path, says, verdict, why):
    row, _ = verdict_on(says, findings(tmp_path, "raucg", "sroc", a=(0.5, 0)))
    assert row["verdict"] == verdict
    assert why in row["why"]


def test_no_claim_goes_untested_for_a_misspelt_name(tmp_path):
    known = {(arm.study, arm.name.split(":")[0]) for arm in every_arm(Run("cpu", tmp_path))}
    known |= {tuple(name.split("/")[1:]) for name in STAGES if name.startswith("replies/")}
    known |= {(study, name) for study in CONTROLS for name in (*CONTROLS[study], *paper_table(study).index)}
    known |= {("raucg", "gpt2"), ("raucg", "t0")}
    confounds = set(
        confounds_of(load_settings("cpu", {"baselines.gpt2_model": "another", "hippro.generation.long_tokens": 9}))[
            "confound"
        ]
    )
    for claim in read_claims():
        assert set(claim.confounds) <= confounds
        assert claim.check in ("", *ON_ITS_TABLES, *ON_OUR_RESULTS)
        if claim.study not in ("", *HIT_RATES):
            assert {(claim.study, name) for name in (claim.system, *claim.rivals)} <= known, claim
            assert claim.metric in METRICS[claim.study.split("-")[0]], claim
        assert not (claim.paper_system or claim.paper_rivals) or not math.isnan(claim.reported), claim


def test_a_central_claim_takes_the_fairest_arms_that_were_run(tmp_path):
    def found(study, **systems):
        _, verdicts = verdict_on(COARL, findings(tmp_path, study, "sc", **systems))
        rows = verdicts.query("primary and paper == 'HiPPrO' and metric == 'sc'").head(2)
        return list(zip(rows["lead"].round(3), rows["verdict"], strict=True))

    main = {"hippro": (0.9, 0.05), "flan-retrieval": (0.3, 0), "coarl": (0.4, 0)}
    assert found("hippro", **main) == [(0.6, "supported"), (0.5, "confounded")]
    free = under_seeds("primary-orpo", 0.69, 0.7, 0.71)
    one_seed = {"primary-orpo": free["primary-orpo"]}
    assert found("hippro-primary", **one_seed) == [(0.6, "supported"), (0.5, "confounded")]
    assert found("hippro-primary", **free) == [(0.4, "supported"), (0.3, "confounded")]
    equal = under_seeds("primary-coarl", 0.5, 0.5, 0.5, wobble=0)
    assert found("hippro-primary", **free, **equal) == [(0.4, "supported"), (0.2, "supported")]
