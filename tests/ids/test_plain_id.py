"""The shared commands on an id of another shape, which none of them knows."""

import copy
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import PPO
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf_gym
from tests.ids.coins import ID, Fast
from tf_gym.ids import registry
from tf_gym.ids.description import describe
from tf_gym.sb3 import EdpCallback

ROOT = Path(__file__).parents[2]
OPTIONS = ("--env", ID, "--episodes", 12)


@pytest.fixture(autouse=True)
def registered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    registry.register(ID, "tests.ids.coins:ENTRY", "tests.ids.coins:CoinsEnv")
    yield
    del registry.REGISTERED[ID], gym.registry[ID]


def test_compare_pools_the_ids_own_sums_and_has_no_placement(cli):
    slow, fast = cli("compare", *OPTIONS, "--workers", 2, "--json").json["rows"]
    assert (slow["controller"], slow["edp_ratio"]) == ("slow", 1)
    assert list(fast) == ["controller", "edp_ratio", "edp_ci95", "energy_ratio", "runs"]
    assert (fast["edp_ratio"], fast["energy_ratio"]) == pytest.approx((2 / 3, 2))
    episodes = pd.read_csv("runs/compare-1/episodes.csv")
    assert list(episodes)[5:] == [
        *("controller", "run", "episode", "history", "energy_j", "jct_s"),
        *("env", "engine", "reward"),
    ]
    assert episodes.jct_s[episodes.controller == "fast"].tolist() == [2, 3, 4] * 4
    tags = EventAccumulator("runs/compare-1/fast").Reload().Tags()["scalars"]
    assert tags == ["eval_test/edp_ratio", "eval_test/energy_ratio"]
    assert "energy" in cli("compare", *OPTIONS).out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("compare", "--placements", "hived"), "takes no placement"),
        (("compare", "--controllers", "pid"), "'pid' is for Thunderfield-v0"),
        (("plot", "--controller", "slow"), "plays whole episodes"),
        (("plot", "--placement", "hived"), "takes no placement"),
    ],
)
def test_what_the_id_lacks_is_refused(cli, options, words):
    result = cli(*options, "--env", ID)
    assert (result.code, words in result.err) == (2, True)


def test_plot_and_dataset_take_its_own_controller(cli, tmp_path, monkeypatch):
    assert cli("plot", "--env", ID, "--json").json["edp_ratio"] == pytest.approx(2 / 3)
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert cli("dataset", *OPTIONS).code == 0
    episode = minari.load_dataset("thunderfield/fast-v0")[1]
    assert (episode.actions.dtype, episode.actions.tolist()) == (np.int64, [[1]] * 3)
    assert episode.terminations.tolist() == [False, False, True]


def test_sb3_trains_on_it_beside_its_baselines_and_is_compared():
    venv = tf_gym.make_sb3_vec_env(2, 0, env=ID, reward="time", scenario=["small", "default"])
    assert [one.cluster.nodes for one in describe(venv).scenarios] == [8, 32]
    model = PPO("MlpPolicy", venv, n_steps=8, batch_size=16, tensorboard_log="runs", seed=0)
    callback = EdpCallback(episodes=12)
    model.learn(16, callback)
    assert len(list(Path("runs/baselines").iterdir())) == 2
    rows = {"best": callback.best_path}
    table = tf_gym.compare(rows, env=ID, episodes=12, split="val", allow_pickle=True, logdir="c")
    assert table.edp_ratio[0] == pytest.approx(callback.best_edp_ratio)
    assert pd.read_csv("c/table.csv").reward.tolist() == ["time"]
    with pytest.raises(ValueError, match=f"is for {ID}"):
        tf_gym.compare({"mine": model})


class Thrifty(Fast):
    """Fast only at first."""

    def _decide(self, obs, state, episode_start):
        return (obs == 1).astype(int), state


class Copying(Thrifty):
    def _decide(self, obs, state, episode_start):
        copy.deepcopy(self._env)
        return super()._decide(obs, state, episode_start)


def test_the_leaderboard_ranks_only_valid_rows_that_leave_the_simulator_alone(cli, monkeypatch):
    monkeypatch.setitem(vars(tf_gym), "own", type("Own", (), {"a": Thrifty, "b": Copying}))
    command = ("leaderboard", *OPTIONS, "--controllers", "fast,a=tf_gym:own.a,b=tf_gym:own.b,slow")
    result = cli(*command, "--json").json
    assert result == json.loads(Path("runs/leaderboard-1/result.json").read_text())
    marks = [(row["rank"], row["valid"], row["reads_simulator"]) for row in result["rows"]]
    assert marks == [(None, False, False), (2, True, False), (None, True, True), (1, True, False)]
    # Of a mean of 3 jobs, one is fast: 4 J and 7 s against 3 J and 9 s.
    thrifty = result["rows"][1]
    assert thrifty["score"] == pytest.approx(28 / 27)
    assert thrifty["small"]["edp_ci95"][0] < 28 / 27 < thrifty["small"]["edp_ci95"][1]
    lines = [line.split(" | ") for line in cli(*command, "--markdown").out.splitlines()[2:]]
    assert [line[1].strip() for line in lines] == ["slow", "a", "fast", "b"]
    assert "invalid on small, default" in lines[2][-1]
    assert "already exists" in cli(*command, "--out", "runs/leaderboard-1/result.json").err
