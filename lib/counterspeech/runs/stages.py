"""Every stage of a run: the notebook that makes it, the settings that it reads and the stages that it needs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, replace

from counterspeech.files import LABELLED_REPLIES, digest
from counterspeech.runs.baselines import BASELINES, Baseline, Tuned, baselines_of, own_model
from counterspeech.settings import Settings

RECORD = "stage.json"
FACTS = ("facts/facts.csv", "facts/charges.toml")
LABELS = tuple(f"labelled/{file}.csv.gz" for file in LABELLED_REPLIES["judge"])
CHECKERS_LABELS = tuple(f"labelled/{file}.csv.gz" for file in LABELLED_REPLIES["guide"])


@dataclass(frozen=True)
class Stage:
    """One artefact. Raise `version` whenever a change to the code changes what the stage makes.

    `reads` holds dotted names of settings or of whole sections. `weights` marks trained weights, which may ship.
    `together` marks work that all processes of a launch share; other stages are made by whichever comes first.
    For replies, `model` is the setting that names their model. For a further model in a role, it is that name itself.
    `slow` marks replies that take a CPU hours. They are made only if their system is named, or `run.slow` is set.
    `sources` are files under `data/` that it reads. An `interim` stage is made only to make another from.
    `in_cell` marks a recipe that is a cell of the stage's notebook, so that only the whole notebook can make it.
    """

    name: str
    notebook: str
    reads: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    version: int = 1
    weights: bool = False
    together: bool = False
    model: str = ""
    slow: bool = False
    sources: tuple[str, ...] = ()
    interim: bool = False
    in_cell: bool = False


def covers(reads: Iterable[str], setting: str) -> bool:
    """Whether one of `reads` is the setting, or a section that holds it."""
    return any(f"{setting}.".startswith(f"{read}.") for read in reads)


def _trained(
    name: str, notebook: str, reads: tuple[str, ...], needs: tuple[str, ...] = (), sources: tuple[str, ...] = ()
) -> Stage:
    return Stage(name, notebook, ("seed", "data", *reads), needs, weights=True, together=True, sources=sources)


def file_name(system: str) -> str:
    """A system such as `chat-zero:gpt-4` in a path: Windows allows no colon there."""
    return system.replace(":", "@")


def system_of(stage: str) -> str:
    return stage.split("/")[-1].replace("@", ":")


def study_of(stage: str) -> str:
    return stage.split("/")[1]


ATTRIBUTES = ("strategy", "emotion", "target")
# judge -> the classifier that it is part of
CARDS = {"sroc": "sroc", **dict.fromkeys(ATTRIBUTES, "attributes"), "toxicity": "toxicity", "grammar": "grammar"}
JUDGES = CARDS | {"sound": "sound", "specific": "sound"}
JUDGE_STAGES = tuple(dict.fromkeys(f"judge-{name}" for name in JUDGES.values()))
SCORING = (
    *(f"metrics.{name}_model" for name in ("bertscore", "cosim", "likelihood", "toxicity")),
    *("metrics.bertscore_layer", "metrics.toxicity_label", "llm.endpoint", "llm.model", "llm.max_tokens"),
)
# study -> the controls that notebook 10 adds to its systems
CONTROLS = {"raucg": ("human", "copy-post", "copy-evidence", "constant"), "hippro": ("human", "copy-post", "constant")}
_PREFIXES = (
    *("hippro.model", "hippro.prefix_tokens", "hippro.hierarchy", "hippro.encoder_prefix"),
    *("hippro.max_input_tokens", "hippro.max_reply_tokens"),
)
_RATES, _TUNING = ("hippro.rate_factors", "hippro.rate_seed"), "baselines.rate_factors"
_LONGEST = "baselines.max_reply_tokens"
_HIPPRO_REPLIES = ("data", "hippro.test_rows", "hippro.generation")
_DECODING = ("seed", "data", "retrieval", "raucg", "energy", "langevin", "speed.posts")
# system -> the prefixes that it decodes with. `strategy-only` is a control, which is never told the emotion.
PREFIXED = {"strategy-only": "prefix-strategy", "hipo": "prefix-emotion", "hippro": "prefix-orpo"}
# a stage of `hippro` -> its counterpart for `hippro-large`, in the order that they are made
LARGE = {name: f"large/{name}" for name in ("prefix-strategy", "prefix-emotion", "rejected", "prefix-orpo")}
LARGE["replies/hippro/hippro"] = "replies/hippro/hippro-large"
# study -> what sets its test posts, and the rules that its baselines decode by
_ASKED = {"raucg": ("raucg.posts", "baselines.generation"), "hippro": ("hippro.test_rows", "hippro.generation")}
_ROWS = "hippro.train_rows"
_EXAMPLES = {
    "zero": (),
    "few": (_ROWS, "baselines.examples"),
    "retrieval": (_ROWS, "baselines.examples", "retrieval.encoder"),
}
_ASKING = ("baselines.force_length", "baselines.wordings", "baselines.dev_rows")


def _baseline(study: str, system: str, model: str, reads: tuple[str, ...] = (), needs: tuple[str, ...] = ()) -> Stage:
    reads = ("seed", "data", *_ASKED[study], "baselines.ban_echo", *reads)
    return Stage(f"replies/{study}/{file_name(system)}", "08", reads, needs, together=True, model=model)


def _declared(baseline: Baseline) -> list[Stage]:
    """The baseline's stages. A model that only the declaration names counts in their keys, as a setting would."""
    study, name, model, listed = baseline.study, baseline.name, baseline.model, baseline.listed_in
    version = int(digest(astuple(baseline)), 16) if own_model(baseline) else 1
    ways = ("baselines.ways",) if study == "raucg" else ()
    if isinstance(baseline, Tuned):
        sizes = (_LONGEST, _ROWS) if study == "hippro" else ()
        weights = _trained(f"tuned/{study}/{file_name(name)}", "08", (baseline.plan, _TUNING, *sizes, *listed))
        replies = _baseline(study, name, model or f"{baseline.plan}.model", ways, (weights.name,))
        return [replace(weights, model=model, version=version), replies]
    named = listed or (() if own_model(baseline) else (model,))
    prompt = ("raucg.prompt", *ways) if study == "raucg" else (*_ASKING, *_EXAMPLES[baseline.shots])
    replies = _baseline(study, name, model, (*named, *prompt))
    if baseline.as_raucg:
        lengths = ("raucg.posts", "langevin.length", "baselines.generation.batch_size")
        replies = replace(replies, reads=("seed", "data", *lengths, *named, *prompt))
    return [replace(replies, version=version)]


def _baselines() -> Iterator[Stage]:
    yield from (stage for baseline in BASELINES for stage in _declared(baseline))
    for study in _ASKED:
        rows = (_ROWS,) if study == "hippro" else ()
        yield (vae := _trained(f"tuned/{study}/gps-vae", "08", ("baselines.gps.vae", *rows)))
        matching = ("baselines.gps.selection", _TUNING, "retrieval.encoder", *rows)
        yield (choice := _trained(f"tuned/{study}/gps-select", "08", matching))
        yield _baseline(study, "gps", "retrieval.encoder", ("baselines.gps", *rows), (vae.name, choice.name))
    yield (first := _trained("tuned/hippro/coarl-explain", "08", ("baselines.coarl.explain", _ROWS)))
    answering = ("baselines.coarl.answer", _TUNING, _LONGEST, _ROWS)
    yield (second := _trained("tuned/hippro/coarl-answer", "08", answering, (first.name,)))
    rewarded = ("baselines.coarl.reinforce", "retrieval.encoder", _ROWS)
    yield (third := _trained("tuned/hippro/coarl", "08", rewarded, (second.name, "guide", "screen")))
    yield _baseline("hippro", "coarl", "baselines.coarl.explain.model", needs=(third.name,))
    yield (dpo := _trained("tuned/hippro/hipo-dpo", "08", ("hippro.dpo", *_RATES), ("prefix-emotion", "rejected")))
    yield _baseline("hippro", "hipo-dpo", "hippro.model", needs=(dpo.name,))
    for study, (posts, _) in _ASKED.items():
        stage = _baseline(study, "instruct", "instruct.model", needs=("checker", "selector", "screen"))
        reads = ("seed", "data", posts, "instruct", "retrieval.encoder")
        yield replace(stage, reads=reads, slow=True, sources=FACTS, in_cell=True)


def added_stage(
    study: str, system: str, reads: tuple[str, ...] = (), needs: tuple[str, ...] = (), version: int = 1
) -> Stage:
    """The replies of a control, or of a user's system, which notebook 10 adds to a study."""
    reads = ("data", _ASKED[study][0], *reads)
    return Stage(f"replies/{study}/{system}", "10", reads, needs, version, together=True, in_cell=True)


def _search(system: str, reads: tuple[str, ...], needs: tuple[str, ...]) -> Stage:
    reads = ("raucg.prompt", "raucg.posts", "search", *reads)
    return Stage(f"replies/raucg/{system}", "08", reads, needs, together=True, model="search.model")


def _sampler(system: str, *sizes: str, slow: bool = False) -> Stage:
    own = (f"langevin.{name}" for name in ("step_size", "length", "chains", "batch_size", *sizes))
    name, reads = f"replies/raucg/{file_name(system)}", ("seed", "raucg.model", "raucg.prompt", "energy", *own)
    return Stage(name, "05", reads, ("evidence", "guide", "reverse"), together=True, model="raucg.model", slow=slow)


def _hippro() -> Iterator[Stage]:
    """The paper's method, from its first prefix to its replies."""
    yield _trained("prefix-strategy", "07", (*_PREFIXES, _ROWS, "hippro.strategy", *_RATES))
    reads = (_ROWS, "hippro.pair_rows", "hippro.stack", "hippro.emotion", *_RATES)
    yield _trained("prefix-emotion", "07", reads, ("prefix-strategy",))
    pairs = ("data", "hippro.preference_rows", "hippro.orpo.dev_examples")
    yield Stage("rejected", "07", pairs, ("prefix-emotion",), together=True, interim=True)
    yield _trained("prefix-orpo", "07", ("hippro.orpo", "hippro.epsilon", *_RATES), ("prefix-emotion", "rejected"))
    for system, weights in PREFIXED.items():
        yield Stage(f"replies/hippro/{system}", "07", _HIPPRO_REPLIES, (weights,), together=True, model="hippro.model")


def _on_large_model(stage: Stage) -> Stage:
    model = {"hippro.model": "hippro.large_model"}
    reads, needs = tuple(model.get(read, read) for read in stage.reads), tuple(LARGE[need] for need in stage.needs)
    stage = replace(stage, name=LARGE[stage.name], reads=reads, needs=needs)
    return replace(stage, model=model[stage.model], slow=True) if stage.model else stage


def curve_of(settings: Settings) -> dict[str, int]:
    """The systems that show `raucg-langevin`'s quality against its steps, and the steps of each."""
    return {f"raucg-langevin:{steps}-steps": steps for steps in settings.langevin.curve}


def on_curve(system: str) -> bool:
    """Whether `curve_of` gives this name, under any settings."""
    return bool(re.fullmatch(r"raucg-langevin:\d+-steps", system))


def stages_of(settings: Settings) -> dict[str, Stage]:
    """`STAGES`, and those of the further models that the settings list for a role."""
    more = [stage for baseline in baselines_of(settings).values() for stage in _declared(baseline)]
    more += [_sampler(system, "curve_posts", slow=True) for system in curve_of(settings)]
    if settings.hippro.recheck.soundness:
        chosen = STAGES["replies/hippro/hippro-select"]
        more.append(replace(chosen, reads=(*chosen.reads, "hippro.recheck"), needs=(*chosen.needs, "checker")))
    if settings.retrieval.min_sound:
        more.append(replace(STAGES["evidence"], needs=("index", "checker")))
    return STAGES | {stage.name: stage for stage in more}


STAGES = {
    stage.name: stage
    for stage in [
        _trained("screen", "01", ("screen",)),
        Stage("repository", "01", ("data", "knowledge"), ("screen",)),
        _trained("stance", "02", ("stance",)),
        Stage("index", "03", ("retrieval.encoder", "retrieval.hostile_only"), ("repository", "stance")),
        Stage("evidence", "03", ("data", "retrieval", "raucg.prompt", "raucg.posts"), ("index",), together=True),
        Stage(
            "hit-rate",
            "03",
            ("hit_rate", "retrieval.alpha", "retrieval.beta", "retrieval.k1"),
            ("index",),
            in_cell=True,
        ),
        _trained("guide", "04", ("guide",)),
        _trained("reverse", "05", ("reverse",), ("repository",)),
        _sampler("raucg-langevin", "steps", "posts"),
        _search("raucg-search", ("raucg.batch_size",), ("evidence", "guide", "screen")),
        replace(
            _search("raucg-large", ("data", "large"), ("guide", "screen")),
            model="large.model",
            slow=True,
            sources=FACTS,
        ),
        _search("writer-plain", ("data", "raucg.batch_size"), ("screen",)),
        _search("writer-evidence", ("raucg.batch_size",), ("evidence", "guide", "screen")),
        *_hippro(),
        _trained("selector", "08", ("hippro.selector", _ROWS)),
        Stage(
            "replies/hippro/hippro-select",
            "08",
            ("seed", *_HIPPRO_REPLIES, "hippro.select", "retrieval.encoder"),
            ("prefix-orpo", "selector", "screen"),
            together=True,
            model="hippro.model",
        ),
        *(_on_large_model(stage) for stage in _hippro() if stage.name in LARGE),
        *_baselines(),
        _trained("judge-attributes", "09", ("judges.attributes",)),
        _trained("judge-sound", "09", ("judges.sound",), sources=LABELS),
        *(
            replace(_trained(f"judge-{name}", "09", (f"judges.{name}",)), version=2)
            for name in ("sroc", "toxicity", "grammar")
        ),
        *(
            Stage(f"card-{judge}", "09", ("seed", "data", "judges.test_examples"), (f"judge-{name}",))
            for judge, name in CARDS.items()
        ),
        Stage(
            "sroc-checks", "09", ("seed", "data", "judges.test_examples"), ("judge-sroc",), version=2, sources=LABELS
        ),
        _trained("checker", "09", ("checker",), sources=CHECKERS_LABELS),
        Stage("sound-checks", "09", ("seed", "data", "judges.checked_posts"), ("judge-sound",), sources=LABELS),
        Stage("checker-checks", "09", ("seed", "data", "judges.checked_posts"), ("checker",), sources=LABELS),
        *(Stage(f"rated-{name}", "09", ("data",), (f"judge-{name}",)) for name in ("sound", "sroc")),
        Stage("rated-others", "09", ("data", *SCORING), ("judge-attributes", "judge-toxicity", "judge-grammar")),
        Stage("rated-llm", "09", ("seed", "data", "metrics.llm_rows", "llm.endpoint", "llm.model", "llm.max_tokens")),
        Stage(
            "trust", "09", ("seed", "data", "metrics.control_posts", "run.metrics", *SCORING), JUDGE_STAGES, version=2
        ),
        Stage("evidence-toxicity", "10", SCORING, ("evidence", "judge-toxicity"), in_cell=True),
        Stage("speed", "13", (*_DECODING, "speed.plain_steps"), ("index", "guide", "reverse"), version=2, in_cell=True),
        Stage(
            "hippro-speed",
            "13",
            ("data", "hippro.emotion.batch_size", "hippro.generation", "speed.rows", "speed.padded_tokens"),
            ("prefix-orpo",),
            version=2,
            in_cell=True,
        ),
        Stage("scaling", "13", ("data", "retrieval", "speed.posts", "speed.comments"), ("stance",), in_cell=True),
    ]
}
