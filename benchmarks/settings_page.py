"""What each setting means and whose it is. `python benchmarks/settings_page.py` writes that into docs/settings.md.

`settings.csv` has a row for each setting. The settings that all trained parts share are described once, as `*.name`,
and take their kind from the row of their section.
"""

import csv
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from counterspeech.files import ROOT
from counterspeech.settings import load_settings, parse_override

PAGE = ROOT / "docs" / "settings.md"
MARK = "<!-- `python benchmarks/settings_page.py` writes the rest, from benchmarks/settings.csv. -->"
KINDS = ("paper", "ours", "plumbing")  # part of a paper, our addition, or how much is run and where


@dataclass(frozen=True)
class Note:
    """For a setting of ours, `off` is the value that leaves it out, or another's `name=value` that does. It is empty
    if only our own systems and metrics read the setting."""

    setting: str
    kind: str
    off: str
    meaning: str

    def switch(self) -> tuple[str, Any]:
        """The setting that turns this one off, and its value then."""
        return parse_override(self.off if "=" in self.off else f"{self.setting}={self.off}")


@cache
def notes() -> dict[str, Note]:
    with Path(__file__).with_name("settings.csv").open(encoding="utf-8") as file:
        return {row["setting"]: Note(**row) for row in csv.DictReader(file)}


def note_of(name: str) -> Note:
    section, _, last = name.rpartition(".")
    if name in notes():
        return notes()[name]
    if section in notes() and f"*.{last}" in notes():
        return replace(notes()[section], setting=name, meaning=notes()[f"*.{last}"].meaning)
    raise LookupError(f"settings.csv needs a row for {name}.")


def _listed(entries: Iterable[Note]) -> str:
    """A line for each meaning, with the settings that have it."""
    names = defaultdict(list)
    for note in entries:
        mark = "†" if note.kind == "ours" else ""
        names[note.meaning].append(f"`{note.setting.removeprefix('*.')}`{mark}")
    return "\n".join(f"- {', '.join(alike)}: {meaning}" for meaning, alike in names.items())


def page() -> str:
    """The page's introduction as it stands, the trained parts with the keys that they share, and then each section."""
    settings = load_settings("cpu").flat()
    trained = [name.removesuffix(".epochs") for name in settings if name.endswith(".epochs")]
    shared = [note for name, note in notes().items() if name.startswith("*.")]
    explained = {note.setting.replace("*", part) for part in trained for note in shared}
    parts = [
        PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK,
        "## Training",
        "Each trained part has those of these settings that apply to it, as in `guide.epochs`.",
        _listed(shared),
        "These are the trained parts.",
        _listed(notes()[part] for part in trained),
    ]
    others = [note_of(name) for name in settings if name not in explained]
    for section, entries in groupby(others, lambda note: note.setting.split(".")[0]):
        parts += [f"## `{section}`", _listed(entries)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
