"""`replay --caps` against Zeus's sweeps, each of which becomes a job on one GPU.

An error is the table's change in GPU energy or in time less the measured one, in points. Hosts draw
nothing here, since Zeus did not measure them. Zeus measured each point once, so part is noise.
"""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tf_gym
from benchmarks import page
from benchmarks.validation import catalogue, measurements, power
from tf_gym.calibration.power import fit_power
from tf_gym.importers.sweeps import Sweep
from tf_gym.scenario.models import MODELS
from tf_gym.support.files import write_csv

# Assumed for the three that the catalogue's curves never saw.
FAMILIES = {name: family for family, name in catalogue.ZEUS_DATASETS.items()}
FAMILIES |= {"cifar100": "vision", "sentiment140": "language", "movielens-1m": "language"}
CALM = {"traffic": {"share": 0}, "stragglers": {"share": 0}, "gpu_spread": 0}

Key = tuple[str, int, str]


def errors(
    gpu: str,
    sweeps: Mapping[Key, Sweep],
    caps_w: Sequence[float],
    curves: Mapping[Key, Any] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Errors in energy and in time: the table's, (2, caps), and each job's, (2, caps, jobs).

    Args:
        gpu: Its name in the catalogue.
        sweeps: The jobs. Each runs for an hour at its measured power under the default limit.
        caps_w: Limits that every sweep has.
        curves: Each job's own. By default the catalogue's are used.
    """
    tables = (
        [_replay(gpu, sweeps, caps_w, {})]
        if curves is None
        else [_replay(gpu, {k: s}, caps_w, {"all": curves[k]}) for k, s in sweeps.items()]
    )
    # Energy and time, (2, static and the caps, jobs).
    found = np.concatenate(
        [
            table.attrs["per_job"][["job_energy_j", "run_s"]]
            .to_numpy()
            .T.reshape(2, len(table), -1)
            for table in tables
        ],
        axis=2,
    )
    measured = np.stack([_measured(sweep, caps_w) for sweep in sweeps.values()], axis=2)
    whole = _change(found.sum(axis=2)) - _change(measured.sum(axis=2))
    return whole, _change(found) - _change(measured)


def _replay(gpu: str, sweeps: Mapping[Key, Sweep], caps_w: Sequence[float], curves: dict) -> Any:
    models = {model.family: name for name, model in MODELS.items()}
    scenario = {
        "cluster": {"gpu": gpu, "racks": [{"nodes": len(sweeps)}], "gpus_per_node": 1},
        "power": {"host_w_per_gpu": 0, "curves": {gpu: curves}},
        "disturbances": CALM,
    }
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "jobs.csv")
        jobs = [(0, 1, 3600, models[FAMILIES[k[0]]], s.power_w[-1]) for k, s in sweeps.items()]
        write_csv(trace, ("submit_s", "gpus", "duration_s", "model", "mean_power_w"), jobs)
        return tf_gym.replay(
            ["fifo"], ["static"], scenario=scenario, trace=trace, caps=caps_w, guesses=False
        )


def _measured(sweep: Sweep, caps_w: Sequence[float]) -> np.ndarray:
    at = [-1, *np.searchsorted(sweep.limit_w, caps_w)]
    time = sweep.time[at] / sweep.time[-1]
    return np.array([time * sweep.power_w[at], time])


def _change(values: np.ndarray) -> np.ndarray:
    return 100 * (values[:, 1:] / values[:, :1] - 1)


def complete_sweeps(data: Path, gpu: str) -> tuple[dict[Key, Sweep], np.ndarray]:
    """The sweeps that have every limit, and those limits."""
    sweeps = measurements.zeus_sweeps(data, gpu)
    limits_w = max((sweep.limit_w for sweep in sweeps.values()), key=len)
    return {k: s for k, s in sweeps.items() if np.array_equal(s.limit_w, limits_w)}, limits_w


def sweeps_left_out(data: Path, gpu: str) -> tuple[np.ndarray, np.ndarray]:
    """The catalogue's errors at every cap, on the sweeps that its curves were not fitted to."""
    sweeps, limits_w = complete_sweeps(data, gpu)
    every = sorted(measurements.zeus_sweeps(data, gpu))
    for dataset in catalogue.ZEUS_DATASETS.values():
        for key in [key for key in every if key[0] == dataset][-catalogue.LARGEST_BATCHES :]:
            sweeps.pop(key, None)
    return errors(gpu, sweeps, limits_w[:-1].tolist())


def limits_left_out(data: Path, gpu: str) -> tuple[np.ndarray, np.ndarray]:
    """The errors after calibrating each job at four limits, at its others."""
    sweeps, limits_w = complete_sweeps(data, gpu)
    fitted = power.spaced(len(limits_w))
    curves = {k: fit_power(s.take(fitted)).curve.model_dump() for k, s in sweeps.items()}
    return errors(gpu, sweeps, np.delete(limits_w, fitted).tolist(), curves)


def blocks(data: Path) -> dict[str, str]:
    """The table."""
    rows = []
    for name, measure in (("catalogue", sweeps_left_out), ("calibrated", limits_left_out)):
        for gpu in measurements.ZEUS_GPUS:
            whole, each = map(np.abs, measure(data, gpu))
            worst = (f"{values.max():.1f}" for values in whole)
            spread = (", ".join(f"{q:.1f}" for q in np.quantile(one, [0.5, 0.9])) for one in each)
            rows.append((f"`{gpu}`, {name}", each.shape[2], *worst, *spread))
    header = ("Curve", "Jobs", "Total energy", "Total time", "One job's energy", "One job's time")
    return {"caps": page.table(header, rows)}
