"""One run of the jobs: one scheduler and one controller, under one guess."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.evaluation.request import STATIC
from tf_gym.replays.assumptions import under
from tf_gym.replays.energy import Energy, nominal_energy, simulated_energy
from tf_gym.replays.jobs import rebased
from tf_gym.replays.ledger import gpu_figure_by_node
from tf_gym.replays.limits import limits_of
from tf_gym.replays.meter import Calendar, Reading, reading_of
from tf_gym.replays.outcomes import Outcome, outcome_of, working_j
from tf_gym.replays.pauses import least_draw
from tf_gym.replays.plans import POLICY, POWER_ONLY, SITE_CAP, Case, Plan
from tf_gym.replays.record import RecordedMachines
from tf_gym.replays.rules import JobRules
from tf_gym.replays.schedulers import find_scheduler
from tf_gym.replays.shortcuts import Shortcuts
from tf_gym.replays.site_machines import SiteMachines
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.caps import Caps
from tf_gym.scheduling.fairness import dominant_share_fairness
from tf_gym.scheduling.interface import LEAST_WORK_GPU_S, BaseScheduler, Setup, play
from tf_gym.scheduling.nominal import NominalMachines
from tf_gym.scheduling.timeline import History
from tf_gym.sim.hosts import hosts_of
from tf_gym.support.errors import InputError

Report = Callable[[float], None]

# How many jobs are played without physics, to see which nodes a scheduler uses.
_TRIAL_JOBS = 2_000
# Above the index of any link.
_SPARE_KEYS = 2**20


class Runner(NamedTuple):
    """All that the runs of one replay share.

    Attributes:
        rules: What the policy sets for each job, in the rows `policy` and `site-cap`.
        caps: Those of the row `site-cap`.
    """

    setup: Setup
    plan: Plan
    shortcuts: Shortcuts
    seed: int
    calendar: Calendar
    rules: JobRules | None = None
    caps: Caps | None = None

    def run(
        self, case: Case, work_gpu_s: np.ndarray | None = None, report: Report | None = None
    ) -> Outcome:
        """Runs a case. `work_gpu_s` is what the jobs did in their record, once that is known."""
        try:
            return self._run(case, work_gpu_s, report)
        except InputError as error:
            raise InputError(f"{case.controller!r} under {case.scheduler}: {error}") from error

    def rehearsed(self) -> "Runner":
        """The same, with the waits that each measured mean power covers, found by a trial run."""
        jobs, curves = self.setup.jobs, self.setup.scenario.power.curves.values()
        is_swept = any(curve.includes_waits for by_family in curves for curve in by_family.values())
        has_mean = (jobs["is_mean"] != 0) | (is_swept & np.isnan(jobs["demand_w"]))
        # Only contention and stragglers need a trial, and neither makes a lone GPU wait.
        if self.setup.nominal or not (has_mean & (jobs["gpus"] > 1)).any():
            return self
        jobs = jobs.copy()
        jobs["busy_share"] = self.run(Case(self.plan.own_scheduler, STATIC)).busy_share
        return self._replace(setup=self.setup._replace(jobs=jobs))

    def _run(self, case: Case, work_gpu_s: np.ndarray | None, report: Report | None) -> Outcome:
        given = self.plan.schedulers[case.scheduler]
        make, setup = find_scheduler(given), self._setup_of(case)
        if setup.nominal:
            scheduler = make(setup)
            history = play(scheduler, NominalMachines(setup), report)
            energy = nominal_energy(history, setup.scenario)
            meter = _nominal_reading(history, setup.scenario, energy, self.calendar.first_s)
            return outcome_of(history, setup.scenario, energy, meter, _figures(history, scheduler))
        is_record = given == "recorded"
        if work_gpu_s is not None and not is_record:
            setup = _with_work(setup, work_gpu_s)
        scheduler, scenario = make(setup), setup.scenario
        keys = _link_keys(setup, make, is_record)
        cluster = ReplayedCluster(
            scenario, self.seed, scheduler.jobs_per_gpu, keys, metered=True, env=self.plan.env
        )
        args = self._machine_arguments(case, setup, cluster)
        record = RecordedMachines(work_gpu_s, *args) if is_record else None
        machines = record or SiteMachines(*args)
        if self.rules and case.controller in (POLICY, SITE_CAP):
            stretch = (case.guess and self.shortcuts.range_jobs) or slice(None)
            machines.limit_w, machines.pause_rank = (each[stretch].tolist() for each in self.rules)
        history = play(scheduler, machines, report)
        energy = simulated_energy(history, machines, cluster.simulator)
        meter = machines.reading(least_draw(scenario).idle_w)
        figures = _figures(history, scheduler, machines.over_cap_s)
        # Under a site's cap limits change from moment to moment, which no plan can hold.
        is_limited = case.guess is None and case.controller not in (STATIC, SITE_CAP)
        return outcome_of(history, scenario, energy, meter, figures)._replace(
            pauses=machines.pauses,
            busy_share=machines.busy_share,
            served_gpu_s=machines.served_gpu_s,
            lowest_limit_w=machines.lowest_limit_w,
            work_gpu_s=record.work_gpu_s if record else None,
            limits=limits_of(history, machines.ledger, scenario) if is_limited else None,
        )

    def _machine_arguments(self, case: Case, setup: Setup, cluster: ReplayedCluster) -> tuple:
        """Those of `SiteMachines`, once the cluster has the case's flat limit."""
        if cap_w := self.plan.caps_w.get(case.controller):
            cluster.simulator.set_limits(clipped_cap_w(cap_w, setup.scenario))
        if case.controller == SITE_CAP:
            setup = setup._replace(caps=self.caps)
        controller = self.plan.controller(case.controller, cluster, self.shortcuts)
        intervals_s = self.shortcuts.sample_s, self.shortcuts.replan_s
        return self.calendar.first_s, setup, cluster, controller, *intervals_s

    def _setup_of(self, case: Case) -> Setup:
        setup = self.setup
        if case.controller == POWER_ONLY:
            levers = {"control": {"levers": "power"}}
            setup = setup._replace(scenario=load_scenario(setup.scenario, levers))
        if case.guess is None:
            return setup
        stretch = self.shortcuts.range_jobs
        return under(case.guess, part_of(setup, stretch) if stretch else setup)


def clipped_cap_w(cap_w: float, scenario: Scenario) -> np.ndarray:
    """The nearest limit that each node's GPUs accept, (nodes,)."""
    return np.clip(cap_w, *(gpu_figure_by_node(scenario, end) for end in ("min_w", "default_w")))


def part_of(setup: Setup, stretch: slice) -> Setup:
    """Some consecutive jobs, on a clock that starts with the first of them."""
    from_s = float(setup.jobs["submit_s"][stretch][0])
    jobs, recording = rebased(setup.jobs, setup.recording, stretch, from_s)
    return setup._replace(jobs=jobs, recording=recording)


def _with_work(setup: Setup, work_gpu_s: np.ndarray) -> Setup:
    jobs = setup.jobs.copy()
    working_s = np.maximum(work_gpu_s, LEAST_WORK_GPU_S) / jobs["gpus"]
    jobs["duration_s"] = np.where(jobs["service"], jobs["duration_s"], working_s)
    return setup._replace(jobs=jobs)


def _nominal_reading(
    history: History, scenario: Scenario, energy: Energy, first_s: float
) -> Reading:
    """The meter's in a run without physics, in which a job draws the same whenever it runs."""
    (job, start_s, stop_s), idle_w = history.timeline, least_draw(scenario).idle_w
    run_s = np.bincount(job, stop_s - start_s)
    added_w = (hosts_of(scenario).wall_factor * working_j(history, scenario, energy) / run_s)[job]
    times_s, moment = np.unique(np.r_[0.0, start_s, stop_s], return_inverse=True)
    power_w = np.cumsum(np.bincount(moment, np.r_[idle_w, added_w, -added_w]))
    return reading_of(
        times_s, np.r_[0.0, np.cumsum(power_w[:-1] * np.diff(times_s))], idle_w, first_s
    )


def _link_keys(
    setup: Setup, make: Callable[[Setup], BaseScheduler], is_record: bool
) -> np.ndarray | None:
    """Numbers the links as a cluster of only the nodes in use would, to key their disturbances.

    So the jobs meet the same disturbances, whatever idle nodes stand around them.
    """
    # Whole days of jobs are an episode of the scheduler's id, and meet that episode's disturbances.
    if setup.scenario.workload.days:
        return None
    if setup.recording and is_record:
        used = np.array(sorted(set().union(*setup.recording.nodes)))
    else:
        trial = part_of(setup, slice(_TRIAL_JOBS))
        used = np.unique(play(make(trial), NominalMachines(trial)).pieces["node"])
    fabric = build_fabric(setup.scenario.cluster)
    sizes = fabric.nodes, fabric.racks, fabric.pods
    keys = np.concatenate([_SPARE_KEYS + 3 * np.arange(n) + tier for tier, n in enumerate(sizes)])
    racks, pods = np.unique(fabric.node_rack[used]), np.unique(fabric.node_pod[used])
    links = np.concatenate([used, fabric.nodes + racks, fabric.nodes + fabric.racks + pods])
    keys[links] = np.arange(len(links))
    return keys


def _figures(
    history: History, scheduler: BaseScheduler, over_cap_s: float = 0.0
) -> dict[str, float]:
    stand_ins = scheduler.setup.scenario.scheduling.virtual_clusters
    fairness = dominant_share_fairness(history, scheduler.fabric, stand_ins)
    return {"dominant_share_fairness": fairness, **scheduler.figures(), "over_cap_s": over_cap_s}
