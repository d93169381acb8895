"""This process: its place among those that torchrun or accelerate started, and its allocator."""

import ctypes
import os
import platform


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def barrier() -> None:
    """Wait until every process is here."""
    if world_size() > 1:
        from datetime import timedelta

        import torch
        from accelerate import PartialState

        # A process may wait here for hours while another finishes its shard.
        PartialState(cpu=not torch.cuda.is_available(), timeout=timedelta(days=2)).wait_for_everyone()


def keep_freed_memory() -> None:
    """Tell glibc to reuse large freed blocks. Faulting them in afresh takes a sixth of a training step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)
