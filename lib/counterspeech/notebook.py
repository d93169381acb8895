"""What every notebook uses to start, and to show tables and code."""

import html
import inspect
import os
import re
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import Markdown, display

from counterspeech import launch
from counterspeech.data.corpora import Corpora
from counterspeech.errors import UserError, unknown
from counterspeech.files import RESULTS
from counterspeech.models.loading import use_precision
from counterspeech.recipes import corpora_of
from counterspeech.results.store import Results
from counterspeech.results.tables import table_html
from counterspeech.runs.checks import about_shipped, checked_run
from counterspeech.runs.plan import SHIPPED, goals, jobs_of
from counterspeech.runs.store import Run, say
from counterspeech.settings import load_settings, parse_override

NO_WIDGET = "This panel needs a running notebook: open it with `make lab`, and run the cell."


def _refuse_misspelt_parameters() -> None:
    """papermill only warns about a name that the parameters cell lacks, and then runs with the defaults."""
    shell = get_ipython()
    for declared, given in pairwise(shell.user_ns.get("In", []) if shell else []):
        if given.startswith("# Parameters\n"):
            valid = re.findall(r"(?m)^(\w+)(?::| =)", declared)
            for name in re.findall(r"(?m)^(\w+) = ", given):
                if name not in valid:
                    raise unknown("notebook parameter", name, valid)


def _make_lacking(run: Run) -> None:
    """Make what earlier notebooks would have made, where that is quick: on the sample, and with nothing to train."""
    needed = [job.stage for job in jobs_of(run, goals(run, run.notebook)) if job.state != SHIPPED]
    names = [name for name in needed if run.stages[name].notebook < run.notebook and not run.done(name)]
    data = run.settings.data
    slow = any(run.stages[name].weights or run.stages[name].slow for name in names)
    if not names or slow or data.source != "sample" or data.file:
        return
    from counterspeech.recipes.by_stage import recipe_of

    makers = ", ".join(sorted({run.stages[name].notebook for name in names}))
    print(f"This notebook needs the work of {makers}, which is not in the run folder. Making it now, on the sample.")
    for name in names:
        if build := recipe_of(run, name):
            run.make(name, build)


def start(
    number: str,
    profile: str,
    workdir: str,
    overrides: Mapping[str, Any],
    chosen: Mapping[str, Any] | None = None,
    study: str = "",
) -> tuple[Run, Corpora]:
    """Check the parameters of notebook `number`, and open its run folder and its corpora.

    `chosen` maps a setting to the notebook's own parameter for it, where None leaves it as it is. `study` is the one
    that the notebook belongs to.
    """
    if "JPY_SESSION_NAME" in os.environ:  # Jupyter would show progress and notes in red, as it does errors
        sys.stderr = sys.stdout
    _refuse_misspelt_parameters()
    given = {name: value for name, value in (chosen or {}).items() if value is not None}
    given |= dict(parse_override(f"{name}={value}") for name, value in given.items() if isinstance(value, str))
    if not isinstance(overrides, Mapping):
        raise UserError(f"overrides must be a dictionary such as {{'langevin.steps': 50}}, but got {overrides!r}.")
    run = checked_run(profile, workdir, {**overrides, **given})
    run.notebook = number
    if study and study not in run.settings.run.studies:
        raise UserError(f"This notebook belongs to the study {study}, which this run leaves out.")
    use_precision(run.settings.run.precision)
    launch.keep_freed_memory()
    warnings.filterwarnings("ignore", "IProgress not found")  # our progress bars are plain text
    warnings.formatwarning = lambda message, *_, **__: f"Note: {message}\n"
    changed = [f"{name}={value}" for name, value in run.overrides.items() if not name.startswith("run")]
    print(f"This is the {run.label}" + (f": {', '.join(changed)}." if changed else "."))
    if run.settings.data.source == "sample":
        print("It runs on a small model-written sample. Its scores show the mechanics and are no result.")
    if len(lines := about_shipped(run, goals(run, number))) > 1:
        say("\n".join(lines))
    _make_lacking(run)
    return run, corpora_of(run)


def show_table(run: Run, table: pd.DataFrame | pd.Series, title: str, digits: int = 3, index: bool = True) -> None:
    """Show a table whole, under a title that names the profile. A wide one comes in blocks, one under another."""
    caption, frame = f"{title} ({run.label})", pd.DataFrame(table)
    with pd.option_context("display.max_colwidth", None):
        plain = frame.to_string(index=index, float_format=f"{{:.{digits}f}}".format, na_rep="")
    page = f'<p class="tex2jax_ignore mathjax_ignore"><b>{html.escape(caption)}</b></p>'
    display({"text/html": page + table_html(frame, digits, index), "text/plain": f"{caption}\n{plain}"}, raw=True)


def print_published(*names: str) -> None:
    """Print tables of `data/results` as plain text, which nbval compares in any profile."""
    for name in names:
        print(f"{name}, as published:\n{pd.read_csv(RESULTS / name).round(3).to_string(index=False, na_rep='-')}\n")


def print_published_means(studies: Iterable[str], metrics: Sequence[str]) -> None:
    """Work out the published means and intervals again from the score of each reply, and print these metrics' means."""
    published, resamples = Results().summary(), load_settings("cpu").metrics.resamples
    for study, rows in published[published["study"].isin(list(studies))].groupby("study", sort=False):
        again, rows = (
            table.set_index(["system", "metric"]).sort_index() for table in (Results().means(study, resamples), rows)
        )
        pd.testing.assert_frame_equal(rows, again, check_dtype=False, atol=1e-4, obj=f"The published {study}")
        means = again["mean"].unstack().filter(metrics).rename_axis(index=None, columns=study)
        print(means.round(3).to_string(na_rep="-"), end="\n\n")


def show_widget(widget: Any) -> None:
    """Show menus or a form. Where no kernel is running, a line stands in their place."""
    display(widget._repr_mimebundle_() | {"text/plain": NO_WIDGET}, raw=True)


def show_source(*definitions: Any) -> None:
    """Show the library's code for some functions, so that a notebook teaches from what really runs."""
    code = "\n\n".join(inspect.cleandoc("\n" + inspect.getsource(definition)) for definition in definitions)
    display(Markdown(f"```python\n{code}\n```"))
