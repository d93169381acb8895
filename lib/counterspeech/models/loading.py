"""Loading pretrained models on the device, and at the precision, that this machine has."""

from __future__ import annotations

import gc
import os
import re
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import TYPE_CHECKING, Any

from counterspeech import launch
from counterspeech.errors import UserError, disk_fault
from counterspeech.models.hub import WEIGHTS, has_vocabulary, has_weights, is_here, local_folder, pinned

if TYPE_CHECKING:
    import torch

Loader = Callable[..., Any]  # from a class and its arguments to the model
PRECISION, PRECISIONS = launch.PRECISION, ("auto", "fp32", "bf16")
APPLE_GPU = "COUNTERSPEECH_APPLE_GPU"
WHOLE = "all"  # the mark of a snapshot that `download` has filled
OTHER_TORCH = (
    "torch's default build is for CUDA 13, which needs a driver from 580 on, and has no kernels for a V100 or an older "
    "card. For those, run `pip install --force-reinstall torch=={} --index-url https://download.pytorch.org/whl/cu126`."
)


def _other_torch() -> str:
    import torch

    return OTHER_TORCH.format(torch.__version__.partition("+")[0])


def _check_kernels(card: int) -> None:
    """torch only warns of a card that it was not built for, and fails at the first sum."""
    import torch

    major, minor = torch.cuda.get_device_capability(card)
    built = [int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    if built and 10 * major + minor < min(built):
        raise UserError(
            f"This torch cannot use the {torch.cuda.get_device_name(card)}. {_other_torch()} "
            "To use the CPU, set CUDA_VISIBLE_DEVICES to nothing."
        )


@cache
def _card(index: int) -> torch.device:
    import torch

    if index >= (found := torch.cuda.device_count()):
        raise UserError(f"{index + 1} or more processes were started on this machine, but it has {found} GPUs.")
    _check_kernels(index)
    # cuDNN's attention, which an H100 prefers, builds a plan for each new shape. Our loops change shape at every step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda", index)


def device() -> torch.device:
    import torch

    if torch.cuda.is_available():
        return _card(int(os.environ.get("LOCAL_RANK", 0)))
    # Several processes cannot share their training on Apple's GPU.
    apple = torch.backends.mps.is_available() and os.environ.get(APPLE_GPU) != "0" and launch.world_size() == 1
    return torch.device("mps" if apple else "cpu")


def describe_device(processes: int = 1, precision: str = "auto") -> str:
    """Where models will run, and in what precision. Refuses more `processes` than there are usable cards, but for 1."""
    import torch

    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    unusable = f"torch {torch.__version__} finds no GPU that it can use. Check `nvidia-smi`. {_other_torch()}"
    if processes > max(found, 1):
        raise UserError(f"--gpus is {processes}, but " + (f"this machine has {found}." if found else unusable))
    precision = precision_name(precision)
    if device().type == "mps":
        return f"Models run on Apple's GPU, in {precision}. That is untested: to use the CPU, set {APPLE_GPU}=0."
    if not found:
        overlooked = shutil.which("nvidia-smi") and "CUDA_VISIBLE_DEVICES" not in os.environ
        return f"Models run on the CPU, in {precision}." + (f" {unusable}" if overlooked else "")
    cards = [device()] if processes == 1 else map(_card, range(processes))
    return f"Models run on {', '.join(map(torch.cuda.get_device_name, cards))}, in {precision}."


def use_precision(name: str) -> None:
    """Set the precision of the models that this process loads from now on. `auto` leaves the environment's choice."""
    if name != "auto":
        os.environ[PRECISION] = name


def fast_dtype() -> torch.dtype:
    """The precision that was chosen or, for `auto`, bf16 where the hardware computes in it and otherwise fp32.

    Never fp16, in which T5 overflows.
    """
    import torch

    chosen = os.environ.get(PRECISION, "").strip().lower() or "auto"
    if chosen not in PRECISIONS:
        raise UserError(f"{PRECISION} is {chosen!r}. It must be one of: {', '.join(PRECISIONS)}.")
    if chosen != "auto":
        return torch.bfloat16 if chosen == "bf16" else torch.float32
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def precision_name(setting: str = "auto") -> str:
    """`fp32` or `bf16`: what a value of `run.precision` comes to here."""
    import torch

    if setting != "auto":
        return setting
    return "bf16" if fast_dtype() == torch.bfloat16 else "fp32"


def afresh(load: Callable[..., Any], *what: Any) -> Any:
    """A `Loader` that keeps nothing. `cache(afresh)` is one that loads each model once."""
    return load(*what)


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Turn a failure to find or read the model `name` into an error that names it."""
    from huggingface_hub import constants
    from safetensors import SafetensorError
    from transformers.utils import logging

    # Otherwise transformers asks a web service to convert a model that has no safetensors, and downloads it twice.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    # On a GPU it would also fetch kernels from the Hub. That fails offline, and a frozen model's have no gradient.
    os.environ["USE_HUB_KERNELS"] = "0"
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # every load would list the checkpoint's unused heads
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, SafetensorError, UnpicklingError) as error:
        raise disk_fault(error, constants.HF_HUB_CACHE, "HF_HOME") or UserError(
            f"Could not load the model {name!r}: {str(error).strip().partition(chr(10))[0]} Check its name and your "
            "connection to huggingface.co, delete a damaged copy from the Hugging Face cache, or set a local folder "
            "in its place. To work offline, first run `counterspeech download --profile P` with a connection. "
            "A gated model needs its terms accepted there, and `hf auth login`."
        ) from error
    finally:
        logging.set_verbosity(verbosity)


def _revision(name: str) -> str:
    """The pinned commit, if it is in the cache or the Hub serves it. Otherwise the latest."""
    from huggingface_hub import hf_hub_download

    if not (pin := pinned(name)) or Path(name).is_dir():
        return "main"
    with suppress(OSError):
        hf_hub_download(name, "config.json", revision=pin)
        return pin
    latest = Path(hf_hub_download(name, "config.json")).parent.name
    if latest != pin:
        warnings.warn(f"{name} cannot be had at its pinned commit {pin[:8]}. Using {latest[:8]}.", stacklevel=1)
    return "main"


def _filled_for(name: str, part: str) -> Path | None:
    """The model's snapshot, if it is the pinned one and is known to hold all that `part` reads."""
    if not (folder := local_folder(name)) or pinned(name) not in (None, folder.name):
        return None
    return folder if any((folder / f".filled-{mark}").exists() for mark in (part, WHOLE)) else None


def _mark_filled(name: str, part: str) -> None:
    with suppress(OSError):  # the cache may be read-only
        if folder := local_folder(name):
            (folder / f".filled-{part}").touch()


def _ask_hub(name: str, revision: str) -> None:
    """Raise an `OSError` unless the Hub answers for this model."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision))
    except Exception as error:  # its HTTP library's errors are no OSErrors
        raise ConnectionError(f"The Hub does not answer for it ({type(error).__name__}).") from error


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    """An instance of a class of transformers or sentence-transformers, for the model `name`.

    Given a name, those libraries ask the Hub for optional files at every load, and go on without them if it is silent.
    So a snapshot that a class has once read with the Hub at hand is marked, and from then on is read as a folder.
    """
    load = getattr(kind, "from_pretrained", kind)
    with fetching(name):
        if Path(name).is_dir():
            return load(name, **options)
        if folder := _filled_for(name, kind.__name__):
            with suppress(OSError):  # a file was deleted since
                return load(str(folder), **options)
        loaded = load(name, revision=(revision := _revision(name)), **options)
    with suppress(OSError):
        _ask_hub(name, revision)
        _mark_filled(name, kind.__name__)
    return loaded


def check_model(name: str) -> None:
    """Refuse now a model whose tokenizer does not load, or whose weights are neither all here nor to be had."""
    if not (_filled_for(name, "AutoTokenizer") and is_here(name)):
        load_tokenizer(name)
    if has_weights(folder := local_folder(name) or Path(name)):
        return
    with fetching(name):
        if folder == Path(name):
            raise FileNotFoundError("The folder lacks its weights, or one of their shards.")
        _ask_hub(name, folder.name)


@cache
def _config(name: str) -> Any:
    from transformers import AutoConfig

    return pretrained(AutoConfig, name)


def load_config(name: str) -> Any:
    """The caller's own copy of the model's configuration."""
    return deepcopy(_config(name))


@cache
def load_tokenizer(name: str, **options: Any) -> Any:
    """Callers share it, so they must not change it. Loading one takes longer than loading a small model."""
    from transformers import AutoTokenizer

    tokenizer = pretrained(AutoTokenizer, name, config=load_config(name), **options)
    if tokenizer.vocab_files_names and not has_vocabulary(local_folder(name) or Path(name)):
        with fetching(name):  # transformers would go on, with a tokenizer that knows no word
            raise FileNotFoundError("Its tokenizer's files are missing.")
    tokenizer.name_or_path = name
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def load_model(name: str, kind: str = "AutoModel", *, dtype: torch.dtype | None = None, **options: Any) -> Any:
    """A frozen model in evaluation mode. `kind` is a class of transformers; `dtype` defaults to `fast_dtype()`."""
    import torch
    import transformers
    from transformers.activations import NewGELUActivation

    if device().type != "cpu":
        gc.collect()  # a model with prefixes or adapters refers to itself, so it outlives its last use
    if getattr(config := load_config(name), "random_weights", False):  # see `stand_ins.py`
        with device():
            model = getattr(transformers, kind).from_config(config, dtype=dtype or fast_dtype(), **options)
    else:
        model = pretrained(getattr(transformers, kind), name, dtype=dtype or fast_dtype(), **options)
    model.name_or_path = name
    for path, module in list(model.named_modules()):
        if isinstance(module, NewGELUActivation):  # the same function, in one kernel instead of eight
            model.set_submodule(path, torch.nn.GELU(approximate="tanh"))
    if isinstance(model, transformers.GPT2LMHeadModel) and model.dtype != torch.float32:
        # GPT-2's logits lie near -100, where bf16 counts in halves. A shift to a mean of 0 changes no probability.
        rows = model.lm_head.weight.float()
        model.lm_head.weight = torch.nn.Parameter((rows - rows.mean(0)).to(model.dtype))
    # `generate` gives the output layer a slice of the states. For that, torch copies frozen weights once for each row.
    if (output := model.get_output_embeddings()) is not None:
        output.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return model.to(device()).eval().requires_grad_(False)


def download(name: str) -> None:
    """Put the model's configuration, tokenizer and weights in the Hugging Face cache."""
    from huggingface_hub import hf_hub_download, snapshot_download

    for weights in [] if Path(name).is_dir() else WEIGHTS:
        with fetching(name):
            # The commit that loading would take: a mirror's listing of a model can name an older one.
            folder = Path(hf_hub_download(name, "config.json", revision=_revision(name))).parent
            wanted = ["*.json", "*.txt", "*.model", "*.jinja", "[0-9]_*/*", weights]
            unused = ["onnx/*", "openvino/*", "original/*"]
            snapshot_download(name, revision=folder.name, allow_patterns=wanted, ignore_patterns=unused)
        if has_weights(folder):
            with suppress(OSError):
                _ask_hub(name, folder.name)  # offline, the calls above pass with whatever is in the cache
                _mark_filled(name, WHOLE)
            break
