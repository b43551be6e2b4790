"""The formulas of docs/environment.md, worked by hand on the cluster of tests/sim/helpers.py."""

import gymnasium as gym
import numpy as np
import pytest

from tests.sim.helpers import FREE_LIMIT, POD, RACK, RING, action, launch, paper_scenario
from tf_gym.envs.replayed import ReplayedCluster

IDLE, WAIT = 65 / 400, 95 / 400


def live(pods, step_s, **sections):
    control = {"step_s": step_s} | sections.pop("control", {})
    return ReplayedCluster(paper_scenario(pods, control=control, **sections))


def read(cluster, steps=1):
    """Lets steps pass. Returns the newest X_t, and each node feature over the nodes, by name."""
    for _ in range(steps):
        # A hair more, so that an iteration that ends with the step has ended.
        cluster.simulator.advance(cluster.simulator.now_s + cluster.scenario.control.step_s + 1e-9)
        whole, nodes = cluster.split_observation(cluster.observe())
    return (
        dict(zip(cluster.cluster_features, whole[0], strict=True)),
        dict(zip(cluster.node_features, nodes[:, 0].T, strict=True)),
    )


def close(expected):
    return pytest.approx(expected, abs=1e-5)


def test_every_feature_of_a_step_that_holds_one_iteration():
    # Nodes 0 to 3 of five. 1 s of compute, then 1.5 GB over pod uplinks of which others take half.
    traffic = {"share": 1, "low": 0.5, "high": 0.5}
    cluster = live(
        [[2, 1], [2]], 4, cluster={"rack_uplink_gbps": 16}, disturbances={"traffic": traffic}
    )
    launch(cluster.simulator, range(4))
    whole, nodes = read(cluster)
    power = (1 + 3 * WAIT) / 4
    of_the_job = {
        "communication_volume": 1.5 / 4,
        "cross_rack_ratio": 3 / 4,
        "power_spike": power,
        "sync_frequency": 1 / (1 + 4),
        "compute_share": 1 / 4,
        "occupied": 1,
        # Alone, with no other traffic, it would take 2.5 s.
        "relative_iteration_time": 1 - 2.5 / 4,
        "relative_compute_time": 1,
        "wait_share": 3 / 4,
        "worst_rack_load": 0.5,
        "worst_pod_load": 0.5,
        "lead_share": 1,
        "job_size": 1 - 1 / 2,
        "job_intensity": 1.5 / (1.5 + 1),
        "job_top_limit": 1,
    }
    expected = {name: [of_the_job.get(name, 0)] * 4 + [0] for name in nodes} | {
        "power": [power] * 4 + [IDLE],
        "limit": [1] * 5,
        "rack_job_load": [0, 0, 0, 0, 1.5 / (2 * 4)],
        "pod_job_load": [0, 0, 0, 0, 1.5 / 4],
        "rack_other_load": [0.5] * 5,
        "pod_other_load": [0.5] * 5,
        "rack_share": [2 / 4, 2 / 4, 1 / 4, 1 / 4, 0],
        "pod_share": [3 / 4, 3 / 4, 3 / 4, 1 / 4, 0],
    }
    assert nodes == {name: close(values) for name, values in expected.items()}
    assert whole == close(
        {
            "communication_volume": 4 * 1.5 / (5 * 4),
            "cross_rack_ratio": 3 / 4,
            "power_variance": 4 * np.var(expected["power"]),
            "power_spike": power,
            "utilisation_imbalance": 0,
            "sync_frequency": 1 / 5,
            "traffic_acceleration": 4 * 1.5 / (5 * 4),
        }
    )


def test_a_burst_is_a_rise_in_traffic_and_its_end_a_spike_in_power():
    cluster = live([[2]], 1)
    launch(cluster.simulator, [0, 1])
    readings = [read(cluster) for _ in range(3)][1:]
    for name, expected in [("traffic_acceleration", [1, -1]), ("power_spike", [0, 1 - WAIT])]:
        assert [whole[name] for whole, _ in readings] == close(expected)
        assert [nodes[name][0] for _, nodes in readings] == close(expected)


def test_a_straggler_shows_in_compute_times_and_power():
    cluster = live([[2]], 2.5)
    cluster.simulator.world.link["strength"][1] = 0.5
    launch(cluster.simulator, [0, 1])
    whole, nodes = read(cluster)
    power = [(1 + 1.5 * WAIT) / 2.5, (1.5 + WAIT) / 2.5]
    assert nodes["power"] == close(power)
    assert nodes["power_variance"] == close([4 * np.var(power)] * 2)
    assert nodes["relative_compute_time"] == close([2 / 3, 1])
    assert [*nodes["utilisation_imbalance"], whole["utilisation_imbalance"]] == close([1 / 3] * 3)


def test_limits_and_micro_clusters_are_those_in_force():
    free = {"curves": {"a100": {"all": FREE_LIMIT}}}
    cluster = live([[1, 1], [1]], 1, power=free)
    launch(cluster.simulator, range(3))
    cluster.act(action([RING, RACK, POD], power=[-1, 0.5, 0]))
    _, nodes = read(cluster)
    assert nodes["limit"] == close([0.75, 0.875, 0.75])
    assert nodes["power"] == close(0.1 + 0.9 * nodes["limit"])
    assert nodes["job_top_limit"] == close([0.875] * 3)
    assert not nodes["in_rack_cluster"].any()
    _, nodes = read(cluster, 2)
    assert (list(nodes["in_rack_cluster"]), list(nodes["in_pod_cluster"])) == ([0, 1, 0], [0, 0, 1])


def test_loads_leave_out_the_lead_job_and_the_worst_rack_is_another():
    # Both jobs cross rack 0's uplink and take 2 s over their bursts.
    cluster = live([[2, 1, 1]], 3)
    launch(cluster.simulator, [0, 2], [1, 3])
    _, nodes = read(cluster)
    assert nodes["rack_job_load"] == close([1 / 3, 1 / 3, 0, 0])
    assert nodes["worst_rack_load"] == close([0, 0, 1 / 3, 1 / 3])


def test_the_lead_job_is_multi_node_then_has_most_gpus_then_the_lowest_id():
    cluster = live([[5]], 1, cluster={"gpus_per_node": 8})
    launch(cluster.simulator, {0: 6}, {0: 1, 1: 2}, {1: 3, 2: 2, 3: 1, 4: 1}, {2: 2, 3: 2})
    _, nodes = read(cluster)
    two, four = 1 - 2**-0.5, 1 - 4**-0.5
    assert nodes["job_size"] == close([two, four, four, two, four])
    assert 8 * nodes["lead_share"] == close([1, 3, 2, 2, 1])
    assert 8 * nodes["occupied"] == close([7, 5, 4, 3, 1])
    assert not read(cluster)[1]["job_changed"].any()
    cluster.simulator.stop(2)
    assert read(cluster)[1]["job_changed"] == close([0, 1, 1, 0, 1])


def test_the_guest_is_the_job_that_ranks_next_and_reads_as_it_does_where_it_leads():
    cluster = live([[2, 1], [1]], 3, cluster={"gpus_per_node": 8})
    launch(cluster.simulator, {0: 2, 1: 5, 2: 2}, {0: 4, 1: 2, 3: 1}, {0: 1, 3: 1}, {2: 3})
    cluster.act(action([RACK, RACK, POD, POD]))
    _, nodes = read(cluster, 8)
    assert 8 * nodes["guest_share"] == close([2, 2, 3, 1])
    three, two = 1 - 3**-0.5, 1 - 2**-0.5
    assert nodes["guest_job_size"] == close([three, three, 0, two])
    assert nodes["guest_rack_share"] == close([2 / 3, 2 / 3, 1, 1 / 2])
    assert nodes["guest_pod_share"] == close([1, 2 / 3, 1, 1 / 2])
    assert nodes["guest_in_rack_cluster"] == close([1, 1, 0, 0])
    assert nodes["guest_in_pod_cluster"] == close([0, 0, 0, 1])
    # The first two jobs swap places between nodes 0 and 1, which share their uplinks.
    for name in (
        *("communication_volume", "cross_rack_ratio", "sync_frequency", "relative_iteration_time"),
        *("relative_compute_time", "wait_share", "rack_job_load", "pod_job_load", "job_intensity"),
    ):
        assert nodes[name][:2].any()
        assert nodes[f"guest_{name}"][:2] == close(nodes[name][1::-1])
    cluster.simulator.stop(0)
    assert 8 * read(cluster)[1]["guest_share"] == close([1, 0, 0, 1])


def test_values_mean_the_same_on_a_cluster_twice_the_size():
    one, two = live([[2, 2]], 1), live([[2, 2]] * 2, 1)
    launch(one.simulator, range(3))
    launch(two.simulator, range(3), range(4, 7))
    (whole, nodes), (doubled_whole, doubled) = read(one, 2), read(two, 2)
    assert doubled_whole == close(whole)
    assert doubled == {name: close(np.tile(values, 2)) for name, values in nodes.items()}


def test_the_layout_is_x_t_and_then_by_node_step_and_feature():
    env = gym.make("tf_gym:Thunderfield-v0", scenario={"control": {"stack": 3}})
    before, _ = env.reset(seed=0)
    after = env.step(env.unwrapped.build_action(power=-1))[0]
    features = env.unwrapped.node_features
    assert after.shape == (3 * (7 + 32 * len(features)),)
    assert (after[7:21] == before[:14]).all()
    old, new = (obs[21:].reshape(32, 3, -1) for obs in (before, after))
    assert (new[:, 1:] == old[:, :2]).all()
    assert (new[:, :, features.index("limit")] == [0.75, 1, 1]).all()
    assert (old[:, :, features.index("power")] > 0).all()


def test_no_feature_is_constant_or_repeats_another():
    envs = gym.make_vec("tf_gym:Thunderfield-v0", 16)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    steps = [envs.split_observation(envs.step(envs.action_space.sample())[0]) for _ in range(100)]
    for part in zip(*steps, strict=True):
        newest = np.array([values[..., 0, :] for values in part])
        samples = newest.reshape(-1, newest.shape[-1])
        assert samples.std(axis=0).min() > 1e-3
        assert np.abs(np.corrcoef(samples.T) - np.eye(samples.shape[1])).max() < 0.999
