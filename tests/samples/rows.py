"""Records the values of `observations="rows"`, which stored networks read.

python -m tests.samples.rows
"""

from pathlib import Path

import gymnasium as gym
import numpy as np

RECORDING = Path(__file__).with_name("rows.txt")
IDS = "Thunderfield-v0", "ThunderfieldSite-v0"


def column_sums(env_id):
    """Each column's sum over some short episodes, with a weight for each node and step."""
    envs = gym.make_vec(env_id, 8, scenario="default", placement="tiresias", observations="rows")
    rows = [envs.reset(options={"episode": range(8)})[0]]
    for step in range(5):
        actions = np.sin((step + np.arange(8 * 32 * 4.0)) ** 2).reshape(8, 32, 4)
        # One traffic class throughout.
        spare = envs.single_action_space.shape[0] // 32 - 4
        rows.append(envs.step(np.pad(actions, ((0, 0), (0, 0), (0, spare))).reshape(8, -1))[0])
    nodes = np.reshape(rows, (-1, rows[0].shape[-1]))
    return (1 + np.sin(np.arange(len(nodes)))) @ nodes / len(nodes)


if __name__ == "__main__":
    import tf_gym  # noqa: F401

    lines = (" ".join(f"{value:.5f}" for value in column_sums(env_id)) for env_id in IDS)
    RECORDING.write_text("\n".join(lines) + "\n")
