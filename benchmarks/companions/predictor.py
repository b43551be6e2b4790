"""Trains the predictor of GPU use on Gavel's pairs, and judges it on models left out.

Run as `python -m benchmarks.companions.predictor`, with TF_GYM_DATA set. `--write` replaces the
files that ship in the package.

Each of Gavel's seven models is left out in turn, with every pair that includes it. The network and
the linear model choose their weight decay among the other six. "all" pools the seven, so a pair of
two models counts under each. "both jobs unseen" counts each pair once, with each job's use from the
fit that never saw its model. The intervals are rough, since the models are few and share pairs.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from safetensors.numpy import save
from scipy.optimize import minimize

from benchmarks.data import data_folder
from tf_gym.cli.common import print_table
from tf_gym.companions import gpu_use
from tf_gym.companions.gpu_use import MEASURED_GPUS, GavelJob, features, predict_use
from tf_gym.support.files import write_bytes, write_text

# Parameters, forward multiply-adds a sample, and batch sizes. The first two are assumed: they are
# worked out from the settings in Gavel's training scripts and each architecture's usual form. An
# A3C sample is one worker's 20 frames. A Transformer's is a pair of sentences, padded to 28 words.
ARCHITECTURES = {
    "A3C": (3.3e6, 1.2e9, (4,)),
    "CycleGAN": (28.3e6, 360e9, (1,)),
    "LM": (14.0e6, 0.255e9, (5, 10, 20, 40, 80)),
    "Recommendation": (8.1e6, 8.1e6, (512, 1024, 2048, 4096, 8192)),
    "ResNet-18": (11.2e6, 0.556e9, (16, 32, 64, 128, 256)),
    "ResNet-50": (25.6e6, 4.09e9, (16, 32, 64, 128)),
    "Transformer": (49e6, 1.3e9, (16, 32, 64, 128, 256)),
}
JOBS = [
    GavelJob(model, batch, parameters, 6 * multiply_adds * batch)
    for model, (parameters, multiply_adds, batches) in ARCHITECTURES.items()
    for batch in batches
]
MODEL = np.array([job.model for job in JOBS])
INPUTS = features(JOBS)
HIDDEN, ITERATIONS = 16, 200
PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1)


def read_slowdowns(folder):
    """Each job's slowdown beside each other, (gpus, jobs, jobs); NaN where the pair did not run."""
    table = json.loads((Path(folder) / "throughput/gavel/simulation_throughputs.json").read_text())
    several = {model for model, (*_, batches) in ARCHITECTURES.items() if len(batches) > 1}
    keys = [
        str((job.model + f" (batch size {job.batch})" * (job.model in several), 1)) for job in JOBS
    ]
    alone = np.array([[table[gpu][a]["null"] for a in keys] for gpu in MEASURED_GPUS])
    paired = np.array(
        [[[table[g][a].get(b, [0])[0] for b in keys] for a in keys] for g in MEASURED_GPUS]
    )
    ran = (paired > 0) & (paired.swapaxes(1, 2) > 0)
    return np.maximum(alone[..., None] / np.where(ran, paired, np.nan), 1.0)


def pair_slowdowns(slowdown):
    """The harmonic mean of the two jobs' slowdowns, once for each pair."""
    both = 2 / (1 / slowdown + 1 / slowdown.swapaxes(1, 2))
    return np.where(np.tri(len(JOBS), dtype=bool), both, np.nan)


def split(pairs, model):
    """The pairs that do not include a model, and those that do."""
    includes = (model == MODEL[:, None]) | (model == MODEL)
    return np.where(includes, np.nan, pairs), np.where(includes, pairs, np.nan)


def log_errors(use, pairs):
    """Each pair's error in the logarithm of its slowdown."""
    return np.log((use[:, :, None] + use[:, None, :]) / pairs)


def _loss(use, pairs):
    """The mean squared error, and its gradient by the logarithm of each use."""
    errors, count = np.nan_to_num(log_errors(use, pairs)), np.isfinite(pairs).sum()
    pull = 2 * errors / (use[:, :, None] + use[:, None, :]) / count
    return (errors**2).sum() / count, use * (pull.sum(axis=1) + pull.sum(axis=2))


def descend(objective, start):
    """Minimises a function that returns its value and its gradient."""
    options = {"maxiter": ITERATIONS}
    return minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x


def fit_table(pairs, inputs, penalties):
    """Uses whose logarithm is linear in `inputs`, with a ridge penalty on each weight."""

    def objective(weights):
        loss, pull = _loss(np.exp(inputs @ weights), pairs)
        gradient = np.tensordot(pull, inputs, 2) + 2 * penalties * weights
        return loss + (penalties * weights**2).sum(), gradient

    return np.exp(inputs @ descend(objective, np.zeros(inputs.shape[-1])))


def _layers(flat):
    weight, bias, output, offset = np.split(flat, np.cumsum([6 * HIDDEN, HIDDEN, HIDDEN]))
    return dict(zip(gpu_use.LAYERS, (weight.reshape(6, HIDDEN), bias, output, offset), strict=True))


def fit_network(pairs, penalty):
    """The network's layers. As in the linear fit, only the weights on a job's size are decayed."""
    decay = np.r_[np.full(3 * HIDDEN, penalty), np.full(5 * HIDDEN, PENALTIES[0]), 0.0]

    def objective(flat):
        layers = _layers(flat)
        loss, pull = _loss(predict_use(layers, INPUTS), pairs)
        hidden = np.tanh(INPUTS @ layers["hidden_weight"] + layers["hidden_bias"])
        back = pull[..., None] * layers["output_weight"] * (1 - hidden**2)
        by_weight = np.tensordot(INPUTS, back, ([0, 1], [0, 1])).ravel()
        gradient = np.r_[by_weight, back.sum(axis=(0, 1)), np.tensordot(pull, hidden), pull.sum()]
        return loss + (decay * flat**2).sum(), gradient + 2 * decay * flat

    return _layers(descend(objective, np.random.default_rng(0).normal(0, 0.3, len(decay))))


def network_use(pairs, penalty):
    """The network's predictions for every job."""
    return predict_use(fit_network(pairs, penalty), INPUTS)


def linear_use(pairs, penalty):
    """The same inputs and loss, without the hidden layer."""
    return fit_table(pairs, INPUTS, np.repeat([penalty, 0.0], 3))


def choose_penalty(method, pairs, models):
    """The penalty that does best when each of the training models is left out in turn."""

    def error(penalty):
        folds = (split(pairs, model) for model in models)
        return np.nanmean([log_errors(method(seen, penalty), out) ** 2 for seen, out in folds])

    return min(PENALTIES, key=error)


def fit_measured_use(pairs):
    """A free use for each job on each GPU."""
    each = np.eye(INPUTS[..., 0].size).reshape(*INPUTS.shape[:2], -1)
    return fit_table(pairs, each, 0.0)


def mean_use(pairs):
    """One use for every job on every GPU."""
    return fit_table(pairs, np.ones_like(INPUTS[..., :1]), 0.0)


def left_out_squares(uses, pairs):
    """Squared errors, (models, gpus, jobs, jobs), of the uses fitted without each model in turn."""
    folds = zip(uses, ARCHITECTURES, strict=True)
    return np.array([log_errors(use, split(pairs, model)[1]) ** 2 for use, model in folds])


def unseen_use(uses):
    """Each job's use from the fit that left its model out, which is what `predictive` is given."""
    return sum(use * (model == MODEL) for use, model in zip(uses, ARCHITECTURES, strict=True))


def difference_interval(ours, theirs):
    """A 95% interval for the difference in RMS error, from resampling whole models."""
    draws = np.random.default_rng(0).integers(len(ours), size=(10_000, len(ours)))

    def rms(squares):
        by_model = squares.reshape(len(squares), -1)
        totals, counts = np.nansum(by_model, axis=1), np.isfinite(by_model).sum(axis=1)
        return np.sqrt(totals[draws].sum(axis=1) / counts[draws].sum(axis=1))

    return np.quantile(rms(ours) - rms(theirs), [0.025, 0.975])


def report(uses, pairs):
    """Prints each method's errors. `uses` has, for each, the fit without each model in turn."""
    squares = {name: left_out_squares(fits, pairs) for name, fits in uses.items()}
    stacked = np.array(list(squares.values()))
    rows = {model: stacked[:, index] for index, model in enumerate(ARCHITECTURES)}
    rows["all"] = stacked
    rows |= {f"all, on {gpu}": stacked[:, :, index] for index, gpu in enumerate(MEASURED_GPUS)}
    rows["both jobs unseen"] = [log_errors(unseen_use(fits), pairs) ** 2 for fits in uses.values()]
    print(f"RMS error of the logarithm of a pair's slowdown; {np.isfinite(pairs).sum()} pairs")
    print_table(
        ("left out", *uses),
        [(name, *(f"{np.sqrt(np.nanmean(s)):.4f}" for s in row)) for name, row in rows.items()],
    )
    for baseline in ("mean", "linear"):
        low, high = difference_interval(squares["network"], squares[baseline])
        print(f"network minus {baseline}, 95% interval: {low:+.3f} to {high:+.3f}")


def main():
    """Prints the errors on each model left out."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="replace the shipped files")
    write = parser.parse_args().write
    slowdown = read_slowdowns(data_folder())
    pairs = pair_slowdowns(slowdown)
    tensors = {"slowdown": slowdown, "measured_use": fit_measured_use(pairs)}
    uses = defaultdict(list)
    for model in ARCHITECTURES:
        seen, _ = split(pairs, model)
        others = [other for other in ARCHITECTURES if other != model]
        layers = fit_network(seen, choose_penalty(network_use, seen, others))
        tensors |= {f"{model}.{name}": layer for name, layer in layers.items()}
        uses["mean"].append(mean_use(seen))
        uses["mean by GPU"].append(fit_table(seen, INPUTS[..., 3:], 0.0))
        uses["linear"].append(linear_use(seen, choose_penalty(linear_use, seen, others)))
        uses["network"].append(predict_use(layers, INPUTS))
        uses["measured use (not left out)"].append(tensors["measured_use"])
    report(uses, pairs)
    print(f"{(pairs > 2).sum()} pairs are slower together than taking turns")
    if write:
        stored = {name: np.ascontiguousarray(value, "f4") for name, value in tensors.items()}
        write_bytes(gpu_use.TENSORS, save(stored))
        about = {
            "format_version": gpu_use.FORMAT_VERSION,
            "source": "Derived from stanford-futuredata/gavel@c4fa400 (MIT licence).",
            "jobs": [job._asdict() for job in JOBS],
        }
        write_text(gpu_use.ABOUT, json.dumps(about, indent=1) + "\n")


if __name__ == "__main__":
    main()
