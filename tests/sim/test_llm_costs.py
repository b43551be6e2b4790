"""An LLM's costs, against hand calculations, and the catalogue against its makers' totals."""

import math
from dataclasses import replace

import pytest

from tf_gym.scenario.catalogues import step_times_of
from tf_gym.scenario.cluster import AS_NCCL, OVER_GPUS
from tf_gym.scenario.gpus import GPUS
from tf_gym.scenario.llm_sizes import memory_gb
from tf_gym.scenario.llms import LLMS, Llm
from tf_gym.scenario.loading import load_scenario
from tf_gym.scenario.step_times import StepTimes, default_step_times
from tf_gym.sim.llm_costs import NodeLinks, llm_costs
from tf_gym.sim.llm_timing import packed_step_s

# A layer has 12e6 weights, and a microbatch 1e3 tokens, so 1e6 hidden values.
SHAPE = {"layers": 4, "hidden": 1000, "heads": 20, "seq_len": 1000, "vocabulary": 1000}
PLAIN = StepTimes(
    arithmetic_share=1,
    attention_cost=1,
    score_bytes=0,
    activation_bytes=0,
    launch_s=0,
    tensor_cost=1,
    nic_share=1,
    overlap=0,
)
# In each of these, one resource does 1e9 of its units a second, and the others take no time.
FREE = {"tflops": math.inf, "memory_gb_per_s": math.inf}
ARITHMETIC, MEMORY = FREE | {"tflops": 1e-3}, FREE | {"memory_gb_per_s": 1}
NO_LINKS = NodeLinks(2, math.inf, math.inf)


def costs(rates, fit=(), node=NO_LINKS, **keys):
    llm = Llm(**SHAPE | {"global_batch": 24} | keys)
    return llm_costs(llm, replace(GPUS["a100"], **rates), PLAIN.model_copy(update=fit), node)


def layer_s(*args, **keys):
    return costs(*args, pp=4, **keys)[1][0]


@pytest.mark.parametrize(
    ("keys", "expected_s"),
    [
        ({}, 3 * (24 + 2)),
        ({"flash_attention": False}, 3 * (24 + 4)),
        ({"recompute": "selective"}, 3 * 24 + 4 * 2),
        ({"recompute": "full"}, 4 * (24 + 2)),
        ({"tp": 2, "micro_batch": 4}, 3 * (24 + 2) * 4 / 2),
        ({"kv_heads": 5, "ffn_hidden": 2000, "gated": True}, 3 * (2 * (2.5 + 6) + 2)),
    ],
)
def test_a_layers_arithmetic(keys, expected_s):
    assert layer_s(ARITHMETIC, **keys) == pytest.approx(expected_s)


def test_only_flash_attention_has_its_own_cost():
    fit = {"arithmetic_share": 0.5, "attention_cost": 3}
    assert layer_s(ARITHMETIC, fit) == pytest.approx(3 * (24 + 3 * 2) / 0.5)
    assert layer_s(ARITHMETIC, fit, flash_attention=False) == pytest.approx(3 * (24 + 4) / 0.5)


@pytest.mark.parametrize(
    ("keys", "expected_mb"),
    [
        ({}, 16 * 12 + 3 * 34),
        ({"tp": 2}, 16 * 6 + 3 * (10 + 24 / 2)),
        ({"tp": 2, "sequence_parallel": True}, 16 * 6 + 3 * 34 / 2),
        ({"flash_attention": False}, 16 * 12 + 3 * 34 + 3 * 20 * 5),
        ({"flash_attention": False, "recompute": "selective"}, 16 * 12 + 3 * 34 + 4 * 20 * 5),
    ],
)
def test_a_layers_memory_traffic(keys, expected_mb):
    fit = {"activation_bytes": 34, "score_bytes": 5}
    assert layer_s(MEMORY, fit, **keys) == pytest.approx(expected_mb / 1e3)


def test_tensor_traffic_leaves_nvlink_only_when_a_node_is_too_small():
    node, fit = NodeLinks(2, 1e6, 2e6), {"tensor_cost": 0.75, "nic_share": 0.5}
    assert layer_s(FREE, fit, node, tp=2) == pytest.approx(0.75 * 4 * 1.0 * 2 / 2)
    assert layer_s(FREE, fit, node, tp=2, recompute="full") == pytest.approx(0.75 * 6 * 2 / 2)
    assert layer_s(FREE, fit, node, tp=4) == pytest.approx(4 * 1.5 * 2 / 0.5)


def test_launches_bound_a_small_layer_and_vanish_in_a_large_one():
    assert layer_s(FREE, {"launch_s": 2}) == pytest.approx(6)
    assert layer_s(ARITHMETIC, {"launch_s": 2}) == pytest.approx(78, rel=1e-4)


def test_spare_layers_go_first_the_output_goes_last_and_shares_keep_the_total():
    assert costs(ARITHMETIC, pp=3)[1] == pytest.approx([2 * 78, 78, 78 + 6])
    assert costs(ARITHMETIC, pp=2, stage_shares=(1, 2))[1] == pytest.approx([106, 212])


@pytest.mark.parametrize(("ring_over", "ring_share"), [(OVER_GPUS, 1.5), (AS_NCCL, 1.0)])
def test_a_whole_step(ring_over, ring_share):
    llm, stages_s = costs(ARITHMETIC, pp=2, vp=2)
    compute_s, burst_s, buckets = packed_step_s(llm, stages_s, 8, 2, 2e6, math.inf, ring_over)
    # Four replicas take 6 microbatches each. A stage is 50 MB, on two nodes, and a send 2 MB.
    assert compute_s == pytest.approx(6 * 162 + 156 / 2)
    assert burst_s == pytest.approx(ring_share * 50 / 2 + (6 + 1 / 2) * 2 * 2 * 2)
    # Only the sends that fill the interleaved pipeline are left to follow its compute.
    assert burst_s / buckets == pytest.approx((ring_share * 50 / 2 + 1 / 2 * 8) / llm.buckets)


def test_memory_holds_weights_a_share_of_the_optimiser_and_microbatches_in_flight():
    llm = Llm(**SHAPE, global_batch=24, pp=2)
    assert memory_gb(llm, 8) == pytest.approx((25 * (4 + 12 / 4) + 2 * 2 * 34) / 1e3)


def test_the_catalogues_shapes_give_their_makers_totals():
    billions = [7.25, 8.03, 14.77, 32.76, 70.55, 405.85]
    assert [llm.parameters / 1e9 for llm in LLMS.values()] == pytest.approx(billions, abs=0.006)


def test_a_key_left_out_of_step_times_keeps_its_gpus_default():
    tables = {"H100": {"overlap": 0.5}, "mine": {"overlap": 0.5}}
    site = load_scenario({"gpus": {"mine": {"like": "h100"}}, "step_times": tables})
    expected = default_step_times("h100").model_copy(update={"overlap": 0.5})
    assert step_times_of(site, "h100") == step_times_of(site, "mine") == expected
    assert default_step_times("h100") != default_step_times("a100")
