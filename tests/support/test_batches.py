"""What the compiled kernel promises to the process around it."""

import multiprocessing

import gymnasium as gym
import numpy as np
import pytest
import torch

from tf_gym.envs.simulation import episodes_of

ID = "Thunderfield-v0"


def batch(threads, **options):
    envs = gym.make_vec(ID, 5, scenario="small", num_threads=threads, **options)
    envs.reset(seed=3)
    return envs


def played(envs, steps=12):
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, *envs.action_space.shape))
    return np.concatenate([part for action in actions for part in envs.step(action)[:2]], axis=None)


@pytest.mark.parametrize("threads", [2, 3, 64])
def test_any_number_of_threads_gives_the_same_results(threads):
    many, one = (played(batch(count, max_episode_steps=5)) for count in (threads, 1))
    assert np.array_equal(many, one)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_carries_on_as_its_parent_does():
    envs = batch(2)
    played(envs)
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(played(envs)))
    child.start()
    try:
        assert ours.poll(60), "the child hangs"
        assert np.array_equal(ours.recv(), played(envs))
    finally:
        child.kill()
        child.join()


def test_torchs_thread_count_is_left_alone():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        played(batch(2))
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


def test_every_front_and_form_of_action_runs_one_compiled_signature():
    played(batch(2))
    env = gym.make(ID, scenario="small").unwrapped
    env.reset(seed=0)
    action = env.noop_action()
    frozen = np.frombuffer(action.tobytes(), np.float32)
    for form in (action, frozen, action.tolist(), action.astype(float), action.repeat(2)[::2]):
        env.step(form)
    assert len(episodes_of(gym.make(ID)).play.signatures) == 1


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_a_partial_reset_shows_the_others_as_they_were_whatever_the_caller_did(mode):
    envs, untouched = batch(2, autoreset_mode=mode), batch(2, autoreset_mode=mode)
    action = np.zeros(envs.action_space.shape)
    envs.step(action)[0][:] = np.nan
    expected = untouched.step(action)[0]
    obs, _ = envs.reset(options={"reset_mask": np.arange(5) == 0})
    assert np.array_equal(obs[1:], expected[1:])
    assert np.array_equal(envs.step(action)[0][1:], untouched.step(action)[0][1:])


def test_what_is_too_large_is_refused_before_it_is_built():
    with pytest.raises(ValueError, match="over the limit of 65,536 GPUs"):
        gym.make(ID, scenario={"cluster": {"pods": 513}})
    with pytest.raises(ValueError, match=r"GiB, over the limit of 16\. Use fewer"):
        gym.make_vec(ID, 1000, scenario="hyperscale")
