"""The paper's network and its four-term loss, and the network's folding for storage."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tf_gym.controllers.network import BURST
from tf_gym.controllers.weights import Card, Weights, output_count
from tf_gym.tasks.v0.actions import POWER
from tf_gym.training.labels import POWER_SHIFTS
from tf_gym.training.settings import DlAmccSettings

# Limits move the EDP far less than groupings do. Unweighted, a network would neglect them.
_POWER_EMPHASIS = 3.0
# Changes in the EDP ratio below this count as ties.
_TIE_COST = 0.005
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


def build_network(settings: DlAmccSettings, classes: bool = False) -> nn.Sequential:
    """The paper's layers. The outputs are three logits, a power, a burst logit and any classes."""
    first, second, third = settings.hidden
    return nn.Sequential(
        Standardise(settings.inputs.size),
        nn.Linear(settings.inputs.size, first),
        nn.ReLU(),
        nn.BatchNorm1d(first),
        nn.Linear(first, second),
        nn.ReLU(),
        nn.Dropout(settings.dropout),
        nn.Linear(second, third),
        nn.ReLU(),
        nn.Linear(third, output_count("dl-amcc", classes)),
    )


def weights_of(network: nn.Sequential, settings: DlAmccSettings, env: str, steps: int) -> Weights:
    """The network as it is stored and run, after `steps` of training on the id `env`."""
    card = Card(
        kind="dl-amcc", environment=env, inputs=settings.inputs, trained_steps=steps, seed=0
    )
    return Weights(card, fold(network))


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


def loss_terms(outputs: torch.Tensor, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The four terms, unweighted, for a batch of `Labels` by field name."""
    logits, power = outputs[:, :POWER], outputs[:, POWER]
    # The environment clips, so passing a bound that the oracle is at is no error.
    at_bound = (batch["power"].abs() == 1) & (power * batch["power"] > 1)
    cluster = functional.cross_entropy(logits, batch["choice"].long())
    edp = 1 + expected_edp_change(logits, power, batch).mean()
    classes, class_costs = outputs[:, BURST + 1 :], batch["choice_costs"][:, POWER:]
    if classes.numel():
        # Classes often tie, so the target is a distribution that only real differences sharpen.
        cluster = cluster + functional.cross_entropy(classes, (-class_costs / _TIE_COST).softmax(1))
        edp = edp + (classes.softmax(1) * class_costs).sum(1).mean()
    return {
        "burst": functional.binary_cross_entropy_with_logits(outputs[:, BURST], batch["burst"]),
        "cluster": cluster,
        "power": functional.smooth_l1_loss(
            torch.where(at_bound, batch["power"], power), batch["power"], beta=0.25
        ),
        "edp": edp,
    }


def expected_edp_change(
    logits: torch.Tensor, power: torch.Tensor, batch: dict[str, torch.Tensor]
) -> torch.Tensor:
    """The change in the EDP ratio to expect from the outputs, over the scored candidates.

    The simulator has no gradient, but this has: choices are weighted by their softmax, and a power
    target by its nearness to the two scored targets on either side of it.
    """
    grouping = (logits.softmax(1) * batch["choice_costs"][:, :POWER]).sum(1)
    grid = torch.tensor(POWER_SHIFTS)
    shift = (power - batch["acted_power"]).clamp(POWER_SHIFTS[0], POWER_SHIFTS[-1])
    above = torch.bucketize(shift.detach(), grid).clamp(min=1)
    low, high = (batch["power_costs"].gather(1, i[:, None])[:, 0] for i in (above - 1, above))
    between = (shift - grid[above - 1]) / (grid[above] - grid[above - 1])
    return grouping + _POWER_EMPHASIS * torch.lerp(low, high, between)
