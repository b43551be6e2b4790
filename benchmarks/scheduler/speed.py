"""The scheduler id's speed through `gym.make`, in CPU time, with resets and the twin included."""

import time

import gymnasium as gym
import numpy as np

import tf_gym
from benchmarks import page
from tf_gym.scheduler_env.entry import ENTRY

# The least rate against CartPole's, and the most growth under "accrued" for ten times the size.
RATE_TARGET, GROWTH_TARGET = 0.03, 15
TEN_TIMES = {"cluster": {"pods": 20}}


def cartpole_step_s(steps=100_000):
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    began_s = time.process_time()
    for action in np.random.default_rng(0).integers(2, size=steps).tolist():
        if any(env.step(action)[2:4]):
            env.reset()
    return (time.process_time() - began_s) / steps


def timed_episodes(scenario, reward, policy, episodes):
    """The steps of some episodes, and their time. The actions are chosen beforehand."""
    planner, env = (gym.make(ENTRY.id, scenario=scenario, reward=r) for r in ("accrued", reward))
    rule, rng, plans = tf_gym.load_controller("rule", planner), np.random.default_rng(0), []
    for seed in range(episodes):
        obs, over, actions = planner.reset(seed=seed)[0], False, []
        while not over:
            actions.append(rule.predict(obs)[0] if policy == "rule" else rng.integers([4, 3, 4, 3]))
            obs, _, *ends, _ = planner.step(actions[-1])
            over = any(ends)
        plans.append(actions)
    began_s = time.process_time()
    for seed, actions in enumerate(plans):
        env.reset(seed=seed)
        for action in actions:
            env.step(action)
    return sum(map(len, plans)), time.process_time() - began_s


def table(episodes=8, changes=None):
    """Prints whether the targets hold, and returns the docs' table."""
    cartpole_s, rows = cartpole_step_s(episodes * 10_000), []
    cases = [(preset, preset, None, episodes) for preset in ENTRY.leaderboard.presets]
    cases.append(("queue, ten times the size", "queue", TEN_TIMES, max(1, episodes // 8)))
    episode_s = {}
    for label, preset, size, count in cases:
        scenario = tf_gym.load_scenario(tf_gym.load_scenario(preset, size), changes)
        cells = []
        for reward, policy in ("forecast", "rule"), ("forecast", "random"), ("accrued", "rule"):
            if size and policy == "random":
                cells.append("Not timed: it takes many minutes")
                continue
            steps, used_s = timed_episodes(scenario, reward, policy, count)
            episode_s[label, reward, policy] = used_s / count
            cells.append(f"{1e6 * used_s / steps:,.0f} µs ({cartpole_s * steps / used_s:.3f})")
        rows.append([f"`{preset}`" + label[len(preset) :], f"{steps / count:,.0f}", *cells])
    growth = {
        reward: episode_s[cases[-1][0], reward, "rule"] / episode_s["queue", reward, "rule"]
        for reward in ("accrued", "forecast")
    }
    print(
        f"Targets: a rate of {RATE_TARGET} on queue, and a growth of {GROWTH_TARGET} when accrued"
    )
    header = ["Scenario", "Steps an episode", "`forecast`, `rule`'s actions"]
    header += ["`forecast`, random actions", "`accrued`, `rule`'s actions"]
    return (
        f"{page.table(header, rows)}\n\nA CartPole step took {1e6 * cartpole_s:.1f} µs in the same "
        f"run. Ten times the jobs and GPUs make an episode cost {growth['accrued']:.0f} times as "
        f"much under `accrued`, and {growth['forecast']:.0f} times under `forecast`."
    )
