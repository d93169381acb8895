"""Systems side by side, with their tests, as a table for a screen or a paper."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from counterspeech.data.tables import check_writable, write_table
from counterspeech.errors import UserError, printable
from counterspeech.evaluation import provenance
from counterspeech.evaluation.results import annotated, marked_means
from counterspeech.evaluation.scoring import LOWER_IS_BETTER, Scorer
from counterspeech.evaluation.statistics import SHARES, compare, summarise
from counterspeech.evaluation.summary import DIVERSITY, as_results
from counterspeech.files import atomic

FORMATS = (".tex", ".md", ".csv")
PAGE_WIDTH = 8  # the metrics that fit across a page
_MARKS = {"*": r"$^{*}$", "‡": r"$^{\ddagger}$", "§": r"$^{\S}$"}
# What pandas' escaping leaves, and LaTeX's default font lacks or reads as an option of the line break before it.
_TEX = {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "↓": r"$\downarrow$", "–": "--", **_MARKS}


def _styled(table: pd.DataFrame) -> Any:
    """A `Styler` under which every cell and heading is plain text in LaTeX."""
    as_text = {"formatter": lambda text: " ".join(text.split()).translate(str.maketrans(_TEX)), "escape": "latex"}
    return table.map(printable).style.hide(axis="index").format(**as_text).format_index(**as_text, axis="columns")


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", printable(" ".join(text.split())))


@dataclass(repr=False)
class Leaderboard:
    """`scores` and `systems` are what `results.read_results` gives, and `present` names the reader's judges.

    Each system in `own` is tested against the first of them, and against every system that is not in `own`.
    """

    title: str
    scores: pd.DataFrame
    systems: pd.DataFrame
    metrics: Sequence[str]
    own: Sequence[str]
    present: Mapping[str, str]
    resamples: int = 2000

    @cached_property
    def summary(self) -> pd.DataFrame:
        """`system`, `metric`, `mean`, `low`, `high` and `n`. Diversity has no interval."""
        whole = self.systems.rename_axis("system").reset_index()
        whole = whole.melt(["system", "n"], list(whole.filter(DIVERSITY)), var_name="metric", value_name="mean")
        return pd.concat([summarise(self.scores, self.metrics, resamples=self.resamples), whole], ignore_index=True)

    @cached_property
    def tests(self) -> pd.DataFrame:
        """`statistics.compare`'s rows, where `system` is one of `own`."""
        pairs = [(self.own[0], other) for other in self.own[1:]]
        pairs += [(own, rival) for own in self.own for rival in self.systems.index if rival not in self.own]
        return compare(self.scores, self.metrics, pairs=pairs, resamples=self.resamples)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Systems by metrics, as text with the marks that `legend` explains."""
        first = self.tests[self.tests["system"].isin(self.own[:1])]
        means = marked_means(self.summary, first.assign(system=first["other"]), list(self.systems.index))
        cells = annotated(means.reindex(columns=self.summary["metric"].unique()), self.systems, self.present)
        cells.columns = [metric + " ↓" * (metric in LOWER_IS_BETTER) for metric in cells]
        return self.systems[["model", "n"]].astype(str).join(cells).rename_axis("system")

    @property
    def legend(self) -> str:
        """What the table's marks mean."""
        shown, parts = " ".join([*self.table, *self.table.iloc[:, 2:].to_numpy().ravel()]), []
        if made := self.tests["p_holm"].count():
            parts.append(f"* differs from {self.own[0]}: paired over posts, Holm's p < .05 over {made} tests.")
        parts += [f"{mark} {meaning}." for mark, meaning in provenance.MARKS.items() if mark in shown]
        if shares := [metric for metric in self.metrics if metric in SHARES]:
            parts.append(f"For {' and '.join(shares)}, a score is the share of replies judged at .5 or more.")
        counts = self.summary.join(self.systems["n"].rename("all"), on="system").query("0 < n < all")
        if fewest := [f"{metric} {n}" for metric, n in counts.groupby("metric", sort=False)["n"].min().items()]:
            parts.append(f"Some means are over fewer replies than n. The fewest: {', '.join(fewest)}.")
        return " ".join(parts + ["↓ lower is better."] * ("↓" in shown))

    def latex(self) -> str:
        """A `table*` that needs only booktabs. Too many metrics for a page's width go in blocks, one under another."""
        table, blocks = self.table.reset_index(), []
        for block in np.array_split(table.columns[3:].to_numpy(), math.ceil(len(table.columns[3:]) / PAGE_WIDTH)):
            styler = _styled(table[[*table.columns[:3], *block]])
            styler.set_properties((table["system"].isin(self.own), "system"), textbf="--rwrap")
            tabular = styler.to_latex(hrules=True, column_format="llr" + "l" * len(block)).strip()
            blocks.append(f"\\makebox[\\linewidth]{{%\n{tabular}}}\n")  # centred, even on a narrow page
        caption = _styled(pd.DataFrame({"": [f"{self.title}. {self.legend}"]})).hide(axis="columns").to_string().strip()
        head = "% Needs \\usepackage{booktabs}\n\\begin{table*}\n\\centering\\scriptsize\\setlength{\\tabcolsep}{3pt}\n"
        return head + "\\par\\medskip\n".join(blocks) + f"\\caption{{{caption}}}\n\\end{{table*}}\n"

    def markdown(self) -> str:
        table = self.table.reset_index().map(_markdown).to_markdown(index=False, disable_numparse=True)
        return f"{table}\n\n{_markdown(f'{self.title}. {self.legend}')}\n"

    def numbers(self) -> pd.DataFrame:
        """The table for a spreadsheet: each metric's mean, its bounds, and its marks in words."""
        words = {"*": "differs", provenance.OTHER_JUDGE: "other judge", provenance.SELF_JUDGED: "self-judged"}
        words["not run"] = "not run"
        table = self.systems[["model", "n"]].rename_axis("system")
        for metric, cells in zip(self.summary["metric"].unique(), list(self.table)[2:], strict=True):
            own = self.summary[self.summary["metric"] == metric].set_index("system")
            table[metric] = own["mean"].round(5)
            if metric not in DIVERSITY:
                table[[f"{metric}_low", f"{metric}_high"]] = own[["low", "high"]].round(5)
                table[f"{metric}_marks"] = [
                    ", ".join(words[m] for m in words if m in cell) for cell in self.table[cells]
                ]
        return table.reset_index()

    def write(self, path: str | Path) -> None:
        """Write LaTeX, Markdown or CSV, by the path's extension."""
        check_writable(path := Path(path), FORMATS)
        if (kind := path.suffix.lower()) == ".csv":
            return write_table(self.numbers(), path)
        try:
            with atomic(path) as scratch:
                scratch.write_text(self.latex() if kind == ".tex" else self.markdown(), encoding="utf-8", newline="\n")
        except OSError as error:
            raise UserError(f"{path}: cannot be written ({error.strerror}). Choose another path.") from None


def own_leaderboard(scored: pd.DataFrame, metrics: Sequence[str], scorer: Scorer) -> Leaderboard:
    """The systems of a user's scored table, each tested against the first."""
    (long, systems), run = as_results(scored, metrics, scorer), scorer.run
    own, present = list(systems.index[:1]), provenance.parts_of(run)
    return Leaderboard("Mean scores", long, systems, metrics, own, present, run.settings.metrics.resamples)
