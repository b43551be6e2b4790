"""The controller's loop: poll the agents, decide, and send orders if it may."""

import itertools
import math
import time
from collections.abc import Callable, Generator
from typing import NamedTuple

import zmq

from tf_gym.live import transport
from tf_gym.live.cluster_map import ClusterMap
from tf_gym.live.deciding import Decider, Decision
from tf_gym.live.stopping import Abandoned, Stop
from tf_gym.live.survey import Targets
from tf_gym.live.uplinks import Uplinks
from tf_gym.scenario.scenario import Scenario
from tf_gym.telemetry.messages import NodeReport, Poll, Refusal, parse

# Orders are renewed at least this often, however long a step is.
_HEARTBEAT_S = 1.0
# A node that has not answered for so long counts as gone.
_SILENCE_S = 3.0
# Its place is kept for this long against other names, so that its agent can restart.
_RESERVED_S = 30.0
# The share of a beat for which answers are awaited.
_PATIENCE = 0.4


class Step(NamedTuple):
    """A decision, and what became of it.

    Attributes:
        refusals: How many orders the agents that answer have ever refused.
    """

    number: int
    decision: Decision
    applied: bool = False
    refusals: int = 0


class _Heard(NamedTuple):
    peer: bytes
    report: NodeReport
    at_s: float


class Loop:
    """Controls the agents that connect to `line`.

    Args:
        scenario: Describes the cluster, and gives the step's length.
        line: From `transport.listen`.
        decider: The controller.
        uplinks: Their counters.
        apply: If False, agents are sent nothing but polls.
        warn: Is told of each host or job that is left alone.
    """

    def __init__(
        self,
        scenario: Scenario,
        line: zmq.Socket,
        decider: Decider,
        uplinks: Uplinks,
        apply: bool,
        warn: Callable[[str], None],
    ) -> None:
        self._line, self._decider, self._uplinks, self._apply = line, decider, uplinks, apply
        self._map = ClusterMap(scenario.cluster, warn)
        self._beats = math.ceil(scenario.control.step_s / _HEARTBEAT_S)
        self._beat_s = scenario.control.step_s / self._beats
        self._heard: dict[int, _Heard] = {}
        self._owners: dict[int, _Heard] = {}
        self._rivals: dict[int, tuple[bytes, float]] = {}
        self._warn = warn

    def steps(self, stop: Stop) -> Generator[Step, None, None]:
        """Yields each step, until `stop` is set. However it ends, every order is taken back."""
        due_s = time.monotonic()
        try:
            for beat in itertools.count():
                while (left_s := due_s - time.monotonic()) > 0 and not stop.is_set():
                    self._hear(min(left_s, 0.1))
                if stop.is_set():
                    return
                # After a delay there is no catching up: each step needs counters of its own.
                due_s = max(due_s, time.monotonic() - self._beat_s / 2) + self._beat_s
                uplinks = self._poll()
                survey = self._map.survey(self._reports(), uplinks, time.time())
                survey = survey.model_copy(update={"uplink_ages_s": self._uplinks.ages_s()})
                number, within = divmod(beat, self._beats)
                if not within:
                    with stop.abandonable():
                        decision = self._decider.decide(survey)
                self._order(decision.targets)
                if not within:
                    refusals = sum(report.refusals for report in self._reports().values())
                    yield Step(number + 1, decision, self._apply, refusals)
        except Abandoned:
            return
        finally:
            self._order(Targets({}, {}))

    def _reports(self) -> dict[int, NodeReport]:
        return {node: heard.report for node, heard in self._heard.items()}

    def _poll(self) -> dict[int, float]:
        """Brings the nodes' reports up to date. Returns the uplinks' rates."""
        # What came unasked is older than this poll, and must not pass for its answer.
        for _ in range(2 * len(self._heard) + 64):
            if self._hear(0) is None and not self._line.poll(0):
                break
        now_s = time.monotonic()
        until_s = now_s + _PATIENCE * self._beat_s
        self._heard = {n: h for n, h in self._heard.items() if now_s - h.at_s < _SILENCE_S}
        self._uplinks.start()
        for heard in self._heard.values():
            transport.send(self._line, Poll(), heard.peer)
        awaited: set[int | None] = set(self._heard)
        while awaited and (left_s := until_s - time.monotonic()) > 0:
            awaited.discard(self._hear(left_s))
        return self._uplinks.bytes_per_s(max(0, until_s - time.monotonic()))

    def _hear(self, wait_s: float) -> int | None:
        """Takes one report, if one comes in time. Returns its node."""
        if not self._line.poll(math.ceil(1e3 * wait_s)):
            return None
        peer, data, *_ = self._line.recv_multipart()
        report = parse(NodeReport, data)
        node = self._map.node_of(report) if report else None
        if report is None or node is None or self._is_taken(node, peer, report.host):
            return None
        self._heard[node] = self._owners[node] = _Heard(peer, report, time.monotonic())
        return node

    def _is_taken(self, node: int, peer: bytes, host: str) -> bool:
        """Refuses an agent whose node has another, and tells both ends."""
        owner = self._owners.get(node)
        if owner is None or owner.peer == peer:
            return False
        same_name = owner.report.host.lower() == host.lower()
        if time.monotonic() - owner.at_s >= (_SILENCE_S if same_name else _RESERVED_S):
            return False
        rival, since_s = self._rivals.get(node, (b"", 0.0))
        if rival != peer:
            self._rivals[node] = peer, (since_s := time.monotonic())
        if same_name and owner.at_s < since_s:
            return True  # It may be the owner itself, restarted.
        reason = (
            f"The agent of {owner.report.host} already speaks for the node that {host} names, so "
            "the newer is refused until that one has gone. Give each agent its own --host."
        )
        self._warn(reason)
        transport.send(self._line, Refusal(reason=reason), peer)
        return True

    def _order(self, targets: Targets) -> None:
        if self._apply:
            for node, order in self._map.orders(self._reports(), targets).items():
                transport.send(self._line, order, self._heard[node].peer)
