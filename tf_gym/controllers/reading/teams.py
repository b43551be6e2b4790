"""Teams: the nodes that one job leads.

They report the same job timers, so they can be found in the observation itself.
"""

import numpy as np

from tf_gym.envs.observation import JOB_SIZE, SYNC
from tf_gym.support.jit import inline


def team_keys(newest: np.ndarray) -> np.ndarray:
    """A number that only a team's nodes share, from (..., nodes, F) to (..., nodes)."""
    size = newest[..., JOB_SIZE]
    alone = -1.0 - np.arange(size.shape[-1])
    return np.where(size > 0, newest[..., SYNC] + np.float64(8) * size, alone)


@inline
def run_end(members: np.ndarray, first: int, keys: np.ndarray) -> int:
    """Where the run of nodes with the same key, from position `first` in `members`, ends."""
    end = first + 1
    while end < len(members) and keys[members[end]] == keys[members[first]]:
        end += 1
    return end


@inline
def job_nodes(node: np.ndarray) -> float:
    """How many nodes a node's lead job has, including those that other jobs lead."""
    return 1.0 / max(1e-3, 1.0 - node[JOB_SIZE]) ** 2
