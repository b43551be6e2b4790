"""A whole scenario."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from tf_gym.scenario.base import Settings
from tf_gym.scenario.checksums import checksum
from tf_gym.scenario.cluster import Cluster, GpuName
from tf_gym.scenario.control import Control
from tf_gym.scenario.disturbances import Disturbances
from tf_gym.scenario.gpus import GPUS
from tf_gym.scenario.llm_sizes import size_fault
from tf_gym.scenario.llms import LLMS, Llm
from tf_gym.scenario.models import MODELS
from tf_gym.scenario.own_entries import OwnGpu, OwnModel
from tf_gym.scenario.power import Power
from tf_gym.scenario.scheduling import Scheduling
from tf_gym.scenario.step_times import StepTimes, with_defaults
from tf_gym.scenario.workload import Workload
from tf_gym.support.errors import unknown

FORMAT_VERSION = 2
MAX_OWN_ENTRIES = 256


class Scenario(Settings):
    """Everything that defines a simulated cluster. The defaults are the `default` preset.

    Attributes:
        sources: Where a value came from, by dotted key, such as "measured: nccl.log".
        models, llms, gpus: Its own, by name, beside the catalogues'.
        step_times: By GPU, the constants that replace the catalogue's for LLM jobs.
    """

    format_version: Literal[2] = 2
    description: str = ""
    cluster: Cluster = Cluster()
    power: Power = Power()
    workload: Workload = Workload()
    scheduling: Scheduling = Scheduling()
    disturbances: Disturbances = Disturbances()
    control: Control = Control()
    sources: dict[str, str] = Field(default_factory=dict)
    models: dict[Annotated[str, Field(min_length=1)], OwnModel] = Field(
        default_factory=dict, max_length=MAX_OWN_ENTRIES
    )
    llms: dict[Annotated[str, Field(min_length=1)], Llm] = Field(
        default_factory=dict, max_length=MAX_OWN_ENTRIES
    )
    gpus: dict[GpuName, OwnGpu] = Field(default_factory=dict, max_length=MAX_OWN_ENTRIES)
    step_times: dict[GpuName, StepTimes] = Field(default_factory=dict)

    @field_validator("step_times", mode="before")
    @classmethod
    def _whole_step_times(cls, tables: Any, info: ValidationInfo) -> Any:
        return with_defaults(tables, info.data.get("gpus", {}))

    @model_validator(mode="after")
    def _known_names(self) -> Self:
        for section, taken in ("models", MODELS | LLMS), ("llms", MODELS | LLMS), ("gpus", GPUS):
            for name in set(getattr(self, section)) & set(taken):
                raise ValueError(
                    f"{section}.{name}: the catalogue has that name. Choose another, with "
                    f'like = "{name}".'
                )
        for name in set(self.models) & set(self.llms):
            raise ValueError(f"{name} is in both models and llms. Rename one.")
        racks = {
            f"cluster.racks.{i}.gpu": [rack.gpu]
            for i, rack in enumerate(self.cluster.racks)
            if rack.gpu
        }
        used: dict[str, Iterable[str]] = {
            "cluster.gpu": [self.cluster.gpu],
            "power.curves": self.power.curves,
            "power.limit_w": self.power.limit_w,
            "power.min_limit_w": self.power.min_limit_w,
            "step_times": self.step_times,
            **racks,
        }
        _check_names("GPU", used, [*GPUS, *self.gpus])
        mixes = {
            f"workload.models_by_size.{size}": mix
            for size, mix in self.workload.models_by_size.items()
        }
        _check_names("model", mixes, [*MODELS, *LLMS, *self.models, *self.llms])
        return self

    @model_validator(mode="after")
    def _llms_fit(self) -> Self:
        llms, workload = LLMS | self.llms, self.workload
        for size in workload.sizes_on(self.cluster.gpus) if workload.trace is None else ():
            for name, weight in workload.mix_for(size).items():
                if weight and name in llms and (why := self.llm_fault(llms[name], size)):
                    raise ValueError(f"workload.models_by_size gives jobs {name}, but {why}")
        return self

    def llm_fault(self, llm: Llm, gpus: int) -> str | None:
        """Why a job of this size cannot run an LLM on `cluster.gpu`. None if it can."""
        own = self.gpus.get(self.cluster.gpu)
        return size_fault(llm, gpus, own.entry() if own else GPUS[self.cluster.gpu])

    @property
    def files(self) -> list[str]:
        """The paths of its trace and its cap's schedule, where it has them."""
        cap = self.power.site_cap
        return [path for path in (self.workload.trace, cap and cap.schedule) if path]

    def fingerprint(self) -> str:
        """A short hash of all that can change a result. A file counts by contents, not by path."""
        workload, power = self.workload, self.power
        if workload.trace:
            workload = workload.model_copy(update={"trace": checksum(workload.trace)})
        if power.site_cap and power.site_cap.schedule:
            cap = power.site_cap.model_copy(update={"schedule": checksum(power.site_cap.schedule)})
            power = power.model_copy(update={"site_cap": cap})
        return self.model_copy(update={"workload": workload, "power": power}).settings_hash()

    def settings_hash(self) -> str:
        """That of the settings that differ from the defaults. It reads no file."""
        text = self.model_dump_json(exclude={"description", "sources"}, exclude_defaults=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def __hash__(self) -> int:
        return hash(self.settings_hash())


def _check_names(kind: str, used: Mapping[str, Iterable[str]], known: list[str]) -> None:
    for key, names in used.items():
        for name in names:
            if name not in known:
                raise ValueError(f"{key}: {unknown(kind, name, known)}")
