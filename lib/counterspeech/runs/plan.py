"""What a run will do, worked out once. The dry run prints it, a rehearsal samples it, and the run executes it.

A notebook runs whole only if it was asked for. Whatever else it needs is made by the stages' recipes alone.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from counterspeech.ablations.arms import Arm, chosen_arms
from counterspeech.errors import UserError, unknown
from counterspeech.files import NOTEBOOKS, read_json
from counterspeech.results.systems import parts_in_use, scores_stage
from counterspeech.runs.stages import CONTROLS, JUDGE_STAGES, added_stage, covers, stages_of, study_of, system_of
from counterspeech.runs.store import Run, Variant
from counterspeech.settings import names_model

EVALUATION, ABLATIONS, RATINGS, SPEED = "10", "11", "12", "13"
WORKING_COPIES = "COUNTERSPEECH_NOTEBOOKS"  # names a folder of notebooks that stand in for ours, as the lab's do
ALL = "all"  # for `--only`: every notebook of the run's studies, even where `run.systems` names a few systems
NONE = "none"  # for `--systems`: make none, so that the main tables show only the scores that are there
ONLY_FOR = {"raucg": ("02", "03", "04", "05", SPEED), "hippro": ("06", "07", SPEED)}
DEMONSTRATED = {"05": ("guide",)}  # what a notebook's demonstrations load, whichever systems it makes
SHIPPED, DONE, TO_COPY, TO_DO = "shipped", "done", "to copy", "to do"


@dataclass(frozen=True)
class Job:
    """A stage of the run or, with an `arm`, of the run as that arm has it."""

    run: Run
    stage: str
    state: str
    arm: Arm | None = None


@dataclass(frozen=True)
class Part:
    """A notebook and the stages that it makes or, with no `notebook`, stages that only their recipes make."""

    notebook: str
    jobs: tuple[Job, ...]

    @property
    def title(self) -> str:
        return notebooks()[self.notebook].stem if self.notebook else "stages alone"


@dataclass(frozen=True)
class Plan:
    run: Run
    parts: tuple[Part, ...]
    redo: tuple[str, ...] = ()

    @property
    def notebooks(self) -> list[str]:
        return [part.notebook for part in self.parts if part.notebook]

    @property
    def jobs(self) -> list[Job]:
        return [job for part in self.parts for job in part.jobs]

    @property
    def models(self) -> list[str]:
        """Those that the work left to do will load, and those that a notebook shows at work."""
        shown = [job for part in self.parts if part.notebook not in ("", EVALUATION, ABLATIONS) for job in part.jobs]
        shown = [job for job in shown if job.stage != "judge-sound" or scores_soundness(self.run)]
        left = [job for job in self.jobs if job.state == TO_DO]
        models = {model for job in [*shown, *left] for model in models_of(job.run, job.stage)}
        for stage in (stage for number in self.notebooks for stage in DEMONSTRATED.get(number, ())):
            models.update(models_of(self.run, stage))
        return sorted(models)


def notebooks() -> dict[str, Path]:
    """Each notebook by its number: its working copy, if it has one."""
    copies, found = Path(os.environ.get(WORKING_COPIES) or NOTEBOOKS), {}
    for path in sorted(NOTEBOOKS.glob("[0-9][0-9]_*.ipynb")):
        found[path.name[:2]] = copies / path.name if (copies / path.name).is_file() else path
    return found


def scores_soundness(run: Run) -> bool:
    """Whether `run.metrics` leaves any work for the largest judge."""
    return "judge-sound" in parts_in_use(run)


def models_of(run: Run, name: str) -> list[str]:
    """The pretrained models that a stage loads: those in its settings, and those under the weights that it needs."""
    stage, values = run.stages[name], run.settings.flat()
    if stage.model and not names_model(stage.model):  # a further model for a role, which may be behind an endpoint
        return [] if stage.model in run.settings.baselines.chat.served else [stage.model]
    settings = [setting for setting in values if names_model(setting) and covers(stage.reads, setting)]
    needs = [need for need in stage.needs if run.stages[need].weights]
    if stage.notebook == EVALUATION or "run.metrics" in stage.reads:
        parts = parts_in_use(run)
        settings = [setting for setting in settings if setting in {_setting_of(part) for part in parts}]
        needs = [need for need in needs if need in parts]
    own = {values[setting] for setting in settings if values[setting]}
    if covers(stage.reads, "llm.model"):
        own.update(run.settings.llm.local_models())
    return sorted(own.union(*(models_of(run, need) for need in needs)))


def _setting_of(part: str) -> str:
    return f"metrics.{part.removeprefix('judge-')}_model"


def added_systems(run: Run) -> dict[str, str]:
    """The systems that a user's cells name, in `add(study, name, …)` or as a stage, and their notebooks."""
    named = re.compile(r"""(?:\badd\(\s*[\w"']+,\s*["']|["']replies/\w+/)([^"'{}]+)["']""")
    ours = {system_of(name) for name in stages_of(run.settings) if name.startswith("replies/")}
    ours.update(*CONTROLS.values())
    return {
        name: number
        for number, path in notebooks().items()
        for cell in read_json(path)["cells"]
        if cell["cell_type"] == "code"
        for name in named.findall("".join(cell["source"]))
        if name not in ours
    }


def _own_stages(run: Run, number: str) -> list[str]:
    """A notebook makes all its stages, but for those that serve only systems or metrics which are left out."""
    wanted = {one for name in run.wanted_replies() for one in (name, *run.below(name))}
    idle = ["replies/", "tuned/", "large/", "selector"]
    if not run.settings.llm.endpoint:
        idle.append("rated-llm")
    if run.settings.data.source == "sample":  # nobody has rated the sample
        idle.append("rated-")
    if not scores_soundness(run):
        idle.append("sound-checks")
    own = [name for name, stage in stages_of(run.settings).items() if stage.notebook == number and not stage.interim]
    return [name for name in own if name in wanted or not name.startswith(tuple(idle))]


def _table_stages(run: Run) -> list[str]:
    """Notebook 10's: the judges, and the replies and scores of each system and control."""
    replies = run.wanted_replies()
    for study, systems in CONTROLS.items():
        for system in (system for system in systems if run.wants(system, study)):
            stage = added_stage(study, system, needs=("evidence",) if system == "copy-evidence" else ())
            run.stages[stage.name] = stage
            replies.append(stage.name)
    if run.settings.run.systems == [NONE]:
        return []
    judges = [judge for judge in JUDGE_STAGES if judge in parts_in_use(run)]
    has_evidence = any("evidence" in run.below(name) for name in replies)
    second_opinion = ["evidence-toxicity"] if has_evidence and "judge-toxicity" in judges else []
    return [*replies, *judges, *(scores_stage(run, name) for name in replies), *second_opinion]


def goals(run: Run, number: str) -> list[str]:
    """The stages that a notebook makes or reads, beside those of its arms."""
    if number == EVALUATION:
        return _table_stages(run)
    if number == RATINGS:
        rated = {"raucg": run.settings.ratings.systems, "hippro": ["hippro", *run.settings.ratings.rivals]}
        return [name for name in run.wanted_replies() if system_of(name) in rated[study_of(name)]]
    unlent = [name for name in DEMONSTRATED.get(number, ()) if not run.shipped(name, borrow=True)]
    return [*unlent, *_own_stages(run, number)]


class _Lister:
    """Lists each stage once, after those that it needs. `again` holds the stages that `--redo` deletes."""

    def __init__(self, again: Sequence[str] = ()) -> None:
        self.again, self.listed = again, set[Path]()

    def _state(self, run: Run, name: str) -> str:
        if run.shipped(name, borrow=run.borrow):
            return SHIPPED
        if run.todo(name) or not {name, *run.below(name)}.isdisjoint(self.again):
            return TO_DO
        return DONE if run.done(name) else TO_COPY

    def jobs(self, run: Run, names: Iterable[str], arm: Arm | None = None) -> Iterator[Job]:
        for name in names:
            if isinstance(run, Variant) and name in run.inherited:
                yield from self.jobs(run.parent, [name])
            elif (folder := run.locate(name)) not in self.listed:
                self.listed.add(folder)
                if (state := self._state(run, name)) != SHIPPED:
                    needs = [need for need in run.stages[name].needs if state == TO_DO or not run.stages[need].interim]
                    yield from self.jobs(run, needs, arm)
                yield Job(run, name, state, arm)


def jobs_of(run: Run, names: Iterable[str]) -> list[Job]:
    """These stages and all that they rest on, in the order of making."""
    return list(_Lister().jobs(run, names))


def _asked_notebooks(run: Run, only: Sequence[str]) -> list[str]:
    known, systems, added = notebooks(), run.settings.run.systems, added_systems(run)
    valid = {system_of(name) for name in run.stages if name.startswith("replies/")}.union(added, *CONTROLS.values())
    for system in systems:
        if system not in (*valid, NONE):
            raise unknown("system", system, sorted(valid))
    if only and ALL not in only:
        names = {name: number for number, path in known.items() for name in (number, path.stem, path.name)}
        for name in only:
            if name.zfill(2) not in names:
                raise unknown("notebook", name, names)
        return [names[name.zfill(2)] for name in only]
    if not only and (systems or run.settings.data.file):
        return [EVALUATION, *(added[system] for system in systems if system in added)]
    left_out = {number for study in ONLY_FOR if study not in run.settings.run.studies for number in ONLY_FOR[study]}
    return [number for number in known if number not in left_out]


def _lost(run: Run, redo: Sequence[str]) -> list[str]:
    """What `--redo` must make: the stages that it names, and the finished ones that it deletes with them."""
    listed, lost = stages_of(run.settings), []
    in_cells = {*added_systems(run), *CONTROLS["raucg"]}
    for name in run.resting_on(*redo):
        is_named = name in redo or (name.startswith("replies/") and system_of(name) in redo)
        replies = name.replace("scores/", "replies/", 1)
        if replies in listed or (replies.startswith("replies/") and system_of(name) in in_cells):
            if is_named or run.done(name):
                lost.append(name)
        elif is_named and name.startswith("replies/"):
            raise UserError(f"No notebook makes {system_of(name)} now, so --redo would only delete its replies.")
        elif is_named:
            lost.append(name)
    return lost


def _wanting(run: Run, stages: Sequence[str]) -> Run:
    """The run, with the systems of these stages among those that it makes."""
    more = [system_of(name) for name in stages if name.startswith(("replies/", "scores/"))]
    if all(map(run.wants, more)):
        return run
    every = [system_of(name) for name in run.stages if name.startswith("replies/")]
    systems = [system for system in [*every, *CONTROLS["raucg"], *run.settings.run.systems] if run.wants(system)]
    systems = [system for system in dict.fromkeys([*systems, *more]) if system != NONE]
    return Run(run.profile, run.folder, run.overrides | {"run.systems": systems}, borrow=run.borrow)


def make_plan(run: Run, only: Sequence[str] = (), redo: Sequence[str] = ()) -> Plan:
    """`only` and `redo` are the options of `counterspeech run`. The plan's run may want more systems, for `redo`."""
    numbers, lost = set(_asked_notebooks(run, only)), _lost(run, redo)
    run, listed = _wanting(run, lost), stages_of(run.settings)
    for name in [*lost, *(name for number in numbers for name in goals(run, number))]:
        if name not in listed or listed[name].in_cell:
            numbers.add(run.stages[name].notebook)
    lister, parts = _Lister(run.resting_on(*redo)), list[Part]()
    for number in sorted(numbers):
        remade = [name for name in lost if run.stages[name].notebook < number]
        jobs = list(lister.jobs(run, [*remade, *goals(run, number)]))
        for arm in chosen_arms(run) if number == ABLATIONS else []:
            varied = arm.within(run)
            jobs += lister.jobs(varied, [scores_stage(varied, arm.replies)], arm)
        own = [job for job in jobs if job.arm or run.stages[job.stage].notebook == number]
        parts += [Part("", tuple(job for job in jobs if job not in own)), Part(number, tuple(own))]
    parts.append(Part("", tuple(lister.jobs(run, lost))))
    return Plan(run, tuple(part for part in parts if part.notebook or part.jobs), tuple(redo))
