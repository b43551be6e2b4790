"""An SB3 policy's actor as the plain weights that `controllers.network` runs."""

import hashlib
from collections.abc import Sequence
from typing import Any

from gymnasium import spaces
from torch import nn

from tf_gym.controllers.weights import Card, Weights
from tf_gym.ids.description import read_mark

_ACTIVATIONS = {nn.ReLU: "relu", nn.Tanh: "tanh"}


def stored_actor(policy: Any, kind: Any, actor: Sequence[nn.Module]) -> Weights | None:
    """None unless the policy has a known activation, and reads our observations as they come."""
    env_id, keywords = read_mark(policy.observation_space)
    if env_id is None or policy.activation_fn not in _ACTIVATIONS:
        return None
    layers = [
        (layer.weight.numpy(force=True).T.copy(), layer.bias.numpy(force=True).copy())
        for layer in actor
        if isinstance(layer, nn.Linear)
    ]
    whole, shape = kind == "mlp-policy", policy.observation_space.shape
    discrete = isinstance(policy.action_space, spaces.MultiDiscrete)
    card = Card(
        kind=kind,
        environment=env_id,
        activation=_ACTIVATIONS[policy.activation_fn],
        observation_shape=shape if whole else shape[1:],
        choices=policy.action_space.nvec.tolist() if whole and discrete else (),
        trained_steps=0,
        seed=0,
        keywords=keywords._asdict(),
        hold=getattr(keywords, "hold", 1),
        run_id=hashlib.sha256(layers[-1][0].tobytes()).hexdigest(),
    )
    return Weights(card, layers)
