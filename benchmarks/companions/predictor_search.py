"""Asks whether other inputs or another network would predict GPU use better than the shipped one.

Run as `python -m benchmarks.companions.predictor_search`, with TF_GYM_DATA set. The candidates were
fixed before any was scored. With only seven models, adding some until one wins would prove nothing.
"""

import functools
import itertools

import numpy as np

from benchmarks.companions import predictor
from benchmarks.companions.predictor import ARCHITECTURES, HIDDEN, JOBS, MODEL, log_errors, split
from benchmarks.data import data_folder
from tf_gym.cli.common import print_table

# All assumed, from each architecture's usual form: the operators in an iteration's forward pass,
# the values that they write for a sample, and the values that the host sends for a sample.
TRAFFIC = {
    "A3C": (2000, 8.4e6, 128_000),
    "CycleGAN": (640, 780e6, 393_216),
    "LM": (150, 2.4e6, 70),
    "Recommendation": (12, 0.12e6, 220),
    "ResNet-18": (67, 2.0e6, 3072),
    "ResNet-50": (174, 37.5e6, 150_528),
    "Transformer": (440, 6.2e6, 112),
}
# Assumed: the nominal single-precision and memory rates of one K80 die, a P100 and a V100.
PEAK_FLOPS_PER_S = np.array([[4.37e12], [9.3e12], [15.7e12]])
MEMORY_BYTES_PER_S = np.array([[240e9], [732e9], [900e9]])
# Four bytes, written and read in each of three passes.
BYTES_PER_VALUE = 24
PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
SEEDS = 3
# Every array of inputs has a row for each job on each GPU.
GPU = np.repeat(np.eye(len(PEAK_FLOPS_PER_S)), len(JOBS), axis=0)


def input_sets():
    """Standardised logarithms of what is known before a job runs, each (rows, features)."""
    batch, parameters, flops = np.array([(j.batch, j.parameters, j.flops) for j in JOBS]).T
    operators, activations, sent = np.array([TRAFFIC[model] for model in MODEL]).T
    compute_s = flops / PEAK_FLOPS_PER_S
    memory_s = BYTES_PER_VALUE * (activations * batch + parameters) / MEMORY_BYTES_PER_S
    # A GPU waits when its kernels are short, when memory limits them, or when the host is behind.
    roofline = (compute_s / operators, compute_s / memory_s, sent * batch / compute_s)
    logs = np.log10(np.stack(np.broadcast_arrays(flops, parameters, batch, *roofline), axis=-1))
    logs = ((logs - logs.mean(axis=(0, 1))) / logs.std(axis=(0, 1))).reshape(len(GPU), -1)
    return {"size": logs[:, :3], "roofline": logs[:, 3:], "both": logs}


def to_use(output):
    """Saturates, so that a pair takes between one and three times as long as its jobs alone."""
    return 1 + 0.5 * np.tanh(output)


class Loss:
    """The mean squared error of some pairs, and its gradient, given each row's output."""

    def __init__(self, pairs):
        gpu, first, second = np.nonzero(np.isfinite(pairs))
        self._target = np.log(pairs[gpu, first, second])
        self._rows = gpu * len(JOBS) + np.array([first, second])
        self.seen = np.unique(self._rows)

    def __call__(self, output):
        together = to_use(output)[self._rows].sum(axis=0)
        errors = np.log(together) - self._target
        pull = 2 * errors / together / len(errors)
        by_use = sum(np.bincount(rows, pull, len(output)) for rows in self._rows)
        return errors @ errors / len(errors), by_use * 0.5 * (1 - np.tanh(output) ** 2)


def _ridge(loss, columns, penalty):
    def objective(flat):
        bias, weights = flat[0], flat[1:]
        value, pull = loss(columns @ weights + bias)
        gradient = np.r_[pull.sum(), pull @ columns + 2 * penalty * weights]
        return value + penalty * weights @ weights, gradient

    flat = predictor.descend(objective, np.zeros(columns.shape[1] + 1))
    return columns @ flat[1:] + flat[0]


def shared_slopes(loss, inputs, penalty):
    """A linear model with an offset for each GPU."""
    return _ridge(loss, np.c_[inputs, GPU], penalty)


def slopes_by_gpu(loss, inputs, penalty):
    """A linear model in which each GPU may also depart from the shared slopes."""
    by_gpu = (inputs[:, :, None] * GPU[:, None]).reshape(len(GPU), -1)
    return _ridge(loss, np.c_[inputs, GPU, by_gpu], penalty)


def radial_network(loss, inputs, penalty):
    """A Gaussian unit on each training job, so that an unfamiliar job gets about the mean."""
    points = np.c_[inputs / np.sqrt(inputs.shape[1]), GPU / np.sqrt(2)]
    return _ridge(loss, np.exp(-((points[:, None] - points[loss.seen]) ** 2).sum(axis=-1)), penalty)


def tanh_network(loss, inputs, penalty):
    """The mean output of several networks with one hidden layer."""
    columns = np.c_[inputs, GPU, np.ones(len(GPU))]
    cut = columns.shape[1] * HIDDEN

    def forward(flat):
        hidden = np.tanh(columns @ flat[:cut].reshape(-1, HIDDEN))
        return hidden, hidden @ flat[cut:-1] + flat[-1]

    def objective(flat):
        hidden, output = forward(flat)
        value, pull = loss(output)
        by_weight = columns.T @ (pull[:, None] * flat[cut:-1] * (1 - hidden**2))
        gradient = np.r_[by_weight.ravel(), pull @ hidden] + 2 * penalty * flat[:-1]
        return value + penalty * flat[:-1] @ flat[:-1], np.r_[gradient, pull.sum()]

    starts = (np.random.default_rng(s).normal(0, 0.3, cut + HIDDEN + 1) for s in range(SEEDS))
    return np.mean([forward(predictor.descend(objective, start))[1] for start in starts], axis=0)


INPUT_SETS = input_sets()
FORMS = {"linear": (shared_slopes, slopes_by_gpu), "network": (radial_network, tanh_network)}


class Search:
    """Fits candidates, each a form, a set of inputs and a penalty, with models left out."""

    def __init__(self, pairs):
        self._pairs = pairs
        self._fits = {}

    def use(self, candidate, *left_out):
        """The candidate's predictions for every job, (gpus, jobs)."""
        key = candidate, frozenset(left_out)
        if key not in self._fits:
            form, inputs, penalty = candidate
            seen = functools.reduce(lambda rest, m: split(rest, m)[0], left_out, self._pairs)
            output = form(Loss(seen), INPUT_SETS[inputs], penalty)
            self._fits[key] = to_use(output).reshape(-1, len(JOBS))
        return self._fits[key]

    def inner_error(self, candidate, model):
        """The mean squared error as each other model is left out too. No pair of `model` counts."""
        seen, _ = split(self._pairs, model)
        others = (other for other in ARCHITECTURES if other != model)
        errors = [log_errors(self.use(candidate, model, o), split(seen, o)[1]) for o in others]
        return np.nanmean(np.square(errors))

    def error(self, candidate):
        """The RMS error on the models left out. Choosing by it would flatter the choice."""
        uses = [self.use(candidate, model) for model in ARCHITECTURES]
        return np.sqrt(np.nanmean(predictor.left_out_squares(uses, self._pairs)))


def _partner_only(seen, model):
    """A control that knows each training job's use, and gives a new job its GPU's mean."""
    use = predictor.fit_measured_use(seen)
    return np.where(model == MODEL, use[:, model != MODEL].mean(axis=1, keepdims=True), use)


def main():
    """Prints the errors of the candidates chosen among the training models, and the choices."""
    pairs = predictor.pair_slowdowns(predictor.read_slowdowns(data_folder()))
    search, seen = Search(pairs), {model: split(pairs, model)[0] for model in ARCHITECTURES}
    uses = {
        "mean": [predictor.mean_use(rest) for rest in seen.values()],
        "partner only": [_partner_only(rest, model) for model, rest in seen.items()],
    }
    choices = []
    for name, forms in FORMS.items():
        candidates = list(itertools.product(forms, INPUT_SETS, PENALTIES))
        chosen = {m: min(candidates, key=lambda c: search.inner_error(c, m)) for m in ARCHITECTURES}
        uses[name] = [search.use(candidate, model) for model, candidate in chosen.items()]
        chosen["hindsight"] = min(candidates, key=search.error)
        for model, candidate in chosen.items():
            form, inputs, penalty = candidate
            error = f"{search.error(candidate):.4f}"
            choices.append((model, form.__name__, inputs, f"{penalty:g}", error))
    predictor.report(uses, pairs)
    print_table(("chosen for", "form", "inputs", "decay", "error if used for all"), choices)


if __name__ == "__main__":
    main()
