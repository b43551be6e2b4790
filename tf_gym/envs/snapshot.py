"""What pictures show of a cluster: its state at the end of a step, as plain arrays."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tf_gym.cluster.fabric import Fabric, build_fabric
from tf_gym.envs.simulation import RunningJob, episodes_of
from tf_gym.support.records import Table, with_attributes
from tf_gym.tasks.scoreboard import Scoreboard, edp_ratio_of
from tf_gym.tasks.site.features import lag
from tf_gym.telemetry.commands import LAUNCH_RING, POD_GROUP, RACK_GROUP
from tf_gym.telemetry.readings import JobReading, SlotReading, Telemetry

# One colour for each kind of micro-cluster, in every picture.
CHOICE_COLOURS = {RACK_GROUP: "#1f6fb4", POD_GROUP: "#e8871a"}


class Standing(NamedTuple):
    """A job's traffic class, by its weight, and its lag behind its twin."""

    weight: int
    lag: float
    over_budget: bool


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One environment's controlled cluster. Power and loads are the last step's sensor readings.

    Attributes:
        fabric: Its racks and pods.
        step: Steps taken in this episode.
        episode_edp_ratio: The score so far.
        jobs: The running jobs, largest first.
        job_groups: How many groups each job's all-reduce has, by job id. One is the flat ring.
        owners: The id of the job on each GPU, or −1, (nodes, GPUs a node).
        choice: `RACK_GROUP` or `POD_GROUP` where a node's lead job is split and the node is in
            such a micro-cluster, otherwise `LAUNCH_RING`, (nodes,).
        power: Each node's GPU power over their default limit, (nodes,).
        limit: Each node's power limit over the default, (nodes,).
        gpu_power_w: All GPUs' power.
        job_load: Jobs' share of each rack's uplink, then of each pod's, (racks + pods,).
        other_load: Other traffic's share, likewise.
        site: The site's draw and cap in words, if the task has them.
        standings: Likewise each job's, by job id.
    """

    fabric: Fabric
    step: int
    episode_edp_ratio: float
    jobs: list[RunningJob]
    job_groups: dict[int, int]
    owners: np.ndarray
    choice: np.ndarray
    power: np.ndarray
    limit: np.ndarray
    gpu_power_w: float
    job_load: np.ndarray
    other_load: np.ndarray
    site: str
    standings: dict[int, Standing]

    @property
    def headline(self) -> str:
        """The cluster in one line."""
        power = self.site or f"GPU power {self.gpu_power_w / 1000:,.1f} kW"
        return (
            f"step {self.step}   {len(self.jobs):,} jobs on {(self.owners >= 0).sum():,} of "
            f"{self.fabric.gpus:,} GPUs   {power}   "
            f"EDP so far {self.episode_edp_ratio:.3f}"
        )

    def caption(self, job: RunningJob) -> str:
        """A job in a few words."""
        groups = self.job_groups[job.job_id]
        note = f", {groups} groups" if groups > 1 else ""
        if standing := self.standings.get(job.job_id):
            note += f", class {standing.weight}, lag {standing.lag:+z.0%}"
        return f"{job.job_id} {job.model}, {job.gpus} GPU{'s' * (job.gpus > 1)}{note}"


def take_snapshot(view: Any, index: int = 0) -> Snapshot:
    """Reads a single environment, or environment `index` of a batch."""
    batch = episodes_of(view)
    t, board = Telemetry(batch.telemetry(index)), batch.board(index)
    fabric = build_fabric(batch.source(index).scenario.cluster)
    node, slots, uplinks = t.node, t.slot[: t.head["slots"]], t.link[fabric.nodes :]
    groups = _count_groups(fabric, slots)
    slot_choice = np.where(groups[slots["job"]] > 1, slots["choice"], LAUNCH_RING)
    led = node["lead_slot"] >= 0
    choice = np.full(fabric.nodes, LAUNCH_RING)
    choice[led] = slot_choice[node["lead_slot"][led]]
    entry = view.description.entry
    has_classes = "traffic_class" in entry.levers
    return Snapshot(
        fabric=fabric,
        step=int(board["steps"]),
        episode_edp_ratio=edp_ratio_of(board["episode"]),
        jobs=sorted(view.jobs(index), key=lambda job: (-job.gpus, job.job_id)),
        job_groups=dict(zip(t.job["job_id"][: len(groups)].tolist(), groups.tolist(), strict=True)),
        owners=view.gpu_owners(index),
        choice=choice,
        power=node["power_share"].copy(),
        limit=node["limit_w"] / node["default_w"],
        gpu_power_w=float((node["power_share"] * node["gpus"] * node["default_w"]).sum()),
        job_load=uplinks["job_load"].copy(),
        other_load=uplinks["other_load"].copy(),
        site=_site_words(t, board) if entry.takes_cap else "",
        standings={
            int(job["job_id"]): _standing(job, board) for job in t.job[: len(groups) * has_classes]
        },
    )


def _site_words(t: Telemetry, board: Scoreboard) -> str:
    """The last step's draw beside that step's own cap, and then any other that is known to come."""
    last_w, known_w = board["site_cap_w"], (t.head["cap_w"], t.head["next_cap_w"])
    cap = f", cap {last_w / 1000:,.0f} kW" if last_w < t.head["largest_w"] else ""
    coming = [f", next cap {cap_w / 1000:,.0f} kW" for cap_w in known_w if cap_w != last_w]
    return f"site {board['site_power_w'] / 1000:,.0f} kW{cap}{coming[0] if coming else ''}"


def _standing(job: JobReading, board: Scoreboard) -> Standing:
    behind = float(lag(with_attributes(job)))
    return Standing(int(job["weight"]), behind, bool(1 + behind > board["max_slowdown"]))


def _count_groups(fabric: Fabric, slots: Table[SlotReading]) -> np.ndarray:
    """Each job's groups in force."""
    choice, nodes = slots["choice"], slots["node"]
    place = (choice == RACK_GROUP) * fabric.node_rack[nodes] + (
        choice == POD_GROUP
    ) * fabric.node_pod[nodes]
    return np.bincount(np.unique(np.column_stack([slots["job"], choice, place]), axis=0)[:, 0])
