"""What the generated histories are like, what they cost, and the burst share that set their mix.

Run: python -m benchmarks.histories
"""

import time

import numpy as np

from tf_gym.envs.simulation import episodes_of
from tf_gym.envs.single import ThunderfieldEnv
from tf_gym.scenario.loading import load_scenario
from tf_gym.scheduling.pools import episode_pool

EPISODES = 1024
MOST_HISTORIES = {"default": 256, "hyperscale": 4}


def describe(preset: str, placement: str, most_histories: int) -> str:
    """A table row: how full and how fragmented episodes start, and the cost of a history."""
    scenario = load_scenario(preset)
    pool = episode_pool(scenario, placement, "train")
    histories = min(pool.histories, most_histories)
    began_s = time.process_time()
    windows = [
        pool.window(history + pool.histories * moment)
        for history in range(histories)
        for moment in range(8)
    ]
    cost_ms = 1e3 * (time.process_time() - began_s) / histories
    runs = np.concatenate([window.runs[window.runs["start_s"] <= 0] for window in windows])
    busy = runs["gpus"].sum() / len(windows) / scenario.cluster.gpus
    nodes = runs["pieces"][runs["gpus"] == 32].mean()
    return f"| `{preset}` | `{placement}` | {busy:.0%} | {nodes:.1f} | {cost_ms:.0f} ms |"


def burst_share() -> float:
    """Static Tiresias's, pooled over the first episodes of `default`'s train split."""
    env = ThunderfieldEnv()
    action, waited_gpu_s, held_gpu_s = env.noop_action(), 0.0, 0.0
    for episode in range(EPISODES):
        env.reset(seed=episode, options={"episode": episode})
        while not env.step(action)[3]:
            pass
        sums = episodes_of(env).board(0)["episode"]
        waited_gpu_s += sums["waited_gpu_s"]
        held_gpu_s += sums["held_gpu_s"]
    return waited_gpu_s / held_gpu_s


def main() -> None:
    """Prints the table, then the burst share."""
    episode_pool(load_scenario("small"), "hived", "train").window(0)  # loads the kernels
    for preset, most_histories in MOST_HISTORIES.items():
        for placement in ("tiresias", "hived"):
            print(describe(preset, placement, most_histories), flush=True)
    print(f"burst share over {EPISODES} episodes: {burst_share():.3f}")


if __name__ == "__main__":
    main()
