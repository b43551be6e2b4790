"""The controller's last step, for Prometheus."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tf_gym.cluster.fabric import build_fabric
from tf_gym.live.control import Step
from tf_gym.live.uplinks import uplink_names
from tf_gym.scenario.cluster import Cluster
from tf_gym.support.errors import InputError

_Samples = list[tuple[list[str], float | None]]


class Metrics(Collector):
    """Set `step` after each."""

    def __init__(self, cluster: Cluster) -> None:
        self._hosts, self._uplinks = build_fabric(cluster).hosts, uplink_names(cluster)
        self.step: Step | None = None

    def collect(self) -> Iterator[Metric]:
        if (step := self.step) is None:
            return
        survey, targets, other_loads, cpu_s = step.decision
        yield CounterMetricFamily("tf_gym_steps", "Decisions made.", step.number)
        yield CounterMetricFamily("tf_gym_refusals", "Orders that agents refused.", step.refusals)
        yield GaugeMetricFamily("tf_gym_applying", "0 if it only watches.", step.applied)
        yield GaugeMetricFamily("tf_gym_agents", "Agents that answer.", len(survey.nodes))
        yield GaugeMetricFamily("tf_gym_decision_cpu_seconds", "Of the last decision.", cpu_s)
        nodes = [([self._hosts[node.node]], node) for node in survey.nodes]
        jobs = [([str(job.launch), job.name], job) for job in survey.jobs]
        groups = {
            j: len({w.group for w in by.values()}) or 1 for j, by in targets.groupings.items()
        }
        host, job = ["host"], ["launch", "name"]
        gauges: list[tuple[str, str, list[str], _Samples]] = [
            ("gpu_power_watts", "A GPU's mean.", host, [(h, n.power_w) for h, n in nodes]),
            ("gpu_limit_watts", "In force.", host, [(h, n.limit_w) for h, n in nodes]),
            (
                "gpu_wanted_limit_watts",
                "Where the controller wants less than the default.",
                host,
                [(h, targets.limits_w.get(n.node)) for h, n in nodes],
            ),
            ("job_iteration_seconds", "The latest.", job, [(k, j.iteration_s) for k, j in jobs]),
            ("job_wait_seconds", "Its part after compute.", job, [(k, j.wait_s) for k, j in jobs]),
            ("job_wanted_groups", "1 is none.", job, [(k, groups[j.launch]) for k, j in jobs]),
            (
                "uplink_other_load_ratio",
                "The share that no attached job explains.",
                ["uplink"],
                [([self._uplinks[up]], other_loads[up]) for up in survey.uplink_bytes_per_s],
            ),
        ]
        for name, meaning, labels, samples in gauges:
            family = GaugeMetricFamily(f"tf_gym_{name}", meaning, labels=labels)
            for values, value in samples:
                if value is not None:
                    family.add_metric(values, value)
            yield family


@contextmanager
def serving(metrics: Metrics, port: int) -> Iterator[None]:
    """Serves on loopback alone, since Prometheus has no part in the credential."""
    registry = CollectorRegistry()
    registry.register(metrics)
    try:
        server, thread = start_http_server(port, "127.0.0.1", registry)
    except OSError as error:
        raise InputError(
            f"Cannot serve metrics on port {port}: {error.strerror}. Choose another with "
            "--metrics-port, or 0 for none."
        ) from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
