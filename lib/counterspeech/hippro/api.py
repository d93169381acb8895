"""HiPPrO as one object, for use outside a run. docs/hippro.md has examples."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pandas as pd

from counterspeech.data.labels import labels_in, standard
from counterspeech.data.splits import DEV_SHARE, first_rows
from counterspeech.data.table_columns import cell_text
from counterspeech.data.tables import name_columns, read_table
from counterspeech.data.text import text_key
from counterspeech.errors import UserError, unknown
from counterspeech.files import PRETRAINED
from counterspeech.hippro.replying import replier
from counterspeech.hippro.training import new_prefix, stacked_prefix, train_prefix
from counterspeech.models.generation import answers_of, read_rows
from counterspeech.models.prefixes import DESCRIPTION, WEIGHTS, Prefixed
from counterspeech.settings import load_settings

COLUMNS = ["hate_speech", "reference", "strategy", "emotion"]
# The settings that `HiPPrO.train` reads. A name that ends in a dot is a whole section.
OVERRIDABLE = (
    "seed",
    "hippro.prefix_tokens",
    "hippro.hierarchy",
    "hippro.stack",
    "hippro.encoder_prefix",
    "hippro.max_input_tokens",
    "hippro.max_reply_tokens",
    "hippro.preference_rows",
    "hippro.epsilon",
    "hippro.strategy.",
    "hippro.emotion.",
    "hippro.orpo.",
)


class HiPPrO:
    """A T5 with trained prefixes, in `model`. It decodes by the rules in `generation`, which are the cpu profile's."""

    def __init__(self, model: Prefixed) -> None:
        self.model = model
        self.generation = load_settings("cpu").hippro.generation

    @classmethod
    def from_pretrained(cls, folder: str | Path | None = None) -> Self:
        """The prefixes that `save_pretrained` or a run left in `folder`. With none, the published system `hippro`."""
        path = PRETRAINED / "prefix-orpo" if folder is None else Path(folder).expanduser()
        for name in (DESCRIPTION, WEIGHTS):
            if not (path / name).is_file():
                raise UserError(f"There is no {path / name}. Give a folder that save_pretrained wrote, or none.")
        return cls(Prefixed.load(path))

    def save_pretrained(self, folder: str | Path) -> None:
        """Write the prefixes' two files in `folder`. Its other files stay as they are."""
        try:
            self.model.save(Path(folder).expanduser())
        except OSError as error:
            raise UserError(f"Cannot save in {folder} ({error.strerror}). Choose another folder.") from error

    def generate(
        self, post: str | Iterable[str], *, strategy: str | Iterable[str] = "", emotion: str | Iterable[str] = ""
    ) -> str | list[str]:
        """The greedy reply to a post, or a list of replies to several. Give one label for all, or one for each."""
        posts = list(post) if pd.api.types.is_list_like(post) else [post]
        if not all(isinstance(text, str) and text.strip() for text in posts):
            raise UserError("Each post must be a text that is not empty.")
        asked = pd.DataFrame({"hate_speech": posts})
        for name, given in {"strategy": strategy, "emotion": emotion}.items():
            labels = list(given) if pd.api.types.is_list_like(given) else [given] * len(posts)
            if len(labels) != len(posts):
                raise UserError(f"Give one {name}, or one for each of the {len(posts)} post(s), not {len(labels)}.")
            asked[name] = [cell_text(label) for label in labels]
        system, size = replier(self.model, self.generation), self.generation.batch_size
        replies: list[str] = []
        for start in range(0, len(asked), size):
            replies += [answer["reply"] for answer in answers_of(system, asked.iloc[start : start + size])]
        return replies[0] if isinstance(post, str) else replies

    @classmethod
    def train(
        cls,
        pairs: pd.DataFrame | str | Path,
        model: str | Path | None = None,
        *,
        columns: Mapping[str, str] | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> Self:
        """Train new prefixes for the T5 `model`, in the paper's three steps. The defaults are the cpu profile's.

        `pairs` has the `COLUMNS`, and `columns` maps any of those names to the header that stands for it.
        """
        from counterspeech.hippro.orpo_trainer import train_orpo, write_rejected  # trl takes seconds to import

        changes = dict(overrides or {})
        for name in changes:
            if not name.startswith(OVERRIDABLE):
                raise UserError(f"HiPPrO.train does not read {name}. It reads only: {' '.join(OVERRIDABLE)}")
        if model is not None:
            changes["hippro.model"] = str(model)
        settings = load_settings("cpu", changes)
        plan, seed, rows = settings.hippro, settings.seed, _read_pairs(pairs, columns or {})
        labels = {name: labels_in(name, rows[name]) for name in ("strategy", "emotion")}
        train, dev = _split(rows.assign(**{name: standard(name, rows[name], labels) for name in labels}))
        sizes = plan.prefix_tokens, plan.max_input_tokens, plan.max_reply_tokens
        shape = plan.model_dump(include={"hierarchy", "encoder_prefix"})
        with TemporaryDirectory() as scratch:
            strategy, emotion, rejected, orpo = (Path(scratch, name) for name in ("1a", "1b", "rejected", "2"))
            prefixed = new_prefix(plan.model, *sizes, train, seed, labels=labels, **shape)
            train_prefix(prefixed, train, dev, plan.strategy, seed, strategy)
            prefixed = stacked_prefix(strategy, plan.stack)
            train_prefix(prefixed, train, dev, plan.emotion, seed, emotion)
            prefixed = Prefixed.load(emotion)
            answered = first_rows(train, plan.preference_rows), dev.head(plan.orpo.dev_examples)
            write_rejected(prefixed, *answered, rejected)
            train_orpo(prefixed, read_rows(rejected), plan.epsilon, plan.orpo, seed, orpo)
            return cls.from_pretrained(orpo)  # rounded as they are when saved, so that saving changes no reply


def _read_pairs(pairs: pd.DataFrame | str | Path, columns: Mapping[str, str]) -> pd.DataFrame:
    """A row for each reference, with the `COLUMNS` and its `split`, which may be empty."""
    for name in columns:
        if name not in (*COLUMNS, "split"):
            raise unknown("key of columns", name, [*COLUMNS, "split"])
    options: dict[str, Any] = {"chosen": columns, "option": 'columns={{"{name}": "{header}"}}'}
    if isinstance(pairs, pd.DataFrame):
        rows = name_columns(pairs, COLUMNS, ["split"], **options)
    elif isinstance(pairs, str | Path):
        rows = read_table(Path(pairs).expanduser(), COLUMNS, ["split"], **options)
    else:
        raise UserError(f"The pairs must be a DataFrame or a file's path, not a {type(pairs).__name__}.")
    rows = rows.reindex(columns=[*COLUMNS, "split"], fill_value="").explode("reference")
    for name in COLUMNS:
        if len(empty := rows.index[rows[name] == ""]):
            raise UserError(f"Pair {empty[0] + 1} has no {columns.get(name, name)}. Fill it in or remove the row.")
    return rows.assign(split=standard("split", rows["split"]))


def _split(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For training, and for development. Both are in the order of the posts' hashes, so the first rows are a sample."""
    rows = rows[rows["split"] != "test"]
    rows = rows.assign(post=rows["hate_speech"].map(text_key)).sort_values("post", kind="stable", ignore_index=True)
    held = rows.loc[rows["split"] == "dev", "post"]
    if held.empty:
        posts = rows["post"].drop_duplicates()
        held = posts.head(math.ceil(DEV_SHARE * len(posts)))
    is_dev = rows["post"].isin(held)
    if is_dev.all():
        raise UserError("Training needs at least two different posts: one to learn from, and one for development.")
    return rows[~is_dev], rows[is_dev]
