"""The model catalogue. docs/catalogues.md gives each figure's source."""

from dataclasses import dataclass, replace
from typing import Literal

# Models of one family share a response to power limits and a speed on each GPU.
Family = Literal["vision", "language", "speech", "serving"]

GRADIENT_BYTES_PER_PARAMETER = 4
# Assumed: the backward pass does twice the forward pass's arithmetic.
BACKWARD_SHARE = 2 / 3
# Assumed: a transformer reaches 40% of an A100's 312 TFLOP/s.
TRANSFORMER_FLOPS = 0.4 * 312e12


@dataclass(frozen=True)
class Model:
    """One data-parallel job, at a fixed batch for each GPU.

    Attributes:
        parameters: How many weights it trains.
        largest_tensor: How many of them are in its largest tensor.
        batch: Samples on each GPU in an iteration.
        compute_s: Forward and backward time of an iteration on an A100 SXM.
        family: Whose measurements give its power and its speed on other GPUs.
        measured: Whether `compute_s` was measured, rather than derived from arithmetic.
    """

    parameters: float
    largest_tensor: float
    batch: int
    compute_s: float
    family: Family
    measured: bool = True

    @property
    def gradient_bytes(self) -> float:
        """What one all-reduce sums."""
        return self.parameters * GRADIENT_BYTES_PER_PARAMETER

    @property
    def largest_tensor_share(self) -> float:
        """Its largest tensor over its whole size."""
        return self.largest_tensor / self.parameters


def _like(relative: Model, parameters: float, largest_tensor: float, work: float) -> Model:
    """A model that does `work` times a measured relative's arithmetic, as efficiently."""
    return replace(
        relative,
        parameters=parameters,
        largest_tensor=largest_tensor,
        compute_s=relative.compute_s * work,
        measured=False,
    )


def _transformer(parameters: float, embedding: float, batch: int, tokens: int) -> Model:
    """A transformer, at six operations for each parameter and token."""
    compute_s = 6 * parameters * batch * tokens / TRANSFORMER_FLOPS
    return Model(parameters, embedding, batch, compute_s, "language", measured=False)


# Step times are ElasticFlow's, on one A100.
_RESNET50 = Model(25.6e6, 2.36e6, 128, 0.2736, "vision")
_VGG16 = Model(138.4e6, 102.8e6, 128, 0.3810, "vision")
_INCEPTION3 = Model(23.8e6, 2.05e6, 128, 0.3903, "vision")

# Ratios are of multiply-adds for one image, in billions.
MODELS = {
    "resnet50": _RESNET50,
    "resnet101": _like(_RESNET50, 44.5e6, 2.36e6, 7.80 / 4.09),
    "resnet152": _like(_RESNET50, 60.2e6, 2.36e6, 11.51 / 4.09),
    "vgg11": _like(_VGG16, 132.9e6, 102.8e6, 7.61 / 15.47),
    "vgg16": _VGG16,
    "vgg19": _like(_VGG16, 143.7e6, 102.8e6, 19.63 / 15.47),
    "alexnet": replace(_like(_RESNET50, 61.1e6, 37.7e6, 4 * 0.71 / 4.09), batch=4 * 128),
    "googlenet": replace(_like(_INCEPTION3, 6.6e6, 1.02e6, 2 * 1.50 / 5.71), batch=2 * 128),
    "inception3": _INCEPTION3,
    "inception4": _like(_INCEPTION3, 42.7e6, 1.54e6, 12.3 / 5.71),
    "deepspeech2": Model(87e6, 5.4e6, 32, 0.3308, "speech"),
    "bert-base": Model(110e6, 30_522 * 768, 128, 0.2797, "language"),
    "gpt2": Model(124e6, 50_257 * 768, 256, 0.2441, "language"),
    "bert-large": _transformer(340e6, 30_522 * 1024, 32, 512),
    "gpt-350m": _transformer(350e6, 50_257 * 1024, 8, 2048),
    "gpt-760m": _transformer(760e6, 50_257 * 1536, 8, 2048),
    "gpt-1.3b": _transformer(1.3e9, 50_257 * 2048, 8, 2048),
    "gpt-2.7b": _transformer(2.7e9, 50_257 * 2560, 4, 2048),
    # Inference sends no gradient. Only its speed against full power's means anything.
    "serving": Model(1, 0, 1, 1.0, "serving", measured=False),
}
