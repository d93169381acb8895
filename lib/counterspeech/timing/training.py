"""Timings of HiPPrO's training, for notebook 13."""

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import harmonic_mean

import pandas as pd
import psutil
import torch
from torch.nn.functional import pad

from counterspeech.hippro.training import examples, length_key
from counterspeech.models.loading import device, fast_dtype
from counterspeech.models.prefixes import IGNORED, Prefixed
from counterspeech.models.training import lay_out
from counterspeech.settings import Training

PAPER_BATCH = 4
Batch = Mapping[str, torch.Tensor]


def our_batches(model: Prefixed, rows: pd.DataFrame, plan: Training) -> list[Batch]:
    """One epoch, as `train_prefix` lays it out."""
    tokens = examples(model, rows)
    order = lay_out([length_key(**row) for row in tokens], plan.model_copy(update={"epochs": 1.0}), 0)
    size = plan.batch_size
    return [model.collate([tokens[i] for i in order[at : at + size]]) for at in range(0, len(order), size)]


def paper_batch(model: Prefixed, rows: pd.DataFrame, length: int) -> Batch:
    """Four rows, with inputs and replies padded to `length` tokens."""
    fillers = {"input_ids": model.tokenizer.pad_token_id, "attention_mask": 0, "labels": IGNORED}
    batch = model.collate(examples(model, rows.head(PAPER_BATCH)))
    return {name: pad(ids, (0, max(0, length - ids.shape[1])), value=fillers[name]) for name, ids in batch.items()}


def operations(model: Prefixed, batch: Batch) -> int:
    """The work of both passes on a batch's real tokens, at four operations for each weight that a token meets."""
    decoder = model.base.decoder.block
    reading, writing, crossing = (
        sum(weight.numel() for part in parts for weight in part.parameters())
        for parts in (
            [model.base.encoder.block],
            [decoder, model.base.lm_head],
            [
                getattr(block.layer[1].EncDecAttention, part) for block in decoder for part in "kv"
            ],  # these read the post
        )
    )
    posts, replies = int(batch["attention_mask"].sum()), int((batch["labels"] != IGNORED).sum())
    return 4 * ((reading + crossing) * posts + (writing - crossing) * replies)


def training_cost(model: Prefixed, batches: Sequence[Batch]) -> dict[str, float]:
    """Time the forward and backward passes. The optimiser's step on so few weights is too quick to matter.

    `share` is of the machine's matrix throughput, which is timed after every batch, as a busy machine's speed drifts.
    `GB` is the most in use after a forward pass.
    """
    model.tables.requires_grad_(True)
    on_gpu, memory, seconds, machine = device().type == "cuda", 0, 0.0, []
    for batch in batches:
        started = time.perf_counter()
        loss = model(**{name: ids.to(device()) for name, ids in batch.items()})["loss"]
        memory = max(memory, torch.cuda.memory_allocated() if on_gpu else psutil.Process().memory_info().rss)
        torch.autograd.grad(loss, list(model.tables.values()))[0].sum().item()  # `item` waits for a GPU
        seconds += time.perf_counter() - started
        machine.append(matrix_throughput(repeats=10))
    rate = sum(operations(model, batch) for batch in batches) / seconds / 1e9
    rows, share = sum(len(batch["labels"]) for batch in batches), rate / harmonic_mean(machine)
    return {"rows": rows, "seconds": seconds, "GFLOP/s": rate, "share": share, "GB": memory / 1e9}


def matrix_throughput(size: int = 1024, repeats: int = 40, clock: Callable[[], float] = time.perf_counter) -> float:
    """The machine's GFLOP/s on products of square matrices, at the precision that we train in."""
    matrix = torch.randn(size, size, device=device()).to(fast_dtype())
    (matrix @ matrix)[0, 0].item()
    started = clock()
    for _ in range(repeats):
        product = matrix @ matrix
    product[0, 0].item()
    return 2 * size**3 * repeats / (clock() - started) / 1e9
