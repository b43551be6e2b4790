"""DDP settings that a hook is not told of. A function that takes `rank` runs in every process."""

import gc
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_wrapper
from torch.nn.parallel import DistributedDataParallel

from tf_gym.runtime import MicroClusterState, micro_cluster_hook


def hooked(state, hook=micro_cluster_hook, **options):
    model = DistributedDataParallel(nn.Linear(1, 1), **options)
    model.register_comm_hook(state, hook)
    return model


def gradient(model, value):
    model.zero_grad()
    model(torch.tensor([float(value)])).sum().backward()
    return model.module.weight.grad.item()


def use_subgroups(rank):
    state = MicroClusterState([[0, 1], [2, 3]])
    pair, _ = dist.new_subgroups(2)
    whole = hooked(state, process_group=dist.new_group([0, 1, 2, 3]))
    with mock.patch.object(gc, "get_objects", wraps=gc.get_objects) as searches:
        assert [gradient(whole, 2 * rank) for _ in range(3)] == [3, 3, 3]
    assert searches.call_count == 1
    for hook in (micro_cluster_hook, fp16_compress_wrapper(micro_cluster_hook)):
        with pytest.raises(ValueError, match="spans 2 of 4 ranks"):
            gradient(hooked(state, hook=hook, process_group=pair), 2 * rank)
    assert gradient(whole, 4 * rank) == 6


def test_a_model_on_some_ranks_is_refused_and_one_on_all_is_not(on_ranks):
    on_ranks(4, use_subgroups)


def train_on_uneven_inputs(rank, by_initial, expected):
    state = MicroClusterState([[0], [1, 2]])
    plain = DistributedDataParallel(nn.Linear(1, 1))
    small, static = hooked(state, bucket_cap_mb=1 / 2**20), hooked(state, static_graph=True)
    for model in plain, small, static, hooked({"state": state}, in_own_hook):
        with model.join(divide_by_initial_world_size=by_initial):
            found = [gradient(model, 6 * (rank + 1)) for _ in range(rank + 1)]
        assert found == expected[: rank + 1]
        assert gradient(model, 3 * rank) == 3


# The ranks' gradients are 6, 12 and 18, and one more rank runs out at each step.
@pytest.mark.parametrize(("by_initial", "expected"), [(True, [12, 10, 6]), (False, [12, 15, 18])])
def test_join_divides_as_plain_ddp_does(on_ranks, by_initial, expected):
    on_ranks(3, partial(train_on_uneven_inputs, by_initial=by_initial, expected=expected))


def test_a_caller_without_buckets_is_told_so():
    with pytest.raises(TypeError, match="not a Tensor"):
        micro_cluster_hook(mock.Mock(), torch.ones(3))


def in_own_hook(held, bucket):
    return held["state"].average(bucket.buffer())


def around_ours(held, bucket):
    return micro_cluster_hook(held["state"], bucket)


def hide_models(rank):
    pair, _ = dist.new_subgroups(2)
    module = nn.Linear(1, 1)
    early, named = (DistributedDataParallel(nn.Linear(1, 1), process_group=g) for g in (pair, None))
    with pytest.raises(ValueError, match="spans 2 of 4 ranks"):
        MicroClusterState([range(4)], model=early)
    state = MicroClusterState([[0, 1], [2, 3]], model=named)
    for model in early, named:
        model.register_comm_hook(state, micro_cluster_hook)
    whole = DistributedDataParallel(module)
    whole.register_comm_hook(state, micro_cluster_hook)
    gc.freeze()
    with pytest.raises(ValueError, match="model=model"):
        gradient(early, rank)
    assert gradient(named, 2 * rank) == gradient(whole, 2 * rank) == 3
    for hook in in_own_hook, around_ours:
        assert gradient(hooked({"state": state}, hook), 2 * rank) == 3
        with pytest.raises(ValueError, match="spans 2 of 4 ranks"):
            gradient(hooked({"state": state}, hook, process_group=pair), rank)
    again = DistributedDataParallel(module, process_group=pair)
    again.register_comm_hook(state, micro_cluster_hook)
    with pytest.raises(ValueError, match="spans 2 of 4 ranks"):
        gradient(again, rank)
    assert state.average(torch.tensor([2.0 * rank])).wait().item() == 3


def test_a_hidden_or_rewrapped_model_gets_the_right_gradients_or_a_refusal(on_ranks):
    on_ranks(4, hide_models)


class TwoTypes(nn.Module):
    """Has two buckets even in its first backward pass."""

    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList(torch.ones(1, dtype=t) for t in (torch.float, torch.double))

    def forward(self, value):
        return sum(weight * value for weight in self.weights)


def train_a_static_graph(rank):
    state = MicroClusterState([[0], [1]])
    model = DistributedDataParallel(TwoTypes(), static_graph=True)
    model.register_comm_hook(state, micro_cluster_hook)
    for _ in range(4):
        model.zero_grad()
        model(torch.tensor(2.0 * rank)).sum().backward()
        assert [weight.grad.item() for weight in model.parameters()] == [1, 1]


def test_a_static_graphs_first_pass_ends_though_no_bucket_is_called_the_last(on_ranks):
    on_ranks(2, train_a_static_graph)
