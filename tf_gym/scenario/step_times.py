"""The `step_times` section: how well a site's software uses a GPU to train LLMs."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from tf_gym.scenario.base import Settings
from tf_gym.scenario.gpus import HOPPER_OR_LATER
from tf_gym.scenario.own_entries import OwnGpu


class StepTimes(Settings):
    """What `tf-gym calibrate steps` fits. They trade off, so none is a hardware figure.

    Attributes:
        arithmetic_share: The share of the GPU's peak rate that matrix products reach.
        fp8_gain: How many times faster they are in FP8.
        attention_cost: What an operation of flash attention costs, in those of a matrix product.
        score_bytes: Without flash attention, memory traffic for each score in one pass.
        activation_bytes: Other memory traffic for each hidden value, in one pass through a layer.
        launch_s: The least time that such a pass takes.
        tensor_cost: What tensor traffic inside a node adds to a step, over its time on the links.
            Below 1, compute hides some.
        nic_share: The share of a NIC's rate that collectives reach.
        overlap: The share of other communication that compute can hide.
    """

    arithmetic_share: float = Field(ge=0.01, le=2)
    fp8_gain: float = Field(default=1.7, ge=0.1, le=10)
    attention_cost: float = Field(ge=0, le=100)
    score_bytes: float = Field(ge=0, le=1000)
    activation_bytes: float = Field(ge=0, le=10_000)
    launch_s: float = Field(ge=0, le=1)
    tensor_cost: float = Field(ge=0, le=100)
    nic_share: float = Field(ge=0.01, le=1)
    overlap: float = Field(ge=0, le=0.99)


ASSUMED_STEP_TIMES = StepTimes(
    arithmetic_share=0.85,
    attention_cost=2.0,
    score_bytes=20.0,
    activation_bytes=100.0,
    launch_s=3e-4,
    tensor_cost=1.0,
    nic_share=0.7,
    overlap=0.2,
)
# benchmarks/validation/llm_steps.py derives these, and a test holds them to it. The A100's are
# fitted to llm-foundry's runs, and the H100's to Megatron-Bridge's. Other keys stay assumed.
_A100 = ASSUMED_STEP_TIMES.model_copy(
    update={
        "arithmetic_share": 0.9214,
        "attention_cost": 3.32,
        "activation_bytes": 184.9,
        "nic_share": 0.5236,
        "overlap": 0.04506,
    }
)
_H100 = ASSUMED_STEP_TIMES.model_copy(
    update={
        "arithmetic_share": 0.783,
        "fp8_gain": 1.847,
        "attention_cost": 1.736,
        "activation_bytes": 93.92,
        "tensor_cost": 1.131,
        "nic_share": 0.8558,
        "overlap": 0.2893,
    }
)


def default_step_times(gpu: str) -> StepTimes:
    """The constants of a GPU for which a scenario has none."""
    return _H100 if gpu in HOPPER_OR_LATER else _A100


def with_defaults(tables: Any, own_gpus: Mapping[str, OwnGpu]) -> Any:
    """A scenario's `step_times`, where a key that is left out has its GPU's default."""

    def filled(gpu: str, table: Any) -> Any:
        like = own_gpus[gpu].like if gpu in own_gpus else None
        defaults = default_step_times(like or gpu).model_dump()
        return {**defaults, **table} if isinstance(table, Mapping) else table

    if not isinstance(tables, Mapping):
        return tables
    return {gpu: filled(str(gpu).lower(), table) for gpu, table in tables.items()}
