"""The limits that each job had on each host, and the plan file that lists them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf_gym.replays.energy import piece_runs
from tf_gym.replays.jobs import Chosen
from tf_gym.replays.ledger import Ledger, gpu_figure_by_node
from tf_gym.scenario.scenario import Scenario
from tf_gym.scheduling.timeline import History

FORMAT_VERSION = 1
# A script that splits at commas reads the first six. A later version adds columns at the end.
PLAN_COLUMNS = ("format_version", "scheduler", "controller", "job_id", "host", "limit_w", "tenant")


class Limits(NamedTuple):
    """An entry for each job on each node that it used, by job. Arrays are (entries,).

    Attributes:
        limit_w: The mean over its time there, since a prolog sets one limit for a whole job.
    """

    job: np.ndarray
    node: np.ndarray
    limit_w: np.ndarray


def limits_of(history: History, ledger: Ledger, scenario: Scenario) -> Limits:
    """The limits of a finished run."""
    job, start_s, stop_s = history.timeline
    run, node = piece_runs(history), history.pieces["node"]
    default_w = gpu_figure_by_node(scenario, "default_w")
    own_w = ledger.mean_adjustment(history, "max_limit")[run] * default_w[node]
    limit_w = np.minimum(ledger.mean_limits_w(history), own_w)
    pairs, entry = np.unique(job[run] * len(default_w) + node, return_inverse=True)
    # A run may take no time at all.
    run_s = (stop_s - start_s)[run] + 1e-9
    mean_w = np.bincount(entry, limit_w * run_s) / np.bincount(entry, run_s)
    jobs, nodes = np.divmod(pairs, len(default_w))
    return Limits(jobs.astype(np.int32), nodes.astype(np.int32), mean_w.astype(np.float32))


def plan_lines(
    scheduler: str, controller: str, limits: Limits, chosen: Chosen, hosts: Sequence[str]
) -> Iterator[tuple]:
    """One row's `PLAN_COLUMNS`, with limits in whole watts."""
    for job, node, limit_w in zip(*limits, strict=True):
        place = chosen.names[job], hosts[node]
        yield (
            FORMAT_VERSION,
            scheduler,
            controller,
            *place,
            round(float(limit_w)),
            chosen.tenants[job],
        )
