"""How much of a GPU a job uses, as measured by Gavel (Narayanan et al., OSDI 2020) and predicted.

A job's use is its part of the slowdown of a pair: jobs that use 0.7 and 0.9 of a GPU together take
1.6 times as long. `python -m benchmarks.companions.predictor --write` makes the two data files.
"""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from tf_gym.scenario.llms import Catalogue
from tf_gym.scenario.models import MODELS
from tf_gym.support.errors import InputError

FORMAT_VERSION = 1
TENSORS = Path(__file__).with_suffix(".safetensors")
ABOUT = Path(__file__).with_suffix(".json")
MEASURED_GPUS = ("k80", "p100", "v100")
LAYERS = ("hidden_weight", "hidden_bias", "output_weight", "output_bias")
# The measured job that stands for a catalogue model. Larger batches leave no memory to share.
NEAREST = {"vision": ("ResNet-50", 64), "language": ("Transformer", 128), "speech": ("LM", 80)}
NEAREST["serving"] = NEAREST["language"]


class GavelJob(NamedTuple):
    """What is known of a job before it runs. `flops` are those of one iteration."""

    model: str
    batch: int
    parameters: float
    flops: float


class Sharing(NamedTuple):
    """Gavel's jobs on `MEASURED_GPUS`.

    Attributes:
        jobs: The jobs.
        slowdown: Job a's time beside job b over its time alone, (gpus, a, b). NaN if the two do
            not fit in memory.
        measured_use: Fitted to `slowdown`, (gpus, jobs).
        predicted_use: From a network that never saw the job's model, (gpus, jobs).
    """

    jobs: list[GavelJob]
    slowdown: np.ndarray
    measured_use: np.ndarray
    predicted_use: np.ndarray


def features(jobs: list[GavelJob]) -> np.ndarray:
    """The network's inputs, (gpus, jobs, 6): three logarithms of about unit size, and the GPU."""
    sizes = np.log10([(job.flops / 1e11, job.parameters / 2e7, job.batch / 64) for job in jobs])
    kinds = np.eye(len(MEASURED_GPUS))
    return np.array([[[*size, *kind] for size in sizes] for kind in kinds])


def predict_use(layers: Mapping[str, np.ndarray], inputs: np.ndarray) -> np.ndarray:
    """Runs the feed-forward network, from (..., 6) to (...)."""
    hidden = np.tanh(inputs @ layers["hidden_weight"] + layers["hidden_bias"])
    return np.exp(hidden @ layers["output_weight"] + layers["output_bias"])


@functools.cache
def load_sharing() -> Sharing:
    """The shipped measurements and predictions."""
    about = json.loads(ABOUT.read_text(encoding="utf-8"))
    if about["format_version"] != FORMAT_VERSION:
        raise InputError(f"{ABOUT} belongs to another release. Reinstall tf_gym.")
    tensors, jobs = load_file(TENSORS), [GavelJob(**job) for job in about["jobs"]]
    inputs = features(jobs)
    predicted = [
        predict_use({name: tensors[f"{job.model}.{name}"] for name in LAYERS}, inputs[:, index])
        for index, job in enumerate(jobs)
    ]
    return Sharing(jobs, tensors["slowdown"], tensors["measured_use"], np.transpose(predicted))


def stand_ins(jobs: np.ndarray, mix: str, models: Catalogue = MODELS) -> np.ndarray:
    """The Gavel job that each of a table of `JOB`s shares a GPU like, (jobs,)."""
    known = [(job.model, job.batch) for job in load_sharing().jobs]
    if mix == "gavel":
        return np.random.default_rng(0).integers(len(known), size=len(jobs))
    nearest = [known.index(NEAREST[model.family]) for model in models.values()]
    return np.array(nearest)[jobs["model"]]
