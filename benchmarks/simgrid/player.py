"""Plays one case in SimGrid: a JSON request on standard input, a JSON answer on standard output.

This is the reference, so it shares no code with the simulator. It needs only SimGrid and the
standard library, because the interpreter that has SimGrid may have nothing else. SimGrid allows
one simulation a process.
"""

import heapq
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import partial
from typing import Any

import simgrid

SETTINGS = (
    # Plain max-min sharing, without SimGrid's corrections for TCP.
    "network/model:CM02",
    "network/crosstraffic:0",
    "network/TCP-gamma:0",
    "network/bandwidth-factor:1",
    "network/latency-factor:1",
    "network/weight-S:0",
    "maxmin/precision:1e-9",
    # With a single actor the bindings need no threads, and run five times faster without.
    "contexts/factory:raw",
)
FORWARD_SHARE = 1 / 3

Callback = Callable[[], None]


class Network:
    """A three-tier tree of split-duplex links, and the transfers and timers under way on it."""

    def __init__(self, fabric: dict[str, Any], pairs: Iterable[tuple[int, int]]) -> None:
        """Builds `fabric`, with a route for each of the (source, target) `pairs`."""
        zone = simgrid.NetZone.create_full_zone("cluster")
        links = {
            (tier, index): zone.create_split_duplex_link(f"{tier}{index}", gbps * 1e9 / 8).seal()
            for tier in ("node", "rack", "pod")
            for index, gbps in enumerate(fabric[f"{tier}_gbps"])
        }
        above = [
            [("node", node), ("rack", rack), ("pod", fabric["rack_pod"][rack])]
            for node, rack in enumerate(fabric["node_rack"])
        ]
        self.hosts = [zone.create_host(f"host{node}", 1.0).seal() for node in range(len(above))]
        way = simgrid.LinkInRoute.Direction
        for source, target in sorted(set(pairs)):
            up = [(link, way.UP) for link in above[source] if link not in above[target]]
            down = [(link, way.DOWN) for link in above[target] if link not in above[source]]
            route = [simgrid.LinkInRoute(links[link], side) for link, side in up + down[::-1]]
            ends = self.hosts[source].netpoint, self.hosts[target].netpoint
            zone.add_route(*ends, None, None, route, False)
        zone.seal()
        self.transfers: list[Any] = []
        self._arrivals: list[Callback] = []
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = itertools.count()

    def send(self, source: int, target: int, size_bytes: int, arrived: Callback) -> None:
        """Starts a transfer."""
        ends = self.hosts[source], self.hosts[target]
        self.transfers.append(simgrid.Comm.sendto_async(*ends, size_bytes))
        self._arrivals.append(arrived)

    def after(self, delay_s: float, callback: Callback) -> None:
        """Sets a timer."""
        heapq.heappush(self._timers, (simgrid.Engine.clock + delay_s, next(self._order), callback))

    def run(self, span_s: float) -> None:
        """Delivers transfers and fires timers for `span_s`."""
        over: list[bool] = []
        self.after(span_s, partial(over.append, True))
        while not over:
            wait_s = self._timers[0][0] - simgrid.Engine.clock
            index = -1
            if wait_s > 1e-9 and self.transfers:
                index = simgrid.Comm.wait_any_for(self.transfers, wait_s)
            elif wait_s > 1e-9:
                simgrid.this_actor.sleep_for(wait_s)
            if index < 0:
                heapq.heappop(self._timers)[2]()
            else:
                del self.transfers[index]
                self._arrivals.pop(index)()


class Ring:
    """Nodes that pass equal chunks on. Each takes a step once its last send and receive are over.

    Edge i leads from member i to the next, and carries a chunk when both ends are at that step.
    """

    def __init__(self, network: Network, nodes: list[int], steps: int, chunk_bytes: float) -> None:
        self._network, self._nodes, self._steps = network, nodes, steps
        self._chunk_bytes = max(1, round(chunk_bytes))
        self._asked = [0] * len(nodes)
        self._begun = [0] * len(nodes)
        self._carried = [0] * len(nodes)
        self._leave: dict[int, Callback] = {}

    def enter(self, member: int, leave: Callback) -> None:
        """Has `member` take one bucket's steps, and then call `leave`."""
        self._asked[member] += self._steps
        self._leave[member] = leave
        self._try(member - 1)
        self._try(member)

    def _try(self, edge: int) -> None:
        carried, size = self._carried, len(self._nodes)
        edge, onward = edge % size, (edge + 1) % size
        step = self._begun[edge]
        at_step = carried[edge - 1] >= step and carried[edge] >= step and carried[onward] >= step
        if at_step and self._asked[edge] > step and self._asked[onward] > step:
            self._begun[edge] += 1
            arrived = partial(self._arrive, edge)
            ends = self._nodes[edge], self._nodes[onward]
            self._network.send(*ends, self._chunk_bytes, arrived)

    def _arrive(self, edge: int) -> None:
        carried = self._carried
        carried[edge] += 1
        if carried[edge] % self._steps == 0:
            for member in (edge, (edge + 1) % len(carried)):
                done = min(carried[member - 1], carried[member]) == self._asked[member]
                if done and member in self._leave:
                    self._leave.pop(member)()
        for neighbour in (edge - 1, edge, edge + 1):
            self._try(neighbour)


class Lane:
    """One node's part in one stage: a bucket at a time, in all of its rings at once."""

    def __init__(self, seats: list[tuple[Ring, int]], hand_on: Callback) -> None:
        self._seats, self._hand_on = seats, hand_on
        self._queued = 0
        self._turning = 0

    def take(self) -> None:
        """Queues a bucket."""
        if not self._seats:
            self._hand_on()
            return
        self._queued += 1
        self._begin()

    def _begin(self) -> None:
        if self._queued and not self._turning:
            self._queued -= 1
            self._turning = len(self._seats)
            for ring, member in self._seats:
                ring.enter(member, self._leave)

    def _leave(self) -> None:
        self._turning -= 1
        if not self._turning:
            self._hand_on()
            self._begin()


def stages(
    groups: list[list[int]], lumped: bool = False
) -> list[list[tuple[list[int], int, float]]]:
    """Each stage's rings, as (nodes, steps, share of the bucket that goes round)."""
    inside = [(group, len(group) - 1, 1.0) for group in groups if len(group) > 1]
    if len(groups) == 1:
        return [[(groups[0], 2 * len(groups[0]) - 2, 1.0)]] if lumped else [inside, inside]
    cuts = sorted({Fraction(i, len(group)) for group in groups for i in range(len(group) + 1)})
    across = [
        ([group[int(low * len(group))] for group in groups], 2 * len(groups) - 2, float(high - low))
        for low, high in itertools.pairwise(cuts)
    ]
    return [inside, across, inside]


class Job:
    """Iterates for ever, and notes when each iteration ends."""

    def __init__(self, network: Network, job: dict[str, Any], lumped: bool) -> None:
        """With `lumped`, a ring edge carries a whole iteration's bytes as one transfer."""
        self.ends_s: list[float] = []
        self._network, self._compute_s = network, job["compute_s"]
        shares = [
            (bucket + 1) / job["buckets"] for bucket in range(1 if lumped else job["buckets"])
        ]
        self._ready_s = [
            self._compute_s * (FORWARD_SHARE + (1 - FORWARD_SHARE) * s) for s in shares
        ]
        self._inlets: dict[int, Callback] = {n: self._tick for g in job["groups"] for n in g}
        self._awaited = 0
        for stage in reversed(stages(job["groups"], lumped)):
            seats: dict[int, list[tuple[Ring, int]]] = {node: [] for node in self._inlets}
            for nodes, steps, share in stage:
                chunk_bytes = job["gradient_bytes"] / len(shares) * share / len(nodes)
                turn = (1, chunk_bytes * steps) if lumped else (steps, chunk_bytes)
                ring = Ring(network, nodes, *turn)
                for member, node in enumerate(nodes):
                    seats[node].append((ring, member))
            self._inlets = {node: Lane(seats[node], self._inlets[node]).take for node in seats}
        network.after(job["start_s"], self._iterate)

    def _iterate(self) -> None:
        # Every bucket at every node, and the end of compute.
        self._awaited = len(self._ready_s) * len(self._inlets) + 1
        for ready_s in self._ready_s:
            self._network.after(ready_s, self._release)
        self._network.after(self._compute_s, self._tick)

    def _release(self) -> None:
        for inlet in self._inlets.values():
            inlet()

    def _tick(self) -> None:
        self._awaited -= 1
        if not self._awaited:
            self.ends_s.append(simgrid.Engine.clock)
            self._iterate()


def main() -> None:
    """Answers a request that has `flows` with their rates, or `jobs` with their iterations."""
    request = json.load(sys.stdin)
    engine = simgrid.Engine(["player", *(f"--cfg={setting}" for setting in SETTINGS)])
    flows, specs = request.get("flows", []), request.get("jobs", [])
    rings = [ring[0] for job in specs for stage in stages(job["groups"]) for ring in stage]
    edges = [(nodes[i - 1], nodes[i]) for nodes in rings for i in range(len(nodes))]
    network = Network(request["fabric"], [*map(tuple, flows), *edges])
    answer: dict[str, Any] = {}

    def play() -> None:
        span_s, endless_bytes = request["span_s"], 10**14
        for source, target in flows:
            network.send(source, target, endless_bytes, lambda: None)
        jobs = [Job(network, job, request.get("lumped", False)) for job in specs]
        started_s = time.process_time()
        network.run(span_s)
        answer["cpu_s"] = time.process_time() - started_s
        answer["ends_s"] = [job.ends_s for job in jobs]
        held = network.transfers[: len(flows)]
        answer["bytes_per_s"] = [(endless_bytes - flow.remaining) / span_s for flow in held]
        for transfer in network.transfers:
            transfer.cancel()

    simgrid.Actor.create("player", network.hosts[0], play)
    engine.run()
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
