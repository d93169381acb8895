"""Checks a finished run: its files against their hashes, and its notebooks by running them again under nbval."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat

from counterspeech.errors import NotebookError, UserError
from counterspeech.models.loading import PRECISION, device
from counterspeech.runs import manifest
from counterspeech.runs.execute import STAGES_NOTEBOOK, stages_notebook
from counterspeech.runs.papermilling import is_current
from counterspeech.runs.plan import SHIPPED, jobs_of
from counterspeech.runs.stages import stages_of
from counterspeech.runs.store import Run, damage

GPU_TOLERANCE = 0.05  # a GPU adds in no fixed order, so training there never repeats exactly

# nbval compares the first kind of cell in any profile. The second prints a run's own figures.
CHECKED, OF_THE_RUN = "nbval-check-output", "run-figures"


def _check_files(run: Run) -> None:
    for folder in filter(Path.is_dir, map(run.locate, run.stages)):
        if path := damage(folder):
            raise NotebookError(f"{path} is missing, or has changed since its stage was made.")


def executed_notebooks(run: Run) -> dict[str, nbformat.NotebookNode]:
    """The folder's notebooks that ran under its latest settings, by file name."""
    executed = {}
    for path in sorted((run.folder / "notebooks").glob("[0-9]*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        if not is_current(notebook, run):
            print(f"Leaving out {path.name}: it was run with other settings than the folder's latest.")
        elif any(cell.cell_type == "code" and cell.metadata.papermill.status != "completed" for cell in notebook.cells):
            # nbval passes a checked cell that has no saved output.
            raise UserError(f"{path} did not run to its end. Finish the run first.")
        else:
            executed[path.name] = notebook
    if not executed:
        raise UserError(f"{run.folder} has no executed notebooks. Make them with `counterspeech run`.")
    return executed


def _to_repeat(run: Run, executed: dict[str, nbformat.NotebookNode]) -> dict[str, nbformat.NotebookNode]:
    """The notebooks in order. Before each stand the earlier stages that the run made without their own notebooks."""
    numbers, ordered = {name[:2] for name in executed}, {}
    listed = {name: stage for name, stage in stages_of(run.settings).items() if not (stage.in_cell or stage.interim)}
    alone = [name for name, stage in listed.items() if stage.notebook not in numbers and run.done(name)]
    for file, notebook in executed.items():
        due = [name for name in alone if listed[name].notebook < file[:2]]
        alone = [name for name in alone if name not in due]
        if stages := [job.stage for job in jobs_of(run, due) if job.state != SHIPPED]:
            ordered[f"{file[:2]}-{STAGES_NOTEBOOK}"] = stages_notebook(stages)
        ordered[file] = notebook
    return ordered


def validate(folder: Path, *, reuse: bool = False, tolerance: float | None = None) -> None:
    """Raise unless the notebooks, run again in a fresh folder, print the same figures in their checked cells.

    They run with the run's choice of precision, and may differ by `tolerance`. By default that is 0, unless the run or
    this check uses a GPU.
    """
    if tolerance is not None and not 0 <= tolerance < 1:
        raise UserError(f"--tolerance must be at least 0 and under 1, but got {tolerance}.")
    run = Run.saved(folder)
    _check_files(run)
    repeated = _to_repeat(run, executed_notebooks(run))
    hardware = manifest.read(folder).get("hardware", {})
    environment = os.environ | ({PRECISION: hardware["precision"]} if "precision" in hardware else {})
    if tolerance is None:
        tolerance = GPU_TOLERANCE if hardware.get("gpus") or device().type != "cpu" else 0.0
    if tolerance:
        print(f"Figures may differ by {tolerance:g}, or by {100 * tolerance:g}% if they are over 1.", flush=True)
    with tempfile.TemporaryDirectory(prefix="counterspeech-") as name:
        fresh = Path(name)
        profile = fresh / f"{Path(run.profile).stem}.toml"
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in run.settings.flat().items()]
        profile.write_text("".join(lines), encoding="utf-8")
        if reuse:
            run.copy_weights(fresh / "run")
        for file, notebook in repeated.items():
            given = notebook.metadata.get("papermill", {}).get("parameters", {}).get("overrides", run.overrides)
            systems = notebook.metadata.get("counterspeech", {}).get("systems", run.settings.run.systems)
            overrides = {"run.systems": list(systems), **given, "run.reuse": ""}
            parameters = f"profile = {str(profile)!r}\nworkdir = {str(fresh / 'run')!r}\noverrides = {overrides!r}"
            for cell in notebook.cells:
                tags = cell.metadata.get("tags", [])
                if {"parameters", "injected-parameters"} & {*tags}:
                    cell.source += f"\n{parameters}"
                if OF_THE_RUN in tags:
                    tags.append(CHECKED)
            nbformat.write(notebook, fresh / file)
        options = ["--nbval-lax", "--nbval-current-env", f"--nbval-cell-timeout={7 * 24 * 3600}", "-x", "-q"]
        options += ["-o", "verbosity_assertions=1"]  # or a difference is shown without the start of its line
        options += [
            "-p",
            "counterspeech.runs.kernels",
            "-p",
            "counterspeech.runs.tolerance",
            f"--tolerance={tolerance}",
        ]
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--rootdir=.", *options, *repeated]
        if subprocess.run(command, cwd=fresh, env=environment, check=False).returncode:
            raise NotebookError(f"{folder} does not validate. The notebook, the cell and the difference are above.")
