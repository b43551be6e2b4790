import gymnasium
import numpy as np
import pytest

from benchmarks.companions.supercloud import run_alone
from tf_gym.importers.trace import read_trace
from tf_gym.scenario.loading import load_scenario
from tf_gym.workload.fitting import trace_jobs
from tf_gym.workload.generators import make_generator

SUPERCLOUD = load_scenario("supercloud")


def draw(scenario, count, warm=False, seed=0):
    return make_generator(scenario).draw(np.random.default_rng(seed), count, warm=warm)


def test_the_workload_matches_the_study(cli):
    figures = cli("workload", "--scenario", "supercloud", "--jobs", 50_000, "--json").json
    assert figures["duration_quartiles_s"] == pytest.approx([240, 1800, 18_000], rel=0.15)
    assert figures["single_gpu_share"] == pytest.approx(0.84, abs=0.01)
    assert figures["active_share_quartiles"] == pytest.approx([0.14, 0.84, 0.95], rel=0.15)
    assert figures["idle_gpu_job_share"] == pytest.approx(0.4, abs=0.02)
    shares = [kind["jobs"] for kind in figures["classes"].values()]
    assert shares == pytest.approx([0.6, 0.18, 0.19, 0.035], rel=0.1)


def test_simulated_jobs_rest_and_draw_as_the_study_says():
    jobs = draw(load_scenario(SUPERCLOUD, {"workload": {"max_duration_s": 1800}}), 300)
    ran = run_alone(SUPERCLOUD, jobs, samples=25)
    assert np.median(ran["active_share"]) == pytest.approx(0.84, rel=0.15)
    assert np.median(ran["mean_w"]) == pytest.approx(45, rel=0.15)
    assert np.median(ran["peak_w"]) == pytest.approx(87, rel=0.15)
    assert 0.6 < ran["untouched"].mean() < 0.8


def test_a_warm_start_holds_the_load():
    tables = [draw(SUPERCLOUD, 1, warm=True, seed=seed) for seed in range(100)]
    assert all((np.diff(jobs["submit_s"]) >= 0).all() for jobs in tables)
    held = np.mean([jobs["gpus"].sum() for jobs in tables])
    assert held / 448 == pytest.approx(SUPERCLOUD.workload.load, rel=0.08)


@pytest.mark.parametrize("name", ["supercloud", "default"])
def test_a_written_workload_reads_back_as_the_same_jobs(cli, tmp_path, name):
    out, scenario = tmp_path / "jobs.csv", load_scenario(name)
    result = cli("workload", "--scenario", name, "--jobs", 200, "--out", out)
    assert "run time, minutes" in result.out
    drawn, read = draw(scenario, 200), trace_jobs(read_trace(out), scenario, seed=9)
    for field in set(drawn.dtype.names) - {"tenant"}:
        np.testing.assert_allclose(read[field], drawn[field], err_msg=field)
    assert len(set(read["tenant"])) == len(set(drawn["tenant"]))


def test_workload_keeps_an_existing_file_and_refuses_a_trace(cli, tmp_path):
    out = tmp_path / "jobs.csv"
    out.write_text("mine")
    assert cli("workload", "--out", out).code == 2
    assert out.read_text() == "mine"
    assert "none to generate" in cli("workload", "--set", f"workload.trace='{out}'").err


@pytest.mark.parametrize("name", ["supercloud", "heterogeneous"])
def test_the_presets_run_as_environments(name):
    env = gymnasium.make("tf_gym:Thunderfield-v0", scenario=name)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(8):
        observation, reward, *_ = env.step(env.action_space.sample())
        assert observation in env.observation_space
        assert np.isfinite(reward)
