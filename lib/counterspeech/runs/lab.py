"""Working copies of the notebooks and docs, and JupyterLab on them."""

import os
import re
import shutil
import sysconfig
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from counterspeech.errors import UserError
from counterspeech.files import PACKAGE, ROOT, atomic
from counterspeech.runs.pages import anchor_of
from counterspeech.runs.plan import WORKING_COPIES

PROFILE = "demo-quick"
FIRST = "notebooks/00_overview.ipynb"
# The notebooks, and what they and the docs link to.
COPIED = ["notebooks/*.ipynb", "docs/*.*", "figures/*.png", "*.md", "benchmarks/*.csv"]
COPIED += ["data/**/*.md", "data/**/*.toml", "data/*/*.csv"]
PUBLISHED, LIBRARY = "published", "lib"  # the lab's folders that are only for reading


def default_folder() -> Path:
    """In a checkout, `lab` at its root, which git ignores."""
    return ROOT / "lab" if (ROOT / "pyproject.toml").is_file() else Path("counterspeech-lab")


def _sources() -> dict[Path, Path]:
    """Each path in the lab, and the file that it is a copy of."""
    sources = {path.relative_to(ROOT): path for pattern in COPIED for path in sorted(ROOT.glob(pattern))}
    sources |= {Path(PUBLISHED, path.name): path for path in ROOT.glob("notebooks/*.ipynb")}
    for path in PACKAGE.rglob("*.*"):
        name = path.relative_to(PACKAGE.parent)
        if path.suffix in (".py", ".toml", ".csv") and "bundled" not in name.parts:
            sources[LIBRARY / name] = path
    return sources


def _with_anchors(page: str) -> str:
    """JupyterLab gives headings other anchors than GitHub does, so each gets GitHub's too. Code is left as it is."""

    def marked(found: re.Match[str]) -> str:
        return f'<span id="{anchor_of(found[1])}"></span>\n\n{found[0]}' if found[1] else found[0]

    return re.sub(r"(?ms)^```.*?^```|^#+ ([^\n]+)", marked, page)


def copy_to(folder: Path) -> list[Path]:
    """Copy the files that the folder lacks, and return them. A file that is there is never touched."""
    if folder.resolve() == ROOT.resolve():
        raise UserError(f"{folder} holds the published notebooks, which the lab would overwrite. Name another folder.")
    if folder.is_file():
        raise UserError(f"{folder} is a file. Name a folder.")
    sources = {folder / name: path for name, path in _sources().items()}
    lacking = [target for target in sources if not os.path.lexists(target)]
    for target in lacking:
        with atomic(target) as scratch:
            if target.suffix == ".md":
                scratch.write_text(_with_anchors(sources[target].read_text(encoding="utf-8")), encoding="utf-8")
            else:
                shutil.copyfile(sources[target], scratch)
        if target.relative_to(folder).parts[0] in (PUBLISHED, LIBRARY):
            target.chmod(0o444)
    return lacking


def open_lab(folder: Path, options: Sequence[str] = ()) -> None:
    """Serve JupyterLab, with its own `options`, until it is shut down."""
    if not find_spec("jupyterlab"):
        raise UserError("JupyterLab is not installed. Add it with `pip install jupyterlab`.")
    from jupyterlab.labapp import LabApp

    copied = copy_to(folder)
    print(f"Your working copies are in {folder.absolute()}. {len(copied)} files were added, and none was replaced.")
    print(f"The notebooks with their published outputs stay in its folder `{PUBLISHED}`.")
    print("For a fresh copy of a file, delete it and start the lab again.", flush=True)
    os.environ.setdefault("COUNTERSPEECH_PROFILE", PROFILE)
    os.environ[WORKING_COPIES] = str(folder.absolute() / "notebooks")
    # So that the lab's terminals find `counterspeech`, as the notebooks' messages spell it.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []  # as in a container
    places = [f"--ServerApp.root_dir={folder.absolute()}", f"--LabApp.default_url=/lab/tree/{FIRST}"]
    look = ["--custom-css", f"--ServerApp.tornado_settings=static_custom_path={PACKAGE / 'templates'}"]
    LabApp.launch_instance([*places, *look, *as_root, *options])
