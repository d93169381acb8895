import pytest

from counterspeech.additions.failures import decoder_failures, flipped


@pytest.mark.parametrize(
    ("sentence", "without"),
    [
        ("Refugees are not a threat, and are not lazy.", "Refugees are a threat, and are not lazy."),
        ("Muslims don’t all agree.", ""),  # it would still be harmless
        ("Women aren't weak.", "Women are weak."),
        ("It is not fair to blame refugees.", ""),  # the denial is not about the group
        ("Refugees are welcome.", ""),
    ],
)
def test_a_denial_is_removed(sentence, without):
    assert flipped(sentence) == without


def test_failures_are_balanced_and_made_of_the_given_pairs(sample):
    pairs = sample.counter_pairs("train", "guide")
    table = decoder_failures(pairs, "distilbert/distilgpt2", 24, 0)
    assert table["label"].value_counts().to_dict() == {"counters": 12, "fails": 12}
    assert set(table["key"]) <= set(pairs["post"])
    replies = " ".join(pairs["reference"])
    assert [text != "" and text in replies for text in table["text"]] == (table["label"] == "counters").tolist()
    assert decoder_failures(pairs, "unused", 0, 0).empty
