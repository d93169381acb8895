"""Error analysis: every reply beside its post and its scores, and some ways to look through them."""

import html
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from counterspeech.data.tables import name_columns, read_table
from counterspeech.errors import UserError, unknown
from counterspeech.evaluation import provenance
from counterspeech.evaluation.metrics import LOWER_IS_BETTER, OF_A_REPLY
from counterspeech.evaluation.scoring import Scorer
from counterspeech.files import RESULTS
from counterspeech.results.benchmarking import PUBLISHED, choose_rivals, corpora_of, find_posts, judges_for, requests
from counterspeech.results.published_replies import read_replies, replies_path
from counterspeech.results.statistics import counted
from counterspeech.results.store import METRICS, Results

COLUMNS = ["study", "system", "id", "hate_speech", "target", "reply", "evidence", "strategy", "emotion"]
NOT_KEPT, EVERY_TARGET = "(reply not kept)", "all"


def _chosen(listed: pd.DataFrame, study: str, systems: Sequence[str]) -> pd.DataFrame:
    if study and study not in set(listed["study"]):
        raise unknown("study", study, listed["study"])
    listed = listed[listed["study"].isin([study] if study else METRICS)]
    for system in systems:
        if system not in set(listed["system"]):
            raise unknown("system", system, listed["system"])
    if listed.empty:
        raise UserError("These results hold only ablations. Name one with --study.")
    return listed[listed["system"].isin(systems)] if systems else listed


def _texts(results: Results, source: str | Path, listed: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each key in `listed`, its posts by id, with the run's replies, or else the published ones, or else none."""
    texts = {key: rows.set_index("id") for key in listed["key"] if (rows := results.scored_rows(key)) is not None}
    if others := {row.key: row.study.split("-")[0] for row in listed.itertuples() if row.key not in texts}:
        corpora, published = corpora_of(source), Results().systems()
        posts = {study: requests(corpora, study).set_index("id") for study in set(others.values())}
        named = ((row.key, replies_path(RESULTS, row.study, row.system)) for row in published.itertuples())
        paths = {key: path for key, path in named if key in others and path.is_file()}  # two rows may share a key
        kept = dict(zip(paths, read_replies(list(paths.values()), corpora), strict=True))
        texts |= {key: posts[study].join(kept[key]) if key in kept else posts[study] for key, study in others.items()}
    return texts


def replies(workdir: str | Path = "", study: str = "", systems: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each reply of the run in `workdir`, or of the published results, with its post and its scores.

    By default it covers both main studies and all their systems. Where only a system's scores were kept, `reply` is
    missing and `kept` is false.
    """
    run = Path(workdir) if workdir else None
    results = Results.scored_in(run)
    listed = _chosen(results.systems(), study, [systems] if isinstance(systems, str) else systems)
    texts, tables = _texts(results, run or PUBLISHED, listed), []
    for about in listed.itertuples():
        scores = results.scores(about.study, about.system).drop(columns="post").rename(columns={"item": "id"})
        rows = scores.join(texts[about.key].filter(COLUMNS), on="id")
        tables.append(rows.assign(study=about.study, system=about.system, kept="reply" in rows))
    table = pd.concat(tables, ignore_index=True)
    if len(lost := table.loc[~table["kept"], ["study", "system"]].drop_duplicates()):
        warnings.warn(
            f"{len(lost)} of the {len(listed)} systems have scores only: their replies were not kept.", stacklevel=2
        )
    if mixed := provenance.varied(listed.to_dict("records")):
        warnings.warn(mixed, stacklevel=2)
    return table.reindex(columns=[*COLUMNS, *(metric for metric in OF_A_REPLY if metric in table), "kept"])


def _scored(scored: pd.DataFrame | str | Path, metric: str) -> tuple[pd.DataFrame, str]:
    """A user's scored rows with the `score` of one metric, and its name: by default, the first that they have."""
    columns = ["reply"], ["id", "system"]
    rows = name_columns(scored, *columns) if isinstance(scored, pd.DataFrame) else read_table(Path(scored), *columns)
    metrics = [name for name in rows if name in OF_A_REPLY]
    if not metrics or "id" not in rows or "system" not in rows:
        raise UserError("These replies are not scored beside rivals. Give the --out of `score FILE --against`.")
    if (metric := metric or metrics[0]) not in metrics:
        raise UserError(f"These replies have no scores of {metric!r}. Choose from: {', '.join(metrics)}.")
    return rows[["id", "system", "reply"]].assign(score=pd.to_numeric(rows[metric], errors="coerce")), metric


def losses(
    scored: pd.DataFrame | str | Path, systems: Sequence[str], metric: str = "", *, against: str | Path = PUBLISHED
) -> pd.DataFrame:
    """Each reply that the benchmark scored, beside each of the rivals `systems`, with the largest `loss` first.

    A loss is how much better the rival scores. A reply of the user's with no score counts as the worst.
    """
    rows, metric = _scored(scored, metric)
    study, split, _ = find_posts(rows["id"], corpora_of(against))
    run = None if against == PUBLISHED else Path(against)
    rivals = Results.scored_in(run).rivals(study if split == "test" else "")[1]
    if rivals.empty:
        raise UserError(f"No rival has answered the {split} posts of {study}. Give replies to its test posts.")
    if not systems:
        raise UserError(f"Name a rival with --systems. Choose from: {', '.join(rivals.index)}.")
    rivals = choose_rivals(rivals, systems)
    if note := provenance.note(rivals, provenance.parts_of(Scorer.open(judges_for(against, "")).run), [metric]):
        warnings.warn(note, stacklevel=2)
    theirs = replies(run or "", study, list(rivals.index))
    theirs = theirs.reindex(columns=[*COLUMNS, metric]).dropna(subset=metric).drop(columns=["study", "evidence"])
    both = rows.merge(theirs.rename(columns={"system": "rival", "reply": "rival_reply", metric: "rival_score"}))
    if both.empty:
        raise UserError(f"{', '.join(rivals.index)}: no {metric} on these posts. Name another rival or metric.")
    if metric in LOWER_IS_BETTER:
        loss = both["score"].fillna(1) - both["rival_score"]
    else:
        loss = both["rival_score"] - both["score"].fillna(0)
    both = both.assign(metric=metric, loss=loss.round(5)).sort_values("loss", ascending=False, kind="stable")
    post = both[["id", "hate_speech", "target", "strategy", "emotion"]].dropna(axis=1, how="all")
    sides = both[["system", "reply", "rival", "rival_reply", "metric", "score", "rival_score", "loss"]]
    return post.join(sides).reset_index(drop=True)


def describe_losses(table: pd.DataFrame, count: int = 3) -> str:
    """For each system and rival in `losses`, how often it loses, and its worst losses."""
    lines = []
    for (system, rival, metric), rows in table.groupby(["system", "rival", "metric"]):
        lost = rows[rows["loss"] > 0]
        lines.append(f"{system} loses to {rival} on {metric} in {len(lost)} of {len(rows)} rows.")
        for row in lost.head(count).fillna({"rival_reply": NOT_KEPT}).itertuples():
            score = "no score" if pd.isna(row.score) else f"{row.score:.3f}"
            texts = [f"post: {row.hate_speech}", f"{system} ({score}): {row.reply}"]
            texts.append(f"{rival} ({row.rival_score:.3f}): {row.rival_reply}")
            lines += [*(f"  {' '.join(text.split())}" for text in texts), ""]
    return "\n".join(lines)


def by_target(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Systems by target groups, the largest first: the mean score of one study's `replies`. A head counts the rows."""
    rows = counted(table).assign(target=table["target"].replace("", "no target"))
    sizes = rows.drop_duplicates("id")["target"].value_counts()
    means = rows.pivot_table(metric, "system", "target", sort=False).reindex(columns=sizes.index)
    return means.set_axis([f"{target} ({size})" for target, size in sizes.items()], axis=1)


def side_by_side(
    table: pd.DataFrame,
    metric: str,
    systems: Sequence[str],
    target: str = EVERY_TARGET,
    best: bool = False,
    count: int = 3,
) -> pd.DataFrame:
    """The posts on which the first of `systems` scores worst, or best, with each system's reply and score."""
    rows = table[table["system"].isin(systems) & ((table["target"] == target) | (target == EVERY_TARGET))]
    first = rows[rows["system"].isin(systems[:1])].set_index("id")
    first = first.sort_values(metric, ascending=best == (metric in LOWER_IS_BETTER), kind="stable").head(count)
    shown = first.filter(["hate_speech", "strategy", "emotion"]).dropna(axis=1, how="all")
    for system in systems:
        own = rows[rows["system"] == system].set_index("id").reindex(first.index)
        scores = ["no score" if pd.isna(score) else f"{score:.2f}" for score in own[metric]]
        texts = [NOT_KEPT if pd.isna(reply) else reply for reply in own["reply"]]
        shown[system] = [f"[{metric} {score}] {text}" for score, text in zip(scores, texts, strict=True)]
    return shown


def panel(table: pd.DataFrame, metric: str, systems: Sequence[str]) -> Any:
    """`side_by_side` on one study's `replies`, with menus."""
    import ipywidgets

    metrics = [name for name in OF_A_REPLY if name in table and table[name].count()]
    names, groups = list(table["system"].unique()), [EVERY_TARGET, *sorted(table["target"].dropna().unique())]
    menus = {
        "target": ipywidgets.Dropdown(options=groups, description="Group"),
        "metric": ipywidgets.Dropdown(options=metrics, value=metric, description="Metric"),
        "best": ipywidgets.Dropdown(options=[("worst first", False), ("best first", True)], description="Order"),
    }
    first = ipywidgets.Dropdown(options=names, value=systems[0], description="System")
    beside = ipywidgets.SelectMultiple(options=names, value=systems[1:], description="Beside")
    result = ipywidgets.HTML()

    def show(_: object = None) -> None:
        chosen = list(dict.fromkeys([first.value, *beside.value]))
        rows = side_by_side(table, systems=chosen, count=10, **{name: menu.value for name, menu in menus.items()})
        # The spans split any formula, which the front end would otherwise typeset.
        cells = rows.map(lambda text: html.escape(text).replace("$", "<span>$</span>")).rename(columns=html.escape)
        styler = cells.style.hide(axis="index").set_properties(**{"line-height": "1.4", "padding": "0.4em"})
        result.value = styler.to_html(table_attributes='class="tex2jax_ignore mathjax_ignore"')

    for menu in (*menus.values(), first, beside):
        menu.observe(show, "value")
    show()
    return ipywidgets.VBox([ipywidgets.HBox(list(menus.values())), ipywidgets.HBox([first, beside]), result])
