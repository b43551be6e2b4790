"""What the learners' networks share: scaled inputs, and folding for export."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

# Keeps a feature that barely moves in training from being blown up where it does move.
_LEAST_DEVIATION = 0.05


class Standardise(nn.Module):
    """Shifts and scales each input by statistics that are measured once."""

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def measure(self, rows: np.ndarray) -> None:
        """Takes the statistics from sample inputs, (rows, size)."""
        sample = torch.as_tensor(rows, dtype=torch.float32)
        self.mean.copy_(sample.mean(0))
        self.scale.copy_(1 / sample.std(0, correction=0).clamp(min=_LEAST_DEVIATION))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return (rows - self.mean) * self.scale


@torch.no_grad()
def fold(modules: Iterable[nn.Module]) -> list[tuple[np.ndarray, np.ndarray]]:
    """A ReLU network's layers, with each `Standardise` or BatchNorm merged into the next one."""
    layers = []
    scale, shift = torch.ones(1), torch.zeros(1)
    for module in modules:
        if isinstance(module, Standardise):
            scale, shift = module.scale, -module.mean * module.scale
        elif isinstance(module, nn.BatchNorm1d):
            assert module.running_mean is not None and module.running_var is not None  # noqa: PT018
            scale = module.weight / (module.running_var + module.eps).sqrt()
            shift = module.bias - module.running_mean * scale
        elif isinstance(module, nn.Linear):
            bias = module.bias + (module.weight * shift).sum(1)
            layers.append(((module.weight * scale).T.contiguous().numpy(), bias.numpy()))
            scale, shift = torch.ones(1), torch.zeros(1)
    return layers
