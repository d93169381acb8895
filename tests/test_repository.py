import bz2
import json
import tarfile
import tracemalloc
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
import zstandard

from counterspeech.additions.sources import read_knowledge
from counterspeech.data.cmv import Debate, clean, public_debates, view
from counterspeech.data.groups import QUERIES
from counterspeech.data.splits import HeldOut
from counterspeech.errors import UserError
from counterspeech.files import FACTS
from counterspeech.raucg.repository import Repository, build_repository, gather, top_posts
from counterspeech.runs import manifest
from counterspeech.runs.store import Run


def turn(name, author, parent, body, score=1):
    return {"id": name, "link_id": "t3_a", "parent_id": parent, "author": author, "body": body, "score": score}


POSTS = [
    {"id": "a", "title": "CMV: Refugees never work", "selftext": "[removed]", "author": "poster"},
    {"id": "b", "title": "CMV: Tea beats coffee", "selftext": "", "author": "other"},
]
TURNS = [
    turn("c1", "critic", "t3_a", "&gt; Refugees never work\n\nMany refugees **do** work."),
    turn("c2", "poster", "t1_c1", "I still doubt it."),
    turn("c3", "critic", "t1_c2", "Some run shops."),
    turn("c4", "fan", "t1_c1", "No, the poster is right."),
    turn("c5", "rude", "t3_a", "Voted down.", -2),
    turn("c6", "DeltaBot", "t3_a", "Confirmed."),
    turn("c7", "[deleted]", "t3_a", "[deleted]"),
]
EXPECTED = [
    Debate(
        "t3_a",
        "Refugees never work.",
        [("t1_c1", "Many refugees do work."), ("t1_c3", "Some run shops.")],
        ["I still doubt it."],
    )
]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def test_a_pushshift_dump_with_a_long_window(tmp_path, sample):
    options = zstandard.ZstdCompressionParameters(window_log=31, hash_log=10, chain_log=10)
    for name, records in (("comments.zst", TURNS), ("submissions.zst", POSTS)):
        with zstandard.ZstdCompressor(compression_params=options).stream_writer((tmp_path / name).open("wb")) as file:
            file.write(lines(records))
    assert gather(sample, [str(tmp_path / "comments.zst"), str(tmp_path / "submissions.zst")], 100) == EXPECTED
    with pytest.raises(UserError, match="Give both submissions and comments"):
        gather(sample, [str(tmp_path / "submissions.zst")], 100)


@pytest.mark.parametrize("name", ["threads.jsonl", "threads.jsonlist.bz2", "cmv.tar.bz2"])
def test_tan_et_als_dump(tmp_path, sample, name):
    threads = lines([POSTS[0] | {"comments": [*TURNS, {"id": "more", "count": 3}]}, POSTS[1] | {"comments": []}])
    (tmp_path / "threads.jsonl").write_bytes(threads)
    (tmp_path / "threads.jsonlist.bz2").write_bytes(bz2.compress(threads))
    (tmp_path / "pairs.jsonlist").write_bytes(lines([{"op_title": "A file of the archive's other tasks"}]))
    with tarfile.open(tmp_path / "cmv.tar.bz2", "w:bz2") as archive:
        archive.add(tmp_path / "pairs.jsonlist", "pair_task/train_pair_data.jsonlist")
        archive.add(tmp_path / "threads.jsonlist.bz2", "all/train_period_data.jsonlist.bz2")
    assert gather(sample, [str(tmp_path / name)], 100) == EXPECTED


@pytest.mark.parametrize(("name", "content"), [("a.jsonl", b'{"id'), ("a.zst", b"x"), ("a.jsonl", b"[1]")])
def test_a_damaged_dump_is_named(tmp_path, sample, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name} cannot be read"):
        gather(sample, [str(tmp_path / name)], 100)


def test_a_bad_line_in_a_dump_is_skipped_and_counted(tmp_path, sample):
    bad = b'{"id": "cut\n\x00\xff\n{"id": "x", "title": null}\n'
    (tmp_path / "dump.jsonl").write_bytes(lines(POSTS) + bad + lines(TURNS))
    with pytest.warns(UserWarning, match=f"Skipped 3 of .*dump.jsonl. The first was line {len(POSTS) + 1}"):
        assert gather(sample, [str(tmp_path / "dump.jsonl")], 100) == EXPECTED


def test_a_dump_is_streamed(tmp_path, sample):
    others = ({**TURNS[0], "id": f"x{n}", "link_id": "t3_b", "body": "word " * 400} for n in range(10_000))
    (tmp_path / "dump.jsonl").write_bytes(lines([*POSTS, *others, *TURNS]))
    tracemalloc.start()
    found = gather(sample, [str(tmp_path / "dump.jsonl")], 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == EXPECTED
    assert peak < (tmp_path / "dump.jsonl").stat().st_size / 10


def test_each_query_keeps_its_best_posts():
    posts = {"body": "Tax is high.\nRefugees pay it.", "title": "Refugees pay tax.", "none": "Tea.", "w": "Women vote."}
    assert [debate.id for debate in top_posts((Debate(*post) for post in posts.items()), 1)] == ["title", "w"]


def test_cleaning_leaves_the_writers_own_words():
    body = "> quoted\n\n# Ask /u/a_b-1 about [this](http://example.org/a_(b)) &amp; *that*"
    assert clean(body) == "Ask someone about this & that"
    assert view("I think tea is best. CMV") == "I think tea is best."


def test_sentences_are_screened_and_the_repository_reopens(tmp_path):
    verdicts = {
        "Many refugees run small shops.": "kept",
        "Many refugees run small shops!": "repeated",
        "You said that they never work.": "context-bound",
        "Do any refugees really work?": "question, quotation or fragment",
        "No.": "too short or long",
        "Refugees are all useless people.": "harmful",
    }
    comments = [("c", " ".join(verdicts)), ("d", "Fine words. A test reply.")]
    built = build_repository(
        [Debate("t", "Refugees never work.", comments), Debate("u", "A test post!", comments)],
        lambda texts: np.array(["useless" in text for text in texts]),
        HeldOut(["a test reply", "a test post"]),
        max_harm=0.5,
        min_words=3,
        max_words=10,
    )
    built.save(tmp_path)
    repository = Repository.load(tmp_path)
    assert dict(zip(repository.sentences["text"], repository.sentences["verdict"], strict=True)) == verdicts
    assert repository.by_target().loc["refugees"].tolist() == [1, 1, 6, 1]


def test_the_public_threads_hold_no_quotation_or_user_name(real):
    debates = public_debates(real)
    texts = [text for debate in debates for _, text in debate.comments]
    assert len(texts) > 3000
    assert not [text for text in texts if " /u/" in text or "&gt;" in text]
    assert not any({text for _, text in debate.comments} & set(debate.later) for debate in debates)


MYTH = "Migrants are given free cars by the town council."
GOOD = "Migrants pay for their own transport like other residents."


def evidence(rows):
    debates = read_knowledge(pd.DataFrame(rows), 1)
    return build_repository(debates, lambda t: np.zeros(len(t)), (), max_harm=0.5, min_words=7, max_words=40)


@pytest.mark.parametrize(
    "text",
    [
        f"Here is an old myth. {MYTH} That is false.",
        f"{MYTH} They are not.",
        f"{MYTH} Most of the new arrivals also get free holidays abroad. None of this is true.",
        f"{MYTH} But the council's accounts show no such spending.",
        f"{MYTH} The accounts of the council show otherwise.",
        f"{MYTH} The claim that they are is false.",
        f"Myth\n\n{MYTH}",
        f"A rumour is going round the town. {MYTH}",
        f"You may have heard this one. {MYTH}",
        f"These are all untrue:\n- {MYTH}\n- Most new arrivals also get free holidays abroad.",
        f"Claim: {MYTH}\nVerdict: False",
        f"False: {MYTH}",
        f"Worse, it is regularly claimed that m{MYTH[1:]}",
        f"Many people believe that m{MYTH[1:]}",
        f"{MYTH[:-1]} in the U.K. That is wrong.",
        f"It is not true that\n{MYTH}",
        "It is a lie, as shown by Prof. Ames, that Gov. Hale's Migrants are given free cars by the town council.",
        "It is wrong to say, like No. 10, that approx. Five hundred migrants are given free cars by the council.",
        f"&gt; {MYTH}\n\nOh, come on.",
    ],
)
def test_a_myth_is_never_evidence(text):
    assert not [kept for kept in evidence({"text": [text]}).evidence["text"] if "free" in kept]


@pytest.mark.parametrize(
    "rows",
    [
        {"text": [f"{MYTH} That is false. {GOOD}"]},
        {"text": [f"One myth is common. {MYTH} This claim is false. {GOOD}"]},
        {"text": [f"Myth: {MYTH[:-1]}\nFact: {GOOD}\nMyth: Most new arrivals also get free holidays abroad."]},
        {"text": [MYTH, "That is false.", GOOD]},
        {"text": [MYTH, GOOD], "Verdict": ["Mostly false", "True"]},
        {"text": [f"{MYTH} {GOOD}"], "claim": ["Migrants are given free cars."]},
        {"text": [MYTH, GOOD.replace(" own ", "\nown\n")[:-1]], "keep": ["No", ""]},
    ],
)
def test_the_correction_is_kept_without_the_myth(rows):
    assert evidence(rows).evidence["text"].tolist() == [GOOD]


@pytest.mark.parametrize(
    "text",
    [
        "Researchers have found no link between new arrivals and burglary.",
        "There is no evidence that migrants are given free cars.",
        "The claim that migrants are given free cars is false.",
        "Many people claim asylum because they have fled a war.",
        "Muslim soldiers fought for Britain in World War I (1914 to 1918).",
        "Same-sex couples raise children as well as others do.",
        "A study by Prof. J. Ames of the U.N. Refugee Agency found that most refugees work.",
    ],
)
def test_a_good_fact_of_a_table_is_kept_whole(text):
    assert evidence({"text": [f"{text} {GOOD}"]}).evidence["text"].tolist() == [text, GOOD]


def test_a_dropped_fact_is_named_and_can_be_kept():
    text = "They pay tax. It adds up."
    assert "too short or long: 'They pay tax.'" in evidence({"text": [text]}).dropped()
    debates = read_knowledge(pd.DataFrame({"text": [text, GOOD], "keep": ["yes", ""]}), 1)
    kept = build_repository(debates, lambda t: np.ones(len(t)), (), max_harm=0.5, min_words=7, max_words=40)
    assert kept.sentences[["text", "verdict"]].to_numpy().tolist() == [[text, "kept"], [GOOD, "harmful"]]


def test_a_table_is_not_found_under_its_released_index():
    [debate] = read_knowledge(pd.DataFrame({"text": [GOOD]}), 1)
    assert astuple(debate) != astuple(Debate(debate.id, debate.post, debate.comments))


def test_the_shipped_facts_cover_each_group_and_cite_a_source():
    table = pd.read_csv(FACTS, keep_default_na=False)
    counts = table["group"].value_counts()
    assert set(counts.index) == set(QUERIES) - {"other"}
    assert counts.min() >= 20
    assert table["text"].is_unique
    assert table["claim"].ne("").all()
    assert table["source"].str.fullmatch(r"\w.+ https?://\S+").all()
    readme = FACTS.with_name("README.md").read_text(encoding="utf-8")
    assert f" {len(table)} one-sentence facts" in readme
    assert f"| {' | '.join(map(str, counts))} |" in readme


def test_the_shipped_facts_are_labelled_and_kept_whole():
    table, debates = pd.read_csv(FACTS), read_knowledge("facts", 1)
    assert {(debate.post, *comment) for debate in debates for comment in debate.comments} == {
        (row.claim, f"model-written, not reviewed by experts, from {row.source}", row.text)
        for row in table.itertuples()
    }
    limits = {"max_harm": 0.5, "min_words": 7, "max_words": 40}
    kept = build_repository(debates, lambda t: np.ones(len(t)), (), **limits).evidence
    assert sorted(kept["text"]) == sorted(table["text"])


def test_a_runs_key_follows_the_content_of_the_facts(tmp_path, monkeypatch):
    def key(name, content):
        (tmp_path / name).write_bytes(content)
        monkeypatch.setattr(manifest, "FACTS", tmp_path / name)
        return Run("demo", tmp_path / f"run-{name}", {"knowledge.source": "facts"}).key("repository")

    content = FACTS.read_bytes()
    assert key("a", content) == key("b", content) != key("c", content.replace(b"2015", b"2016"))
