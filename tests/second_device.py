"""Makes every stage of a run on a device that is not the CPU: `python second_device.py PROFILE FOLDER [STAGE ...]`.

The device computes on the CPU. Like CUDA, it refuses to mix its tensors with the host's, or to hand one to numpy.
It can be registered only once, and for good, so this is a program of its own. PLANT=1 adds a fault for it to find.
"""

import gc
import os
import sys
from functools import partial

import safetensors.torch
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


_setup_privateuseone_for_python_backend("card", Backend())
torch.accelerator.empty_cache = lambda: None  # it has no allocator
# Only outside inference mode does torch split calls such as `to` into the operations below.
torch.inference_mode = lambda mode=True: torch.no_grad() if mode else torch.enable_grad()
CARD, HOST, aten = torch.device("card", 0), torch.device("cpu"), torch.ops.aten
# As on CUDA, these may copy between the two, or take their indices from the host.
COPIES = (aten.copy_, aten._to_copy)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = cls._make_wrapper_subclass(cls, values.shape, device=CARD, **layout)
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, _types, given=(), named=None):
        return compute(operation, given, named or {})

    def __repr__(self):
        return f"OnCard({self.held})"

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return OnCard(parts["held"])

    def tolist(self):
        return self.held.tolist()

    def numpy(self):
        raise TypeError("Cannot convert a tensor on the card to numpy. Use Tensor.cpu() first.")

    def __deepcopy__(self, memo):
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        vars(twin).update({name: value for name, value in vars(self).items() if name != "held"})
        return twin


def compute(operation, given, named):
    tensors = [one for one in tree_leaves((given, named)) if isinstance(one, torch.Tensor)]
    wanted = named.get("device")
    on_card = any(isinstance(one, OnCard) for one in tensors)
    if not on_card and (wanted is None or wanted.type != "card"):
        return operation(*given, **named)
    if operation.overloadpacket in INDEXING:
        tensors = [given[0], *given[2:3]]
    if on_card and operation.overloadpacket not in COPIES and any(one.dim() and one.is_cpu for one in tensors):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {operation} found the card and the CPU."
        )
    plain, options = tree_map_only(OnCard, lambda one: one.held, (given, named))
    if operation.overloadpacket is aten._to_copy:
        options["copy"] = True
        options = {name: value for name, value in options.items() if name == "dtype"}
        result = plain[0].to(copy=True, **options)
    else:
        result = operation(*plain, **options | ({"device": HOST} if wanted else {}))
    if wanted == HOST or (operation.overloadpacket is aten.copy_ and given[0].is_cpu):
        return result
    return return_and_correct_aliasing(operation, given, named, tree_map_only(torch.Tensor, OnCard, result))


class Factories(TorchDispatchMode):
    """Calls such as `torch.zeros(device=CARD)` have no tensor to be dispatched by."""

    def __torch_dispatch__(self, operation, _types, given=(), named=None):
        return compute(operation, given, named or {})


class FromPython(TorchFunctionMode):
    """torch turns Python's lists into tensors below the dispatcher, so those are made on the host and then moved."""

    def __torch_function__(self, function, _types, given=(), named=None):
        named = dict(named or {})
        if function is torch.nn.functional.scaled_dot_product_attention:
            mask = given[3] if len(given) > 3 else named.get("attn_mask")
            if mask is not None and mask.shape[-1] > 1 and mask.stride(-1) != 1:
                raise RuntimeError("CUDA's fused attention takes only a mask whose last stride is 1.")
        if function is torch.lstm and all(one.device == CARD for one in tree_leaves(given) if torch.is_tensor(one)):
            states = function(*tree_map_only(OnCard, OnCard.cpu, given))  # the CPU lacks the kernel that a card gets
            return tuple(one.to(CARD) for one in states)
        if function is torch.Tensor.new_tensor:
            function, named, given = (
                torch.tensor,
                {"dtype": given[0].dtype, "device": given[0].device} | named,
                given[1:],
            )
        if function in (torch.tensor, torch.as_tensor) and not isinstance(given[0], torch.Tensor):
            place = named.pop("device", None)
            return function(*given, **named).to(place or HOST)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(given[0], OnCard):
            index = given[1] if isinstance(given[1], tuple) else (given[1],)
            index = tuple(torch.tensor(part, dtype=torch.long) if isinstance(part, list) else part for part in index)
            values = [torch.as_tensor(one).to(given[0]) if not torch.is_tensor(one) else one for one in given[2:]]
            given = (given[0], index, *values)
        return function(*given, **named)


def main(profile, folder, *names):
    from counterspeech.models import loading

    loading.device = lambda: CARD
    save = safetensors.torch.save_file  # it takes tensors from any device, but by their addresses
    safetensors.torch.save_file = lambda given, *more, **named: save(
        tree_map_only(OnCard, OnCard.cpu, given), *more, **named
    )
    os.environ["ACCELERATE_TORCH_DEVICE"] = str(CARD)

    from counterspeech.additions.sources import read_knowledge
    from counterspeech.drafting.instruct import Instructor
    from counterspeech.evaluation.scoring import Scorer
    from counterspeech.raucg import energy
    from counterspeech.recipes import baselines
    from counterspeech.recipes.by_stage import recipe_of
    from counterspeech.results.systems import score_system
    from counterspeech.runs.plan import jobs_of
    from counterspeech.runs.store import Run

    if os.environ.get("PLANT"):
        fluency = energy.fluency
        energy.fluency = lambda log_p, expected: fluency(log_p, expected.cpu())
    gc.freeze()  # on a card, each load collects garbage, which would go through all of these imports
    run = Run(profile, folder, borrow=False)
    listed = [name for name, stage in run.stages.items() if not stage.in_cell and not name.startswith("rated-")]
    for job in jobs_of(run, names or listed):
        run.make(job.stage, recipe_of(run, job.stage))
    if names:
        return
    stage, writer = "replies/raucg/instruct", lambda: Instructor(run, read_knowledge("facts", 0)).raw
    run.make(stage, partial(baselines.replies, run, stage, build=writer))
    for stage in ("replies/raucg/raucg-langevin", "replies/hippro/hippro"):
        print("scored:", *score_system(run, Scorer(run), stage)[0].dropna(axis=1))


if __name__ == "__main__":
    torch.autograd.set_multithreading_enabled(False)
    with Factories(), FromPython():
        main(*sys.argv[1:])
