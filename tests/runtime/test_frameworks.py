"""`attach` under each kind of module. A function that takes `rank` runs in every process."""

import copy
import itertools
import os
import pickle
import time
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from tf_gym.runtime import MicroClusterState, attach, attachment, averager, micro_cluster_hook
from tf_gym.runtime.pipeline import Pipeline
from tf_gym.runtime.timers import Timers
from tf_gym.telemetry.messages import Grouping


def attached(model, **options):
    """With a stand-in for its agent, which is asked at every iteration."""
    attachment.REPORT_EVERY_S = 0
    with mock.patch.object(attachment, "Reporter") as reporter:
        made = attach(model, **options)
    reporter.return_value.wanted = None
    made.report = reporter.call_args.args[1]
    return made


def order(made, labels):
    made._reporter.wanted = labels and Grouping(groups=labels, choices=[1] * len(labels))


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 11), nn.Tanh(), nn.Linear(11, 7), nn.Linear(7, 3))


def divide_by_own_factor(rank):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    plain, ours = layers(), layers()
    for model, over in (plain, mesh), (ours, mesh["shard"]):
        for part in model[0], model:
            fully_shard(part, mesh=over)
    made = attached(ours, replicas=mesh["replicate"].get_group())
    order(made, [0, 0, 1, 1])
    for model in plain, ours:  # After `attach`, and on only one of the sharded modules.
        model[0].set_gradient_divide_factor(10)
        model[0].set_force_sum_reduction_for_comms(True)
    for _ in range(4):
        for model in plain, ours:
            model.zero_grad()
            model(torch.full((5,), rank / 4)).sum().backward()
        grads = ([p.grad.to_local() for p in model.parameters()] for model in (ours, plain))
        torch.testing.assert_close(*grads)
    assert len(made.groups) == 2
    made.close()


def test_fsdps_own_divide_factor_is_the_only_divisor(on_ranks):
    on_ranks(4, divide_by_own_factor)


def shard_beside_hsdp(rank):
    mesh = init_device_mesh("cpu", (3, 2), mesh_dim_names=("replicate", "shard"))
    plain, ours = layers(), layers()
    for model, over in (plain, mesh), (ours, mesh["shard"]):
        for part in model[0], model[2], model:
            fully_shard(part, mesh=over)
    replicas = mesh["replicate"].get_group()
    with pytest.raises(ValueError, match="Give fully_shard only"):
        attach(plain, replicas=replicas)
    hooked = fully_shard(layers(), mesh=mesh["shard"])
    attached(hooked, replicas=replicas).close()
    attached(hooked, replicas=replicas).close()
    hooked.set_all_reduce_hook(print)
    with pytest.raises(ValueError, match="already has an all-reduce hook"):
        attach(hooked, replicas=replicas)
    made, seen = attached(ours, replicas=replicas, node=f"n{rank // 2}"), []
    timed = attached(plain)
    torch.manual_seed(rank)
    for labels in [[0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 2, 2], None]:
        order(made, labels)
        for held_back in "gradient_sync", "all_reduce", None:
            batches = torch.randn(2, 4, 5)
            for model in plain, ours:
                model.zero_grad()
                for number, batch in enumerate(batches):
                    if held_back:
                        getattr(model, f"set_requires_{held_back}")(number == 1)
                    model(batch).square().mean().backward()
            grads = ([p.grad.to_local() for p in model.parameters()] for model in (ours, plain))
            torch.testing.assert_close(*grads)
        seen.append(len(made.groups))
    assert seen == [2, 3, 1]
    assert (timed.report().ranks, timed.report().can_regroup) == (6, False)
    assert made.report().gradient_bytes == 4 * sum(p.numel() for p in layers().parameters())
    made.close()


def test_fsdp_with_replicas_matches_plain_hsdp_through_regroupings(on_ranks):
    on_ranks(6, shard_beside_hsdp)


class Awkward(nn.Module):
    """Recomputes a layer in a nested backward pass, or skips one on some ranks."""

    def __init__(self, skips):
        super().__init__()
        self.layers, self.skips = layers(), skips

    def forward(self, inputs):
        if self.skips:
            hidden = self.layers[:3](inputs)
            return {"out": hidden if dist.get_rank() else self.layers[3](hidden)}
        inputs = inputs.clone().requires_grad_()
        hidden = checkpoint(self.layers[:2], inputs, use_reentrant=True)
        return SimpleNamespace(out=self.layers[2:](hidden))


def train_awkwardly(rank):
    for skips in False, True:
        plain, ours = (
            DistributedDataParallel(
                Awkward(skips), find_unused_parameters=skips, bucket_cap_mb=1e-4
            )
            for _ in range(2)
        )
        made, seen = attached(ours, node=str(rank // 2)), []
        torch.manual_seed(rank)
        for labels in [None, [0, 0, 1], [0, 1, 1], None]:
            order(made, labels)
            for step in range(3):
                if rank == 0:  # As in a validation, which no other rank makes.
                    with torch.no_grad():
                        ours(torch.ones(5))
                batches = torch.randn(2, 4, 5)
                for model, number in itertools.product((plain, ours), range(2)):
                    with model.no_sync() if number < step % 2 else nullcontext():
                        output = model(batches[number])
                        (output["out"] if skips else output.out).square().mean().backward()
                grads = ([p.grad for p in model.parameters()] for model in (ours, plain))
                torch.testing.assert_close(*grads)
            seen.append((made.groups, bool(ours._comm_hooks)))
        whole = [[0, 1, 2]]
        assert seen == [(whole, False), ([[0, 1], [2]], True), ([[0], [1, 2]], True), (whole, True)]
        pickle.dumps(copy.deepcopy(ours).module)
        made.close()


def test_ddp_gets_its_hook_at_the_first_regrouping_and_keeps_plain_ddps_gradients(on_ranks):
    on_ranks(3, train_awkwardly)


def train_in_short_iterations(rank):
    model, clock = DistributedDataParallel(layers()), SimpleNamespace(s=0.0)
    made, seen = attached(model), []
    attachment.REPORT_EVERY_S = 5
    with mock.patch("time.perf_counter", side_effect=lambda: clock.s):
        for iteration in range(30):
            order(made, [0, 1] if 10 <= iteration < 20 else None)
            with model.no_sync():
                model(torch.ones(5)).sum().backward()
            clock.s += 1
            output = model(torch.ones(5))
            is_watched = bool(output._backward_hooks)
            output.sum().backward()
            seen.append((is_watched, len(made.groups)))
    everyone = [None] * 2
    dist.all_gather_object(everyone, seen)
    assert everyone == [seen] * 2
    assert [groups for groups, _ in itertools.groupby(groups for _, groups in seen)] == [1, 2, 1]
    # Of every five, one sends an order and one receives it.
    assert sum(is_watched for is_watched, _ in seen[10:]) == 8
    assert made.report().iteration_s == 1
    made.close()


def test_short_iterations_between_orders_are_only_counted(on_ranks):
    on_ranks(2, train_in_short_iterations)


def join_while_grouped(rank):
    model = DistributedDataParallel(nn.Linear(1, 1, bias=False))
    made = attached(model)
    order(made, [0, 1])

    def gradient():
        model.zero_grad()
        model(torch.tensor([2.0 + 2 * rank])).sum().backward()
        return model.module.weight.grad.item()

    assert [gradient() for _ in range(3)] == [3] * 3
    assert made.groups == [[0], [1]]
    with model.join(divide_by_initial_world_size=False):
        assert [gradient() for _ in range(3 * rank)] == [4] * 3 * rank
    assert gradient() == 3
    assert (made.groups, made.report().can_regroup) == ([[0, 1]], False)
    made.close()


def test_a_job_that_joins_returns_to_its_own_all_reduce(on_ranks):
    on_ranks(2, join_while_grouped)


@pytest.mark.parametrize("compiled", [False, True])
def test_any_other_module_is_timed_from_step_to_step_and_left_as_it_was(monkeypatch, compiled):
    monkeypatch.setattr(attachment, "REPORT_EVERY_S", 0)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.s)
    model, clock = layers(), SimpleNamespace(s=0.0)
    made, optimizer = attached(model), torch.optim.SGD(model.parameters())
    run = torch.compile(model, backend="eager", fullgraph=True) if compiled else model
    for _ in range(3):
        for _ in range(4):
            clock.s += 1
            run(torch.ones(5)).sum().backward()
        clock.s += 2  # Its framework's own all-reduce.
        optimizer.step()
    report = made.report()
    assert (report.iteration_s, report.wait_s, report.best_iteration_s) == (6, 2, 6)
    assert (report.ranks, report.can_regroup) == (1, False)
    pickle.loads(pickle.dumps(model))(torch.ones(5)).sum().backward()
    made.close()
    assert not model._forward_hooks


def test_a_step_that_a_cuda_graph_captures_touches_no_timer():
    model = layers()
    made, optimizer = attached(model), torch.optim.SGD(model.parameters())
    for is_captured in False, True:
        with (
            mock.patch("torch.cuda.is_initialized", return_value=True),
            mock.patch("torch.cuda.is_current_stream_capturing", return_value=is_captured),
            mock.patch.object(Timers, "_event", return_value=None) as event,
        ):
            model(torch.ones(5)).sum().backward()
            optimizer.step()
        assert event.called != is_captured
    made.close()


def number_ranks_across_racks(rank):
    warns = pytest.warns(UserWarning, match="SwitchAsNodeRank") if rank == 0 else nullcontext()
    with warns:
        attached(layers(), node=str(rank), rack=str(rank % 2)).close()
    with mock.patch("warnings.warn", side_effect=AssertionError):
        attached(layers(), node=str(rank), rack=str(rank // 2)).close()


def test_unsorted_ranks_are_told_of_once(on_ranks):
    on_ranks(3, number_ranks_across_racks)


def wait_for_buckets(rank):
    os.environ["NCCL_LAUNCH_ORDER_IMPLICIT"] = str(rank)  # It counts only if all ranks have it.
    with mock.patch.object(averager, "backend_for", return_value=None):
        state = MicroClusterState([[0], [1]])

    def holds(module, joins=False):
        """After which buckets of a third iteration the backward pass waits."""
        model, seen = DistributedDataParallel(module, bucket_cap_mb=1e-5), []

        def hook(_, bucket):
            with mock.patch.object(Pipeline, "hold_back_caller") as hold:
                future = micro_cluster_hook(state, bucket)
            seen.append(hold.called)
            return future

        model.register_comm_hook(None, hook)
        for iteration in range(3):
            with model.join() if joins and iteration == 2 else nullcontext():
                seen.clear()
                model(torch.ones(2, 5)).sum().backward()
        return seen

    assert holds(layers()) == [False] * 5 + [True]
    assert holds(layers(), joins=True) == [True] * 6
    talkative = layers()
    talkative[1].register_full_backward_hook(lambda *_: dist.all_reduce(torch.ones(1)))
    assert holds(talkative) == [True] * 6

    # A plain DDP model leaves its buckets running, while the pass goes on into a hooked one.
    ours, plain = DistributedDataParallel(layers()), DistributedDataParallel(nn.Linear(3, 1))
    ours.register_comm_hook(state, micro_cluster_hook)
    loss, calls = plain(ours(torch.ones(5))).sum(), mock.Mock()
    with (
        mock.patch.object(dist, "all_reduce", calls.fence),
        mock.patch.object(state._averager, "_route", averager._Route([calls.stage], [], None)),
    ):
        calls.stage.return_value = []
        loss.backward()
    assert [name for name, *_ in calls.mock_calls] == ["fence", "stage"]
    assert calls.fence.call_args.kwargs == {"group": plain.process_group}


def test_without_an_implicit_order_other_collectives_wait_for_the_buckets(on_ranks):
    on_ranks(2, wait_for_buckets)
