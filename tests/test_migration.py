"""A run folder of format 1, with both of that release's samplers. `released/README.md` says how it was made."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from counterspeech.ablations.arms import chosen_arms
from counterspeech.cli import main
from counterspeech.files import read_json, write_json
from counterspeech.models.generation import read_rows
from counterspeech.raucg.repository import Repository
from counterspeech.raucg.retrieval import load_vectors
from counterspeech.results.browsing import replies
from counterspeech.runs import migration
from counterspeech.runs.checks import checked_run
from counterspeech.runs.plan import make_plan
from counterspeech.runs.store import Run

NAMES = {"raucg-langevin": "raucg-hybrid", "raucg-exact": "raucg-langevin"}


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "released" / "samplers.zip", tmp_path / "old")
    return tmp_path / "old"


def stored(folder, system):
    [stage] = (path for path in (folder / "stages" / "replies" / "raucg" / system).iterdir() if path.is_dir())
    return read_rows(stage)["reply"].tolist()


def test_every_stage_is_still_finished_and_each_sampler_has_its_own_replies(old):
    before, count = {system: stored(old, system) for system in NAMES}, len(list(old.rglob("stage.json")))
    scores = {system: (old / "results" / "raucg" / f"{system}.csv").read_bytes() for system in NAMES}
    run = Run.saved(old)
    assert len(run.finished()) == count == len(list(old.rglob("stage.json")))
    assert {job.state for job in make_plan(checked_run("", str(old), {}, borrow=False)).jobs} == {"done"}
    assert before["raucg-langevin"] != before["raucg-exact"]
    listed = replies(old, "raucg")
    for then, now in NAMES.items():
        assert read_rows(run.need(f"replies/raucg/{now}"))["reply"].tolist() == before[then]
        assert sorted(listed.query("system == @now")["reply"]) == sorted(before[then])
        assert (old / "results" / "raucg" / f"{now}.csv").read_bytes() == scores[then]
    assert (run.settings.energy.gamma, run.settings.energy.margin, run.settings.langevin.curve) == (4, 4, [1])


def test_an_index_gets_its_debates_and_keeps_only_the_stance_part_of_its_vectors(old):
    [path] = (old / "stages" / "index").glob("*/vectors.safetensors")
    save_file({"posts": np.float32([[1, 2, 3, 4, 5]]), "comments": np.zeros((1, 2), np.float32)}, path)
    run = Run.saved(old)
    assert load_vectors(run.need("index"))["posts"].tolist() == [[1, 2, 3]]
    assert Repository.load(run.need("index")).sentences.equals(Repository.load(run.need("repository")).sentences)
    assert run.settings.search.model == run.settings.raucg.model == "distilbert/distilgpt2"


def test_arms_that_were_renamed_can_still_be_planned(old):
    saved = read_json(old / "manifest.json")
    saved["settings"]["ablations.arms"] = ["strict-stance", "raucg-search:women"]
    write_json(old / "manifest.json", saved)
    assert [arm.name for arm in chosen_arms(Run.saved(old))] == ["ssf", "raucg-langevin:women"]


def test_a_folder_that_names_retired_arms_and_constants_can_still_be_planned(old):
    saved = read_json(old / "manifest.json")
    saved["settings"]["ablations.arms"] = ["hippro-matched-base", "large-orpo", "no-bans", "longer", "flat"]
    smaller = ["hippro-rules:hippro.test_rows=1", "hippro.emotion.patience=9", "hippro.test_rows=2"]
    saved["settings"]["ablations.smaller"] = smaller
    write_json(old / "manifest.json", saved)
    run = Run.saved(old)
    assert [(arm.name, arm.within(run).settings.hippro.test_rows) for arm in chosen_arms(run)] == [("flat", 2)]


def test_two_stages_that_differ_only_in_what_is_now_a_constant_are_both_kept(old):
    [first] = (path for path in (old / "stages" / "guide").iterdir() if path.is_dir())
    other = Path(shutil.copytree(first, first.with_name("0" * 16)))
    record = read_json(other / "stage.json")
    write_json(
        other / "stage.json", record | {"key": other.name, "settings": record["settings"] | {"guide.patience": 9}}
    )
    (other / "history.csv").write_text("the patient one")
    history = (first / "history.csv").read_text()
    assert (Run.saved(old).need("guide") / "history.csv").read_text() == history
    assert {path.read_text() for path in old.glob("stages/guide/*/history.csv")} == {history, "the patient one"}


def test_a_system_that_is_gone_keeps_its_replies_and_scores(old):
    [stage] = (path for path in (old / "stages/replies/hippro/grounded").iterdir() if path.is_dir())
    before, run = read_rows(stage), Run.saved(old)
    assert read_rows(run.need("replies/hippro/grounded")).equals(before)
    assert run.done("scores/hippro/grounded")
    assert not Run.saved(old, {"hippro.test_rows": 1}).done("replies/hippro/grounded")


def test_compare_reads_it(old, tmp_path):
    then = pd.read_csv(old / "results" / "summary.csv").query("metric == 'rouge1'").set_index("system")["mean"]
    assert main(["compare", str(old), "--out", str(tmp_path / "out.csv")]) == 0
    now = pd.read_csv(tmp_path / "out.csv").query("metric == 'rouge1'").set_index("system")["mean"]
    assert now[list(NAMES.values())].tolist() == then[list(NAMES)].tolist()


@pytest.mark.parametrize("call", range(1, 4))
@pytest.mark.parametrize("step", ["copytree", "rmtree"])
def test_a_migration_that_is_cut_short_ends_as_an_unbroken_one(old, tmp_path, monkeypatch, step, call):
    Run.saved(whole := Path(shutil.copytree(old, tmp_path / "whole")))
    work, calls = getattr(shutil, step), []

    def dying(*given, **named):
        calls.append(work(*given, **named))
        if len(calls) == call:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, step, dying)
        Run.saved(old)
    Run.saved(old)
    one, other = ({p.relative_to(own): p.read_bytes() for p in own.rglob("*") if p.is_file()} for own in (old, whole))
    assert one == other


def test_a_folder_with_a_damaged_manifest_is_migrated_too(old):
    settings = read_json(old / "manifest.json")["settings"]
    (old / "manifest.json").write_text("{")
    run = Run("cpu", old, migration._without_constants(migration._settings(settings), {}), borrow=False)
    assert {"replies/raucg/raucg-hybrid", "replies/raucg/raucg-langevin", "judge-sound"} <= set(run.finished())


def test_a_strangers_folder_can_delete_nothing_outside_itself(old, tmp_path):
    (mine := tmp_path / "mine.txt").write_text("mine")
    (old / migration.READY / "new").mkdir(parents=True)
    write_json(old / migration.READY / migration.REMOVED, ["../mine.txt", str(mine), "."])
    Run("demo", old)
    assert mine.read_text() == "mine"
