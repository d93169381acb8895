"""A run does what it was asked, and no more. test_pipeline.py sets the plan beside real runs."""

import shutil

import pytest

from counterspeech.cli import main
from counterspeech.errors import UserError
from counterspeech.files import DATA
from counterspeech.runs import store
from counterspeech.runs.checks import checked_run
from counterspeech.runs.plan import make_plan
from counterspeech.runs.stages import Stage
from counterspeech.runs.store import Run


def planned(folder, overrides, only=(), redo=()):
    return make_plan(Run("demo", folder, overrides, borrow=False), only, redo)


def to_do(plan):
    return [job.stage for job in plan.jobs if job.state == "to do"]


def write(folder):
    (folder / "made.txt").write_text("made")


def test_a_notebook_runs_whole_only_if_it_is_asked_for(tmp_path):
    plan = planned(tmp_path, {"run.systems": ["raucg-langevin"]}, ["5"])
    assert [(part.notebook, [job.stage for job in part.jobs]) for part in plan.parts] == [
        ("", ["screen", "repository", "stance", "index", "evidence", "guide"]),
        ("05", ["reverse", "replies/raucg/raucg-langevin"]),
    ]


def test_a_system_whose_recipe_is_a_cell_brings_its_notebook(tmp_path):
    assert planned(tmp_path, {"run.systems": ["instruct"]}).notebooks == ["08", "10"]


@pytest.mark.parametrize(
    ("metric", "judges", "models"),
    [
        ("rouge1", [], []),
        ("sc", ["judge-attributes"], ["distilbert/distilroberta-base"]),
        ("bertscore", [], ["FacebookAI/roberta-base"]),
    ],
)
def test_only_the_judges_and_models_of_the_metrics_are_planned(tmp_path, metric, judges, models):
    plan = planned(tmp_path, {"run.systems": ["hippro"], "run.metrics": [metric]})
    weights = ["prefix-strategy", "prefix-emotion", "rejected", "prefix-orpo"]
    assert to_do(plan) == [*weights, "replies/hippro/hippro", *judges, "scores/hippro/hippro"]
    assert plan.models == [*models, "google/flan-t5-small"]


def test_notebook_08_trains_the_selector_only_for_the_system_that_uses_it(tmp_path):
    plans = [planned(tmp_path, {"run.systems": [system]}, ["08"]) for system in ("flan-zero", "hippro-select")]
    assert ["selector" in to_do(plan) for plan in plans] == [False, True]


def test_redo_makes_again_the_finished_stages_that_it_deletes(tmp_path):
    for name in ("tuned/raucg/gpt2-ft", "replies/raucg/gpt2-ft", "guide"):
        Run("demo", tmp_path, borrow=False).make(name, write)
    plan = planned(tmp_path, {"run.systems": ["none"], "run.metrics": ["rouge1"]}, redo=["tuned/raucg/gpt2-ft"])
    assert to_do(plan) == ["tuned/raucg/gpt2-ft", "replies/raucg/gpt2-ft", "scores/raucg/gpt2-ft"]
    assert to_do(planned(tmp_path, {}, ["00"], ["gpt2-ft"])) == ["replies/raucg/gpt2-ft"]


def test_redo_refuses_replies_that_nothing_can_make_again(tmp_path):
    Run("demo", tmp_path).make(Stage("replies/raucg/gone", "05"), write)
    with pytest.raises(UserError, match="would only delete"):
        planned(tmp_path, {}, redo=["gone"])


def test_a_folder_keeps_its_settings_unless_a_profile_is_named(tmp_path):
    (profile := tmp_path / "mine.toml").write_text("extends = 'demo'\nlangevin.steps = 7")
    (first := Run(str(profile), tmp_path / "run", {"seed": 3})).record()
    assert checked_run("", str(first.folder), {}).settings == first.settings
    assert checked_run("", str(first.folder), {}).label == "mine profile, settings changed"
    changed = checked_run("", str(first.folder), {"langevin.chains": 2}).settings
    assert (changed.seed, changed.langevin.steps, changed.langevin.chains) == (3, 7, 2)
    assert checked_run("demo", str(first.folder), {}).settings == Run("demo").settings
    profile.write_text("langevin.steps = 9")
    assert checked_run("", str(first.folder), {}).settings == first.settings
    profile.unlink()
    assert checked_run("", str(first.folder), {}).settings == first.settings


def test_the_command_with_only_a_folder_plans_for_its_profile(tmp_path, capsys):
    Run("demo-quick", tmp_path).record()
    assert main(["run", "--workdir", str(tmp_path), "--dry-run"]) == 0
    assert "The demo-quick profile" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("facts/facts.csv", {"replies/raucg/raucg-large", "replies/raucg/instruct", "replies/hippro/instruct"}),
        ("labelled/replies.csv.gz", {"judge-sound", "checker", "sroc-checks", "replies/hippro/hippro-select"}),
    ],
)
def test_an_edit_to_a_file_of_data_makes_its_readers_stale(tmp_path, monkeypatch, file, stale):
    for part in ("facts", "labelled"):
        shutil.copytree(DATA / part, tmp_path / part)
    monkeypatch.setattr(store, "DATA", tmp_path)
    run = Run("demo", tmp_path / "run", borrow=False)
    before = {name: run.key(name) for name in run.stages}
    with (tmp_path / file).open("ab") as opened:
        opened.write(b"\n")
    changed = {name for name in run.stages if run.key(name) != before[name]}
    assert stale <= changed
    assert changed.isdisjoint({"guide", "judge-sroc", "replies/hippro/hippro"})
