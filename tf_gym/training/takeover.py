"""Carrying on a run of the PPO that earlier releases trained on paired trials, under SB3's."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tf_gym.controllers.learned import Learned
from tf_gym.controllers.weights import CARD_FILE, Weights, load_weights, save_weights
from tf_gym.ids.registry import make_batch
from tf_gym.support.errors import InputError
from tf_gym.training.run import TrainingRun

_KEPT_IN = "paired-ppo"
_ENVS, _EPISODES, _STEPS = 16, 80, 10
_LEARNING_RATE = 3e-3
# Keeps the other groupings likely enough for PPO to try them.
_ENTROPY_BONUS = 0.2


def paired_weights(folder: Path) -> Weights | None:
    """The earlier network in a folder that has no checkpoint of ours yet."""
    return load_weights(folder) if (folder / CARD_FILE).exists() else None


def imitate(policy: Any, earlier: Weights, run: TrainingRun) -> None:
    """Fits a `ClusterPolicy` to an earlier network's actions, and keeps that in a subfolder."""
    keywords = getattr(run.recipe.settings, "keywords", {})
    if (keywords.get("observations"), keywords.get("actions")) != ("rows", "nodes"):
        raise InputError("This run carries on with rows and actions for nodes. Set no keywords.")
    save_weights(run.folder / _KEPT_IN, earlier)
    front = functools.partial(make_batch, run.recipe.env, _ENVS, num_threads=1)
    # The same episodes twice, since the two networks read different observations.
    pairs = [
        [
            front(scenario=scenario, placement=placement, observations=kind)
            for kind in ("flat", "rows")
        ]
        for scenario, placement, _ in run.mix
    ]
    random = np.random.default_rng(run.recipe.seed)
    optimiser = torch.optim.Adam(policy.actor.parameters())
    chosen = random.choice(len(pairs), _EPISODES, p=[share for _, _, share in run.mix])
    for done, index in enumerate(chosen):
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - done / _EPISODES)
        teacher = Learned(pairs[index][0], earlier)
        options = {"episode": random.integers(2**61, size=_ENVS)}
        flat, rows = (envs.reset(options=options)[0] for envs in pairs[index])
        for _ in range(min(_STEPS, run.mix[index][0].control.episode_steps)):
            actions = teacher.predict(flat)[0]
            ours = policy.get_distribution(torch.from_numpy(rows))
            fit = ours.log_prob(torch.from_numpy(actions)) + _ENTROPY_BONUS * ours.entropy()
            optimiser.zero_grad()
            (-fit.mean()).backward()
            optimiser.step()
            flat, rows = (envs.step(actions)[0] for envs in pairs[index])
