"""The one runner of stored networks. It needs NumPy alone."""

from typing import Any

import numpy as np

from tf_gym.controllers.weights import OUTPUTS, Weights
from tf_gym.support.errors import InputError
from tf_gym.tasks.site.actions import CLASS_VALUES
from tf_gym.tasks.v0.actions import NODE_ACTIONS, POWER, POWER_LEVELS

# A node's first outputs are three grouping logits. `ClusterPolicy` goes on with a logit for each
# power level and the node's own shift, and DL-AMCC with a power target and its burst logit. Where
# there are traffic classes, a logit for each comes last.
LEVEL_LOGITS, SHIFT = slice(POWER, POWER + len(POWER_LEVELS)), POWER + len(POWER_LEVELS)
BURST = NODE_ACTIONS
_CLASS_VALUES = np.array(CLASS_VALUES, np.float32)


class Network:
    """Gives the likeliest actions of trained weights.

    A network for one node takes a batch of its nodes' inputs, (envs, nodes, inputs), and so fits a
    cluster of any size. An `mlp-policy` takes one observation or a batch.

    Attributes:
        trained_steps: The simulated steps that it was trained on.
    """

    thread_safe = True

    def __init__(self, weights: Weights) -> None:
        self._card, self._layers = card, _ = weights
        self.trained_steps = card.trained_steps
        # Each choice's logits, (choices, most options). A shorter choice repeats its first.
        sizes = np.array(card.choices, int)[:, None]
        options = np.arange(sizes.max(initial=0))
        self._logits_at = sizes.cumsum(0) - sizes + options * (options < sizes)

    def outputs(self, values: np.ndarray) -> np.ndarray:
        """The last layer's values, for inputs of shape (rows, inputs)."""
        tanh = self._card.activation == "tanh"
        for matrix, bias in self._layers[:-1]:
            values = values @ matrix
            values += bias
            values = np.tanh(values, out=values) if tanh else np.maximum(values, 0, out=values)
        return values @ self._layers[-1][0] + self._layers[-1][1]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, Any]:
        """As SB3's, but always deterministic."""
        inputs, kind = np.asarray(observation, np.float32), self._card.kind
        if kind == "mlp-policy":
            return self._whole(inputs), state
        actions = self._pooled(inputs) if kind == "cluster-policy" else self._by_node(inputs)
        return actions.reshape(len(inputs), -1), state

    def _whole(self, obs: np.ndarray) -> np.ndarray:
        shape = self._card.observation_shape
        if shape not in (obs.shape, obs.shape[1:]):
            raise InputError(
                f"The observation has shape {obs.shape}, but this network reads {shape}. Use the "
                "scenario that it was trained on."
            )
        outputs = self.outputs(obs.reshape(-1, len(self._layers[0][0])))
        choices = self._card.choices
        actions = outputs[:, self._logits_at].argmax(2) if choices else outputs.clip(-1, 1)
        return actions[0] if obs.shape == shape else actions

    def _by_node(self, inputs: np.ndarray) -> np.ndarray:
        outputs = self.outputs(inputs.reshape(-1, inputs.shape[-1]))
        actions = outputs[:, :NODE_ACTIONS].clip(-1, 1)
        # Logits are unbounded. Probabilities, stretched to [−1, 1], keep their order.
        odds = _odds(outputs[:, :POWER])
        actions[:, :POWER] = 2 * odds / odds.sum(1, keepdims=True) - 1
        classes = self._classes(outputs)
        return np.column_stack([actions, *(_CLASS_VALUES[chosen] for chosen in classes)])

    def _pooled(self, rows: np.ndarray) -> np.ndarray:
        outputs = self.outputs(rows.reshape(-1, rows.shape[-1])[:, :-3])
        parts, jobs = entries_of(rows[..., -3:])
        groupings, by_job = _means(outputs[:, :POWER], parts).argmax(1), _means(outputs, jobs)
        logits, classes = by_job[:, LEVEL_LOGITS], self._classes(by_job)
        if self._card.keywords.get("actions") == "discrete":
            choices = groupings, logits.argmax(1), *classes
            return np.hstack([chosen.reshape(len(rows), -1) for chosen in choices])
        odds = _odds(logits)
        actions = np.eye(NODE_ACTIONS, dtype=np.float32)[groupings]
        actions[:, POWER] = (odds @ POWER_LEVELS / odds.sum(1) + outputs[:, SHIFT]).clip(-1, 1)
        actions[rows[..., -1].ravel() < 0] = 1, 0, 0, 1
        return np.column_stack([actions, *(_CLASS_VALUES[chosen] for chosen in classes)])

    def _classes(self, outputs: np.ndarray) -> list[np.ndarray]:
        """Each node's traffic class, as one column, or no column if the network has none."""
        logits = outputs[:, OUTPUTS[self._card.kind] :]
        return [logits.argmax(1)] if logits.size else []


def entries_of(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which node's entry each node follows, for its grouping and for its power.

    Args:
        places: The last three columns of rows, (envs, nodes, 3).

    Returns:
        Two arrays of indices into all the batch's nodes, (envs * nodes,). A free node is its own.
    """
    envs, nodes = places.shape[:2]
    racks, leaders = places[..., 0].astype(int), places[..., 2].astype(int)
    jobs = np.where(leaders >= 0, leaders, np.arange(nodes)) + nodes * np.arange(envs)[:, None]
    _, first, part = np.unique((jobs * nodes + racks).ravel(), True, True)
    return first[part], jobs.ravel()


def _odds(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits - logits.max(1, keepdims=True))


def _means(values: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """For each node, the mean over the nodes that follow the same entry."""
    sums, width = np.zeros(values.size, values.dtype), values.shape[1]
    # `add.at` is several times faster on flat arrays.
    np.add.at(sums, (entries[:, None] * width + np.arange(width)).ravel(), values.ravel())
    sums = sums.reshape(values.shape)
    return sums[entries] / np.bincount(entries)[entries, None]
