"""Whether an LLM can run on so many GPUs: its degrees, its batch and its memory."""

from tf_gym.scenario.gpus import Gpu
from tf_gym.scenario.llms import Llm

# Assumed, as in mixed-precision Adam. A distributed optimiser shares its state among replicas.
_WEIGHT_AND_GRADIENT_BYTES, _OPTIMISER_BYTES = 4, 12


def memory_gb(llm: Llm, gpus: int) -> float:
    """What a GPU of the first stage holds. Activations follow Korthikanti et al. (2022)."""
    replicas, layers = gpus / (llm.tp * llm.pp), llm.stage_layers[0]
    weights = (layers * llm.layer_weights + (1 + (llm.pp == 1)) * llm.embedding_weights) / llm.tp
    held = _WEIGHT_AND_GRADIENT_BYTES / (replicas if llm.sharding == "fsdp" else 1)
    whole = 1 / llm.tp if llm.sequence_parallel else 1
    keeps_scores = llm.recompute == "none" and not llm.flash_attention
    scores = 5 * llm.heads * llm.seq_len / llm.hidden * keeps_scores
    per_value = 2 * whole if llm.recompute == "full" else 10 * whole + (24 + scores) / llm.tp
    in_flight = min(llm.pp, max(1.0, llm.global_batch * llm.cp / (replicas * llm.micro_batch)))
    tokens = llm.micro_batch * llm.seq_len / llm.cp
    activations = in_flight * layers * tokens * llm.hidden * per_value
    return (weights * (held + _OPTIMISER_BYTES / replicas) + activations) / 1e9


def size_fault(llm: Llm, gpus: int, gpu: Gpu) -> str | None:
    """Why a job of so many of these GPUs cannot run it, with the remedy. None if it can."""
    if llm.precision == "fp8" and not gpu.fp8:
        return 'its precision is fp8, which these GPUs lack. Set precision = "bf16".'
    replicas, spare = divmod(gpus, llm.replica_gpus)
    if spare:
        return (
            f"{gpus} GPUs are no multiple of tp × pp × cp ({llm.tp} × {llm.pp} × {llm.cp}). Change "
            "the degrees or the size."
        )
    if replicas * llm.micro_batch > llm.global_batch:
        return (
            f"on {gpus} GPUs its {replicas} replicas need a global_batch of at least "
            f"{replicas * llm.micro_batch}, not {llm.global_batch}. Raise that, tp or pp."
        )
    if (needed_gb := memory_gb(llm, gpus)) > gpu.memory_gb:
        return (
            f"on {gpus} GPUs it needs about {needed_gb:,.0f} GB of each, and they have "
            f'{gpu.memory_gb:g}. Raise tp or pp, or set sharding = "fsdp" or recompute = "full".'
        )
    return None
