import numpy as np
import pytest

from tests.scheduler_env.helpers import DEEP_CUTS, SHORT, Random, finish, make, play, write_trace


def under_way(env, steps, episode=0):
    obs, policy, paid = env.reset(options={"episode": episode})[0], Random(env), 0.0
    for _ in range(steps):
        obs, reward, *_ = env.step(policy.predict(obs)[0])
        paid += reward
    return obs, paid


@pytest.mark.parametrize("steps", [0, 30, 60])
@pytest.mark.parametrize(("preset", "changes"), [("queue", SHORT), ("queue-capped", DEEP_CUTS)])
def test_a_fork_has_the_same_present_and_another_future(preset, changes, steps):
    env = make(preset, changes)
    obs, paid = under_way(env, steps)
    forks = [env.fork(seed) for seed in (1, 1, 2)] + [env.fork(1).fork(2)]
    assert {repr(fork.jobs()) for fork in forks} == {repr(env.jobs())}
    played = [finish(one, obs, Random(env)) for one in (*forks, env)]
    scores = [steps[-1][4]["episode_edp_ratio"] for steps in played]
    assert scores[0] == scores[1]
    # A fork keeps nothing of the future that it was made from.
    assert scores[2] == pytest.approx(scores[3])
    assert len(set(np.round(scores, 9))) == 3
    assert scores[-1] == play(env, lambda env: Restarted(steps))[-1][4]["episode_edp_ratio"]
    assert paid + sum(step[1] for step in played[-1]) == pytest.approx(
        -played[-1][-1][4]["jobs"] * scores[-1]
    )


@pytest.mark.parametrize("reward", ["forecast", "accrued"])
def test_a_forks_first_reward_is_an_ordinary_one(reward):
    env = make(changes=None, reward=reward)
    under_way(env, 300)
    firsts = [one.step([1, 1, 0, 1])[1] for one in (env.fork(0), env.fork(1), env.fork(2), env)]
    assert np.ptp(firsts) < 3


def test_a_fork_of_a_trace_holds_none_of_the_real_future(tmp_path):
    # Each job is known by its duration, and the windows of so short a split overlap.
    trace = write_trace(tmp_path / "jobs.csv", [(600 * k, 8, 1000 + k) for k in range(300)])
    env = make(trace=trace, split="test")
    under_way(env, 5)
    real_s = env._episodes.draw(0).setup.jobs["duration_s"]
    for fork in env, env.fork(0):
        drawn_s = np.concatenate(
            [fork.another_future(s)[0].setup.jobs["duration_s"][6:] for s in range(9)]
        )
        assert len(drawn_s)
        assert not np.isin(drawn_s, real_s).any()


def test_a_fork_draws_again_when_a_cut_under_way_will_end():
    env = make("queue-capped", DEEP_CUTS, reward="accrued")
    obs, start_s = env.reset(options={"episode": 0})[0], env._episodes.draw(0).setup.caps.times_s[1]
    while env.snapshot().now_s < start_s - 1800:
        obs = env.step(Random(env).predict(obs)[0])[0]
    times_s = np.array([env.another_future(seed)[0].setup.caps.times_s[:3] for seed in range(9)])
    assert (times_s[:, 1] == start_s).all()
    assert np.ptp(times_s[:, 2]) > 3600
    assert (np.abs(times_s[:, 2] - start_s - 14_400) <= 7200).all()


class Restarted(Random):
    """Random, with its draws begun again after some steps."""

    def __init__(self, steps):
        super().__init__(None)
        self.left = steps

    def predict(self, obs, **_):
        if self.left == 0:
            super().__init__(None)
        self.left -= 1
        return super().predict(obs)


def test_a_fork_cannot_see_true_durations():
    env = make()
    under_way(env, 30)
    unfinished = [index for index, job in enumerate(env.jobs()) if np.isnan(job.end_s)]
    truth = env._episodes.draw(0).setup.jobs[unfinished]
    drawn = np.array([env.another_future(seed)[0].setup.jobs[unfinished] for seed in range(20)])
    assert (drawn["duration_s"] <= truth["time_limit_s"]).all()
    assert (drawn["duration_s"] == truth["duration_s"])[:, truth["duration_s"] < 43_200].sum() == 0


def test_forks_have_the_originals_mean_future():
    env, found = make(changes={"workload": {"days": 0.5}}, reward="accrued"), []
    for episode in range(60):
        under_way(env, 20, episode)
        unfinished = [index for index, job in enumerate(env.jobs()) if np.isnan(job.end_s)]
        pair = env._episodes.draw(episode).setup.jobs, env.another_future(0)[0].setup.jobs
        found.append([(len(jobs), np.log(jobs["duration_s"][unfinished]).mean()) for jobs in pair])
    ours, theirs = np.mean(found, axis=0)
    assert theirs[0] == pytest.approx(ours[0], rel=0.08)
    assert theirs[1] == pytest.approx(ours[1], abs=0.15)
