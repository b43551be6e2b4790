"""The `scheduling` section: queues, quotas and the cost of preemption."""

from tf_gym.scenario.base import Settings


class Scheduling(Settings):
    """Settings of the queues."""

    queue_thresholds_gpu_s: tuple[float, ...] = (3250.0, 7200.0)
