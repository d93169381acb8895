"""Lets a model read soft tokens from another model's vocabulary, as the guide and the right-to-left model must."""

import copy
from itertools import accumulate
from typing import Any

import torch
from torch.nn.functional import embedding_bag

from counterspeech.errors import UserError
from counterspeech.models.tokens import start_token


def translated(table: torch.Tensor, reader: Any, writer: Any) -> torch.Tensor:
    """`table` has a row for each token of the tokenizer `reader`. The result has one for each token of `writer`.

    A token that both know keeps its row. Any other gets the mean row of the pieces that the reader splits it into.
    """
    words, known = writer.get_vocab(), reader.get_vocab()
    if 2 * len(words.keys() & known.keys()) < len(words):
        raise UserError(
            f"{reader.name_or_path} knows too little of the vocabulary of raucg.model ({writer.name_or_path}). "
            "The guide and the right-to-left model need byte-level tokens, as GPT-2, RoBERTa and SmolLM2 have."
        )
    known.setdefault(start_token(writer), known[start_token(reader)])
    split = reader.backend_tokenizer.model.tokenize
    rows = [
        [known[word]] if word in known else [piece.id for piece in split(word)]
        for word in sorted(words, key=words.__getitem__)
    ]
    pieces = torch.tensor([piece for row in rows for piece in row], device=table.device)
    starts = torch.tensor([0, *accumulate(map(len, rows[:-1]))], device=table.device)
    return embedding_bag(pieces, table, starts, mode="mean")


def speaking(model: Any, reader: Any, writer: Any) -> Any:
    """A copy of the language model `model`, whose tokenizer is `reader`, that reads and predicts `writer`'s tokens."""
    twin = copy.deepcopy(model)
    layers = twin.get_input_embeddings(), twin.get_output_embeddings()
    tables = {
        weight: torch.nn.Parameter(translated(weight, reader, writer), requires_grad=False)
        for weight in {layer.weight for layer in layers}  # tied layers stay tied
    }
    for layer in layers:
        layer.weight = tables[layer.weight]
    twin.config.vocab_size = len(writer)
    return twin
