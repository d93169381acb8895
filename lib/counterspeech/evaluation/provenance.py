"""What measured each score. Scores from two judges are on two scales, so they are marked, and never tested as one.

A *part* is a judge, another model or the corpus behind a metric, and has a column in `systems.csv`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from counterspeech.evaluation.llm_judge import LOCAL, judging_model
from counterspeech.evaluation.metrics import BY_AN_LLM, DECLARED
from counterspeech.files import digest, sha256
from counterspeech.models.adapters import describe_adapter
from counterspeech.models.hub import local_folder
from counterspeech.runs.stages import JUDGE_STAGES, SCORING
from counterspeech.runs.store import Run

OTHER_JUDGE, SELF_JUDGED = "‡", "§"
MARKS = {
    OTHER_JUDGE: "scored by other weights, or another model, than the present judge; not tested against its scores",
    SELF_JUDGED: "self-judged: the judging model wrote these replies; not tested",
}


def parts_of(run: Run) -> dict[str, str]:
    """Each part that the run has: a hash of a judge's weights, or a model's name."""
    models, judges = run.settings.metrics, [name for name in JUDGE_STAGES if run.done(name)]
    parts = {name: digest([sha256(path) for path in sorted(run.locate(name).glob("*.safetensors"))]) for name in judges}
    llm = run.settings.llm
    if models.toxicity_model:
        parts["judge-toxicity"] = f"{models.toxicity_model} label {models.toxicity_label}"
    return parts | {
        "bertscore": f"{models.bertscore_model} layer {models.bertscore_layer}",
        "cosim": models.cosim_model,
        "likelihood": models.likelihood_model,
        "corpus": run.corpus_name,
        "llm": judging_model(llm.endpoint, llm.model) if llm.endpoint else "",
    }


def _with_revision(model: str) -> str:
    folder = local_folder(model) if model else None
    return f"{model} at revision {folder.name[:8]}" if folder and folder.parent.name == "snapshots" else model


def models_of(run: Run, judges: Mapping[str, Path]) -> dict[str, str]:
    """`parts_of` for a reader: with the model under each of the trained `judges`, and each model's revision."""
    options, parts = run.settings.metrics, parts_of(run)
    parts["bertscore"] = f"{_with_revision(options.bertscore_model)}, layer {options.bertscore_layer}"
    parts |= {part: _with_revision(parts[part]) for part in ("cosim", "likelihood")}
    if run.settings.llm.endpoint == LOCAL:
        parts["llm"] = _with_revision(parts["llm"])
    if options.toxicity_model:
        parts["judge-toxicity"] = f"{_with_revision(options.toxicity_model)}, label {options.toxicity_label}"
    for name, folder in judges.items():
        model = _with_revision(describe_adapter(folder)["model"])
        parts[f"judge-{name}"] = f"weights {parts[f'judge-{name}']} on {model}"
    return parts


def scoring_key(run: Run) -> str:
    """A hash of the settings that name the metrics' models. The LLM judge is left out, as it only adds columns."""
    return digest({name: run.settings.flat()[name] for name in SCORING if name.startswith("metrics.")})


def _instrument(about: Mapping[str, Any], metric: str) -> str:
    return ", ".join(about.get(part, "") for part in DECLARED[metric].parts)


def self_judged(about: Mapping[str, Any], metric: str) -> bool:
    """Whether the LLM judge is the model that wrote the replies of this row of `systems.csv`."""
    judge, writer = (about.get(name, "").split("/")[-1].lower() for name in ("llm", "model"))
    return metric in BY_AN_LLM and bool(judge) and judge == writer


def scale(system: str, about: Mapping[str, Any], metric: str) -> str:
    """A name for the scale of a system's scores. Two systems are tested against each other only on the same one."""
    return _instrument(about, metric) + (f", {system} on itself" if self_judged(about, metric) else "")


def marks(about: Mapping[str, Any], metric: str, present: Mapping[str, str]) -> str:
    """What a table adds to a system's score, where the judges that the reader has are `present`."""
    known = all(present.get(part) for part in DECLARED[metric].parts)
    other = known and _instrument(about, metric) != _instrument(present, metric)
    return (OTHER_JUDGE if other else "") + (SELF_JUDGED if self_judged(about, metric) else "")


def joined(tables: Mapping[str, pd.DataFrame], systems: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each system's scores in one long table that names their scales, and `systems` with the `metrics` of each."""
    parts, about = [], systems.to_dict("index")
    for system, table in tables.items():
        scales = {f"{m} scale": scale(system, about[system], m) for m in table if m in DECLARED and DECLARED[m].parts}
        parts.append(table.assign(system=system, **scales))
    long = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=["item", "post", "system"])
    return long, systems.assign(metrics=[tuple(tables[system]) for system in systems.index])


def note(systems: pd.DataFrame, present: Mapping[str, str], metrics: Sequence[str] = tuple(DECLARED)) -> str:
    """A line on the scores in `systems` that other judges gave than those `present`; empty if there are none."""
    rows = systems.to_dict("records")
    counts = {m: sum(m in own["metrics"] and OTHER_JUDGE in marks(own, m, present) for own in rows) for m in metrics}
    other = ", ".join(f"{metric} ({count} of {len(rows)} systems)" for metric, count in counts.items() if count)
    return other and f"{OTHER_JUDGE} Not scored by the present judges, so not tested against their scores: {other}."


def varied(systems: Sequence[Mapping[str, Any]]) -> str:
    """A line on the parts in which these rows of `systems.csv` differ; empty if there are none."""
    parts = dict.fromkeys(part for metric in DECLARED.values() for part in metric.parts)
    found = ", ".join(part for part in parts if len({about.get(part, "") for about in systems} - {""}) > 1)
    return found and f"These systems were not all scored on one scale: in systems.csv, they differ in {found}."


def describe(metrics: Sequence[str], present: Mapping[str, str]) -> list[str]:
    """A line for each group of metrics, with the models, layer and weights behind them."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for metric in metrics:
        groups.setdefault(DECLARED[metric].parts, []).append(metric)
    named = {parts: "; ".join(f"{part} = {present[part]}" for part in parts) or "no model" for parts in groups}
    return [f"{', '.join(groups[parts])}: {named[parts]}" for parts in groups]
