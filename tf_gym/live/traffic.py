"""Shares out the links' counters among the jobs. What no job explains is other traffic."""

import functools
from collections import deque
from collections.abc import Callable

import numpy as np

from tf_gym.live.survey import JobSurvey, Survey
from tf_gym.sim.state import World

# A NIC also carries other things, so a job is charged at most this many times its estimate.
_MOST_TRAFFIC = 2.0
# NICs that show under this share of a job's bytes, over so long, are not those that carry it.
_LEAST_TRAFFIC, _TRUST_S, _TRUST_ITERATIONS = 0.2, 10.0, 3
_SURVEYS_KEPT = 128


class Traffic:
    """Follows a series of surveys.

    Args:
        warn: Is told of each job that its nodes' counters miss.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        # By launch: the share of a job's bytes that its NICs have lately shown, and since when.
        self._shown: dict[int, tuple[float, float]] = {}
        self._totals: deque[tuple[float, np.ndarray]] = deque(maxlen=_SURVEYS_KEPT)

    def count(self, w: World, survey: Survey, step_s: float) -> None:
        """Sets the counters of a world in which the survey's jobs are routed."""
        nodes, uses = len(w.node), w.use[: w.head["uses"]]
        job, link = uses["job"], uses["link"]
        counted = np.full(len(w.link), np.nan)
        for told in survey.nodes:
            counted[told.node] = told.sent_bytes_per_s
        for uplink, bytes_per_s in survey.uplink_bytes_per_s.items():
            counted[nodes + uplink] = bytes_per_s
        # Timers tell of the last whole iteration. NICs cover the same moments as the uplinks do.
        per_s = 1 / w.job["last_iteration_s"][: len(survey.jobs)]
        rates = uses["bytes"] * per_s[job]
        on_nic = (link < nodes) & ~np.isnan(counted[link]) & (rates > 0)
        seen, users = np.zeros(len(uses)), np.bincount(link)[link]
        np.divide(rates * counted[link], np.bincount(link, rates)[link], out=seen, where=on_nic)
        sent, expected = (np.bincount(job, part, len(per_s)) for part in (seen, rates * on_nic))
        factors = np.divide(sent, expected, out=np.ones(len(per_s)), where=expected > 0)
        is_trusted = self._trust(survey, factors, step_s)
        per_s = per_s * np.where(is_trusted, factors.clip(0, _MOST_TRAFFIC), 1)
        rates = uses["bytes"] * per_s[job]
        for j, told_job in enumerate(survey.jobs):
            if _may_be_on_a_tree(told_job):
                own = slice(first := w.job["first_use"][j], first + w.job["uses"][j])
                is_nic = link[own] < nodes
                # A NIC's counter says how one job sends only if it is that job's alone.
                is_usable = ~is_nic | ((users[own] == 1) & is_trusted[j])
                tree = _tree_sends(w, told_job)[link[own]] * told_job.gradient_bytes * per_s[j]
                usable = np.where(is_usable, counted[link[own]], np.nan)
                rates[own] += _tree_share(rates[own], tree, usable, is_nic) * (tree - rates[own])
        totals = np.bincount(link, rates, len(w.link))
        uses["carried_bytes"], w.link["job_bytes"] = rates * step_s, totals * step_s
        w.link["other_bytes"] = (
            np.fmax(counted - self._meanwhile(survey, totals, nodes), 0) * step_s
        )

    def _trust(self, survey: Survey, factors: np.ndarray, step_s: float) -> np.ndarray:
        """Whether each job's NICs count its traffic, (jobs,)."""
        before, self._shown = self._shown, {}
        for job, factor in zip(survey.jobs, factors.tolist(), strict=True):
            shown, age_s = before.get(job.launch, (0.0, 0.0))
            span_s, age_s = max(_TRUST_S, _TRUST_ITERATIONS * job.iteration_s), age_s + step_s
            shown += (factor - shown) * min(1, step_s / min(age_s, span_s))
            self._shown[job.launch] = shown, age_s
            if shown < _LEAST_TRAFFIC and age_s >= span_s and job.can_regroup:
                self._warn(
                    f"The NICs that the agents read do not show the traffic of job {job.name}. It "
                    "is unknown, and is estimated from the job's timers. Check each agent's --nic."
                )
        return np.array([shown >= _LEAST_TRAFFIC for shown, _ in self._shown.values()], bool)

    def _meanwhile(self, survey: Survey, totals: np.ndarray, nodes: int) -> np.ndarray:
        """The jobs' rates over the time that each link's counter covers."""
        self._totals.append((survey.unix_s, totals))
        means = totals.copy()
        for uplink, (oldest_s, newest_s) in survey.uplink_ages_s.items():
            link, ages = nodes + uplink, [survey.unix_s - unix_s for unix_s, _ in self._totals]
            # A survey covers the step before it, and its middle decides where it counts.
            half_s = (ages[-2] / 2) if len(ages) > 1 else 0
            covered = [
                rates[link]
                for age_s, (_, rates) in zip(ages, self._totals, strict=True)
                if newest_s <= age_s + half_s <= oldest_s
            ]
            means[link] = np.mean(covered) if covered else totals[link]
        return means


def _may_be_on_a_tree(job: JobSurvey) -> bool:
    return job.may_use_tree and len(job.slots) > 2 and not any(slot.choice for slot in job.slots)


def _tree_share(ring: np.ndarray, tree: np.ndarray, counted: np.ndarray, nic: np.ndarray) -> float:
    """The share of a job's bytes that go by NCCL's tree, which chooses bucket by bucket.

    Args:
        ring, tree: What it would send on each of its links, in either way.
        counted: Their counters, or NaN.
        nic: Which of them are NICs.
    """
    extra, excess = tree - ring, counted - ring
    if not np.isnan(counted[nic]).any():
        # No other traffic reaches its NICs, and a tree loads those unevenly.
        extra, excess = extra[nic] - extra[nic].mean(), excess[nic] - excess[nic].mean()
        share = extra @ excess / (extra @ extra) if extra.any() else 0
    else:
        # Other traffic only adds, so the quietest uplink bounds it. One alone proves nothing.
        telling = ~nic & ~np.isnan(counted) & (extra > 0)
        share = (excess[telling] / extra[telling]).min() if telling.sum() > 1 else 0
    return float(np.clip(share, 0, 1))


def _tree_sends(w: World, job: JobSurvey) -> np.ndarray:
    """How many times its gradient a job on the tree sends up each link, (links,)."""
    by_rank = np.array([slot.node for slot in sorted(job.slots, key=lambda slot: slot.first_rank)])
    ends, nodes, sends = by_rank[tree_edges(len(by_rank))], len(w.node), np.zeros(len(w.link))
    racks, pods = nodes + w.node["rack"][ends], nodes + w.head["racks"] + w.node["pod"][ends]
    for links in ends, racks, pods:
        # Each tree sums half of the gradient upwards, and sends the result back down.
        np.add.at(sends, links[links[:, 0] != links[:, 1]].ravel(), 0.5)
    return sends


@functools.lru_cache(256)
def tree_edges(nodes: int) -> np.ndarray:
    """The pairs that NCCL's double binary tree joins, of nodes in rank order, (edges, 2)."""
    child = np.arange(1, nodes)
    # A node's lowest set bit is its height. Its parent is the nearest node one level up, if any.
    bit = child & -child
    parent = (child ^ bit) | (bit << 1)
    first = np.column_stack([child, np.where(parent < nodes, parent, child ^ bit)])
    return np.concatenate([first, (first + 1) % nodes if nodes % 2 else nodes - 1 - first])
