"""How `ClusterPolicy` explores. The nodes of a job draw together, since they act together."""

import math

import torch

from tf_gym.controllers.network import LEVEL_LOGITS, SHIFT
from tf_gym.sb3.entries import Entries
from tf_gym.tasks.site.actions import CLASS, CLASS_VALUES, CUTS
from tf_gym.tasks.v0.actions import POWER, POWER_LEVELS

CLASS_LOGITS = slice(SHIFT + 1, None)
# In the entropy's place, the price of a mean power target above 1, from where noise changes
# nothing.
_OVER_FULL_POWER = 3.0


class _Choices:
    """A categorical choice for each entry, from its nodes' mean logits, (envs * nodes, choices)."""

    def __init__(self, logits: torch.Tensor, follows: torch.Tensor) -> None:
        counts = torch.bincount(follows, minlength=len(follows)).clamp(min=1)
        # Choices go first, where a softmax over so few of them is several times faster.
        sums = logits.new_zeros(logits.shape[::-1]).index_add(1, follows, logits.T)
        self.logs, self._follows = (sums / counts).log_softmax(0), follows

    def draw(self, deterministic: bool) -> torch.Tensor:
        """Each node's entry's choice."""
        noise = 0 if deterministic else torch.empty_like(self.logs).exponential_().log()
        return (self.logs - noise).argmax(0)[self._follows]

    def log_prob(self, choices: torch.Tensor) -> torch.Tensor:
        return self.logs.gather(0, choices.long().reshape(1, -1))[0]

    def entropy(self) -> torch.Tensor:
        return -(self.logs.exp() * self.logs).sum(0)


def _classes(outputs: torch.Tensor, entries: Entries) -> _Choices | None:
    """Each lead job's choice of traffic class, if the task has them."""
    logits = outputs[:, CLASS_LOGITS]
    return _Choices(logits, entries.jobs) if logits.numel() else None


class ByEntry:
    """Discrete actions: a grouping for each lead job's part of a rack, and the rest for the job."""

    def __init__(self, outputs: torch.Tensor, entries: Entries) -> None:
        self._entries = entries
        self._counted = [
            (_Choices(outputs[:, :POWER], entries.parts), entries.grouped),
            (_Choices(outputs[:, LEVEL_LOGITS], entries.jobs), entries.powered),
        ]
        if classes := _classes(outputs, entries):
            self._counted.append((classes, entries.classed))

    def get_actions(self, deterministic: bool = False) -> torch.Tensor:
        drawn = (choices.draw(deterministic) for choices, _ in self._counted)
        return torch.cat([self._entries.by_env(values) for values in drawn], 1)

    def log_prob(self, actions: torch.Tensor) -> torch.Tensor:
        parts = zip(self._counted, actions.chunk(len(self._counted), 1), strict=True)
        return self._total([choices.log_prob(part) * counts for (choices, counts), part in parts])

    def entropy(self) -> torch.Tensor:
        return self._total([choices.entropy() * counts for choices, counts in self._counted])

    def _total(self, terms: list[torch.Tensor]) -> torch.Tensor:
        return self._entries.total(sum(terms[1:], terms[0]))


class ByNode:
    """Continuous actions: groupings as above, given as votes, and a normal power target a node.

    A target's mean is its job's expected level and the node's own shift. Its noise is partly the
    job's, because the slowest node sets the pace, and partly its own, which finds any slack.
    """

    def __init__(
        self,
        outputs: torch.Tensor,
        entries: Entries,
        shifts: torch.Tensor,
        log_deviations: torch.Tensor,
    ) -> None:
        self._entries, self._log_deviations = entries, log_deviations
        self._groupings = _Choices(outputs[:, :POWER], entries.parts)
        self._classes = _classes(outputs, entries)
        chances = _Choices(outputs[:, LEVEL_LOGITS], entries.jobs).logs.exp()
        self._means = (outputs.new_tensor(POWER_LEVELS) @ chances)[entries.jobs] + shifts

    def get_actions(self, deterministic: bool = False) -> torch.Tensor:
        power, entries = self._means, self._entries
        if not deterministic:
            shared, own = (
                torch.randn(2, len(power), device=power.device)
                * self._log_deviations.exp()[:, None]
            )
            power = power + shared[entries.jobs] + own
        groupings = self._groupings.draw(deterministic) * entries.occupied
        votes = torch.nn.functional.one_hot(groupings, POWER)
        columns = [votes, power.where(entries.occupied, 1.0)]
        if self._classes:
            columns.append(power.new_tensor(CLASS_VALUES)[self._classes.draw(deterministic)])
        return entries.by_env(torch.column_stack(columns))

    def log_prob(self, actions: torch.Tensor) -> torch.Tensor:
        actions, entries = actions.reshape(len(self._means), -1), self._entries
        groupings = self._groupings.log_prob(actions[:, :POWER].argmax(1)) * entries.grouped
        if self._classes:
            ranks = torch.bucketize(
                actions[:, CLASS].contiguous(), actions.new_tensor(CUTS), right=True
            )
            groupings = groupings + self._classes.log_prob(ranks) * entries.classed
        # A job's k targets have the covariance own · I + shared · 11ᵀ, which inverts by hand.
        shared, own = (2 * self._log_deviations).exp()
        errors = (actions[:, POWER] - self._means) * entries.occupied
        sums = torch.zeros_like(errors).index_add(0, entries.jobs, errors)
        whole = own + shared * torch.bincount(entries.jobs, minlength=len(errors))
        squares = (errors**2 - shared / whole * sums**2) / own
        scales = (2 * math.pi * own).log() * entries.occupied + (
            whole / own
        ).log() * entries.powered
        return entries.total(groupings - (squares + scales) / 2)

    def entropy(self) -> torch.Tensor:
        """The choices' alone. A bonus for the targets' would grow their noise without end."""
        excess = (self._means - 1).relu() ** 2 * self._entries.occupied
        groupings = self._groupings.entropy() * self._entries.grouped
        if self._classes:
            groupings = groupings + self._classes.entropy() * self._entries.classed
        return self._entries.total(groupings - _OVER_FULL_POWER * excess)
