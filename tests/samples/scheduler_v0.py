"""Whole episodes of ThunderfieldScheduler-v0 under random actions, through public names only.

python -m tests.samples.scheduler_v0    only with the package of the release that fixed it
"""

import json

import gymnasium as gym
import numpy as np

import tf_gym
from tests.samples import v0

RECORDING = v0.SAMPLES / "scheduler-v0-episodes.json"
_DAY = {"workload": {"days": 1}}
# Each case is a preset, changes to it, and a reward.
CASES = {
    "queue": ("queue", _DAY, "forecast"),
    "queue-llm": ("queue-llm", _DAY, "accrued"),
    "queue-capped": ("queue-capped", _DAY, "forecast"),
    "pausing": (
        "queue-capped",
        _DAY | {"power": {"feed": {"cut_chance": 1, "cut_high": 0.7}}},
        None,
    ),
    "trace": (
        "small",
        {"workload": {"trace": str(v0.SAMPLES / "v0-trace.csv"), "days": 0.01}},
        None,
    ),
}


def summary(case):
    """An episode in about a hundred numbers. Uneven weights make a value's place count too."""
    preset, changes, reward = CASES[case]
    scenario = tf_gym.load_scenario(preset, changes)
    env = gym.make("ThunderfieldScheduler-v0", scenario=scenario, reward=reward)
    observations, rewards, info = [env.reset(options={"episode": 1})[0]], [], {}
    random = np.random.default_rng(0)
    while not info:
        obs, paid, _, _, info = env.step(random.integers([4, 3, 4, 3]))
        observations.append(obs)
        rewards.append(paid)
    weights = 1 + np.sin(np.arange(len(observations)) ** 2.0) / 2
    return {
        "features": (weights @ np.abs(observations)).tolist(),
        "rewards": [part.sum() for part in np.array_split(weights[1:] * rewards, 8)],
        "end_s": [sum(job.end_s for job in env.unwrapped.jobs())],
    } | {key: [value] for key, value in info.items()}


if __name__ == "__main__":
    lines = (f'"{case}": {json.dumps(summary(case))}' for case in CASES)
    RECORDING.write_text("{\n" + ",\n".join(lines) + "\n}\n")
