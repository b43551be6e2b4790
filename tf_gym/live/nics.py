"""What a node's NICs have sent, from Linux's counters.

RDMA bypasses the kernel's counters, and an Ethernet card's RDMA counters leave TCP out. So a card
is read through both, by whichever of its names it is given.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tf_gym.live import service_log
from tf_gym.live.rates import Rate
from tf_gym.support.errors import unknown

_SYSFS = Path("/sys/class")
# A port's counters by driver, and their unit in bytes: mlx5 and others; EFA and bnxt_re; irdma.
_RDMA_COUNTERS = (
    (("counters/port_xmit_data",), 4),
    (("hw_counters/tx_bytes",), 1),
    (("hw_counters/ip4OutOctets", "hw_counters/ip6OutOctets"), 1),
)
_KERNEL_COUNTER = "statistics/tx_bytes"
_IP_OVER_INFINIBAND = "32"


class Nics:
    """The named cards: by default all that do RDMA, or else every physical interface.

    Args:
        names: Of interfaces or RDMA devices.
        sysfs: Where Linux lists them.
        log: Is told of each counter that cannot be read.
    """

    def __init__(
        self,
        names: Sequence[str],
        sysfs: Path = _SYSFS,
        log: Callable[[str], None] = service_log.log,
    ) -> None:
        rdma, interfaces = (sorted(sysfs.glob(f"{kind}/*/")) for kind in ("infiniband", "net"))
        by_name = {device.name: device for device in interfaces + rdma}
        if missing := [name for name in names if name not in by_name]:
            raise unknown("NIC", missing[0], sorted(by_name))
        chosen = [by_name[name] for name in names] or rdma or [i for i in interfaces if _cards(i)]
        cards = {card for device in chosen for card in _cards(device)}
        rdma = [device for device in rdma if device in chosen or _cards(device) & cards]
        # A named interface stands for those under it, as a bond does for its ports.
        named = [interface for interface in interfaces if interface in chosen]
        others = cards.difference(*map(_cards, named))
        beside = [i for i in interfaces if (i / "device").resolve() in others]
        self._counters = [counter for device in rdma for counter in _rdma_counters(device)]
        self._counters += [
            (interface / _KERNEL_COUNTER, 1, Rate())
            for interface in named + beside
            # An InfiniBand port counts these packets itself.
            if not (rdma and _text(interface / "type") == _IP_OVER_INFINIBAND)
        ]
        self._log = service_log.once(log)

    def sent_bytes_per_s(self) -> float | None:
        """The mean since the last call. None at first, after a reset, or if any port is unread."""
        if not self._counters:
            self._log(
                "This node's traffic is unknown, since no NIC was found. Name one with --nic."
            )
        total, is_known, now_s = 0.0, bool(self._counters), time.monotonic()
        for path, unit_bytes, rate in self._counters:
            text = _text(path)
            per_s = rate.add(int(text) if text.isdecimal() else None, now_s)
            if not text.isdecimal() and "DOWN" not in _text(path.parents[1] / "state"):
                is_known = False
                self._log(
                    f"This node's traffic is unknown, since {path} cannot be read. Name only the "
                    "NICs that carry the jobs, with --nic."
                )
            is_known &= not (text.isdecimal() and rate.is_new)
            total += unit_bytes * (per_s or 0.0)
        return total if is_known else None


def _cards(device: Path) -> set[Path]:
    """The hardware behind an RDMA device or an interface, also through bonds and VLANs."""
    own = {(device / "device").resolve()} if (device / "device").exists() else set()
    return own or {card for lower in device.glob("lower_*") for card in _cards(lower)}


def _rdma_counters(device: Path) -> Iterator[tuple[Path, int, Rate]]:
    for port in sorted(device.glob("ports/*")) or [device / "ports" / "1"]:
        offered = (kind for kind in _RDMA_COUNTERS if _text(port / kind[0][0]).isdecimal())
        files, unit_bytes = next(offered, _RDMA_COUNTERS[0])
        # The card is asked at each reading, and stands still while the job computes.
        yield from ((port / file, unit_bytes, Rate(may_be_stale=False)) for file in files)


def _text(path: Path) -> str:
    try:
        return path.read_text("ascii", "replace").strip()
    except OSError:
        return ""
