import gc
import os
import signal
from pathlib import Path

import pytest
from filelock import FileLock

from counterspeech import launch
from counterspeech.data import downloads
from counterspeech.data.corpora import Corpora
from counterspeech.models.loading import APPLE_GPU, PRECISION
from reading import chromium

PROFILE = str(Path(__file__).parent / "small.toml")


def pytest_configure():
    launch.keep_freed_memory()
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # as in a shell's background job; some tests press Ctrl-C
        signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and compare runs that must round alike
    os.environ[PRECISION] = "fp32"  # bf16 rounds differently with a batch's shape; test_precision.py covers it
    os.environ |= {APPLE_GPU: "0", "CUDA_VISIBLE_DEVICES": "-1"}  # the tests keep their own tensors on the CPU
    for name in ("COUNTERSPEECH_PROFILE", "COUNTERSPEECH_WORKDIR", "COUNTERSPEECH_NOTEBOOKS"):
        os.environ.pop(name, None)


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Each training ends by collecting garbage, which would go through all that the earlier tests had imported."""
    gc.collect()
    gc.freeze()


def pytest_collection_modifyitems(items):
    """One test makes the finished run, so it goes first. The others that wait for that run go last."""
    items.sort(key=lambda item: -1 if item.name.startswith("test_a_run_ends_") else "finished" in item.fixturenames)


@pytest.fixture
def browser():
    with chromium() as chrome:
        yield chrome


@pytest.fixture(scope="session")
def sample():
    return Corpora("sample")


@pytest.fixture(scope="session")
def common(tmp_path_factory, worker_id):
    """A folder that pytest's workers share."""
    root = tmp_path_factory.getbasetemp()
    return root if worker_id == "master" else root.parent


@pytest.fixture(scope="session")
def shrunk(common):
    """Each architecture, and the folder of a tiny model that has it."""
    from shrinking import SHRUNK, build

    folders = {architecture: common / "models" / architecture for architecture in SHRUNK}
    with FileLock(common / "models.lock"):
        return {kind: str(folder) if folder.is_dir() else build(kind, folder) for kind, folder in folders.items()}


@pytest.fixture(scope="session")
def tiny(shrunk, common):
    """`PROFILE`, with a tiny model in each role."""
    from shrinking import write_profile

    with FileLock(common / "tiny.lock"):
        return str(path) if (path := common / "tiny.toml").is_file() else write_profile(path, PROFILE, shrunk)


@pytest.fixture(scope="module")
def models():
    """The energy's three models in fp32. The guide has a random head, and the "backward" model is a plain GPT-2."""
    import torch

    from counterspeech.additions.instructed import Instructed
    from counterspeech.models.classifier import Classifier
    from counterspeech.models.loading import load_model
    from counterspeech.raucg.energy import Models

    name = "distilbert/distilgpt2"
    torch.manual_seed(0)
    guide = Classifier(name, ["fails", "counters"], 2, 32).float().eval().requires_grad_(False)
    guide.head.weight.normal_(0, 0.02)
    writer = Instructed(name, "However, I disagree.", dtype=torch.float32)
    return Models(writer, load_model(name, "AutoModelForCausalLM", dtype=torch.float32), guide)


@pytest.fixture(scope="session")
def real():
    """The real corpora. A test never downloads them; CI names a mirror, and there a missing file is a failure."""
    missing = [name for name in downloads.pins() if not downloads.local_path(name).is_file()]
    if missing and not os.environ.get(downloads.MIRROR):
        pytest.skip(f"{missing[0]} is not here: run `counterspeech download --profile cpu`, or set {downloads.MIRROR}")
    return Corpora("real")
