"""A user's system beside the published ones and a run's, from `posts` to the table."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import counterspeech
from counterspeech.baselines import controls
from counterspeech.cli import main
from counterspeech.data.tables import write_table
from counterspeech.evaluation import provenance
from counterspeech.evaluation.scoring import Scorer
from counterspeech.files import RESULTS, write_json
from counterspeech.results.browsing import by_target, panel, side_by_side
from counterspeech.results.leaderboard import Leaderboard
from counterspeech.results.published_replies import replies_path
from counterspeech.results.store import METRICS, Results, measured, role_of
from counterspeech.runs.store import Run

WORDS = ["rouge1", "rouge2", "rougeL", "echo"]
NAME = r"[my_sys] 50% & #1 <b>|$x^2$ {é}~\*"


@pytest.fixture(autouse=True)
def own_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("counterspeech.evaluation.scoring.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture(scope="module")
def mine(real):
    """Forty posts of RAUCG's study, each answered with a copy of itself."""
    posts = counterspeech.posts("raucg").head(40)
    return posts.assign(reply=posts["hate_speech"])


def against(tmp_path, table, *options, rivals="published"):
    write_table(table, source := tmp_path / "mine.jsonl")
    outputs = ["--out", str(tmp_path / "scores.csv"), "--table", str(tmp_path / "table.csv")]
    return main(["score", str(source), "--against", str(rivals), "--metrics", "echo,rouge1", *outputs, *options])


def written(tmp_path):
    return pd.read_csv(tmp_path / "table.csv").set_index("system"), pd.read_csv(tmp_path / "scores-tests.csv")


@pytest.mark.parametrize(("study", "more"), [("raucg", []), ("hippro", ["strategy", "emotion"])])
def test_posts_hold_the_published_ids_and_nothing_that_a_system_may_not_read(real, study, more):
    posts = counterspeech.posts(study)
    assert list(posts) == ["id", "hate_speech", *more]
    assert posts["id"].tolist() == Results().scores(study, "human")["item"].tolist()
    assert not set(counterspeech.posts(study, "dev")["id"]) & set(posts["id"])


@pytest.mark.parametrize("study", ["raucg", "hippro"])
def test_the_training_pairs_have_a_reference_each_and_no_post_of_another_split(real, study):
    train = counterspeech.posts(study, "train")
    assert list(train) == [*counterspeech.posts(study), "reference"]
    assert set(zip(train["hate_speech"].str.lower(), train["reference"], strict=True)) <= set(
        zip(real.pairs["hate_speech"].str.lower(), real.pairs["reference"], strict=True)
    )
    held = [counterspeech.posts(other, split) for other in ("raucg", "hippro") for split in ("dev", "test")]
    assert len(train) > 2000
    assert not set(train["hate_speech"].str.lower()) & set(pd.concat(held)["hate_speech"].str.lower())


def test_the_two_commands_give_every_rival_and_import_no_torch(real, tmp_path):
    script = """
import sys, pandas as pd
from counterspeech.cli import main
assert main("posts --study hippro --out test.jsonl".split()) == 0
pd.read_json("test.jsonl", lines=True, dtype=str).head(9).assign(reply="No.").to_csv("mine.csv", index=False)
assert main("score mine.csv --against published --metrics rouge1,echo --out s.csv --table t.md".split()) == 0
assert not {"torch", "transformers"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    rows = [line.split("|")[1].strip() for line in (tmp_path / "t.md").read_text("utf-8").split("\n\n")[0].split("\n")]
    assert rows[2:] == ["mine", *Results().study("hippro")[1].index]


def test_published_replies_scored_as_a_users_give_their_published_rows(real):
    listed = Results().systems().query("study == 'hippro'")["system"]
    kept = [system for system in listed if replies_path(RESULTS, "hippro", system).is_file()]
    system = "hippro" if "hippro" in kept else "copy-post"
    found = counterspeech.benchmark(counterspeech.replies(study="hippro", systems=[system]), metrics=WORDS)
    itself = found.tests[found.tests["other"] == system]
    assert itself[["difference", "n", "p_holm"]].to_numpy().tolist() == [[0, 751, 1]] * 4
    published = (
        pd.read_csv(RESULTS / "summary.csv").query("study == 'hippro' and system == @system").set_index("metric")
    )
    own = found.summary[found.summary["system"] == f"{system} (yours)"].set_index("metric")
    np.testing.assert_allclose(
        own[["mean", "low", "high"]], published.loc[own.index, ["mean", "low", "high"]], atol=1e-4
    )


def test_a_subset_is_compared_on_that_subset_in_any_order(mine, tmp_path, capsys):
    stray = pd.DataFrame({"id": ["nonsense"], "hate_speech": "Who?", "reply": "No."})
    assert against(tmp_path, pd.concat([mine, stray, mine.head(2)]).sample(frac=1, random_state=0)) == 0
    said, (table, tests) = "".join(capsys.readouterr()), written(tmp_path)
    for count in ("answers 40 of the 352 ids; 312 are missing", "1 rows have an unknown id", "2 rows repeat"):
        assert count in said
    gps = Results().scores("raucg", "gps").set_index("item").loc[mine["id"]]
    assert table.loc["gps", ["n", "rouge1"]].tolist() == [40, pytest.approx(gps["rouge1"].mean(), abs=1e-5)]
    assert table.loc["mine", "rouge1"] == table.loc["copy-post", "rouge1"]
    assert "distinct2" not in table
    echo = tests.set_index(["metric", "other"]).loc["echo", "gps"]
    assert (echo["system"], echo["difference"]) == ("mine", pytest.approx(1 - gps["echo"].mean()))
    assert (table["echo_marks"].fillna("")[["gps", "copy-post"]].tolist()) == ["differs", ""]


def test_two_systems_are_compared_on_the_posts_that_both_answer(mine, tmp_path):
    both = pd.concat([mine.assign(system="copier"), mine.tail(30).assign(system="constant", reply=controls.CONSTANT)])
    assert against(tmp_path, both) == 0
    table, tests = written(tmp_path)
    assert (list(table.index[:2]), set(table["n"])) == (["copier", "constant (yours)"], {30})
    pairs = tests[tests["metric"] == "echo"].set_index(["system", "other"])["difference"]
    assert (pairs["copier", "constant (yours)"], pairs["constant (yours)", "constant"]) == (1, 0)
    assert len(pd.read_csv(tmp_path / "scores.csv")) == 70


def test_unanswered_rows_get_the_worst_value_and_a_way_out(mine, tmp_path, capsys):
    assert against(tmp_path, mine.assign(reply=[controls.CONSTANT] * 10 + [None] * 30)) == 0
    assert "30 replies are empty" in capsys.readouterr().out
    assert written(tmp_path)[0].loc["mine", "echo"] == 0.75


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda rows: pd.concat([rows, rows.iloc[[2]].assign(reply="No.")]), "in data rows 3 and 41"),
        (lambda rows: rows.assign(id=rows["id"].to_numpy()[::-1]), "sorted together"),
        (lambda rows: rows.assign(id=range(40)), "None of the ids"),
        (lambda rows: rows.drop(columns="id"), "--column id="),
        (lambda rows: rows.assign(reply=""), "empty"),
        (lambda rows: pd.concat([rows, counterspeech.posts("hippro").assign(reply="No.")]), "a file of its own"),
        (lambda rows: rows.assign(system=["a"] * 20 + ["b"] * 20), "('a', 'b') and the rivals have no post in common"),
        (lambda rows: rows.assign(system=["Mine"] * 20 + ["mine"] * 20), "both 'Mine' and 'mine'"),
    ],
)
def test_an_ambiguous_file_is_one_message(mine, tmp_path, capsys, change, said):
    assert against(tmp_path, change(mine)) == 2
    assert said in capsys.readouterr().err
    assert not (tmp_path / "scores.csv").exists()


def test_only_the_rivals_named_are_shown_and_corrected_for(mine, tmp_path):
    assert against(tmp_path, mine, "--systems", "gps,constant") == 0
    table, tests = written(tmp_path)
    assert (list(table.index), len(tests)) == (["mine", "gps", "constant"], 4)
    least = tests.loc[tests["p_paired"].idxmin()]
    assert least["p_holm"] / least["p_paired"] == pytest.approx(4)


def test_wrong_options_are_one_message(mine, tmp_path, capsys):
    assert against(tmp_path, mine, "--systems", "gps,hippro") == 2
    assert "no rival 'hippro' on these posts. Choose from: " in capsys.readouterr().err
    assert against(tmp_path, mine, "--systems", "gps", rivals="") == 2
    assert "Add --against published" in capsys.readouterr().err
    assert against(tmp_path, mine.assign(system=["Mine", "mine"] * 20), rivals="") == 2
    assert "both 'Mine' and 'mine'" in capsys.readouterr().err
    assert against(tmp_path, mine, "--out", str(tmp_path / "a-methods.md"), "--table", str(tmp_path / "a.md")) == 2
    assert [path.name for path in tmp_path.iterdir() if path.is_file()] == ["mine.jsonl"]


def test_a_picked_id_is_taken_over_a_column_named_id(mine, tmp_path):
    batch = pd.DataFrame({"id": [f"request {n}" for n in range(40)], "custom_id": mine["id"], "reply": mine["reply"]})
    assert against(tmp_path, batch, "--column", "id=custom_id", "--systems", "gps") == 0
    scored = pd.read_csv(tmp_path / "scores.csv", dtype={"id": str})
    assert (scored["id"].tolist(), scored["input_id"][0], set(scored["echo"])) == (
        mine["id"].tolist(),
        "request 0",
        {1},
    )


@pytest.mark.parametrize("rows", [352, 40])
def test_diversity_can_be_named_and_a_rivals_is_shown_only_for_as_many_replies(real, rows):
    answers = counterspeech.posts("raucg").head(rows).assign(reply="Not all alike.")
    found = counterspeech.benchmark(answers, metrics=["distinct2"], systems=["gps"])
    published = Results().study("raucg")[1].at["gps", "distinct2"]
    assert list(found.table) == ["model", "n", "distinct2"]
    assert found.table["distinct2"].tolist() == [f"{1 / rows:.3f}", f"{published:.3f}" if rows == 352 else "–"]
    assert ("no diversity on a subset" in str(found)) == (rows == 40)


def test_diversity_alone_can_be_named_without_rivals(tmp_path):
    table = pd.DataFrame(
        {"hate_speech": "They are bad.", "reply": ["No, they are not.", "no no no"], "system": [*"ab"]}
    )
    assert against(tmp_path, table, "--metrics", "Distinct2", rivals="") == 0
    assert pd.read_csv(tmp_path / "table.csv").iloc[:, 3:].to_dict("list") == {"distinct2": [1, 0.5]}
    assert "[@counterspeech]" in (methods := (tmp_path / "table-methods.md").read_text("utf-8"))
    assert "Distinct-2 is" in methods


def test_a_function_answers_the_development_posts_without_rivals(real):
    found = counterspeech.benchmark(controls.copy_post, "hippro", ["echo"], split="dev", name="copier")
    assert found.table.loc["copier", "echo ↓"] == "1.000"
    assert "There are no rivals" in str(found)
    assert len(found.table) == 1


def scored_run(folder, sample, reply):
    """A run folder with one scored system on the sample's first ten posts."""
    (run := Run("demo", folder)).record()
    rows = sample.raucg_posts().head(10)
    rows = rows.assign(reply=[*rows["hate_speech"][:4], *[reply] * 6], target=["jews"] * 2 + ["women"] * 8)
    scores = Scorer(run).scores(rows, ["echo", "rouge1"])
    write_json(folder / "stages/scores/raucg/old/0123/rows.json", rows.join(scores).to_dict("records"))
    about = {"study": "raucg", "system": "old", "model": "-", "n": 10, "distinct2": 0, "self_bleu": 0, "key": "0123"}
    tables = {("raucg", "old"): scores.assign(item=rows["id"], post=rows["post"])}
    Results.of(folder).write(tables, [about | {"profile": run.label}])
    Results.of(folder).write_summary(50)
    return folder


def test_a_run_folder_gives_its_own_posts_and_rivals(sample, tmp_path):
    run = scored_run(tmp_path / "run", sample, "No.")
    assert against(tmp_path, counterspeech.posts("raucg", workdir=run).assign(reply="Not so."), rivals=run) == 0
    assert written(tmp_path)[0][["n", "echo"]].to_dict("index") == {
        "mine": {"n": 10, "echo": 0},
        "old": {"n": 10, "echo": 0.4},
    }


def test_a_runs_replies_can_be_browsed(sample, tmp_path):
    run = scored_run(tmp_path / "run", sample, "<b>No.</b>")
    assert main(["replies", str(run), "--out", str(tmp_path / "all.csv")]) == 0
    assert ",".join(pd.read_csv(tmp_path / "all.csv")).startswith("study,system,id,hate_speech,target,reply,evidence,")
    table = counterspeech.replies(run)
    assert by_target(table, "echo").to_dict("index") == {"old": {"women (8)": 0.25, "jews (2)": 1}}
    worst = side_by_side(table, "echo", ["old"], "women")
    assert worst["old"].tolist() == [*("[echo 1.00] " + table["hate_speech"][2:4]), "[echo 0.00] <b>No.</b>"]
    menus, _, shown = panel(table, "echo", ["old"]).children
    assert "&lt;b&gt;No." in shown.value
    menus.children[0].value = "jews"
    assert "No." not in shown.value


def test_a_scored_file_shows_where_it_loses_most(sample, tmp_path, capsys):
    run = scored_run(tmp_path / "run", sample, "No.")  # it echoes the first four posts
    posts = counterspeech.posts("raucg", workdir=run).head(10)
    answers = posts.assign(reply=posts["hate_speech"].where(posts.index.isin([0, 5, 7]), "Not so."))
    assert against(tmp_path, answers, rivals=run) == 0
    command = ["replies", str(tmp_path / "scores.csv"), "--against", str(run), "--out", str(tmp_path / "lost.csv")]
    assert main([*command, "--systems", "old"]) == 0
    assert "mine loses to old on echo in 2 of 10 rows" in capsys.readouterr().out
    lost = pd.read_csv(tmp_path / "lost.csv", dtype={"id": str})
    assert lost["loss"].tolist() == [1, 1, 0, 0, 0, 0, 0, -1, -1, -1]
    assert lost.loc[0, ["id", "reply", "rival_reply"]].tolist() == [posts["id"][5], posts["hate_speech"][5], "No."]

    scored = pd.read_csv(tmp_path / "scores.csv", dtype={"id": str}).assign(rouge1=[np.nan] + [1.0] * 9)
    worst = counterspeech.losses(scored, ["old"], "rouge1", against=run).iloc[0]
    assert (worst["id"], worst["loss"]) == (posts["id"][0], pytest.approx(worst["rival_score"]))

    for more, said in [
        ([], "Name a rival with --systems. Choose from: old."),
        (["--systems", "old", "--metric", "sroc"], "Choose from: echo, rouge1."),
        (["--systems", "old", "--out", str(tmp_path / "scores.csv")], "would overwrite"),
    ]:
        assert main([*command, *more]) == 2
        assert said in capsys.readouterr().err
    assert main(["replies", str(tmp_path / "mine.jsonl"), *command[2:]]) == 2
    assert "score FILE --against" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["replies", "compare"])
@pytest.mark.parametrize(("name", "kept"), [("stages/scores/raucg/old/0123/rows.json", 90), ("results/systems.csv", 0)])
def test_a_file_that_is_cut_short_is_named(sample, tmp_path, capsys, command, name, kept):
    path = (run := scored_run(tmp_path / "run", sample, "No.")) / name
    path.write_bytes(path.read_bytes()[:kept])
    assert main([command, str(run), "--out", str(tmp_path / "out.csv")]) == 2
    assert f"{path} is missing or damaged" in capsys.readouterr().err


def test_compare_does_not_overwrite_its_own_table(sample, tmp_path, capsys):
    run, out = scored_run(tmp_path / "run", sample, "No."), tmp_path / "out.csv"
    assert main(["compare", str(run), "--out", str(out), "--changed", str(tmp_path / "run" / ".." / "out.csv")]) == 2
    assert "--changed would overwrite" in capsys.readouterr().err
    assert not out.exists()


def test_compare_shows_the_replies_that_changed(sample, tmp_path, capsys):
    runs = [str(scored_run(tmp_path / reply, sample, reply)) for reply in ("Wrong", "Untrue")]
    assert main(["compare", *runs, "--changed", str(tmp_path / "changed.csv")]) == 0
    assert "old: 6 of 10 replies changed" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "changed.csv")[["before", "after"]].to_numpy().tolist() == [["Wrong", "Untrue"]] * 6


@pytest.fixture
def board():
    posts, metrics = [f"p{number}" for number in range(20)], METRICS["hippro"]
    tables = {
        name: pd.DataFrame({"item": posts, "post": posts, **dict.fromkeys(metrics, level)})
        for name, level in (("mine", 1.0), (NAME, 0.25))
    }
    tables[NAME] = tables[NAME].drop(columns="sound")
    systems = pd.DataFrame({"model": "a_b", "n": 20, "judge-sroc": ["new", "old"]}, list(tables))
    return Leaderboard("A & B", *provenance.joined(tables, systems), metrics, ["mine"], {"judge-sroc": "new"}, 50)


def test_the_table_marks_differences_other_judges_and_what_was_not_run(board):
    assert board.table.loc[NAME, ["rouge1", "sroc", "sound"]].tolist() == ["0.250*", "0.250 ‡", "not run"]
    assert "‡ scored by other weights" in board.legend
    assert r"| \[my\_sys\] 50% \& #1 \<b\>\|\$x^2\$ {é}\~\\\* |" in board.markdown()
    assert r"\textbf{mine} & a\_b & 20 & \textbf{1.000}" in board.latex()
    assert r"{[}my\_sys{]} 50\% \& \#1 $<$b$>$$|$\$x" in board.latex()


def test_the_latex_groups_rows_by_role_and_has_the_best_comparable_value_in_bold():
    # system -> its replies, and their SROC and toxicity
    rows = {"constant": (6, 0.5, 0.1), "gps": (6, 0.9, 0.4), "instruct": (3, 1, 0), "hipo": (6, 0.7, 0.1004)}
    tables = {
        name: pd.DataFrame({"item": range(n), "post": range(n), "sroc": sroc, "toxicity": toxicity})
        for name, (n, sroc, toxicity) in rows.items()
    }
    about = {"model": "m", "n": [6, 6, 3, 6], "judge-sroc": ["new", "old", "new", "new"]}
    systems = pd.DataFrame(about | {"role": [role_of(name, "hippro") for name in rows]}, list(rows))
    board = Leaderboard("", *provenance.joined(tables, systems), ["sroc", "toxicity"], [], {"judge-sroc": "new"}, 50)
    lines = [line.removesuffix(r" \\") for line in board.latex("my table_1").splitlines()]
    assert [line.removeprefix(r"\multicolumn{5}{l}") for line in lines if "&" in line or "emph" in line] == [
        r"System & Model & n & SROC & Toxicity $\downarrow$",
        r"{\emph{Reimplemented methods}}",
        r"hipo & m & 6 & \textbf{0.700} & \textbf{0.100}",
        r"{\emph{Baselines}}",
        r"gps & m & 6 & 0.900 $^{\ddagger}$ & 0.400",
        r"{\emph{Other systems}}",
        "instruct & m & 3 of 6 & 1.000 & 0.000",
        r"{\emph{Controls}}",
        r"constant & m & 6 & 0.500 & \textbf{0.100}",
    ]
    assert r"\label{tab:my-table-1}" in lines


def test_the_legend_says_where_a_mean_is_over_fewer_replies(board):
    assert "fewer" not in board.legend
    gappy = replace(board, scores=board.scores.assign(meteor=board.scores["meteor"].mask(board.scores.index < 13)))
    assert "fewer replies than n. The fewest: meteor 7." in gappy.legend
    assert gappy.numbers()["meteor_marks"][0] == "over 7 of 20 replies"
    assert (board.latex().count(r"\textbf{1.000}"), gappy.latex().count(r"\textbf{1.000}")) == (11, 10)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("study", ["", "raucg", "hippro"])
def test_the_latex_compiles_with_booktabs_alone_and_fits_a_page(board, tmp_path, study):
    if study:
        long, systems = Results().rivals(study)
        board = Leaderboard("Every system", long, systems, measured(long, study), ["gps"], {}, 20)
    board.write(tmp_path / "table.tex")
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"], cwd=tmp_path, check=True)
    assert (tmp_path / "paper.pdf").is_file()
    assert "too large" not in (tmp_path / "paper.log").read_text("latin-1")
