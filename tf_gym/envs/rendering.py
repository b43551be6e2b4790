"""The render modes, and the text view."""

from itertools import groupby
from string import ascii_letters
from typing import Any

import gymnasium as gym
import numpy as np

from tf_gym.envs.picture import draw_cluster
from tf_gym.envs.simulation import episodes_of
from tf_gym.envs.snapshot import Snapshot, take_snapshot
from tf_gym.telemetry.commands import LAUNCH_RING, POD_GROUP, RACK_GROUP

_BRACKETS = {LAUNCH_RING: (" ", " "), RACK_GROUP: ("[", "]"), POD_GROUP: ("{", "}")}
_LISTED_JOBS = 8
_LISTED_RACKS = 32
_LISTED_NODES = 8
_KEY = (
    "A letter is a GPU of that job, . a free one; [ ] is a rack micro-cluster, { } a pod one. "
    "Uplinks: jobs+other traffic."
)


def render(view: Any, index: int, mode: str) -> np.ndarray | str:
    """Draws environment `index` of a front, as uint8 (height, width, 3) or, for `ansi`, as text."""
    if not episodes_of(view).is_started(index):
        raise gym.error.ResetNeeded("There is nothing to draw yet. Call reset() first.")
    snapshot = take_snapshot(view, index)
    return _as_text(snapshot) if mode == "ansi" else draw_cluster(snapshot)


def _as_text(snapshot: Snapshot) -> str:
    fabric = snapshot.fabric
    ids = (job.job_id for job in snapshot.jobs)
    letters = {-1: "."} | dict(zip(ids, ascii_letters, strict=False))
    shown = np.flatnonzero(fabric.node_rack < _LISTED_RACKS).tolist()
    lines = [snapshot.headline, f"{'':10} uplink    power limit"]
    for pod, pod_nodes in groupby(shown, lambda node: int(fabric.node_pod[node])):
        lines.append(f"pod {pod:<6} {_load(snapshot, fabric.racks + pod)}")
        for rack, rack_nodes in groupby(pod_nodes, lambda node: int(fabric.node_rack[node])):
            nodes = list(rack_nodes)
            power, limit = snapshot.power[nodes].mean(), snapshot.limit[nodes].mean()
            cells = "".join(_node(snapshot, node, letters) for node in nodes[:_LISTED_NODES])
            lines.append(
                f"  rack {rack:<3} {_load(snapshot, rack)}  {power:5.0%} {limit:5.0%} {cells}"
                + _more(len(nodes) - _LISTED_NODES, "nodes")
            )
    lines.append(_more(fabric.racks - _LISTED_RACKS, "racks"))
    listed = snapshot.jobs[:_LISTED_JOBS]
    lines += [f"{letters[job.job_id]}: {snapshot.caption(job)}" for job in listed]
    lines += [_more(len(snapshot.jobs) - _LISTED_JOBS, "jobs"), _KEY]
    return "".join(f"{line.rstrip()}\n" for line in lines if line)


def _node(snapshot: Snapshot, node: int, letters: dict[int, str]) -> str:
    owners = snapshot.owners[node, : snapshot.fabric.node_gpus[node]]
    left, right = _BRACKETS[snapshot.choice[node]]
    return left + "".join(letters.get(owner, "#") for owner in owners) + right


def _load(snapshot: Snapshot, uplink: int) -> str:
    return f"{snapshot.job_load[uplink]:4.0%}+{snapshot.other_load[uplink]:<3.0%}"


def _more(count: int, things: str) -> str:
    return f"({count:,} more {things})" if count > 0 else ""
