"""What a scheduler hands to the simulator: jobs with a time and a place."""

from typing import NamedTuple

import numpy as np

# One uninterrupted run of a job on one set of GPUs.
RUN = np.dtype(
    [
        ("job_id", "i8"),  # the job's index in its trace
        ("model", "i8"),  # position in the model catalogue
        ("gpus", "i8"),
        ("start_s", "f8"),  # at or below 0: already running
        ("stop_s", "f8"),  # infinite: runs until its work is done
        ("work_gpu_s", "f8"),  # infinite: runs until it is stopped
        ("demand_w", "f8"),  # a GPU's power while computing; NaN: the model's own
        ("active_share", "f8"),
        ("idle_gpus", "i8"),
        ("first_piece", "i8"),
        ("pieces", "i8"),
    ],
    align=True,
)

# A run's GPUs on one node, as a bit mask. A run's pieces are in node order.
PIECE = np.dtype([("node", "i8"), ("mask", "i8")], align=True)


class Window(NamedTuple):
    """The runs that touch one stretch of time, in order of start."""

    runs: np.ndarray
    pieces: np.ndarray
