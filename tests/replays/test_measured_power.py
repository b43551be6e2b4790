"""A replay without control draws what was measured, whatever its jobs wait for."""

import pytest

import tf_gym
from tests.replays.conftest import CURVE

JOBS = [{"gpus": 44, "duration_s": 300, "model": "gpt-760m"}] * 3


@pytest.mark.parametrize("engine", ["exact", "averaged"])
@pytest.mark.parametrize("source", ["trace", "sweep"])
def test_contending_jobs_keep_their_measured_mean(replay_jobs, engine, source):
    scenario, jobs = {"control": {"engine": engine}, "power": {"host_w_per_gpu": 0}}, JOBS
    if source == "trace":
        jobs = [job | {"mean_power_w": 270} for job in JOBS]
    else:
        swept = CURVE | {"demand_w": 270, "includes_waits": True}
        scenario["power"]["curves"] = {"a100": {"all": swept}}
    row = replay_jobs(jobs, scenario).loc["static"]
    assert row["job_energy_j"] / (3 * 44 * row["mean_jct_s"]) == pytest.approx(270, rel=1e-3)


def test_a_written_workload_replays_with_the_energy_of_the_generated_jobs(cli, tmp_path):
    settings = {"gpu_power_quantiles_w": [200, 300], "max_duration_s": 300}
    options = [f"--set=workload.{key}={value}" for key, value in settings.items()]
    out = tmp_path / "jobs.csv"
    assert cli("workload", "--scenario=small", "--jobs=20", "--out", out, *options).code == 0
    scenario = tf_gym.load_scenario("small", {"workload": settings})
    drawn, read = (
        tf_gym.replay(["fifo"], ["static"], **source).attrs["per_job"].job_energy_j.tolist()
        for source in ({"scenario": scenario, "jobs": 20}, {"scenario": "small", "trace": out})
    )
    assert read == pytest.approx(drawn, rel=1e-9)


def test_busy_power_is_drawn_only_while_computing_and_yields_to_a_mean(replay_jobs):
    def mean_w(**columns):
        row = replay_jobs([JOBS[0] | columns], {"power": {"host_w_per_gpu": 0}}).loc["static"]
        return row["job_energy_j"] / (44 * row["mean_jct_s"])

    assert mean_w(busy_power_w=270) < 260
    assert mean_w(busy_power_w=200, mean_power_w=270) == pytest.approx(270, rel=1e-3)
