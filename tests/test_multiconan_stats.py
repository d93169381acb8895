import pandas as pd
import pytest
from matplotlib.figure import Figure

from counterspeech.data.kappa import cohen_matrix, fleiss
from counterspeech.data.multiconan import (
    combination_counts,
    draw_panels,
    emotion_votes,
    lone_dissent,
    mean_lengths,
    paper_counts,
    paper_matrix,
    shares,
)

ROWS = pd.DataFrame(
    [
        ("women", "train", "positive", "joy", "one two three four"),
        ("women", "train", "positive", "joy", "one  two"),
        ("jews", "train", "questioning", "anger", "one"),
        ("women", "test", "positive", "anger", "one two three"),
    ],
    columns=["target", "split", "strategy", "emotion", "reference"],
)


def test_table_5_comes_out_to_six_decimals(real):
    votes = emotion_votes(real.annotations())
    assert votes.shape == (5000, 5)
    pd.testing.assert_frame_equal(cohen_matrix(votes), paper_matrix(5), atol=5e-7, rtol=0)


def test_the_first_round_does_not_give_table_6(real):
    first_row = cohen_matrix(emotion_votes(real.first_round())).loc[1, 2:]
    assert first_row.round(3).tolist() == [0.887, 0.889, 0.864, 0.850]
    assert first_row.round(3).tolist() != paper_matrix(6).loc[1, 2:].tolist()


def test_the_public_rows_are_all_counted(real):
    assert combination_counts(real.multiconan(), "target").sum(axis=None) == 4092


def test_kappas_by_hand():
    votes = pd.DataFrame({1: list("aabb"), 2: list("abbb")})
    # They agree on 3/4. Cohen's chance is 1/2 × 1/4 + 1/2 × 3/4; Fleiss' pools them: (3/8)² + (5/8)².
    assert cohen_matrix(votes).to_numpy().tolist() == [[1, 0.5], [0.5, 1]]
    assert fleiss(votes) == pytest.approx((3 / 4 - 34 / 64) / (1 - 34 / 64))


def test_lone_dissent_needs_the_others_to_agree():
    votes = pd.DataFrame([list("aaa"), list("baa"), list("abc"), list("aab"), list("bba")], columns=[1, 2, 3])
    assert lone_dissent(votes).to_dict() == {1: 0.2, 2: 0, 3: 0.4}


def test_annotators_rows_must_line_up(sample):
    first, second, *_ = sample.annotations()
    with pytest.raises(ValueError, match="same order"):
        emotion_votes([first, second[::-1].reset_index(drop=True)])


def test_counts_shares_and_lengths_by_hand():
    counts = combination_counts(ROWS, "target")
    assert (counts.shape, counts.sum(axis=None), counts.loc["women", ("positive", "joy")]) == ((10, 20), 4, 2)
    by_split = shares(combination_counts(ROWS, "split"), "emotion")
    assert by_split.loc["train"].tolist() == pytest.approx([1 / 3, 0, 2 / 3, 0, 0])
    assert mean_lengths(ROWS, "emotion").dropna().to_dict() == {"anger": 2, "joy": 3}


def test_the_papers_table_1_has_its_printed_totals():
    assert paper_counts("split").sum(axis=1).to_dict() == {"train": 8801, "dev": 2201, "test": 2971}
    assert paper_counts("target").sum().equals(paper_counts("split").sum())
    assert paper_counts("target").loc["muslims", ("positive", "joy")] == 622


def test_the_panels_draw_the_rows_even_with_labels_missing():
    axes = Figure().subplots(1, 5)
    draw_panels(axes, ROWS)
    assert [bar.get_height() for bar in axes[0].containers[0]] == [0, 0, 0.75, 0.25]
    assert [bar.get_height() for bar in axes[3].containers[0]] == [2, 0, 3, 0, 0]
