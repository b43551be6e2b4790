"""Finds the DDP model behind a bucket, for the settings that change what its average means.

DDP tells a hook neither its process group nor its divisor, and a bucket has no link back to it.
PyTorch has no public way to list a model's hooks or to read its divisor, so this file alone reads
DDP's private attributes.
"""

import gc
import inspect
import sys
import weakref

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel


class HookedModels:
    """The DDP models that may send one state their buckets. It keeps none of them alive."""

    def __init__(self, given: DistributedDataParallel | None) -> None:
        self._known = weakref.WeakSet([] if given is None else [given])
        self._must_search = given is None
        # By the id of a parameter.
        self._checked: dict[int, weakref.ref[DistributedDataParallel]] = {}
        self._watching = register_module_module_registration_hook(self._note)

    def behind(self, bucket: dist.GradBucket) -> DistributedDataParallel:
        """The model that sent `bucket`.

        Raises:
            ValueError: If it spans only some of the ranks, or cannot be found.
        """
        key = id(bucket.parameters()[0])
        known = self._checked.get(key)
        if known is None or (model := known()) is None:
            model = self._find(key)
            self._checked |= dict.fromkeys(map(id, model.parameters()), weakref.ref(model))
        return model

    def close(self) -> None:
        """Stops watching for new models."""
        self._watching.remove()

    def _note(self, module: nn.Module, *_: object) -> None:
        # A new wrapper may hold parameters that were checked under an older one.
        if isinstance(module, DistributedDataParallel):
            self._known.add(module)
            self._checked.clear()

    def _find(self, key: int) -> DistributedDataParallel:
        if self._must_search or not self._holders(key):
            # `isinstance` would ask every proxy on the heap for its `__class__`.
            self._known.update(
                found
                for found in gc.get_objects()
                if issubclass(type(found), DistributedDataParallel)
            )
            self._must_search = False
        if len(self._holders(key)) > 1:
            # A module that was wrapped again may still have its old wrapper, awaiting collection.
            gc.collect()
        if not (models := self._holders(key)):
            raise ValueError(
                "The DDP model behind this bucket cannot be found, as after gc.freeze(), so the "
                "ranks to average over are unknown. Give it as MicroClusterState(..., model=model)."
            )
        for model in models:
            check_spans_all_ranks(model)
        return models[0]

    def _holders(self, key: int) -> list[DistributedDataParallel]:
        return [m for m in self._known if _hooks(m) and key in map(id, m.parameters())]


def bucket_in_hand() -> dist.GradBucket | None:
    """The bucket of the hook that is calling, if any. DDP makes every hook name it `bucket`."""
    frame = inspect.currentframe()
    while frame is not None:
        if "bucket" in frame.f_code.co_varnames and isinstance(
            found := frame.f_locals.get("bucket"), dist.GradBucket
        ):
            return found
        frame = frame.f_back
    return None


def check_spans_all_ranks(model: DistributedDataParallel) -> None:
    """Raises `ValueError` for a model that was built on some of the ranks."""
    if (ranks := model.process_group.size()) != dist.get_world_size():
        raise ValueError(
            f"This DDP model spans {ranks} of {dist.get_world_size()} ranks, but "
            "micro-clusters average over all of them. Build it on the default process group, "
            "or do not register the hook."
        )


def check_can_be_hooked(model: DistributedDataParallel | None) -> None:
    """Raises `ValueError` if a model, or with None the next to be built, sends no buckets."""
    dynamo = sys.modules.get("torch._dynamo.config")
    by_default = getattr(dynamo, "optimize_ddp", None) == "python_reducer"
    if getattr(model, "_use_python_reducer", by_default):
        raise ValueError(
            "Under optimize_ddp='python_reducer', DDP makes no buckets for micro-clusters to "
            "average. Leave torch._dynamo.config.optimize_ddp at its default."
        )


def has_hook(model: DistributedDataParallel) -> bool:
    """Whether a communication hook is registered, in Python or one of those built in."""
    return bool(_hooks(model) or model._get_ddp_logging_data().get("comm_hook"))


def may_skip_buckets(model: DistributedDataParallel) -> bool:
    """Whether a backward pass may end without its last bucket."""
    return bool(getattr(model, "skip_all_reduce_unused_params", False))


def awaits_only_at_the_end(model: DistributedDataParallel) -> bool:
    """Whether no bucket is awaited before the last is sent, as a user's own hook might do."""
    homes = (str(getattr(hook, "__module__", "")) for hook, _ in _hooks(model))
    is_known = all(home.startswith(("torch.", "tf_gym.")) for home in homes)
    return is_known and not (may_skip_buckets(model) or _may_misnumber_buckets(model))


def has_irregular_passes(model: DistributedDataParallel) -> bool:
    """Whether DDP may start all-reduces of its own that an earlier pass did not show."""
    is_delayed = bool(getattr(model, "_delay_all_reduce_params", None))
    return is_delayed or is_joining(model) or _may_misnumber_buckets(model)


def is_joining(model: DistributedDataParallel) -> bool:
    """Whether `join` has been entered, so that some ranks may run only the hook."""
    return bool(model._join_config.enable)


def divisor(model: DistributedDataParallel, device: torch.device) -> int:
    """What plain DDP would divide a bucket by. Under `join` all ranks must ask together."""
    if getattr(model, "_divide_by_initial_world_size", True):
        return dist.get_world_size()
    # A rank that has joined calls the hook with zeros, from outside any backward pass.
    at_work = torch.tensor([int(torch._C._current_graph_task_id() != -1)], device=device)
    dist.all_reduce(at_work, group=model.process_group)
    return int(at_work)


def _may_misnumber_buckets(model: DistributedDataParallel) -> bool:
    """A static graph's first pass calls every bucket the first, and none the last."""
    # A rank that has joined does not note that the buckets were rebuilt, and all must agree.
    return model.static_graph and (not model._has_rebuilt_buckets or is_joining(model))


def _hooks(model: DistributedDataParallel) -> list[tuple[object, object]]:
    return list(vars(model).get("_comm_hooks", ()))
