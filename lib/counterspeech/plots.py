"""One look for all figures."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from counterspeech.files import atomic

if TYPE_CHECKING:
    from counterspeech.runs import Run

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#666666"]
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={[colour[1:] for colour in COLOURS]})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,
}


@contextmanager
def figure(
    run: Run, name: str, title: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (7, 3.2), **grid: Any
) -> Iterator[Any]:
    """Yield axes to draw on; then show the figure, titled with the profile, and save it as `figures/<name>.png`."""
    import matplotlib
    from IPython.display import Image, display
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE):
        canvas = Figure(figsize=size, layout="constrained")
        yield canvas.subplots(rows, columns, **grid)
        canvas.suptitle(f"{title} ({run.label})", fontweight="bold", fontsize=10)
        with atomic(path := run.folder / "figures" / f"{name}.png") as scratch:
            canvas.savefig(scratch, dpi=100, metadata={"Software": None})
    display(Image(path.read_bytes(), alt=title))


def learning_curve(axes: Any, folder: Path, title: str = "") -> None:
    """Development loss by step, with the check whose weights were kept ringed."""
    history = pd.read_csv(folder / "history.csv")
    best = history.loc[history["dev_loss"].idxmin()]
    axes.plot(history["step"], history["dev_loss"], marker="o")
    axes.scatter(best["step"], best["dev_loss"], s=150, facecolors="none", edgecolors=COLOURS[1], linewidths=2)
    axes.set(xlabel="step", ylabel="development loss", title=title, xlim=(0, 1.05 * history["step"].max()))


def heatmap(axes: Any, table: pd.DataFrame, form: str = "{:.0f}", shade: pd.DataFrame | None = None) -> None:
    """The table's values, each on a cell shaded by `shade` (0 to 1), or by the value itself."""
    depth = (table / table.max(axis=None) if shade is None else shade).fillna(0).to_numpy(float)
    axes.imshow(depth, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_xticks(range(table.shape[1]), map(str, table.columns), rotation=40, ha="right")
    axes.set_yticks(range(table.shape[0]), map(str, table.index))
    for row, values in enumerate(table.to_numpy(float)):
        for column, value in enumerate(values):
            colour = "white" if depth[row, column] > 0.6 else "black"
            text = "" if pd.isna(value) else form.format(value)
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)


def intervals(axes: Any, table: pd.DataFrame, **style: Any) -> None:
    """A point and a bar for each row of `mean`, `low` and `high`, top to bottom, named by the index."""
    spread = [(table["mean"] - table["low"]).clip(lower=0), (table["high"] - table["mean"]).clip(lower=0)]
    axes.errorbar(table["mean"], range(len(table)), xerr=spread, fmt="o", markersize=4, capsize=2, **style)
    axes.set_yticks(range(len(table)), map(str, table.index))
    axes.set_ylim(len(table) - 0.5, -0.5)
