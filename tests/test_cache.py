"""The cache says what it did, and never gives a stale or borrowed result in silence."""

import json
import re
import subprocess
import sys
import threading
from functools import partial

import nbformat
import pandas as pd
import pytest
from filelock import FileLock

from counterspeech.ablations.arms import chosen_arms
from counterspeech.cli import main
from counterspeech.errors import UserError
from counterspeech.files import read_json, write_json
from counterspeech.models.generation import generate
from counterspeech.runs import plan as planning
from counterspeech.runs import store
from counterspeech.runs.code_hash import code_of, commit
from counterspeech.runs.execute import delete_for_redo
from counterspeech.runs.stages import STAGES, Stage
from counterspeech.runs.store import Run

HIPPRO, PRETRAINED = "replies/hippro/hippro", {"run.pretrained": True}
PREFIXES = {"prefix-strategy", "prefix-emotion", "prefix-orpo"}
LARGE_PREFIXES = {f"large/{name}" for name in PREFIXES}


def opened(folder, overrides=None, profile="demo"):
    return Run(profile, folder, overrides, borrow=False)


def write(folder):
    (folder / "made.txt").write_text("made")


def cell(source, name="build"):
    """What a notebook's cell defines."""
    exec(source, space := {"__name__": "a_notebook"})
    return space[name]


def dry_run(folder, capsys, *arguments):
    assert main(["run", "--workdir", str(folder), "--dry-run", *arguments]) == 0
    return capsys.readouterr().out


def test_a_stage_says_whether_it_was_made_or_reused_and_records_its_code(tmp_path, capsys):
    folder = opened(tmp_path / "a").make("guide", write)
    opened(tmp_path / "a").make("guide", write)
    opened(tmp_path / "b", {"run.reuse": str(tmp_path / "a")}).make("guide", write)
    made, *reused = capsys.readouterr().err.splitlines()
    assert made.startswith("guide: made in ")
    assert reused == ["guide: reused.", f"guide: reused from {tmp_path / 'a'}."]
    record = read_json(folder / "stage.json")
    assert (record["code"], record["commit"]) == (code_of(write), commit())


SOURCE = "TEXT = 'one'\ndef text(): return TEXT * 2\ndef build(out): (out / 'a.txt').write_text(text())"


@pytest.mark.parametrize(
    ("old", "new", "warns"),
    [
        ("'one'", "'two'", True),
        ("* 2", "* 3", True),
        ("text(): ", "text():\n    'A docstring.'\n    # A comment.\n    ", False),
        ("TEXT = 'one'", "UNUSED = 1\nTEXT = 'one'", False),
    ],
)
def test_an_edit_to_a_cell_warns_if_the_stage_can_reach_it(tmp_path, capsys, old, new, warns):
    opened(tmp_path).make("guide", cell(SOURCE))
    opened(tmp_path).make("guide", cell(SOURCE.replace(old, new)))
    assert ("--redo guide" in capsys.readouterr().err) == warns


def test_work_that_other_code_began_is_warned_of(tmp_path, capsys):
    with pytest.raises(ZeroDivisionError):
        opened(tmp_path).make("guide", cell(SOURCE + "; 1 / 0"))
    opened(tmp_path).make("guide", cell(SOURCE))
    assert "--redo guide" in capsys.readouterr().err


def test_redo_deletes_a_stage_and_what_rests_on_it_under_any_key(tmp_path):
    names = ["screen", "repository", "stance", "index"]
    for name in names:
        opened(tmp_path / "a").make(name, write)
    reuse = {"run.reuse": str(tmp_path / "a")}
    run, other = opened(tmp_path / "b", reuse), opened(tmp_path / "b", {"retrieval.encoder": "another"})
    for name in names:
        run.make(name, write)
    other.make("index", write)
    run.redo("repository")
    assert [name for name in names if run.todo(name)] == ["repository", "index"]  # and `--from` restores neither
    assert other.todo("index")
    assert (run.make("repository", cell(SOURCE)) / "a.txt").read_text() == "oneone"


def test_redo_reaches_the_arms_and_refuses_an_unknown_stage(tmp_path, capsys):
    run = opened(tmp_path, {"ablations.arms": ["zero-steps"]})
    [arm] = chosen_arms(run)
    arm.within(run).make(arm.replies, write)
    assert "raucg-langevin of the arm zero-steps: done" in dry_run(tmp_path, capsys)
    assert "raucg-langevin of the arm zero-steps: to do" in dry_run(tmp_path, capsys, "--redo", "raucg-langevin")
    assert "replies/hippro/hippro: to do" in dry_run(tmp_path, capsys, "--only", "02", "--redo", "hippro")
    delete_for_redo(run, planning.make_plan(run, ["11"], [arm.replies]))
    assert arm.within(run).todo(arm.replies)
    assert main(["run", "--workdir", str(tmp_path), "--redo", "gide"]) == 2
    assert "Did you mean 'guide'?" in capsys.readouterr().err


def test_a_dry_run_counts_the_steps_of_stages_and_arms(tmp_path, capsys):
    said = dry_run(tmp_path, capsys, "--set", "langevin.chains=3")
    assert re.search(r"raucg-langevin: to do \(.*\), 180 Langevin steps", said)  # 6 posts, 3 chains, 10 steps
    assert re.search(r"arm all-three: to do \(.*\), 150 Langevin steps", said)  # 5 posts
    assert re.search(r"prefix-orpo: to do \(.*\), up to 8 steps", said)  # 64 rows in batches of 8


def test_a_branch_follows_its_function_and_the_folder_keeps_the_one_last_used(tmp_path):
    def made(source):
        run = opened(tmp_path)
        return run.make(run.branch("guide", "mine", cell(source)), cell(source))

    first, second, again = made(SOURCE), made(SOURCE.replace("one", "two")), made(SOURCE)
    assert first == again != second
    assert opened(tmp_path).finished() == {"mine": first}


def test_finished_changes_nothing(tmp_path):
    run = opened(tmp_path)
    opened(tmp_path).make(Stage("mine", "10"), write)
    before = dict(run.stages)
    run.finished()
    assert run.stages == before


@pytest.mark.parametrize("profile", ["paper", "gpu-day"])
def test_the_shipped_weights_never_stand_in_for_the_papers_models(tmp_path, capsys, profile):
    said = dry_run(tmp_path, capsys, "--profile", profile, "--pretrained", "--set", "data.source=sample")
    assert "prefix-orpo is trained here: hippro.model is google/flan-t5-xxl" in said
    assert "prefix-orpo: to do (flan-t5-xxl)" in said
    assert opened(tmp_path, PRETRAINED, profile).settings == opened(tmp_path, None, profile).settings.model_copy(
        update={"run": opened(tmp_path, PRETRAINED, profile).settings.run}
    )
    with pytest.raises(UserError, match="has no 'prefix-orpo'"):  # nor does a notebook borrow them
        Run(profile, tmp_path).need("prefix-orpo")


def test_pretrained_gives_the_demo_the_shipped_settings(tmp_path, capsys):
    said = dry_run(tmp_path, capsys, "--pretrained")
    assert "prefix-orpo: shipped (flan-t5-base)" in said
    assert "takes on those settings" in said
    assert opened(tmp_path, PRETRAINED).model_of(HIPPRO) == "google/flan-t5-base"


@pytest.mark.parametrize(
    ("name", "value", "trained"),
    [
        ("hippro.model", "google/flan-t5-small", PREFIXES),
        ("hippro.hierarchy", False, PREFIXES | LARGE_PREFIXES),
        ("hippro.epsilon", 0.5, {"prefix-orpo", "large/prefix-orpo"}),
        ("hippro.preference_rows", 8, {"prefix-orpo", "large/prefix-orpo"}),
        ("hippro.train_rows", 8, {*PREFIXES, *LARGE_PREFIXES, "selector"}),
        ("hippro.large_model", "google/flan-t5-xl", LARGE_PREFIXES),
        ("hippro.model", "google/flan-t5-base", set()),
        ("search.beams", 5, set()),
    ],
)
def test_a_training_setting_of_the_users_is_trained_with_a_line_saying_why(tmp_path, capsys, name, value, trained):
    (profile := tmp_path / "mine.toml").write_text(f"{name} = {json.dumps(value)}")
    for run in (opened(tmp_path, PRETRAINED | {name: value}, "cpu"), opened(tmp_path, PRETRAINED, str(profile))):
        assert {stage for stage in run.departures if not run.shipped(stage)} == trained
    asked = "--pretrained", "--set", "run.slow=true", "--set", f"{name}={value}"
    said = dry_run(tmp_path, capsys, "--profile", "cpu", *asked)
    assert {line.split()[0] for line in said.splitlines() if f"is trained here: {name} is " in line} == trained


def test_borrowed_weights_name_their_own_model_and_never_stand_for_a_changed_setting(tmp_path):
    assert opened(tmp_path).model_of(HIPPRO) == "google/flan-t5-small"
    assert Run("demo", tmp_path).model_of(HIPPRO) == "google/flan-t5-base"
    with pytest.raises(UserError, match="has no 'prefix-orpo'"):
        Run("cpu", tmp_path, {"hippro.epsilon": 0.5}).need("prefix-orpo")


def test_the_number_of_training_rows_is_in_the_key_of_all_that_read_them(tmp_path):
    before, after = opened(tmp_path), opened(tmp_path, {"hippro.train_rows": 8})
    same = {name for name in STAGES if before.key(name) == after.key(name)}
    assert {name for name in same if "/hippro/" in name} == {"replies/hippro/flan-zero", "replies/hippro/chat-zero"}
    assert "selector" not in same
    assert {name for name in STAGES if "/raucg/" in name} - same == {"replies/raucg/instruct"}  # by the selector


@pytest.mark.parametrize("file", ["made.txt", "stage.json"])
def test_a_truncated_file_is_named_and_its_stage_is_made_again(tmp_path, capsys, file):
    path = opened(tmp_path).make("evidence", write) / file
    path.write_bytes(path.read_bytes()[:2])
    with pytest.raises(UserError, match=f"{file} is missing or damaged"):
        opened(tmp_path).need("evidence")
    assert (opened(tmp_path).make("evidence", write) / "made.txt").read_text() == "made"
    assert f"{path} is missing or damaged" in capsys.readouterr().err
    assert opened(tmp_path).done("evidence")


def test_a_truncated_manifest_is_named_and_written_again(tmp_path):
    opened(tmp_path).make("guide", write)
    (tmp_path / "manifest.json").write_text('{"form')
    with pytest.raises(UserError, match=r"manifest\.json is missing or damaged"):
        Run.saved(tmp_path)
    opened(tmp_path).record()
    assert Run.saved(tmp_path).done("guide")


def test_a_truncated_batch_is_named_and_done_again(tmp_path, capsys):
    posts, asked = pd.DataFrame({"hate_speech": ["a", "bb"]}), []
    generate(lambda batch: ["old"], posts, tmp_path)
    (part := tmp_path / "scratch" / "1-1.json").write_text('[{"rep')
    rows = generate(lambda batch: asked.extend(batch["hate_speech"]) or ["new"], posts, tmp_path)
    assert (rows["reply"].tolist(), asked) == (["old", "new"], ["bb"])
    assert str(part) in capsys.readouterr().err


def test_a_saved_run_needs_no_data_file(tmp_path):
    (file := tmp_path / "pairs.csv").write_text("hate_speech,reference")
    folder = opened(tmp_path, {"data.file": str(file)}).make("guide", write)
    file.unlink()
    assert Run.saved(tmp_path).need("guide") == folder
    assert Run.saved(tmp_path).make("stance", write).is_dir()


def test_waiting_for_a_stages_lock_says_so(tmp_path, monkeypatch):
    run, waits = opened(tmp_path), threading.Event()
    monkeypatch.setattr(store, "say", lambda line: "waiting for another process" in line and waits.set())
    run.locate("guide").parent.mkdir(parents=True)
    with FileLock(run.locate("guide").with_suffix(".lock")):
        (thread := threading.Thread(target=partial(run.make, "guide", write))).start()
        assert waits.wait(60)
    thread.join()
    assert run.done("guide")


def test_a_profiles_name_may_be_in_capitals(tmp_path):
    assert opened(tmp_path, profile="CPU").label == "cpu profile"


def test_a_system_added_in_notebook_10_can_be_named(tmp_path, monkeypatch):
    source = planning.notebooks()["10"]
    notebook = nbformat.read(source, 4)
    notebook.cells.append(nbformat.v4.new_code_cell('add("raucg", "ask-why", ask_why)'))
    nbformat.write(notebook, tmp_path / source.name)
    run = opened(tmp_path, {"run.systems": ["ask-why"]})
    with pytest.raises(UserError, match="Unknown system"):
        planning.make_plan(run)
    monkeypatch.setattr(planning, "notebooks", partial(dict, planning.notebooks() | {"10": tmp_path / source.name}))
    assert planning.make_plan(run).notebooks == ["10"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--set", "hippro.model=facebook/bart-base"], "hippro.model must be a T5"),
        (["--set", "raucg.model=google/flan-t5-small"], "raucg.model must be a decoder"),
        (["--set", "baselines.flan_model=FacebookAI/roberta-base"], "roberta-base is an encoder"),
        (["--set", "guide.model={folder}"], "is an encoder-decoder"),
        (["--metrics", "rouge1,srock"], "Did you mean 'sroc'?"),
    ],
)
def test_a_wrong_architecture_or_metric_is_refused_before_any_work(tmp_path, capsys, arguments, said):
    write_json(tmp_path / "config.json", {"model_type": "pegasus", "is_encoder_decoder": True})
    assert main(["run", "--workdir", str(tmp_path / "run"), *(a.format(folder=tmp_path) for a in arguments)]) == 2
    assert said in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_the_codes_hash_is_the_same_in_another_process():
    from counterspeech.data.corpora import Corpora

    Corpora("sample").raucg_posts()
    script = "from counterspeech.runs import code_hash; import counterspeech.data.corpora as c; "
    script += "print(code_hash.code_of(c.Corpora))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(code_of(Corpora))
