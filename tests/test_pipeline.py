"""The notebooks, through papermill and nbval, on tiny models with random weights."""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import nbformat
import pandas as pd
import psutil
import pytest
from filelock import FileLock
from papermill import inspect_notebook

import watching
from conftest import PROFILE
from counterspeech import respond
from counterspeech.ablations.making import Maker
from counterspeech.cli import main, parser
from counterspeech.errors import NotebookError
from counterspeech.models.generation import read_rows
from counterspeech.models.loading import load_model
from counterspeech.runs import plan as planning
from counterspeech.runs.execute import carry_out
from counterspeech.runs.papermilling import execute
from counterspeech.runs.stages import STAGES
from counterspeech.runs.store import Run, Variant
from reading import open_report

LANGEVIN, HIPPRO = "replies/raucg/raucg-langevin", "replies/hippro/hippro"


def run_arguments(folder, *more):
    return ["run", "--workdir", str(folder), *more]  # a folder keeps its profile


def dry_run(arguments):
    with redirect_stdout(io.StringIO()) as said:
        assert main([*arguments, "--dry-run"]) == 0
    return said.getvalue()


def without_lessons(number, folder):
    """The notebook's start and the cells that make its stages. The finished run has executed the others."""
    notebook = nbformat.read(source := planning.notebooks()[number], 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells = [*code[:2], *(cell for cell in code[2:] if "run.make(" in cell.source)]
    nbformat.write(notebook, folder / source.name)
    return folder / source.name


def papermill(notebook, folder, *more):
    source = planning.notebooks().get(notebook, notebook)
    return [sys.executable, "-m", "papermill", source, folder / "alone.ipynb", "-p", "workdir", folder, *more]


def replies(folder, name):
    return read_rows(Run.saved(folder).need(name))


def kill_when(command, folder, pattern):
    """Start the command; once a file matches, kill it and its kernel without warning."""
    process = psutil.Popen(command)
    while not list(folder.glob(pattern)):
        assert process.poll() is None, "the run ended before it could be killed"
        time.sleep(0.02)
    family = [*process.children(recursive=True), process]
    for member in family:
        member.kill()
    process.wait()
    assert list(folder.glob(pattern))


def without(finished, folder, *patterns):
    shutil.copytree(finished, folder, ignore=shutil.ignore_patterns("jobs"))  # another test may have one under way
    for path in [path for pattern in patterns for path in (folder / "stages").glob(pattern)]:
        shutil.rmtree(path)
    return folder


@pytest.fixture(scope="session")
def finished(common, tiny):
    """One whole run, which pytest's workers share."""
    folder = common / "a {run}"
    arguments = run_arguments(folder, "--profile", tiny)
    with FileLock(folder.with_suffix(".lock")), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONSTARTUP", watching.__file__)
        if not (folder / "report.html").is_file():
            folder.with_suffix(".plan").write_text(dry_run(arguments), encoding="utf-8")
            assert main(arguments) == 0
    return folder


def test_a_run_ends_with_both_methods_replies_and_a_report(finished):
    for name, count in ((LANGEVIN, 2), ("replies/raucg/raucg-search", 2), (HIPPRO, 6), (f"{HIPPRO}-select", 6)):
        rows = pd.read_csv(finished / f"{name}.csv")
        assert len(rows) == rows["reply"].count() == count
    summary = pd.read_csv(finished / "results" / "summary.csv")
    assert list(summary) == ["study", "system", "metric", "mean", "low", "high", "n"]
    counts = summary.groupby("study")["system"].nunique().to_dict()
    assert counts == {"raucg": 22, "hippro": 22, "raucg-constraints": 2, "hippro-prefixes": 2}  # every system
    means = summary.set_index(["study", "system", "metric"])["mean"]
    assert (means["hippro", "copy-post", "echo"], means["hippro", "constant", "echo"]) == (1, 0)
    assert means["raucg", "copy-evidence", "retention"] == 1
    assert means["raucg", "human", "rouge1"] < 0.6
    links = [unquote(link) for link in re.findall(r'href="([^"#:]+)"', (finished / "report.html").read_text("utf-8"))]
    own = [link for link in links if not link.startswith("docs/")]
    assert len(own) == len(planning.notebooks()) + len(Run.saved(finished).wanted_replies())
    assert all((finished / link).is_file() for link in links)


def test_a_runs_manifest_names_the_revision_of_each_model(tmp_path):
    load_model("google/flan-t5-small")
    Run(PROFILE, tmp_path).record()
    manifest = json.loads((tmp_path / "manifest.json").read_text(encoding="utf-8"))
    assert re.fullmatch("[0-9a-f]{40}", manifest["models"]["google/flan-t5-small"])


def test_a_run_calls_none_of_its_own_stages_stale(finished):
    said = {path.name[:2]: path.read_text(encoding="utf-8") for path in finished.glob("notebooks/*.ipynb")}
    assert f"{LANGEVIN}: reused." in said["11"]  # an arm meets the stage that notebook 05 made
    assert [number for number, text in said.items() if "by other code than" in text] == []


def test_a_finished_report_reads_in_a_browser_with_no_network(finished, browser):
    open_report(browser, finished, "raucg-search", posts=2)


def watched(finished):
    return pd.read_json(finished / "watched.jsonl", lines=True, dtype=False)


def test_every_setting_that_a_recipe_reads_is_in_its_key(finished):
    rows = watched(finished)
    assert set(rows["stage"]) >= {name for name in STAGES if not name.startswith("rated-")}  # nobody rated the sample
    assert "hippro.train_rows" in rows.set_index("stage").at["selector", "read"]
    assert {row.stage: row.unkeyed for row in rows.itertuples() if row.unkeyed} == {}


def test_every_file_of_ours_that_a_recipe_reads_is_in_its_key(finished):
    rows = watched(finished)
    assert {"labelled/replies.csv.gz", "facts/facts.csv"} <= set(rows["files"].sum())
    assert {row.stage: row.unkeyed_files for row in rows.itertuples() if row.unkeyed_files} == {}


def promised(said):
    """Each stage that a dry run leaves to do, with its steps."""
    lines = re.findall(r"(?m)^  (\S+)(?: of the arm \S+)?: to do(.*)", said)
    steps = (re.search(r"([\d,]+) (?:Langevin )?steps", rest) for _, rest in lines)
    return sorted(
        (name, int(found[1].replace(",", "")) if found else 0) for (name, _), found in zip(lines, steps, strict=True)
    )


def taken(rows):
    """The index of a few facts, which `respond` keeps, is no stage of a run."""
    return sorted((row.stage, row.steps) for row in rows.itertuples() if not row.stage.startswith("knowledge/"))


def test_a_whole_run_takes_the_stages_and_steps_of_its_dry_run(finished):
    took, said = taken(watched(finished)), promised(finished.with_suffix(".plan").read_text(encoding="utf-8"))
    assert [name for name, _ in took] == [name for name, _ in said]
    for (name, steps), (_, most) in zip(took, said, strict=True):
        # These make up their examples, and the sample may give fewer than the setting asks for.
        assert steps == most or (0 < steps < most and name in ("screen", "guide", "reverse")), name


@pytest.mark.parametrize(
    ("options", "deleted", "expected"),
    [
        (
            "--systems raucg-langevin --metrics rouge1 --set langevin.steps=3 --set langevin.chains=2",
            [],
            [(LANGEVIN, 12), ("scores/raucg/raucg-langevin", 0)],
        ),
        (
            "--systems hipo --metrics rouge1",
            ["prefix-emotion", "replies/hippro/hipo", "selector", "judge-*"],
            [("prefix-emotion", 6), ("replies/hippro/hipo", 0), ("scores/hippro/hipo", 0)],
        ),
        ("--systems none --redo gpt2-greedy", [], [("replies/raucg/gpt2-greedy", 0), ("scores/raucg/gpt2-greedy", 0)]),
    ],
)
def test_a_run_does_what_its_dry_run_says_and_no_more(finished, tmp_path, monkeypatch, options, deleted, expected):
    folder = without(finished, tmp_path / "run", *deleted)
    shutil.rmtree(folder / "notebooks")
    (folder / "watched.jsonl").unlink()
    monkeypatch.setenv("PYTHONSTARTUP", watching.__file__)
    arguments = run_arguments(folder, *options.split())
    assert promised(dry_run(arguments)) == expected
    assert main(arguments) == 0
    assert taken(watched(folder)) == expected
    assert sorted(path.name for path in folder.glob("notebooks/*.ipynb")) == ["10_evaluation.ipynb", "stages.ipynb"]
    assert promised(dry_run(run_arguments(folder))) == []


def test_a_sweep_by_papermills_parameters_is_read_by_compare(finished, tmp_path):
    folders = [without(finished, tmp_path / f"k1-{k1}") for k1 in (1, 4)]
    for folder, k1 in zip(folders, ("1", "4"), strict=True):
        subprocess.run(papermill("03", folder, "-p", "k1", k1, "-p", "seed", "0"), check=True)
    assert main(["compare", *map(str, folders), "--out", str(tmp_path / "sweep.csv")]) == 0
    sweep = pd.read_csv(tmp_path / "sweep.csv")
    rates = sweep.query("study == 'hit-rate' and system == 'SSF' and metric == 'hit@30'")
    assert rates["retrieval.k1"].tolist() == [1, 4]
    assert rates["mean"].tolist() == [pd.read_csv(own / "results" / "hit_rate.csv")["SSF"].iloc[-1] for own in folders]
    assert rates["mean"].nunique() == 2
    assert set(sweep.query("study == 'raucg'")["retrieval.k1"]) == {5}  # these scores are from before the sweep


def test_the_watch_finds_a_setting_that_a_key_lacks(tmp_path, monkeypatch):
    def recipe(_):
        plan = run.settings.guide.model_copy()
        return plan.rank, run.settings.search.model_dump(include={"beams"}), run.settings.flat()["energy.tau"]

    watching.watch(monkeypatch.setattr)
    (run := Run(PROFILE, tmp_path)).make("guide", recipe)
    assert watched(tmp_path)[["read", "unkeyed"]].iloc[0].tolist() == [
        ["energy.tau", "guide.rank", "search.beams"],
        ["energy.tau", "search.beams"],
    ]


def test_notebook_07_holds_one_copy_of_its_model(finished, shrunk):
    assert shrunk["t5"] not in watched(finished).query("notebook == '07'")["twice"].sum()


@pytest.mark.second_pass
def test_a_finished_run_validates(finished):
    assert main(["validate", str(finished)]) == 0


def test_validation_fails_on_a_corrupted_figure_or_file(finished, tmp_path, capfd):
    folder = without(finished, tmp_path / "run")
    for path in (folder / "notebooks").glob("*.ipynb"):
        if not path.name.startswith("02"):
            path.unlink()
    assert main(["validate", str(folder), "--reuse"]) == 0
    [path] = (folder / "notebooks").glob("*.ipynb")
    path.write_text(path.read_text("utf-8").replace("hate: triplets         0.", "hate: triplets         7."), "utf-8")
    assert main(["validate", str(folder), "--reuse"]) == 1
    assert "hate: triplets         7." in capfd.readouterr().out
    (Run.saved(folder).need(HIPPRO) / "rows.json").write_text("[]")
    assert main(["validate", str(folder)]) == 1
    assert "rows.json is missing, or has changed" in capfd.readouterr().err


def test_a_run_killed_in_training_resumes_to_the_same_replies(finished, tmp_path):
    folder = without(finished, tmp_path / "run", "prefix-*", "rejected", "replies/hippro")
    arguments = run_arguments(folder, "--only", "07")
    checkpoint = "stages/prefix-strategy/*.partial/scratch/checkpoint-1.safetensors"
    kill_when([sys.executable, "-m", "counterspeech", *arguments], folder, checkpoint)
    assert main(["validate", str(folder)]) == 2
    assert main(arguments) == 0
    assert replies(folder, HIPPRO).equals(replies(finished, HIPPRO))
    weights = [next(Run.saved(run).need("prefix-orpo").glob("*.safetensors")) for run in (folder, finished)]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_a_run_killed_in_decoding_resumes_and_a_decoding_setting_redoes_no_training(finished, tmp_path):
    folder, notebook = without(finished, tmp_path / "run", LANGEVIN), without_lessons("05", tmp_path)
    kill_when(papermill(notebook, folder), folder, f"stages/{LANGEVIN}/*.partial/scratch/0-1.json")
    subprocess.run(papermill(notebook, folder), check=True)
    assert replies(folder, LANGEVIN).equals(replies(finished, LANGEVIN))
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("stage.json")}
    subprocess.run(papermill(notebook, folder, "-y", "overrides: {langevin.length: 5}"), check=True)
    made = [path for path in folder.rglob("stage.json") if before.get(path) != path.stat().st_mtime_ns]
    assert sorted(path.parent.parent.name for path in made) == ["raucg-langevin", "raucg-langevin@1-steps"]


@pytest.mark.parametrize(("number", "study", "name"), [("05", "raucg", "short-words"), ("07", "hippro", "margin")])
def test_the_docs_take_a_changed_method_to_the_table(finished, tiny, tmp_path, monkeypatch, number, study, name):
    docs = (Path(__file__).parent.parent / "docs" / "extending.md").read_text(encoding="utf-8")
    [added] = [code for code in re.findall(r"(?s)```python\n(.*?)```", docs) if f"replies/{study}/{name}" in code]
    notebook, folder = nbformat.read(planning.notebooks()[number], 4), without(finished, tmp_path / "run")
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    [changed] = re.findall(r"(?m)^def .*# change this\n.*", "\n".join(cell.source for cell in code))
    letters = [cell.source.partition("\n")[0] for cell in code if cell.source.startswith("letters = ")]
    lines = [*(["writer = recipes.writer(run)", *letters] if letters else []), changed, added]
    notebook.cells = [*code[:2], nbformat.v4.new_code_cell("\n".join(lines))]  # without the lessons, which are slow
    nbformat.write(notebook, edited := tmp_path / planning.notebooks()[number].name)
    for module in ("plan", "execute"):
        found = partial(dict, planning.notebooks() | {number: edited})
        monkeypatch.setattr(f"counterspeech.runs.{module}.notebooks", found)
    run = Run(tiny, folder, {"run.systems": [name], "run.metrics": ["rouge1"]}, borrow=False)
    plan = planning.make_plan(run)
    assert plan.notebooks == [number, "10"]
    carry_out(plan)
    rows = pd.read_csv(folder / "results" / "summary.csv").query("study == @study and metric == 'rouge1'")
    assert name in set(rows["system"])


def test_two_processes_share_training_and_decoding(finished, tmp_path):
    folder = without(finished, tmp_path / "run", "reverse", LANGEVIN)
    execute(planning.notebooks()["05"], Run.saved(folder), processes=2)
    assert replies(folder, LANGEVIN)["id"].tolist() == replies(finished, LANGEVIN)["id"].tolist()
    steps = [pd.read_csv(Run.saved(run).need("reverse") / "history.csv")["step"].max() for run in (folder, finished)]
    assert steps == [1, 2]


def test_under_torchrun_a_killed_rank_fails_the_run_and_it_resumes_to_the_same_replies(finished, tiny, tmp_path):
    folder = without(finished, tmp_path / "run", LANGEVIN, "evidence")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    without_lessons("05", tmp_path)
    script = (
        "import pathlib, sys; from counterspeech.runs import execute, plan, store; "
        "plan.NOTEBOOKS = pathlib.Path(sys.argv[3]); "
        "execute.carry_out(plan.make_plan(store.Run(*sys.argv[1:3], borrow=False), ['05']))"
    )
    command = [*launcher, "--no-python", sys.executable, "-c", script, tiny, folder, tmp_path]
    process = psutil.Popen(command)
    while not list(folder.glob("stages/evidence/*.partial")):
        assert process.poll() is None, "the run ended before it could be killed"
        time.sleep(0.02)
    family = process.children(recursive=True)
    next(one for one in family if "ipykernel_launcher" in one.cmdline() and one.environ()["RANK"] == "1").kill()
    assert process.wait() == 1
    assert not psutil.wait_procs(family, timeout=60)[1]
    assert not Run(tiny, folder).done(LANGEVIN)
    subprocess.run(command, check=True)
    assert replies(folder, LANGEVIN).equals(replies(finished, LANGEVIN))
    assert sorted(path.stem for path in (folder / "notebooks" / "rank-1").iterdir()) == ["05_raucg_decoding", "stages"]


@pytest.mark.parametrize(
    ("system", "own"),
    [
        (LANGEVIN, ["repository", "index", "evidence", "guide"]),
        (HIPPRO, ["prefix-strategy", "prefix-emotion", "rejected", "prefix-orpo"]),
        ("replies/raucg/gpt2-ft", ["tuned/raucg/gpt2-ft"]),
    ],
)
def test_an_arm_with_no_change_gives_the_notebooks_replies(finished, tiny, tmp_path, system, own):
    folder = without(finished, tmp_path / "run", system, *own)
    made = Maker(Variant(Run(tiny, folder, borrow=False), {}, [system, *own])).make(system)
    assert read_rows(made)["reply"].tolist() == replies(finished, system)["reply"].tolist()


@pytest.mark.parametrize(
    ("system", "architecture"),
    [
        ("raucg/t0-beam", "t5"),
        ("raucg/gps", "bert"),
        ("hippro/flan-few", "t5"),
        ("hippro/prefix-causal", "gpt2"),
        ("hippro/hipo-dpo", "t5"),
        ("hippro/hippro-large", "t5"),
        ("raucg/writer-plain", "gpt2"),
        ("raucg/raucg-large", "llama"),
    ],
)
def test_respond_gives_a_systems_own_replies(finished, shrunk, system, architecture):
    expected = replies(finished, f"replies/{system}")
    asked = expected.filter(["hate_speech", "strategy", "emotion"])
    found = respond(asked, system=system.split("/")[1], workdir=finished)
    assert found["reply"].tolist() == expected["reply"].tolist()
    assert set(found["model"]) == {shrunk[architecture]}


@pytest.mark.parametrize("system", ["raucg-langevin", "writer-evidence"])
def test_respond_gives_a_solver_the_shipped_facts(finished, shrunk, system):
    [found] = respond(["Immigrants are all criminals."], system=system, workdir=finished).to_dict("records")
    assert (found["system"], found["model"], found["status"]) == (system, shrunk["gpt2"], "ok")
    assert found["reply"]


def test_a_failure_names_the_notebook_and_the_cell_and_keeps_the_notebook(tmp_path):
    cells = [nbformat.v4.new_code_cell(code) for code in ("profile = ''", "print('fine')", "1 / 0", "print('never')")]
    cells[0].metadata.tags = ["parameters"]
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"language_info": {"name": "python"}})
    nbformat.write(notebook, tmp_path / "99_broken.ipynb")
    with pytest.raises(NotebookError, match=r"(?s)99_broken stopped in cell In \[4\].*1 / 0.*ZeroDivisionError"):
        execute(tmp_path / "99_broken.ipynb", Run(PROFILE, tmp_path / "run"))
    kept = nbformat.read(tmp_path / "run" / "notebooks" / "99_broken.ipynb", 4)
    assert [output.text for cell in kept.cells for output in cell.get("outputs", []) if "text" in output] == ["fine\n"]


def test_a_notebook_runs_again_only_if_it_or_its_settings_or_stages_have_changed(tmp_path, monkeypatch):
    def write(*more):
        stage = "Run(profile, workdir, overrides).make('screen', lambda out: None)"
        count = "with open(f'{workdir}/count', 'a') as file: file.write('x')"
        cells = [
            "profile = ''\nworkdir = ''\noverrides = {}",
            "from counterspeech.runs.store import Run",
            stage,
            count,
            *more,
        ]
        notebook = nbformat.v4.new_notebook(metadata={"language_info": {"name": "python"}})
        notebook.cells = [nbformat.v4.new_code_cell(code) for code in cells]
        notebook.cells[0].metadata.tags = ["parameters"]
        nbformat.write(notebook, tmp_path / "01_short.ipynb")

    def executions(**overrides):
        carry_out(planning.make_plan(Run(PROFILE, tmp_path / "run", overrides, borrow=False), ["01"]))
        return len((tmp_path / "run" / "count").read_text())

    monkeypatch.setattr(planning, "NOTEBOOKS", tmp_path)
    monkeypatch.setattr(planning, "goals", lambda *_: ["screen"])
    write()
    assert [executions(), executions()] == [1, 1]
    Run(PROFILE, tmp_path / "run").redo("screen")
    assert executions() == 2
    write("'edited'")
    assert [executions(), executions(search={"beams": 3})] == [3, 4]


def test_a_users_error_in_a_notebook_is_one_message(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COUNTERSPEECH_DATA_MIRROR", str(tmp_path / "empty"))
    assert main(["run", "--profile", "cpu", "--workdir", str(tmp_path), "--only", "00"]) == 2
    said = capsys.readouterr().err
    assert "Multitarget-CONAN.csv is missing" in said
    assert "00_overview stopped in cell" in said
    assert "Traceback" not in said


def test_plain_papermill_refuses_a_misspelt_parameter(tmp_path):
    command = papermill("00", tmp_path, "-p", "profile", PROFILE, "-p", "profil", "cpu")
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode
    assert "Did you mean 'profile'?" in result.stderr


def test_a_notebook_alone_stops_with_one_command_for_all_that_it_lacks(tmp_path):
    command = papermill("10", tmp_path, "-p", "profile", PROFILE)
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode
    cells = nbformat.read(tmp_path / "alone.ipynb", 4).cells
    [error] = [output for cell in cells for output in cell.get("outputs", []) if output.output_type == "error"]
    assert error.traceback == [f"This notebook stops here. {error.evalue}"]
    words = shlex.split(re.findall(r"(?m)^ +(counterspeech run .*)$", result.stderr)[-1])
    asked = parser().parse_args(words[1:])
    assert (asked.profile, str(asked.workdir)) == (PROFILE, str(tmp_path))
    run = Run(PROFILE, tmp_path, borrow=False)
    assert {*run.wanted_replies(), "judge-sroc"} <= {job.stage for job in planning.make_plan(run, asked.only).jobs}


@pytest.mark.parametrize("number", planning.notebooks())
def test_committed_notebooks_are_parameterised_executed_and_checked(number):
    code = [cell for cell in nbformat.read(planning.notebooks()[number], 4).cells if cell.cell_type == "code"]
    assert code[0].metadata.tags == ["parameters"]
    parameters = inspect_notebook(str(planning.notebooks()[number]))
    assert len(parameters) == len(code[0].source.splitlines())
    assert {"profile", "workdir", "overrides", "seed"} <= set(parameters)
    assert {own["inferred_type_name"] for own in parameters.values()} <= {"str", "int", "float", "dict"}
    assert f'start("{number}", ' in code[1].source
    assert "This is the cpu profile" in code[1].outputs[0].text
    checked = [cell for cell in code if "nbval-check-output" in cell.metadata.get("tags", [])]
    assert checked
    assert all(cell.outputs for cell in checked)
    assert not any(re.search(r"(?m)^\s*[!%]", cell.source) for cell in code)
    prose = " ".join(cell.source for cell in nbformat.read(planning.notebooks()[number], 4).cells if cell not in code)
    assert not re.findall(r"`docs/\S+`", prose)  # a path to the docs is a link
    assert planning.notebooks()[number].stat().st_size < 1_000_000
