"""One way to run any transformers-style trainer: seeded, stopped early on development loss, and resumable."""

import json
import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch.utils.checkpoint import checkpoint
from transformers import Cache, PreTrainedModel, PrinterCallback, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.modeling_layers import GradientCheckpointingLayer

from counterspeech.errors import Diverged, UserError
from counterspeech.files import atomic
from counterspeech.models import skipping
from counterspeech.models.adapters import trainable
from counterspeech.models.loading import device, fast_dtype
from counterspeech.models.short_training import shorten
from counterspeech.progress import progress
from counterspeech.settings import Training

CHECKPOINT_SECONDS = 15
CHECKPOINT_BYTES = 150e6  # a larger checkpoint is written that much more rarely
RECOMPUTE_ABOVE = 1e9  # parameters
HISTORY = "history.csv"
PATIENCE = 2  # checks without improvement, after which training stops


def lay_out(lengths: Sequence[int], plan: Training, seed: int) -> list[int]:
    """The examples' indices in training order, over all epochs. A batch holds examples of similar length."""
    if not lengths:
        raise UserError("There is nothing to train on: the training split is empty. Give more data.")
    rng, size = random.Random(seed), plan.batch_size
    wanted = size * math.ceil(plan.epochs * len(lengths) / size)
    stream: list[int] = []
    while len(stream) < wanted:
        stream += rng.sample(range(len(lengths)), len(lengths))
    order: list[int] = []
    window = size * max(1, min(50, len(lengths) // size))
    for start in range(0, wanted, window):
        similar = sorted(stream[start : min(start + window, wanted)], key=lengths.__getitem__)
        batches = [similar[i : i + size] for i in range(0, len(similar), size)]
        order += [index for batch in rng.sample(batches, len(batches)) for index in batch]
    return order


def arguments(folder: Path, plan: Training, seed: int) -> dict[str, Any]:
    """Trainer arguments for a data set that is already in training order, such as `lay_out` gives."""
    return {
        "output_dir": str(folder / "scratch"),
        "num_train_epochs": 1,
        "train_sampling_strategy": "sequential",
        "per_device_train_batch_size": plan.batch_size,
        "per_device_eval_batch_size": plan.batch_size,
        "learning_rate": plan.learning_rate,
        "warmup_steps": 0.06,
        "weight_decay": 0.01,
        "seed": seed,
        "bf16": fast_dtype() == torch.bfloat16,
        "use_cpu": device().type == "cpu",
        "dataloader_pin_memory": False,
        "remove_unused_columns": False,
        "ddp_find_unused_parameters": False,
        "save_strategy": "no",
        "logging_strategy": "no",
        "disable_tqdm": True,
        "report_to": "none",
    }


class Keeper(TrainerCallback):
    """Keeps the best weights, and a checkpoint from which training goes on exactly as if never stopped.

    The trainers' own checkpoints hold the frozen model, use pickle and are not atomic; this is one safetensors file.
    """

    def __init__(self, model: torch.nn.Module, path: Path, plan: Training, label: str, metric: str) -> None:
        self.weights, self.path, self.plan, self.label, self.metric = trainable(model), path, plan, label, metric
        self.tensors: dict[str, torch.Tensor] = {}
        self.saved: dict[str, Any] = {"step": 0, "history": []}
        if path.exists():
            with safe_open(path, "pt") as file:
                self.saved = json.loads(file.metadata()["state"])
                # Copies, or the file would stay mapped, and Windows would refuse to replace it.
                self.tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        self.history: list[dict[str, float]] = self.saved["history"]
        self.best = self._part("best/")

    def _part(self, prefix: str) -> dict[str, torch.Tensor]:
        return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}

    def _restore(self, values: dict[str, torch.Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.data.copy_(values[name])

    def on_train_begin(self, args: Any, state: Any, control: Any, optimizer: Any, lr_scheduler: Any, **_: Any) -> None:
        if self.tensors:
            self._restore(self._part("now/"))
            moments = {index: self._part(f"optimizer/{index}/") for index in self.saved["moments"]}
            optimizer.load_state_dict({"state": moments, "param_groups": self.saved["groups"]})
            lr_scheduler.load_state_dict(self.saved["scheduler"])
        self.bar = progress(total=state.max_steps, initial=state.global_step, desc=self.label, unit="step")
        self.last_saved = time.monotonic() if self.tensors else -math.inf
        size = 4 * sum(weight.nbytes for weight in self.weights.values())  # the weights, the best, and two moments
        self.interval = CHECKPOINT_SECONDS * max(1, size / CHECKPOINT_BYTES)

    def on_step_begin(self, args: Any, state: Any, control: Any, optimizer: Any, lr_scheduler: Any, **_: Any) -> None:
        # Seeding by step makes dropout repeat after a resume, with no generator state to save.
        set_seed((args.seed * 1_000_003 + state.global_step * args.world_size + args.process_index) % 2**32)
        due = time.monotonic() - self.last_saved > self.interval
        if due and state.global_step and state.is_world_process_zero:
            self._save(state.global_step, optimizer.state_dict(), lr_scheduler.state_dict())

    def _save(self, step: int, optimizer: dict[str, Any], scheduler: dict[str, Any]) -> None:
        tensors = {f"now/{name}": weight.detach() for name, weight in self.weights.items()}
        tensors |= {f"best/{name}": weight for name, weight in self.best.items()}
        tensors |= {f"optimizer/{i}/{k}": v for i, moments in optimizer["state"].items() for k, v in moments.items()}
        state = {"step": step, "history": self.history, "scheduler": scheduler}
        state |= {"groups": optimizer["param_groups"], "moments": list(optimizer["state"])}
        with atomic(self.path) as scratch:
            save_file(tensors, scratch, metadata={"state": json.dumps(state)})
        self.last_saved = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.update()
        checks, step = self.plan.checks, state.global_step
        control.should_evaluate = step * checks // state.max_steps > (step - 1) * checks // state.max_steps

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, float], **_: Any) -> None:
        loss = metrics[f"eval_{self.metric}"]
        if not math.isfinite(loss):
            raise Diverged(f"Training {self.label} diverged: its development loss is {loss}. Lower its learning_rate.")
        extra = {name.removeprefix("eval_"): value for name, value in metrics.items() if name.startswith("eval_dev_")}
        self.history.append({"step": state.global_step, "dev_loss": loss, **extra})
        self.bar.set_postfix(dev_loss=loss, refresh=False)
        losses = [row["dev_loss"] for row in self.history]
        since_best = len(losses) - 1 - losses.index(min(losses))
        if since_best == 0:
            self.best = {name: weight.detach().clone() for name, weight in self.weights.items()}
        control.should_training_stop |= since_best >= PATIENCE

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.close()
        self._restore(self.best)


def _unfuse_attention(model: torch.nn.Module) -> None:
    """In bf16 on a CPU, the backward pass of torch's fused attention makes a training step half as long again."""
    for body in model.modules():
        if isinstance(body, PreTrainedModel) and body.config._attn_implementation == "sdpa":
            body.set_attn_implementation("eager")


def recompute_activations(model: torch.nn.Module) -> None:
    """Gradient checkpointing: keep only each layer's input, and run the layer again in the backward pass.

    transformers' own switch acts only in training mode, which our frozen models never enter. A layer that is given a
    cache is left alone, as it would add to the cache twice.
    """

    def run(forward: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
        if not torch.is_grad_enabled() or any(isinstance(given, Cache) for given in (*inputs, *named.values())):
            return forward(*inputs, **named)
        return checkpoint(forward, *inputs, use_reentrant=False, **named)

    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(run, layer.forward)


def keep_to_one_card(trainer: Any) -> None:
    """With several cards in sight of one process, a trainer would multiply the batch and copy the model to each.

    Our prefixes do not follow such copies. transformers has no argument for this, and sets `_n_gpu` itself likewise.
    """
    trainer.args._n_gpu = min(trainer.args.n_gpu, 1)
    trainer._train_batch_size = trainer.args.train_batch_size


def fit(trainer: Any, folder: Path, plan: Training, label: str, metric: str = "loss", from_zero: bool = False) -> bool:
    """Train, leaving the model with its best weights and `history.csv` in `folder`.

    `trainer` was built with `arguments(folder, ...)`. With `from_zero`, the history starts with the untrained model.
    Returns whether this process is the one to save the model.
    """
    if not len(trainer.eval_dataset):
        raise UserError(f"Cannot train {label}: the development split is empty. Give more data.")
    keep_to_one_card(trainer)
    trainer.remove_callback(PrinterCallback)
    if skipping.clock:
        plan = shorten(trainer, plan, skipping.clock)
    untrained = [{"step": 0, "dev_loss": trainer.evaluate()[f"eval_{metric}"]}] if from_zero else []
    if trainer.args.use_cpu and trainer.args.bf16:
        _unfuse_attention(trainer.model)
    if sum(weight.numel() for weight in trainer.model.parameters()) > RECOMPUTE_ABOVE:
        recompute_activations(trainer.model)
    scratch = Path(trainer.args.output_dir)
    # With another number of processes a step covers other examples, so training starts again.
    keeper = Keeper(trainer.model, scratch / f"checkpoint-{trainer.args.world_size}.safetensors", plan, label, metric)
    trainer.add_callback(keeper)
    resume = None
    if step := keeper.saved["step"]:
        # The trainer only has to skip the batches already seen; the keeper restores the rest.
        with atomic(scratch / "trainer_state.json") as state:
            type(trainer.state)(global_step=step, train_batch_size=trainer.args.train_batch_size).save_to_json(state)
        trainer._load_from_checkpoint = lambda *_: None
        resume = str(scratch)
    trainer.train(resume_from_checkpoint=resume)
    trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False).eval()
    if trainer.is_world_process_zero():
        pd.DataFrame(untrained + keeper.history).to_csv(folder / HISTORY, index=False)
    return trainer.is_world_process_zero()


def train_module(
    model: torch.nn.Module,
    collate: Callable[[Any], Mapping[str, Any]],
    train: Sequence[Any],
    dev: Sequence[Any],
    length: Callable[[Any], int],
    plan: Training,
    seed: int,
    folder: Path,
    label: str,
) -> bool:
    """`fit` a module that returns a `loss` for a collated batch with `labels`. `history.csv` starts at step 0."""
    trainer = Trainer(
        model,
        TrainingArguments(**arguments(folder, plan, seed), label_names=["labels"], prediction_loss_only=True),
        data_collator=collate,
        train_dataset=[train[i] for i in lay_out([length(row) for row in train], plan, seed)],
        eval_dataset=sorted(dev, key=length),
    )
    trainer.model_accepts_loss_kwargs = False
    return fit(trainer, folder, plan, label, from_zero=True)
