"""The prompted and the tuned baselines, each declared once. Their stages, recipes and rows follow from this list."""

from dataclasses import dataclass, replace
from pathlib import PurePath

from counterspeech.errors import UserError
from counterspeech.settings import Settings

WAYS = ("greedy", "beam", "topk", "topp")
SHOTS = ("zero", "few", "retrieval")


@dataclass(frozen=True)
class Prompted:
    """A model that is not trained. RAUCG's study varies its way of decoding, and HiPPrO's the examples that it sees."""

    study: str
    name: str
    model: str  # a model, or the setting that names one
    way: str = "greedy"
    shots: str = "zero"
    as_raucg: bool = False  # it writes as RAUCG does, with its length and no ban, and not by `baselines.generation`
    served: bool = False  # it is behind `baselines.chat.endpoint`
    listed_in: tuple[str, ...] = ()  # the settings that brought it into the run


@dataclass(frozen=True)
class Tuned:
    """A model with an adapter or a flat prefix, which learns people's replies."""

    study: str
    name: str
    plan: str  # the section of the settings that it trains by
    model: str = ""  # one in place of the plan's
    listed_in: tuple[str, ...] = ()


Baseline = Prompted | Tuned
CHATS = [Prompted("hippro", f"chat-{shots}", "baselines.chat.model", shots=shots) for shots in SHOTS]
CAUSAL_PREFIX = Tuned("hippro", "prefix-causal", "baselines.prefix_causal")
BASELINES: list[Baseline] = [
    *(
        Prompted("raucg", f"{family}-{way}", f"baselines.{family}_model", way=way, as_raucg=family == "gpt2")
        for way in WAYS
        for family in ("gpt2", "t0")
    ),
    *(Prompted("hippro", f"flan-{shots}", "baselines.flan_model", shots=shots) for shots in SHOTS),
    *CHATS,
    Tuned("raucg", "gpt2-ft", "baselines.gpt2_ft"),
    Tuned("raucg", "dialogpt-ft", "baselines.dialogpt_ft"),
    Tuned("hippro", "dialogpt-ft", "baselines.dialogpt_ft"),
    Tuned("hippro", "prefix-t5", "baselines.prefix_t5"),
    Tuned("hippro", "prefix-bart", "baselines.prefix_bart"),
    CAUSAL_PREFIX,
]


def _name_on(role: Baseline, model: str) -> str:
    return f"{role.name}:{PurePath(model).name.lower()}"


def baselines_of(settings: Settings) -> dict[tuple[str, str], Baseline]:
    """`BASELINES`, and their roles on the further models that the settings list, by study and name."""
    plans, every = settings.baselines, list(BASELINES)
    here, served = (
        ("baselines.chat.more_models",),
        ("baselines.chat.endpoint", "baselines.chat.served", "llm.max_tokens"),
    )
    for models, listed_in in ((plans.chat.more_models, here), (plans.chat.served, served)):
        for model in models:
            changes = {"model": model, "served": listed_in == served, "listed_in": listed_in}
            every += [replace(chat, name=_name_on(chat, model), **changes) for chat in CHATS]  # type: ignore[arg-type]
    for model in plans.more_causal_models:
        name = _name_on(CAUSAL_PREFIX, model)
        every.append(replace(CAUSAL_PREFIX, name=name, model=model, listed_in=("baselines.more_causal_models",)))
    found = {(baseline.study, baseline.name): baseline for baseline in every}
    if len(found) < len(every):
        raise UserError("Two of the baselines' further models have the same name after their last slash. Drop one.")
    return found


def baseline_named(settings: Settings, study: str, name: str) -> Baseline | None:
    """Only a name such as `chat-zero:model` is sought in the settings, so they are no part of the others' recipes."""
    every = baselines_of(settings).values() if ":" in name else BASELINES
    return next((baseline for baseline in every if (baseline.study, baseline.name) == (study, name)), None)


def own_model(baseline: Baseline) -> str:
    """The model that a declaration names itself, and no setting does. Otherwise nothing."""
    return "" if baseline.listed_in or baseline.model.startswith("baselines.") else baseline.model
