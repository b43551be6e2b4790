"""What a scheduler hands to the simulator: jobs with a time and a place."""

from typing import NamedTuple

import numpy as np

from tf_gym.support.records import Record


class JobRun(Record):
    """One uninterrupted run of a job on one set of GPUs."""

    job_id: int  # The job's index in its trace.
    model: int  # Its position in the scenario's catalogue.
    gpus: int
    start_s: float  # At or below 0, it is already running.
    stop_s: float  # If infinite, it runs until its work is done.
    work_gpu_s: float  # If infinite, it runs until it is stopped.
    demand_w: float  # A GPU's power while computing; NaN for the model's own.
    is_mean: int  # 1 if that is instead a measured mean, over compute and waits together.
    busy_share: float  # The share of the time in which it computed then; 0 if unknown.
    active_share: float  # The share of the time in which it uses its GPUs.
    idle_gpus: int  # GPUs that it holds and never uses.
    moved: int  # 1 if it carries on a run of the same job that stops as it starts.
    stalled_until_s: float  # Until then, on `start_s`'s clock, it holds its GPUs and does no work.
    first_piece: int
    pieces: int


class Piece(Record):
    """A run's GPUs on one node. A run's pieces are in node order."""

    node: int
    mask: int  # Which GPUs, as bits.


RUN, PIECE = JobRun.dtype, Piece.dtype
# What a run takes over from its job unchanged.
RUN_FIELDS = ("model", "gpus", "demand_w", "is_mean", "busy_share", "active_share", "idle_gpus")


def runs_of(jobs: np.ndarray) -> np.ndarray:
    """A run for each of a table of `JOB`s, named by its position, with no time or place yet."""
    runs = np.zeros(len(jobs), RUN)
    for name in RUN_FIELDS:
        runs[name] = jobs[name]
    runs["job_id"], runs["stop_s"] = np.arange(len(jobs)), np.inf
    return runs


class Window(NamedTuple):
    """The runs that touch one stretch of time, in order of start.

    Attributes:
        origin_s: The moment of its history at which its own clock reads 0.
    """

    runs: np.ndarray
    pieces: np.ndarray
    origin_s: float = 0.0
