"""Ordinary mistakes get an error or a warning, and change nothing."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.env_util import make_vec_env

import tf_gym

ID = "tf_gym:Thunderfield-v0"


@pytest.mark.parametrize("name", ["tuned", "oracle"])
def test_a_planner_needs_a_reset(env, name):
    with pytest.raises(gym.error.ResetNeeded):
        tf_gym.load_controller(name, env).predict(env.observation_space.sample())


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_two_threads_in_one_environment_get_an_error(make):
    env = make(ID).unwrapped
    action = env.action_space.sample()

    def play(seed):
        for _ in range(2000):
            env.reset(options={"episode": seed})
            env.step(action)

    with ThreadPoolExecutor(2) as pool:
        errors = [future.exception() for future in [pool.submit(play, seed) for seed in (0, 1)]]
    assert any("Another thread" in str(error) for error in errors)
    env.reset(seed=0)
    assert np.all(env.step(action)[1] < 0)


@pytest.mark.parametrize(
    "bad",
    [
        {"options": {"episode": [5, -1, 2]}},
        {"seed": [1, -1, 2]},
        {"seed": 4, "options": {"episode": 0.5}},
    ],
)
def test_a_refused_reset_changes_nothing(brief, bad):
    envs = gym.make_vec(ID, 3, scenario=brief)
    envs.reset(seed=0)
    untouched, actions = copy.deepcopy(envs), [envs.action_space.sample()] * 9
    with pytest.raises(ValueError, match="whole number"):
        envs.reset(**bad)
    assert data_equivalence([*map(envs.step, actions)], [*map(untouched.step, actions)], exact=True)


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_a_misspelt_option_is_pointed_out(make, brief):
    with pytest.warns(UserWarning, match="Did you mean 'episode'"):
        make(ID, scenario=brief).reset(options={"episodes": 3})


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_a_budget_that_could_never_be_judged_is_pointed_out(make):
    with pytest.warns(UserWarning, match="too short to judge"):
        make(ID, scenario={"control": {"episode_steps": 24, "max_slowdown": 1.1}})


@pytest.mark.parametrize("name", ["dl-amcc", "sb3-ppo", "pid"])
def test_standardised_observations_are_refused(env, name):
    wrapped = gym.wrappers.NormalizeObservation(env)
    wrapped.reset(seed=0)
    obs = [wrapped.step(env.action_space.sample())[0] for _ in range(3)][-1]
    with pytest.raises(ValueError, match="normalises"):
        tf_gym.load_controller(name, wrapped).predict(obs)


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_a_spec_holds_the_scenario_that_its_file_stood_for(make, tmp_path):
    path = tmp_path / "site.toml"
    path.write_text("[cluster]\npods = 1\n[workload.gpu_time_by_size]\n8 = 1\n")
    scenario = tf_gym.load_scenario(path)
    texts = [
        make(ID, scenario=given, hold=np.int64(2)).spec.to_json()
        for given in (path, str(path), scenario)
    ]
    path.write_text("[cluster]\npods = 3\n")
    assert all(make(EnvSpec.from_json(text)).unwrapped.scenario == scenario for text in texts)


def test_sb3s_batch_answers_for_each_environment(brief):
    venv = tf_gym.make_sb3_vec_env(
        2, scenario=brief, placement=["hived", "tiresias"], actions="discrete"
    )
    venv.reset()
    assert venv.env_method("get_wrapper_attr", "num_nodes") == [8, 8]
    assert venv.get_attr("placement") == ["hived", "tiresias"]
    assert np.shape(venv.env_method("action_masks")) == (2, 56)


def test_info_has_the_dtype_that_torchrl_asks_for(env):
    infos = env.reset(seed=0)[1], env.step(env.action_space.sample())[4]
    assert {value.dtype for info in infos for value in info.values()} == {np.dtype(float)}


def test_a_batchs_limit_counts_its_observations_too():
    # Rows alone would take 11 GiB.
    with pytest.raises(ValueError, match="Use fewer"):
        gym.make_vec(ID, 12_000, scenario={"control": {"stack": 64}})


def test_shipped_controllers_take_other_libraries_batches(brief):
    kwargs = {"scenario": brief}
    native, sync = (gym.make_vec(ID, 2, mode, **kwargs) for mode in ("vector_entry_point", "sync"))
    obs, _ = native.reset(seed=0)
    for name in "all-rack", "pid", "dl-amcc", "sb3-ppo":
        expected = tf_gym.load_controller(name, native).predict(obs)[0]
        for envs in sync, make_vec_env(ID, 2, env_kwargs=kwargs):
            assert np.array_equal(tf_gym.load_controller(name, envs).predict(obs)[0], expected)
    with pytest.raises(ValueError, match="reads the simulator"):
        tf_gym.load_controller("tuned", sync)


def test_a_job_has_its_twins_figures(env):
    env.reset(seed=1)
    infos = [env.step(env.unwrapped.build_action(power=-1))[4]]
    jobs = pickle.loads(pickle.dumps(env.unwrapped.jobs()))
    assert sum(job.baseline_work_gpu_s for job in jobs) == pytest.approx(
        infos[0]["baseline_work_gpu_s"]
    )
    assert all(job._asdict()["baseline_energy_j"] > job.energy_j for job in jobs)
