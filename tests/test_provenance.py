import shutil

import numpy as np
import pandas as pd
import pytest

from counterspeech.ablations.arms import every_arm
from counterspeech.evaluation import provenance
from counterspeech.evaluation.scoring import Scorer
from counterspeech.files import PRETRAINED, RESULTS
from counterspeech.results.statistics import compare, summarise
from counterspeech.results.store import METRICS, Results, write_csv
from counterspeech.results.systems import shipped_scores
from counterspeech.results.tables import main_table
from counterspeech.runs.stages import CONTROLS
from counterspeech.runs.store import Run

COLUMNS = METRICS["raucg"]
POSTS = [f"p{number}" for number in range(20)]


def saved(folder, **systems):
    """Each system is its cells of `systems.csv`, and its scores."""
    scores = {
        ("raucg", name): pd.DataFrame({"item": POSTS, "post": POSTS, **own}) for name, (_, own) in systems.items()
    }
    common = {"study": "raucg", "model": "-", "n": 20, "empty": 0, "distinct2": 0.5, "self_bleu": np.nan}
    Results(folder).write(scores, [common | {"system": name} | cells for name, (cells, _) in systems.items()])
    return Results(folder).study("raucg")


def test_every_published_row_is_found_whatever_the_judges(tmp_path):
    run = Run("cpu", tmp_path, {"judges.sroc.rank": 2}, borrow=False)
    published = Results().systems().set_index(["study", "system"])["key"]
    stages = {tuple(name.split("/")[1:]): (run, name) for name in run.stages if name.startswith("replies/")}
    stages |= {(arm.study, arm.name): (arm.within(run), arm.replies) for arm in every_arm(run)}
    # Its shipped prefixes had less training, so its row stands for them alone.
    assert shipped_scores(*stages["hippro", "hippro-large"]) is None
    stages["hippro", "hippro-large"] = Run("cpu", tmp_path, {"run.pretrained": True}), "replies/hippro/hippro-large"
    found = {row: shipped_scores(*stage) for row, stage in stages.items() if row in published}
    assert {system for _, system in published.index.difference(found)} == set(CONTROLS["raucg"])
    assert {row: own and own[1]["key"] for row, own in found.items()} == published[list(found)].to_dict()


@pytest.mark.parametrize("change", [{"hippro.test_rows": 5}, {"metrics.bertscore_layer": 3}])
def test_other_replies_or_metrics_have_no_published_row(tmp_path, change):
    assert shipped_scores(Run("cpu", tmp_path, change), "replies/hippro/hippro") is None


def test_scores_of_other_weights_are_marked_and_not_tested(tmp_path):
    high, low = (
        {"sroc": [1] * count + [0] * (20 - count), "echo": [0] * count + [1] * (20 - count)} for count in (18, 4)
    )
    long, systems = saved(
        tmp_path,
        new=({"judge-sroc": "b"}, high | {"sound": 0.9}),
        also=({"judge-sroc": "b"}, low),
        old=({"judge-sroc": "a"}, low),
    )
    tests = compare(long, ["sroc", "echo"], "new").set_index(["metric", "system"])
    assert tests["n"].tolist() == [20, 0, 20, 20]
    assert tests.loc["sroc", "old"][["difference", "p_ttest", "p_paired", "p_holm"]].isna().all()
    table = main_table(Results(tmp_path).means("raucg", 50), systems, "raucg", {"judge-sroc": "b"}, COLUMNS)
    ours = table.xs("ours", level=1)
    assert ours["sroc †"].str.endswith("‡").tolist() == [False, False, True]
    assert ours["sound"].tolist() == ["1.000", "not run", "not run"]
    assert not ours["echo"].str.contains("‡").any()
    assert provenance.note(systems, {"judge-sroc": "b"}).endswith("sroc (1 of 3 systems).")
    assert provenance.varied(systems.to_dict("records")).endswith("they differ in judge-sroc.")
    assert provenance.varied(systems.head(2).to_dict("records")) == ""


def test_a_row_by_the_judging_model_is_self_judged_and_not_tested(tmp_path):
    scores, judge = {"factuality": np.linspace(0, 1, 20)}, {"llm": "Org/Judge-3B"}
    own = judge | {"model": "judge-3b"}
    long, systems = saved(tmp_path, a=(judge, scores), b=(judge, scores), own=(own, scores), twin=(own, scores))
    assert compare(long, ["factuality"])["n"].tolist() == [20, 0, 0, 0, 0, 0]
    table = main_table(Results(tmp_path).means("raucg", 50), systems, "raucg", judge, COLUMNS)
    assert table["factuality †"].str.endswith("§").tolist() == [False, False, True, True]


def test_sound_is_the_share_at_or_above_a_half():
    odds = [0.5, 0.49, 0.99, 0.0, np.nan]
    scores = pd.DataFrame({"item": POSTS[:5], "post": POSTS[:5], "sound": odds, "toxicity": odds, "system": "a"})
    assert summarise(scores, ["sound", "toxicity"])["mean"].tolist() == pytest.approx([2 / 4, 1.98 / 4])
    both = pd.concat([scores, scores.assign(system="b", sound=0.4)])
    assert compare(both, ["sound"])[["difference", "n"]].to_numpy().tolist() == [[0.5, 4]]


def test_a_systems_file_without_judges_still_opens(tmp_path):
    shutil.copytree(RESULTS / "raucg", tmp_path / "raucg")
    write_csv(Results().systems().loc[:, :"profile"], tmp_path / "systems.csv")
    long, systems = Results(tmp_path).study("raucg")
    assert compare(long[long["system"].isin(["gps", "constant"])], ["sroc"], resamples=50)["n"].tolist() == [352]
    assert provenance.marks(systems.loc["gps"], "sroc", {"judge-sroc": "b"}) == "‡"


def test_a_run_that_lacks_one_judge_gives_the_other_metrics(tmp_path):
    run = Run("cpu", tmp_path, borrow=False)
    shutil.copytree(PRETRAINED / "judge-toxicity", run.locate("judge-toxicity"))
    with pytest.warns(UserWarning, match="sound, specific, sroc, gruen: not run, as .* has no judge-sound, judge-sroc"):
        chosen = Scorer(run).choose(pd.DataFrame({"hate_speech": ["a"], "reply": "b"}))
    assert chosen == ["toxicity", "relevance", "echo"]
    assert (
        provenance.parts_of(run)["judge-toxicity"] == provenance.parts_of(Run("cpu", tmp_path / "x"))["judge-toxicity"]
    )
