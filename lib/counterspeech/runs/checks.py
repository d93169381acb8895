"""Opening a run, and refusing now what would make it fail hours in."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from counterspeech.ablations.arms import chosen_arms
from counterspeech.errors import UserError, unknown
from counterspeech.files import read_json
from counterspeech.models.hub import catalogue, local_folder
from counterspeech.runs import manifest
from counterspeech.runs.shipped import shipped_settings
from counterspeech.runs.stages import CONTROLS, study_of, system_of
from counterspeech.runs.store import Run
from counterspeech.settings import PROFILES, PUBLIC_KNOWLEDGE, load_settings, names_model

T5, SEQ2SEQ, CAUSAL, ENCODER = "a T5", "an encoder-decoder like BART", "a decoder like GPT-2", "an encoder like BERT"
KINDS = {"t5": T5, "bart": SEQ2SEQ} | dict.fromkeys(("bert", "roberta", "deberta-v2"), ENCODER)
KINDS |= dict.fromkeys(("gpt2", "llama", "mistral", "smollm3"), CAUSAL)
# The first pattern that a setting's name matches gives the kinds of model that it may name.
ROLES = {
    r"^hippro\.(large_)?model": (T5,),
    r"^(raucg|search|reverse|instruct)\.|(fitness|failures)_model": (CAUSAL,),
    r"^baselines\.": (CAUSAL, T5, SEQ2SEQ),
    r"(likelihood|names)_model": (ENCODER,),
    "": (ENCODER, CAUSAL),
}


def _as_saved(folder: Path) -> tuple[str, dict[str, Any]]:
    """A profile and overrides that give the folder's latest settings, even if its profile has changed or gone."""
    saved = Run.saved(folder)
    is_there = Path(saved.profile).is_file() or (PROFILES / f"{saved.profile}.toml").is_file()
    profile, overrides = saved.profile if is_there else "cpu", dict(saved.overrides)
    source = overrides.pop("run.reuse", "")
    today = Run(profile, folder, overrides).settings.flat()
    overrides |= {name: value for name, value in saved.settings.flat().items() if value != today[name]}
    if source and Path(source).is_dir():
        overrides["run.reuse"] = source
    return profile, overrides


def checked_run(profile: str, workdir: str, overrides: Mapping[str, Any], *, borrow: bool = True) -> Run:
    """The run, without the study that a user's file of pairs gives nothing to learn from.

    A `workdir` that holds a run keeps its settings, under the `overrides`, unless a `profile` is named.
    """
    if workdir and not profile and Path(workdir, manifest.FILE).exists():
        profile, saved = _as_saved(Path(workdir))
        overrides = saved | dict(overrides)
    run = Run(profile, workdir, overrides, borrow=borrow)
    if not run.settings.data.file:
        return run
    from counterspeech.data.corpora import Corpora
    from counterspeech.data.labels import ATTRIBUTES

    manifest.fingerprints(run.settings)
    (corpora := Corpora(**dict(run.settings.data))).check_file()
    if run.settings.run.pretrained and any(set(own) - {*ATTRIBUTES[kind]} for kind, own in corpora.labels.items()):
        raise UserError(f"The shipped weights do not know the labels of {corpora.file}. Leave out --pretrained.")
    if corpora.lacks_strategies and "hippro" in run.settings.run.studies:
        reason = "the file of pairs has no strategy column to learn from."
        stages = [name for name in run.stages if name.startswith("replies/")]
        in_study = {study: {system_of(name) for name in stages if study_of(name) == study} for study in CONTROLS}
        named = sorted((in_study["hippro"] - in_study["raucg"]) & {*overrides.get("run.systems", ())})
        if named or "raucg" not in run.settings.run.studies:
            remedy = "Add one, pick one with --column strategy=THEIRS, or run only RAUCG's systems"
            raise UserError(f"{', '.join(named) or 'HiPPrO'} cannot run: {reason} {remedy}.")
        print(f"HiPPrO and its baselines are skipped: {reason}")
        return Run(profile, workdir, {**overrides, "run.studies": ["raucg"]}, borrow=borrow)
    return run


def about_shipped(run: Run, stages: Sequence[str]) -> list[str]:
    """What `--pretrained` does to these stages: the settings that it takes on, and why any is trained all the same."""
    if not (run.settings.run.pretrained and (stages := [name for name in stages if name in run.departures])):
        return []
    values, asked = run.settings.flat(), load_settings(run.profile, run.overrides).flat()
    taken = [
        name for name in values if values[name] != asked[name] and any(name in shipped_settings()[s] for s in stages)
    ]
    lines = ["The shipped weights were trained on the real corpora, with the cpu profile's settings and seed."]
    if taken:
        models = "".join(f", {name}={values[name]}" for name in taken if names_model(name))
        lines.append(f"This run takes on those settings, in place of {len(taken)} of its profile's{models}.")
    for stage in (stage for stage in stages if run.departures[stage]):
        [(name, shipped), *others] = run.departures[stage].items()
        why = f"{name} is {values[name]}, and the shipped weights have {shipped}"
        lines.append(f"{stage} is trained here: {why}." + (f" {len(others)} more settings differ." if others else ""))
    return lines


def check_models(names: Sequence[str]) -> None:
    """Check each model now, so that a wrong name, a gate, a tokenizer or a shard does not stop the run hours in."""
    from counterspeech.models.loading import check_model

    for name in names:
        check_model(name)


def _kind(model: str) -> str:
    """T5, another encoder-decoder, a causal model or an encoder. Empty if the model is not here, or does not say."""
    if model in catalogue():
        return KINDS.get(catalogue()[model].architecture, "")
    path = (local_folder(model) or Path(model)) / "config.json"
    config = read_json(path) if path.is_file() else {}
    if (family := config.get("model_type", "")) in KINDS or config.get("is_encoder_decoder"):
        return KINDS.get(family, SEQ2SEQ)
    head = " ".join(config.get("architectures") or [])
    return CAUSAL if re.search("CausalLM|LMHead", head) else ENCODER if "MaskedLM" in head else ""


def check_roles(run: Run) -> None:
    """Refuse a model of the wrong architecture for its role."""
    for name, value in [*run.settings.flat().items(), *run.settings.ablations.every_change()]:
        allowed = next(kinds for pattern, kinds in ROLES.items() if re.search(pattern, name))
        for model in value if name.endswith("_models") else [value] if names_model(name) and value else []:
            if (kind := _kind(model)) and kind not in allowed:
                raise UserError(f"{name} must be {' or '.join(allowed)}, but the architecture of {model} is {kind}.")


def check_inputs(run: Run, processes: int) -> None:
    """Refuse now what would otherwise fail only after earlier notebooks had run."""
    manifest.fingerprints(run.settings)
    check_roles(run)
    if run.settings.run.metrics:
        from counterspeech.evaluation.metrics import DECLARED

        for metric in run.settings.run.metrics:
            if metric not in DECLARED:
                raise unknown("metric", metric, DECLARED)
    for arm in chosen_arms(run)[:1]:
        arm.within(run)
    if run.settings.data.unseen and not run.settings.data.file:
        from counterspeech.data.labels import standard

        standard("target", [run.settings.data.unseen])
    if run.settings.knowledge.source not in PUBLIC_KNOWLEDGE:
        from counterspeech.additions.sources import read_knowledge

        read_knowledge(run.settings.knowledge.source, run.settings.knowledge.posts_per_query)
    if processes < 1:
        raise UserError(f"--gpus must be 1 or more, but got {processes}.")
