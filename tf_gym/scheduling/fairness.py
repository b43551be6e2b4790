"""How evenly a history shared the cluster among tenants.

Each type of GPU is a resource. A tenant's dominant share is the largest share that it holds of any.
"""

import numpy as np

from tf_gym.cluster.fabric import Fabric
from tf_gym.scheduling.quotas import number_tenants
from tf_gym.scheduling.timeline import History

MOMENTS = 256


def dominant_share_fairness(history: History, fabric: Fabric, stand_ins: int) -> float:
    """Jain's index of the dominant shares of competing tenants, averaged over time: 1 is even.

    A tenant competes if it has a job waiting, or holds more than one that has. Moments at which no
    job waits count as 1, since every tenant then has all that it asked for.

    Args:
        history: Every run of every job.
        fabric: The cluster.
        stand_ins: How many tenants the jobs without one are dealt to.
    """
    job, start_s, stop_s = history.timeline
    tenant = number_tenants(history.jobs, stand_ins)
    end_s = np.zeros(len(tenant))
    np.maximum.at(end_s, job, stop_s)
    moments_s = (np.arange(MOMENTS) + 0.5) / MOMENTS * end_s.max()

    def by_moment(owner: np.ndarray, span_s: tuple, amounts: np.ndarray) -> np.ndarray:
        """Each tenant's sum of the amounts in force at each moment, (moments, tenants, kinds)."""
        changes = np.zeros((MOMENTS + 1, tenant.max() + 1, amounts.shape[1]))
        for sign, time_s in zip((1, -1), span_s, strict=True):
            np.add.at(changes, (np.searchsorted(moments_s, time_s), owner), sign * amounts)
        return changes.cumsum(axis=0)[:-1]

    gpus = np.add.reduceat(gpus_by_type(history.pieces, fabric), history.first_piece[:-1])
    share = (by_moment(tenant[job], (start_s, stop_s), gpus) / capacity_by_type(fabric)).max(axis=2)
    present = by_moment(tenant, (history.jobs["submit_s"], end_s), np.ones((len(tenant), 1)))
    waiting = (present > by_moment(tenant[job], (start_s, stop_s), np.ones((len(job), 1))))[..., 0]
    competing = waiting | (share > np.where(waiting, share, np.inf).min(axis=1, keepdims=True))
    share *= competing
    spread = competing.sum(axis=1) * (share**2).sum(axis=1)
    index = np.divide(share.sum(axis=1) ** 2, spread, out=np.ones(MOMENTS), where=spread > 0)
    return float(index.mean())


def capacity_by_type(fabric: Fabric) -> np.ndarray:
    """The cluster's GPUs, (types,)."""
    return np.bincount(fabric.node_gpu_type, fabric.node_gpus)


def gpus_by_type(pieces: np.ndarray, fabric: Fabric) -> np.ndarray:
    """Each piece's GPUs, (pieces, types)."""
    kinds = np.eye(len(fabric.gpu_types))[fabric.node_gpu_type[pieces["node"]]]
    return kinds * np.bitwise_count(pieces["mask"])[:, None]
