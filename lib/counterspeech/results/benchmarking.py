"""Anyone's system on a study's posts, beside the published systems or a run's. docs/extending.md describes it."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pandas as pd

from counterspeech.data.corpora import Corpora
from counterspeech.data.splits import SPLITS
from counterspeech.data.tables import set_aside
from counterspeech.data.text import text_key
from counterspeech.errors import UserError, unknown
from counterspeech.evaluation import provenance
from counterspeech.evaluation.metrics import OF_A_REPLY, OF_A_SYSTEM, WITHOUT_CORPORA
from counterspeech.evaluation.scoring import COLUMN_OPTION, Scorer, read_replies
from counterspeech.models.generation import System, answers_of
from counterspeech.results import citing
from counterspeech.results.leaderboard import Leaderboard
from counterspeech.results.store import DIGITS, METRICS, STUDIES, YOURS, Results
from counterspeech.results.tables import comparison_table, grid, with_interval
from counterspeech.results.user_scores import (
    check_spellings,
    choose_columns,
    describe_work,
    gaps_as_empty,
    systems_of,
)
from counterspeech.runs.store import Run

PUBLISHED = "published"
SCORED_SPLITS = ("test", "dev")
# study -> what its systems may read
READS = {"raucg": ["id", "hate_speech"], "hippro": ["id", "hate_speech", "strategy", "emotion"]}
_corpora = cache(Corpora)


def corpora_of(source: str | Path) -> Corpora:
    """The corpora behind the published results, or behind a run folder's."""
    return _corpora("real") if source == PUBLISHED else Corpora(**dict(Run.saved(Path(source)).settings.data))


def requests(corpora: Corpora, study: str, split: str = "test") -> pd.DataFrame:
    """A study's posts with their references and targets."""
    for kind, name, valid in (("study", study, READS), ("split", split, SPLITS)):
        if name not in valid:
            raise unknown(kind, name, valid)
    return corpora.raucg_posts(split) if study == "raucg" else corpora.hippro_posts(split)


def posts(study: str, split: str = "test", *, workdir: str | Path = "") -> pd.DataFrame:
    """A study's posts, with `id` and what a system may read: of the public corpora, or of the run in `workdir`.

    The training posts have a row for each `reference`.
    """
    rows = requests(corpora_of(workdir or PUBLISHED), study, split)
    if split == "train":
        return rows[[*READS[study], "reference"]].explode("reference", ignore_index=True)
    return rows[READS[study]]


def _some(values: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(values))
    return ", ".join(repr(value[:40]) for value in distinct[:3]) + (", ..." if len(distinct) > 3 else "")


def find_posts(ids: pd.Series, corpora: Corpora) -> tuple[str, str, pd.DataFrame]:
    """The one study and split that these ids belong to, and its posts."""
    tables = {(study, split): requests(corpora, study, split) for study in READS for split in SCORED_SPLITS}
    counts = {part: count for part, table in tables.items() if (count := ids.isin(table["id"]).sum())}
    if not counts:
        remedy = "Answer the file that `counterspeech posts` writes, and keep its id column"
        raise UserError(f"None of the ids ({_some(ids)}) is a test or dev post of either study. {remedy}.")
    if len(counts) > 1:
        mix = " and ".join(f"{count} of {study}'s {split} posts" for (study, split), count in counts.items())
        raise UserError(f"The ids name {mix}. Score each in a file of its own.")
    [part] = counts
    return *part, tables[part]


def choose_rivals(rivals: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The rows of these systems, in the order named; or all."""
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in names:
        if name not in rivals.index:
            remedy = f"Choose from: {', '.join(rivals.index)}" if len(rivals) else "They have none, so name none"
            raise UserError(f"There is no rival {name!r} on these posts. {remedy}.")
    return rivals.loc[names] if names else rivals


def _once_each(rows: pd.DataFrame) -> pd.DataFrame:
    """A repeated row counts once. Two different replies under one id are refused."""
    distinct = rows.drop_duplicates(["system", "id", "reply"])
    if len(clash := distinct[distinct.duplicated(["system", "id"], keep=False)]):
        system, name = clash.iloc[0][["system", "id"]]
        places = clash.index[(clash["system"] == system) & (clash["id"] == name)][:2] + 1
        raise UserError(
            f"The id {name} has different replies from {system!r}, in data rows {places[0]} and {places[1]}. "
            "Keep one, or name each row's system in a system column."
        )
    if repeats := len(rows) - len(distinct):
        warnings.warn(f"{repeats} rows repeat another's id and reply, and are counted once.", stacklevel=2)
    return distinct


def _with_references(rows: pd.DataFrame, asked: pd.DataFrame) -> pd.DataFrame:
    """The rows with the corpus's columns. Where the user's own differs, it is kept as `input_<name>`."""
    ours = asked.drop(columns="post").set_index("id").loc[rows["id"]].set_axis(rows.index)
    if "hate_speech" in rows:
        theirs = rows["hate_speech"]
        if len(wrong := rows.index[(theirs != "") & (theirs.map(text_key) != ours["hate_speech"].map(text_key))]):
            raise UserError(
                f"In {len(wrong)} rows, first in data row {wrong[0] + 1}, hate_speech is not the id's post. "
                "Check that the columns were sorted together. If you changed the posts on purpose, remove that column."
            )
    same = [name for name in ours if name in rows and rows[name].tolist() == ours[name].tolist()]
    joined = set_aside(rows.drop(columns=same), list(ours)).join(ours)
    return joined[list(dict.fromkeys(["id", *ours, *joined]))]


def _matched(rows: pd.DataFrame, asked: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The rows that answer a post of `asked`, with their references, and a count of what is missing or unknown."""
    known = rows["id"].isin(asked["id"])
    matched, notes = _with_references(_once_each(rows[known]), asked), []
    for system, count in matched["system"].value_counts(sort=False).items():
        notes.append(f"{system} answers {count} of the {len(asked)} ids; {len(asked) - count} are missing.")
    if not known.all():
        notes.append(f"{(~known).sum()} rows have an unknown id, and are left out: {_some(rows['id'][~known])}.")
    if (empty := matched["reply"] == "").all():
        option = COLUMN_OPTION.format(name="reply", header="THEIRS")
        raise UserError(f"Every reply is empty. Fill in the reply column, or pick another with {option}.")
    if empty.any():
        remedy = "If they are only unanswered, delete those rows, and the rest are compared"
        notes.append(f"{empty.sum()} replies are empty, and get each metric's worst value. {remedy}.")
    return matched, notes


def _beside(
    scored: pd.DataFrame, metrics: Sequence[str], present: Mapping[str, str], theirs: pd.DataFrame, rivals: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The user's scores and systems above the rivals', all over the same items."""
    # Rounded as the rivals' files are, so that the same replies show no difference.
    own = scored[list(metrics)].map(lambda value: float(DIGITS % value))
    own = own.assign(item=scored["id"], post=scored["hate_speech"].map(text_key))
    tables = dict(iter(own.groupby(scored["system"], sort=False)))
    long, systems = provenance.joined(tables, systems_of(scored, scored["system"], present).assign(role=YOURS))
    if (theirs := theirs[theirs["item"].isin(own["item"])]).empty:
        return long, systems
    sizes = theirs["system"].value_counts()
    rivals = rivals[rivals.index.isin(sizes.index)]
    # Diversity depends on the number of replies, and a rival's is known only for all of its own.
    alike = rivals["n"].eq(sizes[rivals.index]) & rivals["n"].eq(own["item"].nunique())
    rivals = rivals.assign(n=sizes, **{metric: rivals[metric].where(alike) for metric in rivals.filter(OF_A_SYSTEM)})
    systems = pd.concat([systems, rivals]).fillna(dict.fromkeys(present, ""))
    return pd.concat([long, theirs], ignore_index=True), systems


def _setting(study: str, rows: str, against: str | Path, rivals: pd.DataFrame) -> str:
    """What a methods section says of the posts and the rivals."""
    corpus = citing.CORPORA[study] if against == PUBLISHED else "the corpus of our run"
    said = f"The scores are over {rows} of {corpus}, in the package's split by post."
    if len(rivals):
        said += f" The other systems were run with the package ({rivals['profile'].iloc[0]}), so their figures are"
        said += " not those of the original papers."
    return said


@dataclass(repr=False)
class Benchmark(Leaderboard):
    """`replies` holds the user's rows with their references and scores. `notes` says what was counted, and how."""

    replies: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        parts = [f"{self.title}:\n{self.table.rename_axis(None).to_string()}\n{self.legend}"]
        if self.metrics:
            own = self.summary[self.summary["system"].isin(self.own)]
            means = grid(own, with_interval(own)).T
            means = means.loc[list(self.metrics), list(self.own)].rename_axis(index=None, columns=None)
            parts.append(f"Your means, with 95% intervals over posts:\n{means.to_string()}")
        if len(tests := comparison_table(self.tests)):
            first = tests[tests["metric"] == tests["metric"].iloc[0]].drop(columns=["p_ttest", "p_paired"])
            heading = f"The first {len(first)} of the {len(tests)} tests: system minus other, with a 95% interval"
            parts.append(f"{heading}:\n{first.to_string(index=False)}")
        return "\n\n".join([*parts, "\n".join(self.notes)])


def read_answers(answers: pd.DataFrame | str | Path, columns: Mapping[str, str] | None = None) -> pd.DataFrame:
    return read_replies(answers, columns, required=("id", "reply"))


def judges_for(against: str | Path, workdir: str | Path) -> str | Path:
    """The run whose judges score the user's replies: by default the rivals' own."""
    return workdir or ("" if against == PUBLISHED else against)


def _shared(rows: pd.DataFrame, offered: pd.Series) -> set[str]:
    """Those of the ids `offered` that each of the user's systems answers."""
    answered = {system: set(ids) for system, ids in rows.groupby("system", sort=False)["id"]}
    if not (shared := set(offered).intersection(*answered.values())):
        raise UserError(
            f"Your systems ({_some(answered)}) and the rivals have no post in common. "
            "Answer more, or score each system alone."
        )
    return shared


def run_benchmark(
    rows: pd.DataFrame,
    scorer: Scorer,
    against: str | Path,
    metrics: Sequence[str] | None,
    name: str,
    study: str = "",
    systems: Sequence[str] = (),
) -> Benchmark:
    """Score what `read_answers` gave. `name` stands for the system of any row that names none."""
    results = Results.scored_in(None if against == PUBLISHED else Path(against))
    found_study, split, asked = find_posts(rows["id"], corpora := corpora_of(against))
    if study not in ("", found_study):
        raise UserError(f"These replies answer the posts of {found_study}, not of {study}.")
    theirs, rivals = results.rivals(found_study if split == "test" else "")
    names = rows["system"].replace("", name) if "system" in rows else pd.Series(name, rows.index)
    check_spellings(rows.assign(system=names))
    rows, notes = _matched(rows.assign(system=names.mask(names.isin(rivals.index), names + " (yours)")), asked)
    rivals = choose_rivals(rivals, systems)
    theirs = theirs[theirs["system"].isin(rivals.index)]

    shared = _shared(rows, theirs["item"] if len(rivals) else asked["id"])
    is_subset = len(shared) < len(asked)
    extent = f"{len(shared)} of {len(asked)} {split} rows" if is_subset else f"{len(asked)} {split} rows"
    title = f"Mean scores on {extent} of {STUDIES[found_study]}'s study"
    if is_subset:
        notes.append(f"The table and the tests are over the {len(shared)} ids that your systems and the rivals share.")
    if len(rivals):
        title += f", beside systems of the {rivals['profile'].iloc[0]}"
    else:
        notes.append(f"There are no rivals: {against} has no scores on the {split} posts of {found_study}.")

    chosen, whole = choose_columns(rows, metrics, scorer, OF_A_REPLY if scorer.corpora == corpora else WITHOUT_CORPORA)
    present = provenance.parts_of(scorer.run)
    chosen = [metric for metric in METRICS[found_study] if metric in chosen] if metrics is None else chosen
    scored = scorer.add_scores(rows, chosen, verbatim=True)
    compared = gaps_as_empty(scored[scored["id"].isin(shared)], chosen, scorer, verbatim=True)
    long, listed = _beside(compared, chosen, present, theirs, rivals)
    if whole and len(rivals) and listed.loc[listed["role"] != YOURS, whole].isna().all(axis=None):
        notes.append("The rivals have no diversity on a subset, as it depends on the number of replies.")
        whole = [] if metrics is None else whole
    notes += [*describe_work(scored, chosen, scorer), provenance.note(rivals, present, chosen)]
    return Benchmark(
        title,
        long,
        listed.drop(columns=[metric for metric in OF_A_SYSTEM if metric not in whole]),
        chosen,
        own=list(rows["system"].unique()),
        present=present,
        resamples=scorer.run.settings.metrics.resamples,
        total=len(asked),
        methods=citing.methods_of(scorer, [*chosen, *whole], _setting(found_study, extent, against, rivals)),
        replies=scored,
        notes=[*filter(None, notes)],
    )


def benchmark(
    system: System | pd.DataFrame | str | Path,
    study: str = "",
    metrics: Sequence[str] | None = None,
    *,
    against: str | Path = PUBLISHED,
    systems: Sequence[str] = (),
    split: str = "test",
    name: str = "yours",
    columns: Mapping[str, str] | None = None,
    workdir: str | Path = "",
    endpoint: str = "",
    endpoint_model: str = "",
) -> Benchmark:
    """Set a system beside the published ones, or those of the run folder `against`.

    `system` is a table or a file with `id` and `reply`, or a function from the table of `posts` to a reply for each
    row. Only a function needs `study` and `split`. `systems` names the rivals, which are all by default. The other
    arguments are those of `score`.
    """
    scorer = Scorer.open(judges_for(against, workdir), endpoint, endpoint_model)
    if callable(system):
        if not study:
            raise UserError(f"Name the study whose posts the function is to answer: {' or '.join(READS)}.")
        if split not in SCORED_SPLITS:
            raise UserError(f"Only the splits {' and '.join(SCORED_SPLITS)} are scored, and {split!r} is neither.")
        asked = requests(corpora_of(against), study, split)[READS[study]]
        system = pd.DataFrame(answers_of(system, asked.copy())).assign(id=asked["id"])
    with scorer.batches:
        return run_benchmark(read_answers(system, columns), scorer, against, metrics, name, study, systems)
