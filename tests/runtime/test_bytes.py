"""What the hook sends on each NIC and uplink, against the simulator. One process plays each rank
in turn, on torch's fake backend, which takes the path that NCCL does.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # Registers the backend.
from torch.nn.parallel import DistributedDataParallel

from tf_gym import load_scenario
from tf_gym.live.mirror import Mirror
from tf_gym.live.survey import JobSurvey, SlotSurvey, Survey
from tf_gym.runtime import MicroClusterState, attach, averager, collectives
from tf_gym.telemetry.readings import Telemetry

LENGTH = 300_007
RING, RACK = 0, 1
# Each rack's choice, and how many ranks each of its nodes holds. Two racks make a pod.
LAYOUTS = {
    "even, all-rack": [(RACK, [8, 8])] * 4,
    "even, one rack split off": [(RACK, [4, 4]), *[(RING, [4, 4])] * 3],
    "uneven nodes": [(RACK, [8, 3]), (RACK, [1, 4]), (RACK, [2, 2])],
    "uneven groups": [(RACK, [2, 2, 2]), (RING, [2]), (RACK, [2]), (RING, [2, 2, 2])],
    "both uneven": [(RACK, [5, 1, 2]), (RING, [3]), (RING, [8, 2, 1]), (RACK, [4, 6])],
}


def place(layout):
    """Each node's ranks, each node's rack, and the groups."""
    sizes = [size for _, nodes in layout for size in nodes]
    nodes = [list(range(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]
    racks = [rack for rack, (_, held) in enumerate(layout) for _ in held]
    groups = {}
    for node, rack in zip(nodes, racks, strict=True):
        groups.setdefault(rack if layout[rack][0] == RACK else -1, []).extend(node)
    return nodes, racks, list(groups.values())


@contextmanager
def playing(rank, nodes, groups):
    ranks = sum(map(len, nodes))
    dist.init_process_group("fake", store=dist.HashStore(), rank=rank, world_size=ranks)
    try:
        yield (state := MicroClusterState(groups, nodes))
        state.close()
    finally:
        dist.destroy_process_group()


def sends_of(state):
    """The elements that one bucket sends to each peer, and the calls that it takes."""
    names = collectives._SCATTER, collectives._GATHER, "batch_isend_irecv", "all_reduce"
    with ExitStack() as held:
        *rings, batches, others = (held.enter_context(mock.patch.object(dist, n)) for n in names)
        batches.return_value = []
        state.average(torch.empty(LENGTH)).wait()
    assert not others.called
    sent = Counter()
    for call in (call for ring in rings for call in ring.call_args_list):
        # In either collective, a member of a ring of m sends the next m − 1 chunks.
        members = dist.get_process_group_ranks(call.kwargs["group"])
        after = members[(members.index(dist.get_rank()) + 1) % len(members)]
        sent[after] += (len(members) - 1) * min(map(len, call.args))
    for move in (move for call in batches.call_args_list for move in call.args[0]):
        sent[move.peer] += len(move.tensor) * (move.op is dist.isend)
    return sent, sum(called.call_count for called in (*rings, batches))


def hook_sends(layout):
    """In buckets: what each rank sends off its node; and each node, rack and pod."""
    nodes, racks, groups = place(layout)
    node_of = np.repeat(range(len(nodes)), list(map(len, nodes)))
    homes = np.arange(len(node_of)), node_of, np.take(racks, node_of), np.take(racks, node_of) // 2
    totals = [np.zeros(home.max() + 1) for home in homes]
    for rank in range(len(node_of)):
        with playing(rank, nodes, groups) as state:
            for peer, elements in sends_of(state)[0].items():
                for total, home, apart in zip(totals, homes, (node_of, *homes[1:]), strict=True):
                    total[home[rank]] += elements / LENGTH * (apart[rank] != apart[peer])
    return totals


def simulator_sends(layout, ring_over):
    """In gradients: what each node, rack and pod sends."""
    nodes, racks, _ = place(layout)
    cluster = {"pods": 2, "racks_per_pod": 2, "nodes_per_rack": 4, "gpus_per_node": 8}
    where = [4 * rack + racks[:index].count(rack) for index, rack in enumerate(racks)]
    slots = [
        SlotSurvey(node=n, gpus=len(held), first_rank=held[0], choice=layout[r][0], busy_share=1)
        for n, held, r in zip(where, nodes, racks, strict=True)
    ]
    times = {"iteration_s": 1, "wait_s": 0, "best_iteration_s": 1}
    job = JobSurvey(launch=0, name="j", gradient_bytes=1e9, slots=slots, **times)
    mirror = Mirror(load_scenario({"cluster": cluster | {"ring_over": ring_over}}))
    sent = Telemetry(mirror.read(Survey(unix_s=0, jobs=[job]))).link["job_bytes"] / 1e9
    return sent[where], sent[16 : 16 + len(layout)], sent[20:22]


@pytest.mark.parametrize("ring_over", ["nodes", "nccl"])
@pytest.mark.parametrize("path", ["collectives", "sends"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_every_nic_and_uplink_carries_what_the_simulator_charges(name, path, ring_over):
    with ExitStack() as held:
        if path == "sends":
            held.enter_context(mock.patch.object(averager, "groups_needed", return_value=None))
        by_rank, *by_link = hook_sends(LAYOUTS[name])
    for ours, simulated in zip(by_link, simulator_sends(LAYOUTS[name], ring_over), strict=True):
        np.testing.assert_allclose(ours, simulated, rtol=0.02)
    for node, total in zip(place(LAYOUTS[name])[0], by_link[0], strict=True):
        assert by_rank[node].max() <= 1.02 * total / len(node)
    if name == "even, all-rack":
        # By hand: a ring of two nodes sends 1, and each node's half goes round four racks.
        assert (by_link[0][0], by_link[1][0]) == pytest.approx((1 + 0.75, 1.5), rel=0.01)


@pytest.mark.parametrize("racks", [4, 32])
def test_a_buckets_calls_do_not_grow_with_the_job(racks):
    nodes, _, groups = place([(RACK, [8, 8])] * racks)
    with playing(13, nodes, groups) as state:
        assert sends_of(state)[1] == 6


def test_process_groups_last_while_their_partition_is_warm():
    nodes, _, by_rack = place([(RACK, [2, 2])] * 4)
    with (
        playing(0, nodes, by_rack) as state,
        mock.patch.object(dist, "destroy_process_group") as end,
    ):
        for size in 2, 6, 10, 14:
            state.regroup([range(size), range(size, 16)])
        built = dist.get_pg_count()
        state.regroup(by_rack)
        assert (dist.get_pg_count(), end.called) == (built, False)
        state.regroup([range(8), range(8, 16)])
        assert end.called
        assert sends_of(state)[1] == 6


def test_no_group_uses_gloo_beside_another_backend(tmp_path):
    with mock.patch.object(dist, "new_group", wraps=dist.new_group) as new_group:
        nodes, _, groups = place([(RACK, [2, 2])] * 2)
        with playing(0, nodes, groups):
            attach(DistributedDataParallel(torch.nn.Linear(1, 1)), agent=tmp_path.parent).close()
            assert new_group.called
            assert "gloo" not in str(new_group.call_args_list)


@pytest.mark.parametrize("implicit", ["0", "1"])
def test_all_ranks_launch_their_communicators_in_one_total_order(monkeypatch, implicit):
    monkeypatch.setenv("NCCL_LAUNCH_ORDER_IMPLICIT", implicit)
    nodes, _, groups = place([(RACK, [3, 1, 2]), (RACK, [2]), (RACK, [1, 4])])
    order = TopologicalSorter()
    for rank in range(13):
        launches, counts = [], Counter()

        def note(*_, group, async_op, launches=launches, counts=counts):
            counts[members := tuple(dist.get_process_group_ranks(group))] += 1
            launches.append((members, counts[members]))
            return mock.Mock()

        both = dict.fromkeys((collectives._SCATTER, collectives._GATHER), note)
        with playing(rank, nodes, groups) as state, mock.patch.multiple(dist, **both):
            for bucket in range(4):
                state.average(torch.empty(99), more=bucket < 3)
        assert len(launches) >= 4 * 4
        for before, after in pairwise(launches):
            order.add(after, before)
    order.prepare()  # Raises if two ranks launch a pair of collectives in opposite orders.
