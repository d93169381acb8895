"""`run --rehearse`. Its projections are checked against a clock that counts work, not time."""

import re

import pandas as pd
import pytest
import torch

from conftest import PROFILE
from counterspeech.cli import main
from counterspeech.hippro.dpo import train_dpo
from counterspeech.models import generation, skipping, training
from counterspeech.models.prefixes import Prefixed
from counterspeech.recipes import by_stage
from counterspeech.runs.plan import Job, Part, make_plan
from counterspeech.runs.rehearsal import Rehearsal
from counterspeech.runs.store import Run
from counterspeech.settings import Dpo, Training


class Work:
    done = 0.0

    def __call__(self):
        return self.done


def test_loops_inside_loops_add_up_and_loading_counts_once():
    work = Work()
    with skipping.rehearsing(work) as clock:
        for post in skipping.few(range(101)):
            with clock.once():
                work.done += 1000 * (post > 0 and not clock.unrepeated)
            for step in skipping.few(range(2001)):
                work.done += 2 if step else 50
        assert clock.now() == pytest.approx(1000 + 101 * (50 + 2000 * 2))
    assert work.done == 1000 + 6 * (50 + 20 * 2)
    assert list(skipping.few(range(101))) == list(range(101))


def test_training_projects_every_step_and_check_from_three_steps(tmp_path, monkeypatch):
    """A token costs 3 in training and 1 in a check. Batches of two rows have 2, 4 or 6 tokens."""
    work, seen = Work(), []

    class Counting(torch.nn.Linear):
        def forward(self, labels):
            work.done += labels.numel() * (3 if self.training else 1)
            seen.extend([labels.numel()] * self.training)
            return {"loss": super().forward(labels[..., None]).square().mean()}

    def train(folder):
        rows = [[1.0] * length for length in (1, 2, 3) for _ in range(10)]
        plan = Training(epochs=2.0, learning_rate=0.01, batch_size=2, checks=4, dev_examples=30)
        training.train_module(
            Counting(1, 1), lambda some: {"labels": torch.tensor(some)}, rows, rows, len, plan, 0, folder, ""
        )

    monkeypatch.setattr(training, "PATIENCE", 9)
    with skipping.rehearsing(work) as clock:
        train(tmp_path / "rehearsed")
        assert seen == [6, 4, 4]
        assert clock.now() == 3 * (6 + 29 * 4) + 5 * 60
    work.done = 0
    train(tmp_path / "real")
    assert work.done == 3 * 30 * 4 + 5 * 60


@pytest.mark.parametrize(("device", "answered"), [("cpu", 5), ("cuda", 32)])
def test_generation_answers_a_few_posts_and_leaves_a_row_for_each(tmp_path, monkeypatch, device, answered):
    monkeypatch.setattr(generation, "device", lambda: torch.device(device))
    work, posts = Work(), pd.DataFrame({"hate_speech": ["x" * length for length in range(100)]})

    def system(batch):
        work.done += len(batch)
        return batch["hate_speech"].tolist()

    with skipping.rehearsing(work) as clock:
        rows = generation.generate(system, posts, tmp_path, batch_size=32)
        assert (work.done, clock.now()) == (answered, 100)
    assert (rows["reply"].str.len() - rows["hate_speech"].str.len()).abs().max() <= 10


def test_a_stage_has_a_recipe_unless_it_says_that_a_cell_makes_it(tmp_path):
    run = Run(PROFILE, tmp_path)
    assert [name for name, stage in run.stages.items() if stage.in_cell == bool(by_stage.recipe_of(run, name))] == []


def test_a_stage_with_no_recipe_is_named_and_left_out_of_the_total(tmp_path):
    run = Run(PROFILE, tmp_path, borrow=False)
    [cost] = Rehearsal(run).part(Part("03", (Job(run, "hit-rate", "to do"),)))
    assert (cost.name, cost.seconds) == ("hit-rate", None)
    assert "not rehearsed" in cost.note


def test_dpo_is_rehearsed_though_most_pairs_are_not_scored_first(tmp_path):
    model = Prefixed("google/flan-t5-small", 1, ["strategy"], 16, 8)
    row = {"hate_speech": "No.", "strategy": "positive", "reference": "Yes.", "reply": "Maybe."}
    pairs = pd.DataFrame([row | {"split": split} for split in ["train"] * 12 + ["dev"] * 2])
    plan = Dpo(epochs=1.0, learning_rate=0.01, batch_size=2, checks=2, dev_examples=2, beta=0.1)
    with skipping.rehearsing(Work()):
        train_dpo(model, pairs, plan, 0, tmp_path)
    assert pd.read_csv(tmp_path / "history.csv")["step"].tolist() == [0, 3]


def test_a_rehearsal_prints_times_and_memory_and_leaves_nothing(tmp_path, capsys):
    command = ["run", "--profile", PROFILE, "--workdir", str(tmp_path / "run"), "--only", "01", "--rehearse"]
    assert main(command) == 0
    said = capsys.readouterr().out
    assert re.findall(r"(?m)^  (\w+): \d+ \w+, \d+\.\d GB$", said) == ["screen", "repository"]
    assert "In all, about" in said
    assert list(tmp_path.iterdir()) == []

    Run(PROFILE, tmp_path / "run").make("screen", lambda out: by_stage.RECIPES["screen"](Run(PROFILE, tmp_path), out))
    before = sorted(tmp_path.rglob("*"))
    for more, stages in (([], ["repository"]), (["--redo", "screen"], ["screen", "repository"])):
        assert main(command + more) == 0
        assert re.findall(r"(?m)^  (\w+): ", capsys.readouterr().out) == stages
        assert sorted(tmp_path.rglob("*")) == before


def test_a_stage_that_does_not_fit_the_card_is_named(tmp_path, monkeypatch, capsys):
    def too_large(run, out):
        raise torch.OutOfMemoryError

    monkeypatch.setitem(by_stage.RECIPES, "screen", too_large)
    assert main(["run", "--profile", PROFILE, "--workdir", str(tmp_path / "run"), "--only", "01", "--rehearse"]) == 2
    assert "screen does not fit the GPU" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_later_arms_take_the_first_ones_time_and_a_shared_stage_counts_once(tmp_path, monkeypatch):
    work = Work()

    def spend(seconds):
        work.done += seconds

    monkeypatch.setattr("counterspeech.runs.rehearsal.recipe_of", lambda run, name: lambda out: spend(10))
    monkeypatch.setattr("counterspeech.runs.rehearsal.score_system", lambda *_: spend(1))
    run = Run(
        PROFILE, tmp_path, {"ablations.arms": ["stacked", "flat", "orpo"], "run.metrics": ["rouge1"]}, borrow=False
    )
    costs = list(Rehearsal(run, work).part(make_plan(run, ["11"]).parts[-1]))
    # `orpo` has five stages, `stacked` adds only its replies, and `flat` has three, which are not made.
    assert sum(cost.seconds for cost in costs) == 10 * (5 + 1 + 3) + 3
    assert work.done == 10 * (5 + 1) + 2
