import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scheduling.helpers import (
    assert_sound,
    job_lists,
    one_rack,
    run,
    runs_of,
    table,
    uneven_racks,
)
from tf_gym.cluster.fabric import build_fabric
from tf_gym.scenario.loading import load_scenario
from tf_gym.scheduling.fifo import Fifo
from tf_gym.scheduling.history import place_timeline
from tf_gym.scheduling.interface import Setup, play
from tf_gym.scheduling.nominal import NominalMachines
from tf_gym.scheduling.queueing import queue_timeline
from tf_gym.scheduling.quotas import divide
from tf_gym.workload.generators import make_generator
from tf_gym.workload.runs import PIECE


def times(scheduler, scenario, rows, nominal=True):
    history = run(scheduler, scenario, table(scenario, rows), nominal)
    return [entry[:3] for entry in runs_of(history)]


def test_fifo_blocks_behind_its_head_and_tiresias_backfills():
    rows = [(0, 3, 100), (1, 4, 100), (2, 1, 10)]
    assert times("fifo", one_rack(1, 4), rows) == [(0, 0, 100), (1, 100, 200), (2, 200, 210)]
    assert times("tiresias", one_rack(1, 4), rows) == [(0, 0, 100), (2, 2, 12), (1, 100, 200)]


@pytest.mark.parametrize(("nominal", "end_s"), [(True, 350), (False, 380)])
def test_tiresias_preempts_at_the_threshold_in_gpu_seconds(nominal, end_s):
    scenario = one_rack(1, 4, queue_thresholds_gpu_s=[400])
    expected = [(0, 0, 100), (1, 100, 150), (0, 150, end_s)]
    assert times("tiresias", scenario, [(0, 4, 300), (10, 4, 50)], nominal) == expected


def test_tiresias_promotes_a_job_that_has_waited_long_enough():
    rows = [(0, 1, 150), *((90 + 80 * k, 1, 80) for k in range(6))]
    for ratio, resumes_s in ((None, 580), (1, 260)):
        scenario = one_rack(1, 1, queue_thresholds_gpu_s=[100], promote_ratio=ratio)
        assert (0, resumes_s, resumes_s + 50) in times("tiresias", scenario, rows)


def test_jobs_that_promote_past_each_other_finish_though_restarts_outlast_their_turns():
    scenario = one_rack(1, 8, queue_thresholds_gpu_s=[80], promote_ratio=0.5)
    runs = times("tiresias", scenario, [(0, 8, 100), (0, 8, 100)], nominal=False)
    # Ten turns each of 10 s, and a restart of 30 s before all but each job's first.
    assert len(runs) == 20
    assert runs[-1][2] == pytest.approx(200 + 18 * 30)


@given(job_lists(8), st.sampled_from([None, 0.5, 2.0]))
def test_episodes_and_replays_share_one_queue(rows, ratio):
    scenario = one_rack(2, 4, queue_thresholds_gpu_s=[64, 256], promote_ratio=ratio)
    # Powers of two keep the arithmetic exact.
    rows = [(submit_s, 1 << gpus % 4, duration_s) for submit_s, gpus, duration_s, _ in rows]
    timeline = queue_timeline(table(scenario, rows), 8, scenario.scheduling)
    assert list(zip(*timeline, strict=True)) == times("tiresias", scenario, rows)


@given(uneven_racks, st.sampled_from(["fifo", "tiresias", "hived"]), st.booleans(), st.data())
def test_every_job_does_its_work_on_gpus_of_its_own(racks, scheduler, nominal, data):
    scheduling = {"queue_thresholds_gpu_s": [50, 300], "preemption_s": 3}
    scenario = load_scenario({"cluster": {"racks": racks}, "scheduling": scheduling})
    fabric = build_fabric(scenario.cluster)
    jobs = table(scenario, data.draw(job_lists(fabric.gpus)))
    history = run(scheduler, scenario, jobs, nominal)
    assert_sound(history, fabric)
    job, start_s, stop_s = history.timeline
    extra_s = np.bincount(job, stop_s - start_s) - jobs["duration_s"]
    assert (extra_s > -1e-9).all()
    assert (extra_s < 3 * (not nominal) * (np.bincount(job) - 1) + 1e-9).all()


def test_a_job_preempted_as_it_resumes_leaves_no_empty_run_to_hold_gpus():
    # Job 1 reaches the last level at 1,900 s, but is preempted a rounding error before. When it
    # resumes at 2,300 s it drops behind job 0 at once.
    scenario = one_rack(1, 8)
    jobs = table(scenario, [(0, 8, 5000), (1000, 8, 5000), (np.nextafter(1900, 0), 8, 400)])
    timeline = queue_timeline(jobs, 8, scenario.scheduling)
    assert timeline.job.tolist() == [0, 1, 2, 0, 1]
    assert timeline.stop_s == pytest.approx([1000, 1900, 2300, 6300, 10_400])
    fabric = build_fabric(scenario.cluster)
    assert_sound(place_timeline(jobs, timeline, scenario, "tiresias"), fabric)


def test_hived_lends_idle_cells_and_takes_them_back():
    rows = [(0, 4, 100, 0), (0, 4, 100, 0), (20, 4, 200, 1)]
    expected = [(0, 0, 100), (1, 0, 20), (2, 20, 220), (1, 100, 100 + 30 + 80)]
    assert times("hived", one_rack(2, 4), rows, nominal=False) == expected


@given(job_lists(16), st.lists(st.integers(0, 400), min_size=1, max_size=8), st.data())
def test_hived_sharing_is_safe(others, arrivals_s, data):
    """A tenant inside its quota never waits, is never preempted, and gets whole cells."""
    scenario = load_scenario("small", {"scheduling": {"virtual_clusters": 4}})
    rows = [(*row[:3], 1 + row[3] % 3) for row in others]
    for submit_s in set(arrivals_s):
        # What it asks for at once fits the smallest quota that holds its largest job: 2 nodes.
        sizes = data.draw(st.sampled_from([[16], [8, 8], [8, 4, 4], [2, 8, 1, 4]]))
        rows += [(submit_s, gpus, 1, 0) for gpus in sizes]
    jobs = table(scenario, sorted([*rows, (1000, 16, 1, 0)], key=lambda row: row[0]))
    for job, start_s, stop_s, place in runs_of(run("hived", scenario, jobs, nominal=False)):
        if jobs["tenant"][job] == 0:
            assert (start_s, stop_s) == (jobs["submit_s"][job], jobs["submit_s"][job] + 1)
            assert len(place) == -(-jobs["gpus"][job] // 8)


def test_quotas_follow_gpu_time_and_hold_the_largest_job():
    scenario = load_scenario()
    fabric = build_fabric(scenario.cluster)

    def quotas(*rows):
        job_owner, node_owner = divide(table(scenario, rows), fabric, 4)
        return (8 * np.bincount(node_owner)[job_owner]).tolist()

    assert quotas((0, 8, 300, 0), (0, 8, 100, 1)) == [192, 64]
    assert quotas((0, 8, 30_000, 0), (0, 128, 1, 1)) == [128, 128]
    assert quotas((0, 128, 1, 0), (0, 128, 1, 1), (0, 128, 1, 2)) == [128] * 3
    assert quotas((0, 8, 1, 0), (0, 256, 1, 1)) == [256] * 2


def test_every_size_finishes_on_default_under_hived():
    scenario = load_scenario()
    jobs = make_generator(scenario).draw(np.random.default_rng(0), 1000, warm=False)
    assert set(jobs["gpus"]) == set(scenario.workload.gpu_time_by_size)
    history = run("hived", scenario, jobs, nominal=False)
    assert np.isfinite(history.timeline.stop_s).all()
    assert (np.diff(history.first_piece) == -(-jobs["gpus"][history.timeline.job] // 8)).all()


def test_a_job_can_run_at_another_size():
    scenario = one_rack(1, 8)
    machines = NominalMachines(Setup(scenario, table(scenario, [(0, 2, 100)]), nominal=True))
    machines.start(0, np.array([(0, 0b1111)], PIECE), work_scale=1.2)
    machines.advance(30)
    machines.stop(0)
    assert machines.left_gpu_s[0] == pytest.approx(200 - 4 * 30 / 1.2)


def test_a_scheduler_that_strands_a_job_is_caught():
    class Idle(Fifo):
        def submit(self, job):
            pass

    scenario = one_rack(1, 1)
    setup = Setup(scenario, table(scenario, [(0, 1, 1)]))
    with pytest.raises(RuntimeError, match="Idle leaves 1 jobs"):
        play(Idle(setup), NominalMachines(setup))
