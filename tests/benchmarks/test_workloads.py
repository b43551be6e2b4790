"""The benchmarks of jobs, placements, baselines and replays, at a tiny size."""

import pytest

from benchmarks import fit_philly, gains, grid_event, histories, placement_range, replay_speed
from tests.benchmarks.printed import block, figures, row

pytestmark = pytest.mark.filterwarnings("ignore:.* episodes come from")


def test_fit_philly(run, data_dir):
    out = run(fit_philly)
    assert row(out, "duration, trace:")[1] == row(out, "duration, fit:")[1] == 1144


def test_histories(run):
    out = run(histories, EPISODES=2, MOST_HISTORIES={"default": 1})
    (busy, scattered, _), (as_busy, packed, _) = row(out, "`tiresias`"), row(out, "`hived`")
    assert 0 < busy == as_busy <= 100
    assert 4 <= packed < scattered
    assert 0 < row(out, "episodes:")[0] < 1


def test_placement_range(run, docs):
    run(placement_range, EPISODES=2)
    written = block(docs / "scheduling.md", "placement-range")
    assert 0 < row(written, "As shipped")[0] < row(written, "for every job")[0] < 100


def test_gains(run, tmp_path):
    (brief := tmp_path / "brief.toml").write_text("[control]\nepisode_steps = 32\n")
    out = run(gains, "--scenario", brief, "--episodes", 1)
    for name, settings in ("zeus", gains.Sweep), ("pid", gains.Gains), ("rule", gains.Guard):
        ratios = [numbers[-1] for numbers in figures(out, f"{name} ")]
        assert len(ratios) == 2 * len(settings._fields)
        assert all(0.8 < ratio < 1.25 for ratio in ratios)
    assert len({numbers[-1] for numbers in figures(out, "pid ")}) > 1


def test_grid_event(run, docs, data_dir):
    run(grid_event)
    measured, replayed = row(block(docs / "your-cluster.md", "phoenix-replay"), "All jobs")
    assert replayed == pytest.approx(measured, abs=0.03)


def test_replay_speed(run, data_dir):
    out = run(replay_speed, "--only", "growth", "shortcuts", "--share=0.005")
    assert row(out, "Generated, tuned,")[:2] == [1, 10]
    without, taken = (row(out, f"{word} shortcuts,") for word in ("Without", "With"))
    assert taken[1] == pytest.approx(without[1], rel=0.02)
    parts = "philly", "month", "decisions"
    out = run(replay_speed, "--only", *parts, "--share=0.0001", "--no-guesses", CARTPOLE_STEPS=100)
    assert row(out, "Philly, static:")[0] == 8
    assert row(out, "three caps:")[0] == figures(out, "Lingjun, tiresias,")[1][0] > 5
