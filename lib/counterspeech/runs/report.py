"""What a person opens after a run: the replies as CSV, and `report.html` with a page for each notebook."""

from pathlib import Path
from typing import Any

import nbformat
import pandas as pd

from counterspeech import plots
from counterspeech.data.tables import write_table
from counterspeech.evaluation import provenance
from counterspeech.evaluation.metrics import DECLARED
from counterspeech.evaluation.scoring import Scorer
from counterspeech.files import DOCS, RESULTS, ROOT
from counterspeech.models.generation import read_rows
from counterspeech.results.store import (
    BASELINE,
    CONTROL,
    LEADING,
    METHOD,
    METRICS,
    OTHER,
    STUDIES,
    Results,
    in_order_of_role,
    role_of,
)
from counterspeech.results.tables import arrow, grid, marked, reported_cells, with_interval
from counterspeech.results.verdicts import published_verdicts
from counterspeech.runs import manifest, pages
from counterspeech.runs.papermilling import is_current, ran_through
from counterspeech.runs.plan import models_of
from counterspeech.runs.stages import CONTROLS, study_of, system_of
from counterspeech.runs.store import Run
from counterspeech.settings import load_settings

COLUMNS = ["id", "hate_speech", "reply", "strategy", "emotion", "target", "evidence", "source", "reference"]
HEADINGS = {METHOD: "The paper's method", BASELINE: "Baselines", OTHER: "Our additions, and yours", CONTROL: "Controls"}


def export_replies(run: Run) -> dict[Path, pd.DataFrame]:
    """Write `replies/<study>/<system>.csv` for each system that is done, in the shape that `score` reads."""
    exported = {}
    for name, folder in run.finished("replies/").items():
        rows, path = read_rows(folder), run.folder / f"{name}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_table(rows.filter(COLUMNS).assign(system=system_of(name)), path)
        if system_of(name) not in CONTROLS.get(study_of(name), ()):
            exported[path] = rows
    return exported


def _facts(run: Run, notebooks: dict[str, Any]) -> dict[str, str]:
    """What was run, by the manifest and by the notebooks that ran under its settings."""
    record, current = manifest.read(run.folder), {n: own for n, own in notebooks.items() if is_current(own, run)}
    hardware, marks = record.get("hardware", {}), [own.metadata.counterspeech for own in current.values()]
    times = [own.metadata.papermill for own in current.values() if ran_through(own)]
    changed = "".join(f"; {name} = {value}" for name, value in run.overrides.items())
    device = ", ".join(hardware.get("gpus", [])) or f"{hardware.get('cpu') or 'CPU'}, {hardware.get('cores')} cores"
    made = [name for name in run.finished() if not run.shipped(name, borrow=run.borrow)]
    models = {model for name in made for model in models_of(run, name)}
    facts = {
        "Profile": run.label + (", with the shipped weights" if record.get("shipped") else "") + changed,
        "Models": ", ".join(name.split("/")[-1] for name in sorted(models)),
        "Commit": ", ".join(dict.fromkeys(mark.get("commit", "not recorded") for mark in marks)),
        "Device": device,
    }
    if times:
        ended = pd.Timestamp(max(own.end_time for own in times))
        minutes = sum(own.duration for own in times) / 60
        facts["Time"] = f"{minutes:.1f} minutes for the last run of each notebook, ending {ended:%Y-%m-%d %H:%M} UTC"
    return {name: value for name, value in facts.items() if value}


def _current(run: Run) -> pd.DataFrame:
    """The rows of the run's main tables that belong to its present settings. `borrowed` marks the published ones."""
    results = Results.of(run.folder)
    if not results.has("summary"):
        return pd.DataFrame(columns=["study", "system", "borrowed"])
    keys = {run.key(name) for name in run.stages if name.startswith("replies/")}
    systems = results.systems()
    systems = systems[systems["study"].isin(METRICS)]
    systems = systems[systems["replies_key"].isin(keys)] if "replies_key" in systems else systems
    return systems.assign(borrowed=[results.scored_rows(key) is None for key in systems["key"]])


def _cut_short(system: str, run: Run) -> str:
    """Says so if the system is the paper's sampler, with fewer steps."""
    steps, full = run.settings.langevin.steps, load_settings("paper").langevin.steps
    return f"{steps:,} of the paper's {full:,} steps" if system == "raucg-langevin" and steps < full else ""


def _study(results: Results, study: str, names: dict[str, str], run: Run, label: str) -> dict[str, Any]:
    """The leading metrics of the systems in `names`, as a table and a figure, with each system under its name there."""
    about = results.study(study)[1].loc[in_order_of_role(list(names), study)]
    judges = provenance.parts_of(run)
    summary = results.summary().dropna(subset="mean")
    summary = summary[(summary["study"] == study) & summary["system"].isin(names)]
    there = list(summary["metric"].unique())
    shown = [metric for metric in LEADING[study] if metric in there] or there[:5]
    titles = {metric: metric + arrow(metric) for metric in shown}
    cells = marked(grid(summary, with_interval(summary)), about, shown, judges)
    paper = reported_cells(study) if run.settings.data.source == "real" and not run.settings.data.file else {}
    groups: dict[str, list[dict[str, Any]]] = {}
    for system, model, n in about[["model", "n"]].itertuples():
        row = {
            "name": names[system],
            "model": model,
            "steps": _cut_short(system, run),
            "n": n,
            "paper": paper.get(system),
        }
        groups.setdefault(HEADINGS[role_of(system, study)], []).append(row | {"cells": list(cells.loc[system])})
    notes = [f"{metric}: {DECLARED[metric].in_brief}." for metric in titles if DECLARED[metric].in_brief]
    notes += ["↓ Lower is better.", provenance.note(about, judges, shown)]
    other_scale = [metric for metric in shown if DECLARED[metric].not_comparable]
    if paper:
        notes.append("Most of the paper's models are far larger than ours. † marks a figure on another scale.")
    title, size = f"{STUDIES[study]}'s study ({label})", (10.5, 1.1 + 0.2 * len(about))
    with plots.canvas(title, size) as drawing:
        panels = drawing.subplots(1, len(titles), sharey=True, squeeze=False)[0]
        plots.score_panels(panels, summary, list(about.index), titles)
        figure = pages.picture(plots.picture(drawing))
    table = {"heads": titles, "other_scale": other_scale, "groups": groups, "total": about["n"].max()}
    return {"title": title, **table, "note": " ".join(notes), "figure": figure}


def _results(results: Results, systems: pd.DataFrame, run: Run, label: str) -> list[dict[str, Any]]:
    names = {study: dict[str, str]() for study in METRICS}
    for row in systems[systems["study"].isin(METRICS)].to_dict("records"):
        names[row["study"]][row["system"]] = row["system"] + (" (published)" if row.get("borrowed") else "")
    return [_study(results, study, own, run, label) for study, own in names.items() if own]


def _posts(run: Run, replies: dict[Path, pd.DataFrame], scored: pd.DataFrame) -> list[dict[str, Any]]:
    """Each post with every system's reply to it, as `templates/replies.js` shows them."""
    posts: dict[tuple[str, str], dict[str, Any]] = {}
    for path, rows in replies.items():
        stage = path.relative_to(run.folder).with_suffix("").as_posix()
        study, system, scores = study_of(stage), system_of(stage), dict[str, Any]()
        if ((scored["study"] == study) & (scored["system"] == system)).any():
            table = Results.of(run.folder).scores(study, system).drop(columns="post").set_index("item")
            scores = (table.filter(LEADING[study]) if {*LEADING[study]} & {*table} else table).to_dict("index")
        role, model = HEADINGS[role_of(system, study)], run.model_of(stage).split("/")[-1]
        for row in rows.reindex(columns=COLUMNS).astype(object).fillna("").astype(str).to_dict("records"):
            about = [f"{name}: {row[name]}" for name in ("target", "strategy", "emotion") if row[name]]
            post = {"study": study, "text": row["hate_speech"], "target": row["target"], "replies": []}
            post = posts.setdefault((study, row["id"]), post | {"about": "; ".join([f"study: {study}", *about])})
            own = ", ".join(f"{k} {v:.2f}" for k, v in scores.get(row["id"], {}).items() if pd.notna(v))
            texts = {name: row[name] for name in ("reply", "evidence")}
            post["replies"].append({"system": system, "role": role, "model": model, "scores": own, **texts})
    for post in posts.values():
        post["replies"].sort(key=lambda reply: list(HEADINGS.values()).index(reply["role"]))
    return list(posts.values())


def _listed(name: str, notebook: Any, run: Run) -> dict[str, str]:
    headings = [cell.source for cell in notebook.cells if cell.cell_type == "markdown" and cell.source[:2] == "# "]
    note = "" if ran_through(notebook) else "(stopped before its end)"
    return {
        "stem": Path(name).stem,
        "title": headings[0][2:].partition("\n")[0] if headings else name,
        "note": note if is_current(notebook, run) else "(run with earlier settings)",
    }


def write_report(run: Run, replies: dict[Path, pd.DataFrame]) -> Path:
    """`replies` is what `export_replies` returns."""
    if not run.is_saved:  # its notebooks have declared further stages since it was opened
        run = Run(run.profile, run.folder, run.overrides, borrow=run.borrow)
    notebooks = {path.name: nbformat.read(path, 4) for path in sorted(run.folder.glob("notebooks/[0-9]*.ipynb"))}
    docs = {f"docs/{path.name}": path.read_text(encoding="utf-8") for path in DOCS.glob("*.md")}
    pages.write_pages(run.folder, {f"notebooks/{name}": own for name, own in notebooks.items()} | docs, ROOT)
    scored, sample = _current(run), run.settings.data.source == "sample" and not run.settings.data.file
    ours = Results(RESULTS)
    published = _results(ours, ours.systems(), Scorer.open().run, "published, cpu profile") if sample else []
    pages.write_page(
        run.folder / pages.REPORT,
        "report.html",
        title=run.label,
        facts=_facts(run, notebooks),
        sample=sample,
        own=_results(Results.of(run.folder), scored, run, run.label),
        published=published,
        findings=published_verdicts().to_dict("records"),
        docs={Path(name).stem: text.partition("\n")[0].removeprefix("# ") for name, text in sorted(docs.items())},
        posts=_posts(run, replies, scored),
        files=[path.relative_to(run.folder).as_posix() for path in replies],
        notebooks=[_listed(name, notebook, run) for name, notebook in notebooks.items()],
    )
    return run.folder / pages.REPORT
