"""The seeded cases that both simulators are given."""

import math
import random
from dataclasses import dataclass, replace

Groups = tuple[tuple[int, ...], ...]

# Four times DDP's default. It quarters SimGrid's work and makes a pipeline's fill matter more.
BUCKET_BYTES = 100 * 2**20


@dataclass(frozen=True)
class Tree:
    """A three-tier fabric: who hangs off whom, and each cable's rate in each direction."""

    node_rack: tuple[int, ...]
    rack_pod: tuple[int, ...]
    node_gbps: tuple[float, ...]
    rack_gbps: tuple[float, ...]
    pod_gbps: tuple[float, ...]

    @classmethod
    def even(
        cls, pods: int, racks_per_pod: int, nodes_per_rack: int, gbps: tuple[float, float, float]
    ) -> "Tree":
        """A fabric of equal racks, with the rates above a node, a rack and a pod."""
        racks = pods * racks_per_pod
        return cls(
            node_rack=tuple(node // nodes_per_rack for node in range(racks * nodes_per_rack)),
            rack_pod=tuple(rack // racks_per_pod for rack in range(racks)),
            node_gbps=(gbps[0],) * (racks * nodes_per_rack),
            rack_gbps=(gbps[1],) * racks,
            pod_gbps=(gbps[2],) * pods,
        )


@dataclass(frozen=True)
class Job:
    """A training job. `groups` holds its nodes in topology order; one group is the flat ring."""

    groups: Groups
    gradient_bytes: float
    buckets: int
    compute_s: float
    start_s: float = 0.0

    @property
    def nodes(self) -> list[int]:
        """Its nodes, in topology order."""
        return sorted(node for group in self.groups for node in group)


@dataclass(frozen=True)
class Case:
    """Jobs that iterate side by side for `span_s`."""

    fabric: Tree
    jobs: tuple[Job, ...]
    span_s: float

    @property
    def warm_s(self) -> float:
        """When timing begins. Earlier iterations still remember how the jobs started."""
        return self.span_s / 10


def random_flows(seed: int) -> tuple[Tree, list[tuple[int, int]]]:
    """An uneven fabric with its own rate on every cable, and 2 to 60 pairs that swap data."""
    rng = random.Random(seed)
    rack_pod = tuple(pod for pod in range(rng.randint(2, 4)) for _ in range(rng.randint(1, 4)))
    node_rack = tuple(rack for rack in range(len(rack_pod)) for _ in range(rng.randint(1, 6)))
    rates = (
        tuple(_log_uniform(rng, 25, 400) for _ in range(count))
        for count in (len(node_rack), len(rack_pod), rack_pod[-1] + 1)
    )
    fabric = Tree(node_rack, rack_pod, *rates)
    ends = (rng.sample(range(len(node_rack)), 2) for _ in range(rng.randint(2, 60)))
    return fabric, [(source, target) for source, target in ends]


def random_jobs(seed: int) -> dict[str, Case]:
    """Three to eight scattered jobs on a fabric like `default`, grouped in four ways."""
    rng = random.Random(seed)
    gbps = (100.0, rng.choice([100.0, 200.0, 200.0, 400.0]), rng.choice([200.0, 200.0, 400.0]))
    fabric = Tree.even(2, rng.randint(2, 4), 4, gbps)
    flat = tuple(_random_job(rng, len(fabric.node_rack)) for _ in range(rng.randint(3, 8)))
    racked = tuple(_grouped(job, fabric.node_rack) for job in flat)
    widest = max(flat, key=lambda job: len(job.nodes))
    ways = {
        "flat": flat,
        "by rack": racked,
        "widest by rack": tuple(r if f is widest else f for f, r in zip(flat, racked, strict=True)),
        "mixed": tuple(_grouped(job, _random_labels(rng, fabric, job)) for job in flat),
    }
    # About 15 iterations of the slowest job, if its ring gets a third of a NIC.
    span_s = 15 * max(max(job.compute_s, job.gradient_bytes / 2e9) for job in flat)
    return {name: Case(fabric, jobs, span_s) for name, jobs in ways.items()}


def _random_job(rng: random.Random, nodes: int) -> Job:
    size = rng.choice([2, 3, 4, 4, 6, 8, 8, 12])
    # Jobs are placed without regard to each other, so some share nodes.
    reach = min(nodes, round(size * rng.uniform(1, 3)))
    first = rng.randint(0, nodes - reach)
    ring = tuple(sorted(rng.sample(range(first, first + reach), size)))
    gradient_bytes = _log_uniform(rng, 0.1e9, 3e9)
    compute_s = gradient_bytes / 1e9 * _log_uniform(rng, 0.15, 1.0)
    buckets = math.ceil(gradient_bytes / BUCKET_BYTES)
    return Job((ring,), gradient_bytes, buckets, compute_s, rng.uniform(0, compute_s))


def _random_labels(rng: random.Random, fabric: Tree, job: Job) -> tuple[int, ...]:
    """Groups by pod, or splits one of the job's racks off the rest."""
    if rng.random() < 0.5:
        return tuple(fabric.rack_pod[rack] for rack in fabric.node_rack)
    apart = fabric.node_rack[rng.choice(job.nodes)]
    return tuple(rack == apart for rack in fabric.node_rack)


def _grouped(job: Job, node_label: tuple[int, ...]) -> Job:
    groups: dict[int, list[int]] = {}
    for node in job.nodes:
        groups.setdefault(node_label[node], []).append(node)
    # Groups of one node each are the flat ring again.
    if len(groups) == len(job.nodes):
        return job
    return replace(job, groups=tuple(map(tuple, groups.values())))


def _log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
