"""A two-tier fabric of network namespaces, bridges and token buckets.

The bridges live in a namespace of their own, so nothing joins the host's network.
"""

import ctypes
import itertools
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.testbed.cases import Case

MTU_BYTES = 9000
# Training fabrics are lossless. Small TCP windows and deep queues make this one so too.
WINDOW_BYTES = 64 * 1024
_QUEUE_BYTES = 8 * 2**20
_NAMESPACES = Path("/run/netns")
CLONE_NEWNET = 0x40000000


def _run(command: str) -> None:
    done = subprocess.run(command.split(), capture_output=True, text=True, check=False)
    if done.returncode:
        raise OSError(f"`{command}` failed: {done.stderr.strip()}")


def interface(rail: int = 0) -> str:
    """The name of a host's NIC."""
    return f"eth{rail}"


def lack() -> str | None:
    """Why no fabric can be made here, if none can."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "making network namespaces needs root on Linux: run it with sudo"
    if not (shutil.which("ip") and shutil.which("tc")):
        return "`ip` and `tc` are not on PATH: install iproute2"
    return None


def enter(namespace: str) -> None:
    """Moves this thread, and those it starts, into `namespace`."""
    with (_NAMESPACES / namespace).open() as handle:
        if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), f"Cannot enter the namespace {namespace}")


def _shape(namespace: str, device: str, mbps: float) -> None:
    # The bucket holds a millisecond of traffic, so that a late timer loses no capacity.
    burst_bytes = max(3 * MTU_BYTES, round(mbps * 125))
    _run(
        f"tc -n {namespace} qdisc add dev {device} root "
        f"tbf rate {mbps}mbit burst {burst_bytes} limit {_QUEUE_BYTES}"
    )


def _shape_by_class(namespace: str, device: str, mbps: float, weights: Sequence[int]) -> None:
    """Gives each class its share, and whatever the others leave. Host i + 1 has `weights[i]`."""
    tc, on, classes = f"tc -n {namespace}", f"dev {device}", sorted(set(weights))
    limits = f"ceil {mbps}mbit burst {3 * MTU_BYTES} cburst {3 * MTU_BYTES} quantum {MTU_BYTES}"
    _run(f"{tc} qdisc add {on} root handle 1: htb")
    _run(f"{tc} class add {on} parent 1: classid 1:100 htb rate {mbps}mbit {limits}")
    for weight in classes:
        rate = f"rate {mbps * weight / sum(classes)}mbit"
        _run(f"{tc} class add {on} parent 1:100 classid 1:{weight} htb {rate} {limits}")
        _run(f"{tc} qdisc add {on} parent 1:{weight} bfifo limit {_QUEUE_BYTES}")
    for number, weight in enumerate(weights, 1):
        match = f"match ip src {_address(number)}/32"
        _run(f"{tc} filter add {on} parent 1: protocol ip prio 1 u32 {match} flowid 1:{weight}")


def _address(number: int, rail: int = 0) -> str:
    return f"10.0.{rail}.{number}"


def _mac(number: int, rail: int) -> str:
    return f"02:00:00:00:{rail:02x}:{number:02x}"


class Network:
    """Racks under one core switch. `fabric` makes one and removes it."""

    def __init__(self) -> None:
        self.addresses: dict[str, str] = {}
        self._with_rails: list[int] = []
        self._prefix = f"tf-testbed-{os.getpid()}-"
        self.switches = f"{self._prefix}switches"

    def add_switches(self, racks: int, uplink_mbps: float, weights: Sequence[int]) -> None:
        """Adds the bridges "core", "rack0", "rack1" and so on, with the uplinks between them.

        `weights` holds the class of each host to come, or nothing for uplinks with one queue.
        """
        _run(f"ip netns add {self.switches}")
        ip = f"ip -n {self.switches} link"
        _run(f"{ip} add core up type bridge")
        for rack in range(racks):
            _run(f"{ip} add rack{rack} up type bridge")
            _run(f"{ip} add up{rack} type veth peer name down{rack}")
            self._plug(f"up{rack}", f"rack{rack}", uplink_mbps, weights)
            self._plug(f"down{rack}", "core", uplink_mbps, weights)

    def add_host(self, bridge: str, nic_mbps: float, rails: int = 1) -> str:
        """Plugs a new host into `bridge` and returns its namespace.

        It has a NIC on each rail: eth0, eth1 and so on. What is sent to another host's NIC leaves
        by the NIC on the same rail, and what stays in the host is not shaped.
        """
        number = len(self.addresses) + 1
        host = f"{self._prefix}{number}"
        self.addresses[host] = _address(number)
        _run(f"ip netns add {host}")
        _run(f"ip -n {host} link set lo up")
        for rail in range(rails):
            port, nic = f"port{number}-{rail}", interface(rail)
            _run(f"ip -n {self.switches} link add {port} type veth peer {nic} netns {host}")
            self._plug(port, bridge, nic_mbps)
            _run(f"ip -n {host} link set {nic} address {_mac(number, rail)} mtu {MTU_BYTES} up")
            _run(f"ip -n {host} address add {_address(number, rail)}/32 dev {nic}")
            _run(
                f"ip -n {host} route add {_address(0, rail)}/24 dev {nic} "
                f"congctl cubic window {WINDOW_BYTES}"
            )
            _shape(host, nic, nic_mbps)
        if rails > 1:
            # Linux answers ARP for any of a host's addresses on any of its NICs.
            for other, rail in itertools.product(self._with_rails, range(rails)):
                for asker, known in (number, other), (other, number):
                    _run(
                        f"ip -n {self._prefix}{asker} neighbour replace {_address(known, rail)} "
                        f"lladdr {_mac(known, rail)} dev {interface(rail)}"
                    )
            self._with_rails.append(number)
        return host

    def address_switches(self) -> str:
        """Lets a program among the switches be reached, through the core. Returns its address."""
        _run(f"ip -n {self.switches} address add {_address(254)}/24 dev core")
        return _address(254)

    def remove(self) -> None:
        """Deletes every namespace of this process, and with them all links."""
        # A second Ctrl-C must not cut this short. The `ip` commands inherit the mask.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            for namespace in _NAMESPACES.glob(f"{self._prefix}*"):
                _run(f"ip netns delete {namespace.name}")
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _plug(self, device: str, bridge: str, mbps: float, weights: Sequence[int] = ()) -> None:
        _run(f"ip -n {self.switches} link set {device} mtu {MTU_BYTES} master {bridge} up")
        if weights:
            _shape_by_class(self.switches, device, mbps, weights)
        else:
            _shape(self.switches, device, mbps)


@contextmanager
def fabric(case: Case) -> Iterator[Network]:
    """Yields the switches of `case`, with no hosts yet."""
    network = Network()
    weights = [job.weight for job in case.jobs if job.weight for _ in job.racks]
    try:
        network.add_switches(len(case.jobs[0].nodes_by_rack), case.uplink_mbps, weights)
        yield network
    finally:
        network.remove()
