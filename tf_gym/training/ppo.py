"""Training Stable-Baselines3's own PPO, in rounds that each end with a checkpoint."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from tf_gym.controllers.weights import Weights
from tf_gym.envs.sb3 import make_sb3_vec_env
from tf_gym.ids.registry import registration_of
from tf_gym.sb3 import ClusterPolicy, PairedEpisodes
from tf_gym.sb3.export import weights_of
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.scenario import Scenario
from tf_gym.support.errors import InputError
from tf_gym.training.checkpoints import Progress
from tf_gym.training.run import TrainingRun
from tf_gym.training.settings import PpoSettings
from tf_gym.training.takeover import imitate, paired_weights

_EVALUATIONS = 20
_FINAL_DEVIATION_SHARE = 0.25
# 8 GB, of which SB3 makes a copy.
_MOST_ROLLOUT_VALUES = 2 * 10**9


class _Lagrangian(VecEnvWrapper):
    """Charges for `info["cost"]`, at a price for each variation that rises while it costs too much.

    Args:
        variations: Each environment's, as an index into `prices`, which this changes in place.
    """

    def __init__(
        self, venv: VecEnv, variations: np.ndarray, prices: np.ndarray, settings: PpoSettings
    ) -> None:
        super().__init__(venv)
        self._variations, self._prices, self._rate = variations, prices, settings.multiplier_rate
        self._limit = settings.cost_limit * settings.hold

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = self.venv.step_wait()
        costs = np.array([info["cost"] for info in infos])
        for index in set(self._variations.tolist()):
            excess = min(1, costs[self._variations == index].mean() / self._limit - 1)
            self._prices[index] = max(0, self._prices[index] + self._rate * excess)
        return obs, rewards - self._prices[self._variations] * costs, dones, infos


def train_ppo(
    run: TrainingRun, settings: PpoSettings, on_progress: Callable[[float], None] | None
) -> Weights:
    """Trains from the run's checkpoint or from scratch. The controller acts at every step."""
    prices = torch.zeros(len(run.mix), dtype=torch.float64)
    models, shares = _models(run, settings, prices.numpy())
    policy, hold = models[0].policy, settings.hold
    # As a buffer, the prices are part of each checkpoint.
    policy.register_buffer("prices", prices)
    steps, done = run.restore(policy, policy.optimizer)
    if not done and (earlier := paired_weights(run.folder)):
        if (steps := earlier.card.trained_steps) >= settings.steps:
            return earlier
        imitate(policy, earlier, run)

    def weights() -> Weights:
        models[0].num_timesteps = steps // hold
        return weights_of(models[0], hold=1)

    while steps < settings.steps:
        # Seeded by the position in the run, so that a resumed run equals an unbroken one.
        random = np.random.default_rng([run.recipe.seed, steps])
        seed, model = int(random.integers(2**31)), models[random.choice(len(models), p=shares)]
        before, steps, done = steps, steps + _learn(model, settings, steps, seed), done + 1
        run.checkpoint(policy, policy.optimizer, Progress(steps, done))
        run.log.scalars(_curves(model), steps)
        due = steps * _EVALUATIONS // settings.steps > before * _EVALUATIONS // settings.steps
        if (due or done == 1) and steps < settings.steps:
            run.publish(weights())
        if on_progress:
            on_progress(min(1.0, steps / settings.steps))
    return weights()


def _learn(model: PPO, settings: PpoSettings, steps: int, seed: int) -> int:
    """Learns for one round, from new episodes. Returns its simulated steps."""
    left, hold, env = 1 - steps / settings.steps, settings.hold, model.get_env()
    assert env
    fade = min(1, 2 * left)
    model.lr_schedule = lambda _progress: settings.learning_rate * fade
    if settings.power_deviations and isinstance(model.policy, ClusterPolicy):
        share = _FINAL_DEVIATION_SHARE + (1 - _FINAL_DEVIATION_SHARE) * fade
        deviations = torch.tensor(settings.power_deviations) * share
        model.policy.log_deviations.requires_grad_(False).copy_(deviations.log())
    final = settings.ent_coef * settings.final_ent_share
    model.ent_coef = final + (settings.ent_coef - final) * left
    model.set_random_seed(seed)
    model.policy.observation_space = model.observation_space
    # A new count of steps makes SB3 reset the environments.
    model.learn(
        -(-min(settings.round_steps, settings.steps - steps) // hold), log_interval=sys.maxsize
    )
    return model.num_timesteps * hold


def _curves(model: PPO) -> dict[str, float]:
    curves = {name: float(value) for name, value in model.logger.name_to_value.items()}
    if returns := [episode["r"] for episode in model.ep_info_buffer or ()]:
        curves["rollout/ep_rew_mean"] = float(np.mean(returns))
    return curves


def _models(
    run: TrainingRun, settings: PpoSettings, prices: np.ndarray
) -> tuple[list[PPO], list[float]]:
    """A model for each size of cluster, with one policy for all, and their shares of the rounds."""
    rows = settings.policy == "ClusterPolicy"
    sizes = defaultdict(list)
    for index, (scenario, _, _) in enumerate(run.mix):
        size = scenario.cluster.nodes, scenario.control.stack, scenario.control.engine
        # Only a native batch needs its clusters to be alike.
        sizes[size if registration_of(run.recipe.env).vector else None].append(index)
    models: list[PPO] = []
    for members in sizes.values():
        venv = _batch(run, settings, members, prices)
        if models and not rows and venv.observation_space != models[0].observation_space:
            raise InputError(
                "The variations differ in size, which only a policy for one node can follow. Set "
                'keywords.observations = "rows", or give them all one size.'
            )
        values = settings.n_steps * venv.num_envs * math.prod(venv.observation_space.shape or ())
        if values > _MOST_ROLLOUT_VALUES:
            raise InputError(
                f"A rollout would hold {values:,} values, and the limit is "
                f"{_MOST_ROLLOUT_VALUES:,}. Lower envs or n_steps in the config."
            )
        model = PPO(
            ClusterPolicy if rows else "MlpPolicy",
            venv,
            n_steps=settings.n_steps,
            batch_size=min(settings.batch_size, settings.n_steps * venv.num_envs),
            n_epochs=settings.epochs,
            gamma=settings.gamma,
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip_range,
            policy_kwargs={"net_arch": {"pi": settings.hidden, "vf": settings.critic_hidden}},
            seed=run.recipe.seed,
            device="cpu",
        )
        model.set_logger(Logger(None, []))
        models.append(model)
        model.policy = models[0].policy
    return models, [sum(run.mix[index][2] for index in members) for members in sizes.values()]


def _batch(
    run: TrainingRun, settings: PpoSettings, members: list[int], prices: np.ndarray
) -> VecEnv:
    """About `settings.envs` environments, divided among some variations by their shares."""
    shares = np.array([run.mix[index][2] for index in members])
    counts = (shares / shares.sum() * settings.envs / settings.copies).round().clip(1).astype(int)
    variations = np.tile(np.repeat(members, counts), settings.copies)
    aims = {index: _with_margin(run.mix[index][0], settings.budget_margin) for index in members}
    options: dict[str, Any] = {"scenario": [aims[index] for index in variations]}
    placements = [run.mix[index][1] for index in variations]
    if registration_of(run.recipe.env).vector:
        options |= {"placement": placements, "num_threads": 1}
    elif len(set(placements)) > 1:
        raise InputError(f"{run.recipe.env} trains under one placement. Give all variations one.")
    elif placements[0]:
        options["placement"] = placements[0]
    venv = make_sb3_vec_env(len(variations), env=run.recipe.env, **{**options, **settings.keywords})
    if settings.multiplier_rate and any(one.control.max_slowdown for one in aims.values()):
        venv = _Lagrangian(venv, variations, prices, settings)
    return PairedEpisodes(venv, settings.copies) if settings.copies > 1 else venv


def _with_margin(scenario: Scenario, margin: float) -> Scenario:
    if not (margin and (budget := scenario.control.max_slowdown)):
        return scenario
    return load_scenario(scenario, {"control": {"max_slowdown": 1 + (1 - margin) * (budget - 1)}})
