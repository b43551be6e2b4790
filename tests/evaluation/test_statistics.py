import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_gym.evaluation.statistics import paired_edp, summarize
from tf_gym.tasks.scoreboard import SUMMED

SUMS = [(name, "f8") for name in ("episode", "history", *SUMMED, "worst_job_slowdown")]


def table(energy_j, work_gpu_s, history=None, **others):
    energy_j, work_gpu_s = np.broadcast_arrays(energy_j, work_gpu_s)
    sums = np.zeros(energy_j.shape, SUMS)
    sums["episode"] = np.arange(sums.shape[-1])
    sums["history"] = sums["episode"] if history is None else history
    for name, values in {"energy_j": energy_j, "work_gpu_s": work_gpu_s, **others}.items():
        sums[name] = values
    return sums


def test_a_row_worked_by_hand():
    ours = table(
        [10, 80],
        [10, 115],
        gpu_energy_j=[5, 35],
        held_gpu_s=[20, 180],
        waited_gpu_s=[10, 40],
        worst_job_slowdown=[1, 2],
    )
    baseline = table([20, 80], [10, 90], gpu_energy_j=[10, 40])
    row = summarize(ours, baseline, table([100, 80], [25, 100]))
    # Sums are pooled first: the mean of the episodes' own ratios would be 0.556.
    assert row["edp_ratio"] == pytest.approx(0.9 / 1.25**2)
    assert row["gpu_edp_ratio"] == pytest.approx(0.8 / 1.25**2)
    assert row["edp_vs_first"] == pytest.approx(0.5)
    assert row["energy_per_work_ratio"] == pytest.approx(0.9 / 1.25)
    assert row["throughput_ratio"] == pytest.approx(1.25)
    assert row["burst_share"] == pytest.approx(0.25)
    assert row["worst_job_slowdown"] == pytest.approx(1.95)


@given(st.lists(st.floats(1, 1e9), min_size=2, max_size=20), st.floats(0.5, 2))
def test_pairing_removes_what_both_sides_share(sizes, factor):
    sizes = np.array(sizes)
    estimate = paired_edp(table(sizes * factor, sizes), table(sizes, sizes))
    assert estimate == pytest.approx((factor,) * 3)


@pytest.mark.parametrize("histories", [4, 40])
def test_intervals_cover_the_truth_when_episodes_of_a_history_are_alike(histories):
    random, covered = np.random.default_rng(1), 0
    history = np.arange(8 * histories) % histories
    theirs = table(np.ones(len(history)), 1, history)
    for _ in range(200):
        energy = random.normal(0.9, 0.05, histories)[history] + random.normal(0, 0.01, len(history))
        _, low, high = paired_edp(table(energy, 1, history), theirs)
        covered += low < 0.9 < high
    assert 182 <= covered <= 197


def test_training_seeds_alone_give_students_interval():
    logs = np.array([-0.11, -0.10, -0.09])
    estimate = paired_edp(table(np.exp(logs)[:, None], np.ones(16)), table(np.ones(16), 1))
    half = 4.303 * 0.01 / math.sqrt(3)
    assert np.log(estimate) == pytest.approx([-0.1, -0.1 - half, -0.1 + half], abs=0.1 * half)


def test_one_history_gives_no_interval():
    value, low, high = paired_edp(table([1, 2], 1, [7, 7]), table([2, 2], 1, [7, 7]))
    assert value == pytest.approx(0.75)
    assert np.isnan([low, high]).all()


def test_histories_without_work_leave_the_interval_finite():
    assert np.isfinite(paired_edp(table([1, 1], [0, 1]), table([1, 2], [0, 1]))).all()


def test_different_episodes_cannot_be_paired():
    with pytest.raises(ValueError, match="same episodes"):
        paired_edp(table([1, 2], 1), table([1, 2], 1)[::-1])
