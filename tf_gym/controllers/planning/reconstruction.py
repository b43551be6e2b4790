"""A cluster for the search to work on, built from Telemetry and the scenario alone."""

import math

import numpy as np

from tf_gym.compiled.jit import inner, kernel
from tf_gym.controllers.planning.estimates import FIRST_NOISE, Estimates, demand_w, update
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.models import MODELS
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.build import empty_world
from tf_gym.sim.collectives import route
from tf_gym.sim.groupings import partition
from tf_gym.sim.hosts import hosts_of
from tf_gym.sim.indexing import relink, restart
from tf_gym.sim.launching import add_job
from tf_gym.sim.power import throttle
from tf_gym.sim.state import World
from tf_gym.support.records import Table
from tf_gym.telemetry.readings import Telemetry
from tf_gym.workload.runs import PIECE, RUN, JobRun, Piece

# Only their families' power curves are used.
_STAND_INS = np.array([list(MODELS).index(name) for name in ("gpt2", "resnet50", "deepspeech2")])
# Less than this is a counter's noise, and more would leave a job no bandwidth to plan with.
_LEAST_TRAFFIC, _MOST_TRAFFIC = 0.02, 0.95


class Reconstruction:
    """Lays out one reading at a time. Each cluster's memory is its own buffer of `Estimates`.

    Args:
        scenario: Gives the fabric, the GPUs' curves and the hosts' power.
        slots: How many slots the readings have room for.

    Attributes:
        world: The buffer that `follow` fills.
    """

    def __init__(self, scenario: Scenario, slots: int) -> None:
        # What the simulator would draw at random is measured here, or else unknown.
        known = {"disturbances": {"gpu_spread": 0}, "workload": {"rank_order": "topology"}}
        blank = empty_world(load_scenario(scenario, known), -(-slots // scenario.cluster.gpus))
        self.world, self._slots = blank.copy(), slots
        # A calibrated curve's means are no use beside a job's own measured draw.
        World(self.world).profile["includes_waits"] = False
        self._host_w = hosts_of(scenario).base_w
        self._fixed_w = float(World(blank).head["fixed_w"])
        self._run, self._pieces = np.zeros(1, RUN), np.zeros(scenario.cluster.nodes, PIECE)
        self._run["stop_s"] = self._run["work_gpu_s"] = math.inf
        self._run["demand_w"], self._run["active_share"] = math.nan, 1.0

    def new_memory(self, is_steady: bool, owns_idle: bool) -> np.ndarray:
        """That of a cluster which has not been read yet. `EstimateHead` explains the arguments."""
        nodes = len(self._host_w)
        memory = Estimates.allocate(
            job=self._slots,
            log_pace=self._slots,
            evenness=np.ones(nodes),
            computed_gpu_s=nodes,
            stand_in=_STAND_INS,
        )
        head = Estimates(memory).head
        head["is_steady"], head["owns_idle"], head["noise"] = (
            is_steady,
            owns_idle,
            FIRST_NOISE,
        )
        return memory

    def follow(self, memory: np.ndarray, telemetry: np.ndarray) -> np.ndarray:
        """Adds a reading to a memory. Returns the cluster as it then seems, until the next call."""
        scratch = self._run, self._pieces
        _follow(memory, telemetry, self.world, *scratch, self._host_w, self._fixed_w)
        return self.world


@kernel
def _follow(
    memory: np.ndarray,
    telemetry: np.ndarray,
    world: np.ndarray,
    runs: Table[JobRun],
    pieces: Table[Piece],
    host_w: Table[float],
    fixed_w: float,
) -> None:
    e, t, w = Estimates(memory), Telemetry(telemetry), World(world)
    for n in range(len(w.node)):
        node, told = w.node[n], t.node[n]
        node.default_w, node.floor_w = told.default_w, told.floor_w
    update(e, t, w)
    restart(w, 0)
    for index in range(len(w.link)):
        taken = t.link[index].other_load if index >= len(w.node) else 0.0
        w.link[index].strength = min(taken, _MOST_TRAFFIC) if taken > _LEAST_TRAFFIC else 0.0
    for j in range(t.head.jobs):
        _add_job(e, t, w, j, runs[0], pieces)
    relink(w)
    head = w.head
    head.fixed_w, head.cap_w = (
        fixed_w,
        t.head.cap_w if t.head.cap_w < t.head.largest_w else math.inf,
    )
    if not e.head.owns_idle:
        head.cap_w -= head.fixed_w + head.wall_factor * head.idle_w
        head.fixed_w = head.idle_w = 0.0
        for n in range(len(w.node)):
            head.fixed_w += t.node[n].held_gpus * host_w[n]
        head.cap_w += head.fixed_w


@inner
def _add_job(
    e: Estimates, t: Telemetry, w: World, j: int, run: JobRun, pieces: Table[Piece]
) -> None:
    """Starts a job as its stand-in, with that model's times and bytes replaced by its own."""
    told, estimate = t.job[j], e.job[j]
    first, typical = told.first_slot, 0.0
    for s in range(told.nodes):
        pieces[s].node, pieces[s].mask = t.slot[first + s].node, (1 << t.slot[first + s].gpus) - 1
        typical += math.exp(e.log_pace[first + s]) / told.nodes
    for kind in range(w.head.gpu_types):
        profile = w.profile[estimate.model * w.head.gpu_types + kind]
        profile.compute_s = estimate.compute_s * typical
        profile.gradient_bytes = max(1.0, told.gradient_bytes)
    run.job_id, run.model, run.gpus, run.pieces = told.job_id, estimate.model, told.gpus, told.nodes
    job = add_job(w, run, pieces)
    for s in range(first, first + told.nodes):
        slot, n = w.slot[s], w.slot[s].node
        slot.unit_s, slot.evenness = estimate.compute_s * math.exp(e.log_pace[s]), e.evenness[n]
        slot.demand_w = demand_w(t, w, estimate, n)
        curve = w.profile[slot.profile].curve
        slot.default_slowdown = throttle(curve, slot.demand_w, w.node[n].default_w)[0]
        slot.choice = slot.wanted_choice = t.slot[s].choice
    # The grouping in use is warm, whatever else is.
    job.grouping = job.wanted = job.recent_grouping = partition(w.slot[first : first + told.nodes])
    route(w, job)
