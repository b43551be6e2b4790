"""Unmodified PPO and A2C, and DL-AMCC, learn."""

from pathlib import Path

import pytest
import torch
from stable_baselines3 import A2C

import tf_gym
from tf_gym.sb3 import ClusterPolicy, PairedEpisodes, as_controller

SHORT = tf_gym.load_scenario("small", {"control": {"episode_steps": 48}})


def edp_against_all_rack(model):
    rows = {"mine": model if isinstance(model, Path) else as_controller(model, hold=1)}
    options = {"placements": ["tiresias"], "episodes": 64, "split": "val", "baseline": "all-rack"}
    return tf_gym.compare(rows, scenario=SHORT, **options).edp_ratio[0]


def untrained(algorithm, actions, **options):
    torch.set_num_threads(1)
    keywords = {"observations": "rows", "actions": actions, "reward": "additive", "hold": 4}
    venv = PairedEpisodes(tf_gym.make_sb3_vec_env(128, scenario=SHORT, num_threads=1, **keywords))
    model = algorithm(ClusterPolicy, venv, gamma=0, ent_coef=0.01, seed=0, **options)
    assert edp_against_all_rack(model) > 1.03
    return model


@pytest.mark.parametrize(
    ("learner", "config"),
    [
        ("ppo", {"steps": 400_000, "episode_steps": 48, "epochs": 2, "hidden": [64, 64]}),
        ("dl-amcc", {"steps": 6_000, "rounds": 2, "batch_size": 128}),
    ],
)
def test_a_short_run_beats_the_best_constant(learner, config, tmp_path):
    config = config | {"variations": [{}], "val_episodes": 2}
    tf_gym.train(learner, tmp_path, scenario=SHORT, config=config)
    assert edp_against_all_rack(tmp_path) < 0.99


def test_a2c_learns_with_discrete_actions():
    model = untrained(A2C, "discrete", n_steps=2, normalize_advantage=True, learning_rate=1e-3)
    assert edp_against_all_rack(model.learn(30_000)) < 1.015
