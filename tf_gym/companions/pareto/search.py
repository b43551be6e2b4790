"""The search loop: run a candidate, update the surrogate, choose the next."""

from collections.abc import Iterator

import numpy as np

from tf_gym.companions.pareto.embedding import Encoder
from tf_gym.companions.pareto.methods import Method
from tf_gym.companions.pareto.problem import Floats, Problem, Sweep, Trial, log_costs
from tf_gym.companions.pareto.surrogate import Surrogate, hypervolume_gain, single_cost_gain

RANDOM_STARTS = 3
# Energy times delay is runtime squared times power.
LOG_EDP_WEIGHTS = np.array([[2.0], [1.0]])


def search(
    problem: Problem, method: Method, seed: int, encoder: Encoder | None = None
) -> Iterator[tuple[int, Trial]]:
    """Yields each candidate's index and its run, in the order chosen, until none is left.

    A candidate is run only when the next item is asked for, so the caller sets the budget.
    One seed gives every method the same first few runs.

    Args:
        problem: The job to tune.
        method: How to choose.
        seed: Fixes the random choices and the encoder's training.
        encoder: One already trained on the problem's other jobs, to save training it again.
    """
    if method.needs_other_jobs and encoder is None:
        encoder = Encoder(problem.other_jobs(), seed)
    surrogate = Surrogate(problem.settings)
    tried: list[int] = []
    runs: list[Trial] = []

    def gains() -> Floats:
        costs = log_costs(runs)
        prior = np.zeros((len(problem.settings), 2))
        if method is Method.SINGLE:
            edp = costs @ LOG_EDP_WEIGHTS
            return single_cost_gain(*surrogate.predict(tried, edp, prior[:, :1]), edp)
        if method.needs_other_jobs and encoder is not None:
            seen = Sweep(problem.settings[tried], runs)
            prior = encoder.expect(problem.settings, seen, use_telemetry=method is Method.ATTENTION)
        return hypervolume_gain(*surrogate.predict(tried, costs, prior), costs)

    # The shuffle also breaks ties between equal gains.
    untried = np.random.default_rng(seed).permutation(len(problem.settings)).tolist()
    while untried:
        guided = method is not Method.RANDOM and len(tried) >= RANDOM_STARTS
        index = untried.pop(int(gains()[untried].argmax()) if guided else 0)
        tried.append(index)
        runs.append(problem.measure(index))
        yield index, runs[-1]
