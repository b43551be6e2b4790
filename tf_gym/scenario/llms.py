"""Language models trained with tensor, pipeline, context and data degrees, and their catalogue."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from tf_gym.scenario.base import Settings
from tf_gym.scenario.models import Family, Model
from tf_gym.support.errors import unknown

Count = Annotated[int, Field(ge=1, le=2**24)]
Degree = Annotated[int, Field(ge=1, le=256)]


class Llm(Settings):
    """A dense transformer, and how it is trained. docs/llms.md explains each key.

    A job's data degree is what its GPUs leave after the other three.
    """

    family: ClassVar[Family] = "language"

    like: str | None = None
    layers: Annotated[int, Field(ge=1, le=4096)]
    hidden: Count
    heads: Count
    kv_heads: Count | None = None
    ffn_hidden: Count | None = None
    gated: bool = False
    vocabulary: Count = 51_200
    seq_len: Count
    tp: Degree = 1
    pp: Degree = 1
    vp: Degree = 1
    cp: Degree = 1
    precision: Literal["bf16", "fp8"] = "bf16"
    micro_batch: Count = 1
    global_batch: Count
    recompute: Literal["none", "selective", "full"] = "none"
    sharding: Literal["none", "fsdp"] = "none"
    flash_attention: bool = True
    sequence_parallel: bool = False
    stage_shares: tuple[Annotated[float, Field(ge=1e-6, le=1e6)], ...] = ()

    @property
    def replica_gpus(self) -> int:
        """How many GPUs work on one microbatch."""
        return self.tp * self.pp * self.cp

    @property
    def layer_weights(self) -> float:
        """Those of one layer's attention and feed-forward matrices."""
        attention = (2 + 2 * (self.kv_heads or self.heads) / self.heads) * self.hidden**2
        return attention + (2 + self.gated) * self.hidden * (self.ffn_hidden or 4 * self.hidden)

    @property
    def embedding_weights(self) -> float:
        """Those of the embedding, and again of the output layer."""
        return self.vocabulary * self.hidden

    @property
    def parameters(self) -> float:
        """How many weights it trains."""
        return self.layers * self.layer_weights + 2 * self.embedding_weights

    @property
    def largest_tensor_share(self) -> float:
        """Its embedding over its whole size."""
        return self.embedding_weights / self.parameters

    @property
    def stage_layers(self) -> list[int]:
        """How many layers each stage has. Any that are left over go to the first."""
        each, over = divmod(self.layers, self.pp)
        return [each + (stage < over) for stage in range(self.pp)]

    @model_validator(mode="before")
    @classmethod
    def _filled(cls, values: Any) -> Any:
        like = values.get("like") if isinstance(values, Mapping) else None
        if not isinstance(like, str):
            return values
        if like not in LLMS:
            raise unknown("LLM", like, LLMS)
        # With `like` gone, a dump that leaves out default values still loads as it was.
        return {**LLMS[like].model_dump(), **values, "like": None}

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.heads % self.tp:
            raise ValueError(f"tp ({self.tp}) does not divide heads ({self.heads}). Change tp.")
        if self.heads % (self.kv_heads or self.heads):
            raise ValueError(f"kv_heads ({self.kv_heads}) must divide heads ({self.heads}).")
        if self.seq_len % self.cp:
            raise ValueError(f"cp ({self.cp}) does not divide seq_len ({self.seq_len}). Change cp.")
        if self.pp * self.vp > self.layers:
            raise ValueError(
                f"pp × vp ({self.pp * self.vp}) is over layers ({self.layers}). Lower pp or vp."
            )
        if self.vp > 1 and self.pp == 1:
            raise ValueError("vp interleaves a pipeline, and pp is 1. Raise pp, or leave out vp.")
        if len(self.stage_shares) not in (0, self.pp):
            raise ValueError(f"stage_shares needs one number for each of the {self.pp} stages.")
        return self


# Every model that a job can have, by name.
Catalogue = Mapping[str, Model | Llm]


def _open_model(*shape: int, **training: Any) -> Llm:
    """A model of Llama's kind, from the figures in `names`."""
    names = ("layers", "hidden", "heads", "kv_heads", "ffn_hidden", "vocabulary", "seq_len")
    return Llm.model_validate(dict(zip(names, shape, strict=True), gated=True, **training))


_SHARDED: dict[str, Any] = {"sharding": "fsdp", "recompute": "selective"}
_SPLIT: dict[str, Any] = {"sequence_parallel": True, "recompute": "selective"}

# The shapes are the makers'. Degrees and batches are assumed, and fit GPUs of 80 GB.
LLMS = {
    "mistral-7b": _open_model(32, 4096, 32, 8, 14336, 32768, 4096, global_batch=256, **_SHARDED),
    "llama3-8b": _open_model(32, 4096, 32, 8, 14336, 128256, 8192, global_batch=256, **_SHARDED),
    "qwen2.5-14b": _open_model(
        48, 5120, 40, 8, 13824, 152064, 4096, global_batch=256, tp=4, pp=2, **_SPLIT
    ),
    "qwen2.5-32b": _open_model(
        64, 5120, 40, 8, 27648, 152064, 4096, global_batch=256, tp=4, pp=4, **_SPLIT
    ),
    "llama3-70b": _open_model(
        80, 8192, 64, 8, 28672, 128256, 8192, global_batch=256, tp=8, pp=4, **_SPLIT
    ),
    "llama3-405b": _open_model(
        126,
        16384,
        128,
        8,
        53248,
        128256,
        8192,
        global_batch=256,
        tp=8,
        pp=16,
        **_SPLIT | {"recompute": "full"},
    ),
}
