"""The shortcuts that a long replay takes. They depend on its jobs, and never on idle nodes."""

import math
from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import build_fabric
from tf_gym.scheduling.interface import Setup

# Measured roughly, from the step times in docs/performance.md: the exact engine's time for a second
# of one node of a multi-node job. It grows with the busy nodes, once there are more than these.
_EXACT_S_PER_NODE_S, _UNCROWDED_NODES = 3e-7, 50
# A table with its range takes dozens of runs, so at this much for each it takes hours.
_LONGEST_EXACT_RUN_S = 120.0
# The rest are chosen for speed. `python -m benchmarks.replay_speed` shows what they cost.
_LOOKS, _LONGEST_SAMPLE_S, _LOOKS_A_JOB = 20_000, 300.0, 100
_SHORTEST_SAMPLED_S = 2 * 86_400.0
_MOST_JOBS_PLANNED_AFRESH = 1_000
_PLANS, _LONGEST_REPLAN_S = 5_000, 300.0
MOST_RANGE_JOBS = MOST_STEPS_PLANNED = 5_000


class Shortcuts(NamedTuple):
    """How every row of one replay is worked out.

    Attributes:
        engine: A value of `control.engine`.
        switched: Whether that was chosen because the exact engine would take too long.
        sample_s: How often the disturbances are looked at, or None for every step.
        mends_plans: Whether `tuned` starts from its last plan.
        plans_at_launch: Whether `planner` plans only as jobs come and go, and not at every step.
        replan_s: The least time between two plans.
        range_jobs: The stretch of the jobs on which guesses are tried, or None for all.
    """

    engine: str
    switched: bool = False
    sample_s: float | None = None
    mends_plans: bool = False
    plans_at_launch: bool = False
    replan_s: float = 0.0
    range_jobs: slice | None = None

    def notes(self, planned: bool, guessed: bool) -> list[str]:
        """A sentence for each shortcut, in a replay with or without planners and guesses."""
        notes = []
        if self.switched:
            notes.append(
                "The exact engine would take hours over these jobs, so the averaged one is used. "
                "Give --engine exact to insist."
            )
        if self.sample_s:
            notes.append(
                f"Disturbances are looked at every {self.sample_s:g} s, so a shorter peak of power "
                "can be missed."
            )
        if self.plans_at_launch and not self.mends_plans:
            notes.append("The planner plans as jobs come and go, and not at every step.")
        if planned and self.mends_plans:
            how_often = f", at most every {self.replan_s:.0f} s" if self.replan_s else ""
            notes.append(f"Plans are mended as jobs come and go{how_often}, and not made afresh.")
        if guessed and self.range_jobs:
            count = self.range_jobs.stop - self.range_jobs.start
            notes.append(f"The range is scaled up from the {count:,} jobs in the middle.")
        return notes


def choose_shortcuts(setup: Setup, stepping: bool) -> Shortcuts:
    """The shortcuts for these jobs. A `stepping` controller must see every step's disturbances."""
    control, jobs = setup.scenario.control, setup.jobs
    if setup.nominal:
        return Shortcuts(control.engine)
    span_s = float((jobs["submit_s"] + jobs["duration_s"]).max())
    is_free = control.engine == "exact" and "engine" not in control.model_fields_set
    switched = is_free and _exact_run_s(setup, span_s) > _LONGEST_EXACT_RUN_S
    shortcuts = Shortcuts("averaged" if switched else control.engine, switched)
    if len(jobs) > MOST_RANGE_JOBS:
        first = (len(jobs) - MOST_RANGE_JOBS) // 2
        shortcuts = shortcuts._replace(range_jobs=slice(first, first + MOST_RANGE_JOBS))
    if shortcuts.engine == "exact":
        return shortcuts
    # The length of the job to which a typical GPU-second belongs.
    typical_s = np.average(jobs["duration_s"], weights=jobs["gpus"] * jobs["duration_s"])
    longest_s = float(typical_s) / _LOOKS_A_JOB
    steps = math.floor(min(span_s / _LOOKS, _LONGEST_SAMPLE_S, longest_s) / control.step_s)
    is_sampled = steps > 1 and span_s > _SHORTEST_SAMPLED_S and not stepping
    replan_s = min(span_s / _PLANS, _LONGEST_REPLAN_S, longest_s)
    asked_s = None if stepping else setup.scenario.scheduling.sample_s
    return shortcuts._replace(
        sample_s=asked_s or (steps * control.step_s if is_sampled else None),
        mends_plans=len(jobs) > _MOST_JOBS_PLANNED_AFRESH,
        replan_s=replan_s if len(jobs) > _PLANS else 0.0,
    )


def _exact_run_s(setup: Setup, span_s: float) -> float:
    jobs = setup.jobs
    if setup.recording:
        nodes = np.array([len(hosts) for hosts in setup.recording.nodes])
    else:
        nodes = np.ceil(jobs["gpus"] / build_fabric(setup.scenario.cluster).node_gpus.max())
    node_s = float((nodes * jobs["duration_s"])[nodes > 1].sum())
    return node_s * _EXACT_S_PER_NODE_S * max(1.0, node_s / span_s / _UNCROWDED_NODES)
