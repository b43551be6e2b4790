"""`attach`: a model that reports to its node's agent, and takes groupings from it."""

import json
import os
import secrets
import socket
import sys
import warnings
import weakref
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import torch
import torch.distributed as dist
import zmq
from torch import nn

from tf_gym.runtime.averager import Averager
from tf_gym.runtime.backend import backend_for, gather_texts, likeliest_device, timeout_of
from tf_gym.runtime.frameworks import AnyModule, framework_of
from tf_gym.runtime.orders import Orders
from tf_gym.runtime.partition import Partition, by_label
from tf_gym.runtime.passes import Passes
from tf_gym.runtime.reporter import REPORT_EVERY_S, Reporter
from tf_gym.runtime.timers import Timers
from tf_gym.telemetry.messages import MAX_NAME, SOCKET_NAME, UNSORTED, RankReport, agent_folder

# Beside the racks' own grouping: the pods', and the last two, as in the simulator.
_MAX_WARM = 3
_attached = weakref.WeakSet[nn.Module]()


def attach(
    ddp_model: nn.Module,
    *,
    replicas: dist.ProcessGroup | None = None,
    name: str | None = None,
    agent: str | os.PathLike[str] | None = None,
    node: str | None = None,
    rack: str | None = None,
    gpu: str | None = None,
    timeout: timedelta | None = None,
) -> "Attachment":
    """Lets `tf-gym control` limit a job's GPUs and regroup it. Every rank calls it, once.

    Until it is regrouped, and whenever the agent or the controller is away, the job uses its
    backend's own all-reduce.

    Args:
        ddp_model: A DDP model that spans all ranks and has no communication hook, or a module
            that FSDP2 shards, with `replicas`. Any other module is only timed, and gets limits.
        replicas: Under FSDP2, the ranks that hold the same shard. `attach` averages over them.
        name: For logs and metrics. By default Slurm's job id, or the script's name.
        agent: The agent's `--state-dir`. By default `TF_GYM_AGENT`, or the agent's own default.
        node: A name that the ranks of this rank's node share. By default the host's name.
        rack: This rank's. By default the last switch or block in `SLURM_TOPOLOGY_ADDR`.
        gpu: The UUID of this rank's GPU. By default that of the model's device.
        timeout: How long a regrouped rank waits for another before the job fails. By default
            as long as in the model's own process group.

    Raises:
        TypeError: If the model is not a `torch.nn.Module`.
        ValueError: If it cannot be regrouped. It is then left as it was.
    """
    if not isinstance(ddp_model, nn.Module) or isinstance(ddp_model, torch.jit.ScriptModule):
        raise TypeError(
            f"attach takes a torch.nn.Module that can be hooked, not a {type(ddp_model).__name__}. "
            "Wrap it in a module of your own."
        )
    module = getattr(ddp_model, "_orig_mod", ddp_model)  # Inside `torch.compile`'s wrapper.
    if module in _attached:
        raise ValueError("This model already has an attachment. Close that one first.")
    framework = framework_of(module, replicas)
    if gpu is None and framework.device.type == "cuda":
        gpu = f"GPU-{torch.cuda.get_device_properties(framework.device).uuid}"
    *switches, _ = os.getenv("SLURM_TOPOLOGY_ADDR", "").split(".")
    path = Path(agent or os.getenv("TF_GYM_AGENT") or agent_folder()).absolute() / SOCKET_NAME
    if len(os.fsencode(path)) > zmq.IPC_PATH_MAX_LEN:
        raise ValueError(f"{path} is too long for a socket. Give the agent a shorter --state-dir.")
    about = {
        "name": name or os.getenv("SLURM_JOB_ID") or Path(sys.argv[0]).name or "job",
        "rack": rack or (switches[-1] if switches else None),
        "gpu": gpu,
        "tenant": os.getenv("SLURM_JOB_ACCOUNT") or os.getenv("SLURM_JOB_USER"),
        "partition": os.getenv("SLURM_JOB_PARTITION"),
        "qos": os.getenv("SLURM_JOB_QOS"),
    }
    about = {key: _fitted(text) for key, text in about.items()}
    node = socket.gethostname() if node is None else str(node)
    return Attachment(module, framework, path, about, node, timeout)


class Attachment:
    """What `attach` returns. A copy of the model is not attached, and a copy of this is closed.

    Attributes:
        racks: Each rank's rack, or None where it found none.
    """

    def __init__(
        self,
        module: nn.Module,
        framework: AnyModule,
        path: Path,
        about: dict[str, Any],
        node: str,
        timeout: timedelta | None,
    ) -> None:
        self._module, self._framework, device = weakref.ref(module), framework, framework.device
        own = [secrets.token_hex(16), about["rack"], node, min(framework.replicas or [0])]
        keys, racks, nodes, replicas = zip(*_from_all_ranks(own, device), strict=True)
        self.racks: list[str | None] = list(racks)
        self._rank, ranks = dist.get_rank() if dist.is_initialized() else 0, len(keys)
        self._partition: Partition = (tuple(range(ranks)),)
        self._choice, self._closed = 0, False
        if self._rank == 0 and not (_is_sorted(racks) and _is_sorted(nodes)):
            warnings.warn(f"This job's {UNSORTED}", stacklevel=3)
        self._orders = None
        if framework.group is not None:
            timeout = timeout or timeout_of(framework.group, device)
            sets = by_label(replicas)
            self._averager = Averager(by_label(nodes), sets, device, timeout, _MAX_WARM)
            self._orders = Orders(framework.group, device)
            # NCCL takes time and memory to connect, so the likeliest grouping does so beforehand.
            if len(by_rack := by_label(racks)) > 1:
                self._averager.switch(by_rack, pin=True)
        size = sum(p.numel() * p.element_size() for p in module.parameters() if p.requires_grad)
        self._about = about | {"job": keys[0], "rank": self._rank, "ranks": ranks}
        self._about["gradient_bytes"] = max(1, size)
        self._about["may_use_tree"] = ranks > 1 and backend_for(device) != "gloo"
        self._can_regroup, self._timers = framework.can_regroup, Timers(device)
        framework.start(self._timers, self._orders, self._end_iteration, self._follow_order)
        self._passes = Passes(module, framework, is_exact=self._orders is not None)
        self._reporter = Reporter(path, self._describe)
        _attached.add(module)

    def __getstate__(self) -> dict[str, Any]:
        return {"racks": self.racks, "_partition": self._partition, "_closed": True}

    def __copy__(self) -> Self:
        return self

    @property
    def groups(self) -> list[list[int]]:
        """The partition in force, sorted."""
        return [list(group) for group in self._partition]

    def close(self) -> None:
        """Frees its threads and connections. Every rank calls it, between the same iterations."""
        if self._closed:
            return
        self._closed = True
        self._reporter.close()
        self._passes.close()
        self._framework.close()
        if self._orders is not None:
            self._orders.close()
            self._averager.close()
        if (module := self._module()) is not None:
            _attached.discard(module)

    def _end_iteration(self) -> None:
        """Starts to broadcast rank 0's order, which arrives beside the next forward pass."""
        self._timers.mark_ended()
        if self._orders is None:
            self._timers.read()
        elif self._orders.count():
            times, self._can_regroup = self._timers.read(), self._framework.can_regroup
            unasked = int(REPORT_EVERY_S / times.iteration_s) if times else 1
            if self._can_regroup:
                self._orders.send(self._reporter.wanted, unasked)

    def _follow_order(self) -> None:
        assert self._orders is not None
        order = self._orders.receive()
        if order is None and self._framework.grouped is None:
            return
        if not self._framework.can_regroup:
            order = ([0] * len(self.racks),) * 2
        if order is not None:
            partition, self._choice = by_label(order[0]), order[1][self._rank]
            if partition != self._partition:
                self._partition = partition
                if len(partition) > 1:
                    self._averager.switch(partition)
                self._framework.regroup(self._averager if len(partition) > 1 else None)

    def _describe(self) -> RankReport | None:
        times, now = self._timers.latest, {"choice": self._choice, "can_regroup": self._can_regroup}
        return times and RankReport(**self._about, **times._asdict(), **now)


def _from_all_ranks(values: list[Any], device: torch.device) -> list[list[Any]]:
    if not dist.is_initialized():
        return [values]
    device = device if backend_for(device) else likeliest_device()
    return [json.loads(text) for text in gather_texts(json.dumps(values), None, device)]


def _is_sorted(labels: tuple[str | None, ...]) -> bool:
    """Whether the ranks that share each label follow one another."""
    return None in labels or all(p[-1] - p[0] == len(p) - 1 for p in by_label(labels))


def _fitted(text: str | None) -> str | None:
    """A name as a message can hold it."""
    return str(text).encode(errors="replace").decode()[:MAX_NAME] if text else None
