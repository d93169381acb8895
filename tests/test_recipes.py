"""A method is changed in one place, and the cache sees the change."""

import re
from functools import partial
from importlib import import_module
from operator import attrgetter
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
import torch

from counterspeech import hippro, raucg
from counterspeech.ablations import making
from counterspeech.ablations.arms import Arm, chosen_arms, every_arm
from counterspeech.ablations.making import Maker
from counterspeech.baselines import prompts, writer
from counterspeech.errors import UserError
from counterspeech.hippro.orpo import orpo_loss
from counterspeech.hippro.orpo_trainer import preference_trainer
from counterspeech.models.prefixes import Prefixed
from counterspeech.raucg import fitness
from counterspeech.raucg.chains import Chains
from counterspeech.raucg.energy import TERMS, Energy, Term
from counterspeech.raucg.langevin import langevin_system, sample, starting_logits
from counterspeech.raucg.plain import reply_energy
from counterspeech.recipes import raucg as recipes
from counterspeech.recipes.by_stage import recipe_of
from counterspeech.results.store import Results
from counterspeech.runs import manifest
from counterspeech.runs import plan as planning
from counterspeech.runs.code_hash import code_of
from counterspeech.runs.papermilling import execute
from counterspeech.runs.store import Run
from counterspeech.settings import Generation, load_settings

SETTINGS, GPT2 = load_settings("demo"), "distilbert/distilgpt2"
POST, EVIDENCE = "Refugees never work.", "Many refugees run shops and pay taxes."


def wishing_for(token):
    """A term: the mean probability of one token."""
    return Term("wish", lambda y: (y.logits.softmax(-1) * (y.tokens == token)).sum(-1).mean(-1), 30.0)


def test_a_fifth_term_counts_in_the_steps_and_in_the_choice_of_a_reply(models):
    [taxes] = models.writer.tokens(" taxes")
    old, new = (
        Energy(models, SETTINGS.energy, [(POST, EVIDENCE)], terms) for terms in (TERMS, (*TERMS, wishing_for(taxes)))
    )
    assert reply_energy(new, "They pay taxes too") == pytest.approx(reply_energy(old, "They pay taxes too") - 30 / 4)
    start = starting_logits(new, 8)
    without, wished = (sample(energy, start, 5, 1.0) for energy in (old, new))
    assert wished.trace["wish"][0] == pytest.approx(start.softmax(-1)[..., taxes].mean().item())
    assert wished.logits.softmax(-1)[..., taxes].mean() > 2 * without.logits.softmax(-1)[..., taxes].mean()


def test_a_term_without_a_weight_is_refused(models):
    system = langevin_system(models, SETTINGS.energy, SETTINGS.langevin, (*TERMS, Term("unweighted", lambda y: 0)))
    with pytest.raises(UserError, match="'unweighted' needs a weight"):
        system(pd.DataFrame({"hate_speech": [POST], "knowledge": [[]]}))


def test_the_trainer_minimises_the_loss_that_it_is_given(tmp_path):
    # π of .8 against .2: -ln .8 + .5 ln(17/16)
    assert orpo_loss(torch.tensor(0.8).log(), torch.tensor(0.2).log(), 0.5).item() == pytest.approx(0.253456, abs=1e-5)
    model = Prefixed("google/flan-t5-small", 3, ["strategy"], 16, 8)
    pair = {"hate_speech": POST, "strategy": "positive", "reference": "They do.", "reply": "Yes."}
    pairs = pd.DataFrame([pair | {"split": "train"}, pair | {"split": "dev"}])
    trainer = preference_trainer(model, pairs, 0.5, SETTINGS.hippro.orpo, 0, tmp_path, lambda c, _, e: 0 * c + 6 * e)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(3)


def test_an_edit_to_the_chains_makes_stale_only_the_recipes_that_reach_them(tmp_path, monkeypatch):
    builders = Maker(every_arm(run := Run("demo", tmp_path))[0].within(run)).builders
    before = {name: code_of(build) for name, build in builders.items()}
    assert before["guide"] == code_of(partial(recipes.guide, run))  # as notebook 04 calls it
    monkeypatch.setattr(Chains, "rewards", lambda self, logits: {})
    changed = [name.removeprefix("replies/raucg/") for name in builders if code_of(builders[name]) != before[name]]
    assert changed == ["raucg-langevin", "raucg-langevin@0-steps", "raucg-langevin@40-steps"]


def test_the_notebooks_make_each_stage_by_the_recipe_of_the_arms_and_of_a_rehearsal(tmp_path):
    cells = [cell for path in planning.notebooks().values() for cell in nbformat.read(path, 4).cells]
    calls = " ".join(cell.source for cell in cells if re.search(r"run\.make\(|found_by\(", cell.source))
    for build in Maker(every_arm(run := Run("demo", tmp_path))[0].within(run)).builders.values():
        assert re.search(rf"(recipes|raucg|hippro|judges)\.{build.func.__name__}\b", calls)


@pytest.mark.parametrize(("package", "last"), [(raucg, 16), (hippro, 6)])
def test_the_index_of_equations_names_real_functions(package, last):
    rows = re.findall(r"(?m)^ *(\S.*?)  +(\S.*)$", package.__doc__)
    numbers = [int(number) for head, _ in rows if head.startswith("Eq.") for number in re.findall(r"\d+", head)]
    assert sorted(numbers) == list(range(1, last + 1))
    entries = [name.split(".", 1) for _, names in rows for name in names.split(", ")]
    for owner, name in entries:
        assert attrgetter(name)(Prefixed if owner == "Prefixed" else import_module(f"{package.__name__}.{owner}"))


def test_a_writer_in_two_roles_is_loaded_once_and_needs_no_start_token(models, monkeypatch):
    tokenizer = type(models.writer.tokenizer).from_pretrained(GPT2, bos_token=None)
    monkeypatch.setattr(fitness, "load_tokenizer", lambda _: tokenizer)
    again = fitness.LanguageModel(GPT2, models.writer.prompt, torch.float32)
    assert (tokenizer.bos_token_id, again.model) == (None, models.writer.model)
    assert again.fitness(POST, [EVIDENCE]) == models.writer.fitness(POST, [EVIDENCE])


@pytest.mark.parametrize("long", ["reference", "hate_speech"])
def test_a_long_chat_keeps_its_header_and_the_end_of_its_request(long):
    chatty = writer.Writer("HuggingFaceTB/SmolLM2-135M-Instruct")
    row = pd.DataFrame([{"hate_speech": POST, "strategy": "positive", "emotion": "joy", "reference": EVIDENCE}])
    row[long] += " and so on" * 300
    [ids] = chatty.encode(prompts.instructing(prompts.fixed_examples(row, 1))(row))
    text = chatty.tokenizer.decode(ids)
    assert len(ids) <= writer.MAX_INPUT_TOKENS
    assert re.fullmatch(
        r"(?s)<\|im_start\|>system\n.*<\|im_start\|>user\n.*Reply:<\|im_end\|>\n<\|im_start\|>assistant\n", text
    )


@pytest.mark.parametrize("way", [{}, {"top_k": 2}])
def test_a_long_input_leaves_the_reply_only_the_positions_that_the_model_has(way):
    [written] = writer.Writer(GPT2, tokens=3).continuations([[262] * 1016], Generation(max_new_tokens=512), 512, **way)
    assert len(written) == 1024 - 1016 - 3


def test_notebook_14_judges_a_runs_own_results(tmp_path):
    posts = [f"p{number}" for number in range(9)]
    scores = {("raucg", "raucg-langevin"): pd.DataFrame({"item": posts, "post": posts, "retention": 0.777})}
    about = {"study": "raucg", "system": "raucg-langevin", "n": 9, "distinct2": 0, "self_bleu": 0}
    Results.of(tmp_path).write(scores, [about])
    Results.of(tmp_path).write_summary(10)
    execute(planning.notebooks()["14"], Run("paper", tmp_path))
    shown = (tmp_path / "notebooks" / "14_findings.ipynb").read_text(encoding="utf-8")
    assert "0.777" in shown
    assert "claims (cpu profile)" not in shown


def test_an_arm_that_is_asked_for_is_made_and_the_published_rows_stand_in_for_the_rest(tmp_path, monkeypatch, capsys):
    made, run = [], Run("cpu", tmp_path, {"ablations.arms": ["no-evidence", "primary-control"], "run.pretrained": True})
    monkeypatch.setattr(making, "Maker", lambda _: SimpleNamespace(make=made.append))
    monkeypatch.setattr(making, "score_system", lambda *_: "new")
    monkeypatch.setattr(making, "corpora_of", lambda _: recipes.corpora_of(Run("demo")))
    rows = {name: row for (_, name), row in making.score_arms(run, chosen_arms(run)).items()}
    assert made == ["replies/raucg/raucg-langevin", "replies/hippro/hippro"]
    assert (rows.pop("no-evidence"), rows.pop("primary-control")) == ("new", "new")
    assert rows["all-three"][1]["system"] == "raucg-langevin"  # without it, `no-evidence` would have no rival
    assert rows.keys().isdisjoint(["ssf", "raucg-langevin:gpt2-medium", "gpt2-topk:gpt2-medium"])
    assert capsys.readouterr().out.count("published scores stand in") == len(rows)


def test_an_edit_to_the_search_for_a_rate_makes_the_prefixes_stale(tmp_path, monkeypatch):
    build = recipe_of(Run("demo", tmp_path), "prefix-emotion")
    before = code_of(build)
    monkeypatch.setattr("counterspeech.recipes.rates._trial", lambda *_: 0.0)
    assert code_of(build) != before


def test_the_manifest_keeps_the_model_of_an_arm_that_the_profile_does_not_name(tmp_path):
    run, large = Run("demo", tmp_path, {"hippro.large_model": "google/flan-t5-base"}), "google/flan-t5-large"
    arm = Arm("hippro-prefixes", "larger", "hipo", {"hippro.model": large})
    listed = []
    for own in (run, arm.within(run), run):
        own.record()
        listed.append(large in manifest.read(tmp_path)["models"])
    assert listed == [False, True, True]
