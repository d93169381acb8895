"""Which code makes a stage: hashes of all that its recipe can reach, and the checkout's commit."""

import dis
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from counterspeech.files import ROOT, digest

# These keep, find and show results, and make none.
PLUMBING = re.compile(
    r"counterspeech\.(data\.downloads|errors|files|launch|notebook|progress|settings|runs(\.\w+)?"
    r"|models\.(hub|skipping|short_training))$"
)


def _followed(module: str) -> bool:
    """The project's methods, a notebook's cells and a user's own modules, but no other library."""
    if module.partition(".")[0] == "counterspeech":
        return not PLUMBING.match(module)
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module.partition(".")[0] not in sys.stdlib_module_names and "-packages" not in file


def _is_ours(wrapper: Any) -> bool:
    """Whether a decorator's own code is followed too. `functools.wraps` hides its module, but not its globals."""
    return isinstance(wrapper, FunctionType) and _followed(wrapper.__globals__["__name__"])


@cache
def _steps(code: CodeType) -> list[tuple[str, Any]]:
    """Each instruction and its argument, with those of any function inside."""
    steps: list[tuple[str, Any]] = []
    for step in dis.get_instructions(code):
        argument = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        steps += _steps(argument) if isinstance(argument, CodeType) else [(step.opname, argument)]
    return steps


def _mentioned(function: FunctionType) -> list[Any]:
    """The globals that the function reads, and the members of any module that it names or imports."""
    steps, known = _steps(function.__code__), function.__globals__
    names = [name for step, name in steps if step in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")]
    found = [known[name] for step, name in steps if step == "LOAD_GLOBAL" and name in known]
    found += [
        import_module(name) for step, name in steps if step == "IMPORT_NAME" and name.startswith("counterspeech.")
    ]
    for module in found:
        if isinstance(module, ModuleType) and _followed(module.__name__):
            inside = [f"{module.__name__}.{name}" for name in names if hasattr(module, "__path__")]
            more = [import_module(name) for name in inside if find_spec(name)]
            more += [vars(module)[name] for name in names if name in vars(module)]
            found += [one for one in more if not any(one is other for other in found)]
    return found


def code_of(*roots: Any) -> dict[str, str]:
    """A hash for each module, of its functions, classes and constants that `roots` reach.

    It reads the code that is loaded, so it sees a cell's functions, and no comment or docstring.
    """
    parts, seen = defaultdict[str, list[Any]](list), set[Any]()

    def describe(value: Any) -> Any:
        if value is None or isinstance(value, str | bytes | int | float):
            return repr(value)
        if isinstance(value, CodeType):
            if value not in _DESCRIBED:
                _DESCRIBED[value] = describe(_steps(value))
            return _DESCRIBED[value]
        if isinstance(value, dict | tuple | list | set | frozenset):
            items = [describe(item) for item in (value.items() if isinstance(value, dict) else value)]
            return sorted(items, key=str) if isinstance(value, set | frozenset) else items
        for kind, names in _INSIDE.items():
            if isinstance(value, kind):
                return describe([getattr(value, name) for name in names])
        if callable(value) and not isinstance(value, type) and hasattr(value, "__wrapped__") and not _is_ours(value):
            return describe(value.__wrapped__)
        definition: Any = value if isinstance(value, type | FunctionType) else type(value)
        if definition not in seen and _followed(module := definition.__module__ or "builtins"):
            seen.add(definition)
            parts[module].append(digest(describe(_contents(definition))))
        return definition.__name__ if definition is value or definition in seen else ""

    parts["its recipe"].append(digest(describe(roots)))
    return {module: digest(sorted(hashes)) for module, hashes in sorted(parts.items())}


_DESCRIBED: dict[CodeType, Any] = {}  # unlike the globals that it reads, a function's code never changes
_INSIDE: dict[type, tuple[str, ...]] = {
    partial: ("func", "args", "keywords"),
    re.Pattern: ("pattern", "flags"),
    MethodType: ("__func__", "__self__"),
    classmethod: ("__func__",),
    property: ("fget",),
    cached_property: ("func",),
}


def _contents(definition: type | FunctionType) -> list[Any]:
    if isinstance(definition, type):
        members = vars(definition).items()
        return [definition.__bases__, [(name, own) for name, own in members if callable(own) or name[:2] != "__"]]
    enclosed = []
    for cell in definition.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            enclosed.append(cell.cell_contents)
    defaults = definition.__defaults__, definition.__kwdefaults__
    return [definition.__code__, _mentioned(definition), enclosed, defaults]


def commit() -> str:
    """The checkout's commit, with `-dirty` if files have changed since. For an installed package, its version."""
    if (ROOT / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            return subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=ROOT, text=True).strip()
    return version("counterspeech")
