"""A site's cap in a replay, by hand. Each GPU draws its limit, and works at that over 400 W."""

import numpy as np
import pytest

from tests.sim.helpers import FREE_LIMIT, paper_scenario
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.replays.machines import SimulatedMachines
from tf_gym.replays.pauses import NEVER_PAUSES
from tf_gym.scenario.gpus import GPUS
from tf_gym.scheduling.caps import Caps
from tf_gym.scheduling.fifo import Fifo
from tf_gym.scheduling.interface import Setup, play
from tf_gym.workload.jobs import new_jobs

IDLE_W, MIN_W = GPUS["a100"].idle_w, GPUS["a100"].min_w
ROOM_FOR_ONE_W = MIN_W + IDLE_W + 20


def run(caps, engine, ranks=(0, 0)):
    power = {"host_w_per_gpu": 0, "switch_w": 0}
    power["curves"] = {"a100": {"all": FREE_LIMIT | {"slope": 1}}}
    scenario = paper_scenario([[2]], power=power, control={"engine": engine})
    ones = np.ones(2, int)
    jobs = new_jobs(scenario.workload, np.random.default_rng(0), 0 * ones, ones, 1000 * ones)
    setup = Setup(scenario, jobs, caps=Caps(*np.array([*caps.items()], float).T))
    machines = SimulatedMachines(setup, ReplayedCluster(scenario))
    machines.pause_rank[:] = ranks
    return play(Fifo(setup), machines).timeline.stop_s, machines


@pytest.mark.parametrize("engine", ["exact", "averaged"])
class TestEachEngine:
    def test_limits_fall_first(self, engine):
        end_s, machines = run({100: 400, 300: np.inf}, engine)
        assert end_s == pytest.approx([1100, 1100], abs=0.2)
        assert (machines.pauses.sum(), machines.over_cap_s) == (0, 0)

    def test_then_the_newest_job_pauses_and_pays_to_restart(self, engine):
        end_s, machines = run({100: ROOM_FOR_ONE_W, 300: np.inf}, engine)
        slowed_s = 200 * (1 - (MIN_W + 20) / 400)
        assert end_s == pytest.approx([1000 + slowed_s, 1230], abs=0.2)
        assert machines.job_energy_j[1] == pytest.approx(400 * 1030 + IDLE_W * 200, rel=1e-3)
        assert (machines.pauses.tolist(), machines.over_cap_s) == ([0, 1], 0)

    def test_a_higher_rank_pauses_first(self, engine):
        assert run({100: ROOM_FOR_ONE_W, 300: np.inf}, engine, (1, 0))[1].pauses.tolist() == [1, 0]

    def test_jobs_that_never_pause_can_pass_the_cap(self, engine):
        _, machines = run({100: ROOM_FOR_ONE_W, 300: np.inf}, engine, [NEVER_PAUSES] * 2)
        assert (machines.pauses.sum(), machines.over_cap_s) == (0, pytest.approx(200))

    def test_a_last_cap_under_which_no_job_can_run_is_refused(self, engine):
        with pytest.raises(ValueError, match="would never end"):
            run({100: 2 * IDLE_W + 1}, engine)
