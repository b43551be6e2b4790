"""What an LLM's step costs on one kind of node, whatever the job's size and place.

`llm_work` counts a microbatch's work at the hardware's peak rates, and `price` applies a site's
constants to it. A fit counts once, and prices many times.
"""

from typing import NamedTuple, cast

from tf_gym.compiled.jit import inner
from tf_gym.scenario.gpus import Gpu
from tf_gym.scenario.llms import Llm
from tf_gym.scenario.step_times import StepTimes
from tf_gym.sim.llm_timing import LlmCosts
from tf_gym.sim.timing import ring_s
from tf_gym.support.records import Record, Table, blank_record

# All assumed. Values have 16 bits. Memory traffic for each weight: Adam's in a step, and in a
# microbatch, that of reading it in each pass and adding to its 32-bit gradient.
_VALUE_BYTES, _OPTIMISER_BYTES, _ACCUMULATION_BYTES = 2, 30, 16
# Norms, dropout and residuals, which only sequence parallelism splits among a layer's shards. This
# is their share of what a layer stores (Korthikanti et al., 2022).
_UNSPLIT_SHARE = 10 / 34
# The loss moves this much for each logit, over what one pass moves for each hidden value.
_LOGIT_SHARE = 0.15
# Some of a layer's kernels wait for their launch before all do, so the floor has a round corner.
_CORNER_POWER = 4.0


class NodeLinks(NamedTuple):
    """One kind of node. The NICs' rate is the whole node's."""

    gpus: int
    nic_bytes_per_s: float
    nvlink_bytes_per_s: float


class StepConstants(Record):
    """A `StepTimes`, which explains the fields, for compiled code."""

    arithmetic_share: float
    fp8_gain: float
    attention_cost: float
    score_bytes: float
    activation_bytes: float
    launch_s: float
    tensor_cost: float
    nic_share: float
    overlap: float


class LlmWork(Record):
    """One GPU's part of a microbatch, in all passes through one layer, at peak rates."""

    passes: float  # A backward pass counts as two.
    products_s: float  # In 16 bits,
    fp8_products_s: float  # and in 8, though at the rate of 16.
    flash_s: float
    context_nvlink_s: float  # Passing keys and values round the GPUs of a sequence, inside a node
    context_nic_s: float  # and between nodes.
    scores_s: float  # To move one byte for each attention score,
    activations_s: float  # and for each hidden value.
    weights_s: float
    nvlink_s: float  # The tensor all-reduces, inside a node
    nic_s: float  # and between nodes.
    output_products_s: float  # These two are the output layer's.
    output_activations_s: float


def llm_costs(llm: Llm, gpu: Gpu, fit: StepTimes, node: NodeLinks) -> tuple[LlmCosts, list[float]]:
    """An LLM's constants, and each stage's time for one microbatch, tensor traffic included."""
    work, costs = llm_work(llm, gpu, node)
    stages_s = [0.0] * llm.pp
    layers = cast(Table[int], llm.stage_layers)
    price(work, layers, cast(StepConstants, fit), costs, cast(Table[float], stages_s))
    if shares := llm.stage_shares:
        stages_s = [sum(stages_s) * share / sum(shares) for share in shares]
    return costs, stages_s


def llm_work(llm: Llm, gpu: Gpu, node: NodeLinks) -> tuple[LlmWork, LlmCosts]:
    """All that no fitted constant changes. `price` completes the costs."""
    tokens, passes = llm.micro_batch * llm.seq_len / llm.cp, 4 if llm.recompute == "full" else 3
    attention_passes = 3 if llm.recompute == "none" else 4
    flops, memory_bytes_per_s = llm.tp * gpu.tflops * 1e12, llm.tp * gpu.memory_gb_per_s * 1e9
    activation_bytes = _VALUE_BYTES * tokens * llm.hidden

    work = blank_record(LlmWork)
    work.passes, products_s = passes, passes * tokens * 2 * llm.layer_weights / flops
    # FP8 serves a layer's weight matrices. Attention and the output layer stay in 16 bits.
    if llm.precision == "fp8" and gpu.fp8:
        work.fp8_products_s = products_s
    else:
        work.products_s = products_s
    pairs = attention_passes * tokens * llm.seq_len
    if llm.flash_attention:
        # It skips the masked half of the scores, and never stores the rest.
        work.flash_s = pairs * 2 * llm.hidden / flops
    else:
        work.products_s += pairs * 4 * llm.hidden / flops
        work.scores_s = pairs * llm.heads / memory_bytes_per_s
    # Keys and values go round in every pass, and their gradients once.
    key_bytes = 2 * activation_bytes * (llm.kv_heads or llm.heads) / llm.heads / llm.tp
    context_bytes = attention_passes * (llm.cp - 1) * key_bytes
    work.context_nvlink_s = context_bytes / node.nvlink_bytes_per_s * (node.gpus > llm.tp)
    if llm.tp * llm.cp > node.gpus:
        work.context_nic_s = context_bytes * min(llm.tp, node.gpus) / node.nic_bytes_per_s
    copies = 1 if llm.sequence_parallel else 1 + (llm.tp - 1) * _UNSPLIT_SHARE
    work.activations_s = passes * copies * tokens * llm.hidden / memory_bytes_per_s
    work.weights_s = _ACCUMULATION_BYTES * llm.layer_weights / memory_bytes_per_s
    # Two all-reduces in each forward pass, and two in the backward one.
    tensor_bytes = 2 * (passes - 1) * activation_bytes
    work.nvlink_s = ring_s(llm.tp, tensor_bytes, node.nvlink_bytes_per_s, 0.0) * (node.gpus > 1)
    work.nic_s = ring_s(llm.tp, tensor_bytes, node.nic_bytes_per_s, 0.0) * (llm.tp > node.gpus)
    work.output_products_s = 6 * tokens * llm.embedding_weights / flops
    work.output_activations_s = _LOGIT_SHARE * tokens * llm.vocabulary / memory_bytes_per_s

    weights = llm.stage_layers[0] * llm.layer_weights + (1 + (llm.pp == 1)) * llm.embedding_weights
    costs = blank_record(LlmCosts)
    costs.shards, costs.stages, costs.chunks = llm.tp, llm.pp, llm.vp
    costs.microbatches = llm.cp * llm.global_batch / llm.micro_batch
    costs.sharded = llm.sharding == "fsdp"
    costs.weight_bytes, costs.activation_bytes = _VALUE_BYTES * weights, activation_bytes
    costs.optimiser_s = _OPTIMISER_BYTES * weights / memory_bytes_per_s
    return work, costs


@inner
def price(
    work: LlmWork, layers: Table[int], fit: StepConstants, costs: LlmCosts, stages_s: Table[float]
) -> None:
    """Completes `costs`, and fills `stages_s` for stages with so many `layers`."""
    products_s = work.products_s + work.fp8_products_s / fit.fp8_gain
    attention_s = fit.attention_cost * work.flash_s
    layer_s = (products_s + attention_s) / fit.arithmetic_share
    # Attention on one part of a sequence hides the arrival of the next.
    context_s = max(work.context_nvlink_s, work.context_nic_s / fit.nic_share)
    layer_s += max(0.0, context_s - attention_s / fit.arithmetic_share)
    layer_s += fit.score_bytes * work.scores_s + fit.activation_bytes * work.activations_s
    layer_s += work.weights_s + max(fit.tensor_cost * work.nvlink_s, work.nic_s / fit.nic_share)
    launches_s = work.passes * fit.launch_s
    layer_s = (layer_s**_CORNER_POWER + launches_s**_CORNER_POWER) ** (1 / _CORNER_POWER)
    for stage in range(costs.stages):
        stages_s[stage] = layers[stage] * layer_s
    stages_s[costs.stages - 1] += (
        work.output_products_s / fit.arithmetic_share
        + fit.activation_bytes * work.output_activations_s
    )
    costs.nic_share, costs.buckets = fit.nic_share, 1 / (1 - fit.overlap)
