"""A replay without control draws what was measured, whatever its jobs wait for."""

import pytest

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
