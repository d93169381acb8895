"""This process: its place among those that torchrun or accelerate started, its threads and its allocator."""

import ctypes
import os
import platform
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from counterspeech.errors import UserError

PRECISION = "COUNTERSPEECH_PRECISION"
PATIENCE = timedelta(days=2)  # a process may wait for hours while another finishes its shard
SHARED_DISK_SECONDS = 120  # NFS remembers for up to a minute that a name was not there


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def _join(backend: str) -> None:
    """Join the other processes. The launcher's store outlives each notebook's kernel, and keeps its addresses, so
    every kernel meets its fellows under keys of their own."""
    from torch import distributed

    store, place, size = next(distributed.rendezvous("env://", timeout=PATIENCE))
    own = distributed.PrefixStore(f"kernel-{store.add(f'kernels-of-{place}', 1)}", store)
    distributed.init_process_group(backend, store=own, rank=place, world_size=size, timeout=PATIENCE)


def barrier() -> None:
    """Wait until every process is here."""
    if world_size() > 1:
        import torch
        from accelerate import PartialState

        if not torch.distributed.is_initialized():
            _join("nccl" if torch.cuda.is_available() else "gloo")
        PartialState(cpu=not torch.cuda.is_available()).wait_for_everyone()


def wait_for(path: Path) -> None:
    """Return when this node sees a file or folder that another process has made."""
    deadline = time.monotonic() + SHARED_DISK_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            raise UserError(f"{platform.node()} cannot see {path}. Put the run folder on a disk that all nodes share.")
        time.sleep(0.2)
        with suppress(FileNotFoundError):
            os.listdir(path.parent)  # noqa: PTH208  # opening a folder makes NFS ask the server about it


def all_see(path: Path) -> bool:
    """A barrier that says whether the first process sees `path`. If it does, each of the others does on return."""
    if world_size() == 1:
        return path.exists()
    import torch
    from accelerate import PartialState

    barrier()
    there = torch.tensor(int(path.exists()), device=PartialState().device)
    torch.distributed.broadcast(there, src=0)
    if there:
        wait_for(path)
    return bool(there)


def share_cores() -> None:
    """Make torch's waiting threads sleep soon. By default they spin, which on a busy machine starves the one that they
    wait for. It acts on a torch that is not yet imported, and on kernels started from now on."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")


def keep_freed_memory() -> None:
    """Tell glibc to reuse large freed blocks. Faulting them in afresh takes a sixth of a training step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)


def return_freed_memory() -> None:
    """Hand what `keep_freed_memory` has kept back to the operating system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
