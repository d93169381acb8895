"""A metric is one declaration, which every reader of metrics finds."""

import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from counterspeech.evaluation.metrics import DECLARED
from counterspeech.evaluation.scoring import Scorer
from counterspeech.files import PACKAGE, ROOT
from counterspeech.runs.code_hash import code_of
from counterspeech.runs.stages import JUDGE_STAGES

DECLARATION = """
    Metric(
        "shouting",
        "Shouting",
        measure=lambda rows: [reply.isupper() for reply in rows.replies],
        definition="the share of replies that are all in capitals",
        studies={"raucg": 15},
        leads={"raucg": 6},
        in_brief="the share in capitals",
        lower_is_better=True,
    ),
"""
SMALL_RUN = """
from counterspeech.cli import main
from counterspeech.data.corpora import Corpora
from counterspeech.evaluation.scoring import Scorer
from counterspeech.models.generation import generate
from counterspeech.results.store import Results
from counterspeech.results.systems import score_system
from counterspeech.runs import report
from counterspeech.runs.store import Run

assert main("run --profile demo --workdir dry --set run.metrics=shouting --dry-run".split()) == 0

run, stage = Run("demo", "run", {"run.metrics": ["echo", "shouting"]}), "replies/raucg/gps"
posts, replies = Corpora("sample").raucg_posts().head(4), ["NOT TRUE", "Not true.", "Not so.", "No."]
run.make(stage, lambda out: generate(lambda batch: replies, posts, out, batch_size=4))
scores, about = score_system(run, Scorer(run), stage)
Results.of(run.folder).write({("raucg", "gps"): scores}, [about])
Results.of(run.folder).write_summary(50)
report.write_report(run, report.export_replies(run))

assert main("score run/replies/raucg/gps.csv --metrics shouting --out scores.csv --table table.tex".split()) == 0
"""


def test_one_new_declaration_reaches_the_dry_run_the_tables_and_the_report(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "lib" / "counterspeech")
    for name in ("data", "docs", "figures", "notebooks"):
        (tmp_path / name).symlink_to(ROOT / name)
    source, opening = package / "evaluation" / "metrics.py", "_DECLARATIONS = ["
    source.write_text(source.read_text("utf-8").replace(opening, opening + DECLARATION), "utf-8")
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    subprocess.run([sys.executable, "-c", SMALL_RUN], cwd=tmp_path, env=environment, check=True)

    means = pd.read_csv(tmp_path / "run" / "results" / "summary.csv", index_col="metric")["mean"]
    assert means["shouting"] == 0.25
    page = BeautifulSoup((tmp_path / "run" / "report.html").read_text("utf-8"), "html.parser")
    table = page.find("th", string="shouting ↓").find_parent("table")
    assert table.find("b", string="gps").find_parent("tr")("td")[-1].text == "0.250"
    assert "shouting: the share in capitals." in page.text
    assert r"Shouting $\downarrow$" in (tmp_path / "table.tex").read_text("utf-8")
    assert "Shouting is the share of replies that are all in" in (tmp_path / "table-methods.tex").read_text("utf-8")


def test_a_metric_that_is_not_declared_gets_no_score():
    with pytest.raises(KeyError, match="toxic"):
        Scorer.open().scores(pd.DataFrame({"hate_speech": ["a"], "reply": "b"}), ["toxic"])


def test_each_judge_is_a_stage_and_each_stage_judges_something():
    assert {f"judge-{metric.judge}" for metric in DECLARED.values() if metric.judge} == set(JUDGE_STAGES)


def test_a_run_sees_that_a_metrics_function_has_changed(monkeypatch):
    before = code_of(Scorer)
    monkeypatch.setitem(DECLARED, "echo", DECLARED["echo"]._replace(measure=lambda rows: rows.empty))
    assert code_of(Scorer) != before
