"""A run's folder: what is done, what is stale, and what made it. docs/runs.md describes the format."""

import json
import os
import shlex
import shutil
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from counterspeech import launch, manifest
from counterspeech.errors import UserError, unknown
from counterspeech.files import PRETRAINED, ROOT, digest, read_json, sha256, write_json
from counterspeech.settings import NEUTRAL, default_profile, load_settings
from counterspeech.stages import Stage, stages_of, study_of, system_of

RECORD = "stage.json"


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
        self.profile = str(profile) or default_profile()
        self.settings = load_settings(self.profile, overrides)
        values = self.settings.flat()
        self.overrides = {name: values.get(name, value) for name, value in (overrides or {}).items()}
        self.folder = Path(workdir or default_workdir(self.profile)).absolute()
        self.borrow = borrow
        self.notebook = ""  # the number of the notebook that opened the run, if one did
        self.stages = stages_of(self.settings)
        if self.folder.is_file():
            raise UserError(f"The run folder {self.folder} is a file. Name a folder.")
        if (self.folder / manifest.FILE).exists():
            manifest.read(self.folder)
        if self.settings.run.reuse:
            manifest.read(Path(self.settings.run.reuse))

    @classmethod
    def saved(cls, folder: Path, changes: Mapping[str, Any] | None = None) -> "Run":
        """The run in `folder`, with the settings that it last had."""
        recorded = manifest.read(folder)
        run = cls("cpu", folder, recorded["settings"] | {"run.reuse": "", **(changes or {})}, borrow=False)
        run.profile, run.overrides = recorded["profile"], recorded["overrides"]
        return run

    @property
    def label(self) -> str:
        """How tables and figures name this run's profile."""
        changed = any(not name.startswith("run") for name in self.overrides)
        return f"{Path(self.profile).stem} profile" + (", settings changed" if changed else "")

    @cached_property
    def _values(self) -> dict[str, Any]:
        return manifest.fingerprints(self.settings)

    def _read_by(self, stage: Stage) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for read in stage.reads:
            found = {name: value for name, value in self._values.items() if f"{name}.".startswith(f"{read}.")}
            if not found:
                raise unknown("setting", read, self._values)
            values |= found
        return {name: value for name, value in values.items() if (name, value) not in NEUTRAL.items()}

    def _stage(self, name: str) -> Stage:
        if name not in self.stages:
            raise unknown("stage", name, self.stages)
        return self.stages[name]

    def _recipe(self, name: str) -> dict[str, Any]:
        stage = self._stage(name)
        inputs = {need: self.key(need) for need in stage.needs}
        return {"name": name, "version": stage.version, "settings": self._read_by(stage), "inputs": inputs}

    def _own_folder(self, name: str, root: Path | None = None) -> Path:
        key = digest(self._recipe(name))
        return (root or self.folder) / "stages" / name / key

    def shipped(self, name: str, *, borrow: bool = False) -> bool:
        """Whether the shipped weights stand for the stage: by request or, with `borrow`, for want of its own."""
        if not (self._stage(name).weights and (PRETRAINED / name / RECORD).is_file()):
            return False
        return self.settings.run.pretrained or (borrow and not self._own_folder(name).is_dir())

    def locate(self, name: str) -> Path:
        """The folder that holds the stage under these settings, or that will hold it."""
        return PRETRAINED / name if self.shipped(name, borrow=self.borrow) else self._own_folder(name)

    def key(self, name: str) -> str:
        folder = self.locate(name)
        return read_json(folder / RECORD)["key"] if folder.is_relative_to(PRETRAINED) else folder.name

    def done(self, name: str) -> bool:
        return self.locate(name).is_dir()

    def todo(self, name: str) -> bool:
        """Whether `make` would have to build the stage."""
        return not (self.shipped(name) or self._own_folder(name).is_dir() or self.reusable(name))

    def reusable(self, name: str) -> Path | None:
        """The stage's folder in the run named by `--from`, if it is there unchanged."""
        other = self.settings.run.reuse
        return folder if other and (folder := self._own_folder(name, Path(other))).is_dir() else None

    def copy_weights(self, workdir: Path) -> None:
        """Start another run folder with this one's trained weights."""
        for name, folder in self.finished().items():
            if self.stages[name].weights and not self.shipped(name):
                shutil.copytree(folder, self._own_folder(name, workdir))

    def wants(self, system: str, study: str = "") -> bool:
        """Whether the run is to make this system. A role, such as `chat-zero`, covers each model that fills it."""
        chosen = self.settings.run
        named = not chosen.systems or bool({system, system.split(":")[0]} & {*chosen.systems})
        return named and study in ("", *chosen.studies)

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
            raise UserError(f"This run has no {name!r} for its settings yet. Make it with:\n  {command}")
        if (folder := self.locate(name)).is_relative_to(PRETRAINED) and not quiet:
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
        folder, together = self._own_folder(name), self.stages[name].together
        leads = launch.rank() == 0 or not together
        barrier = launch.barrier if together else lambda: None
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = folder.with_suffix(".partial")
        with FileLock(folder.with_suffix(".lock")) if leads else nullcontext():
            if leads and not folder.is_dir():
                self.record()
                if other := self.reusable(name):
                    shutil.copytree(other, partial, dirs_exist_ok=True)
                    partial.rename(folder)
            barrier()
            if not folder.is_dir():
                partial.mkdir(exist_ok=True)
                started = time.monotonic()
                build(partial)
                barrier()
                if leads:
                    self._seal(name, partial, time.monotonic() - started)
                    partial.rename(folder)
            barrier()
        return folder

    def record(self) -> None:
        """Note in the manifest that these are the folder's latest settings."""
        if launch.rank() == 0:
            manifest.write(self.folder, self.profile, self.overrides, self.settings)

    def _seal(self, name: str, partial: Path, seconds: float) -> None:
        shutil.rmtree(partial / "scratch", ignore_errors=True)
        (partial / RECORD).unlink(missing_ok=True)
        files = {path.relative_to(partial).as_posix(): sha256(path) for path in sorted(partial.rglob("*.*"))}
        record = {"key": partial.stem, "stage": asdict(self.stages[name]), "seconds": round(seconds, 1), "files": files}
        write_json(partial / RECORD, self._recipe(name) | record)

    def finished(self, prefix: str = "") -> dict[str, Path]:
        """The stages under `prefix` that are done for these settings, those that a notebook declared included."""
        paths = (path for path in (self.folder / "stages").rglob(RECORD) if not path.parent.suffix)
        for path in sorted(paths, key=lambda path: path.stat().st_mtime, reverse=True):
            fields = read_json(path)["stage"]
            declared = Stage(**fields | {"reads": tuple(fields["reads"]), "needs": tuple(fields["needs"])})
            self.stages.setdefault(declared.name, declared)
        known = [name for name, stage in self.stages.items() if set(stage.needs) <= set(self.stages)]
        return {name: self.locate(name) for name in known if name.startswith(prefix) and self.done(name)}


class Variant(Run):
    """`parent` with some settings changed, in the same folder. The stages in `own` follow the changed settings, and are
    never the shipped ones. The other stages of `stages.py` are the parent's, whatever the changes."""

    def __init__(self, parent: Run, changes: Mapping[str, Any], own: Collection[str]) -> None:
        super().__init__(parent.profile, parent.folder, parent.overrides | dict(changes), borrow=parent.borrow)
        self.parent, self.inherited = parent, set(self.stages) - set(own)

    def command(self, notebook: str) -> str:
        return self.parent.command(notebook)

    def shipped(self, name: str, *, borrow: bool = False) -> bool:
        return name in self.inherited and self.parent.shipped(name, borrow=borrow)

    def locate(self, name: str) -> Path:
        return self.parent.locate(name) if name in self.inherited else super().locate(name)

    def need(self, name: str, *, quiet: bool = True) -> Path:
        return self.parent.need(name, quiet=quiet) if name in self.inherited else super().need(name, quiet=quiet)

    def record(self) -> None:
        self.parent.record()
