"""The published systems' replies, stored without any of the corpora's wording, and made whole from a user's copy.

`data/results/replies/README.md` describes the format.
"""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from counterspeech.additions.sources import read_knowledge
from counterspeech.data.corpora import Corpora
from counterspeech.data.passages import Passages, restored
from counterspeech.data.text import sentences
from counterspeech.files import atomic
from counterspeech.runs.stages import file_name
from counterspeech.settings import load_settings

TEXTS = ("reply", "evidence")


def replies_path(results: Path, study: str, system: str) -> Path:
    return results / "replies" / study / f"{file_name(system)}.jsonl.gz"


def corpus_texts(corpora: Corpora) -> Iterator[str]:
    """What a system may have copied: posts, references and knowledge, whole and by sentence. Knowledge is read last."""

    def whole() -> Iterator[str]:
        yield from pd.unique(corpora.pairs[["hate_speech", "reference"]].to_numpy().ravel())
        for source in ("cmv", "fact-checks") if corpora.real else ("",):
            debates = read_knowledge(source, load_settings("cpu").knowledge.posts_per_query)
            yield from (text for debate in debates for _, text in debate.comments)

    return (part for text in whole() for part in dict.fromkeys([text, *sentences(text)]))


def write_replies(rows: pd.DataFrame, passages: Passages, path: Path) -> None:
    """`rows` are a stage's, with `id`, `post`, `reply` and perhaps `evidence`."""
    lines = []
    for row in rows.filter(["id", "post", *TEXTS]).fillna("").to_dict("records"):
        record = {"id": row["id"], "post": row["post"], "masked": False}
        for name in (name for name in TEXTS if name in row):
            record[name], pointers = passages.withheld(row[name])
            record |= {f"{name}_from": pointers, "masked": True} if pointers else {}
        lines.append(json.dumps(record, ensure_ascii=False) + "\n")
    with atomic(path) as scratch:
        scratch.write_bytes(gzip.compress("".join(lines).encode(), mtime=0))


def read_replies(paths: list[Path], corpora: Corpora) -> list[pd.DataFrame]:
    """For each file, `reply` and `evidence` by `id`, as the system wrote them."""
    files = [[json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()] for path in paths]
    places = [(record, name) for records in files for record in records for name in TEXTS if f"{name}_from" in record]
    texts = restored([record[f"{name}_from"] for record, name in places], corpus_texts(corpora))
    for (record, name), text in zip(places, texts, strict=True):
        record[name] = text
    return [pd.DataFrame(records).set_index("id").reindex(columns=list(TEXTS), fill_value="") for records in files]
