"""The benchmarks' one measure of memory."""

import resource
import sys


def peak() -> str:
    """The most memory that this process has held so far. macOS counts it in bytes, and Linux in KiB."""
    unit = 1 if sys.platform == "darwin" else 1024
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.2f} GB"
