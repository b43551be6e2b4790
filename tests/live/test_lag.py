"""Lag from a job's own timers, against hand calculations."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.live.test_deciding import SCENARIO, reports
from tf_gym import load_scenario
from tf_gym.envs.lag_estimate import LagEstimate
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.live.cluster_map import ClusterMap
from tf_gym.live.deciding import Decider
from tf_gym.sim.simulator import hand_placed
from tf_gym.tasks.site.features import LAG
from tf_gym.telemetry.readings import Telemetry, blank_telemetry


def read(estimate, *jobs):
    """Each job is (launch, limit, compute, wait, class), on one node and with one bucket."""
    t = Telemetry(buffer := blank_telemetry(4, 4, 4))
    t.head["jobs"], t.head["interval_s"], t.head["backstop"] = len(jobs), 2, 1
    t.node["default_w"], t.slot["node"], t.job["first_slot"] = 400, range(4), range(4)
    t.job["nodes"] = t.job["gradient_bytes"] = 1
    for j, (launch, limit_w, compute_s, wait_s, weight) in enumerate(jobs):
        job, t.node["limit_w"][j] = t.job[j], limit_w
        job["launch"], job["weight"] = launch, weight
        job["last_iteration_s"], job["last_wait_s"] = compute_s + wait_s, wait_s
    estimate.fill(buffer)
    return (t.job["baseline_work_s"] - t.job["work_s"])[: len(jobs)]


def test_a_limit_and_a_lower_class_are_lag_and_other_delays_are_not():
    estimate = LagEstimate(SCENARIO, 4)
    assert not read(estimate, *[(launch, 400, 0.6, 0.2, 16) for launch in range(4)]).any()
    limited, lowered, crowded = (1, 250, 0.8, 0.2, 16), (2, 400, 0.6, 1, 4), (3, 400, 0.6, 1, 16)
    # In each step of 2 s, they do 0.8 of their work, a half, and all that they could have.
    assert read(estimate, limited, lowered, crowded) == pytest.approx([0.4, 1, 0])
    assert read(estimate, lowered, (4, 400, 5, 1, 16)) == pytest.approx([2, 0])


def test_a_sites_own_cap_is_no_lag_and_a_scenario_can_hide_lag():
    readings = (0, 300, 1, 0, 16), (0, 300, 1, 0, 16), (0, 200, 2, 0, 16)
    for known, expected in (True, [0, 0, 1]), (False, [0, 0, 0]):
        estimate = LagEstimate(load_scenario(SCENARIO, {"control": {"lag_known": known}}), 4)
        assert np.concatenate([read(estimate, job) for job in readings]).tolist() == expected


def test_a_replay_observes_the_slowdown_that_a_limit_causes():
    calm = {"disturbances": {"stragglers": {"share": 0}}}
    works, lags = [], []
    for limit_w in 400, 200:
        cluster = ReplayedCluster(load_scenario(SCENARIO, calm), env="ThunderfieldSite-v0")
        cluster.simulator.start(hand_placed(("resnet50", {0: 1})))
        for step in range(1, 41):
            cluster.simulator.advance(step)
            obs = cluster.observe()
            cluster.simulator.set_limits(np.full(4, limit_w))
        works.append(cluster.simulator.totals["work_gpu_s"])
        lags.append(cluster.split_observation(obs)[1][0, 0, LAG])
    assert works[0] / works[1] > 1.1
    assert lags == pytest.approx([0, works[0] / works[1] - 1], abs=0.01)


def test_control_observes_lag():
    seen = []

    def factory(env):
        def predict(obs, *_, **__):
            seen.append(env.split_observation(obs)[1][0, 0, LAG])
            return np.zeros(env.action_space.shape), None

        return SimpleNamespace(predict=predict)

    decider = Decider(SCENARIO, factory, "ThunderfieldSite-v0")
    cluster_map = ClusterMap(SCENARIO.cluster, print)
    for limit_w, iteration_s in (400, 2), (250, 2.5):
        told = reports(iteration_s=iteration_s, wait_s=0)
        told[0].gpus[0] = told[0].gpus[0].model_copy(update={"limit_w": limit_w})
        decider.decide(cluster_map.survey(told, {}, 0))
    # It lost a fifth of one second's work, which a young job spreads over 10 s.
    assert seen == pytest.approx([0, 0, 0.02])
