"""How many nodes an nccl-tests run had, and how many GPUs each, from its `Rank` lines."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tf_gym.importers.streams import PathLike
from tf_gym.support.errors import InputError

_GRACE = re.compile(r"\bG[HB]\d00\b", re.IGNORECASE)


class Rank(NamedTuple):
    """Where a rank ran. `device` is CUDA's number for its GPU, and `bus` that GPU's PCI address."""

    host: str
    device: str
    bus: str


def shape(path: PathLike, ranks: Iterable[Rank], product: str) -> tuple[int, int]:
    """The nodes, and the GPUs on each. `product` is the name that the log gives them."""
    hosts: dict[str, list[Rank]] = defaultdict(list)
    for rank in ranks:
        hosts[rank.host].append(rank)
    # Where names differ at all they are the nodes' own. Grace's GPUs are known to share a number.
    trusted = len(hosts) > 1 or bool(_GRACE.search(product))
    sizes = [size for listed in hosts.values() for size in _node_sizes(path, listed, trusted)]
    if len(set(sizes)) > 1:
        raise InputError(
            f"{path} ran with {min(sizes)} to {max(sizes)} GPUs a node. "
            "Rerun with the same number on every node."
        )
    return len(sizes), sizes[0]


def _node_sizes(path: PathLike, ranks: list[Rank], trusted: bool) -> list[int]:
    """The GPUs of each node that goes by one host name, as containers often do.

    With a `trusted` name, ranks that nothing else tells apart are taken as one node's.
    """
    host, devices, gpus = ranks[0].host[:60], Counter(r.device for r in ranks), Counter(ranks)
    if len(devices) == len(ranks):
        return [len(ranks)]
    # A launcher that shows each rank only its own GPU makes them all device 0. A bus number without
    # its PCI domain, which is all that older logs print, can repeat within a node too.
    if len(devices) == 1 and trusted and not any(rank.bus.count(":") > 1 for rank in ranks):
        return [len(ranks)]
    if len(devices) == 1 and len(gpus) == len(ranks):
        warnings.warn(
            f"In {path}, device numbers repeat on {host}, but bus addresses do not, so its "
            f"{len(ranks)} ranks are taken as one node's. If they are not, rerun with a different "
            "host name for each node.",
            stacklevel=1,
        )
        return [len(ranks)]
    nodes = len(ranks) // len(gpus)
    if len(gpus) == 1 or set(gpus.values()) != {nodes} or 1 < len(devices) < len(gpus):
        raise InputError(
            f"In {path}, device numbers repeat on {host}, so several nodes may share that name. "
            "Rerun with a different host name for each node, and with all its GPUs visible."
        )
    warnings.warn(
        f"In {path}, device numbers repeat on {host}, so it is taken as {nodes} nodes of "
        f"{len(gpus)} GPUs that share a name.",
        stacklevel=1,
    )
    return [len(gpus)] * nodes
