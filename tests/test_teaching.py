"""`make run`'s profile, the lab and its exercises."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import psutil
import pytest
from bs4 import BeautifulSoup
from selenium.webdriver.support.wait import WebDriverWait

from counterspeech.cli import main, parser
from counterspeech.files import DOCS, ROOT
from counterspeech.models.generation import read_rows
from counterspeech.models.hub import catalogue
from counterspeech.notebook import start
from counterspeech.runs import lab, pages
from counterspeech.runs import plan as planning
from counterspeech.runs.execute import carry_out
from counterspeech.runs.store import Run

LAB = (DOCS / "teaching.md").read_text(encoding="utf-8")
CELLS = [cell for path in planning.notebooks().values() for cell in nbformat.read(path, 4).cells]
EXERCISES = [cell for cell in CELLS if "exercise" in cell.metadata.get("tags", [])]
# What each prints, worked out by hand as in its solution.
ANSWERS = {
    "1": ["A scores 0.525", "B scores 0.475"],
    "2": ["cosine 1.000, dot product 0.100", "cosine 0.707, dot product 10.000"],
    "3": ["-1.389", "-0.611", "-0.693"],
    "4": ["by 0.0", "by 0.0", "by 1"],
    "5": ["221,184 in all"],
    "6": ["0.368", "0.154"],
    "7": ["doctor. Fault: none", "1951. Fault: number"],
}


def exercise(number):
    [cell] = [cell for cell in EXERCISES if cell.source.startswith(f"# Exercise {number}\n")]
    return cell


def answered(number):
    return exercise(number).source.replace('guess = ""', 'guess = "mine"')


@pytest.mark.parametrize("number", ANSWERS)
def test_each_exercise_runs_alone_and_prints_its_answer(number, capsys):
    exec(answered(number), {})
    printed = capsys.readouterr().out
    assert all(answer in line for answer, line in zip(ANSWERS[number], printed.splitlines(), strict=True)), printed


@pytest.mark.parametrize("number", ANSWERS)
def test_an_exercise_shows_nothing_before_a_guess(number, capsys):
    exec(exercise(number).source, {})
    assert not capsys.readouterr().out
    assert not exercise(number).outputs


@pytest.mark.parametrize("reply", ["refugees", "bananas", "they pay nothing", ""])
def test_exercise_4_takes_any_reply_and_rewards_only_the_evidence(reply, capsys):
    exec(answered("4").replace("refugees pay taxes gladly", reply), {})
    assert float(capsys.readouterr().out.splitlines()[0].split()[-1]) > 5


def trained(plan):
    return [job.stage for job in plan.jobs if plan.run.stages[job.stage].weights and job.state == "to do"]


def test_the_lab_trains_nothing(tmp_path):
    run = Run(str(DOCS / "lab.toml"), tmp_path, borrow=False)
    plan = planning.make_plan(run, re.search(r"--only (\S+)", LAB)[1].split(","))
    assert plan.notebooks == ["03", "05", "07"]
    assert not trained(plan)
    assert sum(catalogue()[name].download_gb for name in plan.models) <= int(re.search(r"up to (\d+) GB", LAB)[1])


def test_make_run_executes_every_notebook_trains_nothing_and_first_says_what_it_downloads(tmp_path):
    first, *_, last = re.search(r"(?m)^run:.*\n((?:\t.*\n)+)", (ROOT / "Makefile").read_text("utf-8"))[1].splitlines()
    asked = parser().parse_args(last.split()[1:])
    plan = planning.make_plan(run := Run(asked.profile, tmp_path, borrow=False), asked.only)
    assert plan.notebooks == list(planning.notebooks())
    assert not trained(plan)
    assert not planning.chosen_arms(run)  # which would train, or load further models
    models = {*plan.models, run.settings.drafting.names_model}  # the last is for notebook 15's drafts
    assert run.settings.instruct.model not in models
    assert not run.wants("instruct")
    assert sum(catalogue()[name].download_gb for name in models) <= int(re.search(r"at most (\d+) GB", first)[1]) == 5


def test_a_notebook_alone_makes_what_is_quick_and_says_so(tmp_path, capsys):
    small = {"raucg.posts": 1, "retrieval.k2": 2}
    run, _ = start("05", lab.PROFILE, str(tmp_path), small)
    assert "needs the work of 01, 03" in capsys.readouterr().out
    assert read_rows(run.need("evidence"))["knowledge"][0]
    run, _ = start("10", "demo", str(tmp_path / "other"), {})  # its baselines would have to be trained
    assert not run.finished("replies/")
    assert "Making" not in capsys.readouterr().out


def test_working_copies_are_added_and_never_replaced(tmp_path):
    assert len(lab.copy_to(tmp_path)) > len(planning.notebooks())
    edited, deleted = sorted(tmp_path.glob("notebooks/*.ipynb"))[:2]
    edited.write_text("mine")
    deleted.unlink()
    assert lab.copy_to(tmp_path) == [deleted]
    assert edited.read_text() == "mine"
    published = tmp_path / lab.PUBLISHED / edited.name
    assert published.read_bytes() == (planning.NOTEBOOKS / edited.name).read_bytes()
    assert not published.stat().st_mode & 0o222


def rendered(path):
    cells = nbformat.read(path, 4).cells if path.suffix == ".ipynb" else []
    prose = [cell.source for cell in cells if cell.cell_type == "markdown"] or [path.read_text("utf-8")]
    return BeautifulSoup(pages.markdown("\n\n".join(prose)), "html.parser")


def test_every_link_in_the_lab_leads_to_a_file_and_to_a_section_that_jupyter_can_find(tmp_path):
    texts = {path: rendered(path) for path in lab.copy_to(tmp_path) if path.suffix in (".md", ".ipynb")}
    dead = []
    for path, page in texts.items():
        for link in (link["href"] for link in page("a", href=True) if ":" not in link["href"]):
            name, _, section = link.partition("#")
            target = (path.parent / name).resolve() if name else path
            if not target.exists() or (section and not texts[target].find("span", id=section)):
                dead.append(f"{path.name}: {link}")
    assert not dead


def test_the_docs_take_a_system_from_a_working_copy_to_a_row_of_the_table(tmp_path, monkeypatch):
    lab.copy_to(tmp_path)
    monkeypatch.setenv(planning.WORKING_COPIES, str(tmp_path / "notebooks"))
    docs = "".join(path.read_text("utf-8") for path in tmp_path.glob("docs/*.md"))
    added, command = re.search(r"(?s)```python\n(def ask_why.*?)```.*?```bash\n(.*?)```", docs).groups()
    [path] = tmp_path.glob("notebooks/10_*")
    notebook = nbformat.read(path, 4)
    next(cell for cell in notebook.cells if "def add(" in cell.source).source += f"\n{added}"
    last = next(place for place, cell in enumerate(notebook.cells) if "results.write(" in cell.source)
    del notebook.cells[last + 1 :]  # the rest draws the tables, and is slow
    nbformat.write(notebook, path)
    chosen = {"run.systems": parser().parse_args(command.split()[1:]).systems, "run.metrics": ["echo"]}
    carry_out(planning.make_plan(Run(lab.PROFILE, tmp_path / "run", chosen, borrow=False)))
    assert list(pd.read_csv(tmp_path / "run" / "results" / "systems.csv")["system"]) == ["ask-why"]


def test_the_lab_refuses_the_published_notebooks_folder_and_a_file(capsys):
    assert main(["lab", str(ROOT), "--no-browser"]) == main(["lab", __file__, "--no-browser"]) == 2
    assert re.search("(?s)holds the published notebooks.*is a file", capsys.readouterr().err)


@pytest.fixture
def jupyter(tmp_path, browser):
    """The browser, on the lab's first notebook with its kernel ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    places = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    environment = os.environ | places | {"JUPYTER_TOKEN": "test", "COUNTERSPEECH_WORKDIR": str(tmp_path / "run")}
    (config := Path(places["JUPYTER_CONFIG_DIR"])).mkdir()
    (config / "jupyter_server_config.py").write_text("c.LabApp.expose_app_in_browser = True")
    command = [sys.executable, "-m", "counterspeech", "lab", tmp_path / "lab"]
    options = {"env": environment, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen([*command, "--no-browser", "--port", str(port)], **options) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://127.0.0.1:\d+", line)))
            browser.get(f"{address}/?token=test")
            ready = "return window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
            WebDriverWait(browser, 300).until(lambda _: browser.execute_script(ready))
            browser.set_script_timeout(300)
            yield browser
        finally:
            server.terminate()
            server.communicate()


def test_run_all_in_the_lab_ends_and_saves_only_the_working_copy(tmp_path, jupyter):
    published = (ROOT / lab.FIRST).read_bytes()
    for name in ("notebook:run-all-cells", "docmanager:save"):
        jupyter.execute_script("return jupyterapp.commands.execute(arguments[0]).then(() => null)", name)
    printed = jupyter.find_element("css selector", ".jp-OutputArea pre")
    assert printed.value_of_css_property("word-break") == "normal"
    code = [cell for cell in nbformat.read(tmp_path / "lab" / lab.FIRST, 4).cells if cell.cell_type == "code"]
    assert code[1].outputs[0].text.startswith("This is the demo-quick profile.")
    assert code[-1].outputs[0].text.startswith("RAUCG is tested on 16 posts")
    assert (ROOT / lab.FIRST).read_bytes() == published


def test_in_the_lab_progress_is_no_error_commands_read_the_copies_and_a_link_finds_its_section(tmp_path, jupyter):
    code = f"""
import os
from counterspeech.notebook import start
from counterspeech.progress import progress
start("00", "", "", {{}})
progress().display("half way")
print(os.environ["{planning.WORKING_COPIES}"])"""
    script = """
    const said = {stdout: "", stderr: ""};
    const asked = jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({code: arguments[0]});
    asked.onIOPub = ({content}) => { if (content.text) said[content.name] += content.text };
    return asked.done.then(() => said)"""
    said = jupyter.execute_script(script, code)
    assert "half way" in said["stdout"]
    assert str(tmp_path / "lab" / "notebooks") in said["stdout"]

    page = max((tmp_path / "lab").glob("docs/*.md"), key=lambda path: path.stat().st_size)
    section = rendered(page).select("span[id]")[-2]["id"]
    link = {"path": f"docs/{page.name}", "id": f"#{section}"}
    jupyter.execute_script("jupyterapp.commands.execute('rendermime:handle-local-link', arguments[0])", link)
    top = f"return document.querySelector('[data-jupyter-id={section}]')?.getBoundingClientRect().top ?? -1"
    WebDriverWait(jupyter, 30).until(lambda _: 0 < jupyter.execute_script(top) < 700)
