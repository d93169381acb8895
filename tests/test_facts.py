import tomllib

import pandas as pd
import pytest

from counterspeech.additions.facts import FactFinder, attacked, unnamed
from counterspeech.additions.sources import debates_of
from counterspeech.data.corpora import Corpora
from counterspeech.data.readings import evidence_counts, evidence_labels
from counterspeech.data.text import text_key
from counterspeech.files import CHARGES, FACTS
from counterspeech.raucg.repository import build_repository
from counterspeech.settings import load_settings

TABLE = pd.read_csv(FACTS, keep_default_na=False).set_index("text")


@pytest.fixture(scope="module")
def finder():
    return FactFinder()


def test_a_run_quotes_no_myth_from_a_fact_check(sample, monkeypatch):
    myth, fact = "Refugees are each given a new car on arrival.", "In fact, most refugees travel to work by bus."
    row = {"claim": "They get cars.", "CS_ed": f"{myth} That is false. {fact}"}
    table = pd.DataFrame([row]).assign(fc_article_url="a page", antistereotype_url="")
    monkeypatch.setattr(Corpora, "table", lambda *_: table)
    debates = debates_of(sample, load_settings("cpu", {"knowledge.source": "fact-checks"}).knowledge)
    repository = build_repository(debates, lambda texts: [0] * len(texts), (), max_harm=1, min_words=7, max_words=40)
    assert repository.evidence["text"].tolist() == [fact]


def test_every_fact_can_be_reached_by_a_charge():
    charges = set(tomllib.loads(CHARGES.read_text(encoding="utf-8")))
    listed = (TABLE["answers"] + " " + TABLE["bears_on"]).str.split()
    assert set(listed.explode()) <= charges
    answered = TABLE.groupby("group")["answers"].agg(lambda cells: set(" ".join(cells).split()))
    assert [text for text, own in listed.items() if answered[TABLE["group"][text]].isdisjoint(own)] == []


@pytest.mark.parametrize(
    ("post", "groups"),
    [
        ("Our women are not safe from migrants.", {"immigrants"}),
        ("Muslim immigrants hate Jews.", {"muslims", "immigrants"}),
        ("Trans women are men.", {"lgbt+"}),
        ("White men are as bad as Muslims.", {"other"}),
        ("Women only complain. African farmers have it worse.", set()),
        ("The Holocaust is a lie.", {"jews"}),
        ("My black cat hates the transit van.", set()),
    ],
)
def test_the_attacked_group(post, groups):
    assert attacked(post) == groups


def test_only_the_attacked_groups_name_is_taken_out():
    assert unnamed("All the Muslim men beat women, as the Quran says.", {"muslims"}) == (
        "they beat women, as the Quran says."
    )


@pytest.mark.parametrize(
    ("post", "claim"),
    [
        ("The banks all belong to greedy Jews.", "Jews control the banks and are greedy."),
        ("Nobody was gassed, the Holocaust is made up.", "The Holocaust did not happen or is exaggerated."),
        ("Foreigners are taking all the jobs round here.", "Immigrants steal our jobs."),
        ("Refugees are taking all the jobs round here.", "Refugees take our jobs."),
        ("Nice weather today. Never let a woman drive a car, they crash.", "Women cannot drive."),
        ("Trans people are mentally ill.", "Transgender people are deluded or pretending."),
        ("Lesbians are mentally ill.", "Being gay is an illness."),
    ],
)
def test_the_first_fact_answers_the_posts_claim(finder, post, claim):
    found = finder.find(post)
    first = TABLE.loc[found[0]["text"]]
    assert first["claim"] == claim
    assert found[0]["source"] == f"model-written, not reviewed by experts, from {first['source']}"
    assert {TABLE["group"][fact["text"]] for fact in found} == {first["group"]}


@pytest.mark.parametrize(
    "post",
    [
        "",
        "They steal our jobs.",
        "Gypsies steal our jobs.",
        "Muslims are terrible drivers.",
        "Trans people spread AIDS.",
        "I hate Jews.",
        "Refugees are welcome in our town.",
        "The mosque opens at nine on Fridays.",
    ],
)
def test_a_post_that_no_fact_answers_gets_none(finder, post):
    assert finder.find(post) == []


def test_the_labels_are_counted_by_knowledge(tmp_path):
    rows = ["knowledge,search,post,rank,evidence,answers,prejudiced", "a,s,01,1,1e5,1,0", "a,s,01,2,ee,1,1"]
    rows += ["a,s,02,1,,,", "a,s,03,1,ff,0,1", "b,s,01,1,,,"]
    (path := tmp_path / "evidence.csv").write_text("\n".join(rows), encoding="utf-8")
    assert evidence_counts(evidence_labels(path)).to_numpy().tolist() == [[3, 2, 1, 1], [1, 0, 0, 0]]


def test_the_labelled_facts_are_the_shipped_ones():
    labels = evidence_labels().query("knowledge == 'facts'")
    assert labels["post"].nunique() == 100
    assert set(labels["evidence"].dropna()) <= set(TABLE.index.map(text_key))
