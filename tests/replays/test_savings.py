"""Caps, the jobs' own energy, the peak and the range, worked by hand."""

import numpy as np
import pytest

import tf_gym
from benchmarks.validation import caps
from tf_gym.companions.colocation import load_sharing

ENGINES = ["exact", "averaged"]
HOUR = {"gpus": 2, "duration_s": 3600}


@pytest.mark.parametrize("engine", ENGINES)
def test_caps_by_hand(replay_jobs, paper_site, engine):
    options = {"price": 0.2, "carbon": 500, "pue": 1.5, "engine": engine, "guesses": False}
    table = replay_jobs([HOUR], paper_site, caps=[200, 50, 900], **options)
    assert table.controller.tolist() == ["static", "cap-200", "cap-50", "cap-900"]
    # Two GPUs and their hosts: 1 h at 500 W each, 1.5 h at 300 W, and at the least limit 2.5 h.
    assert table.job_energy_j.tolist() == pytest.approx([3.6e6, 3.24e6, 3.6e6, 3.6e6])
    assert table.slowdown_mean.tolist() == pytest.approx([1, 1.5, 2.5, 1])
    capped = table.loc["cap-200"]
    assert (capped.kwh_saved, capped.saved_share) == pytest.approx((0.1, 0.1))
    # The meter sees only the draw above idle: 1 h at 335 W each, against 1.5 h at 135 W.
    assert (capped.meter_kwh_saved, capped.gpu_hours_added) == pytest.approx((0.265, 1))
    assert (capped.money_saved, capped.carbon_saved_kg) == pytest.approx((0.0795, 0.19875))
    rest_w = 6 * 65 + 8 * 100 + 250
    peaks_w = [rest_w + 2 * gpu_w for gpu_w in (400, 200, 100, 400)]
    assert (1000 * table.peak_kw).tolist() == pytest.approx(peaks_w)
    assert [note[-6:] for note in table.attrs["notes"]] == ["100 W.", "400 W."]


def test_each_guess_by_hand(replay_jobs, paper_site):
    row = replay_jobs([HOUR], paper_site, caps=[200]).loc["cap-200"]
    expected = {
        "low_slowdown": 1 - 1.15 * 0.6,
        "high_slowdown": 1 - 1.75 * 0.6,
        "low_draw": 0.8 - 1.25 * 0.6,
        "low_host_power": 0.9 - 1.5 * 0.5,
        "high_host_power": 1.1 - 1.5 * 0.7,
        "low": -0.05,
        "high": 0.31,
    }
    assert {name: row[f"kwh_saved_{name}"] for name in expected} == pytest.approx(expected, 1e-2)


def test_a_measured_draw_is_not_guessed_at(replay_jobs, paper_site):
    row = replay_jobs([HOUR | {"mean_power_w": 300}], paper_site, caps=[200]).loc["cap-200"]
    assert row.isna().kwh_saved_low_draw
    assert row.kwh_saved_low < row.kwh_saved < row.kwh_saved_high


def test_a_job_answers_for_gpus_that_it_holds_and_never_uses(replay_jobs, paper_site):
    job = {"gpus": 4, "duration_s": 100, "idle_gpus": 3}
    for nominal in (False, True):
        row = replay_jobs([job], paper_site, nominal=nominal).loc["static"]
        assert row.job_energy_j == pytest.approx(100 * (400 + 3 * 65 + 4 * 100), rel=1e-2)


def test_jobs_that_share_a_gpu_share_its_host(replay_jobs, paper_site, monkeypatch):
    real, light = load_sharing(), {"measured_use": 0.5, "predicted_use": 0.5, "slowdown": 1.25}
    fake = real._replace(**{k: np.full_like(getattr(real, k), v) for k, v in light.items()})
    monkeypatch.setattr("tf_gym.companions.colocation.load_sharing", lambda: fake)
    paper_site["cluster"] = {"racks": [{"nodes": 1}], "gpus_per_node": 1}
    jobs = [{"gpus": 1, "duration_s": time_s} for time_s in (100, 300)]
    table = replay_jobs(jobs, paper_site, ["predictive"])
    per_job = table.attrs["per_job"]
    assert per_job.start_s.tolist() == [0, 0]
    host_j = (per_job.job_energy_j - per_job.gpu_energy_j).sum()
    assert host_j == pytest.approx(100 * table.makespan_s.iloc[0])


def test_each_gpu_of_a_mixed_cluster_clips_a_cap_to_its_own_range(replay_jobs, tmp_path):
    racks = [{"nodes": 1, "gpu": gpu, "hosts": [gpu]} for gpu in ("v100", "a100", "h100")]
    site, plan = {"cluster": {"racks": racks, "gpus_per_node": 1}}, tmp_path / "plan.csv"
    replay_jobs([{"gpus": 3, "duration_s": 9}], site, caps=[150, 300], guesses=False, plan_out=plan)
    limits_w = [int(line.split(",")[5]) for line in plan.read_text().splitlines()[1:]]
    assert limits_w == [150, 150, 200, 250, 300, 300]


@pytest.mark.parametrize("mode", [{"nominal": True}, *({"engine": name} for name in ENGINES)])
def test_the_peak_is_a_mean_over_one_step(replay_jobs, paper_site, mode):
    jobs = [
        {"gpus": 1, "duration_s": 5000, "mean_power_w": 165},
        {"gpus": 1, "duration_s": 5, "mean_power_w": 365, "submit_s": 4007},
    ]
    paper_site["control"] = {"step_s": 10}
    # The second job adds 300 W for 3 s of one step, and 2 s of the next.
    peak_kw = replay_jobs(jobs, paper_site, **mode).peak_kw.iloc[0]
    assert 1000 * peak_kw == pytest.approx(8 * 165 + 250 + 100 + 90)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"caps": ["300W"]}, "Give watts"),
        ({"caps": [0.8]}, "Give watts"),
        ({"caps": [float("nan")]}, "Give watts"),
        ({"caps": [250], "nominal": True}, "Leave out --nominal"),
        ({"caps": [250], "controllers": {"cap-250": "tuned"}}, "Relabel"),
        ({"pue": 0.9}, "from 1 to 10"),
        ({"price": 1e308, "pue": 2}, "price of a kWh"),
        ({"demand_charge": -1}, "for a kW"),
        ({"max_slowdown": 0.05}, "such as 1.05"),
        ({"timezone": "Mars/Olympus"}, "Unknown --timezone"),
        ({"price": float("inf")}, "price of a kWh"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        tf_gym.replay(**options)


def test_a_log_that_names_another_gpu_than_the_assumed_one_warns(cli, tmp_path):
    log = tmp_path / "sacct.txt"
    log.write_text(
        "JobID|Submit|Start|End|AllocTRES|State\n"
        "1|2024-03-01T00:00:00|2024-03-01T00:00:00|2024-03-01T00:01:00|gres/gpu:h100=1|COMPLETED\n"
    )
    args = "replay", "--trace", log, "--nominal"
    assert "names h100 GPUs" in cli(*args).err
    assert "Warning" not in cli(*args, "--set", "cluster.gpu=h100").err


def test_a_cap_agrees_with_sweeps_that_the_catalogue_never_saw(data_dir):
    table_errors, _ = caps.sweeps_left_out(data_dir, "p100")
    assert np.abs(table_errors).max() < 3
