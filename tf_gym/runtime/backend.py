"""What the job's own backend is, and how its ranks tell each other things on it.

Nothing here opens a gloo group beside NCCL. Gloo binds to the host name's address, which is often
loopback, and opens a socket for every rank.
"""

import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist


def backend_for(device: torch.device) -> str | None:
    """The name of the default process group's backend for a device, if it has one."""
    pairs = (pair.partition(":") for pair in dist.get_backend_config().split(","))
    return {kind: name for kind, _, name in pairs}.get(device.type)


def likeliest_device() -> torch.device:
    """This rank's accelerator if the backend can send from it, and otherwise the CPU."""
    accelerator: Any = torch.get_device_module()
    kind = accelerator.__name__.rpartition(".")[2]
    if not accelerator.is_available() or backend_for(torch.device(kind)) in (None, "gloo"):
        return torch.device("cpu")
    if kind == "cpu":
        return torch.device(kind)
    # Device 0 is also what a program that never chose one has.
    local_rank = int(os.getenv("LOCAL_RANK") or os.getenv("SLURM_LOCALID") or dist.get_rank())
    index = accelerator.current_device() or local_rank % accelerator.device_count()
    return getattr(dist.group.WORLD, "bound_device_id", None) or torch.device(kind, index)


def gather_texts(text: str, group: dist.ProcessGroup | None, device: torch.device) -> list[str]:
    """Every rank's text. `all_gather_object` would unpickle, and might pick another GPU."""
    data = text.encode(errors="replace")
    longest = torch.tensor([len(data) + 1], device=device)
    dist.all_reduce(longest, dist.ReduceOp.MAX, group)
    own = torch.tensor(list(data.ljust(int(longest), b"\0")), dtype=torch.uint8, device=device)
    texts = own.new_zeros(dist.get_world_size(group), len(own))
    dist.all_gather(list(texts), own, group)
    return [row.tobytes().rstrip(b"\0").decode() for row in texts.cpu().numpy()]


def timeout_of(group: dist.ProcessGroup, device: torch.device) -> timedelta:
    """How long a group waits for a rank. PyTorch has no public way to ask."""
    options = getattr(group._get_backend(device), "options", None)
    return getattr(options, "_timeout", dist.default_pg_timeout)


def collectives_so_far(group: dist.ProcessGroup) -> int | None:
    """How many a group has launched, if its backend counts. There is no public way to ask."""
    counting: Any = group
    try:
        return int(counting._get_sequence_number_for_group())
    except RuntimeError:
        return None
