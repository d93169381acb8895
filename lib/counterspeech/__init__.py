"""RAUCG and HiPPrO, two methods for answering online hate speech, and their evaluation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from counterspeech.drafting.responding import respond
    from counterspeech.evaluation.scoring import score
    from counterspeech.hippro.api import HiPPrO
    from counterspeech.results.benchmarking import benchmark, posts
    from counterspeech.results.browsing import losses, replies

__all__ = ["HiPPrO", "benchmark", "losses", "posts", "replies", "respond", "score"]
_HOMES = {
    **dict.fromkeys(("benchmark", "posts"), "results.benchmarking"),
    **dict.fromkeys(("losses", "replies"), "results.browsing"),
    "HiPPrO": "hippro.api",
    "respond": "drafting.responding",
    "score": "evaluation.scoring",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)  # on first use, so that importing is instant
