"""Random and extreme actions on every preset, id and engine: no NaN, nothing out of bounds, no draw
over the cap, no hang and no leak.

    NUMBA_BOUNDSCHECK=1 python -m benchmarks.soak [--steps 1000000] [--seed 0]

Exits 1 if anything is wrong.
"""

import argparse
import faulthandler
import itertools
import math
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil

from tf_gym import Scenario, load_scenario
from tf_gym.ids.registry import entry_of
from tf_gym.scenario.loading import preset_names
from tf_gym.scheduling.pools import episode_pool

V0, SITE = "Thunderfield-v0", "ThunderfieldSite-v0"
PLACEMENTS = {V0: ("tiresias", "hived", "compacting"), SITE: ("whole-nodes", "compacting")}
ENGINES = ("exact", "averaged")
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
    "scheduling": {"move_stall_s": 0.5},
}
# A cap that moves inside steps without notice, and is often too low for the jobs that arrive.
ROUGH_CAP = {
    "power": {"site_cap": {"low": 0.6, "high": 1.1, "mean_s": 2, "notice_s": 0}},
    "control": {"step_s": 0.7},
}


class Outcome(NamedTuple):
    """One scenario under one placement. Memory growth leaves out the first episode."""

    steps: int
    growth_mib: float
    faults: set[str]


def scenarios(env_id: str = V0) -> dict[str, Scenario]:
    """Every preset that an id takes, and rough scenarios."""
    found = {name: load_scenario(name) for name in preset_names()}
    # Only whole schedules can hold a feed.
    found = {name: scenario for name, scenario in found.items() if not scenario.power.feed}
    found |= {"rough": load_scenario(ROUGH), "rough, capped": load_scenario(ROUGH, ROUGH_CAP)}
    takes_cap = entry_of(env_id).takes_cap
    return {name: one for name, one in found.items() if takes_cap or not one.power.site_cap}


def draw_actions(
    rng: np.random.Generator, steps: int, nodes: int, width: int
) -> Iterator[np.ndarray]:
    """Stretches of noise, of extreme values, and of one action held or negated in turn."""
    size = nodes * width
    while steps:
        count = min(steps, int(rng.integers(1, 48)))
        steps -= count
        kind = rng.integers(5)
        if kind == 0:
            yield from 3 * rng.random((count, size), np.float32) - np.float32(1.5)
        elif kind == 1:
            yield from rng.choice(EXTREMES, (count, size))
        else:
            # The same values for every node, or each its own.
            action = np.resize(rng.choice(EXTREMES, rng.choice([width, size])), size)
            yield from (-action if kind == 2 and step % 2 else action for step in range(count))


def episode_faults(env: Any, episode: int, rng: np.random.Generator) -> set[str]:
    """Plays an episode and says what was wrong with it."""
    obs, info = env.reset(options={"episode": episode})
    lowest, highest, rewards, infos = obs.copy(), obs.copy(), [], [list(info.values())]
    steps, width = env.scenario.control.episode_steps, env.action_space.shape[0] // env.num_nodes
    for action in draw_actions(rng, steps, env.num_nodes, width):
        obs, reward, _, _, info = env.step(action)
        # Both carry a NaN along.
        np.minimum(lowest, obs, out=lowest)
        np.maximum(highest, obs, out=highest)
        rewards.append(reward)
        infos.append(list(info.values()))
    told = dict(zip(info, np.transpose(infos), strict=True))
    if "site_cap_w" in told:
        # This id's reward is additive, which has no bounds but an exact sum.
        sound = math.isclose(sum(rewards), -steps * info["episode_edp_ratio"])
    else:
        sound = all(-10 <= reward < 0 for reward in rewards)
    checks = {
        "observation": lowest in env.observation_space and highest in env.observation_space,
        "reward": sound,
        "draw": np.all(told.get("site_power_w", 0) <= told.get("site_cap_w", 0)),
        "info": np.isfinite(infos).all() and np.min(infos) >= 0,
    }
    return {f"{name} out of bounds in episode {episode}" for name, ok in checks.items() if not ok}


def soak(
    scenario: Scenario,
    placement: str,
    steps: int,
    seed: int = 0,
    env_id: str = V0,
    engine: str = "exact",
) -> Outcome:
    """Plays whole episodes, two at least, until `steps` actions have been taken."""
    length = min(scenario.control.episode_steps, math.ceil(steps / 2))
    episodes = max(2, math.ceil(steps / length))
    scenario = load_scenario(scenario, {"control": {"episode_steps": length}})
    env = gym.make(env_id, scenario=scenario, placement=placement, engine=engine).unwrapped
    # A pool keeps each history that it builds. That is bounded, so it is done before measuring.
    pool = episode_pool(env.scenario, placement, "train")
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
    parser.add_argument("--only", nargs="+", choices=scenarios(SITE), help="scenarios to play")
    args = parser.parse_args()
    cases = [
        (env_id, name, scenario, placement, engine)
        for env_id in PLACEMENTS
        for name, scenario in scenarios(env_id).items()
        for placement, engine in itertools.product(PLACEMENTS[env_id], ENGINES)
        if name in (args.only or [name])
    ]
    # A step's cost grows faster than the number of nodes, so large clusters get few steps.
    weights = [scenario.cluster.nodes**-1.25 for _, _, scenario, _, _ in cases]
    outcomes = []
    line = "{:21}{:15}{:13}{:9}{:>9}{:>12}  {}".format
    print(line("id", "scenario", "placement", "engine", "steps", "growth MiB", "faults"))
    for (env_id, name, scenario, placement, engine), weight in zip(cases, weights, strict=True):
        # A kernel that spins cannot be interrupted from Python.
        faulthandler.dump_traceback_later(HANG_S * max(1, args.steps / 1e6), exit=True)
        steps = math.ceil(args.steps * weight / sum(weights))
        outcome = soak(scenario, placement, steps, args.seed, env_id, engine)
        outcomes.append(outcome)
        figures = f"{outcome.steps:,}", f"{outcome.growth_mib:.1f}"
        faults = "; ".join(sorted(outcome.faults)[:3]) or "none"
        print(line(env_id, name, placement, engine, *figures, faults), flush=True)
    faulthandler.cancel_dump_traceback_later()
    print(
        f"{sum(outcome.steps for outcome in outcomes):,} steps in {time.process_time():.0f} CPU-s"
    )
    sys.exit(any(outcome.faults for outcome in outcomes))


if __name__ == "__main__":
    main()
