"""Fits the constants of the simulator's LLM step to measured step times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from tf_gym.compiled.jit import kernel
from tf_gym.importers.step_runs import LlmRun
from tf_gym.scenario.catalogues import gpus_of
from tf_gym.scenario.cluster import RING_FORMS
from tf_gym.scenario.scenario import Scenario
from tf_gym.scenario.step_times import StepTimes
from tf_gym.sim.llm_costs import LlmWork, NodeLinks, StepConstants, llm_work, price
from tf_gym.sim.llm_timing import LlmCosts, packed_step_s
from tf_gym.sim.timing import iteration_s
from tf_gym.support.errors import InputError
from tf_gym.support.records import Record, Table

# For each constant, all assumed: the spread of its logarithm between sites, how it moves on a site
# where all kernels are slow, and its bounds. `overlap` is fitted as the share that is not hidden.
_PRIORS = {
    "arithmetic_share": (0.15, -0.5, 0.01, 2.0),
    "fp8_gain": (0.2, 0.0, 0.1, 10.0),
    "attention_cost": (0.4, 0.0, 0.1, 100.0),
    "score_bytes": (0.4, 0.5, 0.1, 1000.0),
    "activation_bytes": (0.5, 0.5, 0.1, 10_000.0),
    "launch_s": (0.7, 0.0, 1e-6, 1.0),
    "tensor_cost": (0.4, 0.0, 0.01, 100.0),
    "nic_share": (0.4, 0.0, 0.01, 1.0),
    "overlap": (0.4, 0.0, 0.01, 1.0),
}
_SPREAD, _SLOW, _LOW, _HIGH = np.array(list(_PRIORS.values())).T
_COVARIANCE = np.diag(_SPREAD**2) + np.outer(_SLOW, _SLOW)
_WHITEN = np.linalg.inv(np.linalg.cholesky(_COVARIANCE))
# A usual miss, in each of two searches. At first every row is far off, and none is an outlier.
_NOISES = (0.25, 0.04)
# Like rows share the model's own error, so a long file tells no more than this many unlike ones.
_MOST_EVIDENCE = 50
# No software is this many times faster or slower than the defaults.
_ABSURD = 30


class _Row(Record):
    """A run, for compiled code."""

    work: LlmWork
    costs: LlmCosts
    nic_bytes_per_s: float
    nvlink_bytes_per_s: float
    gpus: int
    node_gpus: int
    first_stage: int  # Its place in the table of layers.


@dataclass(frozen=True)
class StepFit:
    """One GPU's constants, and the names of those that the runs say too little about."""

    constants: StepTimes
    unidentified: tuple[str, ...]


def predict_steps_s(
    runs: Sequence[LlmRun], site: Scenario, constants: Mapping[str, StepTimes]
) -> np.ndarray:
    """(runs,) Each one's step, alone on the fewest nodes. `constants` are by GPU."""
    steps_s = np.empty(len(runs))
    for gpu in {run.gpu for run in runs}:
        rows = [row for row, run in enumerate(runs) if run.gpu == gpu]
        steps_s[rows] = _Steps([runs[row] for row in rows], site)(constants[gpu].model_dump())
    return steps_s


def fit_steps(runs: Sequence[LlmRun], site: Scenario, typical: StepTimes) -> StepFit:
    """Fits runs on one GPU, leaning on `typical` wherever they say little.

    The misses are of logarithms, and follow Student's t, so that an outlier has little pull.
    """
    steps_s, measured_s = _Steps(runs, site), np.array([run.step_s for run in runs])
    low, high, centre = np.log(_LOW), np.log(_HIGH), _to_logs(typical)
    weight = min(1.0, _MOST_EVIDENCE / len(runs))

    def misses(logs: np.ndarray, noise: float) -> np.ndarray:
        off = np.log(steps_s(_from_logs(logs)) / measured_s) / noise
        softened = np.sign(off) * np.sqrt(4 * weight * np.log1p(off**2 / 3))
        return np.concatenate([softened, _WHITEN @ (logs - centre)])

    slower = float(np.median(measured_s / steps_s(typical.model_dump())))
    if not 1 / _ABSURD < slower < _ABSURD:
        raise InputError(
            f"The steps on the {runs[0].gpu} take {slower:.3g} times what is usual for such runs. "
            "Give step_s in seconds, the batches in sequences and nic_gbps in Gb/s."
        )
    logs = centre + np.sign(_SLOW) * np.log(slower)
    for noise in _NOISES:
        # A search that starts on a bound barely leaves it.
        start = logs.clip(low + 0.02, high - 0.02)
        found = least_squares(misses, start, bounds=(low, high), args=(noise,), ftol=1e-6)
        logs = found.x
    # A constant is identified if the runs at least halve the doubt about it.
    doubt = np.diag(np.linalg.inv(found.jac.T @ found.jac)) / np.diag(_COVARIANCE)
    rounded = {name: float(f"{round(value, 6):.4g}") for name, value in _from_logs(logs).items()}
    vague = (name for name, share in zip(_PRIORS, doubt, strict=True) if share > 0.5**2)
    return StepFit(StepTimes(**rounded), tuple(vague))


class _Steps:
    """The step times of some runs, as a function of the constants."""

    def __init__(self, runs: Sequence[LlmRun], site: Scenario) -> None:
        hardware = gpus_of(site)
        self._ring_over = RING_FORMS.index(site.cluster.ring_over)
        self._layers = np.concatenate([run.llm.stage_layers for run in runs])
        self._rows = np.zeros(len(runs), _Row.dtype)
        first_stage = 0
        for row, run in zip(self._rows, runs, strict=True):
            gpu = hardware[run.gpu]
            nvlink_gbps = site.cluster.nvlink_gbps or gpu.nvlink_gbps
            node = NodeLinks(run.node_gpus, run.nic_gbps * 1e9 / 8, nvlink_gbps * 1e9 / 8)
            row["work"], row["costs"] = llm_work(run.llm, gpu, node)
            row["node_gpus"], row["nic_bytes_per_s"], row["nvlink_bytes_per_s"] = node
            row["gpus"], row["first_stage"] = run.gpus, first_stage
            first_stage += run.llm.pp

    def __call__(self, constants: Mapping[str, float]) -> np.ndarray:
        fit = np.zeros(1, StepConstants.dtype)
        for name, value in constants.items():
            fit[name] = value
        stages_s: np.ndarray = np.empty(len(self._layers))
        steps_s: np.ndarray = np.empty(len(self._rows))
        _fill_steps(self._rows, self._layers, fit, self._ring_over, stages_s, steps_s)
        return steps_s


@kernel
def _fill_steps(
    rows: Table[_Row],
    layers: Table[int],
    fit: Table[StepConstants],
    ring_over: int,
    stages_s: Table[float],
    steps_s: Table[float],
) -> None:
    for index in range(len(rows)):
        row = rows[index]
        price(row.work, layers[row.first_stage :], fit[0], row.costs, stages_s)
        compute_s, burst_s, buckets = packed_step_s(
            row.costs,
            stages_s,
            row.gpus,
            row.node_gpus,
            row.nic_bytes_per_s,
            row.nvlink_bytes_per_s,
            ring_over,
        )
        steps_s[index] = iteration_s(compute_s, burst_s, 0.0, buckets)


def _to_logs(constants: StepTimes) -> np.ndarray:
    values = constants.model_dump() | {"overlap": 1 - constants.overlap}
    return np.log(np.clip([values[name] for name in _PRIORS], _LOW, _HIGH))


def _from_logs(logs: np.ndarray) -> dict[str, float]:
    values = dict(zip(_PRIORS, np.exp(logs).tolist(), strict=True))
    return values | {"overlap": 1 - values["overlap"]}
