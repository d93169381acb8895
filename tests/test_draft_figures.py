"""The figures that benchmarks/drafts.py gives for the saved drafts."""

import importlib

import pandas as pd
import pytest

from counterspeech.files import ROOT

COLUMNS = ["status", "verdict", "specific", "wrong_group", "judge_sound", "judge_specific"]
NEW = ["ok", None, None, None, None, None]


@pytest.fixture
def counts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return lambda rows: importlib.import_module("drafts").counts(pd.DataFrame(rows, columns=COLUMNS))


def test_a_draft_with_no_label_or_score_is_no_failure(counts):
    found = counts([["ok", "ok", 1, 0, 0.9, 0.8], ["ok", "astray", 1, 1, 0.7, 0.2], NEW, NEW])
    assert found["unlabelled"] == 2
    shares = {"got a draft": (100, 4), "sound": (50, 2), "specific": (100, 2), "judge: specific": (50, 2)}
    for name, (percent, total) in shares.items():
        assert found[name].startswith(f"{percent}.0%") and found[name].endswith(f"of {total}")


def test_drafts_that_are_all_new_have_no_figure(counts):
    found = counts([NEW, NEW])
    assert found["sound"] == found["judge: sound"] == "not run"
