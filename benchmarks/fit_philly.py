"""Fits the generator's durations, arrivals and sizes to the Philly trace, and shows the misfit.

Run with TF_GYM_DATA set: python -m benchmarks.fit_philly
"""

import numpy as np
from scipy import stats

from benchmarks.data import data_folder
from tf_gym.importers.trace import read_trace
from tf_gym.workload.days import DAY_S
from tf_gym.workload.trace import Trace

# Times are in whole seconds, so two jobs in the same second are about this far apart.
TIE_S = 1 / 3
QUANTILES = (0.1, 0.5, 0.9, 0.99)


def gaps_s(trace: Trace) -> np.ndarray:
    """The times between submissions."""
    return np.maximum(np.diff(trace.submit_s), TIE_S)


def fit(trace: Trace) -> dict:
    """The `workload` settings that describe a trace."""
    median_s = np.median(trace.duration_s)
    gpu_s = np.bincount(trace.gpus, trace.gpus * trace.duration_s)
    return {
        "median_duration_s": float(median_s),
        # Matching the mean as well as the median keeps the GPU time that the long tail holds.
        "duration_sigma": round(float(np.sqrt(2 * np.log(trace.duration_s.mean() / median_s))), 2),
        "max_duration_s": float(trace.duration_s.max()),
        "arrival_shape": round(float(stats.weibull_min.fit(gaps_s(trace), floc=0)[0]), 2),
        # The first harmonic of the submissions' times of day.
        "daily_swing": round(float(2 * abs(np.exp(2j * np.pi * trace.submit_s / DAY_S).mean())), 2),
        "gpu_time_by_size": {
            int(size): round(float(100 * gpu_s[size] / gpu_s.sum()), 3)
            for size in np.flatnonzero(gpu_s)
        },
    }


def main() -> None:
    """Prints the settings, then quantiles of the trace beside the fit's."""
    trace = read_trace(data_folder() / "traces" / "philly.csv")
    fitted = fit(trace)
    for key, value in fitted.items():
        print(f"{key} = {value}")
    shape = fitted["arrival_shape"]
    durations = stats.lognorm(fitted["duration_sigma"], scale=fitted["median_duration_s"])
    gaps = stats.weibull_min(shape, scale=gaps_s(trace).mean() / stats.weibull_min(shape).mean())
    print("quantiles", QUANTILES)
    for name, real, law in (
        ("duration", trace.duration_s, durations),
        ("gap", gaps_s(trace), gaps),
    ):
        print(f"{name}, trace:", ", ".join(f"{s:.1f}" for s in np.quantile(real, QUANTILES)))
        print(f"{name}, fit:  ", ", ".join(f"{s:.1f}" for s in law.ppf(QUANTILES)))


if __name__ == "__main__":
    main()
