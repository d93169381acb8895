"""A run's folder: what is done, what is stale, and what made it. docs/runs.md describes the format."""

import json
import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from counterspeech import launch
from counterspeech.errors import UserError, unknown
from counterspeech.files import DATA, PRETRAINED, ROOT, digest, read_json, sha256, write_json
from counterspeech.runs import manifest
from counterspeech.runs.code_hash import code_of, commit
from counterspeech.runs.shipped import settings_of_all, shipped_settings
from counterspeech.runs.stages import RECORD, Stage, covers, stages_of, study_of, system_of
from counterspeech.settings import load_settings, profile_name


def say(line: str) -> None:
    """Tell the user what the cache did. It goes where the progress bars go, so the command line shows it too."""
    if launch.rank() == 0:
        print(line, file=sys.stderr, flush=True)


@contextmanager
def locked(path: Path, work: str) -> Iterator[None]:
    """Hold the lock at `path`, and say so if that means waiting."""
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"{work}: waiting for another process, which is making it. The lock is {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _record(folder: Path) -> dict[str, Any]:
    """A stage's `stage.json`, or nothing if it is missing or damaged."""
    with suppress(OSError, ValueError, TypeError, UserError):
        if {"stage", "inputs", "files"} <= set(record := read_json(folder / RECORD)):
            return dict(record)
    return {}


@cache
def _hash(path: Path, *_stamp: int) -> str:
    return sha256(path)


def _content(path: Path) -> str:
    return _hash(path, path.stat().st_ctime_ns, path.stat().st_size)


def damage(folder: Path) -> Path | None:
    """The first file of a finished stage that is missing, or has changed since it was made."""
    if not (record := _record(folder)):
        return folder / RECORD
    for name, recorded in record["files"].items():
        path = folder / name
        if not path.is_file() or _content(path) != recorded:
            return path
    return None


@cache
def _settings_under(reads: tuple[str, ...], names: tuple[str, ...]) -> set[str]:
    """Those of the settings' `names` that a stage's `reads` cover."""
    for read in reads:
        if not any(covers([read], name) for name in names):
            raise unknown("setting", read, names)
    return {name for name in names if covers(reads, name)}


def _declared(folder: Path, listed: Mapping[str, Stage]) -> dict[str, Stage]:
    """The further stages that notebooks have made in the folder, each as it was last used."""
    found = {}
    for path in sorted((folder / "stages").rglob(RECORD), key=lambda path: path.stat().st_mtime_ns):
        if not path.parent.suffix and (fields := _record(path.parent).get("stage")) and fields["name"] not in listed:
            known: Any = {name: value for name, value in fields.items() if name in Stage.__dataclass_fields__}
            found[fields["name"]] = Stage(**known | {k: tuple(v) for k, v in known.items() if isinstance(v, list)})
    while orphans := [name for name, stage in found.items() if not {*stage.needs} <= {*found, *listed}]:
        found = {name: stage for name, stage in found.items() if name not in orphans}
    return found


def default_workdir(profile: str) -> Path:
    """In a checkout, `runs/<profile>` at its root, so that Jupyter and the command line share a folder."""
    parent = ROOT if (ROOT / "pyproject.toml").is_file() else Path.cwd()
    return Path(os.environ.get("COUNTERSPEECH_WORKDIR") or parent / "runs" / Path(profile).stem)


class Run:
    """Settings and a folder. Opening one checks the settings and writes nothing.

    With `borrow`, weights that the folder lacks come from the shipped ones instead of being asked for.
    """

    def __init__(
        self,
        profile: str = "",
        workdir: str | Path = "",
        overrides: Mapping[str, Any] | None = None,
        *,
        borrow: bool = True,
    ) -> None:
        for name, value in (("profile", profile), ("workdir", workdir)):
            if not isinstance(value, str | Path):
                raise UserError(f"{name} must be text, but got {value!r}.")
        self.profile = profile_name(str(profile))
        self.settings = load_settings(self.profile, overrides)
        on_shipped = load_settings(self.profile, overrides, settings_of_all())
        if self.settings.run.pretrained:
            self.settings = on_shipped
        values = self.settings.flat()
        self.overrides = {name: values.get(name, value) for name, value in (overrides or {}).items()}
        self.folder = Path(workdir or default_workdir(self.profile)).absolute()
        self.borrow, self.is_saved = borrow, False
        self.announced = set[str]()  # the shipped weights that the user has been told of
        self.notebook = ""  # the number of the notebook that opened the run, if one did
        if self.folder.is_file():
            raise UserError(f"The run folder {self.folder} is a file. Name a folder.")
        is_run = (self.folder / manifest.FILE).exists() or (self.folder / "stages").is_dir()
        if is_run and not manifest.read(self.folder, needed=False) and (self.folder / manifest.FILE).exists():
            say(f"{self.folder / manifest.FILE} is damaged. A run writes it again.")
        if self.settings.run.reuse:
            manifest.read(Path(self.settings.run.reuse), needed=False)
        self.stages = stages_of(self.settings)
        self.stages |= _declared(self.folder, self.stages)
        # stage that ships -> the settings that it was trained with, where the run has others
        asked = on_shipped.flat()
        self.departures = {
            stage: {name: value for name, value in trained.items() if asked[name] != value}
            for stage, trained in shipped_settings().items()
        }

    @classmethod
    def saved(cls, folder: Path, changes: Mapping[str, Any] | None = None) -> "Run":
        """The run in `folder`, with the settings and data that it last had. Its files of data need not be there."""
        recorded, changes = manifest.read(folder), dict(changes or {})
        settings, trained = dict(recorded["settings"]), shipped_settings()
        if settings["run.pretrained"]:
            for stage in recorded.get("shipped", trained):
                settings |= trained.get(stage, {})
        run = cls("cpu", folder, settings | {"run.reuse": "", **changes}, borrow=False)
        run.profile, run.overrides, run.is_saved = recorded["profile"], recorded["overrides"], True
        if not changes.keys() & manifest.DATA:
            run._values = run.settings.flat() | {name: recorded["data"].get(name, "") for name in manifest.DATA}
        return run

    @property
    def label(self) -> str:
        """How tables and figures name this run's profile."""
        changed = any(not name.startswith(("run", "ablations.arms")) for name in self.overrides)  # these only choose
        return f"{Path(self.profile).stem} profile" + (", settings changed" if changed else "")

    @property
    def corpus_name(self) -> str:
        """The corpora, with the start of the hash of any file of the user's."""
        files = [f"the file {self._values[name][:8]}" for name in ("data.file", "data.test_file") if self._values[name]]
        return " and ".join([f"the {self.settings.data.source} corpora", *files])

    @cached_property
    def _values(self) -> dict[str, Any]:
        return manifest.fingerprints(self.settings)

    def _read_by(self, stage: Stage) -> dict[str, Any]:
        read = _settings_under(tuple(stage.reads), tuple(self._values))
        return {name: value for name, value in self._values.items() if name in read}

    def _stage(self, name: str) -> Stage:
        if name not in self.stages:
            raise unknown("stage", name, self.stages)
        return self.stages[name]

    def _identity(self, name: str) -> dict[str, Any]:
        stage = self._stage(name)
        inputs = {need: self.key(need) for need in stage.needs}
        identity = {"name": name, "version": stage.version, "settings": self._read_by(stage), "inputs": inputs}
        if stage.sources:
            identity["sources"] = {source: _content(DATA / source) for source in stage.sources}
        return identity

    def _own_folder(self, name: str, root: Path | None = None) -> Path:
        key = digest(self._identity(name))
        return (root or self.folder) / "stages" / name / key

    def shipped(self, name: str, *, borrow: bool = False) -> bool:
        """Whether the shipped weights stand for the stage: by request or, with `borrow`, for want of its own.

        They never do under other settings than they were trained with.
        """
        if self.departures.get(name, True):
            return False
        return self.settings.run.pretrained or (borrow and not self._own_folder(name).is_dir())

    def below(self, name: str) -> set[str]:
        """Every stage that this one rests on."""
        return {one for need in self._stage(name).needs for one in (need, *self.below(need))}

    def model_of(self, name: str) -> str:
        """The model behind a stage of replies: that of the weights which it loads, whatever the profile names."""
        setting = self._stage(name).model
        lent = [shipped_settings()[one] for one in self.below(name) if self.shipped(one, borrow=self.borrow)]
        return next((own[setting] for own in [*lent, self.settings.flat()] if setting in own), setting)

    def locate(self, name: str) -> Path:
        """The folder that holds the stage under these settings, or that will hold it."""
        return PRETRAINED / name if self.shipped(name, borrow=self.borrow) else self._own_folder(name)

    def key(self, name: str) -> str:
        folder = self.locate(name)
        return read_json(folder / RECORD)["key"] if folder.is_relative_to(PRETRAINED) else folder.name

    def done(self, name: str) -> bool:
        return self.shipped(name, borrow=self.borrow) or not damage(self.locate(name))

    def todo(self, name: str) -> bool:
        """Whether `make` would have to build the stage."""
        return not (self.shipped(name) or not damage(self._own_folder(name)) or self.reusable(name))

    def reusable(self, name: str) -> Path | None:
        """The stage's folder in the run named by `--from`, if it is there unchanged, and not to be redone."""
        other = self.settings.run.reuse
        if not other or self._own_folder(name).with_suffix(".redo").exists():
            return None
        return None if damage(folder := self._own_folder(name, Path(other))) else folder

    def resting_on(self, *names: str) -> list[str]:
        """These stages and all that depend on them, but for shipped weights. A system's name stands for its replies."""
        asked = set()
        for name in names:
            replies = [one for one in self.stages if one.startswith("replies/") and system_of(one) == name]
            asked.update(replies or [self._stage(name).name])

        def rests(name: str) -> bool:
            return not self.shipped(name) and (name in asked or any(map(rests, self.stages[name].needs)))

        return [name for name in self.stages if rests(name)]

    def redo(self, *names: str) -> None:
        """Delete these stages as the present settings have them, and all that was made from them, under any key."""
        for name in names:
            if name in self.stages and self.shipped(name):
                say(f"{name}: shipped, so it is not made again. To train it, leave out --pretrained.")
        folders = {self._own_folder(name) for name in self.resting_on(*names)}
        made = {path.parent.with_suffix(""): _record(path.parent) for path in (self.folder / "stages").rglob(RECORD)}
        while more := {
            folder
            for folder, record in made.items()
            if any(self.folder / "stages" / need / key in folders for need, key in record.get("inputs", {}).items())
        }.difference(folders):
            folders |= more
        for folder in folders:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with locked(folder.with_suffix(".lock"), folder.parent.name):
                folder.with_suffix(".redo").touch()  # or `--from` would bring the old one back
                for old in filter(Path.is_dir, (folder, folder.with_suffix(".partial"))):
                    shutil.rmtree(old)

    def branch(self, like: str, name: str, code: Any, **changes: Any) -> Stage:
        """A stage of your own that reads what `like` reads. Its key follows `code`, such as a function of a cell."""
        version = int(
            digest([part for module, part in code_of(code).items() if not module.startswith("counterspeech.")]), 16
        )
        return replace(self._stage(like), name=name, version=version, **changes)

    def copy_weights(self, workdir: Path) -> None:
        """Start another run folder with this one's trained weights."""
        for name, folder in self.finished().items():
            if self.stages[name].weights and not self.shipped(name):
                shutil.copytree(folder, self._own_folder(name, workdir))

    def wants(self, system: str, study: str = "") -> bool:
        """Whether the run is to make this system. A role, such as `chat-zero`, covers each model that fills it.

        A slow system must be named in full.
        """
        chosen = self.settings.run
        slow = any(stage.slow and system_of(name) == system for name, stage in self.stages.items())
        named = system in chosen.systems or (system.split(":")[0] in chosen.systems and not slow)
        return (named if chosen.systems else chosen.slow or not slow) and study in ("", *chosen.studies)

    def wanted_replies(self) -> list[str]:
        """The stages of the systems that the run is to make, but for the controls."""
        listed = [name for name in stages_of(self.settings) if name.startswith("replies/")]
        return [name for name in listed if self.wants(system_of(name), study_of(name))]

    def command(self, notebook: str) -> str:
        """The command line that runs a notebook and the one that is open, and all that they need, for this run."""
        only = ",".join(sorted({notebook, self.notebook} - {""}))
        words = ["counterspeech", "run", "--profile", self.profile, "--workdir", str(self.folder), "--only", only]
        for name, value in self.overrides.items():
            words += ["--set", f"{name}={value if isinstance(value, str) else json.dumps(value)}"]
        return shlex.join(words)

    def need(self, name: str, *, quiet: bool = False) -> Path:
        """The folder of a stage that an earlier notebook makes."""
        if not self.done(name):
            command = self.command(self._stage(name).notebook)
            fault = f"This run has no {name!r} for its settings yet."
            if self.locate(name).is_dir():
                fault = f"{damage(self.locate(name))} is missing or damaged."
            if not shutil.which("counterspeech"):
                fault += f" (Here, `counterspeech` is spelt `{sys.executable} -m counterspeech`.)"
            raise UserError(f"{fault} Make it with:\n  {command}")
        if (folder := self.locate(name)).is_relative_to(PRETRAINED) and not quiet and name not in self.announced:
            self.announced.add(name)
            print(f"{name}: using the shipped weights, trained on the cpu profile.")
        return folder

    def make(self, stage: str | Stage, build: Callable[[Path], object]) -> Path:
        """The stage's folder, after calling `build(folder)` if the stage is not there under its present key.

        `build` writes into a folder that is renamed when it returns. After a kill it gets the same folder again, with
        what it had left there. Pass a `Stage` for one that `stages.py` does not list.
        """
        if isinstance(stage, Stage):
            self.stages[stage.name] = stage
        name = stage if isinstance(stage, str) else stage.name
        if self.shipped(name):
            return self.need(name)
        folder, together, code = self._own_folder(name), self.stages[name].together, code_of(build)
        leads = launch.rank() == 0 or not together
        barrier, exists = (launch.barrier, launch.all_see) if together else (lambda: None, Path.exists)
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = folder.with_suffix(".partial")
        with locked(folder.with_suffix(".lock"), name) if leads else nullcontext():
            state = self._prepare(name, code) if leads else ""
            if not exists(folder):
                launch.wait_for(partial)
                started = time.monotonic()
                build(partial)
                barrier()
                if leads:
                    self._seal(partial, seconds := time.monotonic() - started)
                    state = f"made in {seconds:.0f} s"
            exists(folder)  # no process goes on until its node sees the stage
        if name not in stages_of(self.settings):
            with suppress(OSError):
                (folder / RECORD).touch()  # see `_declared`
        say(f"{name}: {state}.")
        self._warn_of_changes(name, _record(folder), code)
        return folder

    def _prepare(self, name: str, code: Mapping[str, str]) -> str:
        """Find the stage, copy it, or leave a folder to build it in. Returns which of the first two it did."""
        folder, partial = self._own_folder(name), self._own_folder(name).with_suffix(".partial")
        if not (fault := damage(folder)):
            return "reused" if "code" in _record(folder) else "reused, with no record of the code that made it"
        if folder.is_dir():
            say(f"{name}: {fault} is missing or damaged, so the stage is made again.")
            shutil.rmtree(folder)
        self.record()
        if other := self.reusable(name):
            shutil.copytree(other, partial, dirs_exist_ok=True)
            partial.rename(folder)
            return f"reused from {self.settings.run.reuse}"
        begun = any(path.is_file() and path.name != RECORD for path in partial.rglob("*"))
        if not (begun and _record(partial)):  # work that is resumed keeps the record of the code that began it
            about = {"key": folder.name, "stage": asdict(self.stages[name]), "code": code, "commit": commit()}
            write_json(partial / RECORD, self._identity(name) | about | {"files": {}})
        return ""

    def _warn_of_changes(self, name: str, record: Mapping[str, Any], code: Mapping[str, str]) -> None:
        if (then := record.get("code", code)) != code:
            changed = [part for part in then if code.get(part, then[part]) != then[part]] or ["its recipe"]
            places = ", ".join(part.replace("__main__", "a cell").removeprefix("counterspeech.") for part in changed)
            made = f" at commit {record['commit']}" if record.get("commit") else ""
            in_a_cell = "" if isinstance(self, Variant) else f" In a cell, call `run.redo({name!r})` first."
            say(
                f"WARNING: {name} was made{made} by other code than today's (see {places}), and may be stale. "
                f"`counterspeech run --redo {name}` remakes it and what depends on it.{in_a_cell}"
            )

    def record(self, more_models: Sequence[str] = ()) -> None:
        """Note in the manifest that these are the folder's latest settings."""
        if launch.rank() == 0 and not self.is_saved:
            shipped = [name for name in self.departures if self.shipped(name)]
            manifest.write(self.folder, self.profile, self.overrides, self.settings, shipped, more_models)

    def record_results(self, studies: Iterable[str]) -> None:
        """Note that these studies' rows in `results/` come from the present settings, whatever later runs change."""
        self.record()
        if launch.rank() == 0:
            path = self.folder / "results" / manifest.RESULTS_FILE
            write_json(path, manifest.result_settings(self.folder) | dict.fromkeys(studies, self.settings.flat()))

    def _seal(self, partial: Path, seconds: float) -> None:
        shutil.rmtree(partial / "scratch", ignore_errors=True)
        paths = [path for path in sorted(partial.rglob("*.*")) if path.is_file() and path != partial / RECORD]
        files = {path.relative_to(partial).as_posix(): sha256(path) for path in paths}
        write_json(partial / RECORD, _record(partial) | {"seconds": round(seconds, 1), "files": files})
        partial.rename(partial.with_suffix(""))
        partial.with_suffix(".redo").unlink(missing_ok=True)

    def finished(self, prefix: str = "") -> dict[str, Path]:
        """The stages under `prefix` that are done for these settings, those that a notebook declared included."""
        return {name: self.locate(name) for name in self.stages if name.startswith(prefix) and self.done(name)}


class Variant(Run):
    """`parent` with some settings changed, in the same folder. The stages in `own` follow the changed settings, and are
    never the shipped ones. The other stages of `stages.py` are the parent's, whatever the changes."""

    def __init__(self, parent: Run, changes: Mapping[str, Any], own: Collection[str]) -> None:
        super().__init__("cpu", parent.folder, parent.settings.flat() | dict(changes), borrow=parent.borrow)
        self.profile, self.overrides = parent.profile, parent.overrides | dict(changes)
        self.parent, self.inherited = parent, set(stages_of(self.settings)) - set(own)

    def command(self, notebook: str) -> str:
        return self.parent.command(notebook)

    def shipped(self, name: str, *, borrow: bool = False) -> bool:
        return name in self.inherited and self.parent.shipped(name, borrow=borrow)

    def locate(self, name: str) -> Path:
        return self.parent.locate(name) if name in self.inherited else super().locate(name)

    def _own_folder(self, name: str, root: Path | None = None) -> Path:
        return self.parent._own_folder(name, root) if name in self.inherited else super()._own_folder(name, root)

    def need(self, name: str, *, quiet: bool = True) -> Path:
        return self.parent.need(name, quiet=quiet) if name in self.inherited else super().need(name, quiet=quiet)

    def record(self, more_models: Sequence[str] = ()) -> None:
        self.parent.record([*more_models, *manifest.model_names(self.settings)])
