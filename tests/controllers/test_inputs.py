import gymnasium as gym
import numpy as np
import pytest

import tf_gym
from tf_gym.envs.replayed import ReplayedCluster
from tf_gym.sim.simulator import hand_placed
from tf_gym.tasks.v0.context.inputs import CONTEXT_FEATURES, InputReader, Inputs
from tf_gym.telemetry.commands import LAUNCH_RING, POD_GROUP, RACK_GROUP


def running(*jobs):
    live = ReplayedCluster(tf_gym.load_scenario())
    live.simulator.start(hand_placed(*jobs))
    live.simulator.advance(5)
    return live


def context(view, obs, prefix):
    """The context's columns whose names start so, each (nodes,), by the rest of the name."""
    columns = InputReader(view.scenario, Inputs()).rows(obs)[:, -len(CONTEXT_FEATURES) :].T
    named = zip(CONTEXT_FEATURES, columns, strict=True)
    return {name.removeprefix(prefix): c for name, c in named if name.startswith(prefix)}


def job_counts(*jobs):
    live = running(*jobs)
    columns = context(live, live.observe(), "on_")
    return {name.removesuffix("_count"): column for name, column in columns.items()}


def on_nodes(values):
    return pytest.approx([values.get(node, 0) for node in range(32)], abs=1e-5)


def test_chosen_inputs_are_the_observations_own_values():
    env = gym.make("Thunderfield-v0", scenario="small")
    obs, _ = env.reset(seed=0)
    inputs = Inputs(features=("limit", "power"), frames=2, context=False)
    rows = InputReader(env.unwrapped.scenario, inputs).rows(obs)
    cluster, nodes = env.unwrapped.split_observation(obs)
    own = [env.unwrapped.node_features.index(name) for name in inputs.features]
    expected = np.concatenate([cluster[0], nodes[3, 0, own], cluster[1], nodes[3, 1, own]])
    assert np.array_equal(rows[3], expected)


def test_nodes_share_a_summary_exactly_when_they_share_a_lead_job():
    env = gym.make("Thunderfield-v0", placement="hived").unwrapped
    obs, _ = env.reset(seed=2)
    summaries = np.transpose(list(context(env, obs, "lead_whole_job_").values()))
    # A job with most of a node's GPUs leads it.
    held = [(env.gpu_owners() == job.job_id).sum(1) for job in env.jobs() if job.gpus >= 16]
    large = [np.flatnonzero(gpus > 4) for gpus in held]
    assert len(large) > 1
    for nodes in large:
        assert (summaries[nodes] == summaries[nodes[0]]).all()
    assert len({summaries[nodes[0]].tobytes() for nodes in large}) == len(large)


def test_neighbours_are_the_other_jobs_on_an_uplink():
    # Racks have four nodes, and the second pod starts at node 16.
    counts = job_counts(
        ("vgg16", {0: 8, 1: 8, 4: 8}), ("gpt2", {2: 8, 16: 8}), ("resnet50", {5: 8, 6: 8})
    )
    in_rack = {0: 1, 1: 1, 2: 1, 3: 2, 5: 1, 6: 1, 7: 1, 17: 1, 18: 1, 19: 1}
    assert counts["rack_uplink"] == on_nodes(in_rack)
    assert counts["pod_uplink"] == on_nodes(dict.fromkeys(set(range(32)) - {2, 16}, 1))
    of_job = {0: 2 / 3, 1: 2 / 3, 4: 2 / 3, 2: 1 / 2, 16: 1 / 2}
    assert counts["job_rack_uplinks"] == on_nodes(of_job)
    assert not counts["job_nodes"].any()


def test_a_job_that_leads_no_node_is_still_a_neighbour():
    counts = job_counts(
        ("gpt2", {0: 6, 1: 6, 4: 6}), ("vgg16", {1: 2, 16: 2}), ("gpt2", {16: 6, 17: 8})
    )
    assert counts["nodes"] == on_nodes(dict.fromkeys([0, 1, 16, 17], 1 / 2))
    of_job = dict.fromkeys([0, 1, 4], 1 / 3) | dict.fromkeys([16, 17], 1 / 2)
    assert counts["job_nodes"] == on_nodes(of_job)
    assert counts["pod_uplink"] == on_nodes(dict.fromkeys(range(32), 1))


@pytest.mark.parametrize(
    ("choice", "groups", "largest"), [(LAUNCH_RING, 1, 2), (RACK_GROUP, 3, 3), (POD_GROUP, 2, 5)]
)
def test_a_job_counts_its_groups_from_slots_of_both_kinds(choice, groups, largest):
    live = running(("resnet50", dict.fromkeys([0, 1, 2, 4, 5, 16], 3)), ("gpt2", {2: 5, 16: 5}))
    live.act(live.build_action(np.eye(3)[choice]))
    live.simulator.advance(20)
    obs = live.observe()
    lead, guest = (context(live, obs, f"{slot}_whole_job_") for slot in ("lead", "guest"))
    job = {name: column[0] for name, column in lead.items()}
    assert job == {name: column[16] for name, column in guest.items()}
    assert job["led_share"] == pytest.approx(4 / 6)
    assert (1 / job["per_group"], 2 * job["flows"]) == pytest.approx((groups, largest))


def test_inputs_stay_small_on_any_observation_in_the_space():
    env = gym.make("Thunderfield-v0").unwrapped
    env.observation_space.seed(0)
    for _ in range(20):
        rows = InputReader(env.scenario, Inputs()).rows(env.observation_space.sample())
        assert np.abs(rows).max() < 100
