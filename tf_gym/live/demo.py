"""The whole loop on one machine, with stand-ins for the hardware that it lacks."""

import math
import multiprocessing
import secrets
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

from tf_gym.cluster.fabric import BYTES_PER_GBIT, build_fabric
from tf_gym.live import step_log, transport
from tf_gym.live.agent import AgentSettings, run_agent
from tf_gym.live.control import Loop
from tf_gym.live.deciding import Decider
from tf_gym.live.demo_job import Outcome, run_rank
from tf_gym.live.limits import Bounds
from tf_gym.live.service_log import once
from tf_gym.live.stopping import Stop
from tf_gym.scenario.loading import load_scenario
from tf_gym.support.errors import WorkersDiedError
from tf_gym.telemetry.messages import GpuReport

_RANKS, _RACKS, _UPLINK_GBPS = 6, 3, 0.04
_CLUSTER = {
    "pods": 1,
    "racks_per_pod": _RACKS,
    "nodes_per_rack": _RANKS // _RACKS,
    "gpus_per_node": 1,
    "nic_gbps": 2 * _UPLINK_GBPS,
    "rack_uplink_gbps": _UPLINK_GBPS,
    "bucket_mib": 1 / 16,
}
_FOUND_MW = 400_000
_INTRODUCTION = f"""\
Real:      {_RANKS} PyTorch DDP processes on gloo, their timers and their regrouping;
           an agent for each; the controller; and their encrypted line, on loopback.
Stand-ins: the {_RACKS} racks; the GPUs, whose limits are only numbers; and the uplinks' counters.
So this shows the loop at work, and measures no saving.
"""


class StandInGpu:
    """Keeps a limit, and has no power reading."""

    def __init__(self, uuid: str) -> None:
        self.uuids, self._limit_mw, self.changes = [uuid], _FOUND_MW, 0

    def read(self, uuid: str) -> GpuReport:
        default_w, limit_w = _FOUND_MW / 1e3, self._limit_mw / 1e3
        return GpuReport(uuid=uuid, limit_w=limit_w, default_w=default_w, bounds_w=(100, default_w))

    def limit_mw(self, uuid: str) -> int:
        return self._limit_mw

    def set_limit_mw(self, uuid: str, limit_mw: int) -> None:
        self._limit_mw, self.changes = limit_mw, self.changes + 1


class _StandInUplinks:
    """While `busy`, the first rack's counter shows far more than the job can have sent."""

    busy = False

    def start(self) -> None:
        """There is nothing to read."""

    def bytes_per_s(self, wait_s: float) -> dict[int, float]:
        return {0: 10 * _UPLINK_GBPS * BYTES_PER_GBIT} if self.busy else {}

    def ages_s(self) -> dict[int, tuple[float, float]]:
        return {}


def run_demo(seconds: int, controller: str, say: Callable[[str], None]) -> bool:
    """Returns whether the losses equal plain DDP's, and every limit is back as it was."""
    say(_INTRODUCTION)
    scenario = load_scenario({"cluster": _CLUSTER})
    decider, uplinks = Decider(scenario, controller), _StandInUplinks()
    narrator = step_log.Narrator(build_fabric(scenario.cluster).hosts, say)
    gpus, secret = [StandInGpu(f"stand-in-{r}") for r in range(_RANKS)], secrets.token_bytes()
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="tf-gym-")))
        line = held.enter_context(transport.listen(transport.Address("127.0.0.1", 0), secret))
        address = transport.bound_address(line)
        for rank, gpu in enumerate(gpus):
            settings = AgentSettings(
                f"node{rank}", folder / str(rank), address, secret, Bounds(200)
            )
            held.enter_context(_agent(settings, gpu))
        job, failed = held.enter_context(_job(folder, seconds))
        loop, trained = Loop(scenario, line, decider, uplinks, True, once(say)), 0
        with closing(loop.steps(Stop())) as steps:
            for step in steps:
                if job.poll() or failed():
                    break
                narrator.tell(step)
                trained += bool(step.decision.survey.jobs)
                if uplinks.busy != (seconds / 3 <= trained < 2 * seconds / 3):
                    uplinks.busy = not uplinks.busy
                    say(f"Rack 0's stand-in uplink now reads {'full' if uplinks.busy else 'calm'}.")
        say("The controller has stopped. Training the same model with plain DDP, to compare.")
        outcome = None
        while outcome is None:
            if job.poll(0.2):
                outcome = job.recv()
            elif failed():
                raise WorkersDiedError("A training process failed. Its own message is above.")
    return _conclude(outcome, gpus, say)


def _conclude(outcome: Outcome, gpus: list[StandInGpu], say: Callable[[str], None]) -> bool:
    losses, plain_losses, regroupings = outcome
    gap = max(abs(ours / plain - 1) for ours, plain in zip(losses, plain_losses, strict=True))
    restored = all(gpu.limit_mw("") == _FOUND_MW for gpu in gpus)
    say(
        f"\nIterations: {len(losses)}, in which the loss went from {losses[0]:.3f} to "
        f"{losses[-1]:.3f}.\nRegroupings while training: {regroupings}.\n"
        f"Largest relative difference from plain DDP's loss: {gap:.0e}.\n"
        f"Changes of limit: {sum(gpu.changes for gpu in gpus)}. "
        f"Every limit is back as it was found: {'yes' if restored else 'NO'}."
    )
    return restored and math.isclose(gap, 0, abs_tol=1e-3)


@contextmanager
def _agent(settings: AgentSettings, gpu: StandInGpu) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=run_agent, args=(settings, gpu, None, stop, lambda _: None))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def _job(folder: Path, seconds: int) -> Iterator[tuple[Connection, Callable[[], bool]]]:
    """Yields rank 0's messages, and what tells whether any rank has failed."""
    # A fork server imports torch once, and carries none of this process's threads.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([run_rank.__module__, "torch._dynamo"])
    ours, theirs = context.Pipe(duplex=False)
    ranks = [
        context.Process(target=run_rank, args=(rank, _RANKS, folder, seconds, theirs), daemon=True)
        for rank in range(_RANKS)
    ]
    try:
        for rank in ranks:
            rank.start()
        yield ours, lambda: any(rank.exitcode for rank in ranks)
    finally:
        alive = [rank for rank in ranks if rank.is_alive()]
        for rank in alive:
            rank.kill()
        for rank in alive:
            rank.join()
