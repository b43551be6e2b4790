"""From a scenario to an empty cluster's buffer."""

import functools

import numpy as np

from tf_gym.cluster.fabric import BYTES_PER_GBIT, Fabric, build_fabric
from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scenario.cluster import RING_FORMS
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.hosts import hosts_of, switches_w
from tf_gym.sim.profiles import model_profiles
from tf_gym.sim.state import World, allocate
from tf_gym.support.errors import InputError


def empty_world(scenario: Scenario, jobs_per_gpu: int = 1) -> np.ndarray:
    """A read-only buffer to copy, with room for `jobs_per_gpu` jobs on every GPU."""
    uncapped, cap = _empty_world(scenario, jobs_per_gpu, 0), scenario.power.site_cap
    if cap is None:
        return uncapped
    w = World(uncapped)
    least_w, largest_w = w.head["least_w"], w.head["largest_w"]
    if cap.schedule is None:
        if cap.low * largest_w < least_w:
            raise InputError(
                f"power.site_cap.low is {cap.low:g}, but with every GPU at its minimum limit this "
                f"cluster still draws {least_w / largest_w:.0%} of its most. Raise low."
            )
        return uncapped
    # An environment without a schedule should not wait for the readers to load.
    from tf_gym.importers.cap_schedule import read_cap_schedule

    # Read afresh each time, since the file may have changed.
    times_s, caps_w = read_cap_schedule(cap.schedule, least_w)
    buffer = _empty_world(scenario, jobs_per_gpu, len(times_s)).copy()
    changes = World(buffer).cap_change
    changes["time_s"], changes["cap_w"] = times_s, caps_w
    return buffer


def episode_world(scenario: Scenario) -> np.ndarray:
    """`empty_world`, for an episode of `control.episode_steps`. Refuses a cap that cannot act."""
    buffer, cap = empty_world(scenario), scenario.power.site_cap
    if cap is None:
        return buffer
    w, span_s = World(buffer), scenario.control.episode_steps * scenario.control.step_s
    largest_w = w.head["largest_w"]
    if cap.schedule is None:
        idle_w = w.head["fixed_w"] + w.head["wall_factor"] * (w.node["gpus"] @ w.node["idle_w"])
        if cap.low * idle_w >= largest_w:
            raise InputError(
                f"power.site_cap.low is {cap.low:g}, so every cap would be above the "
                f"{largest_w:,.0f} W that this cluster can draw. Give a share of the usual draw, "
                "such as 0.75."
            )
        return buffer
    binding_s = w.cap_change["time_s"][w.cap_change["cap_w"] < largest_w]
    faults = []
    if not len(binding_s):
        faults.append(
            f"Its lowest cap is {w.cap_change['cap_w'].min():,.0f} W, and this cluster draws at "
            f"most {largest_w:,.0f} W. Give the caps of the cluster that the scenario describes."
        )
    if (first_s := (binding_s if len(binding_s) else w.cap_change["time_s"])[0]) >= span_s:
        faults.append(
            f"Its first cap that counts comes at {first_s:,.0f} s, after an episode's {span_s:,g} "
            "s. Count time_s from the episode's start, or raise control.episode_steps."
        )
    if faults:
        raise InputError(f"The schedule {cap.schedule} can never act. {' '.join(faults)}")
    return buffer


@functools.lru_cache(maxsize=8)
def _empty_world(scenario: Scenario, jobs_per_gpu: int, caps: int) -> np.ndarray:
    fabric = build_fabric(scenario.cluster)
    links = len(fabric.cable_bytes_per_s)
    profiles, stages_s = model_profiles(scenario, fabric)
    buffer = allocate(
        fabric.nodes, links, fabric.gpus * jobs_per_gpu, len(profiles), len(stages_s), caps
    )
    w = World(buffer)
    _set_nodes(w, scenario, fabric)
    _set_links(w, scenario, fabric)
    _set_head(w, scenario, fabric)
    w.profile[:], w.stage_s[:] = profiles, stages_s
    buffer.flags.writeable = False
    return buffer


def _set_nodes(w: World, scenario: Scenario, fabric: Fabric) -> None:
    w.node["gpus"], w.node["gpu_type"] = fabric.node_gpus, fabric.node_gpu_type
    w.node["rack"], w.node["pod"] = fabric.node_rack, fabric.node_pod
    hosts = hosts_of(scenario)
    w.head["fixed_w"], w.head["wall_factor"] = switches_w(scenario), hosts.wall_factor
    for index, name in enumerate(fabric.gpu_types):
        gpu, here = gpus_of(scenario)[name], fabric.node_gpu_type == index
        nvlink_gbps = scenario.cluster.nvlink_gbps or gpu.nvlink_gbps
        w.node["nvlink_bytes_per_s"][here] = nvlink_gbps * BYTES_PER_GBIT
        w.node["default_w"][here] = gpu.default_w
        w.node["min_w"][here] = gpu.min_w
        w.node["floor_w"][here] = max(gpu.default_w / 2, gpu.min_w)
        w.node["idle_w"][here], w.node["wait_w"][here] = gpu.idle_w, gpu.wait_w
        w.head["fixed_w"] += hosts.base_w[here][0] * fabric.node_gpus[here].sum()


def _set_links(w: World, scenario: Scenario, fabric: Fabric) -> None:
    w.link["bytes_per_s"], w.link["key"] = fabric.cable_bytes_per_s, np.arange(len(w.link))
    for links, spells in (
        (w.link[: fabric.nodes], scenario.disturbances.stragglers),
        (w.link[fabric.nodes :], scenario.disturbances.traffic),
    ):
        links["spell_share"], links["spell_mean_s"] = spells.share, spells.mean_s
        links["spell_low"], links["spell_high"] = spells.low, spells.high


def _set_head(w: World, scenario: Scenario, fabric: Fabric) -> None:
    cluster, control, disturbances = scenario.cluster, scenario.control, scenario.disturbances
    main_type = fabric.gpu_types.index(cluster.gpu) if cluster.gpu in fabric.gpu_types else 0
    main_nodes = w.node[fabric.node_gpu_type == main_type]
    burst_power_ratio = scenario.power.burst_power_ratio
    values = {
        "racks": fabric.racks,
        "gpu_types": len(fabric.gpu_types),
        "nics": cluster.nics_per_node,
        "hop_s": cluster.hop_latency_s,
        "nvlink_hop_s": cluster.nvlink_latency_s,
        "sharp_bytes_per_s": cluster.nvlink_sharp_gbps * BYTES_PER_GBIT,
        "ring_over": RING_FORMS.index(cluster.ring_over),
        "bucket_bytes": cluster.bucket_mib * 2**20,
        "ideal_gpu_type": main_type,
        "ideal_node_gpus": main_nodes["gpus"].max(),
        "ideal_nic_bytes_per_s": cluster.nic_gbps * BYTES_PER_GBIT,
        "ideal_nvlink_bytes_per_s": main_nodes["nvlink_bytes_per_s"][0],
        "burst_power_ratio": -1.0 if burst_power_ratio is None else burst_power_ratio,
        "shuffle_ranks": scenario.workload.rank_order == "shuffled",
        "gpu_spread": disturbances.gpu_spread,
        "compute_jitter": disturbances.compute_jitter,
        "sensor_noise": disturbances.sensor_noise,
        "phase_cycle_s": disturbances.phase_cycle_s,
        "step_s": control.step_s,
        "power_lever": control.levers != "grouping",
        "grouping_lever": control.levers != "power",
        "max_group_nodes": min(control.max_group_nodes, fabric.nodes),
        "build_s": control.build_s,
        "stall_s": control.stall_s,
        "limit_slew": control.limit_slew_per_s * control.step_s,
        # Rounding must not leave a limit pending when the next one is asked for.
        "limit_delay_s": min(control.limit_delay_s, control.step_s * (1 - 1e-6)),
        "balance_batches": control.balance_batches,
        "lag_known": control.lag_known,
        "visit": 1,
    }
    if cap := scenario.power.site_cap:
        values |= {"cap_low": cap.low, "cap_high": cap.high, "notice_s": cap.notice_s}
        values["cap_mean_s"] = cap.mean_s * (cap.schedule is None)
    for name, value in values.items():
        w.head[name] = value
    w.head["largest_w"] = _most_draw_w(w, w.node["default_w"])
    w.head["least_w"] = _most_draw_w(w, np.maximum(w.node["min_w"], w.node["idle_w"]))


def _most_draw_w(w: World, limits_w: np.ndarray) -> float:
    """With every GPU busy at a limit, which a burst passes only under the paper's assumption."""
    gpus_w = w.node["gpus"] @ limits_w * max(1.0, w.head["burst_power_ratio"])
    return float(w.head["fixed_w"] + gpus_w * w.head["wall_factor"])
