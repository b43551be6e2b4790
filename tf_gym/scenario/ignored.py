"""Settings that are valid, but that other settings leave without effect."""

from collections.abc import Iterator

from tf_gym.scenario.scenario import Scenario

_COUNTS = ("pods", "racks_per_pod", "nodes_per_rack")
# The cluster's settings that a rack can overrule, with the rack's names for them.
_BY_RACK = {"gpus_per_node": "gpus_per_node", "rack_uplink_gbps": "uplink_gbps"}
_GENERATOR = (
    *("generator", "gpu_time_by_size", "largest_job_share"),
    *("median_duration_s", "duration_sigma", "arrival_shape", "daily_swing"),
)


def ignored_settings(scenario: Scenario) -> Iterator[tuple[str, str, str]]:
    """Yields the section and key of each setting that has no effect, and the reason."""
    if racks := scenario.cluster.racks:
        for key in _COUNTS:
            yield "cluster", key, "cluster.racks lists the racks. Change that list"
        for key, own in _BY_RACK.items():
            if all(getattr(rack, own) is not None for rack in racks):
                yield "cluster", key, f"every rack in cluster.racks has its own {own}. Change those"
        # Where some rack has this type, it still says whose speed the jobs' durations are for.
        if all(rack.gpu not in (None, scenario.cluster.gpu) for rack in racks):
            yield "cluster", "gpu", "every rack in cluster.racks has another. Change those"
    if scenario.workload.trace is None:
        yield "workload", "trace_load", "there is no trace. Set workload.load"
    else:
        for key in _GENERATOR:
            yield "workload", key, "the jobs come from a trace. Change the trace"
