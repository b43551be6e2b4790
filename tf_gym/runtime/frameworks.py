"""What `attach` does in each kind of module: DDP, FSDP2, or any other, which it only times."""

# No `from __future__ import annotations` here: DDP compares the hook's annotations with classes.
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FSDPModule
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tf_gym.runtime import models
from tf_gym.runtime.averager import Averager
from tf_gym.runtime.backend import backend_for
from tf_gym.runtime.orders import Orders
from tf_gym.runtime.timers import Timers

_INSTEAD = "To get power limits without regrouping, attach the model's .module instead."


class AnyModule:
    """Times a module. Its iteration ends at an optimizer's step, or without one at each backward.

    Building one checks the module, and changes nothing.

    Attributes:
        device: Where it computes.
        group: The process group of all ranks on which orders travel. None takes no orders.
        replicas: The ranks with which this one averages, if not all.
        grouped: What averages its gradients, while it is regrouped.
    """

    group: dist.ProcessGroup | None = None
    replicas: list[int] | None = None
    grouped: Averager | None = None

    def __init__(self, module: nn.Module) -> None:
        devices = [tensor.device for tensor in (*module.parameters(), *module.buffers())]
        self.device = next((d for d in devices if d.type != "cpu"), torch.device("cpu"))
        self._handles: list[Any] = []
        self._has_gradients = self._has_optimizer = False

    @property
    def can_regroup(self) -> bool:
        """Whether an order could now be followed. It is the same on all ranks."""
        return False

    def start(
        self,
        timers: Timers,
        orders: Orders | None,
        ended: Callable[[], None],
        follow: Callable[[], None],
    ) -> None:
        """Takes what to call: `ended` after each iteration, and `follow` where an order may act."""
        self._timers, self._orders, self._ended, self._follow = timers, orders, ended, follow
        self._install()

    def on_forward(self) -> bool:
        """A forward pass has recorded gradients. Returns whether to tell of its backward pass."""
        return True

    def on_computed(self) -> None:
        """A backward pass has launched its compute."""
        self._timers.mark_computed()

    def on_ended(self) -> None:
        """A backward pass is over."""
        self._has_gradients = True
        if not self._has_optimizer:
            self._ended()

    def regroup(self, averager: Averager | None) -> None:
        """Uses an averager from now on, or with None the backend's own all-reduce."""
        self.grouped = averager

    def close(self) -> None:
        """Leaves the module training as it would have without `attach`."""
        self.grouped = self.group = None
        while self._handles:
            self._handles.pop().remove()

    def _install(self) -> None:
        self._handles.append(register_optimizer_step_pre_hook(self._on_step))

    def _on_step(self, *_: Any) -> None:
        if self._has_gradients:
            if not self._has_optimizer:
                self._timers.restart()  # What it has timed may be micro-batches.
            self._has_gradients, self._has_optimizer = False, True
            self._ended()


class Ddp(AnyModule):
    """Gets a communication hook only at its first regrouping, since any hook costs time."""

    def __init__(self, model: DistributedDataParallel) -> None:
        super().__init__(model)
        models.check_spans_all_ranks(model)
        models.check_can_be_hooked(model)
        if len({parameter.device for parameter in model.parameters()}) > 1:
            raise ValueError(f"Micro-clusters send from one device a rank. {_INSTEAD}")
        _check_backend(self.device)
        if models.has_hook(model):
            raise ValueError(
                f"This model already has a communication hook, and DDP allows one. {_INSTEAD}"
            )
        is_sparse = any(getattr(module, "sparse", None) is True for module in model.modules())
        if is_sparse or models.may_skip_buckets(model) or not hasattr(model, "reducer"):
            raise ValueError(
                "Micro-clusters average every bucket, as a dense tensor. Build embeddings with "
                "sparse=False, and DDP without skip_all_reduce_unused_params or delays. " + _INSTEAD
            )
        self.group, self._model = model.process_group, weakref.ref(model)
        self._is_hooked = self._is_armed = self._is_watched = False

    @property
    def can_regroup(self) -> bool:
        # A rank that has joined makes no backward pass, and so would miss the orders.
        model = self._model()
        return not (model is None or models.is_joining(model) or self._has_another_hook(model))

    def on_forward(self) -> bool:
        model = self._model()
        self._is_armed |= model is not None and model.require_backward_grad_sync
        # Short iterations between two orders are only counted, which costs far less.
        self._is_watched = self._orders is None or self._orders.is_near
        return self._is_watched

    def on_computed(self) -> None:
        if not self._is_hooked:
            self._timers.mark_computed()

    def on_ended(self) -> None:
        # Only a pass that DDP has all-reduced is sure to be made by every rank.
        is_shared = self._is_armed and self._has_gradients
        self._has_gradients = False
        if is_shared:
            self._is_armed = False
            self._follow()
            self._ended()

    def regroup(self, averager: Averager | None) -> None:
        if averager and not self._is_hooked and (model := self._model()):
            model.register_comm_hook(self, _attached_hook)
            self._is_hooked = True
        self.grouped = averager

    def __getstate__(self) -> dict[str, Any]:
        # DDP copies its hooks' states, but a copy of it runs no hook.
        return {}

    def _install(self) -> None:
        model: Any = self._model()
        # Unless some may go unused, any one parameter shows that a pass reached them all.
        trained = [
            parameter
            for name, parameter in model.module.named_parameters()
            if parameter.requires_grad and name not in model.parameters_to_ignore
        ]
        watched = trained if model.find_unused_parameters or model.static_graph else trained[:1]
        self._handles += [p.register_post_accumulate_grad_hook(self._on_gradient) for p in watched]

    def _on_gradient(self, _: torch.Tensor) -> None:
        if self._is_watched:
            self._has_gradients = True
        elif self._is_armed and self._orders is not None:
            self._is_armed = False
            self._orders.count()
            self._timers.skip()

    def _has_another_hook(self, model: DistributedDataParallel) -> bool:
        return not self._is_hooked and models.has_hook(model)

    def _average(self, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        model: Any = self._model()
        if bucket.index() == 0 and self.group is not None:
            self._follow()
        values = bucket.buffer()
        if bucket.is_last():
            # Before the compute stream is made to wait for the bucket.
            self._timers.mark_computed()
        if self.grouped:
            more = models.awaits_only_at_the_end(model) and not bucket.is_last()
            return self.grouped.average_bucket(values, model, bucket, more)
        # DDP scales a bucket as it fills it, but not for a hook. A product is the quicker pass.
        values.mul_(1 / models.divisor(model, values.device))
        summing = dist.all_reduce(values, group=model.process_group, async_op=True)
        return summing.get_future().then(lambda done: (done.value(), values)[1])


class Fsdp(AnyModule):
    """A module that FSDP2 shards, whose all-reduce between replicas is ours to make."""

    def __init__(self, module: nn.Module, replicas: dist.ProcessGroup) -> None:
        super().__init__(module)
        self._sharded = [weakref.ref(m) for m in module.modules() if isinstance(m, FSDPModule)]
        meshes = {getattr(p, "device_mesh", None) for p in module.parameters()} - {None}
        if not self._sharded or not meshes:
            raise ValueError("replicas= is for a module that fully_shard has sharded. Drop it.")
        if not hasattr(FSDPModule, "set_all_reduce_hook"):
            raise ValueError("This PyTorch cannot hook FSDP2's all-reduce. Upgrade it.")
        if any(map(_has_own_hook, module.modules())):
            raise ValueError(
                "This module already has an all-reduce hook, and FSDP2 allows one. To get power "
                "limits without regrouping, drop replicas=."
            )
        self.replicas = dist.get_process_group_ranks(replicas)
        for mesh in meshes:
            assert mesh is not None
            ranks = mesh.mesh.flatten().tolist()
            is_apart = set(ranks) & set(self.replicas) == {dist.get_rank()}
            if not is_apart or len(ranks) * len(self.replicas) != dist.get_world_size():
                raise ValueError(
                    f"A module sharded over {len(ranks)} ranks and {len(self.replicas)} replicas "
                    f"must make up all {dist.get_world_size()}, each once. Give fully_shard only "
                    "mesh['shard'], and attach replicas=mesh['replicate'].get_group()."
                )
            if mesh.device_type != self.device.type:  # The shards are offloaded.
                index = torch.get_device_module(mesh.device_type).current_device()
                self.device = torch.device(mesh.device_type, index)
        _check_backend(self.device)
        self.group, self._replicas = dist.group.WORLD, replicas

    @property
    def can_regroup(self) -> bool:
        return True

    def on_ended(self) -> None:
        if self._has_gradients:
            self._has_gradients = False
            self._follow()
            self._ended()

    def _install(self) -> None:
        for reference in self._sharded:
            if module := reference():
                module.set_all_reduce_hook(partial(self._average, module._get_fsdp_state()))

    def _average(self, state: Any, shard: torch.Tensor) -> None:
        self._has_gradients = True
        if shard.device.type != "cpu":
            # Under HSDP, FSDP keeps this buffer alive for its all-reduce. For a hook it does not.
            shard.record_stream(torch.get_device_module(shard.device).current_stream(shard.device))
        divisor = 1 if _has_own_divisor(state) else self._replicas.size()
        if self.grouped:
            self.grouped.sum_over(shard, divisor).wait()
        else:
            dist.all_reduce(shard.div_(divisor), group=self._replicas)


def framework_of(module: nn.Module, replicas: dist.ProcessGroup | None) -> AnyModule:
    """Raises `ValueError` for a module that cannot be attached as asked."""
    if replicas is not None:
        return Fsdp(module, replicas)
    return Ddp(module) if isinstance(module, DistributedDataParallel) else AnyModule(module)


def _attached_hook(ddp: Ddp, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    return ddp._average(bucket)


def _has_own_divisor(state: Any) -> bool:
    """Whether FSDP has divided by the user's factor, which stands for the replicas too."""
    return bool(_settings(state, "gradient_divide_factor", "reduce_scatter_reduce_op"))


def _has_own_hook(module: nn.Module) -> bool:
    """Whether the user has hooked a module's all-reduce. A closed attachment's hook is ours."""
    state = module._get_fsdp_state() if isinstance(module, FSDPModule) else None
    hooks = _settings(state, "_all_reduce_hook") if state else []
    methods = (getattr(hook, "func", None) for hook in hooks)
    return not all(isinstance(getattr(method, "__self__", None), Fsdp) for method in methods)


def _settings(state: Any, *names: str) -> list[Any]:
    """Those that are set. FSDP has no getters, and its names for them differ between releases."""
    groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
    values = (getattr(group, name, None) for group in groups for name in names)
    return [value for value in values if value is not None]


def _check_backend(device: torch.device) -> None:
    if device.type != "cpu" and backend_for(device) in (None, "gloo"):
        raise ValueError(
            "Micro-clusters send on the default process group's backend, and gloo cannot send "
            "from a GPU. Use init_process_group('nccl')."
        )
