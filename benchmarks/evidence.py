"""Pools what each search finds, to be labelled blind, and files the labels. data/labelled/EVIDENCE.md has the method.

python benchmarks/evidence.py pool FOLDER   # writes FOLDER/sheet.csv, and FOLDER/key.csv, which a reader never sees
python benchmarks/evidence.py file FOLDER   # reads FOLDER/labels.csv: `pair`, `answers` and `prejudiced`
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from counterspeech.data.readings import answer_rates, evidence_counts, evidence_labels
from counterspeech.data.text import text_key
from counterspeech.files import LABELLED, RESULTS, digest
from counterspeech.models.generation import read_rows
from counterspeech.models.similarity import SentenceEncoder, TokenMatcher
from counterspeech.raucg.hit_rate import rival_rankings
from counterspeech.raucg.repository import Repository
from counterspeech.recipes.by_stage import recipe_of
from counterspeech.results.store import write_csv
from counterspeech.runs.store import Run

POSTS, DEPTH = 150, 5


def found_in(knowledge: str, folder: Path) -> Iterator[tuple[str, str, list[str]]]:
    """Each search's sentences for each post. All search the same sentences."""
    changes = {"run.pretrained": True, "knowledge.source": knowledge, "raucg.posts": POSTS}
    run = Run("cpu", folder / "run", changes)
    for stage in ("repository", "index", "evidence"):
        run.make(stage, recipe_of(run, stage))
    rows, texts = read_rows(run.need("evidence")), Repository.load(run.need("index")).evidence["text"].tolist()
    posts, plan = rows["hate_speech"].tolist(), run.settings.hit_rate
    for post, sentences in zip(posts, rows["knowledge"], strict=True):
        yield "SSF", post, [sentence["text"] for sentence in sentences[:DEPTH]]
    readers = SentenceEncoder(run.settings.retrieval.encoder), TokenMatcher(plan.model, plan.layer)
    for search, rankings in rival_rankings(posts, texts, *readers).items():
        for post, ranking in zip(posts, rankings, strict=True):
            yield search, post, [texts[row] for row in ranking[:DEPTH]]


def pool(folder: Path) -> None:
    rows = [
        (knowledge, search, post, rank, sentence, digest([post, sentence]))
        for knowledge in ("cmv", "fact-checks")
        for search, post, sentences in found_in(knowledge, folder)
        for rank, sentence in enumerate(sentences or [""], 1)
    ]
    key = pd.DataFrame(rows, columns=["knowledge", "search", "post", "rank", "evidence", "pair"])
    key.to_csv(folder / "key.csv", index=False)
    sheet = key.query("evidence != ''")[["pair", "post", "evidence"]].drop_duplicates()
    sheet.sort_values(["post", "pair"]).to_csv(folder / "sheet.csv", index=False)


def file(folder: Path) -> None:
    key = pd.read_csv(folder / "key.csv", dtype={"pair": str}, keep_default_na=False)
    labels = pd.read_csv(folder / "labels.csv", dtype={"pair": str, "answers": "Int64", "prejudiced": "Int64"})
    rows = key.merge(labels, "left", "pair", validate="many_to_one").drop(columns="pair")
    if (unread := rows["answers"].isna() & (rows["evidence"] != "")).any():
        raise SystemExit(f"{unread.sum()} sentences have no label.")
    rows[["post", "evidence"]] = rows[["post", "evidence"]].map(lambda text: text and text_key(text))
    others = evidence_labels().convert_dtypes().query("knowledge not in @key.knowledge")
    packed = {"method": "gzip", "mtime": 0}
    pd.concat([rows, others]).to_csv(LABELLED / "evidence.csv.gz", index=False, compression=packed)
    write_csv(answer_rates(evidence_labels(), "cmv"), RESULTS / "answer_rate.csv")
    print(evidence_counts(evidence_labels()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["pool", "file"])
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    {"pool": pool, "file": file}[given.step](given.folder)
