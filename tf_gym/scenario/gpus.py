"""The GPU catalogue."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    """One type of GPU.

    Attributes:
        default_w: The default power limit.
        min_w: The lowest limit that the driver accepts.
        idle_w: Power with no job.
        wait_w: Power while a job only waits or communicates.
        host_w: The rest of the server's power, for each GPU.
        nvlink_gbps: All-reduce bus bandwidth inside a node.
    """

    default_w: float
    min_w: float
    idle_w: float
    wait_w: float
    host_w: float
    nvlink_gbps: float


GPUS = {
    "a100": Gpu(400.0, 100.0, 60.0, 90.0, 240.0, 1860.0),
    "v100": Gpu(250.0, 100.0, 36.0, 60.0, 150.0, 1000.0),
}
