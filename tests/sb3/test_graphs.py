"""ClusterPolicy under `observations="graph"`."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import tf_gym
from tf_gym.sb3 import ClusterPolicy, EdpCallback
from tf_gym.sb3.entries import Entries

SHORT = tf_gym.load_scenario("small", {"control": {"episode_steps": 8}})
FIELDS = ("parts", "jobs", "occupied", "grouped", "powered", "classed")


class NodesAlone(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.embed = torch.nn.Linear(space["node"].shape[-1], 4)

    def forward(self, obs):
        return self.embed(obs["node"]) * obs["node_mask"][:, -obs["node"].shape[1] :, None]


def model_with(wrap=lambda venv: venv, encoder=NodesAlone, **keywords):
    venv = wrap(tf_gym.make_sb3_vec_env(4, scenario=SHORT, observations="graph", **keywords))
    options = {"features_extractor_class": encoder} if encoder else {}
    return PPO(ClusterPolicy, venv, n_steps=4, batch_size=16, n_epochs=1, policy_kwargs=options)


@pytest.mark.parametrize("join", [None, np.concatenate, np.stack])
def test_a_graph_tells_which_entries_count_as_rows_do(join):
    batches = (gym.make_vec("Thunderfield-v0", 8, observations=kind) for kind in ("rows", "graph"))
    rows, graphs = batches
    older, newest = (graphs.reset(seed=seed)[0] for seed in (8, 0))
    if join:
        # As SB3's VecFrameStack, or Gymnasium's FrameStackObservation.
        axis = 1 if join is np.stack else -1
        newest = {key: join([older[key], newest[key]], axis) for key in newest}
    ours, theirs = (Entries(obs_as_tensor(obs, "cpu")) for obs in (newest, rows.reset(seed=0)[0]))
    for name in FIELDS:
        assert getattr(ours, name).equal(getattr(theirs, name)), name
    assert 0 < theirs.classed.sum() < theirs.powered.sum()
    assert 0 < theirs.grouped.sum() < len(theirs.parts[theirs.occupied].unique())


@pytest.mark.parametrize("actions", ["nodes", "discrete"])
def test_a_graph_encoder_is_trained_saved_and_scored(actions, tmp_path):
    model = model_with(actions=actions)
    before = model.policy.features_extractor.embed.weight.clone()
    model.learn(32, EdpCallback(2, every=10**6, baselines=[]))
    assert not before.equal(model.policy.features_extractor.embed.weight)
    model.policy.actor[-1].weight.data *= 1000
    model.save(tmp_path / "model.zip")
    rows = {"model": model, "zip": tmp_path / "model.zip"}
    options = {"scenario": SHORT, "episodes": 10, "placements": ["tiresias"]}
    ours, loaded = tf_gym.compare(rows, allow_pickle=True, **options).edp_ratio
    assert ours == loaded != 1


def test_mistakes_with_a_graph_are_refused_with_their_remedy():
    with pytest.raises(ValueError, match="Give features_extractor_class"):
        model_with(encoder=None)
    with pytest.raises(ValueError, match="norm_obs=False"):
        model_with(VecNormalize).learn(16)
    with pytest.raises(ValueError, match="any wrapper="):
        model_with(lambda venv: VecFrameStack(venv, 2)).learn(16, EdpCallback(2))
    env = gym.make("Thunderfield-v0", scenario=SHORT, observations="graph")
    with pytest.raises(ValueError, match="'job', which is missing"):
        PPO(ClusterPolicy, gym.wrappers.FilterObservation(env, ["node", "node_place"]))
