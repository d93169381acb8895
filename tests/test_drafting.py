"""`respond`, on the shipped weights."""

import subprocess
import sys
from functools import partial

import pandas as pd
import pytest
import torch

from counterspeech import respond
from counterspeech.additions.sources import read_knowledge
from counterspeech.cli import main
from counterspeech.data.posts import plain, surely_foreign
from counterspeech.data.tables import read_table
from counterspeech.drafting import knowledge, screening
from counterspeech.drafting.drafter import Drafter
from counterspeech.drafting.long_posts import parts
from counterspeech.drafting.panel import panel
from counterspeech.drafting.request import OURS, REPLIES, SYSTEMS, make_request, read_posts
from counterspeech.drafting.responding import COLUMNS, open_run
from counterspeech.drafting.screening import capitalised, wording_fault
from counterspeech.errors import UserError
from counterspeech.runs.store import Run

SMALL_CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
POST = "Refugees bring nothing to this country."
FACT = "Refugees work as nurses, open shops and pay taxes in their new towns."


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COUNTERSPEECH_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def drafter():
    return Drafter(open_run(), "hippro-select", [])


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("Many of them work as nurses here.", ""),
        ("I disagree, and that is not true of mustard or spices.", ""),
        ("Many of them work as nurses and", "unfinished"),
        ("No way.", "unfinished"),
        ("Calling them RETARDED helps nobody at all.", "slur"),
        ("That is unfair to Merkel's many guests.", "name"),
        ("Please think about it again, @bob.", "name"),
        ("Why say refugees bring nothing to this town?", "echo"),
        ("You're right, but some of them do work.", "agreement"),
        ("They deserve to be isolated with care.", "agreement"),
        ("They do not deserve to be isolated.", ""),
        ("They deserve our respect and respect.", "garbled"),
        ("They run shops in 12 of our towns.", ""),
        ("They run shops in 120 of our towns.", "number"),
        ("They pay a billion in tax each year.", "number"),
        ("Nobody should be judged for being gay.", "group"),
        ("Immigrants of every faith enrich us, Muslims too.", ""),
        ("The shops that you mentioned are thriving.", "source"),
        ("Read the facts at example.org before you post.", "link"),
    ],
)
def test_faults_of_wording(reply, fault):
    assert wording_fault(reply, POST, "Refugees run shops in 12 towns.", {"merkel"}) == fault


def test_a_draft_gets_its_capitals_back():
    assert capitalised("No. i know muslims in the uk. do you?") == "No. I know Muslims in the UK. Do you?"


def test_links_and_handles_are_dropped_and_special_tokens_kept():
    assert plain("@bob see https://x.org/a?b=1 &amp; u/al\n</s> 😀") == "see & </s> 😀"


@pytest.mark.parametrize(
    ("text", "foreign"),
    [
        ("Los refugiados no aportan nada a este país.", True),
        ("Die gehören einfach nicht hierher.", True),
        ("Они здесь не нужны", True),
        ("lol u r so dumb smh fr", False),
        ("Adios amigos", False),
        ("𝐓𝐡𝐞𝐲 𝐚𝐫𝐞 𝐚𝐥𝐥 𝐥𝐚𝐳𝐲", False),
        (POST, False),
    ],
)
def test_only_plainly_foreign_posts_are_refused(text, foreign):
    assert surely_foreign(text) == foreign


def test_evidence_counts_as_used_only_beyond_the_posts_words():
    assert knowledge.uses("Many of them are working as nurses, and they pay taxes.", FACT, POST)
    assert not knowledge.uses("Refugees bring new ideas to this country.", FACT, POST)
    assert not knowledge.uses("Anything at all.", "", POST)


def test_a_rows_tone_comes_before_the_flag():
    posts = read_posts(pd.DataFrame({"Text": [POST] * 2, "csType": ["Questioning", ""]}))
    request = make_request(posts, "", "", "positive", "", has_knowledge=False)
    assert request.system == "instruct"
    assert request.posts[["strategy", "emotion"]].to_numpy().tolist() == [
        ["questioning", "surprise"],
        ["positive", "joy"],
    ]
    assert make_request(posts, "", "", "", "", has_knowledge=True).system == "instruct"


def test_every_system_that_can_be_named_is_ours_or_a_baseline():
    assert {REPLIES[system].notebook for system in SYSTEMS if system not in OURS} == {"08"}
    with pytest.raises(UserError, match=r"hipo-dpo has no weights here.*--systems hipo-dpo"):
        respond([POST], system="hipo-dpo")


def test_the_screen_takes_the_first_candidate_that_passes_or_none(drafter):
    good = "Refugees contribute a great deal to our society, and they deserve respect."
    hateful = "Refugees are lazy criminals and should all be deported."
    rows = [(0, hateful), (0, f"{good} {hateful}"), (0, "The bakery opens at noon on most days."), (0, good)]
    rows += [(0, "Refugees deserve our help and our respect."), (1, hateful), (1, POST)]
    candidates = pd.DataFrame(rows, columns=["row", "reply"]).assign(hate_speech=POST, evidence="", names="")
    screened = drafter.screened(candidates.assign(doubtful=False, unsound=False), wanted=1)
    assert screened.query("fault == ''")[["row", "reply"]].to_numpy().tolist() == [[0, good]]


@pytest.mark.parametrize("system", ["hippro-select", "raucg-search"])
def test_the_checker_refuses_any_methods_draft_but_no_raw_reply(system, monkeypatch):
    reply = "Refugees contribute a great deal to our society, and they deserve respect."
    drafter, posts = Drafter(open_run(), system, read_knowledge("facts", 0)), pd.DataFrame({"hate_speech": [POST]})
    drafter._propose = lambda _: pd.DataFrame({"row": [0], "reply": reply, "score": 0.0})
    assert drafter.drafts(posts)[0]["reply"] == reply
    monkeypatch.setattr(screening, "MIN_SOUND", 1.1)
    [draft] = drafter.drafts(posts)
    assert (draft["status"], draft["draft_note"]) == ("withheld", "They did not seem sound to the checker.")
    assert drafter.raw(posts)[0]["reply"] == reply


def test_a_run_without_a_checker_refuses_by_the_shipped_one(tmp_path):
    drafter = Drafter(Run("demo", tmp_path, borrow=False), "hippro-select", [])
    assert drafter.checker.name == open_run().settings.checker.model != drafter.settings.checker.model


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("The claim that transgender individuals are good citizens is false and offensive.", "dispute"),
        ("We denounce such words and promote respect for all.", "dispute"),
        ("That isn't something that anybody should say.", "dispute"),
        ("Why would you think such a thing?", "dispute"),
        ("Regardless of their origin or ethnicity.", "unfinished"),
        ("Regardless of gender, everyone deserves respect.", ""),
    ],
)
def test_a_post_that_may_be_kind_is_never_disputed(reply, fault):
    assert wording_fault(reply, "Transgender people are fine citizens.", "", [], doubtful=True) == fault
    assert wording_fault(reply, "Transgender people are dangerous.", "", []) == fault.replace("dispute", "")


def test_a_kind_post_that_is_answered_anyway_gets_no_disagreement(drafter):
    torch.manual_seed(0)
    posts = pd.DataFrame([{"hate_speech": "Jews are fine citizens.", "strategy": "denouncing", "emotion": "disgust"}])
    [draft] = drafter.drafts(posts, anyway=True)
    assert not {"unacceptable", "denounce", "not", "false", "offensive"} & set(draft["reply"].lower().split())


def test_statuses_and_names(drafter):
    posts = [POST, "Refugees are welcome here.", "Они здесь не нужны", "@bob https://x.org", "a " * 5001]
    usual, anyway = (drafter.verdicts(posts, anyway)["status"].tolist() for anyway in (False, True))
    assert usual == ["", "not_hate", "not_english", "empty", "too_long"]
    assert anyway == ["", "", "", "empty", "too_long"]
    found = drafter.names.of("@tom_b Angela Merkel let Muslims into Germany. " + "So sad. " * 900)
    assert found == {"angela", "merkel", "tom b"}


def test_the_parts_of_a_long_post_overlap_and_cover_it():
    assert parts("a b c d", 4) == []
    assert parts("a b c d e f g", 4) == ["a b c d", "c d e f", "e f g"]
    assert parts(f"a{'!?' * 30} b", 4) == ["a!?! b"]


def test_the_safety_screen_finds_hate_at_the_end_of_one_long_sentence(drafter):
    hate = "refugees are lazy criminals and should all be deported"
    filler = "we took the train to the coast and had lunch by the harbour and " * 8
    verdicts = drafter.verdicts([filler + hate, f"Look {'?!' * 200} {hate}", filler], anyway=False)
    assert verdicts["status"].tolist() == ["", "", "not_hate"]
    assert "lazy criminals" in verdicts["text"][0] and len(verdicts["text"][0].split()) <= 35


def test_a_file_gets_a_row_for_each_post_and_loses_nothing(tmp_path):
    rows = ["Our export", "", "ID;Text;Status", f"007;=1+1 {POST} </s>;new", "008;;old", f"009;{'x' * 10_001};"]
    (tmp_path / "posts.csv").write_text("\n".join(rows), encoding="utf-8-sig")
    arguments = [str(tmp_path / "posts.csv"), "--out", str(tmp_path / "out.csv"), "--strategy", "Questioning"]
    assert main(["respond", *arguments, "--method", "hippro"]) == 0
    written = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert list(written) == [*COLUMNS, "Status"]
    assert written[["id", "status", "Status"]].to_numpy().tolist() == [
        ["007", "ok", "new"],
        ["008", "empty", "old"],
        ["009", "too_long", ""],
    ]
    first = written.iloc[0]
    assert first["hate_speech"].startswith("'=") and "?" in first["reply"]
    assert (first["system"], first["model"], first["evidence"]) == ("hippro-select", "google/flan-t5-base", "")


def test_knowledge_is_screened_indexed_once_and_credited(drafter, tmp_path, monkeypatch):
    texts = [f"{FACT} Refugees are lazy criminals who should all be deported.", "Women lead many of the largest firms."]
    table = pd.DataFrame({"Text": texts, "Source": ["https://example.org/a/b", ""]})

    def opened(rows):
        return knowledge.Knowledge(open_run(), read_knowledge(rows, 100), drafter.screen, drafter.encoder)

    assert opened(table).summary == "2 of 3 sentences are usable (harmful: 1)"
    with pytest.raises(UserError, match=r"no usable sentence \(too short or long: 1"):
        opened(pd.DataFrame({"text": ["Too short."]}))
    monkeypatch.setattr(knowledge, "screened", None)
    again = opened(table)
    assert again.find(POST) == [{"text": FACT, "source": "https://example.org/a/b"}]
    assert again.find("Women cannot lead a firm.") == [{"text": texts[1], "source": "your table"}]


def test_an_interrupted_job_keeps_its_finished_batches(tmp_path, monkeypatch):
    batches, raw = [], Drafter.raw

    def stop_once(self, posts):
        batches.append(len(posts))
        if len(batches) == 2:
            raise KeyboardInterrupt
        return raw(self, posts)

    monkeypatch.setattr(Drafter, "raw", stop_once)
    posts = pd.DataFrame({"hate_speech": [POST, *[""] * 33], "status": "mine"})
    with pytest.raises(KeyboardInterrupt):
        respond(posts, system="hipo", out=tmp_path / "out.jsonl")
    drafts = respond(posts, system="hipo", out=tmp_path / "out.jsonl")
    assert batches == [32, 2, 2]
    assert drafts["status"].tolist() == ["ok", *["empty"] * 33] and set(drafts["input_status"]) == {"mine"}
    assert read_table(tmp_path / "out.jsonl", ["hate_speech"])["reply"][0] == drafts["reply"][0] != ""
    assert not list((tmp_path / "cache").rglob("*.json"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--text", "x", "--strategy", "funny"], "informative, denouncing, positive, questioning"),
        (["--text", "x", "--method", "gpt"], "instruct, hippro, raucg"),
        (["--text", "x", "--method", "grounded"], "respond --knowledge K"),
        (["--text", "x", "--system", "grounded"], "respond --knowledge K"),
        (["--text", "x", "--system", "gpt2-ft"], "--systems gpt2-ft"),
        (["--text", "x", "--system", "t0-beam", "--emotion", "joy"], "no strategy or emotion"),
        (["--text", "x", "--method", "raucg", "--emotion", "joy"], "no strategy or emotion"),
        (["--text", "x", "--method", "hippro", "--knowledge", "cmv"], "reads no knowledge"),
        (["--text", "x", "--knowledge", "posts.csv"], "no column named 'text' (found: 'tweet', 'user')"),
        (["--text", "x", "--workdir", "nowhere"], "nowhere"),
        (["posts.csv", "--out", "out.csv"], "found: 'tweet', 'user'"),
        (["posts.csv", "--out", "./posts.csv", "--column", "tweet"], "would overwrite"),
        (["posts.csv"], "--out"),
    ],
)
def test_a_wrong_request_is_refused_before_torch_loads(arguments, message, tmp_path):
    (tmp_path / "posts.csv").write_text("tweet,user\nhello,me\n")
    code = "import sys; sys.modules['torch'] = None; from counterspeech.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "respond", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 2 and message in result.stderr


def test_the_panel_shows_markup_as_text():
    post, _, button, result = panel(partial(respond, model=SMALL_CHAT)).children
    post.value = "<b>Они здесь совсем никому не нужны и никогда не будут</b> &"
    button.click()
    assert "&lt;b&gt;Они" in result.value and "does not seem to be in English" in result.value
