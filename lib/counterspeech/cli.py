"""Arguments in, exit status out: 0 done, 2 the user's input is wrong, 1 anything else."""

import argparse
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import NoReturn

from counterspeech import __version__, launch
from counterspeech.commands import responding, running, scoring
from counterspeech.commands.terminal import Terminal
from counterspeech.errors import NotebookError, UserError, disk_fault, printable

PATIENCE_SECONDS = 2.5  # for tidying up after Ctrl-C


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="counterspeech", description="Rerun and check RAUCG and HiPPrO.")
    top.add_argument("--version", action="version", version=f"counterspeech {__version__}")
    commands = top.add_subparsers(required=True, metavar="command")
    for module in (running, responding, scoring):
        module.add_to(commands)
    return top


def _interrupt(*_: object) -> NoReturn:
    """Libraries wait for their downloads and kernels as they unwind. Every write is atomic, so we need not."""
    deadline = threading.Timer(PATIENCE_SECONDS, os._exit, [1])
    deadline.daemon = True
    deadline.start()
    raise KeyboardInterrupt


def _carry_out(args: argparse.Namespace) -> None:
    if getattr(args, "text", None):  # under a locale that is not UTF-8, Python hands over the bytes
        args.text = [text.encode(errors="surrogateescape").decode(errors="replace") for text in args.text]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Note: {message}", file=sys.stderr)
            args.action(args)
        sys.stdout.flush()
    except (UserError, NotebookError):
        raise
    except MemoryError as error:
        raise UserError("Out of memory. Close other programs, or split the input into smaller files.") from error
    except Exception as error:
        choose = "--out, --workdir or COUNTERSPEECH_CACHE"
        if fault := disk_fault(error, "the disk of the output, the run folder or the cache", choose):
            raise fault from error
        raise


def main(arguments: Sequence[str] | None = None) -> int:
    """Without `arguments`, this is the command line, and the process is ours to end."""
    launch.share_cores()
    if arguments is None and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    with redirect_stdout(Terminal(sys.stdout)), redirect_stderr(Terminal(sys.stderr, bars=True)):
        try:
            _carry_out(parser().parse_args(arguments))
        except (UserError, NotebookError) as error:
            print(f"counterspeech: {printable(str(error))}", file=sys.stderr)
            return 2 if isinstance(error, UserError) else 1
        except KeyboardInterrupt:
            print("counterspeech: interrupted. A run resumes with the same command.", file=sys.stderr)
            return 1
        finally:
            with suppress(OSError):
                sys.stdout.flush()
    return 0
