"""Dividing a cluster into HiveD's virtual clusters, each of which holds its own largest job."""

from typing import NamedTuple

import numpy as np

from tf_gym.cluster.fabric import Fabric


class Quotas(NamedTuple):
    """The virtual cluster that owns each job, (jobs,), and each node, (nodes,)."""

    job_owner: np.ndarray
    node_owner: np.ndarray


def divide(jobs: np.ndarray, fabric: Fabric, most: int) -> Quotas:
    """Makes as many virtual clusters as fit, up to `most`, in proportion to their GPU time.

    Tenants share a virtual cluster if there are too few. Jobs without a tenant are dealt in turn
    to `most` stand-ins. Quotas are whole racks if that works, and otherwise whole nodes.
    """
    tenant = number_tenants(jobs, most)
    gpu_s = jobs["gpus"] * jobs["duration_s"]
    for count in range(min(most, tenant.max() + 1, fabric.nodes), 1, -1):
        owner = _balance(np.bincount(tenant, gpu_s), count)[tenant]
        largest = np.zeros(count)
        np.maximum.at(largest, owner, jobs["gpus"])
        for unit in (fabric.node_rack, np.arange(fabric.nodes)):
            sizes = np.bincount(unit, fabric.node_gpus)
            floors = np.ceil(largest / sizes.min()) * sizes.min()
            if floors.sum() > fabric.gpus:
                continue
            unit_owner = _cut(sizes, _targets(np.bincount(owner, gpu_s), floors, fabric.gpus))
            if (np.bincount(unit_owner[unit], fabric.node_gpus, count) >= largest).all():
                return Quotas(owner, unit_owner[unit])
    return Quotas(np.zeros(len(jobs), int), np.zeros(fabric.nodes, int))


def number_tenants(jobs: np.ndarray, stand_ins: int) -> np.ndarray:
    """Each job's tenant, numbered from 0. Jobs without one are dealt in turn to stand-ins."""
    named = np.where(jobs["tenant"] < 0, -1 - jobs["job_id"] % stand_ins, jobs["tenant"])
    return np.unique(named, return_inverse=True)[1]


def _balance(gpu_s: np.ndarray, count: int) -> np.ndarray:
    """Puts each tenant, heaviest first, in the lightest of `count` groups."""
    group, weight = np.empty(len(gpu_s), int), np.zeros(count)
    for tenant in np.argsort(-gpu_s, kind="stable"):
        group[tenant] = weight.argmin()
        weight[group[tenant]] += gpu_s[tenant]
    return group


def _targets(gpu_s: np.ndarray, floors: np.ndarray, gpus: int) -> np.ndarray:
    """Shares `gpus` in proportion to `gpu_s`, raising any share that is below its floor."""
    raised = np.zeros(len(floors), bool)
    while not raised.all():
        fair = gpu_s * (gpus - floors[raised].sum()) / gpu_s[~raised].sum()
        if (fair >= floors)[~raised].all():
            return np.where(raised, floors, fair)
        raised |= fair < floors
    return floors


def _cut(sizes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Lays the targets end to end, largest first, and gives each unit to the one at its middle."""
    order = np.argsort(-targets, kind="stable")
    return order[np.searchsorted(np.cumsum(targets[order])[:-1], np.cumsum(sizes) - sizes / 2)]
