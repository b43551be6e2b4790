"""The agent: it reports its node, passes groupings to jobs, and alone sets power limits."""

import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import zmq

from tf_gym.live import transport
from tf_gym.live.gpus import Gpus
from tf_gym.live.journal import Journal
from tf_gym.live.limits import Bounds, Limits
from tf_gym.live.nics import Nics
from tf_gym.support.errors import InputError
from tf_gym.telemetry import messages
from tf_gym.telemetry.messages import (
    JobOrder,
    NodeReport,
    Order,
    RankReport,
    Refusal,
    Request,
    parse,
)

_TICK_MS = 100
# A rank reports four times a second.
_RANK_SILENCE_S = 2.0
_REPORTS_KEPT = 8
_RANK_BYTES = 4096


@dataclass(frozen=True)
class AgentSettings:
    """What `tf-gym agent`'s options say. With no `bounds`, it sets no limit."""

    host: str
    folder: Path
    control: transport.Address
    credential: bytes | None = None
    bounds: Bounds | None = None
    lease_s: float = 5.0
    job_group: str | None = None


class _Heard(NamedTuple):
    report: RankReport
    at_s: float


def run_agent(
    settings: AgentSettings,
    gpus: Gpus | None,
    nics: Nics | None,
    stop: threading.Event,
    log: Callable[[str], None],
    pulse: Callable[[], None] = lambda: None,
) -> None:
    """Serves until `stop` is set. Limits are restored at the start and, come what may, the end."""
    with ExitStack() as held:
        held.enter_context(Journal(settings.folder).locked())
        limits = Limits(gpus, settings.folder, settings.bounds, log) if gpus else None
        if limits:
            limits.restore()
            held.callback(limits.restore)
        jobs = held.enter_context(_job_socket(settings))
        control = held.enter_context(transport.connect(settings.control, settings.credential))
        _Agent(settings, gpus, nics, limits, jobs, control, log).serve(stop, pulse)


@dataclass
class _Agent:
    settings: AgentSettings
    gpus: Gpus | None
    nics: Nics | None
    limits: Limits | None
    jobs: zmq.Socket
    control: zmq.Socket
    log: Callable[[str], None]

    def __post_init__(self) -> None:
        self._ranks: dict[bytes, _Heard] = {}
        self._sent: dict[str, tuple[NodeReport, float]] = {}
        self._lease_ends_s = self._reported_s = 0.0
        self._polled_s = time.monotonic()
        self._refusals, self._said = 0, ""

    def serve(self, stop: threading.Event, pulse: Callable[[], None]) -> None:
        poller = zmq.Poller()
        poller.register(self.jobs, zmq.POLLIN)
        poller.register(self.control, zmq.POLLIN)
        while not stop.is_set():
            ready = dict(poller.poll(_TICK_MS))
            if self.jobs in ready:
                sender, *parts = self.jobs.recv_multipart()
                self._hear_rank(sender, parse(RankReport, parts[0]))
            if self.control in ready and (request := parse(Request, self.control.recv())):
                if isinstance(request.root, Order):
                    self._obey(request.root)
                elif isinstance(request.root, Refusal):
                    self._polled_s = time.monotonic()
                    self._say(f"The controller refuses this agent. {request.root.reason}")
                else:
                    self._polled_s = time.monotonic()
                    self._report()
            self._keep_time()
            pulse()

    def _hear_rank(self, sender: bytes, report: RankReport | None) -> None:
        if report and (sender in self._ranks or len(self._ranks) < messages.MAX_ON_A_NODE):
            self._ranks[sender] = _Heard(report, time.monotonic())

    def _keep_time(self) -> None:
        now_s, settings = time.monotonic(), self.settings
        self._ranks = {s: h for s, h in self._ranks.items() if now_s - h.at_s < _RANK_SILENCE_S}
        if self.limits and self.limits.held:
            kept = self._attached_gpus() if now_s < self._lease_ends_s else set()
            self.limits.restore(self.limits.held - kept)
        if now_s - self._polled_s > 2 * settings.lease_s:
            self._say(
                f"No word from a controller at {settings.control}, so nothing is controlled. Check "
                "that it runs, knows this host and has the same credential."
            )
        # A controller learns of an agent by its first report.
        if now_s - self._reported_s > 2 and self.control.poll(0, zmq.POLLOUT):
            self._report()

    def _attached_gpus(self) -> set[str]:
        return {heard.report.gpu for heard in self._ranks.values() if heard.report.gpu}

    def _report(self) -> None:
        self._reported_s, gpus = time.monotonic(), []
        if self.gpus and self.limits:
            for gpu in map(self.gpus.read, self.gpus.uuids[: messages.MAX_ON_A_NODE]):
                gpus.append(gpu.model_copy(update={"bounds_w": self.limits.allowed_w(gpu)}))
        report = NodeReport(
            host=self.settings.host,
            token=secrets.token_hex(8),
            sent_bytes_per_s=self.nics and self.nics.sent_bytes_per_s(),
            gpus=gpus,
            ranks=[heard.report for heard in self._ranks.values()],
            refusals=self._refusals,
        )
        recent = [*self._sent.items(), (report.token, (report, self._reported_s))]
        self._sent = dict(recent[-_REPORTS_KEPT:])
        transport.send(self.control, report)

    def _obey(self, order: Order) -> None:
        """Carries out all of an order, or none. Its lease runs from the report that it answers."""
        report, sent_s = self._sent.get(order.token, (None, 0.0))
        left_s = sent_s + self.settings.lease_s - time.monotonic()
        fault = _fault(order, report) if report and left_s > 0 else "it came too late"
        if fault:
            self._refusals += 1
            self._say(f"Refused an order: {fault}.")
            return
        self._say(f"Following the controller at {self.settings.control}.")
        self._lease_ends_s = sent_s + self.settings.lease_s
        if self.limits:
            attached = self._attached_gpus()
            self.limits.hold({u: w for u, w in order.limits_w.items() if u in attached})
        for sender, heard in self._ranks.items():
            if heard.report.rank == 0:
                grouping = order.groupings.get(heard.report.job)
                transport.send(self.jobs, JobOrder(grouping=grouping, lease_s=left_s), sender)

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self.log(text)


def _fault(order: Order, report: NodeReport) -> str | None:
    """What, if anything, an order asks beyond what the report offered."""
    bounds_w = {gpu.uuid: gpu.bounds_w for gpu in report.gpus}
    attached = {rank.gpu for rank in report.ranks}
    for uuid, limit_w in order.limits_w.items():
        if not (allowed_w := bounds_w.get(uuid)) or uuid not in attached:
            return f"{uuid} may not be limited"
        if not allowed_w[0] <= limit_w <= allowed_w[1]:
            return f"{limit_w:g} W is outside {allowed_w[0]:g} to {allowed_w[1]:g} W for {uuid}"
    return None


@contextmanager
def _job_socket(settings: AgentSettings) -> Iterator[zmq.Socket]:
    """Where ranks report. Its owner and its group may connect, and nobody else."""
    path = settings.folder.absolute() / messages.SOCKET_NAME
    with zmq.Context() as context, context.socket(zmq.ROUTER) as line:
        line.linger, line.hwm, line.maxmsgsize = 0, 8, _RANK_BYTES
        try:
            line.bind(f"ipc://{path}")
            os.chmod(path, 0o660)
            if settings.job_group:
                shutil.chown(path, group=settings.job_group)
        except (zmq.ZMQError, OSError, LookupError) as error:
            raise InputError(
                f"Cannot open {path} to jobs: {error}. Check --state-dir and --job-group."
            ) from None
        try:
            yield line
        finally:
            with suppress(OSError):
                path.unlink()
