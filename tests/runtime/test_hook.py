"""Each function that takes `rank` runs in every process of a job."""

import copy
import random
import threading
import time
from collections import Counter
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from itertools import pairwise
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tf_gym.runtime import MicroClusterState, averager, micro_cluster_hook


def random_partition(rng):
    size = dist.get_world_size()
    groups = {}
    for rank in rng.sample(range(size), size):
        groups.setdefault(rng.randrange(size), []).append(rank)
    return list(groups.values())


def plain_and_hooked(state, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(7, 13), nn.Tanh(), nn.Linear(13, 11), nn.Linear(11, 1))
    plain, hooked = (
        DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=37 / 2**20, **options)
        for _ in range(2)
    )
    hooked.register_comm_hook(state, micro_cluster_hook)
    return plain, hooked


def train_beside_plain_ddp(rank, as_nccl):
    size = dist.get_world_size()
    rng = random.Random(size)
    # Gloo's own collectives send too much, but add as NCCL's do.
    with mock.patch.object(averager, "backend_for", return_value=None if as_nccl else "gloo"):
        state = MicroClusterState([range(size)], random_partition(rng), max_warm=2)
    models = plain_and_hooked(state, gradient_as_bucket_view=size % 2 == 0)
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models]
    inputs = torch.randn(32, 7, generator=torch.Generator().manual_seed(rank))
    history = []
    with mock.patch.object(state, "average", wraps=state.average) as average:
        for step in range(18):
            if step % 3 == 2:
                state.regroup(random_partition(rng))
            for model, optimizer in zip(models, optimizers, strict=True):
                optimizer.zero_grad()
                with model.no_sync() if step % 2 else nullcontext():
                    (model(inputs[:4]).square().mean() / 100).backward()
            losses = [(model(inputs) - inputs[:, :1]).square().mean() for model in models]
            for loss, optimizer in zip(losses, optimizers, strict=True):
                loss.backward()
                optimizer.step()
            plain, hooked = ([p.grad for p in model.parameters()] for model in models)
            torch.testing.assert_close(hooked, plain)
            history.append([loss.item() for loss in losses])
    assert history[-1][1] == pytest.approx(history[-1][0], rel=1e-4)
    assert history[-1][1] < history[0][1] / 4
    lengths = {len(call.args[0]) for call in average.call_args_list}
    assert len(lengths) > 2
    assert any(length % 2 for length in lengths)


@pytest.mark.parametrize(("world_size", "as_nccl"), [(2, 0), (3, 1), (5, 0), (6, 1)])
def test_training_matches_plain_ddp_through_regroupings(on_ranks, world_size, as_nccl):
    on_ranks(world_size, partial(train_beside_plain_ddp, as_nccl=as_nccl))


def average_awkward_buckets(rank):
    rng = random.Random(0)
    state = MicroClusterState([range(6)], nodes=[[0, 1, 4], [2], [3, 5]])
    for groups in [[[r] for r in range(6)], *(random_partition(rng) for _ in range(5))]:
        state.regroup(groups)
        for dtype in (torch.float64, torch.bfloat16):
            # Small whole numbers, so that the mean is exact and differs along the bucket.
            ramps = [(torch.arange(n) % 7).to(dtype) for n in (0, 1, 2, 5, 7, 61, 100_003)]
            futures = [state.average(6 * (ramp + rank)) for ramp in ramps]
            for ramp, future in zip(ramps, futures, strict=True):
                assert torch.equal(future.wait(), 6 * ramp + 15)
    with pytest.raises(ValueError, match="sparse=False"):
        state.average(torch.ones(3).to_sparse())


def test_buckets_of_any_length_average_exactly(on_ranks):
    on_ranks(6, average_awkward_buckets)


def count_elements_sent(rank):
    # Of 120 elements, a pair rings 120 and a trio 160. Between two groups, an owner sends as
    # many as it owns: ranks 0 and 1 own halves, and ranks 2 to 4 thirds.
    by_hand = [
        {1: 120, 2: 40, 3: 20},
        {0: 120, 3: 20, 4: 40},
        {3: 160, 0: 40},
        {4: 160, 0: 20, 1: 20},
        {2: 160, 1: 40},
    ]
    state = MicroClusterState([range(5)], nodes=[[r] for r in range(5)])
    for groups, expected in [
        ([[0, 1], [2, 3, 4]], by_hand[rank]),
        ([range(5)], {(rank + 1) % 5: 192}),
    ]:
        state.regroup(groups)
        with mock.patch.object(dist, "batch_isend_irecv", wraps=dist.batch_isend_irecv) as batches:
            state.average(torch.ones(120)).wait()
        sent = Counter()
        for call in batches.call_args_list:
            for move in call.args[0]:
                if move.op is dist.isend:
                    sent[move.peer] += len(move.tensor)
        assert sent == expected


def test_traffic_matches_a_hand_calculation(on_ranks):
    on_ranks(5, count_elements_sent)


def regroup_without_building(rank):
    a, b, c = [[0, 1, 2]], [[0], [1, 2]], [[0, 1], [2]]
    state = MicroClusterState(a, max_warm=2)
    probed, groups_before = [], dist.get_pg_count()
    for groups in (b, a, c, a, b):
        with mock.patch.object(dist, "batch_isend_irecv", wraps=dist.batch_isend_irecv) as batches:
            state.regroup(groups)
        probed.append(batches.called)
        assert state.average(torch.tensor([3.0 * rank])).wait().item() == 3
    assert probed == [True, False, True, False, True]
    assert dist.get_pg_count() == groups_before


def test_only_a_cold_partition_is_probed_and_none_needs_a_new_process_group(on_ranks):
    on_ranks(3, regroup_without_building)


def launch_at_uneven_paces(rank):
    state, launches, threads = MicroClusterState([[0, 1], [2, 3]]), [], set()
    _, hooked = plain_and_hooked(state)
    rng, launch = random.Random(rank), dist.batch_isend_irecv

    def late(batch):
        time.sleep(rng.random() / 200)
        launches.append(list(state._averager._groups.values()).index(batch[0].group))
        threads.add(threading.get_ident())
        return launch(batch)

    with mock.patch.object(dist, "batch_isend_irecv", late):
        for _ in range(3):
            hooked(torch.ones(7)).sum().backward()
    everyone = [None] * 4
    dist.all_gather_object(everyone, launches)
    assert everyone == [launches] * 4
    assert len(threads) == 1
    assert (2, 1) in pairwise(launches), "Stages of different buckets overlap"


def test_every_rank_launches_in_one_order_from_one_thread(on_ranks):
    on_ranks(4, launch_at_uneven_paces)


def give_bad_partitions(rank):
    good = [[0], [1, 2]]
    with pytest.raises(ValueError, match=r"omits ranks \[2\]"):
        MicroClusterState([[0, 1]])
    with pytest.raises(ValueError, match="max_warm must be"):
        MicroClusterState(good, max_warm=0)
    with pytest.raises(ValueError, match="disagree"):
        MicroClusterState(good, max_warm=1 + rank)

    with pytest.raises(ValueError, match="exactly one node"):
        MicroClusterState(good, [[0, 1]])
    with pytest.raises(ValueError, match="has nodes="):
        MicroClusterState(good, good if rank else [[0, 1, 2]])

    state = MicroClusterState([[2, 1], [0]] if rank else good)
    with pytest.raises(ValueError, match=r"repeats ranks \[1\]" if rank == 1 else r"Ranks \[1\]"):
        state.regroup([[0, 1], [1, 2]] if rank == 1 else good)
    with pytest.raises(ValueError, match=r"ranks \[0\] do not" if rank else r"\[1, 2\] do not"):
        state.regroup(good if rank else [[0, 1, 2]])
    assert (state.groups, state.nodes) == (good, [[0, 1, 2]])
    assert state.average(torch.tensor([3.0 * rank])).wait().item() == 3


def test_bad_partitions_raise_on_every_rank_and_change_nothing(on_ranks):
    on_ranks(3, give_bad_partitions)


def regroup_on_one_rank_only(rank):
    dist.barrier()
    state = MicroClusterState([[0, 1]], timeout=timedelta(seconds=5))
    _, hooked = plain_and_hooked(state)
    loss = hooked(torch.ones(7)).sum()
    with pytest.raises(RuntimeError, match=r"regroup\(\).* at the same iteration"):
        loss.backward() if rank else state.regroup([[0], [1]])


def test_a_rank_that_skips_regroup_times_out_with_advice(on_ranks):
    on_ranks(2, regroup_on_one_rank_only)
