"""The Gymnasium environment, as a user meets it."""

import subprocess
import sys

import gymnasium as gym
import networkx as nx
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from tf_gym import load_scenario


@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_has_no_complaint():
    check_env(gym.make("Thunderfield-v0").unwrapped)


def test_making_and_stepping_needs_no_import_and_loads_nothing_heavy():
    code = """
import sys, gymnasium
env = gymnasium.make("tf_gym:Thunderfield-v0")
env.reset(seed=0)
env.step(env.action_space.sample())
print(sorted({"torch", "matplotlib", "pandas"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "[]\n"


def test_an_episode_is_truncated_after_256_steps_and_never_terminated():
    env = gym.make("Thunderfield-v0")
    env.reset(seed=0)
    ends = [env.step(env.action_space.sample())[2:4] for _ in range(256)]
    assert ends == [(False, False)] * 255 + [(False, True)]
    with pytest.raises(gym.error.ResetNeeded):
        env.step(env.action_space.sample())


def test_a_seed_gives_the_same_episode_whatever_came_before(env):
    def episode(seed):
        env.action_space.seed(seed)
        return [env.reset(seed=seed), *(env.step(env.action_space.sample()) for _ in range(5))]

    first, other, again = episode(1), episode(2), episode(1)
    assert data_equivalence(first, again, exact=True)
    assert not np.array_equal(first[0][0], other[0][0])


def test_the_episode_option_overrides_the_seed_and_splits_differ(env, brief):
    def start(env, seed):
        return env.reset(seed=seed, options={"episode": 5})[0].tobytes()

    assert start(env, 0) == start(env, 1)
    others = [gym.make("Thunderfield-v0", scenario=brief, split=split) for split in ("val", "test")]
    assert len({start(each, 0) for each in [env, *others]}) == 3


def test_placements_share_jobs_and_disturbances():
    def episode(placement):
        env = gym.make("Thunderfield-v0", placement=placement).unwrapped
        env.reset(seed=4)
        for _ in range(100):
            nodes = env.split_observation(env.step(env.noop_action())[0])[1]
        traffic = nodes[..., env.node_features.index("rack_other_load")]
        return [job[:3] for job in env.jobs()], traffic, env.gpu_owners()

    (jobs, traffic, owners), (same_jobs, same_traffic, moved) = map(episode, ["tiresias", "hived"])
    assert jobs == same_jobs
    assert traffic.any()
    assert (traffic == same_traffic).all()
    assert (owners != moved).any()


BAD_ACTIONS = {
    "NaN": (np.float32([0] * 31 + [np.nan]), "NaN or infinity"),
    "infinity": (np.full(32, -np.inf), "NaN or infinity"),
    "short": (np.zeros(31, np.float32), r"must have \(32,\)"),
    "not flat": (np.zeros((8, 4), np.float32), "flat"),
    "text": (["0"] * 32, "array of numbers"),
    "complex": (np.zeros(32, complex), "array of numbers"),
    "None": (None, "array of numbers"),
}


@pytest.mark.parametrize(("bad", "message"), BAD_ACTIONS.values(), ids=BAD_ACTIONS)
def test_a_bad_action_raises_and_changes_nothing(env, brief, bad, message):
    untouched, good = gym.make("Thunderfield-v0", scenario=brief), env.action_space.sample()
    env.reset(seed=0)
    untouched.reset(seed=0)
    for _ in range(6):
        with pytest.raises(ValueError, match=message):
            env.unwrapped.step(bad)
        assert data_equivalence(env.step(good), untouched.step(good), exact=True)


def test_actions_are_clipped_in_any_numeric_form_and_left_as_they_were(env):
    def outcome(action):
        env.reset(seed=0)
        return [env.unwrapped.step(action) for _ in range(6)]

    signs = np.random.default_rng(0).choice([-1, 1], 32)
    large = np.float32(3e38 * signs)
    for form in (signs, signs.tolist(), 1e300 * signs, large, large.repeat(2)[::2]):
        assert data_equivalence(outcome(form), outcome(np.float32(signs)), exact=True)
    assert (large == np.float32(3e38 * signs)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scenario": "smal"}, "small"),
        ({"placement": "hive"}, "hived"),
        ({"placement": "recorded"}, "needs a trace"),
        ({"split": "validation"}, "val"),
        ({"trace": "absent.csv"}, "absent.csv"),
    ],
)
def test_a_bad_argument_names_its_remedy(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make("Thunderfield-v0", **options)


def test_a_trace_skips_oversized_jobs_aloud_and_an_empty_one_is_refused(tmp_path):
    header = "job_id,submit_s,gpus,duration_s\n"
    (tmp_path / "empty.csv").write_text(header)
    with pytest.raises(ValueError, match=r"empty\.csv"):
        gym.make("Thunderfield-v0", trace=tmp_path / "empty.csv")
    (tmp_path / "jobs.csv").write_text(
        header + "".join(f"{k},0,{512 if k else 16},9000\n" for k in range(10))
    )
    with pytest.warns(UserWarning, match="larger than the cluster"):
        env = gym.make("Thunderfield-v0", trace=tmp_path / "jobs.csv")
    env.reset(seed=0)
    assert [job.gpus for job in env.unwrapped.jobs()] == [16]


def test_the_fabric_is_described():
    env = gym.make("Thunderfield-v0").unwrapped
    assert env.node_rack.tolist() == [node // 4 for node in range(32)]
    assert env.node_pod.tolist() == [node // 16 for node in range(32)]
    path = nx.shortest_path(env.graph, ("node", 5), ("core", 0))
    assert path == [("node", 5), ("rack", 1), ("pod", 0), ("core", 0)]
    assert [env.graph.edges[hop]["gbps"] for hop in nx.utils.pairwise(path)] == [100, 200, 200]


def test_jobs_agree_with_gpu_owners_and_with_the_info():
    env = gym.make("Thunderfield-v0", scenario={"control": {"episode_steps": 3}}).unwrapped
    env.reset(seed=0)
    infos = [env.step(env.action_space.sample())[4] for _ in range(3)]
    owners, jobs = env.gpu_owners(), env.jobs()
    assert {*owners.flat} - {-1} == {job.job_id for job in jobs}
    for job in jobs:
        nodes, _ = np.nonzero(owners == job.job_id)
        assert (len(nodes), tuple(np.unique(nodes))) == (job.gpus, job.nodes)
    assert sum(job.work_gpu_s for job in jobs) == pytest.approx(sum(i["work_gpu_s"] for i in infos))
    # Idle GPUs, hosts, and eleven switches.
    rest_j = 3 * (65 * (owners < 0).sum() + 222 * 256 + 250 * 11)
    assert sum(job.energy_j for job in jobs) + rest_j == pytest.approx(
        sum(i["energy_j"] for i in infos)
    )


def test_actions_are_built_in_node_order(env):
    view = env.unwrapped
    assert view.noop_action().tolist() == [0, 0, 0, 1] * 8
    built = view.build_action(logits=[0, 1, 0], power=[[-1] * 8, [0.5] + [1] * 7])
    assert built.tolist() == [[0, 1, 0, -1] * 8, [0, 1, 0, 0.5] + [0, 1, 0, 1] * 7]


@pytest.mark.parametrize(
    "cluster", [{"racks": [{"nodes": 1}], "gpus_per_node": 1}, {"gpus_per_node": 32}]
)
def test_the_smallest_cluster_and_the_widest_nodes_run(cluster):
    env = gym.make("Thunderfield-v0", scenario=load_scenario("small", {"cluster": cluster}))
    env.reset(seed=0)
    obs, reward, *_ = env.step(env.unwrapped.build_action(power=-1))
    assert obs in env.observation_space
    assert -10 < reward != -1


def test_a_limit_delayed_by_a_whole_step_still_acts_within_it():
    env = gym.make("Thunderfield-v0", scenario={"control": {"step_s": 0.1}}).unwrapped
    env.reset(seed=0)
    steps = [env.split_observation(env.step(env.build_action(power=-1))[0]) for _ in range(20)]
    limits = [nodes[0, 0, env.node_features.index("limit")] for _, nodes in steps]
    assert limits == pytest.approx(1 - 0.025 * np.arange(1, 21))
