"""The errors that the command line reports as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """The user's input is wrong. The message names the cause and what to do."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> UserError:
    """The error for a name that does not exist, with the nearest one that does."""
    nearest = difflib.get_close_matches(name, list(valid), n=1, cutoff=0)
    return UserError(f"Unknown {kind} {name!r}." + (f" Did you mean {nearest[0]!r}?" if nearest else ""))


class NotebookError(Exception):
    """A notebook failed, or did not validate. The message names it and the cell."""
