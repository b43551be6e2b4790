"""The report's table of what was measured, and what is assumed."""

from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from tf_gym.importers.site import ASSUMED, BY_HAND, IMPORTANT
from tf_gym.replays.ledger import gpu_figure_by_node
from tf_gym.replays.report.tables import Line, Table
from tf_gym.replays.wording import counted
from tf_gym.scenario.disturbances import Spells
from tf_gym.scenario.scenario import Scenario
from tf_gym.sim.hosts import hosts_of

_TITLES = {
    "cluster.racks": "Layout",
    "cluster.gpu": "GPU",
    "cluster.gpus_per_node": "GPUs in a node",
    "cluster.nic_gbps": "A node’s network links",
    "cluster.rack_uplink_gbps": "A rack’s uplink",
    "cluster.pod_uplink_gbps": "A pod’s uplink",
    "power.curves": "How a limit slows a job",
    "power.host_w_per_gpu": "A busy host’s power, beside its GPUs",
    "workload.trace": "Jobs",
    "workload.gpu_power_quantiles_w": "Busy GPUs’ power",
    "workload.communication_scale": "How much jobs communicate",
    "disturbances.traffic": "Other traffic",
    "disturbances.stragglers": "Slow nodes",
    "power.limit_w": "Today’s power limit",
    "power.hosts": "Hosts’ cooling",
}


def sources(scenario: Scenario) -> Table:
    """The settings that an answer depends on most, and where their values came from."""
    lines = []
    for key in (*IMPORTANT, "power.hosts"):
        value, default = (reduce(getattr, key.split("."), one) for one in (scenario, Scenario()))
        marks = [m for name, m in scenario.sources.items() if f"{name}.".startswith(f"{key}.")]
        # A mark of ASSUMED outlives an edit of the value.
        told = "; ".join(dict.fromkeys(mark for mark in marks if mark != ASSUMED))
        origin = told or (ASSUMED if value == default else BY_HAND)
        lines.append(Line((_TITLES[key], _shown(key, value, scenario), origin)))
    return Table(("Setting", "Value", "Source"), lines)


def _shown(key: str, value: Any, scenario: Scenario) -> str:
    cluster, limits_w = scenario.cluster, gpu_figure_by_node(scenario, "default_w")
    if isinstance(value, Spells):
        return f"{value.share:.0%} of the time"
    match key:
        case "cluster.racks":
            return f"{counted(cluster.nodes, 'node')} in {counted(len(cluster.layout), 'rack')}"
        case "power.curves":
            return f"fitted for {', '.join(value)}" if value else "built in"
        case "power.host_w_per_gpu":
            base_w, wall_factor = hosts_of(scenario)
            return f"{_watts(base_w + (wall_factor - 1) * limits_w)} a GPU"
        case "power.limit_w":
            return _watts(limits_w)
        case "power.hosts":
            return "not modelled" if value == "constant" else str(value)
        case "workload.trace":
            return Path(value).name if value else "generated"
        case "workload.gpu_power_quantiles_w":
            return f"{min(value):.0f} to {max(value):.0f} W" if value else "that of busy trainers"
        case "workload.communication_scale":
            return f"{value:.0%} of the built-in models’"
    return f"{value:,g} Gb/s" if key.endswith("gbps") else str(value)


def _watts(watts: np.ndarray) -> str:
    return " or ".join(f"{one:g} W" for one in np.unique(watts.round()))
