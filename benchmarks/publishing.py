"""Copies a finished run into the checkout: `python benchmarks/publishing.py RUN [STAGE ...] [--only 10,11]`.

It takes the notebooks with their figures, the results and baselines' tables, and the weights of the stages that are
named. Each system that the run scored replaces its published row and replies. The other published rows stay.
"""

import argparse
import base64
import shutil
from collections.abc import Sequence
from pathlib import Path

import nbformat

from counterspeech.commands import comma_list
from counterspeech.data.corpora import Corpora
from counterspeech.data.passages import Passages
from counterspeech.errors import UserError
from counterspeech.files import BASELINES, NOTEBOOKS, PRETRAINED, ROOT
from counterspeech.results.published_replies import corpus_texts, replies_path, write_replies
from counterspeech.results.store import METRICS, Results
from counterspeech.runs.plan import ABLATIONS, EVALUATION, notebooks
from counterspeech.runs.store import Run
from counterspeech.runs.validation import executed_notebooks

QUOTING = "quotes-corpus"  # the tag of a cell whose outputs are never published
LEFT_OUT = "This output quotes the corpora, which may not be passed on. Run the notebook to see it.\n"


def corpus_passages(corpora: Corpora) -> Passages:
    return Passages(corpora.pairs[["hate_speech", "reference"]].to_numpy().ravel())


def cleaned(executed: nbformat.NotebookNode, passages: Passages) -> nbformat.NotebookNode:
    """The notebook without its injected parameters, progress bars, warnings, paths, times or corpus passages."""
    executed.cells = [cell for cell in executed.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    for count, cell in enumerate((cell for cell in executed.cells if cell.cell_type == "code"), 1):
        cell.execution_count = count
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        if QUOTING in cell.metadata.get("tags", []):
            cell.outputs = [nbformat.v4.new_output("stream", text=LEFT_OUT)]
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
            shown = output.get("data", output)
            shown.pop("application/vnd.jupyter.widget-view+json", None)  # a widget lives only in its kernel
            for kind in [kind for kind in shown if kind.startswith("text")]:
                shown[kind] = passages.omit(shown[kind])
    for cell in executed.cells:
        cell.metadata = {"tags": cell.metadata["tags"]} if cell.metadata.get("tags") else {}
    executed.metadata = {"kernelspec": executed.metadata.kernelspec, "language_info": {"name": "python"}}
    return executed


def _copy_tables(source: Path, target: Path, only: Sequence[str]) -> None:
    """Copy the tables that the notebooks in `only` name in their code. If it is empty, copy all."""
    chosen = [nbformat.read(path, 4) for number, path in notebooks().items() if number in only]
    code = " ".join(cell.source for notebook in chosen for cell in notebook.cells if cell.cell_type == "code")
    for path in source.glob("*.csv"):
        if path.name not in ("systems.csv", "summary.csv") and (not only or f'"{path.name}"' in code):
            shutil.copyfile(path, target / path.name)


def publish_results(run: Run, corpora: Corpora, target: Results, only: Sequence[str] = ()) -> None:
    """Put the run's tables, and the rows and replies of the systems that it scored itself, among those in `target`."""
    source = Results.of(run.folder)
    _copy_tables(source.folder, target.folder, only)
    listed = [
        row for row in source.listed() if not only or (EVALUATION if row["study"] in METRICS else ABLATIONS) in only
    ]
    own = [(about, rows) for about in listed if (rows := source.scored_rows(about["key"])) is not None]
    if not own:
        return
    systems = {(about["study"], about["system"]): about for about in target.listed()}
    scores, passages = {name: target.scores(*name) for name in systems}, Passages(corpus_texts(corpora))
    for about, rows in own:
        name = about["study"], about["system"]
        systems[name], scores[name] = about, source.scores(*name)
        write_replies(rows, passages, replies_path(target.folder, *name))
    published = {about["key"] for about in systems.values()}
    for about in listed:  # an arm may be a main table's row too
        name = about["study"], about["system"]
        if about["key"] in published and systems.get(name, {}).get("key") != about["key"]:
            systems[name], scores[name] = about, source.scores(*name)
    target.write(scores, list(systems.values()), {study for study, _ in systems})
    target.write_summary(run.settings.metrics.resamples)


def publish(folder: Path, stages: list[str], only: Sequence[str] = ()) -> None:
    """`only` holds the numbers of the notebooks to take, and is all of them by default."""
    run = Run.saved(folder)
    if run.profile != "cpu" or run.settings.data.file:
        raise UserError(f"{folder} is not a run of the cpu profile on the public corpora, so it is not published.")
    passages, pictures = corpus_passages(corpora := Corpora("real")), set()
    for name, executed in executed_notebooks(run).items():
        if not only or name[:2] in only:
            nbformat.write(cleaned(executed, passages), NOTEBOOKS / name)
            shown = [output.get("data", {}) for cell in executed.cells for output in cell.get("outputs", [])]
            pictures |= {base64.b64decode(data["image/png"]) for data in shown if "image/png" in data}
    for path in (folder / "figures").glob("*.png"):
        if path.read_bytes() in pictures:
            shutil.copyfile(path, ROOT / "figures" / path.name)
    publish_results(run, corpora, Results(), only)
    _copy_tables(folder / "baselines", BASELINES, only)
    for source, target in ((run.need(name), PRETRAINED / name) for name in stages):
        if source != target:
            shutil.copytree(source, target, dirs_exist_ok=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="RUN")
    parser.add_argument("stages", nargs="*", metavar="STAGE")
    parser.add_argument(
        "--only", type=comma_list, default=[], metavar="10,11", help="only these notebooks, and their results"
    )
    publish(**vars(parser.parse_args()))
