"""What is known of a pretrained model without loading it or using a network."""

import csv
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # the second only where a publisher has none of the first
VOCABULARIES = ("tokenizer.json", "*.model", "vocab.*", "tekken.json")
LOCAL_JUDGE = "HuggingFaceTB/SmolLM3-3B"


@dataclass(frozen=True)
class Entry:
    architecture: str
    parameters: float
    download_gb: float
    licence: str
    gated: bool
    revision: str = ""  # the commit that the shipped weights and scores are used with


@cache
def catalogue() -> dict[str, Entry]:
    """The models of the shipped profiles. docs/runs.md says how far these facts were checked."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        rows = list(csv.reader(file))[1:]
    return {
        name: Entry(kind, float(size) * 1e6, float(gb), terms, gate == "True", *pin)
        for name, kind, size, gb, terms, gate, *pin in rows
    }


def pinned(name: str) -> str | None:
    return catalogue()[name].revision or None if name in catalogue() else None


def local_folder(name: str) -> Path | None:
    """The model's folder on this machine: the one named, or its pinned or else its latest snapshot in the cache."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return Path(name)
    try:
        found = [try_to_load_from_cache(name, "config.json", revision=revision) for revision in (pinned(name), None)]
    except ValueError:  # not a Hub name
        return None
    return next((Path(cached).parent for cached in found if isinstance(cached, str)), None)


def has_weights(folder: Path) -> bool:
    """Whether the folder has the weights in one file, or every shard that their index lists."""
    for whole in (folder / pattern.replace("*", "") for pattern in WEIGHTS):
        with suppress(OSError, ValueError, KeyError):
            index = whole.with_name(f"{whole.name}.index.json")
            files = [whole.name] if whole.is_file() else json.loads(index.read_bytes())["weight_map"].values()
            if all((folder / file).is_file() for file in set(files)):
                return True
    return False


def has_vocabulary(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in VOCABULARIES)


def is_here(name: str) -> bool:
    folder = local_folder(name)
    return folder is not None and has_weights(folder) and has_vocabulary(folder)


def memory_gb(names: Iterable[str], training: bool) -> float | None:
    """A rough need for these models together, or None if one is not in the catalogue.

    It allows two bytes for each parameter, a quarter more for activations (half more in training), and 2 GB.
    """
    entries = [catalogue().get(name) for name in names]
    parameters = sum(entry.parameters for entry in entries if entry)
    return 2 * parameters / 1e9 * (1.5 if training else 1.25) + 2 if all(entries) else None
