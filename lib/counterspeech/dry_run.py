"""What a run would do, fetch and need. It loads no model, and uses no network."""

import math
from collections.abc import Sequence
from functools import cache
from operator import attrgetter

from counterspeech.ablations.arms import chosen_arms
from counterspeech.data import downloads
from counterspeech.hub import catalogue, is_here, memory_gb
from counterspeech.pipeline import ABLATIONS, made_by, models_of, needed_models, notebooks
from counterspeech.runs import Run, Variant
from counterspeech.settings import WHOLE_MODEL, Training
from counterspeech.stages import curve_of, system_of


def _state(run: Run, name: str) -> str:
    if run.shipped(name):
        return "shipped"
    if name == "rejected" and not (
        run.todo("prefix-orpo") or (run.wants("hipo-dpo") and run.todo("tuned/hippro/hipo-dpo"))
    ):
        return "not needed"
    return "done" if run.done(name) else "to do" if run.todo(name) else "to copy"


@cache
def _sizes(source: str, file: str, unseen: str) -> dict[str, int]:
    """The rows that the stages work through. Empty if that would take a download."""
    from counterspeech.data.corpora import Corpora

    if source == "real" and not all(downloads.local_path(name).is_file() for name in downloads.pins()):
        return {}
    corpora = Corpora(source, file, unseen)
    rows = {"posts": corpora.raucg_posts(), "raucg": corpora.raucg_posts("train").explode("reference")}
    return {name: len(own) for name, own in (rows | {"hippro": corpora.hippro_posts("train")}).items()}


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


def _steps(run: Run, name: str) -> str:
    """Roughly how many steps of training or of Langevin sampling a stage takes, if it does not stop early."""
    settings, stage = run.settings, run.stages[name]
    resplit = isinstance(run, Variant) and settings.data != run.parent.settings.data  # each split takes seconds
    sizes = {} if resplit else _sizes(**dict(settings.data))
    exact, langevin = settings.exact, settings.langevin
    # system -> its steps for a post, and its own limit on the posts
    samplers = {system: (exact.chains * steps, exact.curve_posts) for system, steps in curve_of(settings).items()}
    samplers["raucg-exact"] = exact.chains * exact.steps, exact.posts
    samplers["raucg-langevin"] = langevin.chains * langevin.steps, 0
    if system_of(name) in samplers:
        each, most = samplers[system_of(name)]
        posts = min(filter(None, (most, settings.raucg.posts, sizes.get("posts"))), default=0)
        return f", {posts * each:,} Langevin steps" if posts else f", {each:,} Langevin steps a post"
    if not (plan := _plan(run, name)):
        return ""
    study = "raucg" if "/raucg/" in name else "hippro"
    on_pairs = any(need.endswith("rejected") for need in stage.needs)
    limit = settings.hippro.preference_rows if on_pairs else settings.hippro.train_rows
    limit *= study == "hippro" and not name.startswith("judge")
    if not (rows := getattr(plan, "examples", 0) or min(filter(None, (limit, sizes.get(study))), default=0)):
        return f", {plan.epochs:g} epochs"
    rows = rows * (3 if name.endswith("explain") else 1) + getattr(plan, "failures", 0)  # three questions a post
    trials = sum(len({*attrgetter(read)(settings)}) for read in stage.reads if read.endswith(".rate_factors"))
    trials *= "hippro.rate_seed" not in stage.reads or settings.hippro.rate_seed < 0
    return f", roughly {max(trials, 1) * math.ceil(plan.epochs * rows / plan.batch_size):,} steps"


def _downloads(run: Run, models: Sequence[str]) -> list[str]:
    lines, total = [], 0.0
    for name in (name for name in models if not is_here(name)):
        if entry := catalogue().get(name):
            total += entry.download_gb
            gate = "; GATED: accept its terms on huggingface.co, and run `hf auth login`" * entry.gated
            lines.append(f"  {name}: {entry.download_gb:.1f} GB; {entry.licence}{gate}")
        else:
            lines.append(f"  {name}: not on this machine, and of unknown size and terms")
    pins = downloads.pins() if run.settings.data.source == "real" else {}
    if absent := [name for name in pins if not downloads.local_path(name).is_file()]:
        lines.append(f"  {len(absent)} of the corpora's {len(pins)} files, such as {absent[0]}")
    head = f"To download, now with `counterspeech download` or during the run: about {total:.1f} GB"
    return [head, *lines] if lines else ["Nothing to download."]


def describe(run: Run, numbers: Sequence[str], again: Sequence[str] = ()) -> str:
    """`again` names the stages that `--redo` would delete first."""
    lines, needs, shown = [], dict[str, float](), set[str]()
    listed = {run.locate(name) for number in numbers for name in made_by(run, number)}  # arms may share these
    for number in numbers:
        lines.append(notebooks()[number].stem)
        for name in (name for name in made_by(run, number) if name not in shown):  # several may make the checker
            shown.add(name)
            state, models = "to do" if name in again else _state(run, name), models_of(run, name)
            memory = _memory(run, name) if models and state == "to do" else None
            names = f" ({', '.join(model.split('/')[-1] for model in models)})" if models else ""
            steps = _steps(run, name) if state == "to do" else ""
            lines.append(f"  {name}: {state}{names}{steps}" + (f", about {memory:.0f} GB" if memory else ""))
            needs |= {name: memory} if memory else {}
        for arm in chosen_arms(run) if number == ABLATIONS else []:
            varied = arm.within(run)
            state = "to do" if arm.replies in again else _state(varied, arm.replies)
            own = [one for one in varied.stages if one in {arm.replies, *varied.below(arm.replies)} - varied.inherited]
            own = [one for one in own if state == "to do" and varied.todo(one) and varied.locate(one) not in listed]
            steps = "".join(_steps(varied, one) for one in own)
            listed.update(map(varied.locate, own))
            lines.append(
                f"  {arm.study}, arm {arm.name}: {state} ({varied.model_of(arm.replies).split('/')[-1]}){steps}"
            )
    lines += ["", *_downloads(run, needed_models(run, numbers))]
    if needs:
        most = max(needs, key=needs.__getitem__)
        lines.append(f"Memory: about {needs[most]:.0f} GB, for {most}. That is an estimate, in bf16; fp32 doubles it.")
    return "\n".join(lines)
