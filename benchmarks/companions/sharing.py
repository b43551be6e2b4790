"""Compares `slot`, `reactive` and `predictive`, and `drf`'s fairness with that of arrival order.

Run as `python -m benchmarks.companions.sharing`.
"""

import numpy as np

from tf_gym.cli.common import print_table
from tf_gym.replays.answers import replay
from tf_gym.replays.jobs import Selection
from tf_gym.replays.plans import Plan
from tf_gym.scenario.loading import load_scenario

SEEDS, SHARING_JOBS, FAIRNESS_JOBS = 5, 320, 400
# Single-GPU jobs of about ten minutes, arriving twice as fast as V100s alone could run them.
QUEUE = {"gpu_time_by_size": {1: 1}, "load": 2, "median_duration_s": 600, "duration_sigma": 0.5}
NODES = {"gpu": "v100", "gpus_per_node": 4}
V100S = NODES | {"racks": [{"nodes": 3}]}
MIXED = NODES | {"racks": [{"nodes": 1, "gpu": gpu} for gpu in ("v100", "p100", "k80")]}


def compare(scenario, schedulers, jobs, columns):
    """Rows of means and standard deviations over seeds. `columns` gives each figure's factor."""
    runs = [
        replay(scenario, Plan(schedulers), Selection(jobs=jobs, seed=seed)).rows()
        for seed in range(SEEDS)
    ]
    for rows in zip(*runs, strict=True):
        values = np.array([[row[key] * factor for key, factor in columns.items()] for row in rows])
        cells = zip(values.mean(axis=0), values.std(axis=0, ddof=1), strict=True)
        yield rows[0]["scheduler"], *(f"{mean:.1f} ± {deviation:.1f}" for mean, deviation in cells)


def main():
    """Prints both tables."""
    rows = []
    columns = {"gpu_utilisation": 100, "makespan_s": 1 / 60, "energy_j": 1 / 3.6e6}
    for name, cluster, mix in (
        ("12 V100s", V100S, "gavel"),
        ("4 each of V100, P100, K80", MIXED, "gavel"),
        ("12 V100s", V100S, "nearest"),
    ):
        settings = {"cluster": cluster, "workload": QUEUE, "scheduling": {"sharing_mix": mix}}
        scenario = load_scenario(settings)
        schedulers = ("slot", "reactive", "predictive")
        rows += [(name, mix, *row) for row in compare(scenario, schedulers, SHARING_JOBS, columns)]
    print_table(("cluster", "mix", "scheduler", "utilisation %", "makespan min", "kWh"), rows)
    scenario = load_scenario("heterogeneous", {"workload": {"max_duration_s": 600}})
    columns = {"dominant_share_fairness": 100, "mean_jct_s": 1 / 60, "makespan_s": 1 / 60}
    rows = list(compare(scenario, ("fifo", "tiresias", "slot", "drf"), FAIRNESS_JOBS, columns))
    print_table(("scheduler", "fairness %", "mean JCT min", "makespan min"), rows)


if __name__ == "__main__":
    main()
