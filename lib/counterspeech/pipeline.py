"""Which notebook needs which, and running them in order."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from counterspeech import launch, manifest
from counterspeech.ablations.arms import chosen_arms
from counterspeech.errors import UserError, unknown
from counterspeech.files import NOTEBOOKS, read_json
from counterspeech.hub import catalogue, local_folder
from counterspeech.runs import Run
from counterspeech.settings import PUBLIC_KNOWLEDGE, load_settings, names_model
from counterspeech.shipped import shipped_settings
from counterspeech.stages import CONTROLS, JUDGE_STAGES, SCORING, covers, stages_of, study_of, system_of

EVALUATION, ABLATIONS, RATINGS, SPEED = "10", "11", "12", "13"
ALL = "all"  # for `--only`: every notebook of the run's studies, even where `run.systems` names a few systems
NONE = "none"  # for `--systems`: make none, so that the main tables show only the scores that are there
ONLY_FOR = {"raucg": ("02", "03", "04", "05", SPEED), "hippro": ("06", "07", SPEED)}
T5, SEQ2SEQ, CAUSAL, ENCODER = "a T5", "an encoder-decoder like BART", "a decoder like GPT-2", "an encoder like BERT"
KINDS = {"t5": T5, "bart": SEQ2SEQ} | dict.fromkeys(("bert", "roberta", "deberta-v2"), ENCODER)
KINDS |= dict.fromkeys(("gpt2", "llama", "mistral", "smollm3"), CAUSAL)
# The first pattern that a setting's name matches gives the kinds of model that it may name.
ROLES = {
    r"^hippro\.(large_)?model": (T5,),
    r"^(raucg|reverse|instruct)\.|(fitness|failures)_model": (CAUSAL,),
    r"^baselines\.": (CAUSAL, T5, SEQ2SEQ),
    r"(likelihood|names)_model": (ENCODER,),
    "": (ENCODER, CAUSAL),
}


def checked_run(profile: str, workdir: str, overrides: Mapping[str, Any], *, borrow: bool = True) -> Run:
    """The run, without the study that a user's file of pairs gives nothing to learn from."""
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
        if "raucg" not in run.settings.run.studies:
            raise UserError(f"HiPPrO cannot run: {reason}")
        print(f"HiPPrO and its baselines are skipped: {reason}")
        return Run(profile, workdir, {**overrides, "run.studies": ["raucg"]}, borrow=borrow)
    return run


open_run = checked_run  # its earlier name, which `drafting.responding` also uses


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
        why = "; ".join(
            f"you set {k}={values[k]}, and the shipped weights have {v}" for k, v in run.departures[stage].items()
        )
        lines.append(f"{stage} is trained here: {why}.")
    return lines


def notebooks() -> dict[str, Path]:
    return {path.name[:2]: path for path in sorted(NOTEBOOKS.glob("[0-9][0-9]_*.ipynb"))}


def scores_soundness(run: Run) -> bool:
    """Whether `run.metrics` leaves any work for the largest judge."""
    return not run.settings.run.metrics or bool({"sound", "specific"} & {*run.settings.run.metrics})


def made_by(run: Run, number: str) -> list[str]:
    """A notebook makes all its stages, but for those that serve only a system which is left out."""
    needed = run.wanted_replies()
    for name in needed:
        needed += run.stages[name].needs
    own = (name for name, stage in stages_of(run.settings).items() if stage.notebook == number)
    idle = ["replies/", "tuned/", "large/", *(["rated-llm"] * (not run.settings.llm.endpoint))]
    idle += ["rated-"] * (run.settings.data.source == "sample")  # nobody has rated the sample
    idle += ["sound-checks"] * (not scores_soundness(run))
    if run.shipped("large/prefix-orpo"):  # its rejected replies are made only to train from
        needed = [name for name in needed if name != "large/rejected"]
    made = [name for name in own if name in needed or not name.startswith(tuple(idle))]
    checks = any("checker" in run.stages[name].needs for name in made)  # each notebook that asks it can train it
    return ["checker"] * (checks and "checker" not in made) + made


def _needed_by(run: Run, number: str) -> list[str]:
    if number == RATINGS:
        rated = run.settings.ratings
        asked = {"raucg": rated.systems, "hippro": ["hippro", *rated.rivals]}
        return [name for name in run.wanted_replies() if system_of(name) in asked[study_of(name)]]
    if number == ABLATIONS:
        arms = chosen_arms(run)
        decoders = ["index", "guide", "screen", "reverse"] * any(arm.system.startswith("raucg") for arm in arms)
        starts = {"hippro-epochs": "prefix-strategy", "hippro-rules": "prefix-orpo"}
        return [*JUDGE_STAGES, *decoders, *dict.fromkeys(starts[arm.study] for arm in arms if arm.study in starts)]
    if number == EVALUATION:
        evidence = ["evidence"] if run.wants("copy-evidence", "raucg") else []
        return [*run.wanted_replies(), *evidence, *JUDGE_STAGES]
    return [need for name in made_by(run, number) for need in run.stages[name].needs if need != "checker"]


def lacking(run: Run, number: str) -> list[str]:
    """The stages that a notebook needs from earlier ones and that are not there, each after those that it needs."""

    def missing(name: str) -> list[str]:
        return [] if run.done(name) else [*(one for need in run.stages[name].needs for one in missing(need)), name]

    earlier = (name for name in _needed_by(run, number) if run.stages[name].notebook != number)
    return list(dict.fromkeys(one for name in earlier for one in missing(name)))


def added_systems() -> dict[str, str]:
    """The systems that a notebook's own cells name, in `add(study, name, …)` or as a stage, and their notebooks."""
    named = re.compile(r"""(?:\badd\(\s*[\w"']+,\s*["']|["']replies/\w+/)([^"'{}]+)["']""")
    return {
        name: number
        for number, path in notebooks().items()
        for cell in read_json(path)["cells"]
        if cell["cell_type"] == "code"
        for name in named.findall("".join(cell["source"]))
    }


def plan(run: Run, only: Sequence[str] = ()) -> list[str]:
    """The numbers of the notebooks to run: those asked for, and those that make what they need."""
    known, asked = notebooks(), run.settings.run.systems
    listed = {system_of(name) for name in stages_of(run.settings) if name.startswith("replies/")}
    added = {name: number for name, number in added_systems().items() if name not in listed} if asked else {}
    systems = {system_of(name) for name in run.stages if name.startswith("replies/")}.union(added, *CONTROLS.values())
    for system in asked:
        if system not in (*systems, NONE):
            raise unknown("system", system, sorted(systems))
    names = {path.stem: number for number, path in known.items()} | {
        path.name: number for number, path in known.items()
    }
    pending = [names.get(name, name.zfill(2)) for name in ([] if ALL in only else only)]
    for number in pending:
        if number not in known:
            raise unknown("notebook", number, [*known, *names])
    if not pending:
        left_out = {n for study in ONLY_FOR if study not in run.settings.run.studies for n in ONLY_FOR[study]}
        to_a_table = (run.settings.run.systems or run.settings.data.file) and ALL not in only
        pending = [EVALUATION] if to_a_table else [number for number in known if number not in left_out]
        pending += [added[system] for system in asked if system in added]
    chosen = set()
    while pending:
        if (number := pending.pop()) not in chosen:
            chosen.add(number)
            pending += [run.stages[need].notebook for need in _needed_by(run, number) if not run.shipped(need)]
    return sorted(chosen)


def _models_in(run: Run, reads: Sequence[str]) -> set[str]:
    values = run.settings.flat()
    named = (name for name in values if names_model(name) and values[name])
    return {values[name] for name in named if covers(reads, name)}


def models_of(run: Run, name: str) -> list[str]:
    """The pretrained models that a stage loads: those in its settings, and those under the weights that it needs."""
    stage = run.stages[name]
    if stage.model and not names_model(stage.model):  # a further model for a role, which may be behind an endpoint
        return [] if stage.model in run.settings.baselines.chat.served else [stage.model]
    below = [models_of(run, need) for need in stage.needs if run.stages[need].weights]
    return sorted(_models_in(run, stage.reads).union(*below))


def needed_models(run: Run, numbers: Sequence[str]) -> list[str]:
    names = {model for number in numbers for name in made_by(run, number) for model in models_of(run, name)}
    if (EVALUATION in numbers and list(run.settings.run.systems) != [NONE]) or ABLATIONS in numbers:
        names |= _models_in(run, SCORING).union(*(models_of(run, judge) for judge in JUDGE_STAGES))
        names.update(run.settings.llm.local_models())
    if run.shipped("judge-sound") and not scores_soundness(run):
        names.discard(run.settings.judges.sound.model)
    for arm in chosen_arms(run) if ABLATIONS in numbers else []:
        names.update(models_of(arm.within(run), arm.replies))
    return sorted(names)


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
        from counterspeech.evaluation.scoring import INPUTS

        for metric in set(run.settings.run.metrics).difference(INPUTS):
            raise unknown("metric", metric, INPUTS)
    for arm in chosen_arms(run)[:1]:
        arm.within(run)
    if run.settings.data.unseen and not run.settings.data.file:
        from counterspeech.data.labels import standard

        standard("target", [run.settings.data.unseen])
    if run.settings.knowledge.source not in PUBLIC_KNOWLEDGE:
        from counterspeech.raucg.sources import read_knowledge

        read_knowledge(run.settings.knowledge.source, run.settings.knowledge.posts_per_query)
    if processes < 1:
        raise UserError(f"--gpus must be 1 or more, but got {processes}.")


def redo(run: Run, names: Sequence[str], numbers: Sequence[str]) -> None:
    """Delete the stages and all that depends on them, also as each arm has them if the ablations are to run."""
    if launch.rank() == 0 and names:
        run.redo(*names)
        for varied in (arm.within(run) for arm in chosen_arms(run) if ABLATIONS in numbers):
            varied.redo(*(name for name in names if name not in varied.inherited))
    if names:
        launch.barrier()


def _only_teaches(run: Run, number: str) -> bool:
    """Whether all that the notebook would make is there. One without listed stages reads whatever the folder holds."""
    stages = [name for name in made_by(run, number) if name != "rejected"]  # which is made only to train from
    added = {own for name, own in added_systems().items() if name not in map(system_of, stages_of(run.settings))}
    return bool(stages) and number not in added and all(run.done(name) and not run.todo(name) for name in stages)


def run_notebooks(run: Run, numbers: Sequence[str], processes: int = 1) -> None:
    from counterspeech.execution import execute, is_unchanged

    run.record()
    say: Any = print if launch.rank() == 0 else lambda *_, **__: None
    for place, number in enumerate(numbers, 1):
        source, started = notebooks()[number], time.monotonic()
        say(f"[{place}/{len(numbers)}] {source.stem}", flush=True)
        # Under a launcher, one process could look while another writes, and they would part ways.
        if launch.world_size() == 1 and _only_teaches(run, number) and is_unchanged(source, run):
            say("      reused, with all its stages: nothing has changed since it ran", flush=True)
            continue
        for name in filter(run.shipped, made_by(run, number)):
            say(f"{name}: shipped.", flush=True)
        execute(source, run, processes)
        say(f"      done in {time.monotonic() - started:.0f} s", flush=True)
