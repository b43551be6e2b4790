"""Taking a trained SB3 model to `compare`, or to a run folder."""

import os
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor

from tf_gym.controllers.base import Factory
from tf_gym.controllers.models import ModelFactory, saw_normalised
from tf_gym.controllers.weights import CARD_FILE, Weights, save_weights
from tf_gym.ids.description import describe
from tf_gym.sb3.policy import ClusterPolicy
from tf_gym.sb3.stored import stored_actor
from tf_gym.support.errors import InputError
from tf_gym.support.folders import sole_writer
from tf_gym.tasks.keywords import Keywords


def as_controller(model: Any, normalize: Any = None, hold: int | None = None) -> Factory:
    """A factory for `compare` and `load_controller`, which runs a model on the plain environment.

    Args:
        model: Any SB3 model, trained or loaded. Its observation space knows its keywords.
        normalize: The `VecNormalize` that it was trained behind, if it no longer has it.
        hold: For how many steps to keep each action; by default, as in training.
    """
    return ModelFactory(model, normalize, hold)


def save_run(model: Any, folder: str | os.PathLike[str], hold: int | None = None) -> None:
    """Writes a model's actor as a run folder, which loads without torch and runs no code.

    Args:
        model: An SB3 model with `ClusterPolicy`, or with the `MlpPolicy` of PPO and A2C.
        folder: It may hold the run's logs, but no controller yet.
        hold: As for `as_controller`.
    """
    weights = weights_of(model, hold)
    with sole_writer(Path(folder)):
        if Path(folder, CARD_FILE).exists():
            raise InputError(f"{folder} already holds a controller. Choose another folder.")
        save_weights(Path(folder), weights)


def weights_of(model: Any, hold: int | None = None) -> Weights:
    """What `save_run` writes."""
    policy = getattr(model, "policy", None)
    weights = policy._exported() if isinstance(policy, ClusterPolicy) else _stock_actor(policy)
    if weights is None or saw_normalised(model):
        raise InputError(
            "save_run writes ClusterPolicy or the MlpPolicy of PPO and A2C, with ReLU or Tanh, no "
            "encoder, and the environment's own observations and actions. Save any other model "
            "with model.save, and give its zip to compare or leaderboard with --allow-pickle. A "
            "ClusterPolicy with your own encoder then plays clusters of any size, unless the size "
            "of a layer depends on the number of nodes."
        )
    changes = {"trained_steps": model.num_timesteps * weights.card.hold, "seed": model.seed or 0}
    if hold is not None:
        changes["hold"] = Keywords(hold=hold).checked().hold
        if hold != 1 and "hold" not in weights.card.keywords:
            raise InputError(f"{weights.card.environment} holds no action. Leave out hold.")
    if env := model.get_env():
        changes["engine"] = describe(env).scenario.control.engine
    return Weights(weights.card.model_copy(update=changes), weights.layers)


def _stock_actor(policy: Any) -> Weights | None:
    if type(policy) is not ActorCriticPolicy or policy.squash_output:
        return None
    space: Any = policy.action_space
    ours = isinstance(space, spaces.MultiDiscrete) or space == spaces.Box(-1, 1, space.shape)
    if not ours or policy.features_extractor_class is not FlattenExtractor:
        return None
    return stored_actor(policy, "mlp-policy", [*policy.mlp_extractor.policy_net, policy.action_net])
