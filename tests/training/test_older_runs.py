"""Run folders of versions 1 and 2 carry on, and their pickles are read only where that is safe."""

import shutil

import numpy as np
import pytest
import torch

import tf_gym
from tests.samples.record import SAMPLES, actions_of
from tf_gym.controllers.weights import Weights, load_weights, save_weights


@pytest.fixture
def old_torch(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1"))


@pytest.mark.usefixtures("old_torch")
@pytest.mark.parametrize(("samples", "power"), [(SAMPLES, -0.5), (SAMPLES / "format-2", 0.6)])
def test_paired_trials_carry_on_under_sb3_from_their_actions(samples, power, tmp_path):
    run = shutil.copytree(samples / "ppo", tmp_path / "run")
    card, layers = load_weights(run)
    layers[-1] = 0 * layers[-1][0], np.float32([0, 2, 0, power])
    # So near the run's end, PPO's rate is almost 0, and leaves the fitted policy as it is.
    card = card.model_copy(update={"trained_steps": 10**6})
    save_weights(run, Weights(card, layers))
    before = actions_of(run)
    assert tf_gym.train("ppo", run, resume=True)["trained_steps"] == card.trained_steps
    assert actions_of(run) == before
    assert tf_gym.train("ppo", run, steps=10**6 + 1, resume=True)["trained_steps"] > 10**6
    assert (load_weights(run).card.kind, actions_of(run / "paired-ppo")) == (
        "cluster-policy",
        before,
    )
    assert not list(run.rglob("*.pt"))
    envs = tf_gym.make_sb3_vec_env(8, seed=0, scenario="small")
    obs = envs.reset()
    actions = tf_gym.load_controller(run, envs).predict(obs)[0].reshape(-1, 4)
    held = actions[actions[:, 3] < 1]
    assert held[:, 3].mean() == pytest.approx(power, abs=0.1)
    assert (held[:, :3].argmax(1) == 1).mean() > 0.9


@pytest.mark.usefixtures("old_torch")
def test_a_pickled_checkpoint_is_refused_where_torch_cannot_read_it_safely(tmp_path):
    run = shutil.copytree(SAMPLES / "format-2" / "dl-amcc", tmp_path / "run")
    with pytest.raises(ValueError, match=r"pickle.*torch 2\.10 or later"):
        tf_gym.train("dl-amcc", run, steps=100, resume=True)
    assert actions_of(run) == actions_of(SAMPLES / "format-2" / "dl-amcc")


def test_a_pickled_checkpoint_is_checked_and_then_replaced(tmp_path):
    run = shutil.copytree(SAMPLES / "format-2" / "dl-amcc", tmp_path / "run")
    path = run / "checkpoint.pt"
    whole = path.read_bytes()
    for damage in (
        lambda: torch.save(torch.load(path, weights_only=True) | {"run": "other"}, path),
        lambda: path.write_bytes(whole[:4000]),
    ):
        damage()
        with pytest.raises(ValueError, match="damaged, or belongs to another run"):
            tf_gym.train("dl-amcc", run, steps=64, resume=True)
    path.write_bytes(whole)
    assert tf_gym.train("dl-amcc", run, steps=64, resume=True)["trained_steps"] >= 64
    assert not path.exists()
