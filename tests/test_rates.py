import pandas as pd
import pytest
import torch

from conftest import PROFILE
from counterspeech.errors import Diverged
from counterspeech.models.prefixes import Prefixed
from counterspeech.recipes import hippro
from counterspeech.recipes.rates import TRIALS
from counterspeech.runs import Run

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


def test_a_search_in_which_every_rate_diverges_says_so(tmp_path):
    with pytest.raises(Diverged, match=r"at every rate\. Lower hippro\.strategy\.learning_rate"):
        trained(tmp_path, "search", 0.1, [1e38])
