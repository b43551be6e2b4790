"""The id under the shared commands."""

import numpy as np
import pytest
from stable_baselines3 import PPO

import tf_gym
from tests.scheduler_env.helpers import DEEP_CUTS, ID, SHORT, Random, make, play

pytestmark = pytest.mark.filterwarnings("ignore:The episodes come from only")
QUICK = {"env": ID, "scenario": SHORT, "episodes": 3}


def score(table):
    """The first row's EDP over the second's."""
    edp = (table.job_energy_j * table.mean_jct_s).to_numpy()
    return edp[0] / edp[1]


def replay(policy, scenario, seed, **options):
    rows = {"mine": policy, "hived": "hived"}
    return tf_gym.replay(rows, ["static"], scenario=scenario, seed=seed, guesses=False, **options)


@pytest.mark.parametrize("policy", ["rule", Random])
@pytest.mark.parametrize(
    ("preset", "changes"), [("queue", SHORT), ("queue-llm", SHORT), ("queue-capped", DEEP_CUTS)]
)
def test_a_replay_gives_the_episodes_times_and_score(preset, changes, policy):
    env = make(preset, changes, split="test", reward="accrued")
    info = play(env, policy, 2)[-1][4]
    table = replay(policy, env.scenario, 2)
    jobs = table.attrs["per_job"].query("scheduler == 'mine'")
    assert jobs.end_s.tolist() == pytest.approx([job.end_s for job in env.jobs()], abs=1e-3)
    assert score(table) == pytest.approx(info["episode_edp_ratio"], rel=1e-9)


def test_the_deep_cuts_do_pause_jobs():
    env = make("queue-capped", DEEP_CUTS, split="test", render_mode="ansi")
    play(env, "rule", 2)
    assert any((one.gpu_priority == 4).any() for one in env._snapshots)


def test_the_exact_engine_gives_nearly_the_same_score():
    scenario = tf_gym.load_scenario("queue", {"workload": {"days": 0.1, "max_duration_s": 1800}})
    exact, averaged = (
        np.mean([score(replay("rule", scenario, seed, engine=engine)) for seed in range(4)])
        for engine in ("exact", "averaged")
    )
    assert exact == pytest.approx(averaged, abs=0.03)


class InOrder(tf_gym.Scheduler):
    def decide(self, cluster):
        for job in cluster.waiting:
            if job.gpus > cluster.free.gpus.sum():
                break
            cluster.start(job)


def test_compare_takes_policies_and_schedulers_and_pools_them():
    model = PPO("MlpPolicy", make(), seed=0)
    rows = {"model": model, "rule": "rule", "fifo": "fifo", "class": InOrder, "hived": "hived"}
    table = tf_gym.compare(rows, **QUICK).set_index("controller")
    assert table.edp_ratio["hived"] == 1
    assert table.edp_ratio["class"] == table.edp_ratio["fifo"] != 1
    replays = [replay(model, tf_gym.load_scenario("queue", SHORT), seed) for seed in range(3)]
    energy_j = sum(one.job_energy_j for one in replays)
    jct_s = sum(one.mean_jct_s * one.jobs for one in replays)
    pooled = energy_j[0] * jct_s[0] / (energy_j[1] * jct_s[1])
    assert table.edp_ratio["model"] == pytest.approx(pooled)


def test_only_the_averaged_engine_runs_episodes():
    with pytest.raises(ValueError, match="only on the averaged engine"):
        tf_gym.compare(["rule"], engine="exact", **QUICK)


def test_a_trained_run_is_a_row_and_a_scheduler(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, short = tmp_path / "run", ("--set", "workload.days=0.1")
    (config := tmp_path / "ppo.toml").write_text("envs = 2\nn_steps = 64\nval_episodes = 2\n")
    common = ("--env", ID, *short)
    assert not cli("train", "ppo", *common, "--steps", 256, "--config", config, "--out", run).code
    compared = cli("compare", *common, "--controllers", run, "--episodes", 1, "--json").json
    replayed = cli("replay", *common, "--schedulers", f"{run},hived", "--json").json
    ours, theirs = (row["job_energy_j"] * row["mean_jct_s"] for row in replayed["rows"])
    assert compared["rows"][-1]["edp_ratio"] == pytest.approx(ours / theirs)


def test_plot_draws_an_episode(cli, tmp_path):
    options = ("--env", ID, "--set", "workload.days=0.25", "--out", tmp_path / "episode.png")
    assert not cli("plot", "--controller", "rule", *options).code
    assert (tmp_path / "episode.png").stat().st_size > 10_000


def test_search_leaves_the_rule_and_needs_an_environment_to_fork():
    env = make(changes={"workload": {"days": 0.1}}, reward="accrued")
    searched, ruled = (play(env, name, 1)[-1][4] for name in ("search", "rule"))
    assert searched != ruled
    assert env.peeked
    with pytest.raises(ValueError, match="search forks its environment"):
        replay("search", env.scenario, 0)


def test_policies_of_one_id_are_refused_by_another():
    with pytest.raises(ValueError, match="is for Thunderfield-v0"):
        tf_gym.compare(["dl-amcc"], **QUICK)
    with pytest.raises(ValueError, match="Unknown scheduler"):
        tf_gym.replay(["rules"], nominal=True)
