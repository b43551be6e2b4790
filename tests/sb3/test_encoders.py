"""ClusterPolicy uses each of its arguments, and refuses algorithms that it cannot serve."""

from pathlib import Path

import gymnasium as gym
import pytest
import torch
import yaml
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import tf_gym
from tf_gym.evaluation import leaderboard
from tf_gym.ids.registry import entry_of
from tf_gym.sb3 import ClusterPolicy, save_run
from tf_gym.sb3.zoo import with_arguments

SHORT = tf_gym.load_scenario("small", {"control": {"episode_steps": 8}})


class Attention(BaseFeaturesExtractor):
    def __init__(self, space, width=6):
        super().__init__(space, width)
        self.embed = torch.nn.Linear(space.shape[1], width)

    def forward(self, rows):
        nodes = self.embed(rows)
        return (nodes @ nodes.mT).softmax(-1) @ nodes


class Pooling(Attention):
    def forward(self, rows):
        return super().forward(rows).mean(1)


def model_with(actions="nodes", **policy_kwargs):
    venv = tf_gym.make_sb3_vec_env(4, scenario=SHORT, observations="rows", actions=actions)
    return PPO(ClusterPolicy, venv, n_steps=4, batch_size=16, seed=0, policy_kwargs=policy_kwargs)


@pytest.mark.parametrize(("actions", "shared"), [("nodes", True), ("discrete", False)])
def test_an_encoder_is_trained_saved_and_scored(actions, shared, tmp_path):
    model = model_with(
        actions,
        features_extractor_class=Attention,
        features_extractor_kwargs={"width": 5},
        share_features_extractor=shared,
    )
    encoders = model.policy.pi_features_extractor, model.policy.vf_features_extractor
    before = [encoder.embed.weight.clone() for encoder in encoders]
    model.learn(32)
    assert model.policy.actor[0].in_features == 5
    assert not any(torch.equal(a.embed.weight, b) for a, b in zip(encoders, before, strict=True))
    calls = []
    encoders[0].register_forward_hook(lambda *_: calls.append(1))
    tf_gym.compare({"mine": model}, scenario=SHORT, episodes=10, placements=["hived"])
    assert calls
    with pytest.raises(ValueError, match="no encoder"):
        save_run(model, tmp_path)


class Numbered(Attention):
    def __init__(self, space):
        super().__init__(space)
        self.each = torch.nn.Parameter(torch.zeros(space.shape[0], 6))

    def forward(self, rows):
        return super().forward(rows) + self.each


def test_an_encoder_plays_a_cluster_of_another_size(tmp_path):
    model = model_with(features_extractor_class=Attention, features_extractor_kwargs={"width": 5})
    model.policy.actor[-1].weight.data *= 100
    model.save(tmp_path / "model.zip")
    env = gym.make("Thunderfield-v0", observations="rows")
    rows, _ = env.reset(seed=0)
    # The same weights, put by hand into a model that was made for this cluster.
    native = PPO(ClusterPolicy, env, n_steps=64, policy_kwargs=model.policy_kwargs)
    native.policy.load_state_dict(model.policy.state_dict())
    wanted, random = native.predict(rows, deterministic=True)[0], torch.get_rng_state()
    assert (tf_gym.load_controller(model, env).predict(rows)[0] == wanted).all()
    assert torch.get_rng_state().equal(random)
    plain = gym.make("Thunderfield-v0")
    loaded = tf_gym.load_controller(tmp_path / "model.zip", plain, allow_pickle=True)
    assert loaded.predict(plain.reset(seed=0)[0])[0] == pytest.approx(wanted, abs=1e-5)


def test_weights_for_one_size_are_refused_before_any_task_is_played():
    env = gym.make("Thunderfield-v0", observations="rows")
    model = PPO(
        ClusterPolicy, env, n_steps=64, policy_kwargs={"features_extractor_class": Numbered}
    )
    with pytest.raises(ValueError, match=r"'mine' on the task 'llm'.*number of nodes"):
        leaderboard.score(entry_of(None), {"mine": model}, pytest.fail, episodes=1)


def test_an_encoder_must_keep_the_nodes_apart():
    with pytest.raises(ValueError, match=r"\(batch, nodes, features\)"):
        model_with(features_extractor_class=Pooling)


def test_orthogonal_weights_are_given_when_asked_for():
    weight = model_with(ortho_init=True).policy.actor[0].weight
    assert torch.allclose(weight @ weight.T, 2 * torch.eye(64), atol=1e-4)


# Stands in for sb3-contrib's, which builds its policy just as PPO does.
TRPO = type("TRPO", (PPO,), {"__module__": "sb3_contrib.trpo.trpo"})


@pytest.mark.parametrize(
    ("algorithm", "options"), [(SAC, {"buffer_size": 8}), (TD3, {"buffer_size": 8}), (TRPO, {})]
)
def test_other_algorithms_are_refused_before_training(algorithm, options):
    env = gym.make("Thunderfield-v0", scenario=SHORT, observations="rows")
    with pytest.raises(ValueError, match=f"PPO and A2C, not with {algorithm.__name__}"):
        algorithm(ClusterPolicy, env, **options)


def test_the_zoos_file_gives_evaluation_the_keywords_too():
    text = (Path(__file__).parents[2] / "agents" / "rl_zoo_ppo.yml").read_text()
    (wrapper,) = yaml.safe_load(text)["Thunderfield-v0"]["env_wrapper"]
    # As the Zoo makes its evaluation: with the wrappers, and only its command line's arguments.
    venv = make_vec_env(
        gym.spec("Thunderfield-v0").make,
        env_kwargs={"scenario": SHORT},
        wrapper_class=with_arguments,
        wrapper_kwargs=wrapper["tf_gym.sb3.zoo.with_arguments"],
    )
    model = PPO(ClusterPolicy, venv, n_steps=4, batch_size=4).learn(4)
    assert (venv.observation_space.shape[0], model.ep_info_buffer[0]["l"]) == (8, 2)
