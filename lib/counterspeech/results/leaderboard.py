"""Systems side by side, with their tests, as a table for a screen or a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from counterspeech.data.tables import check_writable, write_table
from counterspeech.errors import UserError
from counterspeech.evaluation import provenance
from counterspeech.evaluation.metrics import DECLARED, LOWER_IS_BETTER, OF_A_SYSTEM, PROBABILITIES
from counterspeech.files import atomic
from counterspeech.results import citing, tables
from counterspeech.results.statistics import compare, significant
from counterspeech.results.store import ROLES, means_of
from counterspeech.results.tables import NOT_RUN, arrow

FORMATS = (".tex", ".md", ".csv")


def methods_files(table: Path) -> tuple[Path, Path]:
    """Where the paragraph on methods and its BibTeX go: beside the table, in LaTeX or else in Markdown."""
    kind = ".tex" if table.suffix.lower() == ".tex" else ".md"
    return table.with_name(f"{table.stem}-methods{kind}"), table.with_name(f"{table.stem}-methods.bib")


def _write_text(text: str, path: Path) -> None:
    try:
        with atomic(path) as scratch:
            scratch.write_text(text, encoding="utf-8", newline="\n")
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror}). Choose another path.") from None


@dataclass(repr=False)
class Leaderboard:
    """`scores` and `systems` are what `Results.study` gives, and `present` names the reader's judges.

    Each system in `own` is tested against the first of them, and against every system that is not in `own`.
    `total` counts the rows that could have been answered, and `methods` is a paragraph from `citing`.
    """

    title: str
    scores: pd.DataFrame
    systems: pd.DataFrame
    metrics: Sequence[str]
    own: Sequence[str]
    present: Mapping[str, str]
    resamples: int = 2000
    total: int = 0
    methods: str = ""

    @cached_property
    def summary(self) -> pd.DataFrame:
        """`system`, `metric`, `mean`, `low`, `high` and `n`. Diversity has no interval."""
        return means_of(self.scores, self.systems, self.metrics, self.resamples)

    @cached_property
    def tests(self) -> pd.DataFrame:
        """`statistics.compare`'s rows, where `system` is one of `own`."""
        pairs = [(self.own[0], other) for other in self.own[1:]]
        pairs += [(own, rival) for own in self.own for rival in self.systems.index if rival not in self.own]
        return compare(self.scores, self.metrics, pairs=pairs, resamples=self.resamples)

    @cached_property
    def _counts(self) -> pd.Series:
        """Each system's number of replies: as "60 of 751" if they are a subset."""
        total = max(self.total, self.systems["n"].max())
        return self.systems["n"].map(lambda n: f"{n} of {total}" if n < total else str(n))

    @cached_property
    def table(self) -> pd.DataFrame:
        """Systems by metrics, as text with the marks that `legend` explains."""
        starred = self.tests[self.tests["system"].isin(self.own[:1]) & significant(self.tests)]
        stars = dict.fromkeys(zip(starred["other"], starred["metric"], strict=True), "*")
        means = self.summary.dropna(subset="mean")
        texts = [f"{row.mean:.3f}{stars.get((row.system, row.metric), '')}" for row in means.itertuples()]
        cells = tables.marked(tables.grid(means, texts), self.systems, self.summary["metric"].unique(), self.present)
        cells.columns = [metric + arrow(metric) for metric in cells]
        return self.systems[["model"]].astype(str).assign(n=self._counts).join(cells).rename_axis("system")

    @property
    def legend(self) -> str:
        """What the table's marks mean."""
        shown, parts = " ".join([*self.table, *self.table.iloc[:, 2:].to_numpy().ravel()]), []
        if made := self.tests["p_holm"].count():
            parts.append(f"* differs from {self.own[0]}: paired over posts, Holm's p < .05 over {made} tests.")
        parts += [f"{mark} {meaning}." for mark, meaning in provenance.MARKS.items() if mark in shown]
        if shares := [metric for metric in self.metrics if metric in PROBABILITIES]:
            parts.append(f"For {' and '.join(shares)}, a score is the share of replies judged at .5 or more.")
        counts = self.summary.join(self.systems["n"].rename("all"), on="system").query("0 < n < all")
        if fewest := [f"{metric} {n}" for metric, n in counts.groupby("metric", sort=False)["n"].min().items()]:
            parts.append(f"Some means are over fewer replies than n. The fewest: {', '.join(fewest)}.")
        if "↓" in shown:
            parts.append("↓ lower is better.")
        return " ".join(parts)

    def _best(self, metric: str) -> pd.Index:
        """The systems with the best mean as it is shown, among those with the most replies and on the present scale."""
        rows = self.summary[self.summary["metric"] == metric].set_index("system")
        about = self.systems.to_dict("index")
        rows = rows[rows["n"] == rows["n"].max()]
        on_scale = [system for system in rows.index if not provenance.marks(about[system], metric, self.present)]
        means = rows.loc[on_scale, "mean"].dropna().map("{:.3f}".format).astype(float)
        best = means.min() if metric in LOWER_IS_BETTER else means.max()
        return means.index[(means == best) & (means.nunique() > 1)]

    def latex(self, name: str = "results") -> str:
        """The table, labelled `tab:<name>`, with its rows grouped by role and each column's best value in bold."""
        systems, metrics = self.table.index, self.summary["metric"].unique()
        texts = self.table.reset_index().set_axis(systems)
        heads = [DECLARED[metric].usual_name + arrow(metric) for metric in metrics]
        texts.columns = ["System", "Model", "n", *heads]
        bold = pd.DataFrame(False, systems, texts.columns).assign(System=systems.isin(self.own))
        for metric, head in zip(metrics, heads, strict=True):
            bold[head] = systems.isin(self._best(metric))
        roles = self.systems.get("role", pd.Series("", systems))
        groups = {role: list(systems[roles == role]) for role in ("", *ROLES) if (roles == role).any()}
        note = "The best comparable value is in bold." if bold[heads].any(axis=None) else ""
        return tables.table_latex(texts, bold, groups, f"{self.title}. {self.legend} {note}", name)

    def markdown(self) -> str:
        return tables.table_markdown(self.table.reset_index(), f"{self.title}. {self.legend}")

    def numbers(self) -> pd.DataFrame:
        """The table for a spreadsheet: each metric's mean, its bounds, and its marks in words."""
        words = {"*": "differs", provenance.OTHER_JUDGE: "other judge", provenance.SELF_JUDGED: "self-judged"}
        words[NOT_RUN] = NOT_RUN
        table = self.systems[["model", "n"]].rename_axis("system")
        if self._counts.str.contains("of").any():
            table["subset"] = self._counts
        for metric, cells in zip(self.summary["metric"].unique(), list(self.table)[2:], strict=True):
            means = self.summary[self.summary["metric"] == metric].set_index("system")
            table[metric] = means["mean"].round(5)
            if metric not in OF_A_SYSTEM:
                table[[f"{metric}_low", f"{metric}_high"]] = means[["low", "high"]].round(5)
                marks = {system: [words[m] for m in words if m in cell] for system, cell in self.table[cells].items()}
                for system, n in means["n"].items():
                    if 0 < n < table.at[system, "n"]:
                        marks[system].append(f"over {n} of {table.at[system, 'n']} replies")
                table[f"{metric}_marks"] = [", ".join(found) for found in marks.values()]
        return table.reset_index()

    def write(self, path: str | Path) -> None:
        """Write LaTeX, Markdown or CSV, by the path's extension, and any `methods` in the `methods_files`."""
        check_writable(path := Path(path), FORMATS)
        if (kind := path.suffix.lower()) == ".csv":
            write_table(self.numbers(), path)
        else:
            _write_text(self.latex(path.stem) if kind == ".tex" else self.markdown(), path)
        if self.methods:
            prose, references = methods_files(path)
            render = tables.paragraph_latex if kind == ".tex" else tables.paragraph_markdown
            _write_text(render(self.methods), prose)
            _write_text(citing.bibtex(self.methods), references)
