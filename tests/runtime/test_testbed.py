"""The testbed's comparison, on the stored measurements. Measuring needs root and is not run."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import page
from benchmarks.testbed import closed_loop, report, spells
from benchmarks.testbed.cases import CASES, Case, CaseJob
from benchmarks.testbed.simulate import simulate
from benchmarks.testbed.store import STORED, Measurements


@pytest.fixture(scope="module")
def stored():
    return Measurements.model_validate_json(STORED.read_bytes())


def test_the_stored_measurements_are_of_todays_cases(stored):
    assert tuple(measurement.case for measurement in stored.cases) == CASES


def test_the_simulator_predicts_the_real_network(stored):
    rows = report.predict(stored, report.link_efficiency(stored))
    assert report.median_error(rows) <= 0.10
    agreed = report.winners_agree(rows)
    assert len(agreed) >= 12
    assert all(agreed)
    # A median would hide a fault in sharing, which only a third of the cases exercise.
    shared = [row for row in rows if row.case.setting.endswith("two jobs")]
    assert max(abs(row.error(job)) for row in shared for job in (0, 1)) < 0.25


def test_a_wrong_winner_or_a_tie_counts_against_the_simulator():
    case = Case("any", (CaseJob((2, 2)),))
    slow = report.Row(case, measured_s=[2.0], simulated_s=[2.0])
    verdicts = [
        report.winners_agree([slow, report.Row(case, [measured_s], [simulated_s])])
        for measured_s, simulated_s in [(1, 1), (1, 3), (1, 2), (1.9, 3)]
    ]
    assert verdicts == [[True], [False], [False], []]


def test_a_case_reaches_the_simulator_as_described():
    # Four nodes put 1.5 gradients of 10 Mb on an uplink of 100 Mb/s.
    case = Case("any", (CaseJob((2, 2)),), gradient_bytes=1_250_000)
    assert simulate(case) == pytest.approx([0.15], rel=0.01)
    assert simulate(replace(case, other_traffic=0.5), 0.5) == pytest.approx([0.6], rel=0.01)


def test_the_manual_shows_what_the_stored_measurements_give(tmp_path):
    text = report.section(plot=tmp_path / "plot.png")
    assert text in (page.DOCS / "validation.md").read_text(encoding="utf-8")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_table_has_every_setting(stored):
    table = report.case_table(report.predict(stored, 1.0))
    assert all(f"| {case.setting}" in table for case in CASES)


@pytest.mark.parametrize("shape", spells.SHAPES)
def test_the_closed_loops_traffic_is_typical_and_the_same_under_any_controller(shape):
    scenario, shares = spells.scenario_of(shape), []
    for repeat in range(6):
        seed = spells.typical_seed(scenario, repeat, 45)
        plain, grouped = (spells.predict(scenario, c, seed, 45) for c in ("static", "all-rack"))
        np.testing.assert_array_equal(plain.traffic, grouped.traffic)
        shares.append(np.mean(plain.traffic[50:] > 0))
    assert np.mean(shares) == pytest.approx(0.25, abs=0.02)
    assert np.std(shares) < 0.04
    assert f"<!-- closed-loop-{shape} -->" in (page.DOCS / "live.md").read_text(encoding="utf-8")


def test_the_closed_loops_table_puts_each_figure_under_its_heading():
    row = {"controller": "rule", "iterations_per_s": [1, 3], "predicted_iterations_per_s": [4]}
    row |= {"expected_throughput_ratio": 1.5, "cores": 0.7, "loss_gap": 0, "busy_share": 0.25}
    for key, ratio in ("throughput", 1.2), ("over_all_rack", 1.1):
        row |= {f"{key}_ratio": ratio, f"{key}_ci95": [1, 2], f"predicted_{key}_ratio": 2 * ratio}
    header, _, cells, *_ = (
        line.split(" | ") for line in closed_loop.as_table([row], 9).split("\n")
    )
    shown = dict(zip(header, cells, strict=True))
    assert (shown["Expected"], shown["Busy cores"]) == ("1.500", "0.70")
    assert shown["Against `all-rack`"].startswith("1.100")
