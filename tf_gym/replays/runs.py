"""One run of the jobs: one scheduler and one controller, under one guess."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import Fabric, build_fabric
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.replays.effort import Effort
from tf_gym.replays.energy import nominal_energy, simulated_energy
from tf_gym.replays.guesses import under
from tf_gym.replays.ledger import gpu_figure_by_node
from tf_gym.replays.limits import limits_of
from tf_gym.replays.machines import LEAST_WORK_GPU_S, SimulatedMachines
from tf_gym.replays.outcomes import Outcome, outcome_of
from tf_gym.replays.plans import POWER_ONLY, Case, Plan
from tf_gym.replays.record import RecordedMachines
from tf_gym.replays.schedulers import find_scheduler
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.fairness import dominant_share_fairness
from tf_gym.scheduling.history import History
from tf_gym.scheduling.interface import BaseScheduler, Recording, Setup, play
from tf_gym.scheduling.nominal import NominalMachines
from tf_gym.support.errors import InputError

Report = Callable[[float], None]

# How many jobs are played without physics, to see which nodes a scheduler uses.
_TRIAL_JOBS = 2_000
# Above the index of any link.
_SPARE_KEYS = 2**20


class Runner(NamedTuple):
    """All that the runs of one replay share."""

    setup: Setup
    plan: Plan
    effort: Effort
    seed: int

    def run(
        self, case: Case, work_gpu_s: np.ndarray | None = None, report: Report | None = None
    ) -> Outcome:
        """Runs a case. `work_gpu_s` is what the jobs did in their record, once that is known."""
        try:
            return self._run(case, work_gpu_s, report)
        except InputError as error:
            raise InputError(f"{case.controller!r} under {case.scheduler}: {error}") from error

    def _run(self, case: Case, work_gpu_s: np.ndarray | None, report: Report | None) -> Outcome:
        given = self.plan.schedulers[case.scheduler]
        make, setup = find_scheduler(given), self._setup_of(case)
        if setup.nominal:
            scheduler = make(setup)
            history = play(scheduler, NominalMachines(setup), report)
            energy = nominal_energy(history, setup.scenario)
            return outcome_of(history, scheduler.fabric, energy, _figures(history, scheduler))
        if setup.recording and given == "recorded":
            used = np.array(sorted(set().union(*setup.recording.nodes)))
        else:
            setup = setup if work_gpu_s is None else _with_work(setup, work_gpu_s)
            trial = part_of(setup, slice(_TRIAL_JOBS))
            used = np.unique(play(make(trial), NominalMachines(trial)).pieces["node"])
        scheduler, scenario, effort = make(setup), setup.scenario, self.effort
        keys = _link_keys(build_fabric(scenario.cluster), used)
        cluster = ReplayedCluster(
            scenario, self.seed, scheduler.jobs_per_gpu, keys, metered=True, env=self.plan.env
        )
        if cap_w := self.plan.caps_w.get(case.controller):
            cluster.simulator.set_limits(clipped_cap_w(cap_w, scenario))
        controller = self.plan.controller(case.controller, cluster, effort.mends_plans)
        args = setup, cluster, controller, effort.sample_s, effort.replan_s
        record = RecordedMachines(work_gpu_s, *args) if given == "recorded" else None
        machines = record or SimulatedMachines(*args)
        history = play(scheduler, machines, report)
        energy = simulated_energy(history, machines, cluster.simulator)
        outcome = outcome_of(history, scheduler.fabric, energy, _figures(history, scheduler))
        is_limited = case.guess is None and (cap_w or controller is not None)
        return outcome._replace(
            work_gpu_s=record.work_gpu_s if record else None,
            limits=limits_of(history, machines.ledger, scenario) if is_limited else None,
        )

    def _setup_of(self, case: Case) -> Setup:
        setup = self.setup
        if case.controller == POWER_ONLY:
            levers = {"control": {"levers": "power"}}
            setup = setup._replace(scenario=load_scenario(setup.scenario, levers))
        if case.guess is None:
            return setup
        stretch = self.effort.range_jobs
        return under(case.guess, part_of(setup, stretch) if stretch else setup)


def clipped_cap_w(cap_w: float, scenario: Scenario) -> np.ndarray:
    """The nearest limit that each node's GPUs accept, (nodes,)."""
    return np.clip(cap_w, *(gpu_figure_by_node(scenario, end) for end in ("min_w", "default_w")))


def part_of(setup: Setup, stretch: slice) -> Setup:
    """Some consecutive jobs, on a clock that starts with the first of them."""
    jobs, recording = setup.jobs[stretch].copy(), setup.recording
    origin_s = float(jobs["submit_s"][0])
    jobs["submit_s"] -= origin_s
    if recording:
        start_s = [time_s - origin_s for time_s in recording.start_s[stretch]]
        recording = Recording(start_s, recording.nodes[stretch])
    return setup._replace(jobs=jobs, recording=recording)


def _with_work(setup: Setup, work_gpu_s: np.ndarray) -> Setup:
    jobs = setup.jobs.copy()
    jobs["duration_s"] = np.maximum(work_gpu_s, LEAST_WORK_GPU_S) / jobs["gpus"]
    return setup._replace(jobs=jobs)


def _link_keys(fabric: Fabric, used: np.ndarray) -> np.ndarray:
    """Numbers the links as a cluster of only the `used` nodes would, to key their disturbances.

    So the jobs meet the same disturbances, whatever idle nodes stand around them.
    """
    sizes = fabric.nodes, fabric.racks, fabric.pods
    keys = np.concatenate([_SPARE_KEYS + 3 * np.arange(n) + tier for tier, n in enumerate(sizes)])
    racks, pods = np.unique(fabric.node_rack[used]), np.unique(fabric.node_pod[used])
    links = np.concatenate([used, fabric.nodes + racks, fabric.nodes + fabric.racks + pods])
    keys[links] = np.arange(len(links))
    return keys


def _figures(history: History, scheduler: BaseScheduler) -> dict[str, float]:
    stand_ins = scheduler.setup.scenario.scheduling.virtual_clusters
    fairness = dominant_share_fairness(history, scheduler.fabric, stand_ins)
    return {"dominant_share_fairness": fairness, **scheduler.figures()}
