from functools import partial

import pandas as pd
import pytest
import torch

from conftest import PROFILE
from counterspeech.baselines import prompts
from counterspeech.baselines.systems import Baselines
from counterspeech.baselines.writer import Writer
from counterspeech.data.corpora import Corpora
from counterspeech.errors import Diverged, UserError
from counterspeech.models.generation import read_rows
from counterspeech.models.prefixes import Prefixed
from counterspeech.recipes import baselines, hippro, wordings
from counterspeech.recipes.by_stage import recipe_of
from counterspeech.recipes.rates import TRIALS
from counterspeech.runs.store import Run
from counterspeech.settings import load_settings

SHORT = {"hippro.train_rows": 4, "hippro.strategy.epochs": 2.0, "hippro.strategy.checks": 1}


def trained(tmp_path, name, rate, factors=()):
    changes = {"hippro.strategy.learning_rate": rate, "hippro.rate_factors": list(factors)}
    (out := tmp_path / name).mkdir(exist_ok=True)
    hippro.strategy_prefix(Run(PROFILE, tmp_path / "run", SHORT | changes), out)
    return out


def test_a_search_keeps_the_prefixes_that_its_best_rate_gives_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTERSPEECH_PRECISION", "fp32")
    alone = {rate: trained(tmp_path, str(rate), rate) for rate in (0.01, 0.1)}
    losses = {rate: pd.read_csv(out / "history.csv")["dev_loss"].min() for rate, out in alone.items()}
    found = trained(tmp_path, "search", 0.1, [0.1, 1.0, 1e38])
    trials, best = pd.read_csv(found / TRIALS), min(losses, key=losses.get)
    assert trials["dev_loss"].tolist() == pytest.approx([*losses.values(), float("nan")], rel=1e-4, nan_ok=True)
    assert trials.query("kept")["learning_rate"].tolist() == [best]
    kept, expected = (Prefixed.load(out).tables["alpha"] for out in (found, alone[best]))
    torch.testing.assert_close(kept, expected)

    monkeypatch.setattr(hippro, "train_prefix", lambda *_: pytest.fail("A finished trial ran again."))
    assert pd.read_csv(trained(tmp_path, "search", 0.1, [0.1, 1.0, 1e38]) / TRIALS).equals(trials)


def test_another_seed_trains_once_at_the_rate_that_the_first_seed_kept(tmp_path):
    def made(changes):
        run = Run(PROFILE, tmp_path, SHORT | changes, borrow=False)
        return run.make("prefix-strategy", partial(hippro.strategy_prefix, run))

    search = {"hippro.strategy.learning_rate": 0.1, "hippro.rate_factors": [0.25, 1e38]}
    with pytest.raises(UserError, match=r"no search for the rate of prefix-strategy .*--set seed=0"):
        made(search | {"seed": 1, "hippro.rate_seed": 0})
    first, later = made(search), made(search | {"seed": 1, "hippro.rate_seed": 0})
    alone = made({"seed": 1, "hippro.strategy.learning_rate": 0.025})
    assert not (later / TRIALS).exists()
    first, later, alone = ((out / "prefixes.safetensors").read_bytes() for out in (first, later, alone))
    assert first != later == alone


def test_a_search_in_which_every_rate_diverges_says_so(tmp_path):
    with pytest.raises(Diverged, match=r"at every rate\. Lower hippro\.strategy\.learning_rate"):
        trained(tmp_path, "search", 0.1, [1e38])


def test_a_baseline_keeps_the_weights_of_its_best_rate_and_lists_the_others(tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTERSPEECH_PRECISION", "fp32")
    stage = "tuned/hippro/prefix-t5"
    plain = Run(PROFILE, tmp_path)
    searched = Run(PROFILE, tmp_path, {"baselines.rate_factors": [1.0, 1e38]})
    alone, found = (run.make(stage, partial(baselines.tuned, run, stage)) for run in (plain, searched))
    assert alone != found
    assert (found / "adapter.safetensors").read_bytes() == (alone / "adapter.safetensors").read_bytes()
    listed = baselines.trials(searched, TRIALS)
    assert listed.loc[stage, ["learning_rate", "kept"]].to_numpy().tolist() == [
        [0.3, True],
        [pytest.approx(3e37), False],
    ]
    assert baselines.trials(plain, TRIALS).empty


def test_the_wording_that_does_best_on_development_rows_answers_the_test(tmp_path, monkeypatch):
    run, stage, seen = Run(PROFILE, tmp_path, {"baselines.wordings": 3}), "replies/hippro/flan-zero", {}

    def system(_self, _study, _name, wording):
        def reply(posts):
            seen.setdefault(wording, set()).update(posts["id"])
            return list(posts["reference"] if wording == 1 else ["Zzz"] * len(posts))

        return reply

    monkeypatch.setattr(Baselines, "system", system)
    rows = read_rows(run.make(stage, partial(baselines.replies, run, stage)))
    assert rows["reply"].equals(rows["reference"])
    assert seen[0] == seen[2] == set(Corpora("sample").hippro_posts("dev")["id"][:2])
    listed = baselines.trials(run, wordings.TRIALS)
    assert listed[["rouge1", "kept"]].to_numpy().tolist() == [[0, False], [1, True], [0, False]]
    assert [wordings.kept_wording(run, name) for name in (stage, "replies/hippro/flan-few")] == [1, 0]


def test_a_search_may_try_every_wording_and_no_more():
    load_settings("cpu", {"baselines.wordings": len(prompts.REQUESTS)})
    with pytest.raises(UserError, match=r"baselines\.wordings"):
        load_settings("cpu", {"baselines.wordings": len(prompts.REQUESTS) + 1})


@pytest.mark.parametrize("wording", range(3))
def test_every_wording_holds_the_post_as_it_was_typed_and_the_tone(wording):
    post = pd.DataFrame([{"hate_speech": "Cats {way} {0}", "strategy": "questioning", "emotion": "anger"}])
    [[turn]] = prompts.instructing(wording=wording)(post)
    assert all(part in turn["content"] for part in ("Cats {way} {0}", "with a question", "emotion is anger"))


def test_a_prompted_baseline_need_not_run_on(tmp_path):
    post = pd.DataFrame([{"hate_speech": "Cats are dirty.", "strategy": "positive", "emotion": "joy"}])

    def reply(forced, tokens):
        changes = {"baselines.force_length": forced, "hippro.generation.long_tokens": tokens}
        run = Run(PROFILE, tmp_path, changes | {"hippro.generation.max_new_tokens": 60})
        return Baselines(run, Corpora("sample")).system("hippro", "flan-zero")(post)

    assert reply(False, 56) == reply(True, 0) != reply(True, 56)


@pytest.mark.parametrize("stage", ["tuned/hippro/dialogpt-ft", "tuned/hippro/coarl-answer"])
def test_a_tuned_baseline_learns_replies_of_the_length_that_is_set(tmp_path, monkeypatch, stage):
    lengths = []

    def note(writer, collate, train, *_):
        lengths.extend(len(row["labels"]) for row in train)

    monkeypatch.setattr("counterspeech.baselines.tuning.train_module", note)
    monkeypatch.setattr(Writer, "load", lambda _: Writer("google/flan-t5-small"))
    run = Run(PROFILE, tmp_path, {"baselines.max_reply_tokens": 5, "baselines.rate_factors": []})
    monkeypatch.setattr(run, "need", lambda _: tmp_path)
    recipe_of(run, stage)(tmp_path)
    assert max(lengths) == 5
