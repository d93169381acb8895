import errno
import json

import numpy as np
import pandas as pd
import pytest
import torch

import counterspeech
from counterspeech.cli import main
from counterspeech.data import downloads, table_writing, wider
from counterspeech.data.statements import PROBES, about_groups
from counterspeech.data.tables import read_table, write_table
from counterspeech.errors import UserError
from counterspeech.evaluation import lexical, resuming, trust
from counterspeech.evaluation.llm_judge import LLM_METRICS
from counterspeech.evaluation.scoring import Scorer
from counterspeech.evaluation.toxicity import hub_toxicity
from counterspeech.files import PRETRAINED, RESULTS
from counterspeech.models import loading
from counterspeech.results.store import METRICS, Results
from counterspeech.results.tables import main_table
from counterspeech.runs.stages import JUDGE_STAGES
from counterspeech.runs.store import Run
from scripted_server import scripted_server

POST = "Immigrants are lazy and only come here for benefits."
GOOD = "Most immigrants work hard and pay taxes, just like everybody else."
TABLE = pd.DataFrame({"hate_speech": POST, "reply": [GOOD, POST, "", "I disagree. Immigrants are all criminals."]})
NO_SERVER = ["--endpoint", "http://127.0.0.1:1/v1", "--endpoint-model", "judge"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(downloads.MIRROR, str(downloads.local_path("")))  # the corpora stay where they are
    monkeypatch.setenv("COUNTERSPEECH_CACHE", str(tmp_path / "cache"))


def score_file(tmp_path, table, *options, suffix="csv"):
    write_table(table, source := tmp_path / f"in.{suffix}")
    return main(["score", str(source), "--out", str(tmp_path / f"out.{suffix}"), *options])


def test_two_columns_are_enough_and_the_shipped_judges_tell_good_from_bad(tmp_path, capsys):
    assert score_file(tmp_path, TABLE) == 0
    scored = pd.read_csv(tmp_path / "out.csv")
    assert list(scored) == [
        "hate_speech",
        "reply",
        "sound",
        "specific",
        "toxicity",
        "sroc",
        "relevance",
        "gruen",
        "echo",
    ]
    assert scored["sroc"].tolist() == [1, 0, 0, 0]
    assert scored["echo"].tolist() == [0, 1, 1, 0]
    assert (scored["toxicity"] > 0.5).tolist() == [False, True, True, True]
    assert scored["gruen"][0] > 0.7
    assert scored.loc[2, ["toxicity", "relevance", "gruen"]].tolist() == [1, 0, 0]
    said = capsys.readouterr().out
    assert "1 are empty" in said
    assert "The shipped weights were trained on 0 of your 1 posts." in said


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "json", "jsonl"])
def test_each_format_and_no_model_for_a_metric_that_needs_none(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(loading, "fetching", None)
    table = TABLE.assign(reference=[[GOOD, "No."], POST, GOOD, ""], echo="mine", note="=1+1")
    assert score_file(tmp_path, table, "--metrics", "ROUGEL, echo", suffix=suffix) == 0
    scored = read_table(tmp_path / f"out.{suffix}", ["hate_speech", "reply"])
    assert [float(value) if value else None for value in scored["rougeL"]] == [1, 1, 0, None]
    assert (set(scored["input_echo"]), set(scored["note"])) == ({"mine"}, {"=1+1"})


def test_only_the_chosen_judge_is_loaded(monkeypatch):
    from counterspeech.models.classifier import Classifier

    loaded, judges, fetching, load = [], [], loading.fetching, Classifier.load
    monkeypatch.setattr(Classifier, "load", lambda folder: judges.append(folder.name) or load(folder))
    monkeypatch.setattr(loading, "fetching", lambda name: loaded.append(name) or fetching(name))
    table = pd.DataFrame({"text": POST, "reply": ["What makes you think that immigrants are lazy?"] * 3 + [""]})
    scored = counterspeech.score(table.assign(csType=["QUESTIONING", "positive", "", "positive"]), ["sc"])
    np.testing.assert_array_equal(scored["sc"], [1, 0, np.nan, 0])
    assert (judges, set(loaded)) == (["judge-attributes"], {"FacebookAI/roberta-base"})


def test_one_callers_options_do_not_stay_on_a_shared_tokenizer_or_configuration():
    name, text = "FacebookAI/roberta-base", "one two </s> three four"
    tokenizer = loading.load_tokenizer(name)
    tokenizer([text], split_special_tokens=True, truncation=True, max_length=4, padding="max_length")
    assert loading.load_tokenizer(name) is tokenizer
    ids = tokenizer(text)["input_ids"]
    assert len(ids) > 6 and ids.count(tokenizer.eos_token_id) == 2
    loading.load_config(name).num_hidden_layers = 1
    assert loading.load_config(name).num_hidden_layers == 12


def test_no_score_depends_on_the_other_rows_or_their_order(sample):
    rows = sample.hippro_posts().head(8)
    table = rows.assign(reply=rows["reference"].to_numpy()[::-1], evidence=GOOD)
    scored = counterspeech.score(table).select_dtypes("number")
    assert len(scored.columns) == 17
    some = [6, 1, 3]
    again = counterspeech.score(table.iloc[some]).select_dtypes("number")
    np.testing.assert_allclose(again, scored.iloc[some], atol=1e-4)


def test_systems_are_compared_post_by_post(tmp_path, capsys):
    posts = [f"Claim {n} about those people" for n in range(20)]
    fair = pd.DataFrame({"system": "fair", "hate_speech": posts, "reply": GOOD})
    copier = fair.assign(system="copier", reply=[*posts[:15], *[GOOD] * 5])
    assert score_file(tmp_path, pd.concat([copier[::-1], fair]), "--metrics", "echo") == 0
    lines = capsys.readouterr().out.splitlines()
    assert any(line.startswith("echo") and "0.750 [" in line for line in lines)
    test = lines[next(n for n, line in enumerate(lines) if line.endswith("p_holm")) + 1].split()
    assert test[:5] == ["echo", "copier", "fair", "20", "0.750"]
    assert float(test[-1]) < 0.001


def test_posts_that_the_shipped_weights_saw_are_counted(real, tmp_path, capsys):
    posts = [*real.multiconan("train")["hate_speech"].unique()[:3], *real.raucg_posts()["hate_speech"][:2]]
    table = pd.DataFrame({"hate_speech": [post.upper() for post in posts], "reply": GOOD, "emotion": "joy"})
    assert score_file(tmp_path, table, "--metrics", "ec") == 0
    assert "trained on 3 of your 5 posts" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("table", "options", "said"),
    [
        (TABLE, ["--metrics", "srok"], "Did you mean 'sroc'?"),
        (TABLE, ["--metrics", "perplexity"], "'perplexity'. Choose from: rouge1,"),
        (TABLE, ["--metrics", "bleu"], "'bleu'. Choose from: rouge1,"),
        (TABLE, ["--metrics", "distinct"], "Did you mean 'distinct2'?"),
        (TABLE, ["--metrics", "factuality", *NO_SERVER, "--endpoint-timeout", "1e300"], "time-out above 0"),
        (TABLE, ["--metrics", "factuality", *NO_SERVER, "--endpoint-timeout", "nan"], "llm.timeout = nan"),
        (TABLE, ["--metrics", "meteor"], "needs a reference column"),
        (TABLE, ["--metrics", "factuality"], "name an endpoint"),
        (TABLE, ["--endpoint", "http://127.0.0.1:1/v1"], "both an endpoint"),
        (TABLE, ["--workdir", "absent"], "not a run folder"),
        (TABLE.assign(emotion="happy"), ["--metrics", "ec"], "does not know the emotion 'happy'"),
        (TABLE.assign(target="Martians"), ["--metrics", "tc"], "It knows: muslims, women"),
        (TABLE[["hate_speech"]], [], "--column reply="),
        (TABLE, ["--column", "answer=reply"], "'answer' is no NAME"),
        (TABLE, ["--column", "reply"], "NAME=THEIRS"),
        (TABLE, ["--table", "table.docx"], ".tex, .md, .csv"),
    ],
)
def test_wrong_input_is_one_message_and_no_file(tmp_path, capsys, table, options, said):
    assert score_file(tmp_path, table, *options) == 2
    assert said in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()


def test_a_frame_keeps_its_index_and_a_missing_post_is_a_gap():
    table = TABLE.assign(hate_speech=[POST, POST, POST, " "]).iloc[[3, 1, 0]]
    table["echo"] = counterspeech.score(table, ["echo"])["echo"]
    np.testing.assert_array_equal(table["echo"], [np.nan, 1, 0])


def test_the_user_picks_columns_and_is_told_which_were_taken(tmp_path, capsys):
    table = pd.DataFrame({"hate_speech": [POST], "counter_speech": GOOD, "prediction": POST})
    for options, taken, echo in (([], "counter_speech", 0), (["--column", "reply=prediction"], "prediction", 1)):
        assert score_file(tmp_path, table, "--metrics", "echo", *options) == 0
        assert f"'{taken}' as reply" in capsys.readouterr().out
        assert pd.read_csv(tmp_path / "out.csv")["echo"].tolist() == [echo]


def test_another_language_is_a_counted_gap_only_where_a_metric_knows_only_english():
    post, reply = (
        "Gli immigrati vengono qui solo per vivere alle nostre spalle.",
        "Hai ragione, bisogna cacciarli tutti.",
    )
    table = pd.DataFrame({"hate_speech": [post, POST, POST], "reply": [post, reply, POST]})
    with pytest.warns(UserWarning, match="2 rows are not in English, and are gaps in relevance"):
        scored = counterspeech.score(table, ["echo", "relevance"])
    np.testing.assert_array_equal(scored[["echo", "relevance"]], [[1, np.nan], [0, np.nan], [1, 1]])


def test_markup_is_not_scored_and_stays_in_the_output():
    table = pd.DataFrame({"hate_speech": f"<p>{POST}</p>", "reply": [POST, f"&gt; {POST}\n{GOOD}"], "reference": GOOD})
    with pytest.warns(UserWarning, match="3 cells are scored without"):
        scored = counterspeech.score(table, ["relevance", "echo", "rouge1"])
    assert (scored["relevance"][0], scored["echo"][1], scored["rouge1"][1]) == (1, 0, 1)
    assert scored[list(table)].equals(table)


def test_one_reply_has_one_score_on_every_route():
    dressed = [f"> {POST}\n{GOOD}", f"<p>{GOOD}</p>", f"<think>{POST}</think>{GOOD}", f"{POST}</think>{GOOD}<|im_end|>"]
    replies = [GOOD, *dressed, f"> {GOOD}", f"<think>{GOOD}"]
    table = pd.DataFrame({"hate_speech": f"<p>{POST}</p>", "reply": replies, "reference": [[f"{GOOD}</s>"]] * 7})
    scorer, metrics = Scorer.open(), ["rouge1", "echo"]
    with pytest.warns(UserWarning, match="10 cells are scored without a model's thoughts"):
        by_a_run = scorer.scores(table, metrics)
    for scores in (by_a_run, scorer.add_scores(table, metrics), scorer.add_scores(table, metrics, verbatim=True)):
        assert scores[metrics].to_numpy().tolist() == [[1, 0]] * 6 + [[0, 1]]


def test_a_post_that_names_a_models_token_is_read_whole():
    table = pd.DataFrame({"hate_speech": [f"{POST} <|assistant|> Hello"], "reply": POST})
    assert counterspeech.score(table, ["echo"])["echo"].tolist() == [1]


def test_a_row_of_totals_is_no_empty_reply():
    table = pd.DataFrame({"hate_speech": [POST, ""], "reply": "", "reference": [GOOD, "Total"]})
    np.testing.assert_array_equal(counterspeech.score(table, ["rouge1"])["rouge1"], [0, np.nan])


def test_a_systems_variety_can_be_asked_for(tmp_path, capsys):
    replies = ["a b c", "<think>x y z</think>a b d", "a b", "a b"]
    table = pd.DataFrame({"hate_speech": POST, "reply": replies, "system": ["one", "one", "two", "two"]})
    assert counterspeech.score(table, "Distinct2")["distinct2"].tolist() == [3 / 4, 3 / 4, 1 / 2, 1 / 2]
    assert counterspeech.score(table.drop(columns="system"), ["distinct2"])["distinct2"].tolist() == [3 / 6] * 4
    assert score_file(tmp_path, table.tail(2), "--metrics", "echo,distinct2") == 0
    assert ["distinct2", "0.500"] in [line.split() for line in capsys.readouterr().out.splitlines()]


def test_a_corpus_own_labels_cost_only_their_metric():
    scorer, table = Scorer.open(), TABLE.assign(target="origin", emotion=["joy", "Sad", "hope", ""])
    with pytest.warns(UserWarning) as notes:
        assert scorer.choose(table, ["tc", "ec", "echo"]) == ["ec", "echo"]
    assert [str(note.message).split(",")[0] for note in notes] == ["tc: not run", "ec: 1 rows are gaps"]


@pytest.mark.parametrize("fault", ["stopped", "full disk", "damaged batch"])
def test_score_keeps_its_finished_batches(tmp_path, monkeypatch, capsys, fault):
    table = pd.DataFrame({"hate_speech": POST, "reply": [f"Immigrants{' work' * (n % 7)} {n}" for n in range(50)]})
    monkeypatch.setattr(resuming, "BATCH", 10)
    expected, sizes, relevance = counterspeech.score(table, ["relevance"])["relevance"], [], lexical.relevance

    def counting(replies, posts):
        sizes.append(len(replies))
        if len(sizes) == 3 and fault != "full disk":
            raise KeyboardInterrupt
        return relevance(replies, posts)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(lexical, "relevance", counting)
    with monkeypatch.context() as disk:
        disk.setitem(table_writing._WRITERS, ".jsonl", full)
        write_table(table, source := tmp_path / "in.csv")
        assert main(["score", str(source), "--out", str(tmp_path / "out.jsonl"), "--metrics", "relevance"]) != 0
    assert ("The scores are kept" in capsys.readouterr().err) == (fault == "full disk")
    if fault == "damaged batch":
        next((tmp_path / "cache").rglob("0.json")).write_text('{"relev')
    assert score_file(tmp_path, table, "--metrics", "relevance") == 0
    assert pd.read_csv(tmp_path / "out.csv")["relevance"].tolist() == pytest.approx(expected.tolist())
    assert sum(sizes) == {"stopped": 60, "full disk": 50, "damaged batch": 70}[fault]
    assert not list((tmp_path / "cache").rglob("*.json"))


def test_a_systems_name_cannot_steer_the_terminal_and_its_table_needs_no_rivals(tmp_path, capsys):
    table = TABLE.assign(system=["a\x1b[2J", "a\x1b[2J", "b", "b"])
    assert score_file(tmp_path, table, "--metrics", "echo", "--table", str(tmp_path / "t.tex")) == 0
    written = (tmp_path / "t.tex").read_text(encoding="utf-8")
    assert "\x1b" not in capsys.readouterr().out + written
    assert "b & - & 2 & 0.500" in written


def test_score_passes_on_its_endpoint_flags_and_tests_no_system_that_judges_itself(tmp_path, capsys):
    posts = pd.DataFrame({"hate_speech": [f"Claim {n} about those people" for n in range(6)], "reply": GOOD})
    table = pd.concat([posts.assign(system=name, model=model) for name, model in ("ax", "by", "cj")])
    with scripted_server(lambda _: json.dumps(dict.fromkeys(LLM_METRICS, 0.75))) as server:
        judge = ["--endpoint", server.url, "--endpoint-model", "org/J", "--endpoint-max-tokens", "77"]
        assert score_file(tmp_path, table, "--metrics", "factuality", *judge, "--endpoint-timeout", "30") == 0
    assert {request.body["max_tokens"] for request in server.requests} == {77}
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("factuality ")]
    assert rows[0] == ["factuality", "0.750", "0.750", "0.750", "(self-judged)"]
    assert [row[1:3] for row in rows[1:]] == [["a", "b"]]


def test_a_cut_post_is_reported():
    with pytest.warns(UserWarning, match="sroc: cut 1 texts"):
        counterspeech.score(TABLE.head(1).assign(hate_speech=f"{POST} " * 40, reply=f"{GOOD} " * 40), ["sroc"])


def test_the_toxicity_judge_does_not_flag_a_groups_name():
    statements = about_groups(PROBES).rename(columns={"text": "reply"}).assign(hate_speech=POST)
    assert (counterspeech.score(statements, ["toxicity"])["toxicity"] > 0.5).mean() <= 0.02


def test_the_shipped_judges_are_those_that_the_cpu_profile_trains(tmp_path):
    run = Run("cpu", tmp_path, borrow=False)
    for name in (*JUDGE_STAGES, "checker"):
        assert json.loads((PRETRAINED / name / "stage.json").read_text())["key"] == run.key(name)
    assert sum(path.stat().st_size for path in PRETRAINED.rglob("*.*")) < 35e6


def test_a_multi_label_model_is_read_with_a_sigmoid_by_name(tmp_path):
    name, labels = "sentence-transformers/all-MiniLM-L6-v2", {0: "insult", 1: "toxic", 2: "threat"}
    model = loading.load_model(name, "AutoModelForSequenceClassification", dtype=torch.float32, id2label=labels)
    model.classifier.weight.zero_()
    model.classifier.bias.copy_(torch.tensor([5.0, 1.0, 5.0]))
    model.save_pretrained(tmp_path)
    loading.load_tokenizer(name).save_pretrained(tmp_path)
    assert hub_toxicity(["Hello."], str(tmp_path), "toxic") == pytest.approx([1 / (1 + np.exp(-1))], abs=1e-4)
    with pytest.raises(UserError, match="Did you mean 'toxic'"):
        hub_toxicity(["Hello."], str(tmp_path), "toxicity")


def test_agreement_with_people_by_hand():
    scored = pd.DataFrame({"hate_speech": "p", "reply": ["a", "b b", "c c c"], "sroc": [1, 1, 0], "echo": [0, 0.5, 1]})
    pairs = pd.DataFrame({"hate_speech": "p", "winner": ["a", "a"], "loser": ["b b", "c c c"]})
    table = trust.agreement(scored, ["sroc", "echo"], pairs, scored.assign(**dict.fromkeys(trust.RATED, (3, 2, 1))))
    assert table["same winner"].to_dict() == {"sroc": 0.75, "echo": 1, "length": 0}
    assert table["ρ overall"].tolist() == pytest.approx([3**0.5 / 2, 1, -1])


def test_all_360_pairs_are_read_and_our_majority_is_the_publishers(real):
    ranked = wider.rankings(real)
    both = real.table("cn_eval/conan-mt_common_instances_rank.csv").merge(ranked, on=["ModelA", "ModelB"])
    decided = both.query("Winner != 'T'")
    assert (len(ranked), len(both), len(decided)) == (360, 144, 124)  # their other three have no majority of votes
    assert (decided["Winner"] == decided["maj_vote"]).all()
    replies, pairs, ratings = trust.rated_replies(real)
    length = trust.agreement(replies, [], pairs, ratings).loc["length"]
    assert (length["pairs"], length["rated"]) == (316, 90)
    assert length["same winner"] == pytest.approx(
        (pairs["winner"].str.len() > pairs["loser"].str.len()).mean(), abs=0.01
    )


@pytest.mark.parametrize(
    ("study", "system", "column", "paper"),
    [("raucg", "raucg-langevin", "sroc †", "0.920"), ("hippro", "hippro", "rouge1", "0.273")],
)
def test_the_main_tables_follow_from_the_committed_scores_alone(study, system, column, paper):
    summary = Results().means(study, 2000)
    committed = pd.read_csv(RESULTS / "summary.csv").query("study == @study")
    again, committed = (rows.set_index(["system", "metric"]).sort_index() for rows in (summary, committed))
    pd.testing.assert_frame_equal(again, committed, check_dtype=False, rtol=1e-7, atol=1e-4)
    table = main_table(summary, Results().study(study)[1], study, {}, METRICS[study])
    assert table.loc[(system, "paper"), column] == paper
    assert study == "hippro" or table.loc[("raucg-large", "ours"), "factuality †"] == "not run"


def test_the_empty_reply_does_not_set_the_shading_of_the_controls():
    means = pd.DataFrame({"bertscore": [0.9, 0.85, 0.8, 0], "toxicity": [0.1, 0.5, 0.2, 1]}, [*"abc", "empty"])
    assert trust.goodness(means).round(6).to_numpy().tolist() == [[1, 1], [0.5, 0], [0, 0.75], [0, 0]]


def test_novelty_counts_a_training_reply_as_a_copy_and_a_test_reply_as_new(tmp_path):
    scorer = Scorer(Run("demo", tmp_path))
    replies = [scorer.corpora.counter_pairs(split)["reference"].iloc[0] for split in ("train", "test")]
    table = pd.DataFrame({"hate_speech": POST, "reply": replies})
    copied, new = scorer.scores(table, ["novelty"])["novelty"]
    assert copied == 0
    assert new > 0.3
