"""When a backward pass must wait for a bucket, so that its own collectives come in one order.

Unless `NCCL_LAUNCH_ORDER_IMPLICIT` is set, two communicators that are at work on one GPU may
deadlock. Our own take turns on one stream. Any other must be made to wait for that stream.
"""

import os

import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tf_gym.runtime.backend import collectives_so_far
from tf_gym.runtime.models import may_skip_buckets


def is_order_implicit() -> bool:
    """Whether NCCL orders communicators by their launches on the host, as it can from 2.26."""
    return os.getenv("NCCL_LAUNCH_ORDER_IMPLICIT") == "1"


class LaunchOrder:
    """Watches one model. Compute overlaps its buckets only once that is seen to be safe."""

    def __init__(self, model: DistributedDataParallel) -> None:
        has_norms = any(isinstance(module, nn.SyncBatchNorm) for module in model.modules())
        self._is_shared = has_norms or may_skip_buckets(model)
        self._is_seen = False
        self._count: int | None = None

    def must_wait(self, group: dist.ProcessGroup, bucket: dist.GradBucket) -> bool:
        """Whether another communicator may be used before the next bucket."""
        count = collectives_so_far(group)
        if bucket.index() == 0:
            self._count = count
        elif count is None or count != self._count:
            self._is_shared = True
        elif bucket.is_last():
            self._is_seen = True
        # After the last, DDP all-reduces its map of unused parameters, and nothing is left to hide.
        return self._is_shared or not self._is_seen or bucket.is_last()
