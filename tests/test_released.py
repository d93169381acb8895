"""What the first release saved still opens and resumes. `released/make.py` made the fixtures."""

import shutil
from functools import partial
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from counterspeech.data.cmv import Debate
from counterspeech.drafting import knowledge
from counterspeech.drafting.drafter import Drafter
from counterspeech.files import read_json
from counterspeech.models.generation import generate, read_rows
from counterspeech.raucg.repository import Repository
from counterspeech.recipes import raucg
from counterspeech.results.rating_sheets import KEY, read_sheets
from counterspeech.results.ratings import means
from counterspeech.runs.stages import Stage
from counterspeech.runs.store import Run


@pytest.fixture
def released(tmp_path):
    return Path(shutil.copytree(Path(__file__).parent / "released", tmp_path / "released"))


@pytest.mark.parametrize("saved", [True, False])
def test_a_run_folder_opens_and_resumes_and_trains_nothing_again(released, saved, monkeypatch, capsys):
    folder = released / "run"
    overrides = read_json(folder / "manifest.json")["overrides"]
    run = Run.saved(folder) if saved else Run("demo", folder, overrides, borrow=False)
    assert list(run.finished()) == ["screen", "replies/raucg/whole"]
    monkeypatch.setattr(raucg, "train_classifier", None)
    run.make("screen", partial(raucg.screen, run))
    assert capsys.readouterr().err == "screen: reused, with no record of the code that made it.\n"
    assert len(Repository.load(run.make("repository", partial(raucg.repository, run))).sentences)
    posts = pd.DataFrame({"id": ["1", "2"], "hate_speech": ["One.", "And two."]})
    half = run.make(Stage("replies/raucg/half", "10", ("seed",)), partial(generate, lambda _: ["Made today."], posts))
    assert read_rows(half)["reply"].tolist() == ["Made by the release.", "Made today."]


def test_a_knowledge_index_is_searched_and_not_built_again(released, monkeypatch):
    fact = "Refugees work as nurses, open shops and pay taxes in their new towns."
    debates = [Debate("0", "Refugees bring nothing.", [("a/a leaflet", fact)])]
    monkeypatch.setattr(knowledge, "screened", None)
    found = Drafter(Run.saved(released / "drafting"), "raucg-search", debates).knowledge.find("Refugees never work.")
    assert [sentence["text"] for sentence in found] == [fact]


def test_a_rating_workbook_is_filled_in_and_read(released):
    [path] = (released / "ratings").rglob("*.xlsx")
    book = openpyxl.load_workbook(path)
    for row in list(book["ratings"].iter_rows())[1:]:
        row[3].value = 5 if row[2].value == "Be kind." else 1
    book.save(path)
    found = means(read_sheets([path], "raucg", released / "ratings" / KEY))
    assert found.loc["quality", "mean"].to_dict() == {"kind": 5, "curt": 1}
