"""How far to trust a classifier: accuracy with its interval, confusion, calibration, and results by group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from counterspeech import plots


def rate(hits: Sequence[bool] | pd.Series | np.ndarray) -> dict[str, float]:
    """A share with Wilson's 95% interval, which stays honest at 0 and 1."""
    count = len(hits)
    if not count:
        return {"mean": np.nan, "low": np.nan, "high": np.nan, "n": 0}
    low, high = binomtest(int(np.sum(hits)), count).proportion_ci(method="wilson")
    return {"mean": float(np.mean(hits)), "low": low, "high": high, "n": count}


def correct(predictions: pd.DataFrame) -> pd.Series:
    return predictions["predicted"] == predictions["label"]


def accuracy_by(predictions: pd.DataFrame, column: str) -> pd.DataFrame:
    """Accuracy for each value of a column of `Classifier.predict`'s table."""
    groups = correct(predictions).groupby(predictions[column])
    return pd.DataFrame([rate(hits) for _, hits in groups], index=[name for name, _ in groups])


def confusion(predictions: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    """Counts of true labels (rows) by predicted labels (columns)."""
    counts = pd.crosstab(predictions["label"], predictions["predicted"])
    return counts.reindex(index=labels, columns=labels, fill_value=0)


def reliability(predictions: pd.DataFrame, bins: int = 10) -> pd.DataFrame:
    """Mean confidence, accuracy and count in each tenth of the range of confidence."""
    table = pd.DataFrame({"confidence": predictions["confidence"], "accuracy": correct(predictions)})
    groups = table.groupby(np.minimum((table["confidence"] * bins).astype(int), bins - 1).to_numpy())
    return groups.mean().assign(n=groups.size())


def calibration_error(predictions: pd.DataFrame) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy."""
    table = reliability(predictions)
    return float(np.average((table["confidence"] - table["accuracy"]).abs(), weights=table["n"]))


def draw_card(axes: Sequence[Any], predictions: pd.DataFrame, labels: Sequence[str], by: str = "target") -> None:
    """Three panels: the confusion matrix, the reliability diagram, and accuracy by group."""
    counts = confusion(predictions, labels)
    plots.heatmap(axes[0], counts, shade=counts.div(counts.sum(axis=1), axis=0))
    axes[0].set(xlabel="predicted", ylabel="true", title="Confusion")
    table = reliability(predictions)
    axes[1].plot([0, 1], [0, 1], color="grey", linewidth=1, linestyle="--")
    axes[1].scatter(table["confidence"], table["accuracy"], s=12 + 200 * table["n"] / table["n"].sum())
    title = f"Calibration (error {calibration_error(predictions):.3f})"
    axes[1].set(xlabel="confidence", ylabel="accuracy", title=title, xlim=(0, 1.05), ylim=(-0.03, 1.05))
    groups = accuracy_by(predictions, by)
    plots.intervals(axes[2], groups.set_axis([f"{name} ({n})" for name, n in groups["n"].items()]))
    axes[2].set(xlabel="accuracy", title=f"By {by}, with 95% intervals", xlim=(-0.02, 1.02))
