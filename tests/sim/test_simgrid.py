"""A quick run of the checks in benchmarks/simgrid, and hand checks of the reference itself."""

from dataclasses import asdict, replace

import pytest

from benchmarks import page
from benchmarks.simgrid import ours, reference, report
from benchmarks.simgrid.cases import Case, Job, Tree, random_jobs
from benchmarks.simgrid.compare import rate_error
from tests.benchmarks.printed import row

pytestmark = pytest.mark.skipif(reference.interpreter() is None, reason=reference.MISSING)

# 12.5 GB/s a node and 25 GB/s an uplink.
TWO_RACKS = Tree.even(1, 2, 8, (100, 200, 200))


def test_reference_shares_an_uplink_max_min():
    # The first pair gets half of node 0's link, and the next two share the rest of the uplink.
    rates = reference.flow_rates(TWO_RACKS, [(0, 8), (1, 9), (2, 10), (0, 3)])
    assert rates == pytest.approx([6.25e9, 9.375e9, 9.375e9, 6.25e9])


@pytest.mark.parametrize(
    ("job", "expected_s"),
    [
        # 1.5 GB leaves each node, after all of the compute.
        (Job(((0, 1, 2, 3),), 1e9, 1, 0.3), 0.3 + 0.12),
        # Only the last of four buckets is left when compute ends.
        (Job(((0, 1, 2, 3),), 1e9, 4, 0.9), 0.9 + 0.03),
        # 0.75 GB round each group twice, and four flows of 0.25 GB on the uplink between.
        (Job(((0, 1, 2, 3), (8, 9, 10, 11)), 1e9, 1, 0.1), 0.1 + 0.06 + 0.04 + 0.06),
        # Node 8 owns every range of its group, so it sends a whole gradient.
        (Job(((0, 1), (8,)), 1e9, 1, 0.1), 0.1 + 0.04 + 0.08 + 0.04),
    ],
)
def test_both_time_a_lone_job_as_by_hand(job, expected_s):
    case = Case(TWO_RACKS, (job,), 10.0)
    assert reference.iteration_times(case) == pytest.approx([expected_s])
    assert ours.iteration_times(case) == pytest.approx([expected_s], rel=0.02)


def test_lumped_reference_sends_the_same_bytes():
    # The first of four buckets is ready after half of the compute.
    case = Case(TWO_RACKS, (Job(((0, 1, 2, 3),), 1e9, 4, 0.1),), 0.4)
    (ends_s,) = reference.play(asdict(case) | {"lumped": True})["ends_s"]
    assert ends_s == pytest.approx([0.17, 0.34])


@pytest.mark.parametrize("seed", range(12))
def test_solver_gives_simgrids_rates(seed):
    assert rate_error(seed) < 1e-6


def test_contending_jobs_take_simgrids_times_and_pick_its_winners(tmp_path, monkeypatch):
    def halved(seed):
        return {name: replace(c, span_s=c.span_s / 2) for name, c in random_jobs(seed).items()}

    (tmp_path / "images").mkdir()
    monkeypatch.setattr(page, "DOCS", tmp_path)
    for name, value in {"RATE_SEEDS": [12], "JOB_SEEDS": [0, 1], "random_jobs": halved}.items():
        monkeypatch.setattr(report, name, value)
    section = report.section()
    median_errors = [row(section, label)[0] for label in ("flat rings", "grouped jobs")]
    assert max(median_errors) <= 5
    agreed, clear = row(section, "apart |")
    assert clear >= 10
    # The full benchmark finds a few other winners in a hundred.
    assert agreed >= 0.9 * clear
    assert (tmp_path / "images/simgrid.png").is_file()
