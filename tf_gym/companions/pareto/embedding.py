"""Attention embeddings of a job's telemetry, learned on other jobs.

An attentive neural process: each run so far becomes a token, by attention over its telemetry
windows, and each candidate attends to those tokens. A read-out of the resulting embedding says
how runtime and power should vary over the candidates of a job that behaves like this one.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tf_gym.companions.pareto.problem import Floats, Sweep, Trial, log_costs

WIDTH = 32
HEADS = 4
TRAINING_STEPS = 400
JOBS_PER_STEP = 16
LEARNING_RATE = 1e-2
MAX_SHOWN = 12
TARGETS = 24
# Some lessons show no run, which teaches the read-out what the average job does.
BLIND_SHARE = 0.15
# Inputs this many deviations from the other jobs' mean are clipped: the network never saw them.
INPUT_LIMIT = 4.0


def _mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs))


class _Network(nn.Module):
    def __init__(self, knobs: int, channels: int) -> None:
        super().__init__()
        self.window = _mlp(channels, WIDTH)
        self.window_score = nn.Linear(WIDTH, 1)
        self.token = _mlp(knobs + 2 + WIDTH, WIDTH)
        self.query = _mlp(knobs, WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True, add_bias_kv=True)
        self.read_out = _mlp(2 * WIDTH, 2)

    def forward(
        self, candidates: Tensor, settings: Tensor, costs: Tensor, telemetry: Tensor, hidden: Tensor
    ) -> Tensor:
        """Predicts log costs, up to a constant, shape (jobs, candidates, 2).

        Args:
            candidates: Shape (jobs, candidates, knobs).
            settings: Of the runs so far, shape (jobs, runs, knobs).
            costs: Their log costs, shape (jobs, runs, 2).
            telemetry: Shape (jobs, runs, windows, channels).
            hidden: Which runs to ignore, shape (jobs, runs).
        """
        windows = self.window(telemetry)
        summary = (self.window_score(windows).softmax(dim=-2) * windows).sum(dim=-2)
        shown = (~hidden).unsqueeze(-1)
        level = (costs * shown).sum(1, keepdim=True) / shown.sum(1, keepdim=True).clamp(min=1)
        tokens = self.token(torch.cat([settings, costs - level, summary], dim=-1))
        query = self.query(candidates)
        embedding, _ = self.attention(
            query, tokens, tokens, key_padding_mask=hidden, need_weights=False
        )
        prediction: Tensor = self.read_out(torch.cat([query, embedding], dim=-1))
        return prediction


class _Scaler:
    """Standardises the last axis by the statistics of the training values."""

    def __init__(self, values: Floats) -> None:
        flat = values.reshape(-1, values.shape[-1])
        self._mean = flat.mean(axis=0)
        # A channel that never varied taught nothing, so it stays at zero.
        self._deviation = np.where(flat.std(axis=0) > 1e-9, flat.std(axis=0), np.inf)

    def __call__(self, values: Floats) -> Tensor:
        scaled = np.clip((values - self._mean) / self._deviation, -INPUT_LIMIT, INPUT_LIMIT)
        return torch.tensor(scaled, dtype=torch.float32)


class Encoder:
    """Turns the runs of a job so far into an expectation for every candidate."""

    def __init__(self, other_jobs: Sequence[Sweep], seed: int) -> None:
        """Trains on `other_jobs`, which must not include the job to be searched."""
        settings = np.log(np.concatenate([sweep.settings for sweep in other_jobs]))
        runs = [run for sweep in other_jobs for run in sweep.runs]
        telemetry = np.stack([run.telemetry for run in runs])
        self._scale_settings = _Scaler(settings)
        self._scale_telemetry = _Scaler(telemetry)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._network = _Network(settings.shape[-1], telemetry.shape[-1])
        sizes = np.array([len(sweep.runs) for sweep in other_jobs])
        self._train(self._inputs(settings, runs), sizes, np.random.default_rng(seed))

    def expect(self, candidates: Floats, seen: Sweep, *, use_telemetry: bool = True) -> Floats:
        """Returns the expected log costs, up to a constant, shape (candidates, 2).

        Args:
            candidates: Settings to predict, shape (candidates, knobs).
            seen: The runs of this job so far.
            use_telemetry: If false, ignore `seen` and describe the average other job.
        """
        inputs = (
            self._scale_settings(np.log(candidates)),
            *self._inputs(np.log(seen.settings), seen.runs),
            torch.full((len(seen.runs),), not use_telemetry),
        )
        with torch.no_grad():
            prediction = self._network(*(part.unsqueeze(0) for part in inputs))
        return np.asarray(prediction[0], dtype=np.float64)

    def _inputs(self, log_settings: Floats, runs: Sequence[Trial]) -> tuple[Tensor, Tensor, Tensor]:
        return (
            self._scale_settings(log_settings),
            torch.tensor(log_costs(runs), dtype=torch.float32),
            self._scale_telemetry(np.stack([run.telemetry for run in runs])),
        )

    def _train(
        self, inputs: tuple[Tensor, Tensor, Tensor], sizes: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Shows a few runs of a job, and asks for the shape of its costs over others."""
        settings, costs, _ = inputs
        starts = np.cumsum(sizes) - sizes
        optimiser = torch.optim.AdamW(self._network.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, LEARNING_RATE, total_steps=TRAINING_STEPS
        )
        for _ in range(TRAINING_STEPS):
            jobs = rng.integers(len(sizes), size=(JOBS_PER_STEP, 1))
            rows = starts[jobs] + rng.integers(
                sizes[jobs], size=(JOBS_PER_STEP, MAX_SHOWN + TARGETS)
            )
            shown, asked = torch.from_numpy(rows).split([MAX_SHOWN, TARGETS], dim=1)
            counts = rng.integers(1, MAX_SHOWN + 1, size=jobs.shape)
            counts[rng.random(jobs.shape) < BLIND_SHARE] = 0
            hidden = torch.from_numpy(np.arange(MAX_SHOWN) >= counts)
            prediction = self._network(settings[asked], *(part[shown] for part in inputs), hidden)
            error = prediction - costs[asked]
            # The Gaussian process finds a job's overall level; only the shape matters here.
            loss = (error - error.mean(dim=1, keepdim=True)).abs().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
