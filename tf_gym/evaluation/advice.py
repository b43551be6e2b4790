"""Telling whoever trains a stock policy on a whole cluster what learns there instead."""

import functools
import warnings
from pathlib import Path
from typing import Any

from tf_gym.controllers.weights import load_weights
from tf_gym.ids.description import Description

_STOCK_PACKAGES = ("stable_baselines3.", "sb3_contrib.")


def advise_on_policy(policy: Any, description: Description) -> None:
    """Warns of one of SB3's own policies, under any algorithm, that acts for every node.

    A user's own encoder, a policy that racks share, and a wrapper's smaller action may all learn.
    """
    parts = type(policy), getattr(policy, "features_extractor_class", object)
    stock = all(part.__module__.startswith(_STOCK_PACKAGES) for part in parts)
    if stock and policy.action_space.shape == description.action_space.shape:
        _advise(description)


def advise_on_run(folder: Path, description: Description) -> None:
    """Likewise of a run folder that holds such a policy."""
    if load_weights(folder).card.kind == "mlp-policy":
        _advise(description)


def _advise(description: Description) -> None:
    # Only where the id's own recipe shares a network among the nodes. Elsewhere stock is right.
    recipe = description.entry.learners.get("ppo", {})
    if recipe.get("keywords", {}).get("observations") == "rows":
        _warn_once(description.id)


# Python's own record of warnings shown is lost whenever a library changes the filters.
@functools.cache
def _warn_once(env_id: str) -> None:
    warnings.warn(
        f"SB3's stock policies, such as MlpPolicy under PPO, SAC or TD3, learn little on {env_id}, "
        "where all the nodes share one reward. Use PPO with tf_gym.sb3.ClusterPolicy and "
        "observations='rows': the README has the recipe.",
        stacklevel=1,
    )
