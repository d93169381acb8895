"""One look for all figures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from counterspeech import launch
from counterspeech.files import atomic

if TYPE_CHECKING:
    from counterspeech.runs.store import Run

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#666666"]
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={[colour[1:] for colour in COLOURS]})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # many publishers refuse the default, Type 3
    "svg.hashsalt": "counterspeech",
    "text.parse_math": False,
}
# format -> the metadata to leave out, so that the same figure is the same file
FORMATS: dict[str, Any] = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


@contextmanager
def canvas(title: str, size: tuple[float, float]) -> Iterator[Any]:
    """Yield an empty figure. The look holds until the block ends, so save it before then."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE):
        drawing = Figure(figsize=size, layout="constrained")
        drawing.suptitle(title, fontweight="bold", fontsize=10)
        yield drawing


def _saved(drawing: Any, kind: str) -> bytes:
    drawing.savefig(file := BytesIO(), format=kind, dpi=100, metadata=FORMATS[kind])
    return file.getvalue()


def picture(drawing: Any) -> bytes:
    """The figure as a PNG with a palette, which takes a third of the room."""
    from PIL import Image

    full = Image.open(BytesIO(_saved(drawing, "png"))).convert("RGB")
    full.quantize(256, Image.Quantize.MAXCOVERAGE).save(file := BytesIO(), "png", optimize=True)
    return file.getvalue()


@contextmanager
def figure(
    run: Run, name: str, title: str, rows: int = 1, columns: int = 1, size: tuple[float, float] = (7, 3.2), **grid: Any
) -> Iterator[Any]:
    """Yield axes to draw on; then show the figure, titled with the profile, and save it as PNG, PDF and SVG."""
    from IPython.display import Image, display

    with canvas(f"{title} ({run.label})", size) as drawing:
        yield drawing.subplots(rows, columns, **grid)
        files = {"png": picture(drawing)}
        drawing.set_layout_engine(None)  # laying it out is most of the work, and is done
        files |= {kind: _saved(drawing, kind) for kind in FORMATS if kind not in files}
    if launch.rank() == 0:
        for kind, content in files.items():
            with atomic(run.folder / "figures" / f"{name}.{kind}") as scratch:
                scratch.write_bytes(content)
    display(Image(files["png"], alt=title))


def learning_curve(axes: Any, folder: Path, title: str = "") -> None:
    """Development loss by step, with the check whose weights were kept ringed."""
    import seaborn

    history = pd.read_csv(folder / "history.csv")
    best = history.loc[history["dev_loss"].idxmin()]
    seaborn.lineplot(history, x="step", y="dev_loss", marker="o", errorbar=None, ax=axes)
    axes.scatter(best["step"], best["dev_loss"], s=150, facecolors="none", edgecolors=COLOURS[1], linewidths=2)
    axes.set(xlabel="step", ylabel="development loss", title=title, xlim=(0, 1.05 * history["step"].max()))


def _name_grid(axes: Any, table: pd.DataFrame) -> None:
    axes.set_xticks(range(table.shape[1]), map(str, table.columns))
    axes.set_yticks(range(table.shape[0]), map(str, table.index))
    axes.set(xlim=(-0.5, table.shape[1] - 0.5), ylim=(table.shape[0] - 0.5, -0.5))


def heatmap(axes: Any, table: pd.DataFrame, form: str = "{:.0f}", shade: pd.DataFrame | None = None) -> None:
    """The table's values, each on a cell shaded by `shade` (0 to 1), or by the value itself."""
    import seaborn
    from matplotlib.transforms import Affine2D

    depth = (table / table.max(axis=None) if shade is None else shade).fillna(0).to_numpy(float)
    look = {"cmap": "Blues", "vmin": 0, "vmax": 1, "cbar": False, "annot_kws": {"fontsize": 8}}
    texts = table.astype(float).map(lambda value: "" if pd.isna(value) else form.format(value)).to_numpy()
    seaborn.heatmap(depth, annot=texts, fmt="", xticklabels=False, yticklabels=False, ax=axes, **look)
    for artist in (*axes.collections, *axes.texts):  # cells are centred on whole numbers, as in the other grids
        artist.set_transform(Affine2D().translate(-0.5, -0.5) + axes.transData)
    _name_grid(axes, table)
    axes.set(xlabel=table.columns.name or "", ylabel=table.index.name or "")
    axes.set_xticks(axes.get_xticks(), map(str, table.columns), rotation=40, ha="right")


def text_table(axes: Any, table: pd.DataFrame, bold: str) -> None:
    """A table of texts, with every other row shaded and the row `bold` in bold."""
    for row, (name, cells) in enumerate(table.iterrows()):
        axes.axhspan(row - 0.5, row + 0.5, color="#F0F0F0" if row % 2 else "white", linewidth=0)
        for column, text in enumerate(cells):
            axes.text(column - 0.3, row, text, va="center", fontweight="bold" if name == bold else "normal")
    _name_grid(axes, table)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    for label in axes.get_xticklabels():
        label.set(rotation=25, ha="left", rotation_mode="anchor")
    axes.spines[:].set_visible(False)


def states(axes: Any, table: pd.DataFrame, names: Sequence[str]) -> None:
    """A grid of boxes, each holding one of `names` in its own colour. An empty cell has no box."""
    for row, cells in enumerate(table.to_numpy()):
        for column, name in enumerate(cells):
            if name:
                frame = {"boxstyle": "round,pad=0.5", "color": COLOURS[-names.index(name)]}
                axes.text(column, row, name, ha="center", va="center", color="white", bbox=frame)
    _name_grid(axes, table)


def intervals(axes: Any, table: pd.DataFrame, **style: Any) -> None:
    """A point and a bar for each row of `mean`, `low` and `high`, top to bottom, named by the index."""
    import seaborn

    # The mean is the median of a row's three values, and its bar spans them all.
    values = table[["low", "mean", "high"]].set_axis(range(len(table))).astype(float).melt(ignore_index=False)
    look = {"linestyle": "none", "markersize": 3, "capsize": 0.3, "err_kws": {"linewidth": 1.3}} | style
    summed = {"estimator": "median", "errorbar": ("pi", 100), "orient": "y", "order": range(len(table))}
    seaborn.pointplot(values.reset_index(), x="value", y="index", ax=axes, **summed, **look)
    axes.set_yticks(range(len(table)), map(str, table.index))
    axes.set(xlabel="", ylabel="", ylim=(len(table) - 0.5, -0.5))
    axes.locator_params("x", nbins=4)


def difference_panels(panels: Sequence[Any], tests: pd.DataFrame, metrics: Sequence[str], rows: str = "arm") -> None:
    """A panel for each metric, with each system's difference and its interval from `statistics.compare`."""
    for axes, metric in zip(panels, metrics, strict=True):
        axes.axvline(0, color=COLOURS[-1], linewidth=1, linestyle="--")
        intervals(axes, tests[tests["metric"] == metric].set_index("system").rename(columns={"difference": "mean"}))
        axes.set(title=metric, xlabel="difference")
        axes.locator_params(axis="x", nbins=3)
    panels[0].set_ylabel(rows)


def flow(axes: Any, routes: Mapping[str, Sequence[str]], end: str) -> None:
    """A row of boxes and arrows for each route, all leading to one last box."""

    def box(x: float, y: float, text: str, colour: str) -> Any:
        frame = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": colour, "linewidth": 1.5}
        return axes.text(x, y, text, ha="center", va="center", bbox=frame)

    width = max(map(len, routes.values()))
    last = box(width, (len(routes) - 1) / 2, end, COLOURS[-1])
    for row, (name, steps) in enumerate(routes.items()):
        axes.text(-0.5, row, name, ha="right", va="center", color=COLOURS[row], fontweight="bold")
        boxes = [box(place, row, step, COLOURS[row]) for place, step in enumerate(steps)]
        for start, stop in pairwise([*boxes, last]):
            arrow = {"arrowstyle": "->", "patchA": start.get_bbox_patch(), "patchB": stop.get_bbox_patch()}
            axes.annotate("", stop.get_position(), start.get_position(), arrowprops=arrow)
    axes.set(xlim=(-1.1, width + 0.5), ylim=(len(routes) - 0.5, -0.5))
    axes.set_axis_off()


def score_panels(
    panels: Sequence[Any], summary: pd.DataFrame, systems: Sequence[str], titles: Mapping[str, str]
) -> None:
    """A panel for each metric in `titles`: each system's mean, with its interval."""
    for axes, (metric, title) in zip(panels, titles.items(), strict=False):
        intervals(axes, summary[summary["metric"] == metric].set_index("system").reindex(systems))
        axes.set(title=title, xlabel="mean", ylabel="system" if axes.get_subplotspec().is_first_col() else "")
    for axes in panels[len(titles) :]:
        axes.set_axis_off()
