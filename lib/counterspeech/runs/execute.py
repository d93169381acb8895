"""Carries out a plan: its notebooks through papermill, and between them the stages that they need."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import nbformat

from counterspeech import launch
from counterspeech.ablations.arms import chosen_arms
from counterspeech.runs.papermilling import execute, is_unchanged
from counterspeech.runs.plan import ABLATIONS, DONE, EVALUATION, SHIPPED, Part, Plan, added_systems, notebooks
from counterspeech.runs.store import Run

STAGES_NOTEBOOK = "stages.ipynb"
PARAMETERS = 'profile = ""\nworkdir = ""\noverrides = {}'
OPENING = """import gc

from counterspeech.notebook import start
from counterspeech.recipes.by_stage import recipe_of

run, _ = start("", profile, workdir, overrides)"""


def stages_notebook(names: Sequence[str]) -> nbformat.NotebookNode:
    """A notebook that only makes these stages, each by its recipe."""
    cells = [nbformat.v4.new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]})]
    cells += [nbformat.v4.new_code_cell(OPENING)]
    for name in names:
        code = f"run.make({name!r}, recipe_of(run, {name!r}))\n_ = gc.collect()  # frees its models"
        cells.append(nbformat.v4.new_code_cell(code))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


def delete_for_redo(run: Run, plan: Plan) -> None:
    """Delete the stages and all that depends on them, also as each arm has them if the ablations are to run."""
    if not plan.redo:
        return
    if launch.rank() == 0:
        run.redo(*plan.redo)
        for varied in (arm.within(run) for arm in chosen_arms(run) if ABLATIONS in plan.notebooks):
            varied.redo(*(name for name in plan.redo if name not in varied.inherited))
    launch.barrier()


def _only_teaches(run: Run, part: Part) -> bool:
    """Whether all that the notebook would make is there. Some read whatever the folder holds, and always run."""
    reads_all = part.notebook in (EVALUATION, ABLATIONS, *added_systems(run).values())
    return bool(part.jobs) and not reads_all and all(job.state in (SHIPPED, DONE) for job in part.jobs)


def _say(line: str) -> None:
    if launch.rank() == 0:
        print(line, flush=True)


def _make_stages(run: Run, part: Part, processes: int) -> None:
    if names := [job.stage for job in part.jobs if job.state != SHIPPED]:
        with tempfile.TemporaryDirectory() as folder:
            nbformat.write(stages_notebook(names), source := Path(folder, STAGES_NOTEBOOK))
            execute(source, run, processes)


def carry_out(plan: Plan, processes: int = 1) -> None:
    run = plan.run
    delete_for_redo(run, plan)
    run.record()
    for place, part in enumerate(plan.parts, 1):
        source, started = notebooks().get(part.notebook), time.monotonic()
        _say(f"[{place}/{len(plan.parts)}] {part.title}")
        # Under a launcher, one process could look while another writes, and they would part ways.
        if source and launch.world_size() == 1 and _only_teaches(run, part) and is_unchanged(source, run):
            _say("      reused, with all its stages: nothing has changed since it ran")
            continue
        for job in part.jobs:
            if job.state == SHIPPED:
                _say(f"{job.stage}: shipped.")
        if source:
            execute(source, run, processes)
        else:
            _make_stages(run, part, processes)
        _say(f"      done in {time.monotonic() - started:.0f} s")
