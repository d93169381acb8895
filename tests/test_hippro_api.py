"""`counterspeech.HiPPrO`, and that it and the recipes run the same functions."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from conftest import PROFILE
from counterspeech import HiPPrO
from counterspeech.errors import UserError
from counterspeech.files import DOCS
from counterspeech.hippro import api, orpo
from counterspeech.models.generation import read_rows
from counterspeech.models.prefixes import DESCRIPTION, WEIGHTS, Prefixed
from counterspeech.recipes import hippro as recipes
from counterspeech.recipes.by_stage import recipe_of
from counterspeech.runs.store import Run
from counterspeech.settings import load_settings
from shrinking import build

PAGE = (DOCS / "hippro.md").read_text("utf-8")
REPLYING, TRAINING = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
[TABLE] = re.findall(r"```csv\n(.*?)```", PAGE, re.DOTALL)
POSTS = [f"They are all alike, in {number} ways." for number in range(10)]
PAIRS = pd.DataFrame({"hate_speech": POSTS, "reference": "That is untrue.", "strategy": "calm", "emotion": "short"})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run that has trained the prefixes of a tiny T5."""
    model = build("t5", tmp_path_factory.mktemp("t5"))
    small = {"hippro.model": model, "hippro.max_reply_tokens": 8, "hippro.pair_rows": 0}
    run = Run(PROFILE, tmp_path_factory.mktemp("run"), small, borrow=False)
    for stage in ("prefix-strategy", "prefix-emotion", "rejected", "prefix-orpo"):
        run.make(stage, recipe_of(run, stage))
    return run


@pytest.fixture
def tiny(run):
    return HiPPrO.from_pretrained(str(run.need("prefix-orpo")))


def weights_from(run, stage, folder):
    recipe_of(run, stage)(folder)
    return (folder / WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    ("home", "name", "stage"),
    [
        pytest.param(Prefixed, "mean_log_probabilities", "prefix-strategy", id="Eq. 1"),
        pytest.param(Prefixed, "mean_log_probabilities", "prefix-emotion", id="Eq. 2"),
        pytest.param(orpo, "log_odds", "prefix-orpo", id="Eq. 3"),
        pytest.param(orpo, "orpo_loss", "prefix-orpo", id="Eq. 5"),
        pytest.param(orpo, "odds_ratio_loss", "prefix-orpo", id="Eq. 4 and 6"),
    ],
)
def test_the_recipe_trains_by_the_function_of_each_equation(run, home, name, stage, monkeypatch, tmp_path):
    usual, function = (run.need(stage) / WEIGHTS).read_bytes(), getattr(home, name)
    assert weights_from(run, stage, tmp_path / "again") == usual
    monkeypatch.setattr(home, name, lambda *given: -function(*given))
    assert weights_from(run, stage, tmp_path / "negated") != usual


def test_the_recipe_stacks_by_the_function_of_equation_2(run, monkeypatch, tmp_path):
    stack = Prefixed.stack

    def stack_without_freezing(model, attributes):
        stack(model, attributes)
        model.tables.requires_grad_(True)

    monkeypatch.setattr(Prefixed, "stack", stack_without_freezing)
    assert weights_from(run, "prefix-emotion", tmp_path) != (run.need("prefix-emotion") / WEIGHTS).read_bytes()


def test_importing_the_package_does_not_import_torch():
    script = "import sys, counterspeech; assert 'HiPPrO' in counterspeech.__all__ and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_docs_two_lines_give_the_published_systems_reply(monkeypatch, tmp_path):
    exec(REPLYING, example := {})
    tones = {"strategy": ["questioning", "informative"], "emotion": ["surprise", "sadness"]}
    posts = pd.DataFrame({"hate_speech": "They do not belong here.", **tones})
    monkeypatch.setattr(recipes, "posts_to_answer", lambda *_: posts)
    published = Run("cpu", tmp_path / "run", {"run.pretrained": True}, borrow=False)
    recipe_of(published, "replies/hippro/hippro")(tmp_path)
    expected = read_rows(tmp_path)["reply"].tolist()
    assert example["reply"] == expected[0] != expected[1]
    assert HiPPrO.from_pretrained().generate(posts["hate_speech"], **tones) == expected


def test_the_docs_example_trains_saves_and_loads_prefixes_for_new_attributes(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("pairs.csv").write_text(TABLE, "utf-8")
    exec(TRAINING, example := {})
    trained, loaded = example["trained"], example["loaded"]
    assert (loaded.model.name, set(loaded.model.tables)) == ("google-t5/t5-small", {"alpha", "beta", "gamma", "delta"})
    assert loaded.model.labels == {"strategy": ["calm", "firm"], "emotion": ["long", "short"]}
    assert example["reply"] == trained.generate("They are all alike.", strategy="Calm", emotion="short") != ""
    assert {path.name for path in tmp_path.iterdir()} == {"pairs.csv", "my-prefixes"}


def test_on_the_same_rows_it_trains_the_recipes_weights(run, monkeypatch, tmp_path):
    monkeypatch.setattr(api, "_split", lambda _: recipes.rows(run))
    overrides = {name: value for name, value in run.settings.flat().items() if name.startswith(api.OVERRIDABLE)}
    HiPPrO.train(recipes.rows(run)[0], Path(run.settings.hippro.model), overrides=overrides).save_pretrained(tmp_path)
    assert (tmp_path / WEIGHTS).read_bytes() == (run.need("prefix-orpo") / WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    ("splits", "sizes"), [([""] * 20, (16, 4)), (["validation", "test", *[""] * 9, "test", *[""] * 8], (16, 2))]
)
def test_no_development_or_test_post_is_trained_on(splits, sizes):
    pairs = pd.concat([PAIRS, PAIRS.assign(reference="Why say so?")]).assign(split=splits)
    train, dev = api._split(api._read_pairs(pairs, {}))
    assert (len(train), len(dev)) == sizes
    assert not set(train["hate_speech"]) & {*dev["hate_speech"], *pairs.query("split == 'test'")["hate_speech"]}


def test_decoding_follows_the_profile_and_a_list_is_answered_in_order(tiny, monkeypatch):
    changes = {"hippro.generation.max_new_tokens": 3, "hippro.generation.batch_size": 2}
    monkeypatch.setattr(api, "load_settings", lambda profile: load_settings(profile, changes))
    brief, posts = HiPPrO(tiny.model), ["They are all alike.", "Send them back.", "Nobody wants those people here."]
    tone = {"strategy": "questioning", "emotion": "joy"}
    replies = brief.generate(posts, **tone)
    assert replies == [brief.generate(post, **tone) for post in posts]
    assert len(set(replies)) > 1
    assert len(replies[0]) < len(tiny.generate(posts[0], **tone))
    assert brief.generate([], **tone) == []


def test_saving_leaves_other_files_alone(tiny, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    tiny.save_pretrained(str(tmp_path))
    with pytest.raises(UserError, match="Cannot save in"):
        tiny.save_pretrained(notes)
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", DESCRIPTION, WEIGHTS}
    assert notes.read_text() == "mine"


def test_a_folder_without_prefixes_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"There is no .*prefixes\.json"):
        HiPPrO.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"post": " "}, "must be a text"),
        ({"post": ["They are all alike.", None]}, "must be a text"),
        ({"strategy": None}, "needs each post's strategy"),
        ({"emotion": "angry"}, "Did you mean 'anger'"),
        ({"emotion": ["joy", "anger"]}, "one for each of the 1 post"),
    ],
)
def test_a_bad_request_is_refused(tiny, change, message):
    with pytest.raises(UserError, match=message):
        tiny.generate(**{"post": "They are all alike.", "strategy": "positive", "emotion": "joy"} | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pairs": "absent.csv"}, "no such file"),
        ({"pairs": POSTS}, "a DataFrame or a file's path"),
        ({"pairs": PAIRS.drop(columns="emotion")}, 'no column named .emotion.*columns={"emotion": "THEIRS"}'),
        ({"pairs": PAIRS.assign(strategy=["calm"] * 9 + [None])}, "Pair 10 has no strategy"),
        ({"pairs": PAIRS.head(1)}, "two different posts"),
        ({"columns": {"tone": "strategy"}}, "Unknown key of columns 'tone'"),
        ({"overrides": {"hippro.pair_rows": 5}}, "does not read hippro.pair_rows"),
        ({"model": "distilbert/distilgpt2"}, "need a T5 model"),
    ],
)
def test_bad_training_input_is_refused(change, message):
    with pytest.raises(UserError, match=message):
        HiPPrO.train(**{"pairs": PAIRS} | change)
