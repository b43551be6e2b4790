"""The commands under `--env`."""

import json
from pathlib import Path

import pandas as pd
import pytest

import tf_gym
from tests.site.helpers import SITE

TINY = {"variations": [{}], "val_episodes": 1, "episode_steps": 6, "steps": 12, "rounds": 1}
pytestmark = pytest.mark.filterwarnings("ignore:.*histor")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("caps.csv").write_text("time_s,cap_w\n0,26000\n")


CAPPED = (
    *("--env", SITE, "--scenario", "small"),
    *("--set", "power.site_cap=caps.csv", "--set", "control.episode_steps=30"),
)


def test_compare_takes_the_ids_defaults_and_gives_the_same_in_workers(cli):
    options = "compare", *CAPPED, "--controllers", "rule", "--episodes", 2, "--json"
    assert [cli(*options, "--workers", n, "--logdir", f"by{n}").code for n in (1, 2)] == [0, 0]
    serial, spread = (pd.read_csv(f"by{n}/episodes.csv") for n in (1, 2))
    assert serial.equals(spread)
    assert (set(serial.placement), set(serial.env)) == ({"whole-nodes"}, {SITE})
    assert serial.energy_j.max() <= 26000 * 30


def test_plot_draws_the_cap(cli):
    assert cli("plot", *CAPPED, "--controller", "rule", "--out", "one.svg").code == 0
    assert "the site's cap" in Path("one.svg").read_text()


def test_a_dataset_recovers_its_environment_from_elsewhere(cli, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert cli("dataset", *CAPPED, "--controller", "rule", "--episodes", 1).code == 0
    monkeypatch.chdir(tmp_path.parent)
    dataset = minari.load_dataset("thunderfield/rule-v0")
    env, episode = dataset.recover_environment(), dataset[0]
    env.reset(options=next(iter(dataset.storage.get_episode_metadata([0])))["options"])
    assert [env.step(action)[1] for action in episode.actions] == episode.rewards.tolist()


def test_a_resumed_run_keeps_its_id(cli):
    tf_gym.train("dl-amcc", "run", scenario="small", config=TINY, env=SITE)
    result = cli("train", "dl-amcc", "--out", "run", "--resume", "--steps", 24)
    assert f"--env {SITE}" in " ".join(result.out.split())
    card = json.loads(Path("run/controller.json").read_text())
    assert (card["environment"], card["trained_steps"] >= 24) == (SITE, True)
    refused = cli("train", "dl-amcc", "--out", "run", "--resume", "--env", "Thunderfield-v0")
    assert refused.code
    assert "environment" in refused.err


def test_the_leaderboards_row_comes_from_the_three_comparisons(cli):
    static, rule = cli(
        "leaderboard", "--controllers", "static,rule", "--episodes", 3, "--json"
    ).json["rows"]
    assert [static[preset]["edp_ratio"] for preset in ("contended", "llm", "capped")] == [1, 1, 1]
    assert (static["budget_kept_share"], static["work_under_cap"]) == (1, 1)
    (capped,) = tf_gym.compare(["rule"], env=SITE, scenario="capped", episodes=3).itertuples()
    assert rule["capped"]["edp_ratio"] == capped.edp_ratio != 1
    assert rule["work_under_cap"] == capped.throughput_ratio
    assert rule["worst_job_slowdown"] >= capped.worst_job_slowdown


class Starving:
    """Holds every GPU at its lowest limit, whatever that does to the jobs."""

    def __init__(self, env):
        self.action = env.unwrapped.build_action([0, 1, 0], power=-1)

    def predict(self, obs, **_):
        return self.action, None


def test_a_policy_that_breaks_the_budget_is_unranked(cli):
    options = "--controllers", f"static,starving={__name__}:Starving", "--episodes", 2
    static, starving = cli("leaderboard", *options, "--json").json["rows"]
    assert (static["rank"], static["budget_kept_share"]) == (1, 1)
    assert (starving["rank"], starving["valid"], starving["budget_kept_share"]) == (None, False, 0)
    assert not starving["reads_simulator"]
