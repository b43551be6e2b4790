from dataclasses import replace
from itertools import islice, product

import numpy as np
import pytest

pytest.importorskip("botorch")

from tf_gym.companions.pareto.embedding import Encoder
from tf_gym.companions.pareto.fronts import TrueFront
from tf_gym.companions.pareto.methods import Method
from tf_gym.companions.pareto.problem import WINDOWS, Problem, Sweep, Trial, log_costs
from tf_gym.companions.pareto.search import RANDOM_STARTS, search
from tf_gym.companions.pareto.surrogate import hypervolume_gain

SETTINGS = np.array(list(product(range(1, 17), range(200, 401, 25))), float)


def sweep(comm):
    """A job that stops scaling the sooner the more it communicates, which its telemetry shows."""
    runs = [
        Trial(
            runtime_s=(400 / limit) ** 0.3 / nodes + comm * nodes,
            power_w=nodes * limit,
            telemetry=np.full((WINDOWS, 1), np.log(comm)),
        )
        for nodes, limit in SETTINGS
    ]
    return Sweep(SETTINGS, runs)


JOB = sweep(0.07)
OTHERS = [sweep(comm) for comm in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)]
PROBLEM = Problem("toy", ("nodes", "limit"), SETTINGS, JOB.runs.__getitem__, lambda: OTHERS)


@pytest.fixture(scope="module")
def encoder():
    return Encoder(OTHERS, seed=0)


def chosen(problem, method, count, encoder=None, seed=0):
    return [index for index, _ in islice(search(problem, method, seed, encoder), count)]


@pytest.mark.parametrize("method", Method)
def test_a_search_runs_only_what_it_reports_and_repeats_by_seed(method, encoder):
    measured = []
    spied = replace(PROBLEM, measure=lambda i: measured.append(i) or JOB.runs[i])
    order = chosen(spied, method, 7, encoder)
    assert measured == order == chosen(PROBLEM, method, 7, encoder)
    assert len(set(order)) == 7
    assert order[:RANDOM_STARTS] == chosen(PROBLEM, Method.RANDOM, RANDOM_STARTS)


@pytest.mark.parametrize("method", [Method.ATTENTION, Method.PLAIN])
def test_guided_search_finds_the_front_that_random_search_misses(method, encoder):
    costs = log_costs(JOB.runs)
    share = TrueFront(costs).hypervolume_share
    at_random = np.mean(
        [share(costs[chosen(PROBLEM, Method.RANDOM, 16, seed=s)]) for s in range(20)]
    )
    assert at_random < 0.8
    assert share(costs[chosen(PROBLEM, method, 16, encoder)]) > 0.93


def test_single_objective_search_finds_the_least_energy_delay_product():
    edp = np.array([run.power_w * run.runtime_s**2 for run in JOB.runs])
    assert edp[chosen(PROBLEM, Method.SINGLE, 14)].min() < 1.01 * edp.min()


@pytest.mark.parametrize("comm", [0.002, 0.2])
def test_one_run_s_telemetry_tells_how_an_unseen_job_scales(comm, encoder):
    job = sweep(comm)
    seen = Sweep(SETTINGS[:1], job.runs[:1])

    def error(**options):
        return (encoder.expect(SETTINGS, seen, **options) - log_costs(job.runs))[:, 0].std()

    assert error() < 0.5 * error(use_telemetry=False)


def test_a_sure_prediction_gains_the_area_it_adds():
    costs = np.array([[0.0, 2.0], [2.0, 0.0]])
    mean = np.array([[1.0, 0.5], [2.1, 2.1]])
    gain = hypervolume_gain(mean, np.full((2, 2), 1e-6), costs)
    assert gain == pytest.approx([1.0 * 1.5, 0], abs=1e-4)


@pytest.mark.parametrize("method", [Method.PLAIN, Method.SINGLE])
def test_a_job_that_ignores_its_settings_is_searched_to_the_end(method):
    flat = replace(PROBLEM, settings=SETTINGS[:6], measure=lambda _: JOB.runs[0])
    assert sorted(chosen(flat, method, 99)) == list(range(6))
