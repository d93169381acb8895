"""`respond`: a table of posts in, a table of drafts out. docs/drafting.md describes it."""

import gc
import shutil
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import astuple
from functools import partial
from pathlib import Path

import pandas as pd

from counterspeech import launch
from counterspeech.additions.sources import Source, read_knowledge
from counterspeech.data.downloads import cache_folder
from counterspeech.data.labels import ATTRIBUTES, LabelSets
from counterspeech.data.posts import own_words, plain
from counterspeech.data.table_columns import MAX_CHARACTERS
from counterspeech.data.tables import check_writable, describe_columns, set_aside, write_table
from counterspeech.drafting.long_posts import is_long, words_read
from counterspeech.drafting.request import (
    MOST_ALTERNATIVES,
    OURS,
    REPLIES,
    SYSTEMS,
    TONE,
    Posts,
    Request,
    make_request,
    read_posts,
    takes_knowledge,
    takes_tone,
)
from counterspeech.drafting.showing import REASONS
from counterspeech.errors import UserError
from counterspeech.files import digest, read_json
from counterspeech.models.endpoint import checked_url
from counterspeech.models.hub import catalogue, is_here
from counterspeech.runs.shipped import shipped_settings
from counterspeech.runs.store import Run, locked

COLUMNS = ["id", "hate_speech", "reply", "strategy", "emotion", "evidence", "source", "status", "system", "model"]
COLUMNS += ["attacked", "draft_note"]


def open_run(workdir: str | Path = "") -> Run:
    """The run in `workdir`, or else the shipped weights, with a folder in the user's cache for indexes and jobs."""
    return Run.saved(Path(workdir)) if workdir else Run("cpu", cache_folder() / "drafting", {"run.pretrained": True})


def shipped_models() -> set[str]:
    """The pretrained models under the shipped weights, which `respond` loads whatever the profile."""
    cpu = open_run().settings
    writers = {cpu.raucg.model, cpu.search.model, cpu.hippro.model, cpu.reverse.model, cpu.instruct.model}
    readers = {cpu.screen.model, cpu.guide.model, cpu.hippro.selector.model, cpu.checker.model}
    return writers | readers | {cpu.retrieval.encoder, cpu.drafting.names_model}


def _check_output(out: Path, inputs: Sequence[object]) -> None:
    check_writable(out)
    for given in inputs:
        if isinstance(given, str | Path) and out.exists() and Path(given).is_file() and out.samefile(given):
            raise UserError(f"The output would overwrite {given}. Name another file.")


def _labels(run: Run) -> LabelSets:
    """The strategies and emotions that the run's prefixes were trained on."""
    trained = run.locate("prefix-emotion") / "prefixes.json"
    return read_json(trained).get("labels", ATTRIBUTES) if trained.is_file() else ATTRIBUTES


def _model(run: Run, system: str) -> str:
    if system in OURS and SYSTEMS[system][0].startswith(("prefix", "tuned/", "large/")):
        return read_json(run.need(SYSTEMS[system][0], quiet=True) / "prefixes.json")["model"]
    return run.settings.flat()[REPLIES[system].model]


def _weights(run: Run, request: Request) -> dict[str, str]:
    """What tells the weights that the request needs from any others."""
    if any(name.startswith(("tuned/", "large/")) and not run.done(name) for name in request.needs):
        raise UserError(
            f"{request.system} has no weights here. Train it with `counterspeech run --profile cpu --pretrained "
            f"--systems {request.system}`, and give that run's folder as --workdir."
        )
    return {name: run.need(name, quiet=True).as_posix() + run.key(name) for name in request.needs}


def _output(request: Request, answers: pd.DataFrame, model: str, alternatives: int, cut: pd.Series) -> pd.DataFrame:
    """Our columns, then the input's others. One of those that has a name of ours is kept, as `input_<name>`."""
    places = range(2, alternatives + 1)
    ours = COLUMNS + [f"{name}_{place}" for name in ("reply", "evidence", "source") for place in places]
    kept = ["id", "hate_speech", *(TONE if takes_tone(request.system) else ())]
    table = set_aside(request.posts, [name for name in ours if name not in kept])
    answers = answers.reindex(columns=[name for name in ours if name not in ("id", "hate_speech", *TONE)])
    answers = answers.astype(object).fillna("").astype(str).assign(system=request.system, model=model)
    read = answers["status"].isin(["ok", "withheld"])
    parts = [answers["status"].map(REASONS).fillna(""), answers["draft_note"], cut.where(read, "")]
    answers["draft_note"] = [" ".join(filter(None, notes)) for notes in zip(*parts, strict=True)]
    table = table.assign(**answers)
    return table.reindex(columns=[*ours, *(name for name in table if name not in ours)], fill_value="")


def _cut(system: str, posts: pd.Series) -> pd.Series:
    """A note for each post that is longer than the writer reads."""
    most = words_read(system)
    long = posts.map(lambda post: system in OURS and is_long(plain(post[:MAX_CHARACTERS]), most))
    if long.any():
        warnings.warn(f"{long.sum()} post(s) are over {most} words. The writer reads only a part.", stacklevel=3)
    return long.map({True: f"The writer read only about {most} words of the post.", False: ""})


def _announce_downloads(names: Iterable[str]) -> None:
    if missing := [name for name in sorted(names) if name in catalogue() and not is_here(name)]:
        size = sum(catalogue()[name].download_gb for name in missing)
        print(f"This first use downloads {size:.1f} GB of models: {', '.join(missing)}.", file=sys.stderr, flush=True)


def _models(run: Run, request: Request, writer: str) -> set[str]:
    """The pretrained models that the request loads."""
    plans = {"screen": run.settings.screen, "guide": run.settings.guide, "checker": run.settings.checker}
    names = {plans[name].model for name in request.needs if name in plans}
    if request.screened:
        names |= {run.settings.drafting.names_model, shipped_settings()["checker"]["checker.model"]}
    return names | {writer}


def _check_writer(model: str) -> None:
    """Stop before any work if `instruct`'s model is neither on this machine nor to be downloaded."""
    from counterspeech.models.loading import check_model

    try:
        check_model(model)
    except UserError as error:
        raise UserError(f"instruct cannot write without {model}. {error} Or name a --model or an --endpoint.") from None


def _check_options(request: Request, alternatives: int, seed: int | None, model: str, *served: str) -> None:
    if not (isinstance(alternatives, int) and 1 <= alternatives <= MOST_ALTERNATIVES):
        raise UserError(f"--alternatives must be from 1 to {MOST_ALTERNATIVES}, but got {alternatives!r}.")
    if alternatives > 1 and not request.screened:
        raise UserError("A system gives one raw reply. For alternatives, use a method.")
    if not (seed is None or (isinstance(seed, int) and 0 <= seed < 2**32)):
        raise UserError(f"--seed must be a whole number from 0 to {2**32 - 1}, but got {seed!r}.")
    if (model or any(served)) and request.system != "instruct":
        raise UserError("--model and --endpoint choose the writer of the method instruct, and of no other.")
    if any(served) and (model or not all(served)):
        raise UserError("A served model needs both --endpoint and --endpoint-model, and no --model.")


def respond(
    posts: Posts,
    *,
    method: str = "",
    strategy: str = "",
    emotion: str = "",
    knowledge: Source = "",
    column: str = "",
    anyway: bool = False,
    system: str = "",
    workdir: str | Path = "",
    out: str | Path = "",
    alternatives: int = 1,
    seed: int | None = None,
    model: str = "",
    endpoint: str = "",
    endpoint_model: str = "",
    endpoint_max_tokens: int | None = None,
    endpoint_timeout: float | None = None,
) -> pd.DataFrame:
    """Draft a screened reply to each post of a file, a table or a list of texts. A person should check each one.

    `method` is `instruct` (the default), `hippro` or `raucg`; a `system` in its place gives raw replies.
    `knowledge` is `facts` (the default), a file, a table, `fact-checks` or `cmv`. With `anyway`, posts that seem kind
    or not English are answered too. `alternatives` is the number of drafts for each post, and another `seed` gives
    other drafts. `instruct` writes with another chat `model` if one is named, or with `endpoint_model` at `endpoint`.
    The table is also written to `out`, if that is given. The same call resumes an interrupted one.
    """
    if out:
        _check_output(Path(out), [posts, knowledge])
    has_knowledge = isinstance(knowledge, pd.DataFrame) or bool(knowledge)
    run = open_run(workdir)
    table = read_posts(posts, column)
    if isinstance(posts, str | Path):
        print(describe_columns(table), flush=True)
    request = make_request(table, method, system, strategy, emotion, has_knowledge, _labels(run))
    _check_options(request, alternatives, seed, model, endpoint, endpoint_model)
    settings, url = run.settings, checked_url(endpoint) if endpoint else ""
    source = knowledge if has_knowledge else "facts"
    debates = read_knowledge(source, settings.knowledge.posts_per_query) if takes_knowledge(request.system) else []
    if request.system == "instruct":
        run.borrow = True  # a run need not have trained a checker
    weights = _weights(run, request)
    writer = endpoint_model or model or _model(run, request.system)
    _announce_downloads(_models(run, request, "" if url else writer))
    if url:
        warnings.warn(f"The posts leave this machine: they are sent to {url}.", stacklevel=2)
    elif request.system == "instruct":
        _check_writer(writer)

    from counterspeech.drafting.drafter import Drafter
    from counterspeech.drafting.instruct import Instructor
    from counterspeech.models.chat import local_chat
    from counterspeech.models.generation import generate
    from counterspeech.models.served_chat import ServedChat

    gc.collect()  # some of the last call's models refer to themselves, and would pile up over many calls
    launch.return_freed_memory()
    if request.system == "instruct":
        limits = settings.llm.model_dump(include={"max_tokens", "timeout", "retries", "concurrency"})
        given = {"max_tokens": endpoint_max_tokens, "timeout": endpoint_timeout}
        limits |= {name: value for name, value in given.items() if value is not None}
        chat = (
            partial(ServedChat, url, writer, **limits)
            if url
            else partial(local_chat, writer, settings.instruct.eight_bit)
        )
        drafter: Drafter = Instructor(run, debates, chat)
    else:
        drafter = Drafter(run, request.system, debates)
    if has_knowledge:
        is_users = isinstance(knowledge, pd.DataFrame) or Path(knowledge).is_file()
        dropped = drafter.knowledge.dropped if is_users else ""
        warnings.warn(f"Knowledge: {drafter.knowledge.summary}.{dropped}", stacklevel=2)
    asked = request.posts.filter(["hate_speech", *TONE])
    asked["hate_speech"] = [post if len(post) > MAX_CHARACTERS else own_words(post) for post in asked["hate_speech"]]
    cut = _cut(request.system, asked["hate_speech"])
    seed = settings.seed if seed is None else seed
    job = [asked.to_dict("list"), request.system, request.screened, anyway, weights, settings.flat()]
    job += [alternatives, seed, writer, url]
    folder = run.folder / "jobs" / digest([*job, [astuple(debate) for debate in debates]])
    folder.parent.mkdir(parents=True, exist_ok=True)
    answer = partial(drafter.drafts, anyway=anyway, alternatives=alternatives) if request.screened else drafter.raw
    leads = launch.rank() == 0  # under a launcher the processes share the posts, and one of them writes
    with locked(folder.with_suffix(".lock"), "The same job") if leads else nullcontext():
        size = settings.drafting.batch_size
        answers = generate(answer, asked, folder, batch_size=size, seed=seed, label="drafting")
        table = _output(request, answers, writer, alternatives, cut)
        launch.barrier()
        if leads:
            if out:
                write_table(table, Path(out))
            shutil.rmtree(folder)
    return table.set_axis(posts.index) if isinstance(posts, pd.DataFrame) else table
