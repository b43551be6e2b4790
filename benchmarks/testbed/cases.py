"""What the testbed runs."""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

GRADIENT_BYTES = 16 * 2**20


@dataclass(frozen=True)
class CaseJob:
    """A job that all-reduces back to back, on nodes of its own, ranked in rack order.

    Attributes:
        nodes_by_rack: How many nodes it has in each rack.
        grouping: "flat", "all-rack", "split" (rack 0 against the rest), or "gloo" for the
            backend's own all-reduce without the hook.
        weight: Its traffic class. If a case's jobs have them, each uplink has a queue for each.
    """

    nodes_by_rack: tuple[int, ...]
    grouping: str = "flat"
    weight: int | None = None

    @property
    def racks(self) -> list[int]:
        """The rack of each rank."""
        return [rack for rack, nodes in enumerate(self.nodes_by_rack) for _ in range(nodes)]

    @property
    def groups(self) -> list[list[int]]:
        """The ranks in each micro-cluster."""
        ends = list(accumulate(self.nodes_by_rack))
        cuts = {"all-rack": ends, "split": [ends[0], ends[-1]]}.get(self.grouping, ends[-1:])
        return [list(range(start, stop)) for start, stop in pairwise([0, *cuts]) if stop > start]


@dataclass(frozen=True)
class Case:
    """A fabric and its jobs. The first job is the one under study.

    Attributes:
        setting: The name shared by cases that differ only in the first job's grouping.
        other_traffic: The share of rack 0's uplink that other traffic takes, each way.
    """

    setting: str
    jobs: tuple[CaseJob, ...]
    nic_mbps: float = 200
    uplink_mbps: float = 100
    other_traffic: float = 0.0
    buckets: int = 8
    gradient_bytes: int = GRADIENT_BYTES

    def grouped(self, grouping: str) -> "Case":
        """Returns this case with the first job grouped another way."""
        return replace(self, jobs=(replace(self.jobs[0], grouping=grouping), *self.jobs[1:]))


_TWO, _THREE, _FOUR = CaseJob((3, 3)), CaseJob((3, 2, 2)), CaseJob((2, 2, 2, 2))
_REFERENCE = Case("4 racks", (_FOUR,))
_SETTINGS = (
    Case("2 racks", (_TWO,)),
    Case("3 racks", (_THREE,)),
    _REFERENCE,
    Case("2 racks, other traffic", (_TWO,), other_traffic=0.4),
    Case("3 racks, other traffic", (_THREE,), other_traffic=0.5),
    Case("4 racks, other traffic", (_FOUR,), other_traffic=0.6),
    Case("2 racks, two jobs", (CaseJob((2, 2)), CaseJob((2, 2)))),
    Case("3 racks, two jobs", (CaseJob((2, 2, 2)), CaseJob((2, 2, 0), "all-rack"))),
    Case("4 racks, two jobs", (_FOUR, CaseJob((1, 1, 0, 0)))),
    Case("2 racks, two jobs, groups of 4", (CaseJob((4, 4)), CaseJob((2, 2)))),
    Case("2 racks, beside plain gloo", (_TWO, CaseJob((2, 2), "gloo"))),
    Case("2 racks, fast uplinks", (CaseJob((4, 4)),), nic_mbps=100, uplink_mbps=200),
    Case("4 racks, 2 buckets", (_FOUR,), nic_mbps=100, buckets=2),
    Case("4 racks, 1 bucket", (_FOUR,), nic_mbps=100, buckets=1),
)

# With two racks, splitting one off is the all-rack grouping.
CASES = tuple(
    setting.grouped(grouping)
    for setting in _SETTINGS
    for grouping in ("flat", "all-rack", "split")
    if grouping != "split" or len(setting.jobs[0].nodes_by_rack) > 2
)

# The one run that the simulator may see. It is not scored.
CALIBRATION = Case("calibration", (CaseJob((2, 2)),))

# Variations on the flat ring over 4 racks, which show what limits the testbed.
CONTROLS = (
    replace(_REFERENCE, setting="half rates", nic_mbps=100, uplink_mbps=50),
    replace(_REFERENCE, setting="fast links", nic_mbps=20_000, uplink_mbps=10_000),
    replace(_REFERENCE, setting="no hook").grouped("gloo"),
)


def _classed(setting: str, *jobs: tuple[CaseJob, int]) -> Case:
    """Links are slow, so that a busy machine keeps up with them."""
    weighted = tuple(replace(job, weight=weight) for job, weight in jobs)
    return Case(setting, weighted, 100, 50, buckets=4, gradient_bytes=GRADIENT_BYTES // 4)


_RING, _GROUPED = CaseJob((2, 2)), CaseJob((2, 2), "all-rack")
CLASS_CALIBRATION = _classed("calibration", (_RING, 16))
# In the last three, one class has more flows than the other.
CLASS_CASES = (
    _classed("two rings", (_RING, 16), (_RING, 16)),
    _classed("two rings", (_RING, 16), (_RING, 4)),
    _classed("two rings", (_RING, 64), (_RING, 4)),
    _classed("grouped, and a ring", (_GROUPED, 16), (_RING, 4)),
    _classed("grouped, and a ring", (_GROUPED, 4), (_RING, 16)),
    _classed("three rings", (_RING, 16), (_RING, 4), (_RING, 4)),
)
