"""The report, on a small run folder with hostile texts. test_pipeline.py reads that of a whole run."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from selenium.webdriver.support.wait import WebDriverWait

from counterspeech.evaluation.scoring import Scorer
from counterspeech.files import RESULTS
from counterspeech.models.generation import generate
from counterspeech.results.store import Results, write_csv
from counterspeech.results.systems import score_system
from counterspeech.results.verdicts import published_verdicts
from counterspeech.runs import plan as planning
from counterspeech.runs import report
from counterspeech.runs.store import Run
from reading import choose, chromium, open_report, texts

MARKUP = "</script><img src=x onerror=\"document.title='taken'\"><b>$x$</b> {{ 7 * 7 }} <!--"
OVERRIDES = {"run.metrics": ["relevance", "echo"], "metrics.resamples": 50}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, sample):
    run, posts = Run("demo", tmp_path_factory.mktemp("a #run"), OVERRIDES), sample.raucg_posts().head(2)
    posts = posts.assign(hate_speech=[f"They are all lazy. {MARKUP}", "They never work."], target=["jews", "women"])
    answers = {
        "raucg-search": {"reply": f"They work. {MARKUP}", "evidence": MARKUP},
        "gpt2-topk": {"reply": "I agree."},
    }
    found = {}
    for system, answer in answers.items():
        stage = f"replies/raucg/{system}"
        run.make(stage, lambda out, answer=answer: generate(lambda batch: [answer] * len(batch), posts, out))
        found["raucg", system] = score_system(run, Scorer(run), stage)
    scores, systems = {name: own[0] for name, own in found.items()}, [own[1] for own in found.values()]
    Results.of(run.folder).write(scores, systems)
    Results.of(run.folder).write_summary(50)
    shutil.copytree(planning.NOTEBOOKS, run.folder / "notebooks")
    report.write_report(run, report.export_replies(run))
    return run.folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as chrome:
        yield chrome


@pytest.fixture
def phone(browser):
    screen = {"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    yield browser
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def place(browser, element):
    return browser.execute_script("return arguments[0].getBoundingClientRect().toJSON()", element)


def page(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def test_a_reader_with_no_network_finds_a_result_the_replies_an_equation_and_the_way_back(folder, browser):
    open_report(browser, folder, "raucg-search", posts=2)


def test_html_in_a_post_stays_text_and_each_reply_stands_under_its_own_system(folder, browser):
    browser.get((folder / "report.html").as_uri())
    choose(browser, "target", "jews")
    assert texts(browser, "article p b") == [f"Post: They are all lazy. {MARKUP}"]
    rows = dict(zip(texts(browser, "article tbody th"), texts(browser, "article td:nth-child(2)"), strict=True))
    assert rows == {
        "raucg-search\nOur additions, and yours · SmolLM2-360M-Instruct": f"They work. {MARKUP}\nEvidence: {MARKUP}",
        "gpt2-topk\nBaselines · gpt2-medium": "I agree.",
    }
    assert browser.title == "counterspeech: demo profile, settings changed"
    assert not browser.find_elements("css selector", "article img, article td b")


def test_on_a_laptop_the_findings_come_first_and_a_tables_heads_stay_in_sight(folder, browser):
    browser.get((folder / "report.html").as_uri())
    findings = browser.find_element("id", "findings")
    assert place(browser, findings)["bottom"] < 768
    for row in published_verdicts().itertuples():
        assert f"{row.says}: {row.verdict}." in findings.text
        assert row.ours in findings.text
    table = browser.find_element("css selector", "#published ~ .scores")
    browser.execute_script("arguments[0].scrollIntoView(); scrollBy(0, 400)", table)
    head, menu = (
        place(browser, own)
        for own in (table.find_element("tag name", "thead"), browser.find_element("tag name", "nav"))
    )
    assert head["top"] == pytest.approx(menu["bottom"], abs=2)


def test_on_a_phone_a_reply_has_the_screens_width_and_the_page_no_more(folder, phone):
    phone.get((folder / "report.html").as_uri())
    assert min(cell.rect["width"] for cell in phone.find_elements("css selector", "article td:nth-child(2)")) > 300
    assert phone.execute_script("return document.documentElement.scrollWidth") <= 390


def test_the_filter_takes_words_in_any_order_and_agrees_with_the_list_after_back(folder, browser):
    browser.get((folder / "report.html").as_uri())
    choose(browser, "system", "gpt2-topk")
    browser.find_element("name", "words").send_keys("agree  NEVER they")
    assert texts(browser, "article p b, article td:nth-child(2)") == ["Post: They never work.", "I agree."]
    browser.find_element("css selector", "a[href^='notebooks/00_']").click()
    browser.back()
    WebDriverWait(browser, 10).until(lambda _: texts(browser, "#count") == ["1 of 2 posts match."])
    assert [browser.find_element("name", name).get_property("value") for name in ("system", "words")] == [
        "gpt2-topk",
        "agree  NEVER they",
    ]
    assert texts(browser, "article td:nth-child(2)") == ["I agree."]


def test_a_copy_sent_alone_shows_no_link_to_another_file(folder, browser, tmp_path):
    def links_to_files(path):
        browser.get(path.as_uri())
        return [text for text in texts(browser, "a:not([href^='#'], [href^='https:'])") if text]

    assert links_to_files(folder / "report.html")
    assert texts(browser, ".alone") == [""]
    assert not links_to_files(shutil.copyfile(folder / "report.html", tmp_path / "report.html"))
    assert "apart from its run's folder" in texts(browser, ".alone")[0]


def test_a_table_groups_its_rows_and_says_which_are_cut_short(folder, tmp_path, monkeypatch):
    published, folder = (Path(shutil.copytree(own, tmp_path / own.name)) for own in (RESULTS, folder))
    listed = Results(published).systems()
    listed.loc[listed["system"] == "raucg-langevin", "n"] = 100
    write_csv(listed, published / "systems.csv")
    monkeypatch.setattr(report, "RESULTS", published)
    report.write_report(run := Run.saved(folder), report.export_replies(run))
    table = page(folder / "report.html").find(id="published").find_next("table")
    groups = {group.tr.text: [name.text for name in group("b")] for group in table("tbody")}
    assert list(groups) == ["The paper's method", "Baselines", "Our additions, and yours", "Controls"]
    for system, names in zip(("raucg-langevin", "gps", "raucg-search", "constant"), groups.values(), strict=True):
        assert system in names
    rows = {name.text: name.find_parent("tr") for name in table("b")}
    assert next(iter(rows)) == "raucg-langevin"
    assert "of the paper's 2,000 steps" in rows["raucg-langevin"].th.text
    assert rows["raucg-langevin"].td.text == "only 100 of 352"
    assert rows["gps"].td.text == "352"


def test_on_the_sample_the_published_results_stand_apart(folder):
    heading = page(folder / "report.html").find(id="published")
    assert "not from this run" in heading.text
    summary = pd.read_csv(RESULTS / "summary.csv").set_index(["study", "system", "metric"])
    row = heading.find_next("b", string="raucg-search").find_parent("tr")
    assert f"{summary.at[('raucg', 'raucg-search', 'toxicity'), 'mean']:.3f} [" in row.text


def test_the_papers_figures_stand_under_the_published_rows_and_not_under_the_samples(folder):
    written = page(folder / "report.html")
    ours = written.find(id="published").find_next("b", string="gpt2-topk").find_parent("tr")
    heads = [head.text for head in ours.find_parent("table").thead("th")]
    theirs = dict(zip(heads, (cell.text for cell in ours.find_next_sibling("tr")(["th", "td"])), strict=True))
    assert (theirs["system"], theirs["toxicity ↓"], theirs["sound"]) == ("in the paper: GPT2-P_topk", "0.205 †", "")
    assert "in the paper" not in written.find(id="results").find_next("table").text


def test_every_page_links_back_and_has_no_dead_link_or_raw_equation(folder):
    paths = [*folder.glob("notebooks/*.html"), *folder.glob("docs/*.html")]
    assert len(paths) > len(planning.notebooks())
    for path, own in ((path, page(path)) for path in paths):
        links = {link["href"].partition("#")[0] for link in own("a", href=True) if ":" not in link["href"]}
        assert "../report.html" in links
        assert not [link for link in links if link and not (path.parent / link).is_file()], path
        assert not [equation.text for equation in own("math") if "\\" in equation.text], path


def test_scores_of_earlier_settings_are_not_shown_as_the_runs(folder, tmp_path):
    (run := Run("demo", shutil.copytree(folder, tmp_path / "run"), OVERRIDES | {"raucg.posts": 3})).record()
    written = page(report.write_report(run, report.export_replies(run)))
    assert "Nothing has been scored" in written.find(id="results").find_next("p").text
    assert not written.find(id="replies")
