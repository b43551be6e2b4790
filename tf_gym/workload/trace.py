"""Jobs as they were submitted, whether generated or read from a file."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Trace:
    """Jobs in order of submission. Every array has one entry a job; text arrays hold objects.

    Attributes:
        job_id: Text.
        submit_s: Seconds since the first submission.
        gpus: Whole GPUs, at least 1.
        duration_s: Run time alone, ideally packed, at full power. Positive.
        model: Text, empty where unknown.
        tenant: Text, empty where unknown.
        mean_power_w: A GPU's mean power under this job, NaN where unknown.
        busy_power_w: Its power while it computes, which counts only where the mean is unknown.
        start_s: When the job really started, on `submit_s`'s clock, NaN where unknown.
        node_list: The hosts it really ran on, as a Slurm host list, empty where unknown.
        active_share: The share of its time in which the job uses its GPUs, 1 where unknown.
        idle_gpus: GPUs that the job holds and never uses, 0 where unknown.
        partition: The queue that it was submitted to, empty where unknown.
        qos: Its quality of service, empty where unknown.
        time_limit_s: The run time after which it would be killed, NaN where unknown or unlimited.
        service: Whether it serves requests, so that it keeps its hours however fast it runs.
        origin_epoch_s: The first submission as a Unix time, if the file had dates.
        skipped: Rows left out, counted by reason.
    """

    job_id: np.ndarray
    submit_s: np.ndarray
    gpus: np.ndarray
    duration_s: np.ndarray
    model: np.ndarray
    tenant: np.ndarray
    mean_power_w: np.ndarray
    busy_power_w: np.ndarray
    start_s: np.ndarray
    node_list: np.ndarray
    active_share: np.ndarray
    idle_gpus: np.ndarray
    partition: np.ndarray
    qos: np.ndarray
    time_limit_s: np.ndarray
    service: np.ndarray
    origin_epoch_s: float | None = None
    skipped: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.submit_s)
