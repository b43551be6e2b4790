import gymnasium as gym
import numpy as np
import pytest

import tf_gym
from tf_gym.controllers.reading import neighbours
from tf_gym.controllers.reading.inputs import InputReader, Inputs
from tf_gym.envs.live import LiveCluster
from tf_gym.sim.simulator import hand_placed


def job_counts(*jobs):
    """The first trait is 1 for every job, so its sums count jobs, (blocks, nodes)."""
    live = LiveCluster(tf_gym.load_scenario())
    live.simulator.start(hand_placed(*jobs))
    live.simulator.advance(5)
    return InputReader(live, Inputs()).context(live.observe()[None])[2][0, :, :, 0].T


def on_nodes(values):
    return pytest.approx([values.get(node, 0) for node in range(32)], abs=1e-5)


def test_chosen_inputs_are_the_observations_own_values():
    env = gym.make("Thunderfield-v0", scenario="small")
    obs, _ = env.reset(seed=0)
    inputs = Inputs(features=("limit", "power"), frames=2, context=False)
    rows = InputReader(env.unwrapped, inputs).rows(obs)
    cluster, nodes = env.unwrapped.split_observation(obs)
    own = [env.unwrapped.node_features.index(name) for name in inputs.features]
    expected = np.concatenate([cluster[0], nodes[3, 0, own], cluster[1], nodes[3, 1, own]])
    assert np.array_equal(rows[3], expected)


def test_nodes_share_a_summary_exactly_when_they_share_a_lead_job():
    env = gym.make("Thunderfield-v0", placement="hived").unwrapped
    obs, _ = env.reset(seed=2)
    summaries = InputReader(env, Inputs()).context(obs[None])[1][0]
    # A job with most of a node's GPUs leads it.
    held = [(env.gpu_owners() == job.job_id).sum(1) for job in env.jobs() if job.gpus >= 16]
    large = [np.flatnonzero(gpus > 4) for gpus in held]
    assert len(large) > 1
    for nodes in large:
        assert (summaries[nodes] == summaries[nodes[0]]).all()
    assert len({summaries[nodes[0]].tobytes() for nodes in large}) == len(large)


def test_rivals_are_the_other_jobs_on_an_uplink():
    # Racks have four nodes, and the second pod starts at node 16.
    counts = job_counts(
        ("vgg16", {0: 8, 1: 8, 4: 8}), ("gpt2", {2: 8, 16: 8}), ("resnet50", {5: 8, 6: 8})
    )
    in_rack = {0: 1, 1: 1, 2: 1, 3: 2, 5: 1, 6: 1, 7: 1, 17: 1, 18: 1, 19: 1}
    assert counts[neighbours.RACK_RIVALS] == on_nodes(in_rack)
    assert counts[neighbours.POD_RIVALS] == on_nodes(dict.fromkeys(set(range(32)) - {2, 16}, 1))
    of_team = {0: 2 / 3, 1: 2 / 3, 4: 2 / 3, 2: 1 / 2, 16: 1 / 2}
    assert counts[neighbours.TEAM_RACK_RIVALS] == on_nodes(of_team)
    assert not counts[neighbours.GUESTS].any()


@pytest.mark.parametrize(
    ("host", "expected"),
    [(1, {1: 1 / 2, 2: 1 / 2}), (4, {4: 1}), (16, {16: 1})],
    ids=["in its rack", "in its pod", "in another pod"],
)
def test_a_guest_is_spread_over_the_nodes_that_could_host_it(host, expected):
    hosts = [1, 2, 4, 16]
    fillers = [("resnet50", {node: 2}) for node in hosts if node != host]
    counts = job_counts(("vgg16", {0: 8, host: 2}), ("gpt2", dict.fromkeys(hosts, 6)), *fillers)
    assert counts[neighbours.GUESTS] == on_nodes(expected)
    assert counts[neighbours.TEAM_GUESTS] == on_nodes(dict.fromkeys(hosts, 1 / 4))


def test_inputs_stay_small_on_any_observation_in_the_space():
    env = gym.make("Thunderfield-v0").unwrapped
    env.observation_space.seed(0)
    for _ in range(20):
        rows = InputReader(env, Inputs()).rows(env.observation_space.sample())
        assert np.abs(rows).max() < 100
