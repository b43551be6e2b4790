"""Compares the Pareto search's methods over ten seeds, on Zeus's sweeps and on the simulator.

Run with TF_GYM_DATA set: python -m benchmarks.pareto
It rewrites the table of docs/pareto.md, redraws its picture and prints each job's evaluations.
Each trained network serves two seeds, and comes out a little differently on another processor.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy import stats

from benchmarks import page
from benchmarks.data import data_folder
from tf_gym.cli.common import progress
from tf_gym.companions.pareto.embedding import Encoder
from tf_gym.companions.pareto.fronts import TrueFront
from tf_gym.companions.pareto.measurements import read_measurements
from tf_gym.companions.pareto.methods import Method
from tf_gym.companions.pareto.problem import Problem, log_costs
from tf_gym.companions.pareto.search import search
from tf_gym.companions.pareto.simulated import Training, simulated_problem
from tf_gym.companions.pareto.tabulated import rows_by_job, table_problem
from tf_gym.scenario.scenario import Scenario

SEEDS = 10
# Training an encoder costs as much as several searches.
SEEDS_PER_ENCODER = 2
BUDGET = 15
GOAL = 0.95
# A guided search that has not reached the goal by now is charged for every candidate.
PATIENCE = 60
MODELS = ("resnet50", "vgg16", "bert-large", "gpt-1.3b")


def problems() -> Iterator[tuple[str, Problem]]:
    """Every job, with its suite's name."""
    path = data_folder() / "power" / "zeus" / "summary_power_v100.csv"
    # One network was swept with two optimisers. As two jobs, each would give the other away.
    table = read_measurements(path, job_by=("dataset", "network"))
    for job in rows_by_job(table):
        yield "Zeus V100", table_problem(table, job)
    for model in MODELS:
        yield "Simulator", simulated_problem(Scenario(), Training(model, model))


def trial(problem: Problem, truth: TrueFront, method: Method, seed: int, encoder: Encoder) -> dict:
    """One search, continued past the budget until it reaches the goal."""
    # A single-objective search stays by its own optimum, so it is judged at the budget only.
    limit = {Method.RANDOM: np.inf, Method.SINGLE: BUDGET}.get(method, PATIENCE)
    runs, shares = [], []
    for _, run in search(problem, method, seed, encoder):
        runs.append(run)
        shares.append(truth.hypervolume_share(log_costs(runs)))
        if len(runs) >= limit or (len(runs) >= BUDGET and shares[-1] >= GOAL):
            break
    reached = shares[-1] >= GOAL
    needed = np.searchsorted(shares, GOAL) + 1 if reached else len(problem.settings)
    return {
        "hypervolume": shares[BUDGET - 1],
        "spread": truth.spread(log_costs(runs[:BUDGET])),
        "needed": np.nan if method is Method.SINGLE else needed,
        "gave_up": not reached and method is not Method.SINGLE,
        "curve": np.array(shares[:BUDGET]),
    }


def trials() -> pd.DataFrame:
    """A row for each job, seed and method."""
    jobs, rows = list(problems()), []
    with progress("Searching") as report:
        for done, (suite, problem) in enumerate(jobs):
            runs, others = problem.measure_all(), problem.other_jobs()
            truth = TrueFront(log_costs(runs))
            cached = replace(problem, measure=runs.__getitem__)
            for seed in range(SEEDS):
                if seed % SEEDS_PER_ENCODER == 0:
                    encoder = Encoder(others, seed)
                job = {"suite": suite, "job": problem.job, "candidates": len(runs), "seed": seed}
                rows += [
                    {**job, "method": method.value, **trial(cached, truth, method, seed, encoder)}
                    for method in Method
                ]
            report((done + 1) / len(jobs))
    return pd.DataFrame(rows)


def interval(by_seed: pd.Series, digits: int) -> str:
    """The mean over seeds, and half of its 95% t interval."""
    if by_seed.isna().all():
        return "-"
    half = stats.t.ppf(0.975, len(by_seed) - 1) * by_seed.sem()
    return f"{by_seed.mean():.{digits}f} ± {half:.{digits}f}"


def methods_table(results: pd.DataFrame) -> str:
    """Each method's means in each suite, and the paired effect of the embeddings."""
    header, columns = ["Method"], []
    for suite, rows in results.groupby("suite", sort=False):
        means = rows.groupby(["method", "seed"])[["hypervolume", "spread", "needed"]].mean()
        scores = {method.value: means.loc[method.value] for method in Method}
        scores["attention − plain"] = scores["attention"] - scores["plain"]
        header += [f"{suite}: hypervolume", "Spread", "Evaluations"]
        columns += [
            [interval(score[key], digits) for score in scores.values()]
            for key, digits in (("hypervolume", 3), ("spread", 2), ("needed", 1))
        ]
    return page.table(header, zip(scores, *columns, strict=True))


def jobs_table(results: pd.DataFrame) -> str:
    """Each job's mean evaluations to the goal."""
    jobs = results.pivot_table("needed", ["job", "candidates"], "method", sort=False)
    jobs["attention over random"] = jobs.attention / jobs.random
    return jobs.to_string(float_format="%.2f")


def draw(results: pd.DataFrame) -> None:
    """Draws mean hypervolume against evaluations."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (suite, rows) in zip(panels, results.groupby("suite", sort=False), strict=True):
        for method, own in rows.groupby("method", sort=False):
            axes.plot(range(1, BUDGET + 1), np.stack(own.curve).mean(axis=0), label=method)
        axes.axhline(GOAL, color="grey", linestyle=":")
        axes.set(title=suite, xlabel="Evaluations", xticks=range(1, BUDGET + 1, 2))
    panels[0].set_ylabel("Share of the true front's hypervolume")
    panels[1].legend(loc="lower right")
    page.save(figure, "pareto")


def main() -> None:
    """Runs the comparison on one thread."""
    torch.set_num_threads(1)
    results = trials()
    page.fill(page.DOCS / "pareto.md", {"methods": methods_table(results)})
    print(jobs_table(results), f"{results.gave_up.sum()} searches gave up", sep="\n")
    draw(results)


if __name__ == "__main__":
    main()
