"""A whole scenario."""

import hashlib
from typing import Literal

from pydantic import Field

from tf_gym.scenario.base import Settings
from tf_gym.scenario.cluster import Cluster
from tf_gym.scenario.control import Control
from tf_gym.scenario.disturbances import Disturbances
from tf_gym.scenario.power import Power
from tf_gym.scenario.scheduling import Scheduling
from tf_gym.scenario.workload import Workload

FORMAT_VERSION = 1


class Scenario(Settings):
    """Everything that defines a simulated cluster. The defaults are the `default` preset.

    Attributes:
        sources: Where a value came from, by dotted key, such as "measured: nccl.log".
    """

    format_version: Literal[1] = 1
    description: str = ""
    cluster: Cluster = Cluster()
    power: Power = Power()
    workload: Workload = Workload()
    scheduling: Scheduling = Scheduling()
    disturbances: Disturbances = Disturbances()
    control: Control = Control()
    sources: dict[str, str] = Field(default_factory=dict)

    def fingerprint(self) -> str:
        """A short hash of the settings that differ from the defaults and can change a result."""
        text = self.model_dump_json(exclude={"description", "sources"}, exclude_defaults=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def __hash__(self) -> int:
        return hash(self.fingerprint())
