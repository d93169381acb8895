"""Times the batched sampler beside the plain one, for notebook 13."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pandas as pd
import torch
from transformers import Conv1D

from counterspeech.models.loading import device
from counterspeech.models.skipping import spread
from counterspeech.raucg.chains import Chains
from counterspeech.raucg.energy import Energy, Models, Rewards
from counterspeech.raucg.langevin import descend
from counterspeech.raucg.plain import PlainChain


def clock() -> float:
    """On a CPU, this process's own time, which leaves out its waits for other programs. On a GPU, the wall's."""
    if device().type == "cpu":
        return time.process_time()
    torch.accelerator.synchronize()
    return time.perf_counter()


@contextmanager
def counting(models: Models) -> Iterator[list[int]]:
    """Lists the operations of each product with a layer's weights. The guide's count twice, for its gradient."""
    counts: list[int] = []

    def count(passes: int, _: Any, inputs: Any, output: torch.Tensor) -> None:
        counts.append(2 * passes * inputs[0].numel() * output.shape[-1])

    with ExitStack() as hooks:
        for model, passes in {models.writer.model: 1, models.backward: 1, models.guide: 2}.items():
            for layer in (layer for layer in model.modules() if isinstance(layer, torch.nn.Linear | Conv1D)):
                hooks.enter_context(layer.register_forward_hook(partial(count, passes)))
        yield counts


def step_costs(
    energy: Energy,
    start: torch.Tensor,
    steps: int,
    step_size: float,
    pauses: int,
    throughput: Callable[[], float],
) -> tuple[pd.DataFrame, torch.Tensor]:
    """The batched sampler's `seconds` and `GFLOP` for one chain at each step, and its last logits.

    The first step also reads the contexts. At `pauses` evenly spread steps the clock stops, to time one `plain` step
    and the `machine`'s throughput, so that all three meet the same load on the machine.
    """
    alone = [Energy(energy.models, energy.weights, [pair], energy.terms) for pair in energy.pairs]

    def plain_step(row: int) -> None:
        descend(PlainChain(alone[row]).rewards, energy.total, start[row, None], 1, step_size)

    plain_step(0)  # prepares the kernels
    costs: list[dict[str, float]] = []
    paused = {step: turn % len(start) for turn, step in enumerate(spread(steps, pauses))}
    with counting(energy.models) as counts:
        started = clock()
        chains = Chains(energy, start)

        def end_step() -> None:
            nonlocal started
            cost = {"seconds": ((ended := clock()) - started) / len(start), "GFLOP": sum(counts) / 1e9 / len(start)}
            if (row := paused.get(len(costs))) is not None:
                plain_step(row)
                cost |= {"plain": clock() - ended, "machine": throughput()}
            costs.append(cost)
            counts.clear()
            started = clock()

        def rewards(logits: torch.Tensor) -> Rewards:
            if counts:  # a step has gone before
                end_step()
            return chains.rewards(logits)

        last = descend(rewards, energy.total, start, steps, step_size).logits
        end_step()
    return pd.DataFrame(costs), last
