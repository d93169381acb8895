"""What a run would do, fetch and need. It loads no model, and uses no network."""

import math
from collections.abc import Sequence
from operator import attrgetter

from counterspeech.additions.rare_tones import with_rare_pairs
from counterspeech.data import downloads
from counterspeech.data.corpora import Corpora
from counterspeech.data.splits import first_rows
from counterspeech.evaluation.judges import LABELS, recipe
from counterspeech.models.hub import catalogue, is_here, memory_gb
from counterspeech.recipes import corpora_of
from counterspeech.runs.plan import TO_DO, Job, Plan, models_of
from counterspeech.runs.stages import covers, curve_of, system_of
from counterspeech.runs.store import Run, Variant
from counterspeech.settings import WHOLE_MODEL, Training


def _corpora(run: Run) -> Corpora | None:
    """None if reading them would take a download, or another split, which takes seconds."""
    if isinstance(run, Variant) and run.settings.data != run.parent.settings.data:
        return None
    are_here = run.settings.data.source != "real" or all(
        downloads.local_path(pin).is_file() for pin in downloads.pins()
    )
    return corpora_of(run) if are_here else None


def _plan(run: Run, name: str) -> Training | None:
    """How the stage trains, if it does."""
    read = (attrgetter(section)(run.settings) for section in run.stages[name].reads)
    return next((plan for plan in read if isinstance(plan, Training) and run.stages[name].weights), None)


def _memory(run: Run, name: str) -> float | None:
    plan, memory = _plan(run, name), memory_gb(models_of(run, name), run.stages[name].weights)
    if memory and getattr(plan, "rank", 0) == WHOLE_MODEL:
        # Five fp32 copies: the weights, the best of them, their gradient and two moments.
        memory += 20 * catalogue()[attrgetter("model")(plan)].parameters / 1e9
    return memory


def _langevin_steps(run: Run, name: str) -> str:
    settings, plan = run.settings, run.settings.langevin
    if name == "speed":  # one step of the plain sampler warms up, and a few more are timed
        steps, chains = max(1, plan.steps), min(plan.batch_size, settings.speed.posts)
        return f", {chains * steps + 1 + min(steps, settings.speed.plain_steps):,} Langevin steps"
    curve = curve_of(settings)
    steps, most = (curve[system_of(name)], plan.curve_posts) if system_of(name) in curve else (plan.steps, plan.posts)
    each, corpora = steps * min(plan.chains, settings.retrieval.k3), _corpora(run)
    limits = [most, settings.raucg.posts, len(corpora.raucg_posts()) if corpora else 0]
    posts = min(filter(None, limits), default=0)
    return f", {posts * each:,} Langevin steps" if posts else f", {each:,} Langevin steps a post"


def _training_rows(run: Run, name: str, plan: Training) -> int:
    """The most rows that the stage trains on, or 0 if that is not known."""
    settings, corpora, made_up = run.settings, _corpora(run), getattr(plan, "examples", 0)
    if (judge := name.removeprefix("judge-")) in LABELS:
        return len(recipe(judge, corpora, settings)[1]) if corpora else 0
    if made_up:
        return made_up + getattr(plan, "failures", 0)
    if not corpora:
        return 0
    if "/raucg/" in name:
        return len(corpora.raucg_posts("train").explode("reference"))
    rows = corpora.hippro_posts("train")
    if any(run.stages[need].interim for need in run.stages[name].needs):
        return len(first_rows(rows, settings.hippro.preference_rows))
    rows = first_rows(rows, settings.hippro.train_rows)
    if name.endswith("prefix-emotion"):
        return len(with_rare_pairs(rows, settings.hippro.pair_rows))
    return len(rows) * (3 if name.endswith("explain") else 1)  # CoARL asks three questions of each post


def _steps(run: Run, name: str) -> str:
    """The steps of Langevin sampling or of training that a stage takes. Training can stop early."""
    settings, stage = run.settings, run.stages[name]
    if covers(stage.reads, "langevin.step_size"):
        return _langevin_steps(run, name)
    if not (plan := _plan(run, name)):
        return ""
    if not (rows := _training_rows(run, name, plan)):
        return f", {plan.epochs:g} epochs"
    trials = sum(len({*attrgetter(read)(settings)}) for read in stage.reads if read.endswith(".rate_factors"))
    if "hippro.rate_seed" in stage.reads and settings.hippro.rate_seed >= 0:
        trials = 1
    return f", up to {max(trials, 1) * math.ceil(plan.epochs * rows / plan.batch_size):,} steps"


def _downloads(run: Run, models: Sequence[str]) -> list[str]:
    lines, total = [], 0.0
    for name in (name for name in models if not is_here(name)):
        if entry := catalogue().get(name):
            total += entry.download_gb
            gate = "; GATED: accept its terms on huggingface.co, and run `hf auth login`" if entry.gated else ""
            lines.append(f"  {name}: {entry.download_gb:.1f} GB; {entry.licence}{gate}")
        else:
            lines.append(f"  {name}: not on this machine, and of unknown size and terms")
    pins = downloads.pins() if run.settings.data.source == "real" else {}
    if absent := [name for name in pins if not downloads.local_path(name).is_file()]:
        lines.append(f"  {len(absent)} of the corpora's {len(pins)} files, such as {absent[0]}")
    head = f"To download, now with `counterspeech download` or during the run: about {total:.1f} GB"
    return [head, *lines] if lines else ["Nothing to download."]


def _line(job: Job, memory: float | None) -> str:
    models = ", ".join(model.split("/")[-1] for model in models_of(job.run, job.stage))
    words = [f"  {job.stage}", f" of the arm {job.arm.name}" if job.arm else "", f": {job.state}"]
    words.append(f" ({models})" if models else "")
    words.append(_steps(job.run, job.stage) if job.state == TO_DO else "")
    words.append(f", about {memory:.0f} GB" if memory else "")
    return "".join(words)


def describe(plan: Plan) -> str:
    lines, needs = [], dict[str, float]()
    for part in plan.parts:
        lines.append(part.title)
        for job in part.jobs:
            memory = _memory(job.run, job.stage) if job.state == TO_DO and models_of(job.run, job.stage) else None
            lines.append(_line(job, memory))
            needs[job.stage] = max(needs.get(job.stage, 0), memory or 0)
    lines += ["", *_downloads(plan.run, plan.models)]
    if any(needs.values()):
        most = max(needs, key=needs.__getitem__)
        lines.append(f"Memory: about {needs[most]:.0f} GB, for {most}. That is an estimate, in bf16; fp32 doubles it.")
    return "\n".join(lines)
