"""The ring over GPUs, NCCL's form of it and NVLink SHARP in the event loop, worked by hand."""

import numpy as np
import pytest

from tests.sim.helpers import RACK, RING, loads_gb, regroup, running
from tf_gym.companions.job_options import job_options

# Four GPUs a node, with 10 GB/s between them.
GPU_RING = {"gpus_per_node": 4, "nvlink_gbps": 80, "ring_over": "gpus"}
NCCL = GPU_RING | {"ring_over": "nccl"}
SHARP = {"gpus_per_node": 8, "nvlink_gbps": 80, "nvlink_sharp_gbps": 72}
HOPS = {"hop_latency_s": 0.01, "nvlink_latency_s": 0.001}


def iteration_s(sim):
    sim.advance(sim.now_s + 50)
    return sim.jobs["last_iteration_s"].tolist()


@pytest.mark.parametrize(
    ("job", "cluster", "expected_s"),
    [
        # Eight GPUs send 14/8 GB through each NIC, with no NVLink stage before or after.
        ({0: 4, 1: 4}, {}, 1 + 1.75),
        ({0: 4, 1: 1}, {}, 1 + 1.6),
        ({0: 4, 1: 4}, HOPS, 1 + 1.75 + 2 * 0.01 + 12 * 0.001),
        ({0: 4, 1: 4}, {"bucket_mib": 240}, 0.5 + 1.75),
        # The ring passes through NVLink, where a switch that adds is no help to it.
        ({0: 4, 1: 4}, {"nvlink_gbps": 4, "nvlink_sharp_gbps": 800}, 1 + 3.5),
        ({0: 1, 1: 1}, {"nvlink_gbps": 4}, 1 + 1),
        ({0: 4, 2: 4}, {"rack_uplink_gbps": 2}, 1 + 7),
        ({0: 4}, {}, 1 + 0.15),
    ],
)
def test_a_ring_over_gpus_alone(job, cluster, expected_s):
    sim = running([[2, 2]], job, cluster=GPU_RING | cluster)
    assert iteration_s(sim) == pytest.approx([expected_s])


def test_two_rings_over_gpus_halve_an_uplink():
    sim = running([[2, 2]], {0: 4, 2: 4}, {1: 4, 3: 4}, cluster=GPU_RING)
    assert iteration_s(sim) == pytest.approx([1 + 3.5] * 2)


def test_each_micro_cluster_rings_its_own_gpus():
    sim = running([[2, 2]], dict.fromkeys(range(4), 4), cluster=GPU_RING | HOPS)
    assert loads_gb(sim)[:6] == pytest.approx([30 / 16] * 6)
    # A NIC carries 14/8 GB round its rack, and then half a gradient to the other rack.
    assert loads_gb(regroup(sim, [RACK] * 4))[:6] == pytest.approx([1.75 + 0.5] * 4 + [1] * 2)
    inside_s, between_s = 1.75 + 2 * 0.01 + 12 * 0.001, 1 + 2 * 0.01
    assert iteration_s(sim) == pytest.approx([1 + inside_s + between_s])
    assert loads_gb(regroup(sim, [RING] * 4))[:6] == pytest.approx([30 / 16] * 6)


@pytest.mark.parametrize(
    ("job", "cluster", "expected_s"),
    [
        # Each NIC carries the gradient once, however the GPUs are split.
        ({0: 4, 1: 4}, {}, 1 + 1),
        ({0: 4, 1: 1}, {}, 1 + 1),
        ({0: 4, 1: 4}, HOPS, 1 + 1 + 2 * 0.01 + 12 * 0.001),
        ({0: 4, 2: 4}, {"rack_uplink_gbps": 2}, 1 + 4),
        # NVLink still carries 14/8 GB, and a third node brings back the plain ring.
        ({0: 4, 1: 4}, {"nvlink_gbps": 4}, 1 + 3.5),
        ({0: 4, 1: 4, 2: 4}, {}, 1 + 22 / 12),
    ],
)
def test_nccls_form_alone(job, cluster, expected_s):
    sim = running([[2, 2]], job, cluster=NCCL | cluster)
    assert iteration_s(sim) == pytest.approx([expected_s])


@pytest.mark.parametrize("sharp_gbps", [0, 800])
def test_a_grouped_job_runs_the_hook_under_nccl(sharp_gbps):
    cluster = NCCL | HOPS | {"nvlink_sharp_gbps": sharp_gbps}
    sim = running([[2, 2]], dict.fromkeys(range(4), 4), cluster=cluster)
    assert loads_gb(sim)[:6] == pytest.approx([30 / 16] * 6)
    # A NIC carries 1 GB within its rack, and then half a gradient to the other rack.
    assert loads_gb(regroup(sim, [RACK] * 4))[:6] == pytest.approx([1 + 0.5] * 4 + [1] * 2)
    nvlink_s, inside_s, between_s = 0.15 + 6 * 0.001, 1 + 2 * 0.01, 1 + 2 * 0.01
    assert iteration_s(sim) == pytest.approx([1 + nvlink_s + inside_s + between_s])
    assert loads_gb(regroup(sim, [RING] * 4))[:6] == pytest.approx([30 / 16] * 6)


def test_the_hooks_ring_of_three_nodes_visits_nodes_and_not_gpus():
    sim = regroup(running([[3, 3]], dict.fromkeys(range(6), 4), cluster=NCCL), [RACK] * 6)
    assert loads_gb(sim)[:8] == pytest.approx([4 / 3 + 1 / 3] * 6 + [1] * 2)


def test_the_ideal_time_of_two_nodes_is_nccls_too():
    # Ideally an iteration takes 1 + 1 s. Over this uplink it takes 1 + 4, so ten end at 50 s.
    sim = running([[1, 1]], {0: 4, 1: 4}, cluster=NCCL | {"rack_uplink_gbps": 2})
    sim.advance(50)
    assert sim.totals["work_gpu_s"] == pytest.approx(8 * 10 * 2)


def test_a_group_of_one_node_reduces_over_nvlink():
    sim = running([[1, 1]], {0: 4, 1: 4}, cluster=GPU_RING)
    assert iteration_s(regroup(sim, [RACK] * 2)) == pytest.approx([1 + 0.15 + 1])


@pytest.mark.parametrize(
    ("job", "expected_s"),
    [
        # 9/8 GB at 9 GB/s, where the ring would take 0.175 s.
        ({0: 8}, 1 + 0.125),
        ({0: 2}, 1 + 0.1),
        ({0: 8, 1: 8}, 1 + 0.125 + 1),
    ],
)
def test_a_switch_that_adds(job, expected_s):
    assert iteration_s(running([[2]], job, cluster=SHARP)) == pytest.approx([expected_s])


@pytest.mark.parametrize(
    ("job", "cluster"),
    [
        (dict.fromkeys(range(3), 4), GPU_RING | HOPS | {"bucket_mib": 240}),
        ({0: 4, 1: 2}, GPU_RING | HOPS | {"nvlink_gbps": 4}),
        ({0: 4, 1: 4}, NCCL | HOPS),
        (dict.fromkeys(range(3), 4), NCCL | HOPS),
        ({0: 8}, SHARP | HOPS | {"ring_over": "gpus"}),
        ({0: 8, 1: 8}, SHARP | HOPS),
    ],
)
def test_work_and_plans_use_the_same_form(job, cluster):
    sim, gpus = running([[3]], job, cluster=cluster), sum(job.values())
    for time_s in np.arange(1, 60) * 0.13:
        sim.advance(time_s)
        assert sim.totals["work_gpu_s"] == pytest.approx(gpus * time_s)
    at_full_power = job_options(sim.world, 0, gpus, 0.0, rigid=True)[0][-1]
    assert [at_full_power.time * gpus] == pytest.approx(iteration_s(sim))
