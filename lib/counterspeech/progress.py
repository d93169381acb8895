"""Progress bars with the time left."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar on standard error that shows only for slow work, and rarely where it cannot be redrawn in place."""
    interval = 0.5 if sys.stderr.isatty() else 5
    return tqdm(items, mininterval=interval, maxinterval=60, delay=2, smoothing=0.05, ascii=True, **options)
