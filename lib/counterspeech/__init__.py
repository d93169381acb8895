"""RAUCG and HiPPrO, two methods for answering online hate speech, and their evaluation."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from counterspeech.evaluation.scoring import score

__all__ = ["score"]


def __getattr__(name: str) -> Any:
    if name != "score":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from counterspeech.evaluation.scoring import score  # on first use, so that importing the package is instant

    return score
