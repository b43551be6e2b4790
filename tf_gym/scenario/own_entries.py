"""The `models` and `gpus` sections: a scenario's own entries beside the catalogues'."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tf_gym.scenario.base import Settings
from tf_gym.scenario.cluster import Gbps, GpuName
from tf_gym.scenario.curves import MAX_WATTS, Curve, Watts
from tf_gym.scenario.gpus import FAMILIES, GPUS, Gpu, stretched
from tf_gym.scenario.models import MODELS, Family, Model
from tf_gym.support.errors import unknown

Weights = Annotated[float, Field(ge=1, le=1e13)]
Speed = Annotated[float, Field(ge=1e-3, le=1e3)]
Rating = Annotated[float, Field(ge=0.1, le=1e6)]
Draw = Annotated[float, Field(ge=0, le=MAX_WATTS)]


class OwnModel(Settings):
    """The fields of `Model`. Those left out are taken from the catalogue's model `like`."""

    like: str | None = None
    parameters: Weights | None = None
    largest_tensor: Weights | None = None
    batch: int | None = Field(default=None, ge=1)
    compute_s: float | None = Field(default=None, ge=1e-3, le=3600)
    family: Family | None = None
    measured: bool | None = None

    def entry(self) -> Model:
        """What it stands for."""
        values = _given(self, MODELS, "model", optional={"measured"})
        if self.like is None:
            values.setdefault("measured", False)
            return Model(**values)
        base = MODELS[self.like]
        values.setdefault("largest_tensor", min(base.largest_tensor, self.parameters or math.inf))
        return replace(base, **values)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.entry().largest_tensor_share > 1:
            raise ValueError("largest_tensor is over parameters. Give both as numbers of weights.")
        return self


class OwnGpu(Settings):
    """The fields of `Gpu`. Those left out are taken from the catalogue's GPU `like`.

    Its curves are stretched to this one's default limit. One speed or curve may serve `all`
    families.
    """

    like: GpuName | None = None
    default_w: Watts | None = None
    min_w: Watts | None = None
    idle_w: Draw | None = None
    wait_w: Draw | None = None
    host_w: Draw | None = None
    nvlink_gbps: Gbps | None = None
    speed: Speed | dict[Family | Literal["all"], Speed] | None = None
    curves: dict[Family | Literal["all"], Curve] | None = None
    tflops: Rating | None = None
    memory_gb_per_s: Rating | None = None
    memory_gb: Rating | None = None

    def entry(self) -> Gpu:
        """What it stands for."""
        values = _given(self, GPUS, "GPU", optional={"tflops", "memory_gb_per_s", "memory_gb"})
        base = GPUS[self.like] if self.like else None
        if base and self.default_w not in (None, base.default_w):
            base = replace(base, curves=stretched(base.curves, values["default_w"]))
        for name in {"speed", "curves"} & set(values):
            given = values[name] if isinstance(values[name], dict) else {"all": values[name]}
            below = getattr(base, name, {})
            values[name] = {f: given.get(f) or given.get("all") or below.get(f) for f in FAMILIES}
            values[name]["serving"] = values[name]["serving"] or values[name]["language"]
            if missing := [family for family, value in values[name].items() if value is None]:
                raise ValueError(f"{name} has nothing for {missing[0]}. Add that, or `all`.")
        if base:
            return replace(base, **values)
        # Most sites run no LLM on a GPU of their own, so these follow its speed unless given.
        a100, speed = GPUS["a100"], values["speed"]["language"]
        rates = {name: speed * getattr(a100, name) for name in ("tflops", "memory_gb_per_s")}
        return Gpu(**{**rates, "memory_gb": a100.memory_gb, **values}, fp8=True)

    @model_validator(mode="after")
    def _whole(self) -> Self:
        gpu = self.entry()
        for name in "min_w", "idle_w", "wait_w":
            if getattr(gpu, name) > gpu.default_w:
                raise ValueError(
                    f"{name} ({getattr(gpu, name)}) is over default_w ({gpu.default_w}). Lower it."
                )
        return self


def _given(
    own: OwnModel | OwnGpu, catalogue: dict[str, Any], kind: str, optional: set[str]
) -> dict[str, Any]:
    """The fields that are set, once it is clear that the rest can be filled."""
    values = {name: value for name, value in own if value is not None and name != "like"}
    if own.like is not None and own.like not in catalogue:
        raise unknown(kind, own.like, catalogue)
    missing = [name for name, _ in own if name not in {*values, *optional, "like"}]
    if own.like is None and missing:
        raise ValueError(
            f"it lacks {', '.join(missing)}. Give them, or take them from the catalogue with like "
            "= "
            f'"{next(reversed(catalogue))}".'
        )
    return values
