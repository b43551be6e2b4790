"""When a backward pass must wait for a bucket, so that its own collectives come in one order.

Unless `NCCL_LAUNCH_ORDER_IMPLICIT` is set, two communicators that are at work on one GPU may
deadlock. Our own take turns on one stream. Any other must be made to wait for that stream.
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tf_gym.runtime.backend import backend_for, collectives_so_far, gather_texts
from tf_gym.runtime.models import leaves_collectives_running, may_skip_buckets

_FIRST_NCCL = (2, 26)


def is_order_implicit(group: dist.ProcessGroup | None, device: torch.device) -> bool:
    """Whether NCCL orders communicators by their launches on the host. All ranks ask together.

    The answer decides the order of our launches, so it is yes only if it is on every rank.
    """
    is_set = os.getenv("NCCL_LAUNCH_ORDER_IMPLICIT") == "1"
    if backend_for(device) == "nccl":
        is_set = is_set and torch.cuda.nccl.version() >= _FIRST_NCCL
    return all(gather_texts("yes" * is_set, group, device))


class LaunchOrder:
    """Watches one model. Compute overlaps its buckets only once that is seen to be safe."""

    def __init__(self, model: DistributedDataParallel) -> None:
        has_norms = any(isinstance(module, nn.SyncBatchNorm) for module in model.modules())
        self._is_shared = has_norms or may_skip_buckets(model)
        self._is_seen = False
        self._count: int | None = None

    def take_turn(self, model: DistributedDataParallel, bucket: dist.GradBucket) -> bool:
        """Puts a bucket after DDP's own collectives. Returns whether others may follow it."""
        group = model.process_group
        if leaves_collectives_running(model):
            # A group runs its collectives in order, and the caller's stream waits for this one.
            dist.all_reduce(torch.zeros(1, device=bucket.buffer().device), group=group)
            return True
        count = collectives_so_far(group)
        if bucket.index() == 0:
            self._count = count
        elif count is None or count != self._count:
            self._is_shared = True
        elif bucket.is_last():
            self._is_seen = True
        # After the last, DDP all-reduces its map of unused parameters, and nothing is left to hide.
        return self._is_shared or not self._is_seen or bucket.is_last()
