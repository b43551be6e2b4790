"""No scheduler takes a service's GPUs."""

import numpy as np
import pytest

import tf_gym
from tests.scheduling.helpers import assert_sound, one_rack, run, runs_of, table
from tf_gym.cluster.fabric import build_fabric
from tf_gym.support.errors import InputError


@pytest.mark.parametrize(
    ("scheduler", "promote_ratio"),
    [("tiresias", None), ("tiresias", 2), ("whole-nodes", None), ("compacting", 2), ("hived", 2)],
)
def test_the_jobs_that_a_queue_interrupts_run_whole_as_services(scheduler, promote_ratio):
    scheduling = {"promote_ratio": promote_ratio, "move_stall_s": 1} if promote_ratio else {}
    scenario, rng = (
        tf_gym.load_scenario("small", {"scheduling": scheduling}),
        np.random.default_rng(1),
    )
    columns = np.sort(rng.integers(20_000, size=80)), rng.choice([2, 4, 12, 16], 80)
    jobs = table(scenario, np.c_[*columns, rng.integers(100, 3000, 80), rng.integers(4, size=80)])
    interrupted = np.bincount(run(scheduler, scenario, jobs).timeline.job) > 1
    assert interrupted[::2].sum() >= 3
    jobs["service"][::2] = True
    history = run(scheduler, scenario, jobs)
    job, start_s, stop_s = history.timeline
    assert (np.bincount(job)[::2] == 1).all()
    assert (np.bincount(job)[1::2] > 1).any()
    assert np.bincount(job, stop_s - start_s) == pytest.approx(jobs["duration_s"])
    assert_sound(history, build_fabric(scenario.cluster))


def test_others_share_what_a_service_leaves_and_get_its_gpus_back():
    scenario = one_rack(2, 4, queue_thresholds_gpu_s=[100])
    jobs = table(scenario, [(0, 4, 900), (0, 4, 200), (50, 8, 10), (60, 4, 10)])
    jobs["service"][0] = True
    spells = [one[:3] for one in runs_of(run("tiresias", scenario, jobs))]
    assert spells == [(0, 0, 900), (1, 0, 60), (3, 60, 70), (1, 70, 210), (2, 900, 910)]


@pytest.mark.parametrize(("scheduler", "gpus"), [("powerflow", 4), ("reactive", 1)])
def test_a_service_is_not_resized_or_merged(replay_jobs, paper_site, scheduler, gpus):
    # Two ResNets would never share a GPU, and some of this mix's jobs do.
    paper_site["scheduling"] = {"sharing_mix": "gavel"}
    job = {"gpus": gpus, "duration_s": 900, "model": "resnet50", "active_share": gpus / 4}
    jobs = [job | {"submit_s": 40 * index} for index in range(12)]
    restarts = [
        replay_jobs([one | {"service": service} for one in jobs], paper_site, [scheduler])
        .loc["static"]
        .preemptions
        for service in (0, 1)
    ]
    assert restarts[0] > restarts[1] == 0


def test_a_scheduler_of_ones_own_can_tell_a_service_and_cannot_preempt_it(replay_jobs, paper_site):
    class Rude(tf_gym.Scheduler):
        def decide(self, cluster):
            assert [cluster.is_service(job) for job in cluster.waiting] == [False, True]
            for job in cluster.waiting:
                cluster.start(job)
                cluster.preempt(job)

    jobs = [{"gpus": 1, "duration_s": 60, "service": service} for service in (0, 1)]
    with pytest.raises(InputError, match="preempt job 1, because a service never pauses"):
        replay_jobs(jobs, paper_site, [Rude])
