"""The `workload` section: which jobs arrive."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from tf_gym.scenario.base import Settings
from tf_gym.scenario.cluster import MAX_GPUS


def _some_weight(weights: dict) -> dict:
    if not any(weights.values()):
        raise ValueError("no weight is above 0. Give at least one.")
    return weights


Size = Annotated[int, Field(ge=1, le=MAX_GPUS)]
Weight = Annotated[float, Field(ge=0, le=1e12)]
Load = Annotated[float, Field(ge=1e-3, le=2)]
Duration = Annotated[float, Field(ge=1, le=1e9)]
SizeMix = Annotated[dict[Size, Weight], AfterValidator(_some_weight)]
ModelMix = Annotated[dict[str, Weight], AfterValidator(_some_weight)]


class Workload(Settings):
    """A generated workload, or a trace. docs/scheduling.md explains each key."""

    trace: str | None = None
    # If set, the trace is thinned or repeated until it offers this load.
    trace_load: Load | None = None
    generator: Literal["philly", "supercloud"] = "philly"
    load: Load = 0.85
    # Assumed, except that sizes up to 8 divide their fifth as they do in the Philly trace.
    gpu_time_by_size: SizeMix = Field(
        default={1: 4.2, 2: 0.7, 4: 3.9, 8: 11.2, 16: 20, 32: 25, 64: 25, 128: 10}
    )
    largest_job_share: float = Field(default=0.5, gt=0, le=1)
    # Log-normal durations and Weibull gaps, measured: python -m benchmarks.fit_philly
    median_duration_s: Duration = 1144.0
    duration_sigma: float = Field(default=2.21, ge=0, le=3)
    arrival_shape: float = Field(default=0.46, ge=0.2, le=100)
    # How far the rate of arrivals rises and falls in a day, over its mean.
    daily_swing: float = Field(default=0.0, ge=0, le=0.99)
    # For how long jobs arrive in a scheduler's episode. If set, a replay generates the same jobs.
    days: float | None = Field(default=None, ge=0.001, le=366)
    # If set, every job is cut to this length, a trace's too.
    max_duration_s: Duration | None = None
    # Assumed, and set to give `default` its burst share. Keys are the smallest sizes served.
    models_by_size: dict[Size, ModelMix] = Field(
        min_length=1,
        default={
            1: {
                "resnet50": 25,
                "inception3": 15,
                "vgg16": 15,
                "deepspeech2": 10,
                "bert-base": 20,
                "gpt2": 15,
            },
            16: {
                "resnet50": 5,
                "resnet152": 4,
                "vgg16": 10,
                "vgg19": 5,
                "bert-base": 5,
                "bert-large": 36,
                "gpt-350m": 20,
                "gpt-760m": 15,
            },
            64: {
                "resnet152": 5,
                "vgg19": 5,
                "bert-large": 15,
                "gpt-760m": 15,
                "gpt-1.3b": 25,
                "gpt-2.7b": 35,
            },
        },
    )
    # Evenly spaced quantiles of busy GPUs' power, lowest to highest, for jobs that state none.
    gpu_power_quantiles_w: tuple[Annotated[float, Field(gt=0, le=10_000)], ...] = ()
    # Multiplies every model's gradient size.
    communication_scale: float = Field(default=1.0, ge=1e-3, le=100)
    rank_order: Literal["topology", "shuffled"] = "topology"

    def largest_size(self, cluster_gpus: int) -> int:
        """The size that a generated job takes if its own is too large for the cluster."""
        limit = max(1, int(cluster_gpus * self.largest_job_share))
        sizes = (size for size, weight in self.gpu_time_by_size.items() if weight and size <= limit)
        return max(sizes, default=limit)

    def sizes_on(self, cluster_gpus: int) -> list[int]:
        """The sizes that generated jobs have."""
        largest = self.largest_size(cluster_gpus)
        return sorted({min(size, largest) for size, w in self.gpu_time_by_size.items() if w})

    def mix_for(self, gpus: int) -> dict[str, float]:
        """The weights of the models that a job of this size draws from."""
        served = (size for size in self.models_by_size if size <= gpus)
        return self.models_by_size[max(served, default=min(self.models_by_size))]

    @field_validator("gpu_power_quantiles_w")
    @classmethod
    def _ascending(cls, quantiles: tuple[float, ...]) -> tuple[float, ...]:
        if list(quantiles) != sorted(quantiles):
            raise ValueError("quantiles cannot fall. List them from lowest to highest.")
        return quantiles
