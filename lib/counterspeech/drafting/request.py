"""What the user asked for, checked before any model loads."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from counterspeech.data.labels import ATTRIBUTES, LabelSets, labels_in, standard, unknown_labels
from counterspeech.data.tables import name_columns, read_table, set_aside
from counterspeech.errors import UserError, unknown
from counterspeech.files import PRETRAINED
from counterspeech.runs.baselines import BASELINES
from counterspeech.runs.stages import STAGES, study_of, system_of

# method -> the system that proposes its candidates
METHODS = {"instruct": "instruct", "hippro": "hippro-select", "raucg": "raucg-search"}
# system -> the stage of its replies in a run. For one that is in both tables, RAUCG's sorts last, and stands.
REPLIES = {system_of(name): STAGES[name] for name in sorted(STAGES) if name.startswith("replies/")}
# system -> the trained stages that it needs. Evidence for a user's posts is found anew, which takes the screen.
SYSTEMS = {
    system: tuple(dict.fromkeys("screen" if need == "evidence" else need for need in stage.needs))
    for system, stage in REPLIES.items()
}
# The papers' methods and our additions: all but the baselines.
OURS = SYSTEMS.keys() - {"gps", "coarl", *(baseline.name for baseline in BASELINES)}
# The checker that refuses drafts is the shipped one in any run, as `screening.MIN_SOUND` suits no other.
CHECKER = PRETRAINED / "checker"
MOST_ALTERNATIVES = 8
TONE = ("strategy", "emotion")
DEFAULT_STRATEGY = "denouncing"
# For each strategy, an emotion that many of its training replies have.
DEFAULT_EMOTION = {"informative": "joy", "denouncing": "disgust", "positive": "joy", "questioning": "surprise"}
Posts: TypeAlias = pd.DataFrame | str | Path | Sequence[str]


@dataclass(frozen=True)
class Request:
    """`posts` has every input column. Where the system takes a tone, each row has a `strategy` and an `emotion`."""

    posts: pd.DataFrame
    system: str
    screened: bool

    @property
    def needs(self) -> tuple[str, ...]:
        screens = ("screen", "guide") if self.screened and self.system != "instruct" else ()
        return tuple(dict.fromkeys([*SYSTEMS[self.system], *screens]))


def takes_tone(system: str) -> bool:
    return system == "instruct" or study_of(REPLIES[system].name) == "hippro"


def takes_knowledge(system: str) -> bool:
    return system in ("instruct", "raucg-search", "raucg-langevin", "writer-evidence")


def read_posts(posts: Posts, column: str = "") -> pd.DataFrame:
    """A file, a table or a list of texts, with `hate_speech` and `id`. An overlong post is kept, to get its status."""
    chosen = {"hate_speech": column.removeprefix("hate_speech=")} if column else {}
    options: dict[str, Any] = {"chosen": chosen, "unlimited": ["hate_speech"], "option": "--column {header}"}
    if isinstance(posts, str | Path):
        table = read_table(Path(posts), ["hate_speech"], ["id", *TONE], **options)
    else:
        frame = posts if isinstance(posts, pd.DataFrame) else pd.DataFrame({"hate_speech": list(posts)})
        table = name_columns(frame, ["hate_speech"], ["id", *TONE], **options)
    return table if "id" in table else table.assign(id=(table.index + 1).astype(str))


def _named(kind: str, name: str, valid: Sequence[str]) -> str:
    if (plain := name.strip().lower()) not in valid:
        raise UserError(f"{unknown(kind, name, valid)} It must be one of: {', '.join(valid)}.")
    return plain


def _default(usual: str | None, valid: Sequence[str]) -> str:
    return usual if usual and usual in valid else valid[0]


def make_request(
    posts: pd.DataFrame,
    method: str,
    system: str,
    strategy: str,
    emotion: str,
    has_knowledge: bool,
    labels: LabelSets = ATTRIBUTES,
) -> Request:
    """A row's own strategy and emotion come first; `strategy` and `emotion` fill the gaps."""
    if method and system:
        raise UserError("Give a method, for screened drafts, or a system, for raw replies, but not both.")
    if (method or system).strip().lower() == "grounded":
        raise UserError("grounded is retired. For drafts that draw on evidence, use `respond --knowledge K`.")
    given = {name: standard(name, [value], labels)[0] for name, value in zip(TONE, (strategy, emotion), strict=True)}
    for name in TONE:
        if others := unknown_labels(name, posts.get(name, []), labels):
            labels_in(name, others if len(others) == 1 else [])  # refuses a slip in one of ours
            warnings.warn(
                f"The {name} column has labels of its own, such as {others[0]!r}, so it sets no tone.", stacklevel=2
            )
            posts = set_aside(posts, [name])
    blank = [""] * len(posts)
    tone = {name: [label or given[name] for label in standard(name, posts.get(name, blank), labels)] for name in TONE}
    if system:
        chosen = _named("system", system, list(SYSTEMS))
    else:
        chosen = METHODS[_named("method", method or "instruct", list(METHODS))]
    if has_knowledge and not takes_knowledge(chosen):
        raise UserError(f"{method or system} reads no knowledge of yours. Leave it out, or use instruct or raucg.")
    if takes_tone(chosen):
        strategies = [label or _default(DEFAULT_STRATEGY, labels["strategy"]) for label in tone["strategy"]]
        usual = [_default(DEFAULT_EMOTION.get(strategy), labels["emotion"]) for strategy in strategies]
        emotions = [label or default for label, default in zip(tone["emotion"], usual, strict=True)]
        posts = posts.assign(strategy=strategies, emotion=emotions)
    elif any(given.values()):
        raise UserError(f"{method or system} has no strategy or emotion. Leave them out, or use the method instruct.")
    return Request(posts, chosen, screened=not system)
