"""The scheduler id's speed through `gym.make`, in CPU time, with resets and the twin included."""

import gymnasium as gym
import numpy as np

import tf_gym
from benchmarks import page
from benchmarks.speed.bench import Bench, timer_of
from benchmarks.speed.steps import cartpole
from tf_gym.scheduler_env.entry import ENTRY

# The least rate against CartPole's, and the most growth under "accrued" for ten times the size.
RATE_TARGET, GROWTH_TARGET = 0.03, 15
TEN_TIMES = {"cluster": {"pods": 20}}
COLUMNS = ("forecast", "rule"), ("forecast", "random"), ("accrued", "rule")


def episodes_timer(scenario, reward, policy, episodes):
    """The steps of an episode, and a timer of one. The actions are chosen beforehand."""
    planner, env = (gym.make(ENTRY.id, scenario=scenario, reward=r) for r in ("accrued", reward))
    rule, rng, plans = tf_gym.load_controller("rule", planner), np.random.default_rng(0), []
    for seed in range(episodes):
        obs, over, actions = planner.reset(seed=seed)[0], False, []
        while not over:
            actions.append(rule.predict(obs)[0] if policy == "rule" else rng.integers([4, 3, 4, 3]))
            obs, _, *ends, _ = planner.step(actions[-1])
            over = any(ends)
        plans.append(actions)

    def play():
        for seed, actions in enumerate(plans):
            env.reset(seed=seed)
            for action in actions:
                env.step(action)

    return sum(map(len, plans)) / episodes, lambda clock: timer_of(play)(clock) / episodes


def table(episodes=8, changes=None):
    """Prints the targets, and returns the docs' table."""
    bench = Bench(tiny=episodes == 1, cpu=True)
    cases = [(preset, preset, None, episodes) for preset in ENTRY.leaderboard.presets]
    cases.append(("queue, ten times the size", "queue", TEN_TIMES, max(1, episodes // 8)))
    steps, timers = {}, {}
    for label, preset, size, count in cases:
        scenario = tf_gym.load_scenario(tf_gym.load_scenario(preset, size), changes)
        for column in COLUMNS:
            if not (size and "random" in column):
                key = label, *column
                steps[key], timers[key] = episodes_timer(scenario, *column, count)
    cartpole_s, *times_s = bench.seconds(cartpole(bench), *timers.values(), rounds=3)
    episode_s, rows = dict(zip(timers, times_s, strict=True)), []
    for label, preset, _, _ in cases:
        rows.append([f"`{preset}`" + label[len(preset) :], f"{steps[label, *COLUMNS[0]]:,.0f}"])
        for key in ((label, *column) for column in COLUMNS):
            step_s = episode_s[key] / steps[key] if key in steps else 0
            cell = step_s and f"{1e6 * step_s:,.0f} µs ({cartpole_s / step_s:.3f})"
            rows[-1].append(cell or "Not timed: it takes many minutes")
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
