"""Each setting has a meaning and a kind, the docs show them, and `paper` turns ours off."""

import re

import pytest

from counterspeech.runs.stages import covers, system_of
from counterspeech.runs.store import Run
from counterspeech.settings import load_settings
from settings_page import KINDS, PAGE, note_of, notes, page

DEFAULTS = load_settings("cpu").flat()
OURS = [note for note in map(note_of, DEFAULTS) if note.kind == "ours"]
PAPERS_SYSTEMS = ("raucg-langevin", "hippro", "hipo", "hipo-dpo", "gps", "coarl", "dialogpt-ft")
PAPERS_FAMILIES = ("gpt2-", "t0-", "flan-", "chat-", "prefix-")
PAPERS_JUDGES = ("judge-sroc", "judge-attributes", "judge-grammar")


def test_every_setting_has_a_meaning_and_a_kind():
    for note in map(note_of, DEFAULTS):
        assert note.meaning and note.kind in KINDS and (note.kind == "ours" or not note.off), note


def test_every_row_describes_a_setting_or_a_trained_section():
    assert [name for name in notes() if not (name[0] == "*" or {name, f"{name}.epochs"} & {*DEFAULTS})] == []


def test_every_setting_is_on_the_page_by_its_name_or_by_its_part_and_key():
    shown = set(re.findall(r"`([\w.]+)`", page()))
    assert [name for name in DEFAULTS if name not in shown and not set(name.rsplit(".", 1)) <= shown] == []


def test_the_page_is_in_step():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run `python benchmarks/settings_page.py`."


@pytest.mark.parametrize(("profile", "kept"), [("paper", set()), ("gpu-day", {"ablations.smaller"})])
def test_the_papers_profiles_turn_ours_off(profile, kept):
    values, switches = load_settings(profile).flat(), [note.switch() for note in OURS if note.off]
    assert {name for name, off in switches if values[name] != off} == kept


def test_the_papers_systems_and_judges_read_no_setting_of_ours_that_cannot_be_turned_off(tmp_path):
    run = Run("paper", tmp_path)
    systems = {name: system_of(name) for name in run.stages if name.startswith("replies/")}
    theirs = [
        name for name, system in systems.items() if system in PAPERS_SYSTEMS or system.startswith(PAPERS_FAMILIES)
    ]
    stages = {*theirs, *PAPERS_JUDGES}.union(*map(run.below, theirs))
    reads = {read for name in stages for read in run.stages[name].reads}
    assert covers(reads, "guide.failures")
    assert [note.setting for note in OURS if not note.off and covers(reads, note.setting)] == []
