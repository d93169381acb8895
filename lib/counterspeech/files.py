"""Where the project's own files are, and how files are written and fingerprinted."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

PACKAGE = Path(__file__).parent
# A wheel carries the notebooks and data inside the package; a checkout has them at its root.
ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent.parent
NOTEBOOKS = ROOT / "notebooks"
DOCS = ROOT / "docs"
DATA = ROOT / "data"
SAMPLE = DATA / "sample"
FACTS = DATA / "facts" / "facts.csv"
CHARGES = FACTS.with_name("charges.toml")
PAPER = DATA / "paper"
LABELLED = DATA / "labelled"
# half of the training posts -> the files there that teach its model: the judge of `sound`, or the checker.
# `experts` and `twins` would lower the judge's agreement with people.
LABELLED_REPLIES = {
    "judge": ("replies", "fluent", "written"),
    "guide": ("replies", "fluent", "experts", "written", "twins"),
}
RESULTS = DATA / "results"
BASELINES = DATA / "baselines"
PRETRAINED = DATA / "pretrained"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write; it becomes `path` only if the block ends well.

    A file that is replaced keeps its mode, and a link to it stays a link.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    target = path.resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        if target.exists():
            scratch.touch(0o600)  # private until it has the old file's mode
        yield scratch
        with suppress(OSError):  # there is no old file, or the disk has no modes
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        if error.errno and str(error.filename or scratch) == str(scratch):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def write_frame(path: Path, table: "pd.DataFrame") -> None:
    """Keep a table as JSON, with its texts, lists and gaps as they are."""
    write_json(path, table.to_dict("list"))


def read_frame(path: Path) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(read_json(path))


def digest(value: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
