"""A scoring job's finished batches, kept on disk until its result is safe. They hold scores, and no text."""

import shutil
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from counterspeech.files import digest, read_frame, write_frame
from counterspeech.progress import progress

BATCH = 128


class Batches:
    """Within `with`, batches are kept under `root`, and they are deleted only if the block ends well."""

    def __init__(self, root: Path) -> None:
        self.root, self.keeping, self.folders = root, False, list[Path]()

    def __enter__(self) -> None:
        self.keeping = True

    def __exit__(self, failure: type | None, *_: object) -> None:
        if failure is None:
            for folder in self.folders:
                shutil.rmtree(folder, ignore_errors=True)
        self.keeping, self.folders = False, []

    def map(self, work: Callable[[pd.DataFrame], pd.DataFrame], table: pd.DataFrame, recipe: object) -> pd.DataFrame:
        """`work` on each batch of the table. `recipe` holds whatever else decides the result."""
        self.folders.append(folder := self.root / digest([table.to_dict("list"), recipe, BATCH]))
        # A model works fastest on texts of one length.
        table, parts = table.sort_values("reply", key=lambda texts: texts.str.len(), kind="stable"), []
        with progress(total=len(table), desc="scoring", unit="reply") as bar:
            for start in range(0, len(table), BATCH):
                rows = table.iloc[start : start + BATCH]
                parts.append(self._batch(work, rows, folder / f"{start}.json"))
                bar.update(len(rows))
        return pd.concat(parts)

    def _batch(self, work: Callable[[pd.DataFrame], pd.DataFrame], rows: pd.DataFrame, path: Path) -> pd.DataFrame:
        with suppress(OSError, ValueError):  # a batch that is missing or damaged is made again
            return read_frame(path).set_axis(rows.index)
        scores = work(rows)
        try:
            if self.keeping:
                write_frame(path, scores)
        except OSError as error:
            self.keeping = False
            remedy = "Set COUNTERSPEECH_CACHE to a folder with room"
            warnings.warn(
                f"cannot write in {self.root} ({error.strerror}), so this job cannot resume. {remedy}.", stacklevel=2
            )
        return scores
