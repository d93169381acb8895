"""A user's table of replies as systems to compare, and what `counterspeech score` says of it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from counterspeech.data.text import fold, text_key
from counterspeech.errors import UserError
from counterspeech.evaluation import provenance
from counterspeech.evaluation.inputs import count_empty
from counterspeech.evaluation.metrics import LOWER_IS_BETTER, OF_A_SYSTEM, WITHOUT_CORPORA, named
from counterspeech.evaluation.scoring import Scorer, system_scores
from counterspeech.results.citing import methods_of
from counterspeech.results.leaderboard import Leaderboard
from counterspeech.results.statistics import compare
from counterspeech.results.tables import comparison_table, grid, with_interval

ALL_PAIRS_UP_TO = 6


def choose_columns(
    table: pd.DataFrame, names: Sequence[str] | None, scorer: Scorer, among: Sequence[str] = WITHOUT_CORPORA
) -> tuple[list[str], list[str]]:
    """Of the metrics named, or else of `among`: those that score a reply, and those that score a system."""
    if names is None:
        return scorer.choose(table, among=among), list(OF_A_SYSTEM)
    return scorer.choose(table, names), [metric for metric in OF_A_SYSTEM if metric in named(names)]


def check_spellings(table: pd.DataFrame) -> None:
    """Refuse two systems whose names differ only in case: they are more likely one."""
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(table.get("system", [])):
        if (first := spellings.setdefault(name.casefold(), name)) != name:
            raise UserError(
                f"The system column has both {first!r} and {name!r}. "
                "Use one spelling for one system, or names that differ by more than case for two."
            )


def gaps_as_empty(scored: pd.DataFrame, metrics: Sequence[str], scorer: Scorer, **options: bool) -> pd.DataFrame:
    """The scores to compare: a reply that could not be scored gets what an empty reply would get in its place.

    Otherwise a system would gain by making its worst replies unreadable. Where an empty reply is a gap too, as
    without a reference, the gap stays. `options` are those that `Scorer.add_scores` was given.
    """
    filled = scored.copy()
    for metric in metrics:
        if len(gaps := scored[scored[metric].isna()]):
            with warnings.catch_warnings(action="ignore"):  # they were given for the replies themselves
                empty = scorer.add_scores(gaps.assign(reply=""), [metric], **options)
            filled[metric] = scored[metric].fillna(empty[metric])
    if count := (scored[list(metrics)].isna() & filled[list(metrics)].notna()).any(axis=1).sum():
        warnings.warn(f"{count} replies have gaps, which count as empty replies in the means and tests.", stacklevel=2)
    return filled


def systems_of(scored: pd.DataFrame, names: pd.Series, present: Mapping[str, str]) -> pd.DataFrame:
    """A row like those of `systems.csv` for each of a user's systems. An optional `model` column names its writer."""
    rows, judge = {}, present["llm"].split("/")[-1]
    for name, replies in scored.groupby(names, sort=False):
        model = judge if judge and judge.lower() in name.lower() else "-"
        model = ", ".join(filter(None, dict.fromkeys(replies.get("model", [])))) or model
        rows[name] = {"model": model, "n": len(replies), **system_scores(replies["reply"].tolist()), **present}
    return pd.DataFrame.from_dict(rows, orient="index")


def _leaderboard(scored: pd.DataFrame, metrics: Sequence[str], scorer: Scorer) -> Leaderboard:
    """The systems of a scored table, each tested against the first."""
    posts = scored["hate_speech"].map(text_key)
    # Replies are paired when they answer the same post under the same request.
    asked = [scored[name].map(fold) for name in ("strategy", "emotion") if name in scored]
    names = scored["system"].replace("", "(unnamed)") if "system" in scored else pd.Series("replies", scored.index)
    long = scored[list(metrics)].assign(post=posts, item=posts.str.cat(asked, sep="|") if asked else posts)
    present, tables = provenance.parts_of(scorer.run), dict(iter(long.groupby(names, sort=False)))
    long, systems = provenance.joined(tables, systems_of(scored, names, present))
    first = list(systems.index[:1])
    return Leaderboard("Mean scores", long, systems, metrics, first, present, scorer.run.settings.metrics.resamples)


def describe_work(scored: pd.DataFrame, metrics: Sequence[str], scorer: Scorer) -> list[str]:
    """Paragraphs on a scored table's gaps, on what measured each metric, and on what the judges had seen."""
    lines = []
    if gaps := [f"{metric} {count}" for metric, count in scored[list(metrics)].isna().sum().items() if count]:
        causes = "a missing input, an unknown label, a text that is not English, or an answer that could not be parsed"
        lines.append(f"\nGaps ({causes}): {', '.join(gaps)}.")
    judges = scorer.judges(metrics)
    if measured := provenance.describe(metrics, provenance.models_of(scorer.run, judges)):
        lines.append("\nMeasured with:\n  " + "\n  ".join(measured))
    if judges:
        whose = "shipped weights" if all(scorer.run.shipped(f"judge-{name}") for name in judges) else "run's judges"
        seen, posts = scorer.seen_posts(scored["hate_speech"].tolist(), metrics), scored["hate_speech"].map(text_key)
        note = " Their judged scores may be too kind." if seen else ""
        lines.append(f"\nThe {whose} were trained on {seen} of your {posts.nunique()} posts.{note}")
    return lines


def _describe_scores(board: Leaderboard, replies: pd.Series) -> str:
    names, texts = list(board.systems.index), with_interval(board.summary)
    for row in board.summary.itertuples():
        if provenance.self_judged(board.systems.loc[row.system], row.metric):
            texts[row.Index] += " (self-judged)"
    table = (
        grid(board.summary, texts).loc[names, [*board.metrics, *OF_A_SYSTEM]].T.rename_axis(index=None, columns=None)
    )
    posts = board.scores["post"].nunique()
    lines = [
        f"{len(replies)} replies to {posts} posts; {count_empty(replies)} are empty and get each metric's worst value.",
        "\nMeans, with 95% intervals over posts (given five posts or more). Lower is better for "
        f"{', '.join(LOWER_IS_BETTER[:-1])} and {LOWER_IS_BETTER[-1]}.\n{table.to_string()}",
    ]
    if len(names) > 1 and board.metrics:
        against = names[0] if len(names) > ALL_PAIRS_UP_TO else None
        tests = comparison_table(compare(board.scores, board.metrics, against, resamples=board.resamples))
        heading = "system minus other, on the posts that both answer. Decide by p_holm; p_ttest is the papers' test."
        shown = tests.to_string(index=False) if len(tests) else "No two systems answer the same post."
        lines.append(f"\nDifferences: {heading}\n{shown}")
    return "\n".join(lines)


def score_alone(
    table: pd.DataFrame, scorer: Scorer, names: Sequence[str] | None, for_a_paper: bool
) -> tuple[pd.DataFrame, Leaderboard, str]:
    """Without rivals: the scored rows, their table, and what to print. `names` are the metrics asked for."""
    check_spellings(table)
    metrics, whole = choose_columns(table, names, scorer)
    scored = compared = scorer.add_scores(table, metrics)
    if for_a_paper or len(set(table.get("system", []))) > 1:
        compared = gaps_as_empty(scored, metrics, scorer)
    board = _leaderboard(compared, metrics, scorer)
    said = "\n".join([_describe_scores(board, compared["reply"]), *describe_work(scored, metrics, scorer)])
    systems = board.systems.drop(columns=[metric for metric in OF_A_SYSTEM if metric not in whole])
    return scored, replace(board, systems=systems, methods=methods_of(scorer, [*metrics, *whole])), said
