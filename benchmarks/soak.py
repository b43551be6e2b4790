"""Random and extreme actions on every preset: no NaN, nothing out of bounds, no hang, no leak.

    NUMBA_BOUNDSCHECK=1 python -m benchmarks.soak [--steps 1000000] [--seed 0]

Exits 1 if anything is wrong.
"""

import argparse
import faulthandler
import math
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil

from tf_gym import Scenario, load_scenario
from tf_gym.scenario.loading import preset_names
from tf_gym.scheduling.pools import episode_pool

PLACEMENTS = ("tiresias", "hived")
MAX_GROWTH_MIB = 8.0
HANG_S = 600
LARGEST = np.finfo(np.float32).max
EXTREMES = np.float32([-LARGEST, -1, -1e-45, -0.0, 1e-45, 1 - 1e-7, 1, LARGEST])
# What no preset turns on, with jobs that come and go within seconds.
ROUGH = {
    "cluster": {"racks": [{"nodes": 1 + rack % 4, "pod": rack % 3} for rack in range(7)]},
    "workload": {"median_duration_s": 20, "duration_sigma": 1, "rank_order": "shuffled"},
    "control": {"stack": 1, "max_group_nodes": 3, "build_s": 0, "balance_batches": True},
    "disturbances": {
        "traffic": {"share": 0.5, "mean_s": 1, "low": 0, "high": 0.99},
        "stragglers": {"share": 0.5, "mean_s": 1, "low": 0, "high": 0.99},
        "gpu_spread": 0.25,
        "compute_jitter": 0.25,
        "sensor_noise": 0.25,
    },
}


class Outcome(NamedTuple):
    """One scenario under one placement. Memory growth leaves out the first episode."""

    steps: int
    growth_mib: float
    faults: set[str]


def scenarios() -> dict[str, Scenario]:
    """Every preset, and a rough scenario."""
    return {name: load_scenario(name) for name in preset_names()} | {"rough": load_scenario(ROUGH)}


def draw_actions(rng: np.random.Generator, steps: int, size: int) -> Iterator[np.ndarray]:
    """Stretches of noise, of extreme values, and of one action held or negated in turn."""
    while steps:
        count = min(steps, int(rng.integers(1, 48)))
        steps -= count
        kind = rng.integers(5)
        if kind == 0:
            yield from 3 * rng.random((count, size), np.float32) - np.float32(1.5)
        elif kind == 1:
            yield from rng.choice(EXTREMES, (count, size))
        else:
            # The same four values for every node, or each its own.
            action = np.resize(rng.choice(EXTREMES, rng.choice([4, size])), size)
            yield from (-action if kind == 2 and step % 2 else action for step in range(count))


def episode_faults(env: Any, episode: int, rng: np.random.Generator) -> set[str]:
    """Plays an episode and says what was wrong with it."""
    obs, info = env.reset(options={"episode": episode})
    lowest, highest, rewards, infos = obs.copy(), obs.copy(), [], [list(info.values())]
    for action in draw_actions(rng, env.scenario.control.episode_steps, env.action_space.shape[0]):
        obs, reward, _, _, info = env.step(action)
        # Both carry a NaN along.
        np.minimum(lowest, obs, out=lowest)
        np.maximum(highest, obs, out=highest)
        rewards.append(reward)
        infos.append(list(info.values()))
    checks = {
        "observation": lowest in env.observation_space and highest in env.observation_space,
        "reward": all(-10 <= reward < 0 for reward in rewards),
        "info": np.isfinite(infos).all() and np.min(infos) >= 0,
    }
    return {f"{name} out of bounds in episode {episode}" for name, ok in checks.items() if not ok}


def soak(scenario: Scenario, placement: str, steps: int, seed: int = 0) -> Outcome:
    """Plays whole episodes, two at least, until `steps` actions have been taken."""
    length = min(scenario.control.episode_steps, math.ceil(steps / 2))
    episodes = max(2, math.ceil(steps / length))
    scenario = load_scenario(scenario, {"control": {"episode_steps": length}})
    env = gym.make("Thunderfield-v0", scenario=scenario, placement=placement).unwrapped
    # A pool keeps each history that it builds. That is bounded, so it is done before measuring.
    pool = episode_pool(scenario, placement, "train")
    histories = min(pool.histories, math.ceil(episodes / 8))
    for history in range(histories):
        pool.window(history)
    rng, process = np.random.default_rng(seed), psutil.Process()
    faults: set[str] = set()
    resident_mib = []
    for count in range(episodes):
        episode = count % histories + pool.histories * int(rng.integers(2**40))
        faults |= episode_faults(env, episode, rng)
        resident_mib.append(process.memory_info().rss / 2**20)
    growth_mib = resident_mib[-1] - resident_mib[0]
    if growth_mib > MAX_GROWTH_MIB:
        faults.add("memory grew")
    return Outcome(episodes * length, growth_mib, faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000, help="actions in all")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    cases = scenarios()
    # A step's cost grows faster than the number of nodes, so large clusters get few steps.
    weights = {name: scenario.cluster.nodes**-1.25 for name, scenario in cases.items()}
    whole = len(PLACEMENTS) * sum(weights.values())
    outcomes = []
    print(f"{'scenario':14}{'placement':10}{'steps':>9}{'growth MiB':>12}  faults")
    for name, scenario in cases.items():
        for placement in PLACEMENTS:
            # A kernel that spins cannot be interrupted from Python.
            faulthandler.dump_traceback_later(HANG_S * max(1, args.steps / 1e6), exit=True)
            steps = math.ceil(args.steps * weights[name] / whole)
            outcome = soak(scenario, placement, steps, args.seed)
            outcomes.append(outcome)
            faults = "; ".join(sorted(outcome.faults)[:3]) or "none"
            print(
                f"{name:14}{placement:10}{outcome.steps:9,}{outcome.growth_mib:12.1f}  {faults}",
                flush=True,
            )
    print(
        f"{sum(outcome.steps for outcome in outcomes):,} steps in {time.process_time():.0f} CPU-s"
    )
    sys.exit(any(outcome.faults for outcome in outcomes))


if __name__ == "__main__":
    main()
