"""Readings that a log repeats because its exporter or sensor has stopped."""

import numpy as np

FROZEN = "repeat of a frozen reading"

# Assumed. A working GPU's power moves by watts from one reading to the next, so it never stays the
# same to a fraction of a watt for this many times as long as the log's readings usually do.
_FINE_RUNS = 10
# In whole watts it can for longer, and for ever at its limit, which is near the log's highest.
_WHOLE_RUNS, _NEAR_THE_TOP = 60, 0.95


def frozen_readings(gpu: np.ndarray, power_w: np.ndarray) -> np.ndarray:
    """Which readings belong to a run of one value that is too long for a working GPU.

    Args:
        gpu: (samples,) A number for each reading's GPU.
        power_w: (samples,) In order of time for each GPU.
    """
    order = np.argsort(gpu, kind="stable")
    watts = power_w[order]
    starts = np.flatnonzero(np.append(True, (np.diff(watts) != 0) | (np.diff(gpu[order]) != 0)))
    lengths, run_w = np.diff(starts, append=len(watts)), watts[starts]
    # A log that is read faster than its sensor refreshes repeats every value.
    usual = np.median(lengths)
    whole = (lengths >= _WHOLE_RUNS * usual) & (run_w < _NEAR_THE_TOP * watts.max())
    is_frozen = lengths >= _FINE_RUNS * usual if (watts % 1).any() else whole
    frozen = np.empty(len(watts), bool)
    frozen[order] = np.repeat(is_frozen, lengths)
    return frozen
