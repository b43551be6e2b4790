"""The three splits, and which of a trace's jobs belong to each."""

import numpy as np

from tf_gym.support.errors import InputError, unknown

SPLITS = ("train", "val", "test")
# Where each split begins and ends, in fifths of a trace's jobs, which are in order of submission.
_FIFTHS = {"train": (0, 3), "val": (3, 4), "test": (4, 5)}
FEWEST_JOBS = 10


def split_number(split: str) -> int:
    """A split's position in `SPLITS`, which keys its generated jobs."""
    if not isinstance(split, str) or split not in SPLITS:
        raise unknown("split", split, SPLITS)
    return SPLITS.index(split)


def in_split(job_ids: np.ndarray, trace_jobs: int, split: str, path: str) -> np.ndarray:
    """Which of some jobs, known by their positions in a trace of `trace_jobs`, a split holds.

    Only the trace decides, so a job stays in its split on every cluster and under any placement.

    Raises:
        ValueError: The trace is too short to split, or the split holds none of these jobs.
    """
    if trace_jobs < FEWEST_JOBS:
        raise InputError(
            f"{path} has only {trace_jobs} job{'s' * (trace_jobs != 1)}, and it takes "
            f"{FEWEST_JOBS} to give train, val and test jobs of their own. Use a longer trace, or "
            "run these jobs whole with tf-gym replay."
        )
    first, end = (trace_jobs * fifths // 5 for fifths in _FIFTHS[split])
    held = (first <= job_ids) & (job_ids < end)
    if not held.any():
        raise InputError(
            f"The {split} split is jobs {first + 1:,} to {end:,} of {path}, in order of "
            "submission, and all of those were skipped. Use a cluster that can run them, or a "
            "trace without them."
        )
    return held
