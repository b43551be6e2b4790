"""`dl-amcc`, `ppo` and users' runs: a stored network, fitted to an environment."""

from pathlib import Path
from typing import Any

import numpy as np

from tf_gym.controllers.base import Controller, Predictor
from tf_gym.controllers.converted import Converted
from tf_gym.controllers.network import BURST, Network
from tf_gym.controllers.weights import Card, Weights, load_weights
from tf_gym.ids.description import describe
from tf_gym.support.errors import InputError
from tf_gym.tasks.v0.context.inputs import InputReader
from tf_gym.tasks.v0.rows import row_inputs


class Learned(Controller):
    """Gives a network each node's inputs from the flat observation, on a cluster of any size.

    Attributes:
        trained_steps: The environment steps that it was trained on.
    """

    thread_safe = True

    def __init__(self, env: Any, weights: Weights) -> None:
        super().__init__(env)
        card, self._network = weights.card, Network(weights)
        assert card.inputs
        self.trained_steps, self._kind = card.trained_steps, card.kind
        self._reader = InputReader(self.view.scenario, card.inputs, len(self.view.node_features))

    def burst_probability(self, observation: np.ndarray) -> np.ndarray:
        """DL-AMCC's chance that each node's lead job bursts in the next step, (..., nodes)."""
        if self._kind != "dl-amcc":
            raise InputError("Only DL-AMCC has a burst head. Load a dl-amcc controller.")
        obs = self._checked(observation)
        logits = self._network.outputs(self._reader.rows(obs))[:, BURST]
        return (0.5 + 0.5 * np.tanh(logits / 2)).reshape(*obs.shape[:-1], -1)

    def _decide(self, obs: np.ndarray, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        inputs = self._reader.rows(obs).reshape(len(obs), self.view.num_nodes, -1)
        return self._network.predict(inputs, state)


def load_run(folder: Path, env: Any) -> Predictor:
    """The controller in a run folder, converted if the environment has other keywords."""
    entry, weights = describe(env).entry, load_weights(folder)
    card = weights.card
    entry.refuse_other(card.environment, f"The controller in {folder}")
    if card.kind != "mlp-policy" and not _reads(card, entry.task):
        raise InputError(
            f"The controller in {folder} reads features that {entry.id} lacks. Copy it again."
        )
    if card.inputs:
        return Learned(env, weights)
    if entry.task is None:
        return Network(weights)
    held = entry.keywords_with(card.keywords)._replace(hold=card.hold).checked()
    return Converted(env, Network(weights), held, card.trained_steps)


def _reads(card: Card, task: Any) -> bool:
    """Whether a task offers what a network for one node reads."""
    if task and card.inputs:
        return card.inputs.extras <= row_inputs(task).extras
    return bool(task) and card.observation_shape == (len(task.ROW_FEATURES),)
