import json
import os
import shutil
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterspeech.data.passages import OMITTED, Passages, restored
from counterspeech.errors import UserError
from counterspeech.evaluation.llm_judge import LLM_METRICS
from counterspeech.evaluation.provenance import parts_of
from counterspeech.evaluation.scoring import Scorer
from counterspeech.files import RESULTS, write_json
from counterspeech.results.published_replies import corpus_texts, read_replies, replies_path
from counterspeech.results.store import Results, write_csv
from counterspeech.runs import plan as planning
from counterspeech.runs.store import Run
from publishing import LEFT_OUT, QUOTING, cleaned, corpus_passages, publish_results
from rescoring import rescore

MONTHS = "January February March April May June July August September October November December"
PASSAGES = Passages([f"Learn {MONTHS} by heart."])


def test_twelve_shared_words_are_omitted_and_eleven_stay():
    assert PASSAGES.omit(f"Say: {MONTHS.upper().replace(' ', ', ')}. Go on!") == f"Say: {OMITTED}. Go on!"
    assert PASSAGES.omit(f"{MONTHS} by heart, and {MONTHS}") == f"{OMITTED}, and {OMITTED}"
    eleven = MONTHS.replace("January", "Say")
    assert PASSAGES.omit(eleven) == eleven


def test_a_published_notebook_loses_passages_and_warnings_and_keeps_its_pictures():
    new = nbformat.v4.new_output
    outputs = [
        new("stream", name="stderr", text="warning"),
        new("stream", name="stdout", text=MONTHS),
        new("display_data", {"text/html": f"<td>{MONTHS}</td>", "image/png": MONTHS}),
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=outputs)])
    notebook.metadata.kernelspec = {}
    printed, shown = cleaned(notebook, PASSAGES).cells[0].outputs
    assert printed.text == OMITTED
    assert shown.data == {"text/html": f"<td>{OMITTED}</td>", "image/png": MONTHS}


def test_no_committed_notebook_holds_a_passage_of_the_corpora(real):
    passages = corpus_passages(real)
    texts = {path.name: path.read_text("utf-8") for path in planning.notebooks().values()}
    assert [name for name, text in texts.items() if passages.omit(text) != text] == []


def test_a_cell_that_quotes_the_corpora_loses_its_outputs():
    cell = nbformat.v4.new_code_cell(outputs=[nbformat.v4.new_output("stream", text="A short post.")])
    cell.metadata.tags = [QUOTING]
    notebook = nbformat.v4.new_notebook(cells=[cell], metadata={"kernelspec": {"name": "python3", "display_name": ""}})
    assert [output.text for output in cleaned(notebook, PASSAGES).cells[0].outputs] == [LEFT_OUT]


@given(
    st.text(max_size=7),
    st.text(max_size=7),
    st.sampled_from([" ", ", ", "\n", "’é-"]),
    st.sampled_from([str.upper, str.title]),
)
def test_a_withheld_passage_comes_back_exactly(before, after, gap, case):
    text = f"{before} {case(MONTHS).replace(' ', gap)} by HEART {after} {MONTHS}"
    shown, pointers = PASSAGES.withheld(text)
    assert "february" not in json.dumps([shown, pointers]).lower()
    assert restored([pointers], PASSAGES.texts) == [text]


def test_a_corpus_text_is_stored_as_its_hash_however_short():
    shown, pointers = Passages(["Not so."]).withheld("Not so.")
    assert (shown, list(pointers)) == (OMITTED, ["hash"])
    assert restored([pointers], ["Yes.", "Not so."]) == ["Not so."]
    assert PASSAGES.withheld("Not so.") == ("Not so.", {})
    with pytest.raises(UserError, match="your corpora lack"):
        restored([pointers], ["Yes."])


def test_publishing_a_run_replaces_its_own_rows_and_keeps_the_others(sample, tmp_path):
    run, target = Run("demo", tmp_path / "run", {"metrics.resamples": 100}), tmp_path / "published"
    posts, known = sample.raucg_posts().head(3), list(corpus_texts(sample))
    long = max(posts["reference"].explode(), key=len)
    rows = posts.assign(reply=["Ours.", posts["hate_speech"][1], f"Well: {long}"], evidence=[known[-1], "", ""])

    def save(folder, level, *systems):
        listed = [{"study": study, "system": name, "n": 3, "distinct2": 0, "self_bleu": 0} for study, name in systems]
        scores = dict.fromkeys(systems, pd.DataFrame({"item": rows["id"], "post": rows["post"], "echo": level}))
        Results(folder).write(scores, [about | {"key": f"{about['system']}{level}"} for about in listed])

    save(target, 0, ("raucg", "a"), ("raucg", "b"), ("raucg-retrieval", "c"))
    save(run.folder / "results", 1, ("raucg", "a"), ("raucg", "b"))
    write_json(run.folder / "stages/scores/raucg/b/b1/rows.json", rows.to_dict("records"))
    publish_results(run, sample, Results(target), only=["11"])
    assert Results(target).systems()["key"].tolist() == ["a0", "b0", "c0"]
    publish_results(run, sample, Results(target))
    assert Results(target).systems()["key"].tolist() == ["a0", "b1", "c0"]
    assert pd.read_csv(target / "summary.csv").query("metric == 'echo'")["mean"].tolist() == [0, 1, 0]
    [path] = target.rglob("*.gz")
    stored = pd.read_json(path, lines=True)
    assert stored["reply"].tolist() == ["Ours.", OMITTED, f"Well: {OMITTED}."]
    assert (stored["evidence"][0], stored["masked"].all()) == (OMITTED, True)
    assert read_replies([path], sample)[0].equals(rows.set_index("id")[["reply", "evidence"]])

    save(run.folder / "results", 1, ("raucg", "b"), ("raucg-retrieval", "b"), ("raucg-retrieval", "unknown"))
    write_json(run.folder / "stages/scores/raucg/unknown/unknown1/rows.json", rows.to_dict("records"))
    shutil.rmtree(run.folder / "stages/scores/raucg/b")  # its published scores stood in for the arm of that name
    publish_results(run, sample, Results(target), only=["11"])
    assert set(Results(target).systems().query("study == 'raucg-retrieval'")["key"]) == {"c0", "b1", "unknown1"}


def test_rescoring_replaces_the_scores_of_other_judges_and_keeps_the_rest(tmp_path):
    scorer, texts = Scorer.open(), ["Everyone deserves respect.", "You stupid, filthy pigs should die."]
    present = parts_of(scorer.run) | {"study": "raucg", "precision": "fp32", "n": 3}
    listed = [present | {"system": "new", "key": "n"}, present | {"system": "old", "key": "o", "judge-toxicity": "x"}]
    scores = pd.DataFrame({"item": [*"abc"], "post": "p", "toxicity": [0.5, 0.5, None], "echo": 1})
    Results(tmp_path).write({("raucg", "new"): scores, ("raucg", "old"): scores}, listed)
    replies = pd.DataFrame({"hate_speech": "A post.", "reply": [texts[0], *texts]}, index=[*"cba"])
    rescore(Results(tmp_path), pd.concat({"n": replies, "o": replies}, names=["key", "id"]), scorer, ["toxicity"])
    old, new = (Results(tmp_path).scores("raucg", name) for name in ("old", "new"))
    assert old["toxicity"].round().fillna(-1).tolist() == [1, 0, -1]
    assert old["echo"].tolist() == [1] * 3
    assert new["toxicity"].dropna().tolist() == [0.5, 0.5]
    assert set(Results(tmp_path).systems()["judge-toxicity"]) == {present["judge-toxicity"]}


def test_rescoring_gives_an_older_row_the_column_of_a_newer_metric(tmp_path):
    scorer = Scorer(Run("demo", tmp_path / "run"))
    about = parts_of(scorer.run) | {"study": "raucg", "system": "old", "key": "o", "precision": "fp32", "corpus": ""}
    Results(tmp_path).write({("raucg", "old"): pd.DataFrame({"item": [*"ab"], "post": "p"})}, [about])
    texts = [scorer.corpora.counter_pairs("train")["reference"].iloc[0], "Xylophone."]
    replies = pd.DataFrame({"hate_speech": "A post.", "reply": texts}, index=[*"ab"])
    rescore(Results(tmp_path), pd.concat({"o": replies}, names=["key", "id"]), scorer, ["novelty"])
    assert Results(tmp_path).scores("raucg", "old")["novelty"].tolist() == [0, 1]
    assert Results(tmp_path).systems()["corpus"].tolist() == ["the sample corpora"]


def test_no_committed_reply_holds_a_text_or_a_passage_of_the_corpora(real):
    passages, paths = corpus_passages(real), list(RESULTS.rglob("*.gz"))
    texts = {text for path in paths for text in pd.read_json(path, lines=True)["reply"]}
    assert paths
    assert [text for text in texts if passages.withheld(text) != (text, {})] == []


def test_publishing_some_notebooks_leaves_the_tables_of_the_others(sample, tmp_path):
    run, target = Run("demo", tmp_path / "run"), tmp_path / "published"
    target.mkdir()
    for name in ("hit_rate", "speed", "hippro_speed", "judges"):
        write_csv(pd.DataFrame({"figure": [1]}), run.folder / "results" / f"{name}.csv")
    publish_results(run, sample, Results(target), only=["13"])
    assert {path.stem for path in target.iterdir()} == {"speed", "hippro_speed"}
    publish_results(run, sample, Results(target))
    assert len(list(target.iterdir())) == 4


def test_every_published_row_has_its_replies_its_origin_and_the_shipped_judges():
    systems = Results().systems()
    kept = {own.key for own in systems.itertuples() if replies_path(RESULTS, own.study, own.system).is_file()}
    assert set(systems["key"]) == kept
    assert set(systems["precision"]) <= {"bf16", "fp32"}
    assert systems["commit"].str.match("[0-9a-f]{7}").all()
    for part, present in parts_of(Scorer.open().run).items():
        assert part == "llm" or set(systems[part]) == {present}, part


def test_the_llm_judge_has_rated_the_same_posts_of_each_system_that_names_it_and_never_its_own():
    scores, systems = Results().rivals("raucg")
    rated, naming = scores.dropna(subset=list(LLM_METRICS)), set(systems.index[systems["llm"] != ""])
    assert set(rated["system"]) == naming
    assert naming.isdisjoint({"raucg-large", "instruct"})
    assert rated["item"].value_counts().tolist() == [len(naming)] * 100


def test_a_run_of_no_system_draws_both_published_tables_without_a_model(real, tmp_path):
    words = ["run", "--profile", "cpu", "--pretrained", "--systems", "none", "--workdir", tmp_path / "run"]
    offline = {"HF_HUB_CACHE": str(tmp_path / "no-models"), "HF_HUB_OFFLINE": "1"}
    subprocess.run([sys.executable, "-m", "counterspeech", *words], env=os.environ | offline, check=True)
    drawn, published = (
        pd.read_csv(folder / "summary.csv", index_col=["study", "system", "metric"]).sort_index()
        for folder in (tmp_path / "run/results", RESULTS)
    )
    pd.testing.assert_frame_equal(drawn, published.loc[["hippro", "raucg"]], atol=1e-4)
    assert {path.name for path in (tmp_path / "run/tables").glob("*.tex")} == {"hippro.tex", "raucg.tex"}
