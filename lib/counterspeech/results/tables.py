"""How every table is drawn: scores as cells of text, and cells as HTML, Markdown or LaTeX that needs only booktabs.

Whatever text comes in stays text.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd
from bs4 import BeautifulSoup

from counterspeech.errors import printable
from counterspeech.evaluation import provenance
from counterspeech.evaluation.metrics import DECLARED, LOWER_IS_BETTER, OF_A_SYSTEM
from counterspeech.results.statistics import ALPHA, significant
from counterspeech.results.store import paper_figures

GAP, NOT_RUN = "–", "not run"
SCREEN_WIDTH = 8  # the columns that fit a laptop's screen
LINE_BREAK = "\N{LINE SEPARATOR}"
PAGE_WIDTH = 9  # the metrics that fit across a page
REPEATED = 3  # the columns that each block repeats: system, model and n
_SPELLINGS = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "↓": r"$\downarrow$", "–": "--"},  # the default font lacks these
    **{"[": "{[}", "]": "{]}"},  # or the line break before them takes them for its option
    **{"*": "$^{*}$", "‡": r"$^{\ddagger}$", "§": r"$^{\S}$"},
}


def with_interval(rows: pd.DataFrame, value: str = "mean") -> pd.Series:
    """Each row's value and interval as text, such as "0.812 [0.790, 0.833]"."""
    texts = []
    for middle, low, high in zip(rows[value], rows["low"], rows["high"], strict=True):
        bounds = "" if pd.isna(low) else f" [{low:.3f}, {high:.3f}]"
        texts.append(GAP if pd.isna(middle) else f"{middle:.3f}{bounds}")
    return pd.Series(texts, index=rows.index, dtype=str)


def grid(rows: pd.DataFrame, texts: Iterable[str]) -> pd.DataFrame:
    """Systems by metrics, with the text of each of the `rows` in its place."""
    return rows.assign(text=list(texts)).pivot(index="system", columns="metric", values="text")


def marked(
    texts: pd.DataFrame, systems: pd.DataFrame, metrics: Sequence[str], present: Mapping[str, str]
) -> pd.DataFrame:
    """A `grid` cut to these systems and metrics, with the marks of `provenance` for the reader's judges, `present`.

    A metric that a system lacks is `NOT_RUN`. It is a `GAP` where there is nothing to measure, such as no evidence.
    """
    cells = texts.reindex(index=systems.index, columns=list(metrics)).astype(object).fillna(GAP)
    for system, about in systems.iterrows():
        for metric in metrics:
            if (text := cells.at[system, metric]) != GAP:
                cells.at[system, metric] = f"{text} {provenance.marks(about, metric, present)}".strip()
            elif metric not in (*about["metrics"], *OF_A_SYSTEM) and "evidence" not in DECLARED[metric].reads:
                cells.at[system, metric] = NOT_RUN
    return cells


def arrow(metric: str) -> str:
    """What follows a heading to show that lower is better."""
    return " ↓" if metric in LOWER_IS_BETTER else ""


def column_name(metric: str) -> str:
    return f"{metric} †" if DECLARED[metric].not_comparable else metric


def reported_cells(study: str) -> dict[str, dict[str, str]]:
    """For each system of the paper's main table, its name there as `model`, and its figure for each metric."""
    return {
        str(system): {"model": rows["label"].iloc[0], **rows.set_index("metric")["value"].map("{:.3f}".format)}
        for system, rows in paper_figures(study).groupby("system")
    }


def main_table(
    summary: pd.DataFrame, systems: pd.DataFrame, study: str, present: Mapping[str, str], metrics: Sequence[str]
) -> pd.DataFrame:
    """A row for each of our systems, with the paper's figures for that system under it. † marks another scale."""
    ours, paper = marked(grid(summary, with_interval(summary)), systems, metrics, present), reported_cells(study)
    rows = {}
    for system, about in systems.iterrows():
        counts = {"n": str(about["n"]), "empty": str(about["empty"])}
        rows[system, "ours"] = {"model": about["model"], **counts, **ours.loc[system]}
        if system in paper:
            rows[system, "paper"] = paper[str(system)]
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=["model", "n", "empty", *metrics])
    return table.fillna("").rename(columns={metric: column_name(metric) for metric in metrics})


def comparison_table(tests: pd.DataFrame) -> pd.DataFrame:
    """`statistics.compare`'s rows, made fit to print."""
    tests = tests[tests["n"] > 0]
    p_values = tests.filter(regex="^p_").map(lambda p: GAP if pd.isna(p) else f"{p:.2g}")
    return tests[["metric", "system", "other", "n"]].assign(difference=with_interval(tests, "difference"), **p_values)


def found_differences(tests: pd.DataFrame) -> pd.DataFrame:
    """Systems by metrics, from `statistics.compare`: each difference whose interval leaves out 0, or "none found".

    Without an interval, the sign test decides. A star marks one that is `significant`. The others may be chance.
    """
    differs = (tests["low"] > 0) | (tests["high"] < 0) | (tests["low"].isna() & (tests["p_paired"] < ALPHA))
    texts = with_interval(tests, "difference") + significant(tests).map({True: " *", False: ""})
    table = grid(tests, texts.where(differs, "none found").where(tests["n"] > 0, "not tested"))
    return table.loc[tests["system"].unique(), tests["metric"].unique()].rename_axis(index=None, columns=None)


def _blocks(frame: pd.DataFrame, index: bool) -> list[pd.DataFrame]:
    """The table in parts that each fit a laptop's screen. Each keeps the index, or else the first column."""
    names, count = int(not index), frame.shape[1]
    if count <= SCREEN_WIDTH:
        return [frame]
    parts = np.array_split(range(names, count), math.ceil((count - names) / (SCREEN_WIDTH - names)))
    return [frame.iloc[:, [*range(names), *part]] for part in parts]


def table_html(frame: pd.DataFrame, digits: int = 3, index: bool = True) -> str:
    """Numbers go to the right and texts to the left. Cells stay text, whatever they hold."""
    pages, options = [], {"index": index, "float_format": f"{{:.{digits}f}}".format, "na_rep": ""}
    # pandas would spell a line break out. An interval goes to the next line whole.
    frame = frame.replace({"\n": LINE_BREAK, r"(?<=\d), (?=-?[\d.]+\])": ",\N{NO-BREAK SPACE}"}, regex=True)
    for block in _blocks(frame, index):
        with pd.option_context("display.max_colwidth", None):
            page = block.to_html(border=0, classes="tex2jax_ignore mathjax_ignore", **options)
        table = BeautifulSoup(re.sub(r">\s+<", "><", page.replace(LINE_BREAK, "<br>")), "html.parser")
        numeric = [kind.kind in "iuf" for kind in block.dtypes]
        for row in table("tr"):
            for cell, is_number in zip_longest(row(["th", "td"])[::-1], numeric[::-1]):
                if cell:
                    cell["style"] = f"text-align:{'right' if is_number else 'left'}"
        pages.append(str(table))
    return "".join(pages)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", printable(" ".join(text.split())))


def paragraph_markdown(text: str) -> str:
    """One of `citing`'s paragraphs, with its citations left for Pandoc."""
    return re.sub(r"\\\[(@\w+)\\\]", r"[\1]", _markdown(text)) + "\n"


def table_markdown(texts: pd.DataFrame, caption: str) -> str:
    table = texts.map(_markdown).to_markdown(index=False, disable_numparse=True)
    return f"{table}\n\n{_markdown(caption)}\n"


def _latex(text: str) -> str:
    return " ".join(printable(text).split()).translate(str.maketrans(_SPELLINGS))


def paragraph_latex(text: str) -> str:
    """One of `citing`'s paragraphs. A model's long name may break after a slash."""
    body = re.sub(r" \{\[}@(\w+)\{]}", r"~\\cite{\1}", _latex(text)).replace("/", r"\slash{}")
    return f"\\begin{{sloppypar}}\n{body}\n\\end{{sloppypar}}\n"


def _tabular(cells: pd.DataFrame, groups: dict[str, list[str]], headed: bool) -> str:
    lines = [f"\\begin{{tabular}}{{llr{'l' * (cells.shape[1] - REPEATED)}}}", r"\toprule"]
    lines.append(" & ".join(map(_latex, cells.columns)) + r" \\")
    for heading, rows in groups.items():
        lines.append(r"\midrule")
        if heading and headed:
            lines.append(rf"\multicolumn{{{cells.shape[1]}}}{{l}}{{\emph{{{_latex(heading)}}}}} \\")
        lines += [" & ".join(cells.loc[row]) + r" \\" for row in rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def table_latex(texts: pd.DataFrame, bold: pd.DataFrame, groups: dict[str, list[str]], caption: str, name: str) -> str:
    """A `table*` labelled `tab:<name>`. Too many metrics for a page's width go in blocks, one under another.

    `bold` has the shape of `texts`, and `groups` maps each heading to the rows under it.
    """
    cells = texts.map(_latex)
    cells = cells.mask(bold.to_numpy(), "\\textbf{" + cells + "}")
    leading, metrics = cells.columns[:REPEATED], cells.columns[REPEATED:].to_numpy()
    blocks: list[str] = []
    for block in np.array_split(metrics, math.ceil(len(metrics) / PAGE_WIDTH)):
        tabular = _tabular(cells[[*leading, *block]], groups, headed=not blocks)
        blocks.append(f"\\makebox[\\linewidth]{{%\n{tabular}}}\n")  # centred, even on a narrow page
    label = re.sub("[^A-Za-z0-9]+", "-", name)
    head = "% Needs \\usepackage{booktabs}\n\\begin{table*}\n\\centering\\scriptsize\\setlength{\\tabcolsep}{3pt}\n"
    if len(blocks) > 1:  # or every system on every metric would not fit on a page
        head += "\\renewcommand{\\arraystretch}{0.9}\n"
    foot = f"\\caption{{{_latex(caption)}}}\n\\label{{tab:{label}}}\n\\end{{table*}}\n"
    return head + "\\par\\medskip\n".join(blocks) + foot
