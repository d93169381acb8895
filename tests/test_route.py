"""The benchmark page's example, run as it is written from an installed wheel; and what there is to cite."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

from counterspeech.evaluation import provenance
from counterspeech.evaluation.metrics import DECLARED
from counterspeech.files import PRETRAINED
from counterspeech.results import citing, tables
from counterspeech.results.store import Results
from counterspeech.runs.store import Run

ROOT = Path(__file__).parent.parent
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]


def shell(script, folder, site):
    path = os.pathsep.join([str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": folder, "env": os.environ | {"PATH": path, "PYTHONPATH": str(site)}, "stdin": subprocess.DEVNULL}
    return subprocess.check_output(["bash", "-ec", script], encoding="utf-8", errors="replace", **options)


def test_the_documented_route_from_an_installed_wheel(real, tmp_path):
    site, offline = tmp_path / "site", ["--no-build-isolation"] if find_spec("hatchling") else []
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, *offline, ROOT], check=True)
    script = 'python -c "import counterspeech as c; print(c.__file__, c.__version__)"; counterspeech --version'
    installed = site / "counterspeech" / "__init__.py"
    assert shell(script, tmp_path, site) == f"{installed} {VERSION}\ncounterspeech {VERSION}\n"

    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    system, commands, paper, compiling = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)[:4]
    (tmp_path / "my_system.py").write_text(system)
    (tmp_path / "paper.tex").write_text(paper)
    shell(commands, tmp_path, site)

    train, mine = (pd.read_json(tmp_path / f"{name}.jsonl", lines=True, dtype=str) for name in ("train", "nearest"))
    assert set(mine["reply"]) <= set(train["reference"])
    tests = pd.read_csv(tmp_path / "scores-tests.csv")
    assert (len(tests), set(tests["other"]), set(tests["n"])) == (8, {"hippro", "gps"}, {751})
    table, methods = ((tmp_path / name).read_text("utf-8") for name in ("table.tex", "table-methods.tex"))
    assert r"ROUGE-1 & ROUGE-2 & METEOR & Echo $\downarrow$ & Distinct-2 \\" in table
    assert f"gps & all-MiniLM-L6-v2 & 751 & {Results().scores('hippro', 'gps')['rouge1'].mean():.3f}" in table
    assert f"counterspeech {VERSION}~\\cite{{counterspeech}}" in methods
    entries = re.findall(r"^@\w+{(\w+),", (tmp_path / "table-methods.bib").read_text("utf-8"), re.MULTILINE)
    assert set(entries) == set(re.findall(r"\\cite{(\w+)}", methods)) >= {"lin2004rouge", "padhi2025hippro"}

    if not shutil.which("pdflatex"):
        pytest.skip("all but the compiling passed: pdflatex is not installed")
    shell(compiling, tmp_path, site)
    assert (tmp_path / "paper.pdf").is_file()
    assert not re.findall("undefined|Overfull", (tmp_path / "paper.log").read_text("latin-1"))


def test_the_citation_file_has_the_packages_version():
    assert f"\nversion: {VERSION}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_the_paragraph_gives_every_metrics_model_revision_and_departures(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "local_folder", lambda name: tmp_path / "snapshots" / "0123456789abcdef")
    run = Run("cpu", tmp_path, {"run.pretrained": True, "llm.endpoint": "http://127.0.0.1:1/v1", "llm.model": "a_b%"})
    models = provenance.models_of(run, {path.name[6:]: path for path in PRETRAINED.glob("judge-*")})
    text = citing.paragraph("", list(DECLARED), models, 2000)
    assert re.search(r"BERTScore is [^.]*not rescaled[^.]*roberta-large at revision 01234567, layer 17\)", text)
    assert re.search(r"GRUEN is [^.]*no coherence part[^.]*own scale[^.]*bert-base-cased at revision 01234567", text)
    assert re.search(r"SROC is [^.]*\(weights [0-9a-f]{16} on \S+ at revision 01234567\)", text)
    assert "Persuasiveness, Factuality and Informativeness are" in text
    assert r"prompt (a\_b\%)." in tables.paragraph_latex(text)
    assert citing.bibtex(text).count("\n@") + 1 == len(set(re.findall(r"\[@\w+\]", text))) == 8
