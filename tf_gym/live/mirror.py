"""A real cluster in the simulator's records, so that the same sensors write its Telemetry.

No time passes here. The simulator lends its routing, which says how much of an uplink's traffic is
each job's, and its rules for following Commands.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np

from tf_gym.compiled.jit import kernel
from tf_gym.live.survey import SlotTarget, Survey, Targets
from tf_gym.live.traffic import Traffic
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim import sensors
from tf_gym.sim.build import empty_world
from tf_gym.sim.collectives import route
from tf_gym.sim.control import follow
from tf_gym.sim.groupings import partition
from tf_gym.sim.indexing import relink, restart
from tf_gym.sim.launching import add_job
from tf_gym.sim.simulator import hand_placed, read_sensors
from tf_gym.sim.state import World
from tf_gym.sim.timing import bucket_count
from tf_gym.support.errors import InputError
from tf_gym.telemetry.commands import Commands
from tf_gym.telemetry.readings import Telemetry

# Its power stands in where a GPU gives no reading. Nothing else of it is used.
_STAND_IN_MODEL = "resnet50"


class Mirror:
    """Turns surveys into Telemetry, and Commands into targets.

    Args:
        scenario: Describes the cluster.
        warn: Is told of readings that cannot be used.

    Attributes:
        telemetry: The buffer that `read` fills.
    """

    def __init__(self, scenario: Scenario, warn: Callable[[str], None] = lambda _: None) -> None:
        if scenario.power.site_cap or scenario.power.feed:
            raise InputError(
                "The live loop cannot hold a site's cap. Remove power.site_cap or power.feed."
            )
        calm = {"sensor_noise": 0, "gpu_spread": 0, "stragglers": {"share": 0}}
        blank = empty_world(load_scenario(scenario, {"disturbances": calm}))
        self._blank, self._buffer = World(blank), blank.copy()
        self._world, self._step_s = World(self._buffer), scenario.control.step_s
        self._traffic, self._fixed = Traffic(warn), set[int]()
        self.telemetry = sensors.blank_messages(self._buffer)["telemetry"]

    def read(self, survey: Survey) -> np.ndarray:
        """The Telemetry of a survey."""
        self._check(survey)
        self._lay_out(survey)
        self._count_compute(survey)
        self._traffic.count(self._world, survey, self._step_s)
        self._fixed = {job.launch for job in survey.jobs if not job.can_regroup}
        read_sensors(self._buffer, self.telemetry)
        nodes = Telemetry(self.telemetry).node
        for node in survey.nodes:
            # The whole node's reading includes GPUs that no attached job holds.
            if node.power_w is not None:
                nodes["power_share"][node.node] = node.power_w / nodes["default_w"][node.node]
        return self.telemetry

    def targets(self, commands: np.ndarray) -> Targets:
        """What Commands ask of the last survey, within the scenario's levers and slew."""
        w = self._world
        _follow(self._buffer, commands)
        slots = w.slot[: w.head["slots"]]
        nodes, groups, choices = (slots[f].tolist() for f in ("node", "group", "wanted_choice"))
        groupings = {}
        for job in w.job[: w.head["jobs"]]:
            own = range(job["first_slot"], job["first_slot"] + job["nodes"])
            grouped = w.head["grouping_lever"] and any(choices[s] for s in own)
            grouped = grouped and job["launch"] not in self._fixed
            by_node = {nodes[s]: SlotTarget(groups[s], choices[s]) for s in own if grouped}
            groupings[int(job["launch"])] = by_node
        limits_w, default_w = w.node["next_limit_w"].tolist(), w.node["default_w"]
        lowered = (n for n in nodes if w.head["power_lever"] and limits_w[n] < default_w[n] - 0.5)
        return Targets({node: limits_w[node] for node in lowered}, groupings)

    def _check(self, survey: Survey) -> None:
        """A recording may have been edited, and compiled code checks no index."""
        gpus, held = self._world.node["gpus"].tolist(), Counter[int]()
        for slot in (slot for job in survey.jobs for slot in job.slots):
            held[slot.node] += slot.gpus
        lists = [[slot.node for slot in job.slots] for job in survey.jobs]
        lists.append([job.launch for job in survey.jobs])
        uplinks = [*survey.uplink_bytes_per_s, *survey.uplink_ages_s]
        if (
            any(node.node >= len(gpus) for node in survey.nodes)
            or any(node >= len(gpus) or count > gpus[node] for node, count in held.items())
            or any(numbers != sorted(set(numbers)) for numbers in lists)
            or any(len(gpus) + up >= len(self._world.link) for up in uplinks)
        ):
            raise InputError(
                "A reading does not fit this cluster. Use the scenario that it was recorded with."
            )

    def _lay_out(self, survey: Survey) -> None:
        nodes = self._world.node
        nodes[:] = self._blank.node
        nodes["limit_w"] = nodes["default_w"]
        for told in survey.nodes:
            node = nodes[told.node]
            if told.default_w:
                node["floor_w"] *= told.default_w / node["default_w"]
                node["min_w"], node["default_w"] = 0, told.default_w
            node["limit_w"] = min(told.limit_w or node["default_w"], node["default_w"])
        slots = [slot for job in survey.jobs for slot in job.slots]
        placed = ((_STAND_IN_MODEL, {s.node: s.gpus for s in job.slots}) for job in survey.jobs)
        runs, pieces, _ = hand_placed(*placed)
        runs["job_id"] = [job.launch for job in survey.jobs]
        rings = [np.argsort([slot.first_rank for slot in job.slots]) for job in survey.jobs]
        _launch(
            self._buffer,
            runs,
            pieces,
            np.array([job.gradient_bytes for job in survey.jobs], float),
            np.array([slot.choice for slot in slots], np.int64),
            np.concatenate([np.zeros(0, np.int64), *rings]),
            nodes["limit_w"].copy(),
        )

    def _count_compute(self, survey: Survey) -> None:
        w, told = self._world, [slot for job in survey.jobs for slot in job.slots]
        jobs, slots = w.job[: len(survey.jobs)], w.slot[: len(told)]
        jobs["last_iteration_s"] = [job.iteration_s for job in survey.jobs]
        jobs["last_wait_s"] = [min(job.wait_s, job.iteration_s * 0.999999) for job in survey.jobs]
        jobs["best_iteration_s"] = [min(j.best_iteration_s, j.iteration_s) for j in survey.jobs]
        busy = np.array([slot.busy_share for slot in told])
        power_w = np.array([slot.power_w for slot in told], float)
        guess_w = busy * slots["draw_w"] + (1 - busy) * slots["wait_w"]
        slots["busy_s"] = busy * self._step_s
        slots["energy_j"] = np.where(np.isnan(power_w), guess_w, power_w) * self._step_s


@kernel
def _launch(
    buffer: np.ndarray,
    runs: np.ndarray,
    pieces: np.ndarray,
    gradient_bytes: np.ndarray,
    choices: np.ndarray,
    by_rank: np.ndarray,
    limits_w: np.ndarray,
) -> None:
    w = World(buffer)
    restart(w, 0)
    for n in range(len(w.node)):
        w.node[n].limit_w = w.node[n].next_limit_w = limits_w[n]
    for j in range(len(runs)):
        job = add_job(w, runs[j], pieces)
        job.launch, job.gradient_bytes = job.job_id, gradient_bytes[j]
        job.buckets = bucket_count(job.gradient_bytes, w.head.bucket_bytes)
        for s in range(job.first_slot, job.first_slot + job.nodes):
            slot = w.slot[s]
            slot.choice = slot.wanted_choice = choices[s]
            slot.by_rank = by_rank[s]
        job.grouping = job.wanted = partition(w.slot[job.first_slot : job.first_slot + job.nodes])
        route(w, job)
    relink(w)


@kernel
def _follow(buffer: np.ndarray, commands: np.ndarray) -> None:
    follow(World(buffer), Commands(commands))
