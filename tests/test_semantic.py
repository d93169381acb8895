import math

import pytest

from counterspeech.evaluation.semantic import bertscore, cosim
from counterspeech.models.similarity import SentenceEncoder

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
REPLIES = [
    "Muslims contribute a great deal to society.",
    "No.",
    "Women are just as capable as men in every single profession.",
]
REFERENCES = [
    ["Muslim people give much to our country."],
    ["That claim is simply not supported by any evidence."],
    ["Women can do it."],
]


@pytest.mark.parametrize(
    ("model", "layer", "expected"),
    [
        ("FacebookAI/roberta-large", 17, [0.9331, 0.8827, 0.8778]),
        ("FacebookAI/roberta-base", 10, [0.9134, 0.7852, 0.8574]),
    ],
)
def test_bertscore_equals_its_package_under_transformers_4(model, layer, expected):
    scores = bertscore([*REPLIES, "No.", " ", "No."], [*REFERENCES, ["Yes.", "No."], ["No."], []], model, layer)
    assert scores == pytest.approx([*expected, 1, 0, math.nan], abs=0.001, nan_ok=True)


def test_cosim_is_the_cosine_with_the_nearest_reference_and_stops_at_zero():
    far = "My printer jammed again at noon on Tuesday."
    vectors = SentenceEncoder(MINILM).model.encode([REPLIES[0], *REFERENCES[0], far], normalize_embeddings=True)
    near, opposed = vectors[1:] @ vectors[0]
    assert opposed < 0
    scores = cosim([REPLIES[0], REPLIES[0], "", "No."], [[far, *REFERENCES[0]], [far], [far], []], MINILM)
    assert scores == pytest.approx([near, 0, 0, math.nan], abs=0.002, nan_ok=True)


def test_no_model_is_loaded_when_nothing_needs_one(tmp_path):
    assert (
        bertscore([""], [["No."]], str(tmp_path), 1).tolist() == cosim([""], [["No."]], str(tmp_path)).tolist() == [0]
    )
