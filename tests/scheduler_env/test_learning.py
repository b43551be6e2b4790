"""That the id can be learned, that what ships keeps its scores, and that its episodes stay."""

import json

import pytest
from stable_baselines3 import PPO

import tf_gym
from tests.samples import scheduler_v0, v0
from tests.scheduler_env.helpers import ID, Random

pytestmark = pytest.mark.filterwarnings("ignore:The episodes come from only")
QUICK = {"env": ID, "episodes": 6, "split": "val"}


@pytest.mark.parametrize("case", scheduler_v0.CASES)
def test_recorded_episodes_play_as_they_did(case):
    recorded = json.loads(scheduler_v0.RECORDING.read_text())[case]
    assert v0.differences(recorded, scheduler_v0.summary(case), 1e-5) == []


def test_stock_ppo_beats_the_twin_after_a_short_run():
    venv = tf_gym.make_sb3_vec_env(8, env=ID)
    options = {"n_steps": 256, "batch_size": 512, "n_epochs": 5, "gamma": 0.9, "gae_lambda": 0.5}
    model = PPO("MlpPolicy", venv, learning_rate=2e-3, seed=0, **options).learn(20_000)
    rows = {"mine": tf_gym.sb3.as_controller(model), "random": Random}
    edp = tf_gym.compare(rows, **QUICK).set_index("controller").edp_ratio
    assert edp["mine"] < min(0.95, edp["random"] - 0.1)


def test_the_shipped_policies_keep_their_scores():
    names = ["rule", "ppo", "ppo-seed-0", "ppo-seed-2"]
    table = tf_gym.compare(names, **QUICK).set_index("controller")
    assert table.edp_ratio[names].tolist() == pytest.approx([0.632, 0.623, 0.635, 0.632], abs=0.02)
