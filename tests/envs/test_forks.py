"""A fork has the same present and another future."""

import copy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_gym
from tf_gym.envs.simulation import episodes_of
from tf_gym.scheduling import past
from tf_gym.scheduling.history import cut_windows, place_timeline
from tf_gym.scheduling.queueing import play_queue, queue_timeline
from tf_gym.sim.state import World

SAMPLES = Path(__file__).parents[1] / "samples"
WORKLOAD = {"median_duration_s": 40, "duration_sigma": 1.2}
BUSY = tf_gym.load_scenario("small", {"control": {"episode_steps": 48}, "workload": WORKLOAD})


def first_nodes(job, free):
    return np.diff(free.gpus.cumsum().clip(max=job.gpus), prepend=0)


def under_way(episode=0, scenario=BUSY, **options):
    env = gym.make("Thunderfield-v0", scenario=scenario, **options).unwrapped
    env.reset(options={"episode": episode})
    for _ in range(8):
        env.step(env.build_action([0, 1, 0], 0.5))
    return env


def rest(env, action=None):
    """Each step to the end, with the jobs that ran then."""
    steps, action = [], env.build_action([0, 1, 0], 0.5) if action is None else action
    while not (steps and steps[-1][3]):
        steps.append((*env.step(action), [job.job_id for job in env.jobs()]))
    return steps


def test_forks_of_one_seed_agree_others_part_and_the_original_is_unchanged():
    env = under_way()
    untouched = copy.deepcopy(env)
    forks = [env.fork(seed) for seed in (1, 1, 2)]
    assert all(fork.jobs() == env.jobs() for fork in forks)
    one, same, other, real = map(rest, [*forks, env])
    assert data_equivalence(one, same, exact=True)
    assert data_equivalence(real, rest(untouched), exact=True)
    assert len({steps[-1][4]["episode_edp_ratio"] for steps in (one, other, real)}) == 3
    assert len({str([step[5] for step in steps]) for steps in (one, other, real)}) == 3


@pytest.mark.parametrize(
    "options",
    [
        {"placement": "hived"},
        {"placement": first_nodes},
        {"scenario": "supercloud"},
        {"scenario": "small", "trace": SAMPLES / "v0-trace.csv"},
    ],
)
def test_a_fork_of_a_fork_keeps_its_twin_in_step_and_its_gpus_apart(options):
    env = gym.make("Thunderfield-v0", **{"scenario": BUSY} | options).unwrapped
    for episode in range(6):
        env.reset(options={"episode": episode})
        fork = env
        for seed in range(4):
            fork = fork.fork(seed)
            assert {fork.step(env.noop_action())[1] for _ in range(12)} == {-1}
            assert (fork.gpu_owners() >= 0).sum() == sum(job.gpus for job in fork.jobs())


@settings(max_examples=25, deadline=None)
@given(
    episode=st.integers(0, 10_000),
    placement=st.sampled_from(["tiresias", "hived", "compacting"]),
    forks=st.dictionaries(st.integers(0, 40), st.integers(0, 99), max_size=3),
)
def test_both_engines_run_the_same_jobs_through_forks_of_forks(episode, placement, forks):
    def places(engine):
        env = gym.make("Thunderfield-v0", scenario=BUSY, placement=placement, engine=engine)
        env, random = env.unwrapped, np.random.default_rng(episode)
        env.reset(options={"episode": episode})
        for step in range(48):
            env = env.fork(forks[step]) if step in forks else env
            env.step(random.uniform(-1, 1, env.action_space.shape))
            yield [(job.job_id, job.model, job.gpus, job.nodes) for job in env.jobs()]

    assert list(places("averaged")) == list(places("exact"))


def test_forks_have_the_originals_mean_outcome():
    def outcome(env):
        before, steps = {job.job_id for job in env.jobs()}, rest(env)
        arrived = set().union(*(step[5] for step in steps)) - before
        sums = [sum(step[4][key] for step in steps) for key in ("energy_j", "work_gpu_s")]
        return [
            *sums,
            sum(step[1] for step in steps),
            len(arrived),
            len(before - set(steps[-1][5])),
        ]

    envs = map(under_way, range(256))
    gaps = np.array([np.subtract(outcome(env.fork(0)), outcome(env)) for env in envs])
    assert (gaps.std(0) > 0).all()
    assert (np.abs(gaps.mean(0)) < 3.5 * gaps.std(0) / 16).all()


def test_there_must_be_an_episode_and_a_seed():
    with pytest.raises(gym.error.ResetNeeded):
        gym.make("Thunderfield-v0", scenario=BUSY).unwrapped.fork(0)
    with pytest.raises(ValueError, match="seed must be"):
        under_way().fork(-1)


@pytest.mark.parametrize("placement", ["tiresias", "compacting"])
@pytest.mark.parametrize("load", [0.1, 1.3])
def test_a_forks_future_is_what_its_jobs_give_when_played_from_the_start(
    placement, load, monkeypatch
):
    monkeypatch.setattr(past, "_ARRIVALS_APART", 100)
    queue = {"queue_thresholds_gpu_s": [100, 500], "promote_ratio": 0.5, "move_stall_s": 0.7}
    changes = {"cluster": {"racks_per_pod": 4}, "workload": {"load": load}, "scheduling": queue}
    scenario, moves = tf_gym.load_scenario(BUSY, changes), 0
    for episode in range(3):
        fork = under_way(episode, scenario, placement=placement)
        origin_s = episodes_of(fork).pool(0).window(episode).origin_s
        for seed in range(3):
            fork = fork.fork(seed)
            jobs = fork._past.jobs
            timeline = queue_timeline(jobs, scenario.cluster.gpus, scenario.scheduling)
            whole = place_timeline(jobs, timeline, scenario, placement)
            for _ in range(12):
                fork.step(fork.noop_action())
                now_s = origin_s + World(episodes_of(fork).world(0)).head["now_s"]
                runs, pieces, _ = cut_windows(whole, np.array([now_s]), 1e-9)[0]
                nodes = np.split(pieces["node"], runs["first_piece"][1:])
                expected = dict(zip(runs["job_id"], map(tuple, nodes), strict=False))
                assert {job.job_id: job.nodes for job in fork.jobs()} == expected
                moves += (runs["stalled_until_s"] > 0).sum()
    assert moves or placement == "tiresias" or load < 1


def test_a_fork_plays_only_the_jobs_near_its_moment(monkeypatch):
    env, played = under_way(scenario="default"), []
    env.fork(0)
    monkeypatch.setattr(past, "play_queue", lambda *a: played.append(play_queue(*a)) or played[-1])
    env.step(env.noop_action())
    fork = env.fork(1)
    assert 0 < sum(len(one.jobs) for one in played) < len(fork._past.jobs) / 5


@pytest.mark.parametrize("observations", ["flat", "graph"])
def test_sampling_a_forks_spaces_leaves_the_originals_alone(observations):
    env = under_way(observations=observations)
    for name in "action_space", "observation_space":
        getattr(env, name).seed(0)
        theirs, ours = getattr(env.fork(0), name), getattr(env, name)
        assert theirs == ours
        assert data_equivalence(theirs.sample(), ours.sample(), exact=True)
