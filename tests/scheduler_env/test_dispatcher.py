"""The dispatcher's rules, by hand. Two racks of two nodes have one GPU each."""

import pytest

import tf_gym
from tests.scheduler_env.helpers import scripted, write_trace
from tests.sim.helpers import paper_scenario

ANY, FEWEST = 0, 2


@pytest.fixture
def ends(tmp_path):
    """Each job's end, from its submission, size and duration, and the actions in turn."""

    def run(jobs, actions, racks=(2, 2), more=""):
        trace = write_trace(tmp_path / "jobs.csv", jobs, "submit_s,gpus,duration_s" + more)
        policy = scripted(*((priority, patience, 0, 0) for priority, patience in actions))
        scenario = paper_scenario([racks])
        table = tf_gym.replay({"mine": policy}, scenario=scenario, trace=trace, nominal=True)
        run.jobs = table.attrs["per_job"]
        return run.jobs.end_s.tolist()

    return run


def test_equal_priorities_go_by_age_and_a_small_job_may_pass(ends):
    jobs = [(0, 3, 100), (1, 2, 50), (2, 1, 10), (3, 4, 10)]
    assert ends(jobs, [(1, ANY)]) == [100, 150, 12, 160]


def test_a_higher_priority_preempts_the_lowest_and_newest_that_it_needs(ends):
    jobs = [(0, 1, 100), (1, 1, 100), (2, 1, 100), (3, 1, 100), (10, 2, 20)]
    actions = [(3, ANY), (2, ANY), (1, ANY), (2, ANY), (0, ANY)]
    assert ends(jobs, actions) == [120, 101, 102, 123, 30]


def test_a_service_is_passed_over_for_an_older_job_that_may_pause(ends):
    jobs = [(0, 2, 100, 0), (1, 2, 100, 1), (10, 2, 20, 0), (11, 4, 5, 0)]
    actions = [(3, ANY), (3, ANY), (0, ANY), (0, ANY)]
    assert ends(jobs, actions, more=",service") == [125, 101, 30, 106]


def test_nothing_is_preempted_for_a_job_that_would_still_not_fit(ends):
    jobs = [(0, 2, 100), (1, 2, 100), (10, 3, 20)]
    assert ends(jobs, [(0, ANY), (3, ANY), (1, ANY)]) == [100, 121, 120]
    assert ends.jobs.preemptions.tolist() == [0, 1, 0]


# From 10 s on, one GPU is free in each rack, and from 100 s a whole rack.
SCATTERED = [(0, 1, 10), (0, 1, 100), (0, 1, 10), (0, 1, 20_000)]


@pytest.mark.parametrize(("patience", "end_s"), [(ANY, 70), (1, 70), (FEWEST, 150)])
def test_patience_waits_for_fewer_racks(ends, patience, end_s):
    assert ends([*SCATTERED, (20, 2, 50)], [(1, ANY)] * 4 + [(1, patience)])[-1] == end_s


def test_one_more_rack_is_the_most_that_middling_patience_takes(ends):
    # Racks of three, with one GPU free in each from 10 s on, and a second in the first from 100 s.
    held = [(0, 1, seconds) for seconds in (10, 100, 500, 10, 500, 500, 10, 500, 500)]
    jobs, first = [*held, (20, 3, 50)], [(1, ANY)] * 9
    found = [ends(jobs, [*first, (1, patience)], (3, 3, 3))[-1] for patience in range(3)]
    assert found == [70, 150, 550]


@pytest.mark.parametrize(("patience", "cross_rack_share"), [(ANY, 1.0), (FEWEST, 0.8)])
def test_a_job_moves_when_a_review_makes_it_less_tolerant(ends, patience, cross_rack_share):
    # The long one-GPU job is reviewed at 7,200 s, and the last job at 7,220 s.
    ends([*SCATTERED, (20, 2, 9000)], [(1, ANY)] * 6 + [(1, patience)])
    assert ends.jobs.cross_rack_share.iloc[-1] == pytest.approx(cross_rack_share)
    assert ends.jobs.preemptions.sum() == 0
