"""The model catalogue."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Model:
    """One data-parallel training job, at a fixed batch for each GPU.

    Attributes:
        gradient_bytes: What one all-reduce sums.
        compute_s: Forward and backward time of an iteration on an A100.
        largest_tensor_share: Its largest tensor over its whole size.
    """

    gradient_bytes: float
    compute_s: float
    largest_tensor_share: float


MODELS = {
    "resnet50": Model(102e6, 0.27, 0.11),
    "vgg16": Model(553e6, 0.38, 0.74),
    "bert-large": Model(1340e6, 0.45, 0.09),
    "gpt-1.3b": Model(5200e6, 1.2, 0.08),
}
