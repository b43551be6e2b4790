"""Each function that takes `rank` runs in every process of a job."""

import copy
import os
import tempfile
import threading
import time
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import zmq
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tf_gym.live import transport
from tf_gym.live.demo_job import new_model, training
from tf_gym.runtime import MicroClusterState, attach
from tf_gym.telemetry.messages import SOCKET_NAME, Grouping, JobOrder, RankReport


@contextmanager
def own_agent():
    with (
        tempfile.TemporaryDirectory() as folder,
        zmq.Context() as context,
        context.socket(zmq.ROUTER) as line,
    ):
        line.linger = 0
        line.bind(f"ipc://{folder}/{SOCKET_NAME}")
        yield folder, line


def follow_orders(rank):
    os.environ["SLURM_TOPOLOGY_ADDR"] = f"spine.leaf{rank // 2}.n{rank}"
    with own_agent() as (folder, line):
        model = new_model(3, 9, 1e-4)
        attachment = attach(model, name="three", agent=folder, gpu=f"gpu{rank}")
        assert attachment.racks == ["leaf0", "leaf0", "leaf1"]
        both = zip(training(model, 9), training(new_model(3, 9, 1e-4), 9), strict=True)
        reports, history = [], []

        def train_until(groups, *order):
            for ours, plain in both:
                assert ours == pytest.approx(plain, abs=1e-5)
                history.append(attachment.groups)
                if attachment.groups == groups:
                    return
                time.sleep(0.02)
                while line.poll(0):
                    sender, data = line.recv_multipart()
                    reports.append(RankReport.model_validate_json(data))
                    line.send_multipart([sender, b"no message"])
                    if order and rank == 0:
                        transport.send(line, JobOrder(grouping=order[0], lease_s=1), sender)

        train_until([[0, 1], [2]], Grouping(groups=[7, 7, 2], choices=[1, 1, 1]))
        train_until([[0], [1, 2]], Grouping(groups=[0, 1, 1], choices=[1, 0, 0]))
        train_until([[0, 1, 2]], Grouping(groups=[0, 1], choices=[1, 1]))  # For another job.
        train_until([[0], [1], [2]], Grouping(groups=[0, 1, 2], choices=[1, 1, 1]))
        train_until([[0, 1, 2]])  # The lease ends.
        attachment.close()
    everyone = [None] * 3
    dist.all_gather_object(everyone, (history, reports[-1].job))
    assert everyone == [everyone[0]] * 3
    last = reports[-1]
    assert (last.name, last.rank, last.ranks, last.gpu) == ("three", rank, 3, f"gpu{rank}")
    assert last.gradient_bytes == 3 * (9 * 9 + 9) * 4
    assert 0 <= last.wait_s < last.iteration_s
    assert {report.choice for report in reports} == {0, 1}


def test_all_ranks_take_an_order_at_one_iteration_and_drop_it_when_its_lease_ends(on_ranks):
    on_ranks(3, follow_orders)


def gradient(model, value):
    model.zero_grad()
    model(torch.tensor([float(value)])).sum().backward()
    return next(model.parameters()).grad.item()


def train_with_no_agent(rank):
    model = DistributedDataParallel(nn.Linear(1, 1, bias=False))
    with tempfile.TemporaryDirectory() as folder:
        attachment = attach(model, agent=folder)
        assert attachment._averager._timeout == dist.default_pg_timeout
        with mock.patch.object(dist, "batch_isend_irecv", side_effect=AssertionError):
            assert [gradient(model, 2 * rank) for _ in range(5)] == [1] * 5
        assert not model._comm_hooks
        assert gradient(copy.deepcopy(model), 4 * rank) == 2
        with model.join(divide_by_initial_world_size=False):
            seen = [gradient(model, 2 + 2 * rank) for _ in range(2 + 2 * rank)]
        assert seen == [3, 3, 4, 4][: len(seen)]
        attachment.close()
        attachment.close()
    assert gradient(model, 2 * rank) == 1


def test_with_no_agent_a_job_uses_its_backends_all_reduce_and_can_join(on_ranks):
    on_ranks(2, train_with_no_agent)


def attach_what_cannot_be(rank):
    with pytest.raises(TypeError, match="not a str"):
        attach("model")
    threads = threading.active_count()
    with pytest.raises(ValueError, match="fully_shard"):
        attach(nn.Linear(1, 1), replicas=dist.group.WORLD)
    built_in = DistributedDataParallel(nn.Linear(1, 1))
    built_in._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS)
    with pytest.raises(ValueError, match="already has a communication hook"):
        attach(built_in)
    with torch._dynamo.config.patch(optimize_ddp="python_reducer"):
        for start in attach, lambda _: MicroClusterState([[0]]):
            with pytest.raises(ValueError, match="python_reducer"):
                start(DistributedDataParallel(nn.Linear(1, 1)))
    assert (threading.active_count(), dist.get_pg_count()) == (threads, 1)
    with pytest.raises(ValueError, match="sparse=False"):
        attach(DistributedDataParallel(nn.Embedding(2, 2, sparse=True)))
    model = DistributedDataParallel(nn.Linear(1, 1))
    with pytest.raises(ValueError, match="too long"):
        attach(model, agent="x" * 200)
    with tempfile.TemporaryDirectory() as folder:
        attachment = attach(model, agent=folder)
        with pytest.raises(ValueError, match="already has"):
            attach(model, agent=folder)
        attachment.close()


def test_a_model_that_cannot_be_attached_is_refused_and_left_as_it_was(on_ranks):
    on_ranks(1, attach_what_cannot_be)
