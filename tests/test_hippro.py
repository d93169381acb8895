import math

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from conftest import PROFILE
from counterspeech.additions.rare_tones import with_rare_pairs
from counterspeech.data.splits import first_rows
from counterspeech.errors import UserError
from counterspeech.hippro.orpo import odds_ratio_loss
from counterspeech.hippro.orpo_trainer import preference_trainer, train_orpo, write_rejected
from counterspeech.hippro.replying import replier
from counterspeech.hippro.training import (
    examples,
    new_prefix,
    stacked_prefix,
    train_prefix,
)
from counterspeech.models import training
from counterspeech.models.generation import read_rows
from counterspeech.models.loading import device
from counterspeech.models.prefixes import WEIGHTS, Prefixed
from counterspeech.recipes.by_stage import recipe_of
from counterspeech.runs import plan as planning
from counterspeech.runs.stages import LARGE
from counterspeech.runs.store import Run
from counterspeech.settings import Generation, Training

PLAN = Training(epochs=1.0, learning_rate=0.03, batch_size=2, checks=2, dev_examples=3)


@pytest.fixture(scope="module")
def train(sample):
    return sample.hippro_posts("train").head(8)


@pytest.fixture(scope="module")
def dev(sample):
    return sample.hippro_posts("dev").head(3)


@pytest.fixture(scope="module")
def stages(train, dev, tmp_path_factory):
    """Each stage's folder, after a few steps."""
    root = tmp_path_factory.mktemp("hippro")
    train_prefix(new_prefix("google/flan-t5-small", 3, 48, 12, train, 0), train, dev, PLAN, 0, root / "strategy")
    train_prefix(stacked_prefix(root / "strategy"), train, dev, PLAN, 0, root / "emotion")
    write_rejected(Prefixed.load(root / "emotion"), train, dev, root / "rejected")
    train_orpo(Prefixed.load(root / "emotion"), read_rows(root / "rejected"), 0.1, PLAN, 0, root / "orpo")
    return root


@pytest.fixture(scope="module")
def exact(stages):
    """Phase 1's model in fp32, where rounding hides no fault."""
    return Prefixed.load(stages / "emotion", torch.float32)


def test_equation_6_by_hand():
    # Odds of 0.8 / 0.2 = 4 and 0.2 / 0.8 = 1/4 have a ratio of 16, and σ(log 16) = 16/17.
    chosen, rejected = torch.tensor([0.8, 0.2, 0.3]).log(), torch.tensor([0.2, 0.8, 0.3]).log()
    expected = [math.log(17 / 16), math.log(17), math.log(2)]
    assert odds_ratio_loss(chosen, rejected).tolist() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_trainers_loss_and_gradient_are_finite_at_the_edges(stages, exact, dtype, tmp_path):
    edges = torch.tensor([0, -1e-8, -100], dtype=dtype)
    chosen, rejected = (side.clone().requires_grad_() for side in torch.cartesian_prod(edges, edges).T)
    trainer = preference_trainer(exact, read_rows(stages / "rejected"), 0.1, PLAN, 0, tmp_path)
    values = trainer.odds_ratio_loss(chosen, rejected)
    gradients = torch.autograd.grad(values[0].sum(), [chosen, rejected])
    assert all(value.isfinite().all() for value in [*values, *gradients])
    assert gradients[0][-3] > 0  # a hopeless chosen reply is still pulled up against a certain rejected one


def test_the_trainers_loss_is_equation_5_at_any_batch_size(exact, dev, tmp_path):
    pairs = dev.assign(reference=["That is untrue.", "Why would you say so of anyone?", "No."])
    pairs["reply"] = ["I agree with every word of that.", "", "Yes, they are."]

    def probability(row, reply):
        text = f"{row.hate_speech}</s>{row.strategy}</s>{row.emotion}"
        inputs = exact.tokenizer(text, text_target=reply, return_tensors="pt").to(device())
        return math.exp(-exact.base(**inputs).loss.item())

    losses = []
    for row in pairs.itertuples():
        good, bad = probability(row, row.reference), probability(row, row.reply)
        ratio = (good / (1 - good)) / (bad / (1 - bad))
        losses.append(-math.log(good) - 0.7 * math.log(ratio / (1 + ratio)))

    both = pd.concat([pairs.assign(split="train"), pairs.assign(split="dev")])
    for size in (1, 2, 3):
        trainer = preference_trainer(exact, both, 0.7, PLAN.model_copy(update={"batch_size": size}), 0, tmp_path)
        assert trainer.evaluate()["eval_loss"] == pytest.approx(sum(losses) / 3, rel=1e-4)
    (batch,) = trainer.get_train_dataloader()
    assert trainer.compute_loss(exact, batch).item() == pytest.approx(sum(losses) / 3, rel=1e-4)


def test_the_control_learns_from_the_chosen_replies_alone_unless_the_loss_is_the_users(stages, exact, tmp_path):
    pairs = read_rows(stages / "rejected").groupby("split").head(2)
    chosen = exact.collate(examples(exact, pairs.query("split == 'train'")))
    wanted = exact(**{name: ids.to(device()) for name, ids in chosen.items()})["loss"].item()
    losses = []
    for loss in (None, lambda chosen, rejected, _: rejected - chosen):
        trainer = preference_trainer(exact, pairs, 0.0, PLAN, 0, tmp_path, loss)
        (batch,) = trainer.get_train_dataloader()
        losses.append(trainer.compute_loss(exact.train(), batch).item())
    exact.eval()
    assert losses[0] == pytest.approx(wanted, rel=1e-4)
    assert losses[1] > 0.1  # a model finds its own reply likelier than a person's


def test_each_stage_trains_the_tables_that_it_should(stages):
    strategy, emotion, orpo = (load_file(stages / name / WEIGHTS) for name in ("strategy", "emotion", "orpo"))
    assert "gamma" not in strategy
    for first, second in [("alpha", "gamma"), ("beta", "delta")]:
        assert torch.equal(emotion[first], strategy[first])
        assert not torch.equal(emotion[second], strategy[first])
    assert {name for name in orpo if not torch.equal(orpo[name], emotion[name])} == {"alpha", "beta", "gamma", "delta"}


def test_training_lowers_the_loss_and_saves_the_best_check(stages, train, dev):
    def loss(model, rows):
        batch = model.collate(examples(model, rows))
        return model(**{name: value.to(device()) for name, value in batch.items()})["loss"].item()

    trained = Prefixed.load(stages / "strategy")
    assert loss(trained, train) < loss(new_prefix("google/flan-t5-small", 3, 48, 12, train, 0), train) - 0.1
    history = pd.read_csv(stages / "strategy" / "history.csv")
    assert loss(trained, dev) == pytest.approx(history["dev_loss"].min(), abs=0.03)


def test_rejected_replies_are_phase_ones_own(stages, train, dev):
    pairs = read_rows(stages / "rejected")
    assert pairs.groupby("split")["id"].agg(list).to_dict() == {"train": list(train["id"]), "dev": list(dev["id"])}
    own = replier(Prefixed.load(stages / "emotion"), Generation(max_new_tokens=12))(pairs)
    assert pairs["reply"].tolist() == [answer["reply"] for answer in own]


@pytest.mark.parametrize("stage", ["emotion", "orpo"])
def test_interrupted_training_ends_with_the_same_weights(stages, train, dev, stage, tmp_path, monkeypatch):
    def go():
        if stage == "emotion":
            train_prefix(stacked_prefix(stages / "strategy"), train, dev, PLAN, 0, tmp_path)
        else:
            train_orpo(Prefixed.load(stages / "emotion"), read_rows(stages / "rejected"), 0.1, PLAN, 0, tmp_path)

    steps, step_end = [], training.Keeper.on_step_end

    def interrupt_once(self, args, state, control, **others):
        steps.append(state.global_step)
        if steps == [1, 2, 3]:
            raise KeyboardInterrupt
        step_end(self, args, state, control, **others)

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(training.Keeper, "on_step_end", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        go()
    go()
    assert steps == [1, 2, 3, 3, 4]
    for name in (WEIGHTS, "history.csv"):
        assert (tmp_path / name).read_bytes() == (stages / stage / name).read_bytes()


def test_padding_and_batch_size_change_no_reply(exact, train):
    system, posts = replier(exact, Generation(max_new_tokens=8)), train.head(4)
    assert len({len(ids) for ids in exact.encode_posts(posts)[0]}) > 1
    together = system(posts)
    assert together == [system(posts.iloc[[row]])[0] for row in range(4)]
    assert len({answer["reply"] for answer in together}) > 1


def test_the_user_is_told_of_a_cut_post(exact, dev, caplog):
    posts = dev.head(2).assign(hate_speech=["They are all alike.", "They are all alike. " * 400])
    assert [answer["cut"] for answer in replier(exact, Generation(max_new_tokens=2))(posts)] == [False, True]
    assert "1 post(s), to fit 48 input tokens" in caplog.text


def test_attributes_are_checked_and_respelt(exact, dev):
    system, post = (
        replier(exact, Generation(max_new_tokens=4)),
        dev.head(1).assign(strategy="positive", emotion="sadness"),
    )
    assert system(post.assign(strategy="POSITIVE", emotion="Sad")) == system(post)
    assert system(post.head(0)) == []
    with pytest.raises(UserError, match="Did you mean 'anger'"):
        system(post.assign(emotion="angry"))
    with pytest.raises(UserError, match="needs each post's strategy"):
        system(post.drop(columns="strategy"))


def test_an_empty_split_is_refused(exact, stages, train, dev, tmp_path):
    pairs = read_rows(stages / "rejected")
    with pytest.raises(UserError, match="training split is empty"):
        train_prefix(exact, train.head(0), dev, PLAN, 0, tmp_path)
    with pytest.raises(UserError, match="development split is empty"):
        train_orpo(exact, pairs[pairs["split"] == "train"], 0.1, PLAN, 0, tmp_path)


def test_rare_pairs_are_repeated_at_most_four_times():
    rows = pd.DataFrame(
        {"hate_speech": "x", "strategy": "positive", "emotion": ["joy"] * 9 + ["anger"] * 3 + ["sadness"]}
    )
    assert with_rare_pairs(rows, 6)["emotion"].value_counts().to_dict() == {"joy": 9, "anger": 6, "sadness": 4}
    assert with_rare_pairs(rows, 0).equals(rows)


def test_a_long_reply_keeps_its_whole_sentences(exact):
    [labels] = exact.encode_replies(["No. That is untrue! They are our neighbours and our friends, every one."])
    assert exact.tokenizer.decode(labels) == "No. That is untrue!</s>"


def test_orpo_records_its_margin(stages, exact, tmp_path):
    pairs = read_rows(stages / "rejected")
    dev = pairs[pairs["split"] == "dev"]
    chosen, rejected = (
        exact(**{name: ids.to(device()) for name, ids in exact.collate(examples(exact, rows)).items()})["replies"].exp()
        for rows in (dev, dev.assign(reference=dev["reply"]))
    )
    expected = (chosen.logit() - rejected.logit()).mean().item()
    trainer = preference_trainer(exact, pairs, 0.1, PLAN.model_copy(update={"batch_size": 3}), 0, tmp_path)
    assert trainer.evaluate()["eval_dev_margin"] == pytest.approx(expected, abs=1e-3)
    assert pd.read_csv(stages / "orpo" / "history.csv")["dev_margin"].notna().all()


def test_a_limit_of_zero_means_all_rows(train):
    assert [len(first_rows(train, limit)) for limit in (0, 3, 99)] == [8, 3, 8]


@pytest.mark.parametrize(
    ("setting", "value", "redone"),
    [
        ("generation.max_new_tokens", 9, {"strategy-only", "hipo", "hippro", "hippro-select"}),
        ("generation.batch_size", 3, {"strategy-only", "hipo", "hippro", "hippro-select"}),
        ("select.samples", 3, {"hippro-select"}),
        ("epsilon", 0.5, {"prefix-orpo", "hippro", "hippro-select"}),
        ("preference_rows", 5, {"rejected", "prefix-orpo", "hippro", "hippro-select"}),
        ("emotion.epochs", 2.0, {"prefix-emotion", "rejected", "prefix-orpo", "hipo", "hippro", "hippro-select"}),
    ],
)
def test_a_setting_redoes_only_the_stages_that_it_changes(setting, value, redone, tmp_path):
    before, after = (Run(PROFILE, tmp_path, change, borrow=False) for change in ({}, {f"hippro.{setting}": value}))
    names = [name for name, stage in before.stages.items() if stage.notebook == "07" and "large" not in name]
    names += ["selector", "replies/hippro/hippro-select"]
    assert {name.split("/")[-1] for name in names if before.key(name) != after.key(name)} == redone


def test_hippro_large_is_hippro_on_its_own_model_and_only_when_named(tmp_path):
    small = {"hippro.train_rows": 4, "hippro.preference_rows": 4, "hippro.test_rows": 2, "hippro.pair_rows": 0}
    usual = Run(PROFILE, tmp_path, small, borrow=False)
    named = Run(PROFILE, tmp_path, small | {"hippro.model": "google/flan-t5-xxl"}, borrow=False)
    assert named.settings.hippro.large_model == usual.settings.hippro.model
    for stage, large in LARGE.items():  # first, so that it cannot lean on the usual stages
        named.make(large, recipe_of(named, large))
        assert not usual.done(stage)
    for stage in LARGE:
        usual.make(stage, recipe_of(usual, stage))
    one, other = (Prefixed.load(run.need(name)) for run, name in ((named, "large/prefix-orpo"), (usual, "prefix-orpo")))
    torch.testing.assert_close(dict(one.tables), dict(other.tables), atol=1e-3, rtol=0)
    assert read_rows(named.need("replies/hippro/hippro-large"))["reply"].str.len().gt(0).tolist() == [True, True]
    assert named.model_of("replies/hippro/hippro-large") == "google/flan-t5-small"

    assert not {*LARGE.values()} & {*planning.goals(Run("cpu", tmp_path), "07")}
    asked = Run("cpu", tmp_path, {"run.systems": ["hippro-large"], "run.pretrained": True})
    anew = Run("cpu", tmp_path, {"run.systems": ["hippro-large"]})
    for run, made in ((asked, ["replies/hippro/hippro-large"]), (anew, [*LARGE.values()])):
        run.borrow = False
        assert [
            job.stage for job in planning.make_plan(run, ["07"]).jobs if job.state == "to do" and "large" in job.stage
        ] == made
    assert planning.models_of(asked, "replies/hippro/hippro-large") == ["google/flan-t5-large"]
