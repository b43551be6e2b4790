"""Users' wrappers, placements and PettingZoo policies in a comparison, and a paper's table."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import tf_gym
from tests.evaluation.test_comparison import QUICK, QUICK_OPTIONS, SHORT, Fixed

ONE = QUICK | {"placements": ["tiresias"]}


class Boastful(gym.Wrapper):
    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        return obs, 100.0, terminated, truncated, dict.fromkeys(info, 0.5)


class Resetting(Fixed):
    def __init__(self, env):
        super().__init__(env)
        self.env = env

    def predict(self, obs, state=None, **options):
        if state is None:
            self.env.reset(seed=5)
        return super().predict(obs, state, **options)


class Forgetful(gym.Wrapper):
    def reset(self, **options):
        return self.env.reset()


def test_a_wrapper_cannot_change_the_score():
    table = tf_gym.compare({"plain": Fixed, "mine": Fixed}, wrappers={"mine": Boastful}, **ONE)
    plain, mine = table.drop(columns="controller").to_dict("records")
    assert plain == mine


@pytest.mark.parametrize(
    ("row", "wrap", "words"),
    [
        (Resetting, None, "cannot be paired"),
        (Fixed, Forgetful, "cannot be paired"),
        (Fixed, lambda env: gym.wrappers.TimeLimit(env, 3), "cannot be paired"),
        (Fixed, lambda env: gym.make("Thunderfield-v0"), "the environment that it is given"),
    ],
)
def test_a_row_that_leaves_its_episode_is_refused(row, wrap, words):
    with pytest.raises(ValueError, match=words):
        tf_gym.compare({"mine": row}, wrappers={"mine": wrap} if wrap else None, **ONE)


def test_a_wrapper_needs_a_row():
    with pytest.raises(ValueError, match="Did you mean 'mine'"):
        tf_gym.compare({"mine": Fixed}, wrappers={"mien": Boastful}, **ONE)


def test_pettingzoo_policies_play_as_the_whole_clusters_would():
    rack = np.tile(np.float32([0, 1, 0, 0]), 4)
    each = {f"rack_{index}": lambda observation: rack for index in range(8)}
    rows = {"whole": Fixed, "function": lambda observation, agent: rack, "each": each}
    assert tf_gym.compare(rows, **ONE).edp_ratio.nunique() == 1
    with pytest.raises(ValueError, match="Missing or unknown: rack_1"):
        tf_gym.compare({"mine": {"rack_0": each["rack_0"]}}, **ONE)


def test_seeds_that_are_one_model_are_pointed_out():
    models = [Fixed(gym.make("Thunderfield-v0"), power) for power in (0, 1)]
    with pytest.warns(UserWarning, match="identically.*lambda"):
        tf_gym.compare({"mine": [lambda env: model for model in models]}, **ONE)  # noqa: B023


def test_the_details_add_up_to_the_rows_and_leave_the_table_usable(tmp_path):
    scenario = tf_gym.load_scenario(
        "small", {"control": {"episode_steps": 32, "max_slowdown": 1.2}}
    )
    runs = [lambda env, power=power: Fixed(env, power) for power in (-1, 1)]
    table = tf_gym.compare({"mine": runs}, logdir=tmp_path, **ONE | {"scenario": scenario})
    episodes, seeds = (
        table.attrs["per_episode"].query("controller == 'mine'"),
        table.attrs["per_seed"],
    )
    over = (episodes.worst_job_slowdown > 1.2).groupby(episodes.run).mean()
    assert 0 < table.over_budget_share[0] == over.mean() < 1
    assert (seeds.run.tolist(), seeds.over_budget_share.tolist()) == ([0, 1], over.tolist())
    assert seeds.edp_ratio[1] < table.edp_ratio[0] < seeds.edp_ratio[0]
    assert tf_gym.load_scenario(tmp_path / "scenario.toml") == scenario
    saved = pd.read_csv(tmp_path / "table.csv").iloc[0]
    assert saved[["format_version", "env", "engine", "hold"]].tolist() == [
        2,
        "Thunderfield-v0",
        "exact",
        1,
    ]
    others = (
        copy.deepcopy(table),
        pickle.loads(pickle.dumps(table)),
        tf_gym.compare(["static"], **ONE),
    )
    assert [len(pd.concat([table, other])) for other in others] == [2, 2, 2]


@pytest.mark.parametrize(
    ("flag", "row"),
    [
        ("--markdown", r"| hived | a\|b\_\&\<c\>\\ | 1.000 |"),
        ("--latex", r"hived & a\textbar{}b\_\&\textless{}c"),
    ],
)
def test_a_label_stays_text_in_a_papers_table(cli, tmp_path, flag, row):
    options = ("--placements", "hived", "--logdir", tmp_path, *QUICK_OPTIONS)
    result = cli("compare", "--controllers", "a|b_&<c>\\=static", flag, *options)
    assert row in result.out
    assert "Saved in" in result.err


def test_a_minari_dataset_holds_the_controllers_episodes(cli, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    (tmp_path / "site.toml").write_text("[control]\nepisode_steps = 8\n")
    command = (
        "dataset",
        "--controller",
        "pid",
        "--episodes",
        3,
        "--scenario",
        tmp_path / "site.toml",
    )
    assert cli(*command, "--json").json["name"] == "thunderfield/pid-v0"
    assert "already exists" in cli(*command).err
    (tmp_path / "site.toml").unlink()
    dataset = minari.load_dataset("thunderfield/pid-v0")
    env, episode = dataset.recover_environment(), dataset[2]
    assert (dataset.total_steps, env.unwrapped.scenario) == (24, tf_gym.load_scenario(SHORT))
    assert np.array_equal(env.reset(options={"episode": 2})[0], episode.observations[0])
    assert [env.step(action)[1] for action in episode.actions] == episode.rewards.tolist()
