import json
import shutil

import gymnasium as gym
import numpy as np
import pytest

import tf_gym
from tests.samples import rows
from tf_gym.ids.entry import TRAINED
from tf_gym.tasks.v0.features import NODE_FEATURES


@pytest.fixture
def env():
    return gym.make("Thunderfield-v0", scenario="small")


@pytest.mark.parametrize(
    ("env_id", "recorded"),
    [("Thunderfield-v0", [0.892, 0.903, 0.908, 0.907]), ("ThunderfieldSite-v0", [0.806, 0.801])],
)
def test_shipped_weights_keep_their_scores(env_id, recorded):
    table = tf_gym.compare(["dl-amcc", "ppo"], env=env_id, episodes=12, split="val")
    # Rounding differs between processors, and contention amplifies it.
    assert table.edp_ratio.tolist() == pytest.approx(recorded, abs=0.005)


@pytest.mark.parametrize("scenario", ["small", {"cluster": {"pods": 5}}, {"control": {"stack": 1}}])
def test_one_set_of_weights_serves_any_size_and_stack_singly_or_batched(scenario):
    envs = gym.make_vec("Thunderfield-v0", num_envs=3, scenario=scenario)
    obs, _ = envs.reset(seed=0)
    controller = tf_gym.load_controller("dl-amcc", envs)
    actions, _ = controller.predict(obs)
    assert envs.action_space.contains(actions)
    np.testing.assert_allclose(controller.predict(obs[2])[0], actions[2], atol=1e-4)


def cut_short(folder):
    weights = folder / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])


def edit_card(**changes):
    def edit(folder):
        card = folder / "controller.json"
        card.write_text(json.dumps(json.loads(card.read_text()) | changes))

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut_short, "cut short"),
        (edit_card(format_version=4), "Upgrade tf_gym"),
        (edit_card(inputs={"frames": 2}), "does not match"),
        (edit_card(inputs={"features": NODE_FEATURES[1:], "extras": 1}), "features that"),
        (lambda folder: (folder / "controller.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "controller.json").unlink(), "has no controller.json"),
    ],
)
def test_a_damaged_run_folder_is_explained(env, tmp_path, damage, message):
    folder = shutil.copytree(TRAINED / "dl-amcc", tmp_path / "run")
    damage(folder)
    with pytest.raises(ValueError, match=message):
        tf_gym.load_controller(folder, env)


def test_a_misspelt_name_and_a_foreign_observation_are_explained(env):
    with pytest.raises(ValueError, match="Did you mean 'dl-amcc'"):
        tf_gym.load_controller("dlamcc", env)
    with pytest.raises(ValueError, match="has shape"):
        tf_gym.load_controller("ppo", env).predict(np.zeros(7))
    with pytest.raises(ValueError, match="has shape"):
        tf_gym.load_controller("dl-amcc", env).burst_probability(np.zeros(7))


@pytest.mark.parametrize("index", range(len(rows.IDS)), ids=rows.IDS)
def test_rows_keep_their_recorded_values(index):
    recorded = np.array(rows.RECORDING.read_text().splitlines()[index].split(), float)
    assert rows.column_sums(rows.IDS[index]) == pytest.approx(recorded, abs=1e-3)
