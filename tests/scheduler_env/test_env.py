import copy
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.env_checker import check_env as check_sb3_env

import tf_gym
from tests.scheduler_env.helpers import (
    DEEP_CUTS,
    ID,
    SHORT,
    Random,
    finish,
    make,
    play,
    scripted,
    write_trace,
)
from tests.sim.helpers import FREE_LIMIT, paper_scenario

INFO = {"episode_edp_ratio", "energy_ratio", "jct_ratio", "weighted_jct_ratio", "p95_jct_ratio"}
CASES = [("queue", SHORT), ("queue-llm", SHORT), ("queue-capped", DEEP_CUTS)]
CASES += [("supercloud", SHORT), ("heterogeneous", SHORT)]


def test_both_checkers_pass_in_silence():
    env = gym.make(ID, scenario=SHORT).unwrapped
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env)
        check_sb3_env(env)
    assert env.observation_space.shape == (len(set(env.features)),) <= (64,)
    assert env.action_space == gym.spaces.MultiDiscrete([4, 3, 4, 3])


def test_making_it_loads_neither_torch_nor_matplotlib():
    code = f"import sys, gymnasium, tf_gym; gymnasium.make({ID!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert {"numba"} == {"numba", "torch", "matplotlib"} & set(loaded.split())


@pytest.mark.parametrize(("preset", "changes"), CASES)
def test_either_reward_sums_to_the_score_and_changes_nothing_else(preset, changes):
    played = [play(make(preset, changes, reward=one), Random) for one in ("forecast", "accrued")]
    for steps in played:
        info = steps[-1][4]
        assert set(info) == INFO | {"jobs"}
        total = sum(step[1] for step in steps)
        assert total == pytest.approx(-info["jobs"] * info["episode_edp_ratio"], rel=1e-9)
    assert played[0][-1][4] == played[1][-1][4]
    assert np.array_equal(*([step[0] for step in steps] for steps in played))


@settings(max_examples=25)
@given(st.sampled_from(CASES), st.integers(0, 1000), st.integers(0, 143), st.booleans())
def test_any_actions_finish_every_job_on_gpus_of_its_own(case, episode, choice, is_constant):
    env = make(*case, reward="accrued")
    constant = scripted(np.unravel_index(choice, (4, 3, 4, 3)))(env)
    policy = constant if is_constant else Random(env, choice)
    obs, over, steps = env.reset(options={"episode": episode})[0], False, 0
    while not over:
        assert obs in env.observation_space
        if (steps := steps + 1) % 50 == 0:
            held = sum(job.gpus for job in env.jobs() if job.nodes)
            assert (env.snapshot().gpu_priority >= 0).sum() == held
        obs, _, terminated, truncated, info = env.step(policy.predict(obs)[0])
        over = terminated or truncated
    assert len(env.jobs()) == info["jobs"]
    assert all(job.end_s > job.submit_s for job in env.jobs())


def test_in_a_crowd_the_forecast_is_rarer_and_still_sums_to_the_score(tmp_path):
    rows = [(86_400 * (k // 600), 1, 100 + k % 600) for k in range(3000)]
    steps = play(make(trace=write_trace(tmp_path / "jobs.csv", rows)), "rule")
    info = steps[-1][4]
    assert info["jobs"] == 600
    assert sum(step[1] for step in steps) == pytest.approx(-600 * info["episode_edp_ratio"])


def test_a_step_is_a_submission_or_two_more_hours():
    env = make()
    steps = play(env, "rule")
    assert len(steps) == sum(1 + (job.end_s - job.submit_s) // 7200 for job in env.jobs())


def test_no_feature_is_constant_or_far_from_unit_scale():
    steps = play(make("queue-capped", DEEP_CUTS, reward="accrued"), Random)
    steps += play(make(changes=None, reward="accrued"), Random)
    obs = np.array([step[0] for step in steps])
    assert [
        name for name, varies in zip(make().features, obs.std(axis=0), strict=True) if not varies
    ] == []
    assert np.abs(obs).mean(axis=0).max() < 2


def test_the_observation_cannot_see_a_true_duration(tmp_path):
    def first_observations(longer):
        rng = np.random.default_rng(0)
        # No job ends before the last observation that is compared.
        durations_s = 30_000 + longer * rng.uniform(0, 10_000, 150)
        rows = [(600 * k, 2 ** (k % 7), s, 50_000) for k, s in enumerate(durations_s)]
        trace = write_trace(
            tmp_path / f"{longer}.csv", rows, "submit_s,gpus,duration_s,time_limit_s"
        )
        steps = play(make(trace=trace), Random)
        return np.array([step[0] for step in steps[:50]]), steps[-1][4]["jct_ratio"]

    (ours, score), (theirs, other_score) = first_observations(0), first_observations(1)
    assert np.array_equal(ours, theirs)
    assert score != other_score


def test_the_score_by_hand_and_an_overlong_episode_is_truncated_and_charged(tmp_path):
    # At 250 W, the lowest level, these GPUs compute four times as slowly as at 400 W.
    power = {"host_w_per_gpu": 100, "curves": {"a100": {"all": FREE_LIMIT | {"slope": 5}}}}
    scenario = paper_scenario([[2]], power=power, workload={"days": 0.01})
    trace = write_trace(tmp_path / "jobs.csv", [(1000 * k, 1, 5000) for k in range(20)])
    env = gym.make(
        ID, scenario=tf_gym.load_scenario(scenario, {"workload": {"load": 2}}), trace=trace
    )
    steps = play(env, scripted((0, 0, 3, 0)))
    _, _, terminated, truncated, info = steps[-1]
    assert (len(steps), terminated, truncated, info["jobs"]) == (3, False, True, 1)
    assert info["jct_ratio"] == pytest.approx(4)
    assert info["energy_ratio"] == pytest.approx(4 * 350 / 500)
    assert sum(step[1] for step in steps) == pytest.approx(-4 * 4 * 350 / 500)


@pytest.mark.parametrize(
    "action",
    [[4, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0], [0.5, 0, 0, 0], [np.nan] * 4, None, "0000", 3],
)
def test_a_bad_action_is_explained_and_changes_nothing(action):
    env = make()
    obs, _ = env.reset(seed=0)
    twin = copy.deepcopy(env)
    with pytest.raises(ValueError, match="four whole numbers"):
        env.step(action)
    assert finish(env, obs, Random(env))[-1][4] == finish(twin, obs, Random(env))[-1][4]


def test_stepping_outside_an_episode_needs_a_reset():
    env = make()
    for _ in range(2):
        with pytest.raises(gym.error.ResetNeeded):
            env.step([0, 0, 0, 0])
        with pytest.raises(gym.error.ResetNeeded):
            env.fork(0)
        play(env, "rule")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reward": "ratio"}, "Unknown reward"),
        ({"split": "dev"}, "Unknown split"),
        ({"scenario": "capped"}, "site_cap"),
        ({"scenario": {"power": {"feed": {"share": 0.1}}}}, "would never end"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, words):
    with pytest.raises(ValueError, match=words):
        gym.make(ID, **options)


def test_the_control_ids_refuse_a_feed():
    with pytest.raises(ValueError, match=r"power\.feed"):
        gym.make("ThunderfieldSite-v0", scenario="queue-capped")


def test_a_trace_gives_windows_of_its_splits_own_period(tmp_path):
    trace = write_trace(tmp_path / "jobs.csv", [(1800 * k, 8, 10**6) for k in range(100)])
    with pytest.raises(ValueError, match=r"3 days of arrivals.*lower workload\.days"):
        gym.make(ID, trace=trace)
    for split, first, end in ("train", 0, 60), ("val", 60, 80), ("test", 80, 100):
        env = make(trace=trace, split=split)
        for episode in range(4):
            play(env, "rule", episode)
            ids = [job.job_id for job in env.jobs()]
            assert ids == list(range(ids[0], ids[0] + 12))
            assert first <= ids[0] < ids[-1] < end
            # Cut to twelve hours, and then given a limit.
            assert all(job.end_s - job.submit_s < 50_000 for job in env.jobs())
            assert all(job.time_limit_s >= 43_200 for job in env.jobs())


def test_an_episodes_number_and_split_choose_its_jobs():
    def first(split, episode, seed):
        env = make(split=split)
        return tuple(env.reset(seed=seed, options={"episode": episode})[0])

    assert first("val", 1, seed=0) == first("val", 1, seed=5)
    assert len({first(split, n, 0) for split in ("train", "val", "test") for n in (0, 1)}) == 6


def test_generated_days_have_their_load_cycle_and_limits():
    env = make(changes={"workload": {"days": 300, "arrival_shape": 1}})
    jobs = env._episodes.draw(0).setup.jobs
    assert jobs["gpus"] @ jobs["duration_s"] / (256 * 300 * 86_400) == pytest.approx(0.85, rel=0.06)
    wave = 2 * np.exp(2j * np.pi * jobs["submit_s"] / 86_400).mean()
    assert (abs(wave), np.angle(wave) * 12 / np.pi % 24) == pytest.approx((0.29, 14), rel=0.06)
    excess = np.log(jobs["time_limit_s"] / jobs["duration_s"])
    assert (excess.min() >= 0, jobs["duration_s"].max()) == (True, 43_200)
    assert np.sqrt((excess**2).mean()) == pytest.approx(1.3, rel=0.02)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_continues_exactly(clone):
    env = make("queue-capped", DEEP_CUTS)
    obs, policy = env.reset(seed=0)[0], Random(env)
    for _ in range(40):
        obs = env.step(policy.predict(obs)[0])[0]
    other = clone(env)
    ours, theirs = (finish(one, obs, Random(env)) for one in (env, other))
    assert [step[1:] for step in ours] == [step[1:] for step in theirs]


def test_batches_reset_each_environment_when_it_ends():
    envs = gym.make_vec(ID, 2, scenario={"workload": {"days": 0.02}})
    envs.reset(seed=0)
    infos = [envs.step(envs.action_space.sample())[4] for _ in range(200)]
    assert sum(info.get("_jobs", np.zeros(2)).sum() for info in infos) > 2
    venv = tf_gym.make_sb3_vec_env(2, env=ID, scenario={"workload": {"days": 0.02}})
    venv.reset()
    ends = [i for _ in range(200) for i in venv.step(np.ones((2, 4), int))[3] if "episode" in i]
    assert ends
    for info in ends:
        assert info["episode"]["r"] == pytest.approx(
            -info["jobs"] * info["episode_edp_ratio"], 1e-4
        )


def test_rendering_shows_the_queue_and_the_racks():
    env = make(render_mode="ansi")
    env.reset(options={"episode": 0})
    assert env.render().count("." * 32) == 8
    for _ in range(60):
        env.step([3, 2, 0, 0])
    text, jobs = env.render(), [job for job in env.jobs() if np.isnan(job.end_s)]
    assert sum(line[9:].count("3") for line in text.splitlines()[1:9]) == sum(
        job.gpus for job in jobs if job.nodes
    )
    assert f"priority 3: {sum(not job.nodes for job in jobs)} waiting" in text
    env = make(render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    play(env, "rule")
    assert before.shape == env.render().shape
    assert (before != env.render()).mean() > 0.1


# One-GPU jobs fill the simulator's tables, which must then be packed between steps.
@pytest.mark.parametrize("workload", [{}, {"gpu_time_by_size": {1: 1}, "load": 2}])
@pytest.mark.parametrize("reward", ["forecast", "accrued"])
def test_books_that_lag_give_the_rewards_of_books_that_are_kept_up(monkeypatch, reward, workload):
    def rewards():
        env = make(
            changes={"workload": {"days": 0.1 if workload else 0.25} | workload}, reward=reward
        )
        return [step[1] for step in finish(env, env.reset(seed=3)[0], Random(env))]

    lagging = rewards()
    monkeypatch.setattr("tf_gym.sim.simulator.Simulator.stop_watching", lambda self: None)
    assert lagging == pytest.approx(rewards(), rel=1e-6, abs=1e-8)
