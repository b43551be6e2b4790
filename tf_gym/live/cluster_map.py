"""Who is where: from agents' reports to a survey, and from a controller's targets to orders."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from tf_gym.cluster.fabric import build_fabric
from tf_gym.live.survey import JobSurvey, NodeSurvey, SlotSurvey, Survey, Targets
from tf_gym.scenario.cluster import Cluster
from tf_gym.telemetry.messages import UNSORTED, Grouping, NodeReport, Order, RankReport


class _Member(NamedTuple):
    node: int
    rank: RankReport
    power_w: float | None


class ClusterMap:
    """Keeps each host's node and each job's number.

    Args:
        cluster: The scenario's.
        warn: Is told of each host or job that is left alone, and why.
    """

    def __init__(self, cluster: Cluster, warn: Callable[[str], None]) -> None:
        self._fabric, self._warn = build_fabric(cluster), warn
        self._nodes = {host.lower(): node for node, host in enumerate(self._fabric.hosts)}
        self._unnamed = {
            rack.name: (self._fabric.node_rack == index).nonzero()[0].tolist()
            for index, rack in enumerate(cluster.layout)
            if rack.name and not rack.hosts
        }
        self._launches = itertools.count()
        self._jobs: dict[str, tuple[int, list[_Member]]] = {}
        self._waiting: Counter[str] = Counter()

    def node_of(self, report: NodeReport) -> int | None:
        """By its host's name, whole or short. Or else a free place in the rack that a job names."""
        host = report.host.lower()
        node = self._nodes.get(host, self._nodes.get(host.partition(".")[0]))
        rack = next((rank.rack for rank in report.ranks if rank.rack), "")
        if node is None and self._unnamed.get(rack):
            node = self._nodes[host] = self._unnamed[rack].pop(0)
        if node is None:
            self._warn(
                f"The scenario has no host {report.host}, so it is left alone. List it in a rack's "
                f"hosts, or give its agent a name such as --host {self._fabric.hosts[0]}."
            )
        return node

    def survey(
        self, reports: Mapping[int, NodeReport], uplinks: dict[int, float], unix_s: float
    ) -> Survey:
        """Takes each node's latest report. A job counts only while all of it is seen, and fits."""
        found: dict[str, list[_Member]] = defaultdict(list)
        for node, report in sorted(reports.items()):
            power_w: dict[str | None, float | None] = {g.uuid: g.power_w for g in report.gpus}
            # A rank that has just reconnected is listed twice.
            for rank in {(r.job, r.rank): r for r in report.ranks}.values():
                found[rank.job].append(_Member(node, rank, power_w.get(rank.gpu)))
        known, self._jobs = self._jobs, {}
        free_gpus = self._fabric.node_gpus.tolist()
        # Telemetry lists jobs in order of launch, and older jobs keep their places.
        for key in [*filter(found.__contains__, known), *(k for k in found if k not in known)]:
            if fault := self._take_gpus(found[key], free_gpus):
                self._note_left_out(key, f"Job {found[key][0].rank.name} is left alone: {fault}.")
            else:
                launch = known[key][0] if key in known else next(self._launches)
                self._jobs[key] = launch, found[key]
                if key not in known and not self._is_sorted(found[key]):
                    self._warn(f"Job {found[key][0].rank.name}'s {UNSORTED}")
        self._waiting = Counter({k: self._waiting[k] for k in found.keys() - self._jobs.keys()})
        return Survey(
            unix_s=unix_s,
            nodes=[_node_survey(node, report) for node, report in sorted(reports.items())],
            jobs=list(itertools.starmap(_job_survey, self._jobs.values())),
            uplink_bytes_per_s=uplinks,
        )

    def orders(self, reports: Mapping[int, NodeReport], targets: Targets) -> dict[int, Order]:
        """What to ask of each node, for the jobs that the targets were made for."""
        limits_w: dict[int, dict[str | None, float | None]] = defaultdict(dict)
        groupings: dict[int, dict[str, Grouping]] = defaultdict(dict)
        for key, (launch, members) in self._jobs.items():
            if (by_node := targets.groupings.get(launch)) is None:
                continue
            for member in members:
                limits_w[member.node][member.rank.gpu] = (
                    targets.limits_w.get(member.node)
                    if targets.job_limits_w is None
                    else targets.job_limits_w.get(launch)
                )
            nodes = [member.node for member in sorted(members, key=lambda m: m.rank.rank)]
            if by_node and by_node.keys() == set(nodes):
                groups, choices = zip(*(by_node[node] for node in nodes), strict=True)
                groupings[nodes[0]][key] = Grouping(groups=list(groups), choices=list(choices))
        return {
            node: Order(
                token=report.token,
                limits_w=_bounded(report, limits_w[node]),
                groupings=groupings[node],
            )
            for node, report in reports.items()
        }

    def _take_gpus(self, members: list[_Member], free_gpus: list[int]) -> str | None:
        """Books a job's GPUs, or says why it cannot."""
        ranks = members[0].rank.ranks
        if sorted(member.rank.rank for member in members) != list(range(ranks)):
            return f"{len(members)} of its {ranks} ranks report. Check each node's agent"
        needed = Counter(member.node for member in members)
        for node, gpus in needed.items():
            if gpus > free_gpus[node]:
                return f"{self._fabric.hosts[node]} runs more ranks than the scenario gives it GPUs"
        for node, gpus in needed.items():
            free_gpus[node] -= gpus
        return None

    def _is_sorted(self, members: list[_Member]) -> bool:
        """Whether the ranks of each node, and of each rack, follow one another."""
        nodes = [member.node for member in sorted(members, key=lambda member: member.rank.rank)]
        places = nodes, self._fabric.node_rack[nodes].tolist()
        return all(len(list(itertools.groupby(place))) == len(set(place)) for place in places)

    def _note_left_out(self, key: str, text: str) -> None:
        self._waiting[key] += 1
        # Every job is seen in part for a moment, as it starts and as it ends.
        if self._waiting[key] == 5:
            self._warn(text)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _node_survey(node: int, report: NodeReport) -> NodeSurvey:
    attached = {rank.gpu for rank in report.ranks}
    limited = [gpu for gpu in report.gpus if gpu.uuid in attached] or report.gpus
    return NodeSurvey(
        node=node,
        sent_bytes_per_s=report.sent_bytes_per_s,
        power_w=_mean(gpu.power_w for gpu in report.gpus),
        limit_w=_mean(gpu.limit_w for gpu in limited),
        default_w=_mean(gpu.default_w for gpu in report.gpus),
    )


def _job_survey(launch: int, members: list[_Member]) -> JobSurvey:
    ranks, slots = [member.rank for member in members], []
    for node, group in itertools.groupby(members, lambda member: member.node):
        here = sorted(group, key=lambda member: member.rank.rank)
        slots.append(
            SlotSurvey(
                node=node,
                gpus=len(here),
                first_rank=here[0].rank.rank,
                choice=here[0].rank.choice,
                busy_share=max(0, 1 - min(m.rank.wait_s / m.rank.iteration_s for m in here)),
                power_w=_mean(member.power_w for member in here),
            )
        )
    iteration_s = max(1e-6, fmean(rank.iteration_s for rank in ranks))
    return JobSurvey(
        launch=launch,
        name=ranks[0].name,
        gradient_bytes=max(1, ranks[0].gradient_bytes),
        iteration_s=iteration_s,
        # The job waits on communication only once its slowest rank has computed.
        wait_s=iteration_s * (1 - max(slot.busy_share for slot in slots)),
        best_iteration_s=min(iteration_s, max(1e-6, *(rank.best_iteration_s for rank in ranks))),
        slots=slots,
        can_regroup=all(rank.can_regroup for rank in ranks),
        **ranks[0].model_dump(include={"may_use_tree", "tenant", "partition", "qos"}),
    )


def _bounded(report: NodeReport, limits_w: dict[str | None, float | None]) -> dict[str, float]:
    """A target within what each GPU allows. One nearer its default than that leaves it as found."""
    return {
        gpu.uuid: min(max(limit_w, gpu.bounds_w[0]), gpu.bounds_w[1])
        for gpu in report.gpus
        if (limit_w := limits_w.get(gpu.uuid)) is not None and gpu.bounds_w
        if 2 * limit_w <= gpu.bounds_w[1] + (gpu.default_w or gpu.bounds_w[1])
    }
