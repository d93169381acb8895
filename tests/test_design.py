"""The library's layers, and that it reads all its settings."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

from counterspeech.settings import load_settings

ROOT = Path(__file__).parent.parent
LIBRARY = ROOT / "lib" / "counterspeech"
METHODS = {"raucg", "hippro", "baselines", "evaluation"}  # none imports another


STORE = {f"runs.{name}" for name in ("store", "stages", "baselines", "manifest", "migration", "shipped", "code_hash")}


def layer(module):
    """A module's package. What keeps a run's folder lies under the methods, and the rest of `runs` above them."""
    if module in STORE:
        return "runs.store"
    return module if module == "models.hub" else module.split(".")[0]


def imports():
    """Each layer, and those that it imports."""
    found = {}
    for path in LIBRARY.rglob("*.py"):
        own = layer(".".join(path.relative_to(LIBRARY).with_suffix("").parts))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("counterspeech"):
                names = [".".join([*node.module.split(".")[1:], alias.name][:2]) for alias in node.names]
                found.setdefault(own, set()).update(set(map(layer, names)) - {own})
    return found


def test_imports_point_one_way():
    graph = imports()
    order = list(TopologicalSorter(graph).static_order())  # raises on a cycle
    assert order.index("settings") < order.index("models") < order.index("drafting") < order.index("cli")
    assert not [name for name in METHODS if graph[name] & METHODS]


def test_every_setting_is_read():
    sources = [*LIBRARY.rglob("*.py"), *ROOT.glob("notebooks/*.ipynb")]
    used = set(re.findall(r"[.\"](\w+)", " ".join(path.read_text(encoding="utf-8") for path in sources)))
    names = {name.split(".")[-1] for name in load_settings("cpu").flat()}
    assert names - used == set()
