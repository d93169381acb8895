"""The systems that show what RAUCG's energy adds, and the settings that make the baselines fairer."""

import json

import pandas as pd
import pytest

import watching
from conftest import PROFILE
from counterspeech.additions.facts import FactFinder
from counterspeech.additions.search import writer_system
from counterspeech.baselines import systems
from counterspeech.data.text import fold
from counterspeech.models.classifier import Classifier
from counterspeech.models.generation import generate, read_rows
from counterspeech.recipes import raucg as recipes
from counterspeech.recipes.by_stage import recipe_of
from counterspeech.runs.store import Run
from counterspeech.settings import load_settings

POST, EVIDENCE = "Refugees never work.", "Many refugees run shops and pay taxes."
FOUND = [{"text": EVIDENCE, "source": "t/c"}]


def on_shipped_weights(folder):
    tiny, decoding = load_settings(PROFILE).flat(), ("raucg.", "search.", "langevin.", "large.", "run.slow")
    return Run("demo", folder, {name: value for name, value in tiny.items() if name.startswith(decoding)})


def test_the_writers_differ_only_in_the_prompt_and_no_reward_moves_them(models, tmp_path, monkeypatch):
    run = on_shipped_weights(tmp_path)
    writer, plan, screen = models.writer, run.settings.search, Classifier.load(run.need("screen"))
    posts = pd.DataFrame({"hate_speech": [POST, POST], "knowledge": [FOUND, []]})
    plain, informed = (writer_system(writer, plan, screen, chooser)(posts) for chooser in (None, models.guide))
    assert plain[0] == plain[1] == informed[1] != informed[0]
    assert (informed[0]["evidence"], informed[0]["reply"] != plain[0]["reply"]) == (EVIDENCE, True)
    monkeypatch.setattr("counterspeech.additions.wording.PHRASE_REWARD", 99.0)
    greedy = plan.model_copy(update={"counter": 999.0})
    assert writer_system(writer, greedy, screen, models.guide)(posts) == informed
    shown = writer.tokenizer.decode(writer.context(POST, EVIDENCE)[1:])
    assert shown == f"{POST}\nFact to use: {EVIDENCE} However, I disagree."


def test_each_systems_stage_answers_its_posts_and_reads_only_settings_in_its_key(tmp_path, monkeypatch):
    watching.watch(monkeypatch.setattr)
    run, finder = on_shipped_weights(tmp_path), FactFinder()
    posts = pd.DataFrame({"hate_speech": ["Lovely day.", "Immigrants are all criminals."]})
    monkeypatch.setattr(recipes, "posts_to_answer", lambda *_: posts)
    run.make("evidence", lambda out: generate(lambda _: [{"knowledge": FOUND}], posts, out))
    expected = {
        "raucg-langevin": [EVIDENCE] * 2,
        "raucg-langevin@1-steps": [EVIDENCE],
        "writer-plain": [""] * 2,
        "writer-evidence": [EVIDENCE] * 2,
        "raucg-large": ["", finder.find(posts["hate_speech"][1])[0]["text"]],
    }
    for system, evidence in expected.items():
        rows = read_rows(run.make(name := f"replies/raucg/{system}", recipe_of(run, name)))
        assert (rows["evidence"].tolist(), rows["reply"].ne("").all()) == (evidence, True), system
    watched = map(json.loads, (tmp_path / "watched.jsonl").read_text(encoding="utf-8").splitlines())
    assert [row["unkeyed"] for row in watched] == [[]] * 6


def test_gps_can_keep_to_replies_that_the_judges_never_saw(sample, tmp_path):
    every, unjudged = (
        set(systems.Baselines(Run("demo", tmp_path, {"baselines.gps.unjudged": on}), sample).gps_replies("raucg"))
        for on in (False, True)
    )
    judged = set(sample.pairs.query("split == 'train' and half == 'judge'")["reference"].map(fold))
    assert judged & set(map(fold, every))
    assert not judged & set(map(fold, unjudged))
    assert unjudged < every
    assert len(unjudged) > len(every) / 4


@pytest.mark.parametrize(("study", "name", "tokens"), [("raucg", "t0-greedy", 4), ("hippro", "flan-zero", 3)])
def test_the_baselines_ban_on_repeating_their_input_can_be_dropped(sample, tmp_path, monkeypatch, study, name, tokens):
    monkeypatch.setattr(systems, "prompted", lambda _writer, _prompter, rules, **_: rules)
    runs = [
        Run("demo", tmp_path, {"baselines.ban_echo": on, "baselines.generation.no_echo": 4}) for on in (True, False)
    ]
    assert [systems.Baselines(run, sample).system(study, name).no_echo for run in runs] == [tokens, 0]
    assert len({run.key(f"replies/{study}/{name}") for run in runs}) == 2
    assert len({run.key("replies/hippro/hippro") for run in runs}) == 1
