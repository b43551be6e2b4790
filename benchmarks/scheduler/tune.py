"""Tunes `rule`'s constants on the three presets' `train` episodes, and prints them.

python -m benchmarks.scheduler.tune

It is an evolution strategy. Each generation meets new episodes, the same for all its candidates,
so that the constants cannot fit any episode's luck.
"""

import argparse
import math
import sys

import numpy as np

from tf_gym import load_scenario
from tf_gym.scheduler_env.entry import ENTRY
from tf_gym.scheduler_env.episodes import Episodes
from tf_gym.scheduler_env.features import FEATURES
from tf_gym.scheduler_env.rule import Constants
from tf_gym.scheduler_env.search import AS_RULE, roll_out
from tf_gym.scheduler_env.state import new_episode

# Set by hand, from what each feature means.
START = Constants(0.5, 0, -0.3, 0.6, 1.3, 0.3, 0, -0.5, 0, 1.5, 1, 0, 0, 0, 0, 0)
_FIRST_SPREAD, _LAST_SPREAD = 0.5, 0.15


def cost(constants, batches):
    """The mean over the presets of the logarithm of the pooled EDP."""
    logs, obs = [], np.empty(len(FEATURES), np.float32)
    for buffers in batches:
        ends = []
        for buffer in buffers:
            ends.append(roll_out(buffer.copy(), AS_RULE, constants, math.inf, obs))
        logs.append(np.log(np.sum(ends, axis=0)).sum())
    return np.mean(logs)


def tune(generations, pairs, episodes, changes):
    """The mean of the search's distribution, averaged over its last third."""
    rng, mean, means = np.random.default_rng(0), np.array(START, float), []
    scenarios = [load_scenario(preset, changes) for preset in ENTRY.leaderboard.presets]
    pools = [Episodes(scenario, "train") for scenario in scenarios]
    weights = np.log(pairs + 0.5) - np.log(np.arange(pairs) + 1)
    for generation, spread in enumerate(np.geomspace(_FIRST_SPREAD, _LAST_SPREAD, generations)):
        numbers = range(generation * episodes, (generation + 1) * episodes)
        drawn = [[pool.draw(number) for number in numbers] for pool in pools]
        batches = [[new_episode(one.setup, one.seed) for one in batch] for batch in drawn]
        noise = spread * rng.standard_normal((pairs, len(mean)))
        tried = mean + np.r_[noise, -noise]
        costs = np.array([cost(Constants(*one.tolist()), batches) for one in tried])
        gain = np.exp(costs.mean() - cost(Constants(*map(float, START)), batches))
        print(f"generation {generation}: {gain:.3f} of the start's EDP", file=sys.stderr)
        mean = np.average(tried[np.argsort(costs)[:pairs]], axis=0, weights=weights)
        means.append(mean)
    return Constants(*np.mean(means[2 * generations // 3 :], axis=0).round(2).tolist())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--generations", type=int, default=90)
    parser.add_argument("--pairs", type=int, default=12, help="of candidates in a generation")
    parser.add_argument("--episodes", type=int, default=8, help="of each preset in a generation")
    parser.add_argument("--days", type=float, default=3.0, help="of arrivals in an episode")
    args = parser.parse_args()
    print(tune(args.generations, args.pairs, args.episodes, {"workload": {"days": args.days}}))


if __name__ == "__main__":
    main()
